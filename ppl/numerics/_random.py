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

from ppl.numerics._jit import kernel
from ppl.numerics._memory import float_of, likely

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
SLOT_SPACING = _GOLDEN.view(np.int64)
_BITS_OF_ONE = np.float64(1.0).view(np.uint64)
_LAYERS, _ONE = 1024, np.uint64(1)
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


@kernel()
def _mix(z: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel()
def branch(stream: int, counter: int) -> int:
    """One level down the tree of key, step, draw number and slot, whose leaves are random bits.

    The slot comes last, so that a loop over particles pays for one mix.
    """
    return np.int64(_mix(np.uint64(stream) + np.uint64(counter) * _GOLDEN))  # type: ignore[return-value]


@kernel(inline=True)
def leaf(stream: int, spaced_slot: int) -> int:
    """`branch(stream, slot)`, given `slot * SLOT_SPACING`, which saves a third of the products."""
    return np.int64(_mix(np.uint64(stream) + np.uint64(spaced_slot)))  # type: ignore[return-value]


@kernel()
def _to_unit(bits: np.uint64) -> float:
    """Strictly between 0 and 1."""
    return float(float_of(bits >> np.uint64(12) | _BITS_OF_ONE) - (1.0 - 2.0**-53))


def _layer_edges() -> NDArray[np.float64]:
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _layer_edges()
_SCALED_EDGES = _EDGES * 2.0**-52
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


@kernel(inline=True)
def uniform_from(bits: int) -> float:
    return _to_unit(np.uint64(bits))


@kernel(inline=True)
def _ziggurat_point(bits: np.uint64) -> tuple[np.uint64, float]:
    layer = bits & np.uint64(_LAYERS - 1)
    return layer, float(np.int64(bits) >> 11 | 1) * _SCALED_EDGES[layer]


@kernel()
def _normal_after_rejection(bits: np.uint64) -> float:
    """A rejected point goes on with a stream seeded by its own bits."""
    stream = bits
    while True:
        layer, x = _ziggurat_point(bits)
        if abs(x) < _EDGES[layer + _ONE]:
            return x
        while True:
            u, v = _to_unit(_mix(stream + _GOLDEN)), _mix(stream + _GOLDEN + _GOLDEN)
            stream = stream + _GOLDEN + _GOLDEN
            if layer > 0:
                break
            excess = -math.log(u) / _TAIL
            if -2.0 * math.log(_to_unit(v)) > excess * excess:
                return math.copysign(_TAIL + excess, x)
        low, high = _HEIGHTS[layer], _HEIGHTS[layer + _ONE]
        if low + u * (high - low) < math.exp(-0.5 * x * x):
            return x
        bits = v


@kernel(inline=True)
def normal_from(bits: int) -> float:
    """By ziggurat."""
    layer, x = _ziggurat_point(np.uint64(bits))
    return x if likely(abs(x) < _EDGES[layer + _ONE]) else _normal_after_rejection(np.uint64(bits))


@kernel(nogil=False)
def uniform_at(key: int, step: int, slot: int, number: int) -> float:
    return uniform_from(branch(branch(branch(key, step), number), slot))


@kernel(nogil=False)
def normal_at(key: int, step: int, slot: int, number: int) -> float:
    return normal_from(branch(branch(branch(key, step), number), slot))


def _entry_point(name: str, dispatcher: Any) -> Callable[[int, int, int, int], float]:
    """Compiles at the first call, and then bypasses Numba's dispatch, which is half the cost."""

    def first_call(*counters: int) -> float:
        direct = globals()[name] = dispatcher.compile("float64(int64, int64, int64, int64)")
        return float(direct(*counters))

    return first_call


_uniform = _entry_point("_uniform", uniform_at)
_normal = _entry_point("_normal", normal_at)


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
