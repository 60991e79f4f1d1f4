"""Resamplers. Each gives N ancestors, particle `i` chosen `N * weights[i]` times on average."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl._checks import guess
from ppl.numerics import Array, Draws, resample_systematically
from ppl.particles._paths import Slots

Resampler = Callable[[Array, np.random.Generator], ArrayLike]


class _Uniforms:
    """All that the built-in resamplers ask of a generator, which takes too long to make."""

    def __init__(self, key: int, step: int) -> None:
        self._key, self._step = key, step

    def random(self, size: int | None = None) -> Any:
        if size is None:
            return Draws(self._key, self._step).uniform()
        return self.generator().random(size)

    def generator(self) -> np.random.Generator:
        return np.random.default_rng([self._key, self._step])


def systematic(weights: Array, rng: np.random.Generator) -> Slots:
    resample_systematically(weights, rng.random(), ancestors := np.empty(len(weights), np.intp))
    return ancestors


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
    raise error(
        f"resampler must be one of {', '.join(_BY_NAME)}, or a function; "
        f"got {choice!r}{guess(choice, _BY_NAME)}"
    )


def describe_resampler(resampler: Resampler) -> str | dict[str, str]:
    name = str(getattr(resampler, "__name__", type(resampler).__name__))
    return name if _BY_NAME.get(name) is resampler else {"function": name}


def choose_ancestors(
    resampler: Resampler, weights: Array, key: int, step: int, order: Slots | None = None
) -> Slots:
    """Call `resampler` on the weights in this `order`. If it is the user's, check the result."""
    if order is not None:
        return order[choose_ancestors(resampler, weights[order], key, step)]
    if resampler in _BY_NAME.values():
        return np.asarray(resampler(weights, _Uniforms(key, step)))  # type: ignore[arg-type]
    ancestors = np.asarray(resampler(weights.copy(), _Uniforms(key, step).generator()))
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
