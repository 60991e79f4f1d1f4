"""Numba's decorators, typed, and cached on disk wherever there is a folder to write to.

Numba checks only the kernel's own file for changes. After editing a helper in another file,
delete the `__pycache__` folders.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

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
    return lambda function: _cached(numba.njit, options, function)


def jitable(function: F) -> F:
    """Leave `function` as plain Python, and let compiled code call it."""
    register_jitable(function)
    return function


@functools.cache
def elementwise(function: Callable[..., float]) -> Any:
    """A NumPy ufunc on float64 from a scalar function."""
    signature = f"float64({', '.join(['float64'] * function.__code__.co_argcount)})"
    return _cached(functools.partial(numba.vectorize, [signature]), {}, function).ufunc


def _cached(decorator: Any, options: dict[str, Any], function: Callable[..., Any]) -> Any:
    try:
        return decorator(cache=True, **options)(function)
    except RuntimeError:  # Numba found no writable folder.
        return decorator(**options)(function)
