"""Numba's decorators, typed and cached on disk, and what its kernels borrow from `numerics`."""

import hashlib
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numba
from numba import types
from numba.extending import intrinsic, register_jitable

from ppl import native, numerics
from ppl.errors import CompileError

F = TypeVar("F", bound=Callable[..., Any])
_TYPES = {int: types.int64, float: types.float64}
_BORROWED = numerics.exp_of_minus, numerics.bits.branch, numerics.bits.uniform_from
_SOURCES = native.package_digest("ppl.ising") + native.digest_of(_BORROWED)


def kernel(*, reorder_sums: bool = False, inline: bool = False) -> Callable[[F], F]:
    """Compile at the first call. `reorder_sums` lets sums vectorise, and keeps NaN and inf.

    A loop vectorises only if all the kernels that it calls are `inline`, or very short.
    """
    # An explicit False, or a kernel would inherit the flags of the one that calls it.
    fastmath = {"reassoc", "contract", "nsz"} if reorder_sums else False
    options = {"fastmath": fastmath, "nogil": True, "error_model": "numpy", "forceinline": inline}
    options["no_cfunc_wrapper"] = True  # No kernel is passed as a value, and it slows compilation.

    def decorate(function: F) -> F:
        if numba.config.DISABLE_JIT:
            return _needs_numba  # type: ignore[return-value]
        # Numba's cache goes by the name. It notices edits to this function's file, but no other.
        function.__qualname__ += f"_{hashlib.sha256(_SOURCES.encode()).hexdigest()[:12]}"
        try:
            return numba.njit(cache=True, **options)(function)  # type: ignore[no-any-return]
        except RuntimeError:  # It found no folder to write to.
            return numba.njit(**options)(function)  # type: ignore[no-any-return]

    return decorate


def _needs_numba(*_: object) -> NoReturn:
    raise CompileError(
        "the Ising kernels use machine instructions that Python does not have, so they cannot run "
        'with NUMBA_DISABLE_JIT=1. Unset that; to step through a model, pass engine="tasks"'
    )


def jitable(function: F) -> F:
    """Leave `function` as plain Python, and let compiled code call it."""
    register_jitable(function)
    return function


def _borrowed(own: Any) -> Any:
    """A kernel of one or two numbers, for Numba's to inline."""
    *given, result = (_TYPES[kind] for kind in own.function.__annotations__.values())

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.call(native.front_end().callee(builder.module, own), arguments)

    typed = result(*given), generate
    return intrinsic((lambda _, a, b: typed) if len(given) == 2 else (lambda _, a: typed))


def _pointer_to(cell: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda _, address: (types.CPointer(cell)(types.int64), generate))


@intrinsic  # type: ignore[untyped-decorator]
def address_of(typing_context: Any, array: Any) -> Any:
    """Of an array's data. It does not keep the array alive."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.ptrtoint(data, context.get_value_type(types.int64))

    return types.int64(array), generate


exp_of_minus, branch, uniform_from = map(_borrowed, _BORROWED)
floats_at, ints_at, bytes_at = map(_pointer_to, (types.float64, types.int64, types.uint8))
