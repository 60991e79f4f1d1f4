"""The operations that only a density has."""

import math

from ppl.compiler._callbacks import REQUESTS
from ppl.compiler._gradients import boxes
from ppl.compiler._ir.nodes import Cost
from ppl.compiler._ir.ops import Op, Types
from ppl.numerics import add_product, clear_cells, elementary, intrinsics, kernel

_REAL: Types = {(float,): float}
_TWO_REALS: Types = {(float, float): float}
_ROUNDS, _ATTEMPTS = 12, 5


@kernel(inline=True)
def _first(value: float, other: float) -> float:
    return value


@kernel(inline=True)
def _clear(address: int, count: int) -> int:
    clear_cells(address, count)
    return 0


@kernel(inline=True)
def _call_back(address: int, request: int, number: int) -> int:
    return intrinsics.call_for_int(address, (request + REQUESTS * number,))


@kernel(is_linked=True)
def _digamma(x: float) -> float:
    return elementary.digamma(x)


def _special_at(address: int, count: int, given: int) -> float:
    x = intrinsics.floats_at(given)
    if count == 1:
        return intrinsics.call_special(address, x[0])
    if count == 2:
        return intrinsics.call_special(address, x[0], x[1])
    if count == 3:
        return intrinsics.call_special(address, x[0], x[1], x[2])
    return intrinsics.call_special(address, x[0], x[1], x[2], x[3])


@kernel(is_linked=True)
def special_slope(
    address: int, count: int, which: int, a: float, b: float, c: float, d: float
) -> float:
    """In one of `count` arguments. It starts again with less reach if it may have met a pole."""
    x = intrinsics.floats_on_stack(4)
    x[0], x[1], x[2], x[3] = a, b, c, d
    step = 0.1 * min(max(abs(x[which]), 0.1), math.sqrt(max(abs(x[which]), 0.01)))
    best, least, given = math.nan, math.inf, intrinsics.address_of(x)
    for _ in range(_ATTEMPTS):
        slope, error = _extrapolated(address, count, given, which, step)
        if error * abs(best) < least * abs(slope) or best != best:
            best, least = slope, error
        if least <= 1e-7 * abs(best) or best == 0.0:
            break
        step /= 2.0**_ROUNDS
    return best


@kernel()
def _extrapolated(
    address: int, count: int, given: int, which: int, step: float
) -> tuple[float, float]:
    """The slope and its error, by Ridders' extrapolation of central differences."""
    x, row = intrinsics.floats_at(given), intrinsics.floats_on_stack(_ROUNDS)
    middle, best, least, level = x[which], math.nan, math.inf, 0
    while level < _ROUNDS and middle + step != middle:
        x[which] = middle + step
        above = _special_at(address, count, given)
        x[which] = middle - step
        slope = (above - _special_at(address, count, given)) / (2.0 * step)
        if not abs(slope) < math.inf:  # Beyond the edge of its domain.
            step, level = step / 16.0, 0
            continue
        factor, rounding = 1.0, 2e-16 * abs(above) / step
        for k in range(level):
            earlier, row[k] = row[k], slope
            factor *= 4.0
            slope += (slope - earlier) / (factor - 1.0)
            if abs(slope - earlier) + rounding <= least:
                best, least = slope, abs(slope - earlier) + rounding
        if least <= 1e-9 * abs(best) or least < 2.0 * rounding:
            break
        row[level], level, step = slope, level + 1, step / 2.0
    x[which] = middle
    return best, least


# The value of its first operand, with the derivative of its second.
WITH_SLOPE = Op("with_slope", _TWO_REALS, Cost.VECTOR, _first)
SUM = Op("sum", _TWO_REALS, Cost.VECTOR, intrinsics.add_in_any_order)
DIGAMMA = Op("digamma", _REAL, Cost.SCALAR, _digamma)
SPECIAL_SLOPE = Op("special_slope", {(int,) * 3 + (float,) * 4: float}, Cost.UNSAFE, special_slope)
VECTOR_LGAMMA = Op("vector_lgamma", _REAL, Cost.POLYNOMIAL, elementary.lgamma_in_vectors)
VECTOR_DIGAMMA = Op("vector_digamma", _REAL, Cost.POLYNOMIAL, elementary.digamma)

ADD_PRODUCT = Op("add_product", {(int,) * 7: int}, Cost.EFFECT, add_product)
CLEAR = Op("clear", {(int, int): int}, Cost.EFFECT, _clear)
CALL_BACK = Op("call_back", {(int,) * 3: int}, Cost.EFFECT, _call_back)

# These begin with the address of the boxes.
BOX = Op("box", {(int, float): int}, Cost.EFFECT, boxes.box)
UNBOX = Op("unbox", {(int, int): float}, Cost.UNSAFE, boxes.unbox)
ADJOINT_IN = Op("adjoint_in", {(int, int): float}, Cost.UNSAFE, boxes.adjoint_in)
ADD_ADJOINT = Op("add_adjoint", {(int, int, float): int}, Cost.EFFECT, boxes.add_adjoint)
JACOBIAN = Op("jacobian", {(int,): int}, Cost.EFFECT, boxes.take_jacobian)
PULL_BACK = Op("pull_back", {(int, int): int}, Cost.EFFECT, boxes.pull_back)
