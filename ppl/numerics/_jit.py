"""Numba's decorators, typed, and cached on disk wherever there is a folder to write to."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

from ppl.numerics._sources import source_digest

F = TypeVar("F", bound=Callable[..., Any])


def kernel(
    *, reorder_sums: bool = False, nogil: bool = True, inline: bool = False
) -> Callable[[F], F]:
    """Compile at the first call. `reorder_sums` lets sums vectorise, and keeps NaN and inf.

    A loop vectorises only if all the kernels that it calls are `inline`, or very short.
    """
    # An explicit False, or a kernel would inherit the flags of the one that calls it.
    fastmath = {"reassoc", "contract", "nsz"} if reorder_sums else False
    options = {"fastmath": fastmath, "nogil": nogil, "error_model": "numpy", "forceinline": inline}
    options["no_cfunc_wrapper"] = True  # No kernel is passed as a value, and it slows compilation.

    def decorate(function: F) -> F:
        dispatcher: F = numba.njit(**options)(function)
        _add_cache(dispatcher, "_cache", function)
        return dispatcher

    return decorate


def jitable(function: F) -> F:
    """Leave `function` as plain Python, and let compiled code call it."""
    register_jitable(function)
    return function


@functools.cache
def elementwise(function: Callable[..., float]) -> Any:
    """A NumPy ufunc on float64 from a scalar function."""
    signature = f"float64({', '.join(['float64'] * function.__code__.co_argcount)})"
    vectorized = numba.vectorize(function)
    _add_cache(vectorized._dispatcher, "cache", function)
    vectorized.add(signature)
    return vectorized.ufunc


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own notices changes only in the kernel's file, and not in those of its helpers."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), source_digest(self._py_func.__module__, __name__)


def _add_cache(dispatcher: Any, attribute: str, function: Callable[..., Any]) -> None:
    with contextlib.suppress(RuntimeError):  # Numba found no writable folder.
        setattr(dispatcher, attribute, _Cache(function))
