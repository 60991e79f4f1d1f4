"""Resamplers. Each gives N ancestors, particle `i` chosen `N * weights[i]` times on average."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.numerics import Array, Draws, kernel
from ppl.results._paths import Slots

Resampler = Callable[[Array, np.random.Generator], ArrayLike]


class _Uniforms:
    """All that the built-in resamplers ask of a generator, which takes too long to make."""

    def __init__(self, key: int) -> None:
        self._key = key

    def random(self, size: int | None = None) -> Any:
        if size is None:
            return Draws(self._key).uniform()
        return np.random.default_rng(self._key).random(size)


def systematic(weights: Array, rng: np.random.Generator) -> Slots:
    _fill_systematically(weights, rng.random(), ancestors := np.zeros(len(weights) + 1, np.intp))
    return ancestors[:-1]


@kernel()
def _fill_systematically(weights: Array, offset: float, ancestors: Slots) -> None:
    """Each particle marks its first child, with no branch to mispredict; the others follow."""
    size, last, cumulative = len(weights), len(weights) - 1, 0.0
    while weights[last] == 0:  # Rounding may put a point past the end, which goes to this one.
        last -= 1
    for i in range(last):
        cumulative += weights[i]
        ancestors[np.uint64(min(np.int64(np.ceil(cumulative * size - offset)), size))] = i + 1
    latest = 0
    for i in range(size):
        ancestors[i] = latest = max(latest, ancestors[i])


def stratified(weights: Array, rng: np.random.Generator) -> Slots:
    size = len(weights)
    return _invert(weights, (np.arange(size) + rng.random(size)) / size)


def multinomial(weights: Array, rng: np.random.Generator) -> Slots:
    return _invert(weights, np.sort(rng.random(len(weights))))


def residual(weights: Array, rng: np.random.Generator) -> Slots:
    size = len(weights)
    expected = size * weights
    # The margin keeps an expected count of 1, rounded to just below it, from being left to chance.
    counts = np.floor(expected * (1 + 1e-12)).astype(np.intp)
    if left := size - int(counts.sum()):
        counts += np.bincount(
            _invert(np.maximum(expected - counts, 0), rng.random(left)), minlength=size
        )
    return np.repeat(np.arange(size), counts)


def _invert(weights: Array, points: Array) -> Slots:
    """Rounding may put a point past the end; it then goes to the last particle that has weight."""
    cumulative = np.cumsum(weights)
    chosen = np.searchsorted(cumulative, points * cumulative[-1], side="right")
    return np.asarray(np.minimum(chosen, np.flatnonzero(weights)[-1]))


_BY_NAME: dict[str, Resampler] = {
    f.__name__: f for f in (systematic, stratified, residual, multinomial)
}


def resolve_resampler(choice: str | Resampler) -> Resampler:
    if callable(choice):
        return choice
    if isinstance(choice, str) and choice in _BY_NAME:
        return _BY_NAME[choice]
    error = ValueError if isinstance(choice, str) else TypeError
    raise error(f"resampler must be one of {', '.join(_BY_NAME)}, or a function; got {choice!r}")


def choose_ancestors(resampler: Resampler, weights: Array, key: int) -> Slots:
    """Call `resampler`. If it is the user's, check what it gives."""
    if resampler in _BY_NAME.values():
        return np.asarray(resampler(weights, _Uniforms(key)))  # type: ignore[arg-type]
    ancestors = np.asarray(resampler(weights.copy(), np.random.default_rng(key)))
    size = len(weights)
    if ancestors.shape != (size,) or ancestors.dtype.kind not in "iu":
        raise ValueError(
            f"a resampler must return {size} integer indices, got {ancestors.dtype} of shape "
            f"{ancestors.shape}"
        )
    if ancestors.min() < 0 or ancestors.max() >= size or not weights[ancestors].all():
        raise ValueError(
            f"a resampler must return indices from 0 to {size - 1}, of particles that have weight"
        )
    return ancestors.astype(np.intp)
