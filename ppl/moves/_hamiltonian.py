"""A Hamiltonian step in one chain's parameters, given its path.

Its metric is the mean square of the gradient, which estimates their precision given a path. The
spread of the chain's draws would not, as that may be far wider.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from ppl.moves._gradient import Force
from ppl.moves._leapfrog import leapfrog, quarter_turn
from ppl.numerics import Array
from ppl.storage import ReadContext, Saved

_WANTED_RATE, _LEAST_SEEN = 0.8, 10
# With more coordinates, the metric is diagonal.
_MOST_DENSE = 200


def _size(known: ReadContext) -> int:
    return int(known["parameters"].transform.size)


@dataclass
class HamiltonianStep:
    """It is read where the `parameters` are known."""

    # A matrix, or one row with its diagonal.
    precision: Annotated[Array, Saved(lambda k: _size(k) if _size(k) <= _MOST_DENSE else 1, _size)]
    seen: int = 0
    step: Annotated[float, Saved(holds=lambda step: 0 < step < 10)] = 1.0

    @classmethod
    def begin(cls, size: int) -> Self:
        return cls(np.zeros((size if size <= _MOST_DENSE else 1, size)))

    @property
    def is_ready(self) -> bool:
        return self.seen >= _LEAST_SEEN

    def note(self, gradient: Array) -> None:
        """The later ones count for more, since the first may be from far off."""
        is_dense = len(self.precision) == len(gradient)
        with np.errstate(over="ignore"):
            square = np.outer(gradient, gradient) if is_dense else gradient[None] ** 2
        if np.isfinite(square).all():
            self.precision = self.precision + 4 / (self.seen + 4) * (square - self.precision)
            self.seen += 1

    def move(self, force: Force, z: Array, rng: np.random.Generator) -> float:
        """Changes the row `z`, and gives the kinetic energy that was lost."""
        size, factor = z.shape[1], self._factor()
        step, leaps = quarter_turn(self.step * size**-0.25)
        steps = np.array([step * math.exp(0.2 * rng.standard_normal())])

        def colour(offset: Array) -> Array:
            return offset @ factor.T if factor.ndim == 2 else offset * factor

        def force_at(offset: Array) -> Array:
            own = force(z + colour(offset))
            return own @ factor if factor.ndim == 2 else own * factor

        with np.errstate(all="ignore"):
            offset, energy = leapfrog(rng.standard_normal((1, size)), steps, leaps, force_at)
            z += colour(offset)
        return float(energy[0])

    def learn(self, log_ratio: float) -> None:
        excess = math.exp(min(log_ratio, 0.0)) - _WANTED_RATE
        gain = 1.0 / (1 + self.seen / 20) ** 0.7
        self.step = min(max(self.step * math.exp(excess * gain), 1e-3), 3.0)

    def _factor(self) -> Array:
        """A root of the covariance, or the diagonal of one."""
        size = self.precision.shape[1]
        is_dense = len(self.precision) == size
        diagonal = np.diag(self.precision) if is_dense else self.precision[0]
        scales = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
        if not is_dense:
            return np.asarray(scales)
        shrinkage = min(max((4 * size / self.seen) ** 2, 1e-6), 1.0)
        correlation = (1 - shrinkage) * self.precision * np.outer(scales, scales)
        np.fill_diagonal(correlation, 1.0)
        return np.asarray(scales[:, None] * np.linalg.inv(np.linalg.cholesky(correlation)).T)
