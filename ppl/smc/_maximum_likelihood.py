"""`MaximumLikelihood`."""

import contextlib
import functools
import math
import numbers
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from ppl._checks import check_count, check_flag
from ppl.accumulators import Name, Plugins, canonical_name, format_name
from ppl.engines import NUMERICAL_ERRORS, Engine, Kept, Runs, describe_error
from ppl.errors import CompileError, DegeneracyError, ModelError, PerformanceWarning, _warn
from ppl.estimation import MaximumResult, Problem, Search, Settings
from ppl.filtering import Figures, Filter, Resampling
from ppl.modeling import EVERY_SLOT, Choices, Model, Offer, Offers, require_room
from ppl.moves import ParameterNames
from ppl.numerics import derive_key
from ppl.results import Kind
from ppl.running import Sampler, SamplerState, ThreadedJobs, Workers
from ppl.smc._chains import MOST_CHAINS, PriorRuns
from ppl.smc._starting import Init, check_init, runs_from_prior, survivors_of
from ppl.storage import Misfit, Saved

MOST_ITERATIONS = 100_000
_MOST_GRADIENT_STEPS_UNASKED = 50
# The draws from the prior that a start is the best of, and the filters that may die at the end.
_CANDIDATES, _TRIES = 8, 10
_SHRINKINGS = 0.1 ** np.arange(1, 13)
# In plain runs of the model.
_RUNS_AT_THE_START = 128

StepSize = float | Mapping[Any, float] | None


@dataclass
class SearchState(SamplerState):
    prior: PriorRuns
    # The names, without their indices, of the draws that are no parameters.
    drawn: set[str]
    searches: Annotated[list[Search], Saved(None)] = field(default_factory=list)


class MaximumLikelihood(Sampler[SearchState]):
    """Searches for the values of `params` that make the data most likely, from several `starts`.

    If the model draws nothing else, it uses L-BFGS on the exact gradient. With states, it takes
    `iterations` of iterated filtering, and then `gradient_steps` through the filter. Priors give
    only supports and starting points, unless `prior=True`, which finds the posterior's mode.
    `init` is a dict of starting values, or a list with one for each start.

    `step_size` is the standard deviation of a perturbation on the unconstrained scale: a number,
    or a dict by name. In the last iteration, the share `cooling` of it is left.
    """

    # For a profile: the element that is held, and its values.
    _held: Name | None = None
    _values: Sequence[float] = (math.nan,)

    def __init__(
        self,
        model: Model[Any],
        *,
        params: Iterable[Name],
        particles: int = 1000,
        iterations: int = 100,
        starts: int = 4,
        init: Init = None,
        prior: bool = False,
        step_size: StepSize = None,
        cooling: float = 0.1,
        gradient_steps: int | None = None,
        seed: int | None = None,
        accumulators: Plugins = (),
        engine: str = "auto",
        threads: int | None = None,
    ) -> None:
        self._names = ParameterNames(params)
        super().__init__(model, particles, seed, accumulators, engine, threads)
        if engine == "tasks":
            raise CompileError('MaximumLikelihood compiles the model, and has no engine="tasks"')
        iterations = check_count("iterations", iterations, MOST_ITERATIONS, least=0)
        if gradient_steps is None:
            gradient_steps = min(iterations // 2, _MOST_GRADIENT_STEPS_UNASKED)
        self._settings = own = Settings(
            self._particles,
            iterations,
            check_count("gradient_steps", gradient_steps, MOST_ITERATIONS, least=0),
            check_flag("prior", prior),
            _check_step_sizes(step_size),
            _check_number("cooling", cooling, most=1.0),
            self._held,
        )
        self._inits = check_init(init, check_count("starts", starts, MOST_CHAINS), "starts")
        self._jobs, options = ThreadedJobs(), self._options_of_a_profile()
        options |= {"params": self._names.names, "iterations": own.iterations}
        options |= {"starts": len(self._inits), "prior": own.has_prior, "cooling": own.cooling}
        options |= {"step_size": own.step_sizes, "gradient_steps": own.gradient_steps}
        self._launch(SearchState, _RUNS_AT_THE_START + self._particles, **options)

    if TYPE_CHECKING:

        def run(self, **options: Any) -> MaximumResult: ...

        def result(self) -> MaximumResult: ...

    @classmethod
    def _arguments_from(cls, options: dict[str, Any]) -> dict[str, Any]:
        sizes = dict(options["step_size"])
        return options | {"step_size": sizes.get(None, sizes)}

    def _options_of_a_profile(self) -> dict[str, Any]:
        return {}

    def _begin(self, engine: Engine) -> SearchState:
        runs, lasting = self._prior_runs(engine)
        counts = {site_type: len(own.indices) for site_type, own in lasting.families.items()}
        families = runs.choices.families.items()
        drawn = {t.base for t, own in families if len(own.indices) != counts.get(t)}
        state = SearchState(engine, PriorRuns(lasting.size, lasting), drawn)
        parameters = (problem := self._problem(state)).parameters
        self._check_problem(problem)
        if not problem.is_static:
            engine.require_room(self._particles, Kept.PRESENT)
            rows = self._particles + self._settings.iterations + self._settings.gradient_steps
            count = len(self._inits) * len(self._values)
            require_room(parameters.width * rows * count, "particles, iterations or starts")
            problem.is_refreshed  # noqa: B018 (it compiles now, or says why not)
        rng = np.random.default_rng(derive_key(self._key, "starts"))
        for held in self._values:
            for init in self._inits:
                draws = rng.permutation(parameters.prior)[:_CANDIDATES]
                # On data that are not scaled, only tiny coefficients keep clear of an overflow.
                shrunk = draws[0] * np.where(parameters.is_bounded, 1.0, _SHRINKINGS[:, None])
                candidates = (
                    parameters.starts(init, own, self._model.__name__) for own in (draws, shrunk)
                )
                key = derive_key(self._key, "search", len(state.searches))
                state.searches.append(
                    Search.begin(problem, next(candidates), next(candidates), held, key)
                )
        is_hopeless = all(own.objective == -math.inf for own in state.searches)
        if runs.error and is_hopeless and len(runs.errors) == runs.choices.size:
            runs.error.add_note("  in all runs from the prior, and at every start")
            raise runs.error
        for message in problem.gradient.shortcomings[:1] if problem.is_static else ():
            _warn(message, PerformanceWarning)
        return state

    def _prior_runs(self, engine: Engine) -> tuple[Runs, Choices]:
        """And their parameters. A run that fails later on still shows those, and their supports."""
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            runs = runs_from_prior(engine, derive_key(self._key, "prior"))
        if len(runs.errors) > runs.choices.size // 2:
            with contextlib.suppress(ModelError):
                self._find_names(runs.choices)
                return runs, self._names.lasting(runs.choices)
        self._find_names(alive := survivors_of(runs, has_init=True))
        return runs, self._names.lasting(alive)

    def _find_names(self, runs: Choices) -> None:
        self._names.require_drawn(runs, self._model.__name__)

    def _check_problem(self, problem: Problem) -> None:
        for name, _ in self._settings.step_sizes:
            if name is not None and not problem.parameters.columns_of(name):
                raise ValueError(
                    f"step_size gives {format_name(name)}, which is not among the params"
                )

    def _prepare_to_save(self, state: SearchState) -> bool:
        """A file does not hold `init`."""
        return True

    def _after_load(self, state: SearchState) -> None:
        problem, count = self._problem(state), len(self._inits) * len(self._values)
        if len(state.searches) != count or not all(own.fits(problem) for own in state.searches):
            raise Misfit("its searches have other parameters")

    def _step(self, state: SearchState, most_steps: int) -> int:
        steps, problem = self._steps(state, self._jobs.steps(most_steps)), self._problem(state)
        jobs = [functools.partial(own.advanced, problem, steps) for own in state.searches]
        state.searches = self._jobs.run(state.engine, jobs, len(steps), releases_gil=True)
        return len(steps)

    def _step_on(self, state: SearchState, most_steps: int, workers: Workers) -> int:
        steps, description = self._steps(state, most_steps), self._description(state)
        orders = [(description, own, steps) for own in state.searches]
        state.searches = workers.call(_search, orders, [None] * len(orders))[1]
        return len(steps)

    def _steps(self, state: SearchState, most: int) -> range:
        return range(state.position, state.position + min(most, self._steps_left(state)))

    def _steps_left(self, state: SearchState) -> int:
        count = self._settings.iterations + self._settings.gradient_steps if state.drawn else 0
        return count + 1 - state.position

    def _is_done(self, state: SearchState) -> bool:
        return self._steps_left(state) <= 0

    def _result(self, state: SearchState) -> MaximumResult:
        problem, best = self._problem(state), max(state.searches, key=lambda own: own.objective)
        own, figures, troubles = self._filter_at(state, best)
        given = frozenset(name for name, _ in problem.parameters.columns)
        kind = Kind.INDEPENDENT if problem.is_static else Kind.RESAMPLED
        return MaximumResult(
            problem,
            state.searches,
            best.evaluated(problem, derive_key(self._key, "fresh")),
            self._names.names,
            own.population.paths(),
            own.weights.normalised,
            self._origin(kind, given=given, troubles=troubles | own.alignment.troubles),
            ess=figures.for_result()["ess"],
        )

    def _filter_at(
        self, state: SearchState, search: Search
    ) -> tuple[Filter, Figures, dict[str, str]]:
        """An ordinary one, which keeps paths. If all searches died, it shows why."""
        parameters, troubles = self._problem(state).parameters, dict[str, str]()
        row = parameters.row(search.position, search.held)
        offers = Offers(Offer(parameters.vector.choices(row), False, EVERY_SLOT))
        size = self._particles if state.drawn or self._model._integrated else 1
        for attempt in range(_TRIES):
            population = state.engine.start(size, key := derive_key(self._key, "paths", attempt))
            population.steer(offers)
            own, figures = Filter.begin(population, Resampling.of(key, size / 2)), Figures.begin()
            own.forgives = bool(troubles)
            try:
                while not own.is_over and (progress := own.advance()):
                    figures = figures.after(progress)
            except NUMERICAL_ERRORS as error:
                if search.is_dead or troubles:
                    error.add_note("  at the start of a search; all the starts have died")
                    raise
                troubles["errors"] = (
                    "at the estimate the model fails for some particles, which got weight zero: "
                    + describe_error(error)
                )
            if own.is_over and not search.is_dead:
                return own, figures, troubles
            if search.is_dead:
                break
        advice = (
            "use more particles, or start where the data are possible, with `init`. This was at "
            "one start; a later observation may be the one that stopped all the others"
        )
        raise (
            DegeneracyError(f"every start has died; {advice}")
            if own.is_over
            else own.degeneracy(advice)
        )

    def _description(self, state: SearchState) -> tuple[Any, ...]:
        return self._settings, state.prior.choices, frozenset(state.drawn)

    def _problem(self, state: SearchState) -> Problem:
        return Problem.of(state.engine.setup, *self._description(state))


def _search(
    engine: Engine, _: None, order: tuple[tuple[Any, ...], Search, range]
) -> tuple[None, Search]:
    description, search, steps = order
    return None, search.advanced(Problem.of(engine.setup, *description), steps)


def _check_step_sizes(step_size: StepSize) -> tuple[tuple[Name | None, float], ...]:
    if isinstance(step_size, Mapping):
        return tuple(
            (canonical_name(n), _check_number("step_size", x)) for n, x in step_size.items()
        )
    return () if step_size is None else ((None, _check_number("step_size", step_size)),)


def _check_number(option: str, value: object, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{option} must be a number, got {value!r}")
    if not 0 < float(value) <= most or value == math.inf:
        limit = f" and at most {most:g}" if most < math.inf else " (to hold a parameter, `fix` it)"
        raise ValueError(f"{option} must be above 0{limit}, got {value}")
    return float(value)
