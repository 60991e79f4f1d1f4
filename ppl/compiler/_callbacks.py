"""A way for a kernel to call Python, through which no exception is lost."""

import ctypes
import weakref
from collections.abc import Callable, Generator
from typing import Any

_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
# A kernel passes one integer: a request below this, and this times the request's argument.
REQUESTS = 2**20


class Callback:
    """`serve` is a method that takes a request and its argument. If it raises, the answer is 0."""

    def __init__(self, serve: Callable[[int, int], int]) -> None:
        self._errors: list[BaseException] = []
        # A cycle would keep its owner's memory until the next collection.
        next(serving := _serving(weakref.WeakMethod(serve), self._errors))
        self._function = _TYPE(serving.send)
        self.address: int = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def take_error(self) -> BaseException | None:
        """Until this is called, it answers 0 to all requests after an error."""
        return self._errors.pop() if self._errors else None


def _serving(serve: Any, errors: list[BaseException]) -> Generator[int, int, None]:
    """A Ctrl-C in native code is raised as Python resumes. In a function, that is before `try`."""
    while True:
        try:
            code = yield 0
            while not errors:
                code = yield serve()(code % REQUESTS, code // REQUESTS)
        except GeneratorExit:
            raise
        except BaseException as error:
            errors[:] = [error]
