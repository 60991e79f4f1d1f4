"""What PMMH and particle Gibbs share: their chains, where these start, and their draws."""

import abc
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar

import numpy as np

from ppl._checks import MOST_PARTICLES, check_count
from ppl.engines import Engine, Kept, follow
from ppl.filtering import SAVED_ALIGNMENT, Alignment, Sweeper, path_of
from ppl.modeling import Choices, require_room, side_by_side
from ppl.moves import (
    HamiltonianStep,
    ParameterNames,
    ParameterVector,
    RandomWalk,
    Rejections,
    WalkTuning,
)
from ppl.numerics import Array, derive_key
from ppl.results import Chains, Kind, Result, chain_troubles
from ppl.running import Sampler, SamplerState, ThreadedJobs, Workers, copied
from ppl.smc._starting import Init, check_init, prior_runs, starting_point
from ppl.storage import Codec, ReadContext, Saved, Section, Unsaved, read_choices, write_choices

MOST_CHAINS, MOST_WARMUP = 1000, 100_000_000
# What an iteration takes on tasks, in plain runs of the model: at least, and for each particle.
_RUNS_PER_ITERATION, _RUNS_PER_PARTICLE = 200, 4
# Draws are packed together by this many, which saves two thirds of their memory.
_PACK = 256


def check_lengths(draws: int, warmup: int, chains: int) -> tuple[int, int, int]:
    draws = check_count("draws", draws, MOST_PARTICLES)
    warmup = check_count("warmup", warmup, MOST_WARMUP, least=0)
    chains = check_count("chains", chains, MOST_CHAINS)
    check_count("draws times chains", draws * chains, MOST_PARTICLES)
    return draws, warmup, chains


def iterations_from(first: int, most: int, warmup: int, draws: int) -> range:
    """Up to the end of the warm-up, or of the draws."""
    return range(first, min(first + most, warmup + draws * (first >= warmup)))


def _read_parameters(section: Section, key: str, known: ReadContext) -> ParameterVector:
    first = ParameterVector(known["prior"].choices)
    return ParameterVector(read_choices(section, key, 1, known["codec"]), (first.real, first.whole))


def _read_draws(section: Section, key: str, known: ReadContext) -> list[Choices]:
    kept = known["iteration"] - known["warmup"]
    return [read_choices(section, key, kept, known["codec"])] if kept > 0 else []


def _write_draws(draws: list[Choices], codec: Codec) -> Any:
    return write_choices(side_by_side(draws), codec) if draws else None


def _log_joint_of_path(chain: "MarkovChain") -> float:
    """With no sites but the parameters, the filter's estimate is exact."""
    is_exact = chain.path.has_same_sites(chain.parameters.sites).all()
    return chain.log_evidence if is_exact else math.nan


@dataclass
class MarkovChain:
    """Its random numbers are its own, so it does not depend on the other chains."""

    rng: Annotated[np.random.Generator, Saved(key="generator")]
    parameters: Annotated[
        ParameterVector, Saved(read=_read_parameters, write=lambda x, c: write_choices(x.sites, c))
    ]
    tuning: Annotated[WalkTuning, Saved(key="walk")]
    vector: Annotated[
        Array, Saved(lambda k: k["parameters"].real.size + k["parameters"].whole.size)
    ]
    path: Annotated[Choices, Saved(1, log_joint=_log_joint_of_path)]
    # For PMMH: the estimate that the state was accepted with, and the rejections since.
    log_evidence: float = -math.inf
    rejections: int = 0
    # After warm-up.
    accepted: int = 0
    proposed: int = 0
    draws: Annotated[
        list[Choices], Saved(read=_read_draws, write=_write_draws, log_joint=lambda _: math.nan)
    ] = field(default_factory=list)
    # For particle Gibbs, if the model has a gradient.
    hamiltonian: Annotated[HamiltonianStep | None, Saved(is_optional=True)] = None

    def take(self, path: Choices) -> None:
        self.path, self.parameters = path, self.parameters.seen_in(path)

    def keep(self) -> None:
        self.draws.append(self.path)
        if len(self.draws) >= _PACK and self.draws[-_PACK].size == 1:
            self.draws[-_PACK:] = [side_by_side(self.draws[-_PACK:])]


@dataclass
class Transition(abc.ABC):
    """Moves any chain by an iteration. It changes only in what it has warned of."""

    # Whether `init` may also give sites that are no parameters.
    starts_from_paths: ClassVar[bool]
    # As a share of the step that suits the posterior's covariance.
    least_joint_step: ClassVar[float]

    sweeper: Sweeper
    warmup: int
    rejections: Rejections = field(default_factory=Rejections)

    def move(self, engine: Engine, chain: MarkovChain, iteration: int) -> None:
        self._iterate(engine, chain, is_warming_up := iteration < self.warmup)
        if is_warming_up:
            self._walk(chain).note(chain.vector, iteration, self.warmup)
            chain.accepted = chain.proposed = 0
        else:
            chain.keep()

    def finish_warmup(self, engine: Engine, chains: list[MarkovChain]) -> None:  # noqa: B027
        """Called once, before the first draw."""

    @abc.abstractmethod
    def _iterate(self, engine: Engine, chain: MarkovChain, is_warming_up: bool) -> None: ...

    def _walk(self, chain: MarkovChain) -> RandomWalk:
        return RandomWalk(chain.parameters, chain.tuning, self.least_joint_step)


@dataclass(frozen=True)
class PriorRuns:
    """What the layout of the parameters is worked out from, at the start and after loading."""

    size: Annotated[int, Saved(least=1, most=10_000)]
    choices: Annotated[Choices, Saved("size", key="draws")]


@dataclass
class ChainsState(SamplerState):
    """The chains start in the first step."""

    iteration: Annotated[int, Saved(most=lambda known: known["warmup"] + known["draws"])] = 0
    prior: PriorRuns | None = None
    chains: Annotated[list[MarkovChain], Saved("chains")] = field(default_factory=list)
    transition: Annotated[Any, Unsaved.KEPT] = None
    alignment: Annotated[Alignment, SAVED_ALIGNMENT] = field(default_factory=Alignment)


class ChainSampler(Sampler[ChainsState]):
    """One step is one iteration of every chain. A subclass supplies the `_transition`."""

    _transition: Transition

    def _check_chains(
        self, names: ParameterNames, draws: int, warmup: int, chains: int, init: Init
    ) -> None:
        self._draws, self._warmup, count = check_lengths(draws, warmup, chains)
        self._names, self._inits = names, check_init(init, count)

    def _launch_chains(self, transition: Transition, **options: Any) -> None:
        self._transition, self._jobs, count = transition, ThreadedJobs(), len(self._inits)
        per_iteration = _RUNS_PER_ITERATION + _RUNS_PER_PARTICLE * self._particles
        runs = per_iteration * count * (self._draws + self._warmup)
        counts = {"draws": self._draws, "warmup": self._warmup, "chains": count}
        self._launch(ChainsState, runs, **counts, params=self._names.names, **options)

    def _begin(self, engine: Engine) -> ChainsState:
        engine.require_room(self._particles, Kept.PRESENT)
        return ChainsState(engine, transition=copied(self._transition))

    def _prepare_to_save(self, state: ChainsState) -> bool:
        """A file does not hold `init`, so the chains must have started."""
        return bool(self._started(state))

    def _after_load(self, state: ChainsState) -> None:
        state.transition = copied(self._transition)

    def _step(self, state: ChainsState, most_steps: int) -> int:
        chains = self._started(state)
        if state.iteration == self._warmup:
            key, pinned = (
                derive_key(self._key, "drift"),
                chains[0].parameters.pinned(chains[0].vector),
            )
            state.alignment = state.transition.sweeper.alignment(state.engine, key, pinned)
            state.transition.finish_warmup(state.engine, chains)
        iterations = self._iterations(state, self._jobs.steps(most_steps))
        move = functools.partial(_move, state.engine, state.transition, iterations)
        self._jobs.run(state.engine, [functools.partial(move, c) for c in chains], len(iterations))
        state.iteration = iterations.stop
        return len(iterations)

    def _iterations(self, state: ChainsState, most: int) -> range:
        return iterations_from(state.iteration, most, self._warmup, self._draws)

    def _step_on(self, state: ChainsState, most_steps: int, workers: Workers) -> int | None:
        """A chain's state is small, so it comes home after each batch, with its new draws."""
        if state.iteration in (0, self._warmup):  # That work concerns all the chains.
            return None
        iterations = self._iterations(state, most_steps)
        orders = [(state.transition, replace(own, draws=[]), iterations) for own in state.chains]
        moved = workers.call(_run_chain, orders, [None] * len(orders))[1]
        pairs = zip(moved, state.chains, strict=True)
        state.chains = [replace(new, draws=old.draws + new.draws) for new, old in pairs]
        state.iteration = iterations.stop
        return len(iterations)

    def _steps_left(self, state: ChainsState) -> int:
        return self._warmup + self._draws - state.iteration

    def _is_done(self, state: ChainsState) -> bool:
        return not self._steps_left(state)

    def _result(self, state: ChainsState) -> Result:
        chains, has_draws = self._started(state), state.iteration > self._warmup
        choices = side_by_side([part for c in chains for part in c.draws or [c.path]])
        troubles = state.alignment.troubles | chain_troubles(
            choices, len(chains), self._names.names
        )
        return Result(
            follow(state.engine, choices, 0).paths(),
            np.full(choices.size, 1 / choices.size),
            state.engine.name,
            self._origin(Kind.CHAINS, troubles=troubles),
            chains=Chains(len(chains), is_warming_up=not has_draws),
            acceptance=[c.accepted / c.proposed if c.proposed else math.nan for c in chains],
        )

    def _started(self, state: ChainsState) -> list[MarkovChain]:
        if not state.chains:
            engine = state.engine
            prior = prior_runs(engine, derive_key(self._key, "prior"), any(self._inits))
            self._names.require_drawn(prior, self._model.__name__)
            parameters = ParameterVector(lasting := self._names.lasting(prior))
            chains = [
                self._start_chain(engine, number, parameters, prior, init)
                for number, init in enumerate(self._inits)
            ]
            require_room(chains[0].path.numbers * self._draws * len(chains))
            state.prior, state.chains = PriorRuns(lasting.size, lasting), chains
        return state.chains

    def _start_chain(
        self,
        engine: Engine,
        number: int,
        parameters: ParameterVector,
        prior: Choices,
        init: Mapping[Any, Any],
    ) -> MarkovChain:
        rng = np.random.default_rng(derive_key(self._key, "chain", number))
        draws, takes_states = parameters.read(prior), self._transition.starts_from_paths
        vector, sweep = starting_point(
            engine, self._particles, parameters, draws, init, takes_states, rng
        )
        path, tuning = path_of(engine, sweep), WalkTuning.begin(parameters, draws)
        return MarkovChain(rng, parameters.seen_in(path), tuning, vector, path)


def _move(engine: Engine, transition: Transition, iterations: range, chain: MarkovChain) -> None:
    for iteration in iterations:
        transition.move(engine, chain, iteration)


def _run_chain(
    engine: Engine, _: None, order: tuple[Transition, MarkovChain, range]
) -> tuple[None, MarkovChain]:
    transition, chain = copied(order[0]), copied(order[1])
    _move(engine, transition, order[2], chain)
    chain.draws = chain.draws and [side_by_side(chain.draws)]
    return None, chain
