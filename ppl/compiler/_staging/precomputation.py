"""The work that depends on a model's data alone, which Python does once before a run.

The compiler records each such call, with the type of its result. For new data it replays the
calls: if the types still match, the same program serves, and the new results are its inputs. Module
constants and closures are read in this way too, so nothing compiled is ever stale.
"""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ppl.compiler._standins.classes import outline
from ppl.compiler._standins.values import PLAIN, Known
from ppl.tasks import is_standard, is_users

_LIBRARIES = {
    "_bisect",
    "builtins",
    *("collections", "_collections", "copy", "functools", "_functools", "heapq", "_heapq"),
    "dataclasses",
    "itertools",
    "math",
    "numpy",
    "operator",
    "_operator",
    "ppl",
    "scipy",
    "warnings",
}
# In statements: SciPy and pandas take tens of microseconds over anything.
_SLOW_CALL = 500
_ANY: Any = object()


class Failure:
    """The result of a call that raised an exception."""


@dataclass(slots=True)
class _Call:
    function: Callable[..., Any] | None
    arguments: tuple[tuple[int | None, Any], ...]
    signature: object
    relied_on: Any = _ANY


class Precomputation:
    """Its first entries are the `roots`."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.roots = [Known(root, entry) for entry, root in enumerate(roots)]
        self._calls = [_Call(None, (), _signature(root)) for root in roots]
        # The value at each entry.
        self.values = list(roots)
        # Whether it has listed a set of strings, whose order depends on the process.
        self.follows_hashes = False
        self._work_on_literals = 0
        self._results: dict[Hashable, tuple[Known, object]] = {}

    def call(self, function: Callable[..., Any], *arguments: Known, record: bool = False) -> Known:
        """A call on literals gives a literal, unless `record` is set."""
        key = function, record, *(argument.identity for argument in arguments)
        if key not in self._results:
            with np.errstate(all="ignore"):
                result = Known(value := _attempt(function, [a.value for a in arguments]))
            if isinstance(value, list | tuple) and any(
                isinstance(a.value, set | frozenset) for a in arguments
            ):
                is_sorted = any(a.value is sorted for a in arguments)
                self.follows_hashes |= not is_sorted and not all(
                    isinstance(v, numbers.Number) for v in value
                )
            if record or any(argument.entry is not None for argument in arguments):
                held = tuple((a.entry, a.value if a.entry is None else None) for a in arguments)
                self._calls.append(_Call(function, held, _signature(value)))
                self.values.append(value)
                result = result if is_fixed(value) else Known(value, len(self._calls) - 1)
            else:
                self._work_on_literals += _work_of(function, [a.value for a in arguments], value)
            # The arguments are kept alive, since the key may hold their addresses.
            self._results[key] = result, arguments
        return self._results[key][0]

    def rely_on(self, known: Known) -> Any:
        """The value, on which the program may now depend. It must be comparable with `==`."""
        if known.entry is not None:
            self._calls[known.entry].relied_on = known.value
        return known.value

    def sealed(self) -> "Precomputation":
        """A copy that holds none of the data, and can only be replayed."""
        twin = Precomputation(())
        twin._calls = [dataclasses.replace(call) for call in self._calls]
        twin._work_on_literals = self._work_on_literals
        return twin

    def work(self, values: Sequence[Any]) -> int:
        """About how many statements' time the calls take. Tasks make them again for each run."""
        total = self._work_on_literals
        for call, result in zip(self._calls, values, strict=True):
            given = [own if at is None else values[at] for at, own in call.arguments]
            total += _work_of(call.function, given, result)
        return total

    def replay(self, roots: Sequence[Any]) -> list[Any] | None:
        """The value at each entry; None if these roots need another program."""
        values = list(roots)
        with np.errstate(all="ignore"):
            for call in self._calls[len(roots) :]:
                assert call.function is not None
                arguments = [own if at is None else values[at] for at, own in call.arguments]
                values.append(value := _attempt(call.function, arguments))
                known: Any = call.signature
                is_same = type(value) is known and known is not int
                is_same = is_same or (
                    type(known) is tuple
                    and len(known) == 2
                    and known[1] is value
                    and callable(value)
                )
                if not is_same and _signature(value) != known:
                    return None
                if call.relied_on is not _ANY and call.relied_on != value:
                    return None
        return values


def is_fixed(value: Any) -> bool:
    """Whether `value` is a module, function or class of a library that the compiler knows."""
    if isinstance(value, ModuleType):
        return _is_library(value.__name__)
    if not callable(value) or isinstance(value, MethodType):
        return False
    if isinstance(value, BuiltinFunctionType) and not isinstance(value.__self__, ModuleType):
        return False
    if isinstance(value, np.ufunc):  # One that takes only objects has Python code inside.
        return not all("O" in types for types in value.types)
    if isinstance(value, type):
        if dataclasses.is_dataclass(value) and not value.__module__.startswith("ppl."):
            return False
        # A model's argument is of a subclass that ppl makes of the user's.
        bases = [base.__module__ for base in value.__mro__[1:]]
        is_library = all(_is_library(name) or is_standard(name) for name in bases)
        return is_library and _is_library(value.__module__)
    module = getattr(value, "__module__", None)
    if isinstance(value, FunctionType):
        # `functools.wraps` gives a wrapper the name and the module of what it wraps.
        is_ours = (
            value.__closure__ and hasattr(value, "__wrapped__") and str(module).startswith("ppl.")
        )
        home = value.__globals__.get("__name__")
        return not is_ours and _is_library(module) and (_is_library(home) or is_standard(home))
    is_named = isinstance(getattr(value, "__name__", None), str)
    is_wrapper = not _is_library(type(value).__module__) or isinstance(value, np.vectorize)
    return is_named and _is_library(module) and not is_wrapper


def _work_of(function: Any, arguments: list[Any], result: Any) -> int:
    """A call by names is the model's own. Any other works on elements only to make an array."""
    if type(result).__module__.startswith("scipy.stats"):  # It is looked up in order to be frozen.
        return 10 * _SLOW_CALL
    if getattr(function, "__name__", "") == "call_by_names":
        return sum(map(_work_on, arguments))
    return result.size if isinstance(result, np.ndarray) and result.base is None else 0


def _work_on(value: Any) -> int:
    homes = (str(getattr(own, "__module__", "")) for own in (value, type(value)))
    is_slow = any(home.startswith(("scipy", "pandas", "ppl.modeling")) for home in homes)
    size = len(value) if isinstance(value, list | tuple) else 0
    return _SLOW_CALL * is_slow + (value.size if isinstance(value, np.ndarray) else size)


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _attempt(function: Callable[..., Any], arguments: list[Any]) -> Any:
    try:
        return function(*arguments)
    except Exception:  # If a particle gets here, it is run as a task and raises the error again.
        return Failure


def error_of(function: Callable[..., Any], *arguments: Any) -> type | None:
    try:
        function(*arguments)
    except Exception as error:
        return type(error)
    return None


def _signature(value: Any) -> object:
    kind: Any = type(value)
    if kind in PLAIN:
        return None if kind is int and not -(2**63) <= value < 2**63 else kind
    if isinstance(value, np.ndarray):
        return kind, value.dtype, value.ndim
    if isinstance(value, ModuleType) or is_fixed(value):
        return kind, value
    if isinstance(value, type):
        return kind, value, outline(value)
    if kind is BuiltinFunctionType:
        return kind, value.__qualname__
    if kind is FunctionType:
        return value.__code__, hasattr(value, "__wrapped__")
    if kind is MethodType:
        return kind, _signature(value.__func__)
    return (kind, outline(kind)) if _is_users(kind) else kind


@functools.lru_cache(maxsize=1024)
def _is_users(kind: Any) -> bool:
    return any(map(is_users, kind.__mro__))
