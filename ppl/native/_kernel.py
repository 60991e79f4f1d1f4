"""The decorator for a function that runs as machine code."""

import contextlib
import ctypes
import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ppl.native._digests import Compiled, digest_of, linked_within
from ppl.native._machine import MachineCode, keep_for_good, machine_code
from ppl.syntax import remember_source

F = TypeVar("F", bound=Callable[..., Any])
_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Kernel(Compiled):
    """It is compiled, or found in the cache, when it is first needed."""

    def __call__(self, *arguments: Any) -> Any:
        return self.builtin(*arguments)

    @functools.cached_property
    def builtin(self) -> Callable[..., Any]:
        """The quickest way to call it: a built-in function, which ctypes would be no match for."""
        address = self._code.address("_from_python")
        definition = _MethodDef(self.function.__name__.encode(), address, _METH_FASTCALL)
        keep_for_good(definition)  # Python has only a pointer to it.
        new = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        builtin: Callable[..., Any] = new(("PyCFunction_NewEx", ctypes.pythonapi))(
            ctypes.addressof(definition), None, None
        )
        return builtin

    @property
    def symbol(self) -> str:
        return self._code.symbol

    @functools.cached_property
    def _code(self) -> MachineCode:
        def write(symbol: str) -> Any:
            return front_end().module_of(self, symbol)

        links = [other.symbol for other in linked_within(self.function)]
        return machine_code(repr((digest_of(self), links)), write)


def kernel(
    *, inline: bool = False, is_linked: bool = False, releases_gil: bool = False
) -> Callable[[F], F]:
    """Python calls the decorated function as machine code. Its annotations give its types.

    A kernel that calls it gets a copy, `inline` if it is to vectorise. If it `is_linked`, all call
    one copy, which saves compiling it again. A kernel may also call plain functions, inline.
    """

    def decorate(function: F) -> F:
        _read_now(function.__code__.co_filename)
        return Kernel(function, inline, is_linked, releases_gil)  # type: ignore[return-value]

    return decorate


@functools.cache
def _read_now(filename: str) -> None:
    """An upgrade may replace the file before the kernel is first called."""
    with contextlib.suppress(OSError):
        remember_source(filename, Path(filename).read_text("utf-8"))


def front_end() -> Any:
    """The module that writes LLVM's IR. It is imported only when there is something to compile."""
    return importlib.import_module("ppl.native._front_end")
