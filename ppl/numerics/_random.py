"""Counter-based random numbers: a draw is a pure function of (key, step, slot, draw number).

So a copy of a particle carries no generator state, and any draw can be computed again.
"""

import hashlib
import math
import numbers
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.native import Array, Ints, intrinsics, kernel, vector_range
from ppl.numerics._arrays import BLOCK, PADDING, next_nan

SLOT_SPACING = _GOLDEN = 0x9E3779B97F4A7C15 - 2**64
# A slot is held times the spacing, which this undoes.
SLOT_UNSPACING = (pow(SLOT_SPACING, -1, 2**64) + 2**63) % 2**64 - 2**63
_BITS_OF_ONE = intrinsics.bits_of(1.0)
_OFFSET = 1.5 * 2.0**52
_BITS_OF_OFFSET = intrinsics.bits_of(_OFFSET)
_LAYERS = 1024
# Where the tail begins, for that many layers of equal area (Marsaglia and Tsang, 2000).
_TAIL = 4.038849846109504


def key_from_seed(seed: int | None) -> int:
    """A key for any integer seed; a fresh one for None."""
    if seed is None:
        return derive_key(secrets.randbits(128), "seed")
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral):
        raise TypeError(f"seed must be an integer or None, got {seed!r}")
    if seed < 0:
        raise ValueError(f"seed must not be negative, got {seed}")
    return derive_key(int(seed), "seed")


def derive_key(key: int, purpose: str, index: int = 0) -> int:
    """An unrelated key for each purpose and index."""
    digest = hashlib.blake2b(f"{key:x} {purpose} {index}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def draw_key(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def _mix(z: int) -> int:
    """The output function of SplitMix64."""
    z = (z ^ intrinsics.shift_down(z, 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ intrinsics.shift_down(z, 27)) * 0x94D049BB133111EB
    return z ^ intrinsics.shift_down(z, 31)


@kernel(inline=True)
def branch(stream: int, counter: int) -> int:
    """One level down the tree of key, step, draw number and slot, whose leaves are random bits.

    The slot comes last, so that a loop over particles pays for one mix.
    """
    return _mix(stream + counter * _GOLDEN)


@kernel(inline=True)
def leaf(stream: int, spaced_slot: int) -> int:
    """`branch(stream, slot)`, given `slot * SLOT_SPACING`, which saves a third of the products."""
    return _mix(stream + spaced_slot)


@kernel(inline=True)
def uniform_from(bits: int) -> float:
    """Strictly between 0 and 1."""
    return intrinsics.float_of(intrinsics.shift_down(bits, 12) | _BITS_OF_ONE) - (1.0 - 2.0**-53)


def _layer_edges() -> NDArray[np.float64]:
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _layer_edges()
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


def _point(bits: int, edge: float) -> float:
    """Uniform between `-edge` and `edge`. AVX2 cannot convert a vector of integers to floats."""
    signed = intrinsics.float_of(intrinsics.shift_down(bits, 12) ^ _BITS_OF_OFFSET) - _OFFSET
    return (signed + 0.5) * (edge * 2.0**-51)


def _ziggurat_point(bits: int) -> tuple[int, float]:
    layer = bits & (_LAYERS - 1)
    return layer, _point(bits, _EDGES[layer])


def usual_normal_from(bits: int) -> float:
    """`normal_from`, or NaN for one draw in 230, which takes more work."""
    layer, x = _ziggurat_point(bits)
    return x if abs(x) < _EDGES[layer + 1] else math.nan


@kernel(is_linked=True)
def _normal_after_rejection(bits: int) -> float:
    """A rejected point goes on with a stream seeded by its own bits."""
    stream = bits
    while True:
        layer, x = _ziggurat_point(bits)
        if abs(x) < _EDGES[layer + 1]:
            return x
        while True:
            u, v = uniform_from(branch(stream, 1)), branch(stream, 2)
            stream += 2 * _GOLDEN
            if layer > 0:
                break
            excess = -math.log(u) / _TAIL
            if -2.0 * math.log(uniform_from(v)) > excess * excess:
                return math.copysign(_TAIL + excess, x)
        low, high = _HEIGHTS[layer], _HEIGHTS[layer + 1]
        if low + u * (high - low) < math.exp(-0.5 * x * x):
            return x
        bits = v


@kernel(inline=True)
def normal_from(bits: int) -> float:
    """By ziggurat."""
    layer, x = _ziggurat_point(bits)
    return x if intrinsics.likely(abs(x) < _EDGES[layer + 1]) else _normal_after_rejection(bits)


@kernel(is_linked=True)
def normals_of_block(count: int, results: Array, operands: tuple[Ints]) -> None:
    (bits,), inner = operands, intrinsics.floats_on_stack(BLOCK)
    for first in range(0, 8 * count, 8 * intrinsics.LANES):
        edges = intrinsics.pairs_at(_EDGES, intrinsics.address_of(bits) + first, _LAYERS - 1)
        intrinsics.store_lanes(intrinsics.address_of(results) + first, edges[0])
        intrinsics.store_lanes(intrinsics.address_of(inner) + first, edges[1])
    for i in vector_range(count & -PADDING, is_long=True):
        x = _point(bits[i], results[i])
        results[i] = x if abs(x) < inner[i] else math.nan
    at = next_nan(results, 0, count)
    while at < count:
        results[at] = _normal_after_rejection(bits[at])
        at = next_nan(results, at + 1, count)


@kernel()
def uniform_at(key: int, step: int, slot: int, number: int) -> float:
    return uniform_from(branch(branch(branch(key, step), number), slot))


@kernel()
def normal_at(key: int, step: int, slot: int, number: int) -> float:
    return normal_from(branch(branch(branch(key, step), number), slot))


def _builtin(name: str, function: Any) -> Callable[[int, int, int, int], float]:
    """After the first call, the name is that of the machine code itself, which halves the cost."""

    def first_call(*counters: int) -> float:
        globals()[name] = function.builtin
        return float(function(*counters))

    return first_call


_uniform, _normal = _builtin("_uniform", uniform_at), _builtin("_normal", normal_at)


class Draws:
    """The random numbers of one particle. This is the `rng` that a distribution draws from."""

    __slots__ = ("count", "key", "slot", "step")

    def __init__(self, key: int, step: int = 0, slot: int = 0, count: int = 0) -> None:
        self.key, self.step, self.slot, self.count = key, step, slot, count

    def uniform(self) -> float:
        """A draw strictly between 0 and 1."""
        self.count = number = self.count + 1
        return _uniform(self.key, self.step, self.slot, number)

    def normal(self) -> float:
        """A standard normal draw."""
        self.count = number = self.count + 1
        return _normal(self.key, self.step, self.slot, number)
