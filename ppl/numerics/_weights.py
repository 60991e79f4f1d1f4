"""Kernels on importance weights. Sums go by fixed blocks, so threads do not change them."""

import math
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from ppl.numerics._elementary import exp_of_minus
from ppl.numerics._jit import kernel
from ppl.numerics._memory import floats_at, start_of
from ppl.numerics._types import Array

# Small enough for a compiled model's variables to stay in the first-level cache.
BLOCK = 256
_LANES = 8


@intrinsic  # type: ignore[untyped-decorator]
def _larger(typing_context: Any, a: Any, b: Any) -> Any:
    """Only the promise that neither is NaN lets a running maximum vectorise."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        kind = ir.FunctionType(double, [double] * 2)
        function = builder.module.declare_intrinsic("llvm.maxnum", [double], kind)
        return builder.call(function, arguments, fastmath=("nnan", "nsz"))

    return types.float64(types.float64, types.float64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _block_on_stack(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, ir.DoubleType(), BLOCK)

    return types.CPointer(types.float64)(), generate


@intrinsic  # type: ignore[untyped-decorator]
def _sum_and_squares(typing_context: Any, values: Any, rows: Any) -> Any:
    """Of `rows * _LANES` values, in an order that is spelled out.

    Left to the optimiser, the order varies between the copies that Numba links into callers, and
    which copy runs depends on what a process has compiled and what it has loaded from the cache.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = ir.VectorType(ir.DoubleType(), _LANES)([0.0] * _LANES)
        first = builder.bitcast(arguments[0], zeros.type.as_pointer())
        totals = [cgutils.alloca_once_value(builder, zeros) for _ in range(2)]
        with cgutils.for_range(builder, arguments[1]) as loop:
            row = builder.load(builder.gep(first, [loop.index]), align=8)
            for total, term in zip(totals, (row, builder.fmul(row, row)), strict=True):
                builder.store(builder.fadd(builder.load(total), term), total)
        lanes, sums = [ir.IntType(32)(lane) for lane in range(_LANES)], []
        for total in map(builder.load, totals):
            sums.append(reduce(builder.fadd, [builder.extract_element(total, i) for i in lanes]))
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(types.float64, 2)(values, types.int64), generate


@kernel()
def sum_block(address: Any, count: int, result: Any) -> None:
    """Gives the largest log weight, and the sums of weights and of squares relative to it."""
    logs, sums = floats_at(address), floats_at(result)
    top, total, squares = -math.inf, 0.0, 0.0
    for i in range(count):
        top = _larger(top, logs[i])
    if top > -math.inf:
        weights, rows = _block_on_stack(), (count + _LANES - 1) // _LANES
        for i in range(_LANES):
            weights[(rows - 1) * _LANES + i] = 0.0
        for i in range(count):
            weights[i] = exp_of_minus(top - logs[i])
        total, squares = _sum_and_squares(weights, rows)
    sums[0], sums[1], sums[2] = top, total, squares


@kernel()
def combine_blocks(sums: Array) -> tuple[float, float]:
    """The log of the total weight, and the effective sample size; -inf and 0 if there is none."""
    top, total, squares = -math.inf, 0.0, 0.0
    for block in range(len(sums)):
        top = max(top, sums[block, 0])
    if top == -math.inf:
        return top, 0.0
    for block in range(len(sums)):
        scale = exp_of_minus(top - sums[block, 0])
        total += scale * sums[block, 1]
        squares += scale * scale * sums[block, 2]
    return top + math.log(total), total * total / squares


@kernel()
def sum_blocks(logs: Array, sums: Array) -> None:
    for block in range(len(sums)):
        first = block * BLOCK
        address, result = start_of(logs[first:]), start_of(sums[block])
        sum_block(address, min(BLOCK, len(logs) - first), result)


@kernel()
def normalise(logs: Array, log_total: float, weights: Array) -> None:
    for i in range(len(logs)):
        weights[i] = exp_of_minus(abs(log_total - logs[i]))


@kernel()
def resample_systematically(weights: Array, offset: float, ancestors: NDArray[np.intp]) -> None:
    """Each particle marks its first child, with no branch to mispredict; the others follow.

    The weights sum to 1, and `ancestors` has one spare element.
    """
    size, last, reached = len(weights), len(weights) - 1, 0.0
    while weights[last] == 0:  # Rounding may put a point past the end, which goes to this one.
        last -= 1
    for i in range(size):
        ancestors[i] = 0
    for i in range(last):
        reached += weights[i]
        ancestors[np.uint64(min(int(np.ceil(reached * size - offset)), size))] = i + 1
    latest = 0
    for i in range(size):
        ancestors[i] = latest = max(latest, ancestors[i])


def room_for_sums(size: int) -> Array:
    return np.empty((-(-size // BLOCK), 3))
