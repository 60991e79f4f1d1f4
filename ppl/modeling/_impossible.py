"""Says why a particle has lost its weight."""

from typing import Any, NamedTuple

import numpy as np

from ppl.distributions import Distribution
from ppl.ode import SolverFailure


class Impossible(NamedTuple):
    """The first site that gave a particle the weight zero. A factor has no `dist`."""

    dist: Distribution[Any] | None
    value: Any
    is_drawn: bool
    # The step, the site and the line, to end a message with.
    place: str
    # The step, and the observations and factors up to it.
    progress: tuple[int, int]

    def describe(self) -> str:
        if isinstance(self.value, SolverFailure):
            return f"{self.value}{self.place}"
        if self.dist is None:
            return f"a factor is -inf{self.place}"
        family = type(self.dist).__name__
        subject = "the proposed value" if self.is_drawn else "the observed value"
        if (index := self._index()) is None:
            return f"{subject} has probability zero under this {family}{self.place}"
        values, support = np.asarray(self.value), self.dist.support
        value, where = values[index], f", at index {list(index)}," * bool(index)
        low, high = (_at(bound, values.shape, index) for bound in (support.low, support.high))
        if support.discrete and np.any(value != np.floor(value)):
            reason = f"is no whole number, as {family} needs"
        elif np.any((value < low) | (value > high) | np.isinf(value)):
            reason = f"is outside the support of {family}, from {np.min(low):g} to {np.max(high):g}"
        else:
            reason = f"has probability zero under {self._law_at(values.shape, index)}"
        return f"{subject} {value.tolist()!r:.200}{where} {reason}{self.place}"

    def _index(self) -> tuple[int, ...] | None:
        """Of the first element or row that is impossible. None unless the value is numbers."""
        assert self.dist is not None
        try:
            values = np.asarray(self.value)
        except ValueError:  # It is ragged.
            return None
        if values.dtype.kind not in "biuf":
            return None
        with np.errstate(all="ignore"):
            terms = np.asarray(self.dist._log_prob_terms(self.value), float)
        return tuple(next(iter(np.argwhere(terms == -np.inf).tolist()), ()))

    def _law_at(self, shape: tuple[int, ...], index: tuple[int, ...]) -> str:
        names = getattr(self.dist, "_names", ())
        parameters = [getattr(self.dist, name) for name in names]
        if not parameters or len(index) < len(shape) or hasattr(self.dist, "_event_shape"):
            return f"this {type(self.dist).__name__}"
        shown = [
            p if isinstance(p, Distribution) else _at(p, shape, index).tolist() for p in parameters
        ]
        return f"{type(self.dist).__name__}({', '.join(map(repr, shown)):.200})"


def _at(parameter: Any, shape: tuple[int, ...], index: tuple[int, ...]) -> Any:
    """Its part for this element, if it has one for each."""
    array = np.asarray(parameter)
    fits = all(n in (1, m) for n, m in zip(array.shape[::-1], shape[::-1], strict=False))
    return np.broadcast_to(array, shape)[index] if fits and array.ndim <= len(shape) else array
