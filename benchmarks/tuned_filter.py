"""The volatility filter tuned by hand in Numba: the limit of what one thread can do.

It works in float64, draws exact normals, and resamples as `filters.py` does. It keeps no paths and
checks nothing. Every loop but those of resampling vectorises.
"""

import math

import numba
import numpy as np
from filters import HALF_LOG_2PI, MU, RHO, SIGMA, SPREAD
from numpy.polynomial import Chebyshev, Polynomial

# The particles that go through a step together, in the first-level cache.
BLOCK = 1024
U = np.uint64


def shortened(terms, low, high, count):
    """A power series in `count` terms, highest first, with the least error between the bounds."""
    series = Polynomial(terms).convert(domain=[low, high], kind=Chebyshev).truncate(count)
    return tuple(series.convert(kind=Polynomial).coef[::-1].tolist())


# Each is right to the last bit or two. The last three take the square of their argument.
EXP = shortened([1 / math.factorial(k) for k in range(20)], -0.347, 0.347, 12)
ATANH = shortened([2 / k for k in range(1, 30, 2)], 0, 0.0295, 8)
SINE = shortened([(-1) ** k / math.factorial(2 * k + 1) for k in range(12)], 0, 0.617, 8)
COSINE = shortened([(-1) ** k / math.factorial(2 * k) for k in range(12)], 0, 0.617, 8)
LOG_2, LOG_2_HIGH, LOG_2_LOW = math.log(2), 0.6931471803691238, 1.9082149292705877e-10
# Adding it rounds to an integer, which is left in the low bits.
ROUNDER = 1.5 * 2.0**52
ONE, ROOT_HALF, TWO_TO_52 = np.array([1.0, math.sqrt(0.5), 2.0**52]).view(U)
MANTISSA, SIGN, GOLDEN = U(2**52 - 1), U(2**63), U(0x9E3779B97F4A7C15)

inlined = numba.njit(fastmath={"contract"}, error_model="numpy", forceinline=True)


@inlined
def bits_of(x):
    return np.float64(x).view(U)


@inlined
def float_of(bits):
    return U(bits).view(np.float64)


@inlined
def polynomial(terms, x):
    """Of an even number of terms, in two chains, which the processor runs side by side."""
    odd, even, square = terms[0], terms[1], x * x
    for k in range(2, len(terms), 2):
        odd, even = odd * square + terms[k], even * square + terms[k + 1]
    return odd * x + even


@inlined
def exp(x):
    """For x below 709. Under -700 it gives exp(-700)."""
    x = x if x > -700.0 else -700.0
    rounded = x * (1 / LOG_2) + ROUNDER
    k = rounded - ROUNDER
    series = polynomial(EXP, x - k * LOG_2_HIGH - k * LOG_2_LOW)
    return float_of(bits_of(series) + (bits_of(rounded) << U(52)))


@inlined
def minus_log(x):
    """For a normal float above 0, as 2**k times a number between the roots of 1/2 and 2."""
    bits = bits_of(x) + (ONE - ROOT_HALF)
    minus_k = (2.0**52 + 1023) - float_of((bits >> U(52)) | TWO_TO_52)
    rest = float_of((bits & MANTISSA) + ROOT_HALF)
    s = (1.0 - rest) / (1.0 + rest)
    return minus_k * LOG_2 + s * polynomial(ATANH, s * s)


@inlined
def random_bits(state):
    """The output function of SplitMix64, whose state is a counter in steps of GOLDEN."""
    z = (state ^ (state >> U(30))) * U(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> U(27))) * U(0x94D049BB133111EB)
    return z ^ (z >> U(31))


@inlined
def one_to_two(bits):
    return float_of((bits & MANTISSA) | ONE)


@inlined
def draw_normals(out, state):
    """A block by Box and Muller's method: an angle in one quadrant, and two random signs."""
    for i in range(BLOCK // 2):
        out[i] = math.sqrt(minus_log(2.0 - one_to_two(random_bits(state))))
        state += GOLDEN
    for i in range(BLOCK // 2):
        bits, radius = random_bits(state), out[i]
        state += GOLDEN
        angle = one_to_two(bits) * (math.pi / 2) - 0.75 * math.pi
        sine, cosine = angle * polynomial(SINE, angle**2), polynomial(COSINE, angle**2)
        # Sum and difference turn the angle by 45 degrees, and give the radius its root of 2.
        out[i] = float_of(bits_of(radius * (cosine + sine)) ^ (bits & SIGN))
        out[BLOCK // 2 + i] = float_of(bits_of(radius * (cosine - sine)) ^ ((bits << U(1)) & SIGN))
    return state


@numba.njit(fastmath={"reassoc", "contract"}, forceinline=True)
def weigh(weights, start, count, densities, scale):
    mass = squares = 0.0
    for i in range(count):
        weight = weights[start + i] * scale * densities[i]
        weights[start + i] = weight
        mass += weight
        squares += weight * weight
    return mass, squares


@inlined
def resample(x, weights, per_weight, offset, firsts, out):
    """With no branch: each particle marks where its children begin, and the last mark stands."""
    firsts[:], reached, size = 0, offset, U(len(x))
    for i in range(size):
        firsts[min(U(np.int64(reached)), size)] = i
        reached += weights[i] * per_weight
    parent = np.uint32(0)
    for i in range(size):
        parent = max(parent, firsts[i])
        out[i] = x[parent]
    weights[:] = 1.0


@inlined
def aligned(size):
    room = np.empty(size + 8)
    return room[-np.int64(room.ctypes.data) // 8 % 8 :][:size]


@numba.njit(fastmath={"contract"}, error_model="numpy")
def log_evidence(y, size, state):
    """The weights are rescaled at each step and not kept as logarithms, which saves a pass."""
    x, spare, weights, work = aligned(size), aligned(size), aligned(size), aligned(BLOCK)
    firsts, evidence, scale = np.empty(size + 1, np.uint32), -len(y) * HALF_LOG_2PI, 1.0
    x[:], weights[:] = MU, 1.0
    for step in range(len(y)):
        spread, half_square = SIGMA if step else SPREAD, 0.5 * y[step] ** 2
        mass = squares = 0.0
        for first in range(0, size, BLOCK):
            start, count = U(first), U(min(BLOCK, size - first))
            state = draw_normals(work, state)
            for i in range(count):
                moved = RHO * x[start + i] + MU * (1 - RHO) + spread * work[i]
                x[start + i], work[i] = moved, -0.5 * moved - half_square * exp(-moved)
            for i in range(count):
                work[i] = exp(work[i])
            own_mass, own_squares = weigh(weights, start, count, work, scale)
            mass, squares = mass + own_mass, squares + own_squares
        evidence, scale = evidence + math.log(mass / size), size / mass
        if step + 1 < len(y) and 2 * mass * mass < size * squares:
            resample(x, weights, scale, one_to_two(random_bits(state)) - 1.0, firsts, spare)
            x, spare, scale, state = spare, x, 1.0, state + GOLDEN
    return evidence


def tuned_volatility(y, size):
    def run(seed=0):
        return log_evidence(y, size, np.random.SeedSequence(seed).generate_state(1, U)[0])

    return run
