"""Quasi-random draws. Like the others, each is a function of (key, step, slot, draw number).

The slot picks one of SciPy's Sobol points, and the draw's number its coordinate. The key and the
step scramble it, so that each draw on its own is as random as any. It is imported at first use.
"""

import math

import numpy as np
from scipy.stats import qmc

from ppl.native import Ints, intrinsics, kernel
from ppl.numerics._elementary import log_of_usual
from ppl.numerics._random import SLOT_SPACING, SLOT_UNSPACING, Draws, branch, leaf, uniform_from

# Later draws of a step are pseudo-random. Later slots take the same points, scrambled anew.
DIMENSIONS, _DIGITS, _DIGIT_BITS = 32, 3, 7
_BASE, _LOW = 2**_DIGIT_BITS, 2**32 - 1
# Of Wichura's algorithm AS 241 (1988): numerators and denominators, from the centre outward.
_CENTRE = (
    (
        3.3871328727963666080e0,
        1.3314166789178437745e2,
        1.9715909503065514427e3,
        1.3731693765509461125e4,
        4.5921953931549871457e4,
        6.7265770927008700853e4,
        3.3430575583588128105e4,
        2.5090809287301226727e3,
    ),
    (
        1.0,
        4.2313330701600911252e1,
        6.8718700749205790830e2,
        5.3941960214247511077e3,
        2.1213794301586595867e4,
        3.9307895800092710610e4,
        2.8729085735721942674e4,
        5.2264952788528545610e3,
    ),
)
_TAIL = (
    (
        1.42343711074968357734e0,
        4.63033784615654529590e0,
        5.76949722146069140550e0,
        3.64784832476320460504e0,
        1.27045825245236838258e0,
        2.41780725177450611770e-1,
        2.27238449892691845833e-2,
        7.74545014278341407640e-4,
    ),
    (
        1.0,
        2.05319162663775882187e0,
        1.67638483018380384940e0,
        6.89767334985100004550e-1,
        1.48103976427480074590e-1,
        1.51986665636164571966e-2,
        5.47593808499534494600e-4,
        1.05075007164441684324e-9,
    ),
)
_FAR_TAIL = (
    (
        6.65790464350110377720e0,
        5.46378491116411436990e0,
        1.78482653991729133580e0,
        2.96560571828504891230e-1,
        2.65321895265761230930e-2,
        1.24266094738807843860e-3,
        2.71155556874348757815e-5,
        2.01033439929228813265e-7,
    ),
    (
        1.0,
        5.99832206555887937690e-1,
        1.36929880922735805310e-1,
        1.48753612908506148525e-2,
        7.86869131145613259100e-4,
        1.84631831751005468180e-5,
        1.42151175831644588870e-7,
        2.04426310338993978564e-15,
    ),
)


def _reversed(x: int) -> int:
    """Its lowest 32 bits."""
    x = ((x >> 1) & 0x55555555) | ((x & 0x55555555) << 1)
    x = ((x >> 2) & 0x33333333) | ((x & 0x33333333) << 2)
    x = ((x >> 4) & 0x0F0F0F0F) | ((x & 0x0F0F0F0F) << 4)
    x = ((x >> 8) & 0x00FF00FF) | ((x & 0x00FF00FF) << 8)
    return ((x >> 16) & 0xFFFF) | ((x & 0xFFFF) << 16)


def _table() -> Ints:
    """For each coordinate, digit of the slot and value of that, its part of the reversed point."""
    sequence, parts = qmc.Sobol(DIMENSIONS, scramble=False, bits=32), []
    for _ in range(_DIGITS):
        own = np.zeros((DIMENSIONS, 1), np.int64)
        for _ in range(_DIGIT_BITS):
            # SciPy goes by Gray's code, which has one bit set just before a power of 2.
            sequence.fast_forward(max(sequence.num_generated - 1, 1))
            direction = (sequence.random()[0] * 2**32).astype(np.int64)
            own = np.hstack([own, own ^ _reversed(direction)[:, None]])  # type: ignore[index]
        parts.append(own)
    return np.stack(parts, axis=1).ravel()


_TABLE = _table()


@kernel(inline=True)
def point(number: int, spaced_slot: int) -> int:
    """The coordinate's 32 bits in reverse, and above them the number of the slot's round."""
    slot, first = spaced_slot * SLOT_UNSPACING, ((number - 1) & (DIMENSIONS - 1)) * _DIGITS * _BASE
    found: int = intrinsics.shift_down(slot, _DIGITS * _DIGIT_BITS) << 32
    for digit in range(_DIGITS):
        found ^= _TABLE[first + digit * _BASE + ((slot >> (digit * _DIGIT_BITS)) & (_BASE - 1))]
    return found


@kernel(inline=True)
def scrambled(point: int, number: int, stream: int, random_bits: int) -> int:
    """Random bits, as for `uniform_from`. Each digit is flipped by a hash of those before it."""
    seed = stream + intrinsics.shift_down(point, 32) * SLOT_SPACING
    x = (point + seed) & _LOW
    x = (x ^ (x * 0x3D20ADEA)) & _LOW
    x = (x * (intrinsics.shift_down(seed, 32) | 1)) & _LOW
    x = (x ^ (x * 0x05526C56)) & _LOW
    x = (x ^ (x * 0x53A22864)) & _LOW
    return (_reversed(x) << 32) | (random_bits & _LOW) if number <= DIMENSIONS else random_bits


@kernel(inline=True)
def normal_quantile(p: float) -> float:
    offset, depth = p - 0.5, math.sqrt(-log_of_usual(min(p, 1.0 - p)))
    inner, is_central, is_near = 0.180625 - offset * offset, abs(offset) <= 0.425, depth <= 5.0
    near, far = depth - 1.6, depth - 5.0
    above = intrinsics.select(
        is_near, intrinsics.polynomial(near, _TAIL[0]), intrinsics.polynomial(far, _FAR_TAIL[0])
    )
    below = intrinsics.select(
        is_near, intrinsics.polynomial(near, _TAIL[1]), intrinsics.polynomial(far, _FAR_TAIL[1])
    )
    above = intrinsics.select(
        is_central, offset * intrinsics.polynomial(inner, _CENTRE[0]), math.copysign(above, offset)
    )
    return float(
        above / intrinsics.select(is_central, intrinsics.polynomial(inner, _CENTRE[1]), below)
    )


@kernel()
def _uniform_at(key: int, step: int, slot: int, number: int) -> float:
    stream, spaced = branch(branch(key, step), number), slot * SLOT_SPACING
    seed = branch(stream, -1)
    return uniform_from(scrambled(point(number, spaced), number, seed, leaf(stream, spaced)))


class QuasiDraws(Draws):
    __slots__ = ()

    def uniform(self) -> float:
        self.count += 1
        return _uniform_at(self.key, self.step, self.slot, self.count)

    def normal(self) -> float:
        return normal_quantile(self.uniform())
