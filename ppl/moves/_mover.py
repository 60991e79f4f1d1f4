"""Moves a resampled population until its particles are apart again. It tunes itself as it goes."""

import math
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from ppl.errors import DiagnosticWarning, _warn
from ppl.modeling import Choices
from ppl.moves import _redrawing
from ppl.moves._gradient import Gradient, gradient_for
from ppl.moves._leapfrog import leapfrog, quarter_turn
from ppl.moves._metric import Metric
from ppl.moves._metropolis import ModelTarget, Rejections, Scored, Target, log_gain
from ppl.moves._site_moves import SitePicker
from ppl.moves._space import Space
from ppl.numerics import Array, Flags, draw_key
from ppl.storage import Saved, Unsaved

MOVES = ("auto", "random_walk", "mala", "hmc")
# What all the moves of one particle take on tasks, at the least, in plain runs of the model.
RUNS_PER_PARTICLE = 1000
# For each move: the acceptance rate to tune for, and its first step as `factor * size ** power`.
_TUNING = {
    "random_walk": (0.25, 2.38, -1 / 2),
    "mala": (0.57, 1.4, -1 / 6),
    "hmc": (0.8, 1.0, -1 / 4),
}
# The mean squared jump to add up, in variances. A normal law's correlation then falls to 0.08.
_DISTANCE = 5.0
# Under "auto". By then HMC has gone further than a random walk would in all its rounds.
_LEAP_BUDGET, _LEAPS_PER_COORDINATE = 90, 2
# With discrete sites: the least rounds, in which each site is picked about four times.
_SITE_ROUNDS, _MOST_SITE_MOVES_PER_ROUND, _SITE_RATE = 12, 50, 0.35
# A jump of more scales than this is rejected unseen, as it could only overflow in the model.
_FARTHEST = 30.0


@dataclass
class Mover:
    """What lasts from one resampling to the next."""

    # The move that the continuous sites last had.
    used: str | None = None
    acceptance: list[float] = field(default_factory=list)
    steps: Annotated[
        dict[str, float], Saved(holds=lambda steps: steps.keys() >= _TUNING.keys())
    ] = field(default_factory=lambda: dict.fromkeys(_TUNING, 1.0))
    # The most sites that one move changes.
    picks: Annotated[float, Saved(holds=lambda picks: 0 <= picks < 1e9)] = 1.0
    warned: set[str] = field(default_factory=set)
    rejections: Annotated[Rejections, Unsaved.KEPT] = field(default_factory=Rejections)

    def move(
        self, particles: Scored, target: Target, power: float, key: int, asked: str = "auto"
    ) -> Scored:
        """Leaves invariant the prior times the weight to this power. `asked` is one of `MOVES`."""
        rounds = _Rounds(self, particles, target, power, np.random.default_rng(key))
        rounds.run(asked)
        self.acceptance.append(float(np.mean(rounds.rates or [1.0])))
        if rounds.space.size and rounds.has_moved.mean() < 0.25 and "stuck" not in self.warned:
            self.warned.add("stuck")
            advice = "use more particles, or another move"
            if target.is_noisy:
                advice = "use more inner_particles"
            elif names := _redrawing.singular_sites(rounds.current.choices):
                advice = _redrawing.why_singular_blocks(names[0])
            _warn(
                f"only {rounds.has_moved.mean():.0%} of the particles accepted a move after a "
                f"resampling, so the result may rest on few distinct values; {advice}",
                DiagnosticWarning,
            )
        _redrawing.warn_of_few_values(rounds.current.choices, self.warned)
        return rounds.current


class _Rounds:
    def __init__(
        self,
        mover: Mover,
        particles: Scored,
        target: Target,
        power: float,
        rng: np.random.Generator,
    ) -> None:
        choices = particles.choices.only(lambda _, family: family.is_present.any(axis=1))
        choices, described = _redrawing.examined(choices, not target.is_noisy, mover.warned)
        self.current, self._size = particles._replace(choices=choices), choices.size
        self._mover, self._target, self._power, self._rng = mover, target, power, rng
        self.space = Space(described)
        self._metric = Metric(positions := self.space.positions(choices, rng))
        self._is_at_edge = bool(self.space.transform.depths(positions).any())
        self._is_fixed = all(family.is_present.all() for family in choices.families.values())
        self._sites = SitePicker(described, self._is_fixed, may_redraw=not target.is_noisy)
        self.rates: list[float] = []
        self._leaps = 0
        self.has_moved = np.zeros(self._size, np.bool_)

    def run(self, asked: str) -> None:
        mover, size, gradient = self._mover, self.space.size, None
        is_asked = asked in ("mala", "hmc")
        # Beyond the last float the model sees no change, so it has no gradient to give.
        is_wanted = is_asked or (asked == "auto" and not self._is_at_edge)
        if size and is_wanted and isinstance(self._target, ModelTarget):
            setting = self._target, self.current, self.space, self._metric.scales
            gradient = gradient_for(*setting, is_asked, mover.warned)
        move = "random_walk" if gradient is None else "hmc" if asked == "auto" else asked
        mover.used = move if size else None
        least = _SITE_ROUNDS if self._sites.count else 1
        most = 40 + 5 * size if move == "random_walk" else 40 + size
        distance = 0.0 if size else _DISTANCE
        if self._target.is_noisy:
            least, most, distance = least // 4, 8 + size, distance + _DISTANCE / 2
        for number in range(most):
            self._change_sites(
                self._sites.count / 3 if number < least else min(self._sites.count, 1)
            )
            if size:
                distance += self._move_continuous(move, gradient)
            if gradient and not self._is_fixed:
                self._move_continuous("random_walk", None)
            is_spent = asked == "auto" and self._leaps > _LEAP_BUDGET + _LEAPS_PER_COORDINATE * size
            if (distance >= _DISTANCE or is_spent) and number + 1 >= least:
                break

    def _change_sites(self, wanted: float) -> None:
        """Until that many have been picked, with as many in each move as are often accepted."""
        mover = self._mover
        for _ in range(_MOST_SITE_MOVES_PER_ROUND):
            if wanted <= 0:
                return
            picks = round(mover.picks)
            offered = self._sites.offer(self.current.choices, picks, self._rng)
            rate = float(self._decide(offered, 0.0)[0].mean())
            mover.picks = min(max(mover.picks * math.exp(rate - _SITE_RATE), 1), self._sites.count)
            wanted -= (picks + 1) / 2

    def _move_continuous(self, move: str, gradient: Gradient | None) -> float:
        """One move of all continuous sites. Gives the mean squared jump.

        Each is a leapfrog: MALA takes one leap, and a random walk one with no gradient.
        """
        rng, metric, choices = self._rng, self._metric, self.current.choices
        (wanted, factor, power), start = _TUNING[move], self.space.positions(choices, rng)
        step = self._mover.steps[move] * factor * self.space.size**power
        step, leaps = quarter_turn(step) if move == "hmc" else (step, 1)
        self._leaps += leaps * (gradient is not None)
        # Jittered, since one step does not suit the tails and the middle alike.
        steps = step * np.exp(0.2 * rng.standard_normal(self._size))
        momentum, is_near = rng.standard_normal(start.shape), np.ones(self._size, np.bool_)
        key, z = draw_key(self._rng), start
        force, latest = gradient and gradient(choices, self._power, key), start

        def force_at(offset: Array) -> Array:
            nonlocal z, latest
            if offset.any():
                latest, before = start + metric.colour(offset), latest
                is_near[:] &= (
                    np.abs(np.nan_to_num(latest - before)) < _FARTHEST * metric.scales
                ).all(axis=1)
                z = np.where(is_near[:, None], latest, start)
            return metric.whiten(force(z)) if force else np.zeros(offset.shape)

        with np.errstate(over="ignore", invalid="ignore"):
            energy = leapfrog(momentum, steps, leaps, force_at)[1]
        is_smooth = np.ones(self._size, np.bool_)
        transform = self.space.transform
        before, after = map(transform.depths, (start, z))
        if before.any() or after.any() or self.space.layout.ordered:
            with np.errstate(invalid="ignore"):
                energy += transform.rest_of_density(z) - transform.rest_of_density(start)
            is_smooth = ((before > 0) == (after > 0)).all(axis=1)
        offered, is_valid = self.space.moved(choices, z)
        energy = np.where(is_valid & is_near, energy, -math.inf)
        is_accepted, is_possible = self._decide(offered, energy, keeps_sites=gradient is not None)
        self.has_moved |= is_accepted
        self.rates.append(rate := float(is_accepted.mean()))
        # Shorter leaps would end beyond a wall, or pass the jump in density at an edge, just as
        # often, so those rejections hardly count.
        walls = float(np.mean(~is_accepted & ~(is_possible & is_smooth))) if move == "hmc" else 0.0
        self._tune(move, rate / max(1 - walls, 0.3) - wanted)
        squares = np.minimum(((z - start) / metric.scales) ** 2, 9.0) * is_accepted[:, None]
        return float(np.nansum(squares) / max(np.count_nonzero(squares == squares), 1))

    def _tune(self, move: str, excess: float) -> None:
        # Noise lowers the acceptance rate of any step, so there the step must not follow it down.
        least = 0.5 if self._target.is_noisy else 1e-8
        steps = self._mover.steps
        steps[move] = min(max(steps[move] * math.exp(1.5 * excess), least), 3.0)

    def _decide(
        self, offered: Choices, extra: Array | float, keeps_sites: bool = False
    ) -> tuple[Flags, Flags]:
        """Which proposals are accepted, and which have any density."""
        proposed = self._target.score(offered, draw_key(self._rng))
        gain = log_gain(self.current, offered, proposed, self._power)
        with np.errstate(invalid="ignore"):
            is_accepted: Flags = gain + extra > -self._rng.standard_exponential(self._size)
        if keeps_sites:  # With other sites, the way back would follow another gradient.
            is_same = self.current.choices.has_same_sites(proposed.choices)
            self._is_fixed &= bool((is_same | (gain == -math.inf)).all())
            is_accepted &= is_same
        self._target.accept(is_accepted)
        self.current = self.current.replaced(is_accepted, proposed)
        if not self.space.size:
            self.rates.append(float(is_accepted.mean()))
        return is_accepted, gain > -math.inf
