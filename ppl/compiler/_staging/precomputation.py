"""The work that depends on a model's data alone, which Python does once before a run.

The compiler records each such call, with the type of its result. For new data it replays the
calls: if the types still match, the same program serves, and the new results are its inputs. Module
constants and closures are read in this way too, so nothing compiled is ever stale.
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ppl.compiler._staging.values import PLAIN, Known

_LIBRARIES = {
    "builtins",
    "dataclasses",
    "itertools",
    "math",
    "numpy",
    "operator",
    "_operator",
    "ppl",
    "scipy",
}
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
        self._results: dict[Hashable, tuple[Known, object]] = {}

    def call(self, function: Callable[..., Any], *arguments: Known, record: bool = False) -> Known:
        """A call on literals gives a literal, unless `record` is set."""
        key = function, record, *(argument.identity for argument in arguments)
        if key not in self._results:
            with np.errstate(all="ignore"):
                result = Known(value := _attempt(function, [a.value for a in arguments]))
            if record or any(argument.entry is not None for argument in arguments):
                held = tuple((a.entry, a.value if a.entry is None else None) for a in arguments)
                self._calls.append(_Call(function, held, _signature(value)))
                result = result if is_fixed(value) else Known(value, len(self._calls) - 1)
            # The arguments are kept alive, since the key may hold their addresses.
            self._results[key] = result, arguments
        return self._results[key][0]

    def rely_on(self, known: Known) -> Any:
        """The value, on which the program may now depend. It must be comparable with `==`."""
        if known.entry is not None:
            self._calls[known.entry].relied_on = known.value
        return known.value

    def seal(self) -> None:
        """Let go of the data."""
        self.roots, self._results = [], {}

    def replay(self, roots: Sequence[Any]) -> list[Any] | None:
        """The value at each entry; None if these roots need another program."""
        values = list(roots)
        with np.errstate(all="ignore"):
            for call in self._calls[len(roots) :]:
                assert call.function is not None
                arguments = [own if at is None else values[at] for at, own in call.arguments]
                values.append(value := _attempt(call.function, arguments))
                is_same = type(value) is call.signature and call.signature is not int
                if not is_same and _signature(value) != call.signature:
                    return None
                if call.relied_on is not _ANY and call.relied_on != value:
                    return None
        return values


def is_fixed(value: Any) -> bool:
    """Whether `value` is a module, function or class of a library that the compiler knows."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _LIBRARIES
    if not callable(value) or isinstance(value, MethodType):
        return False
    if isinstance(value, BuiltinFunctionType) and not isinstance(value.__self__, ModuleType):
        return False
    if isinstance(value, FunctionType) and value.__closure__ and hasattr(value, "__wrapped__"):
        return str(value.__module__).partition(".")[0] in _LIBRARIES - {"ppl"}
    if isinstance(value, type) and dataclasses.is_dataclass(value):
        return value.__module__.startswith("ppl.")
    is_named = isinstance(getattr(value, "__name__", None), str)
    module = str(getattr(value, "__module__", None)).partition(".")[0]
    return isinstance(value, np.ufunc) or (is_named and module in _LIBRARIES)


def _attempt(function: Callable[..., Any], arguments: list[Any]) -> Any:
    try:
        return function(*arguments)
    except Exception:  # If a particle gets here, it is run as a task and raises the error again.
        return Failure


def _signature(value: Any) -> object:
    kind = type(value)
    if kind in PLAIN:
        return None if kind is int and not -(2**63) <= value < 2**63 else kind
    if isinstance(value, np.ndarray):
        return kind, value.dtype, value.ndim
    if isinstance(value, type | ModuleType) or is_fixed(value):
        return kind, value
    if kind is BuiltinFunctionType:
        return kind, value.__qualname__
    if kind is FunctionType:
        return value.__code__, hasattr(value, "__wrapped__")
    return (kind, _signature(value.__func__)) if kind is MethodType else kind
