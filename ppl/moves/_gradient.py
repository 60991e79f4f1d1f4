"""The gradient that MALA and HMC follow. That of a compiled model is automatic. On tasks it is
hand-coded where that checks out, and else by differences.

It need not be right for the moves to be exact, since it depends on the position alone and the true
density decides on acceptance.
"""

import functools
from collections.abc import Callable

import numpy as np

from ppl.densities import ValueGradient
from ppl.engines import Engine
from ppl.errors import PerformanceWarning, _warn
from ppl.modeling import Choices
from ppl.moves._metropolis import ModelTarget, Scored
from ppl.moves._space import Layout, Space
from ppl.moves._transform import Transform
from ppl.moves._wiring import Term, slopes_of, terms_of
from ppl.numerics import Array, Ints, kernel

# In units of each coordinate's scale.
_STEP, _TOLERANCE = 1e-4, 1e-3
_CHECKED_PARTICLES, _RUNS_AT_ONCE = 4, 10_000
# `move="auto"` takes a gradient that has differences in at most this share of its coordinates.
_MOST_SHARE_OF_DIFFERENCES = 0.1
_MOST_DIFFERENCES_UNSAID = 10


# From positions to the gradients there.
Force = Callable[[Array], Array]
# It gives the force for these runs, whose other sites are held; the power of the weight; and a key.
Gradient = Callable[[Choices, float, int], Force]


def automatic_gradient(engine: Engine) -> ValueGradient | None:
    """A sampler asks for it at its start, so that it reads the same constants as the engine."""
    return ValueGradient.of(engine.setup) if engine.name == "compiled" else None


def compiled_gradient(target: ModelTarget, layout: Layout, transform: Transform) -> Gradient | None:
    """None if the model has none, or runs on tasks."""
    if not (own := automatic_gradient(target.engine)):
        return None

    def around(choices: Choices, power: float, key: int) -> Force:
        of_values = own.around(
            choices, functools.partial(layout.columns_in, choices), target.most_steps
        )

        def force(z: Array) -> Array:
            x = transform.constrain(z)
            return _finite(transform.pull_back(x, of_values(x, power, target.last_power)))

        return force

    return around


def shortcomings(engine: Engine) -> list[str]:
    """Of the last automatic gradient that this thread took."""
    return own.shortcomings if (own := automatic_gradient(engine)) else []


def _finite(gradient: Array) -> Array:
    return np.where(np.isfinite(gradient), gradient, 0.0)


class _TaskGradient:
    def __init__(self, target: ModelTarget, space: Space, scales: Array, terms: list[Term]) -> None:
        self._target, self._space, self._scales, self._terms = target, space, scales, terms
        # The coordinates in which the terms are not the whole gradient.
        self.differenced: Ints = np.empty(0, np.int64)

    def __call__(self, choices: Choices, power: float, key: int) -> Force:
        return functools.partial(self._at, choices, power, key)

    def _at(self, choices: Choices, power: float, key: int, z: Array) -> Array:
        gradient = self._by_hand(z, power)
        if len(self.differenced):
            base, weight = self._by_differences(choices, z, self.differenced, key)
            with np.errstate(invalid="ignore"):
                gradient[:, self.differenced] = base + power * weight
        return _finite(gradient)

    def check(self, choices: Choices) -> None:
        z, everything = self._space.positions(choices), np.arange(self._space.size)
        prior = self._by_hand(z, 0.0)
        found = np.array([prior, self._by_hand(z, 1.0) - prior]) * self._scales
        exact = self._by_differences(choices, z, everything, 0) * self._scales
        largest = np.abs(np.where(np.isfinite(exact), exact, 0.0)).max(axis=2, keepdims=True)
        with np.errstate(invalid="ignore"):
            is_off = np.abs(found - exact) > _TOLERANCE * (1 + np.abs(exact) + 0.01 * largest)
        self.differenced = np.flatnonzero((is_off | (np.isnan(found) & (z == z))).any(axis=(0, 1)))

    def _by_hand(self, z: Array, power: float) -> Array:
        transform = self._space.transform
        x = transform.constrain(z)
        gradient = np.zeros(x.shape)
        for term in self._terms:
            is_usable = np.isfinite(x.take(term.columns, axis=1)).all(axis=1)
            rows = slice(None) if is_usable.all() else is_usable
            if is_usable.any() and (weight := power if term.is_likelihood else 1.0):
                slopes = np.zeros((len(x), len(term.columns)))
                slopes[rows] = slopes_of(term, x[rows])
                _add_columns(gradient, term.columns, weight, slopes)
        return transform.pull_back(x, gradient)

    def _by_differences(self, choices: Choices, z: Array, coordinates: Ints, key: int) -> Array:
        """Of the log base with its Jacobian, and of the log weight."""
        size, space, parts = len(z), self._space, []
        for own in np.array_split(
            coordinates, min(1 + 2 * size * len(coordinates) // _RUNS_AT_ONCE, len(coordinates))
        ):
            steps = _STEP * self._scales[own]
            near = np.tile(z, (2, len(own), 1, 1))
            for side, sign in enumerate((1, -1)):
                near[side, np.arange(len(own)), :, own] += sign * steps[:, None]
            rows = np.tile(np.arange(size), 2 * len(own))
            x = space.transform.constrain(near := near.reshape(len(rows), -1))
            repeated = choices.select(rows)
            offered = space.layout.written(
                repeated, np.where(x == x, x, space.layout.read(repeated))
            )
            runs = self._target.run(offered, key, describes=False)
            with np.errstate(invalid="ignore"):
                jacobian = np.nansum(space.transform.unconstrain(x)[1], axis=1)
                jacobian += space.transform.rest_of_density(near)
                values = np.reshape([runs.log_base + jacobian, runs.log_weight], (2, 2, -1, size))
                parts.append((values[:, 0] - values[:, 1]).swapaxes(1, 2) / (2 * steps))
        return np.concatenate(parts, axis=2)


@kernel()
def _add_columns(gradient: Array, columns: Ints, weight: float, slopes: Array) -> None:
    """`np.add.at`, which takes as long as a likelihood's gradient."""
    for i in range(len(gradient)):
        for k in range(len(columns)):
            gradient[i, columns[k]] += weight * slopes[i, k]


def gradient_for(
    target: ModelTarget,
    particles: Scored,
    space: Space,
    scales: Array,
    is_asked: bool,
    warned: set[str],
) -> Gradient | None:
    """Unless it `is_asked` for, only a gradient that takes few differences."""
    best = np.unique(-particles.log_weight, return_index=True)[1][:_CHECKED_PARTICLES]
    checked = particles.choices.select(best)
    compiled = compiled_gradient(target, space.layout, space.transform)
    terms, setup = list[Term](), target.engine.setup
    # An Ising model's own gradient takes all particles in one product, which is quicker still.
    if (not compiled or setup.common.pseudo) and not setup.model._integrated:
        run = particles.choices.select(best[:1])
        terms = terms_of(setup.model, run, space.layout, target.most_steps)
    gradient = _TaskGradient(target, space, scales, terms)
    if is_checked := any(term.is_likelihood for term in terms) or (is_asked and not compiled):
        gradient.check(checked)
    count = len(gradient.differenced)
    if compiled and (count or not is_checked):
        compiled(checked, 1.0, 0)(space.positions(checked))
        if (found := shortcomings(target.engine)) and is_asked and "differences" not in warned:
            warned.add("differences")
            _warn(found[0], PerformanceWarning)
        return compiled if is_asked or not found else None
    if not is_checked:
        return None
    if not is_asked:
        return gradient if count <= _MOST_SHARE_OF_DIFFERENCES * space.size else None
    if count > _MOST_DIFFERENCES_UNSAID and "differences" not in warned:
        warned.add("differences")
        _warn(
            f"{count} of the {space.size} coordinates have no hand-coded gradient, so each "
            f'gradient takes {2 * count} runs of the model; move="random_walk" may be quicker',
            PerformanceWarning,
        )
    return gradient
