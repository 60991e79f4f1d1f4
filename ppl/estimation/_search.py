"""One search for the maximum, from one start. Each step gives a new record."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import numpy as np

from ppl.estimation._climb import climb
from ppl.estimation._exact import ExactLikelihood
from ppl.estimation._gradient_steps import Ascent
from ppl.estimation._iterated_filtering import iterate, step_sizes
from ppl.estimation._problem import Problem
from ppl.estimation._survey import Survey
from ppl.numerics import Array, derive_key
from ppl.particles import mean_of_logs
from ppl.storage import Saved

REPLICATES = 10
# The passes in a row that no particle may survive, before a search gives up.
_MOST_MISSES = 5
# The shares of the iterations after which the scales are surveyed again.
_SURVEYS = 0.05, 0.15, 0.4
# With more of the gradient being noise, its steps would only wander.
_MOST_NOISE = 0.8
_FEW_PARTICLES, _ABSURD = 200, -1e15


class Evaluation(NamedTuple):
    log_likelihood: float
    error: float
    # That of the parameters, if it counts; else 0.
    log_prior: float

    @property
    def objective(self) -> float:
        return self.log_likelihood + self.log_prior


@dataclass(frozen=True)
class Search:
    key: int
    # The value of the element that a profile holds.
    held: float
    # The estimate so far.
    position: Annotated[Array, Saved(None)]
    # A row for each iteration: its log likelihood, and then its position. The first is the start.
    trace: Annotated[Array, Saved(None, None)]
    # Until iterated filtering ends, a position for each particle.
    swarm: Annotated[Array, Saved(None, None)]
    survey: Survey
    ascent: Ascent | None = None
    # The rows of the trace before the first gradient step.
    filtered: int = 0
    misses: int = 0
    has_converged: bool = True
    # At its end, an `Evaluation`.
    outcome: Annotated[list[float], Saved(holds=lambda own: len(own) in (0, 3))] = field(
        default_factory=list
    )

    @classmethod
    def begin(
        cls, problem: Problem, candidates: Array, spares: Array, held: float, key: int
    ) -> "Search":
        """At the best of the candidate positions. If that is hopeless, the spares count too."""
        particles = problem.settings.particles
        size = min(particles, _FEW_PARTICLES) if len(candidates) > 1 else particles
        position, value = _best(problem, candidates, held, size, key)
        if value < _ABSURD and len(spares):
            position, value = _best(problem, np.vstack([position, spares]), held, size, key)
        trace, size = np.append(value, position)[None], len(position)
        return cls(key, held, position, trace, np.empty((0, size)), Survey.blank(size))

    @property
    def is_dead(self) -> bool:
        return self.misses >= _MOST_MISSES

    @property
    def objective(self) -> float:
        """What it has reached."""
        reached = Evaluation(*self.outcome).objective if self.outcome else float(self.trace[-1, 0])
        return -math.inf if self.is_dead else reached

    def fits(self, problem: Problem) -> bool:
        """Whether its arrays, as read from a file, have the right shapes."""
        size, survey, ascent = problem.parameters.size, self.survey, self.ascent
        vectors = [self.position, survey.limits, survey.information, survey.units.owners]
        vectors += [ascent.position, ascent.direction] if ascent else []
        return (
            all(len(own) == size for own in vectors)
            and self.swarm.shape in ((0, size), (problem.settings.particles, size))
            and self.trace.shape[1] == size + 1
            and len(self.trace) >= max(self.filtered, 1)
            and survey.units.are_sound
        )

    def advanced(self, problem: Problem, steps: range) -> "Search":
        """The steps are the iterations, the gradient steps, and one to judge the outcome."""
        settings, search = problem.settings, self
        for step in steps:
            key = derive_key(self.key, "step", step)
            if search.is_dead:
                break
            if problem.is_static:
                search = search._climbed(problem)
            elif step == settings.iterations + settings.gradient_steps:
                search = search._judged(problem, key)
            elif problem.parameters.size and step < settings.iterations:
                search = search._iterated(problem, step, key)
            elif problem.parameters.size:
                search = search._ascended(problem, step == settings.iterations, key)
        return search

    def _iterated(self, problem: Problem, iteration: int, key: int) -> "Search":
        settings, survey, swarm = problem.settings, self.survey, self.swarm
        if not survey.steps or iteration in {int(own * settings.iterations) for own in _SURVEYS}:
            survey = survey.again(problem, self.position, self.held, key)
        if not len(swarm):
            swarm = np.tile(self.position, (settings.particles, 1))
        cooling = settings.cooling ** (iteration / max(settings.iterations - 1, 1))
        sizes = step_sizes(problem, survey, self.position) * cooling
        found = iterate(problem, survey, swarm, self.held, sizes, key)
        if found is None:  # A wider swarm may hold a position that the data allow.
            noise = np.random.default_rng(key).standard_normal(swarm.shape)
            scales = problem.parameters.scales(self.position) * 2.0**self.misses / 4
            wider = problem.parameters.inside(swarm + noise * scales * (sizes > 0))
            missed = replace(self, swarm=wider, survey=survey, misses=self.misses + 1)
            return missed._noting(-math.inf, self.position)
        search = replace(self, position=found.mean, swarm=found.swarm, survey=survey, misses=0)
        return search._noting(found.log_likelihood, found.mean)

    def _ascended(self, problem: Problem, is_first: bool, key: int) -> "Search":
        search = self._after_iterations(problem, key) if is_first else self
        if search.ascent is None:
            return search
        ascent = search.ascent.stepped(problem, search.survey, self.held, key)
        search = replace(search, ascent=ascent)._noting(ascent.log_likelihood, ascent.position)
        return replace(
            search, position=_steady_mean(search.trace[search.filtered :], search.survey.error)
        )

    def _after_iterations(self, problem: Problem, key: int) -> "Search":
        """The swarm's mean over time is steadier, unless it follows some trend in the data."""
        candidates = [self.trace[-max(len(self.trace) // 20, 1) :, 1:].mean(axis=0)]
        candidates += [self.swarm.mean(axis=0)] if len(self.swarm) else []
        size, own = problem.settings.particles, np.array(candidates)
        position, value = _best(problem, own, self.held, size, key)
        survey = self.survey
        if problem.parameters.size:
            survey = survey.again(problem, position, self.held, derive_key(key, "survey"))
            survey = survey.with_noise(problem, position, self.held, key)
        ascent = Ascent.begin(position) if survey.noise < _MOST_NOISE else None
        ended = self._noting(value, position)
        ended = replace(ended, position=position, swarm=self.swarm[:0], filtered=len(ended.trace))
        return replace(ended, survey=survey, ascent=ascent)

    def _judged(self, problem: Problem, key: int) -> "Search":
        """The gradient is blind to jumps, so its steps must prove that they have done no harm."""
        search = self if self.filtered else self._after_iterations(problem, key)
        found = search.evaluated(problem, key)
        if len(search.trace) > search.filtered:
            earlier = replace(search, position=self.trace[self.filtered - 1, 1:].copy())
            other = earlier.evaluated(problem, key)
            margin = np.nan_to_num(math.hypot(other.error, found.error), posinf=0.0)
            if other.objective > found.objective + margin:
                search, found = earlier, other
        misses = _MOST_MISSES * (found.objective == -math.inf)
        return replace(search, outcome=[*found], misses=misses)

    def evaluated(self, problem: Problem, key: int) -> Evaluation:
        """At its position, by fresh filters."""
        has_prior = problem.settings.has_prior
        if problem.is_static:
            exact = ExactLikelihood(problem, self.held)
            value = exact(self.position, False)[0]
            return Evaluation(value, 0.0, exact(self.position)[0] - value if has_prior else 0.0)
        row, size = problem.parameters.row(self.position, self.held), problem.settings.particles
        keys = [derive_key(key, "replicate", k) for k in range(REPLICATES)]
        logs = np.array([problem.plain.log_likelihood(row, size, own, False) for own in keys])
        log_prior = 0.0
        if has_prior and logs.max() > -math.inf:
            log_prior = (
                problem.plain.log_likelihood(row, size, keys[logs.argmax()], True) - logs.max()
            )
        return Evaluation(*mean_of_logs(logs), float(log_prior))

    def _climbed(self, problem: Problem) -> "Search":
        if self.trace[0, 0] == -math.inf:
            return replace(self, misses=_MOST_MISSES)
        position, trace, has_converged = climb(ExactLikelihood(problem, self.held), self.position)
        found = replace(self, position=position, trace=trace, has_converged=has_converged)
        return replace(found, outcome=[*found.evaluated(problem, 0)])

    def _noting(self, log_likelihood: float, position: Array) -> "Search":
        return replace(self, trace=np.vstack([self.trace, np.append(log_likelihood, position)]))


def _steady_mean(trace: Array, error: float) -> Array:
    """From a little after the log likelihood has reached the level that it ends at."""
    logs = trace[:, 0]
    arrival = int(np.argmax(logs >= np.median(logs[len(logs) // 2 :]) - error / 2))
    return np.asarray(trace[min(2 * arrival, len(logs) * 2 // 3) :, 1:].mean(axis=0))


def _best(
    problem: Problem, positions: Array, held: float, size: int, key: int
) -> tuple[Array, float]:
    """With its log likelihood, by a filter of this size."""
    if problem.is_static:
        likelihood = ExactLikelihood(problem, held)
        logs = [likelihood(own)[0] for own in positions]
    else:
        rows, has_prior = problem.parameters.values(positions, held), problem.settings.has_prior
        logs = [problem.plain.log_likelihood(row, size, key, has_prior) for row in rows]
    return positions[np.argmax(logs)], max(logs)
