"""What PMMH and particle Gibbs share: their chains, where these start, and their draws."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from ppl._checks import MOST_PARTICLES, check_count
from ppl.engines import Engine, follow
from ppl.filtering import path_of
from ppl.modeling import Choices, require_room, side_by_side
from ppl.moves import ParameterNames, ParameterVector, WalkTuning
from ppl.numerics import derive_key
from ppl.results import Chains, Kind, Result
from ppl.running import Sampler, SamplerState, Workers, copied
from ppl.smc._markov_chain import MarkovChain, Transition
from ppl.smc._starting import Init, check_init, prior_runs, starting_point
from ppl.storage import Saved, Unsaved

MOST_CHAINS, MOST_WARMUP = 1000, 100_000_000
# What an iteration takes on tasks, in plain runs of the model: at least, and for each particle.
_RUNS_PER_ITERATION, _RUNS_PER_PARTICLE = 200, 4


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


class ChainSampler(Sampler[ChainsState]):
    """One step is one iteration of every chain. A subclass supplies the `_transition`."""

    _transition: Transition

    def _check_chains(
        self, names: ParameterNames, draws: int, warmup: int, chains: int, init: Init
    ) -> None:
        self._draws = check_count("draws", draws, MOST_PARTICLES)
        self._warmup = check_count("warmup", warmup, MOST_WARMUP, least=0)
        count = check_count("chains", chains, MOST_CHAINS)
        check_count("draws times chains", self._draws * count, MOST_PARTICLES)
        self._names, self._inits = names, check_init(init, count)

    def _launch_chains(self, transition: Transition, **options: Any) -> None:
        self._transition, count = transition, len(self._inits)
        per_iteration = _RUNS_PER_ITERATION + _RUNS_PER_PARTICLE * self._particles
        runs = per_iteration * count * (self._draws + self._warmup)
        counts = {"draws": self._draws, "warmup": self._warmup, "chains": count}
        self._launch(ChainsState, runs, **counts, params=self._names.names, **options)

    def _begin(self, engine: Engine) -> ChainsState:
        return ChainsState(engine, transition=copied(self._transition))

    def _prepare_to_save(self, state: ChainsState) -> bool:
        """A file does not hold `init`, so the chains must have started."""
        return bool(self._started(state))

    def _after_load(self, state: ChainsState) -> None:
        state.transition = copied(self._transition)

    def _step(self, state: ChainsState, most_steps: int) -> int:
        chains = self._started(state)
        if state.iteration == self._warmup:
            state.transition.finish_warmup(state.engine, chains)
        for chain in chains:
            state.transition.move(state.engine, chain, state.iteration)
        state.iteration += 1
        return 1

    def _step_on(self, state: ChainsState, most_steps: int, workers: Workers) -> int | None:
        """A chain's state is small, so it comes home after each batch, with its new draws."""
        if (first := state.iteration) in (0, self._warmup):  # That work concerns all the chains.
            return None
        end = self._warmup + self._draws * (first > self._warmup)
        iterations = range(first, min(first + most_steps, end))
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
        return Result(
            follow(state.engine, choices, 0).paths(),
            np.full(choices.size, 1 / choices.size),
            state.engine.name,
            self._origin(Kind.CHAINS),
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
            numbers = sum(f.values.size for f in chains[0].path.families.values())
            require_room(numbers * self._draws * len(chains))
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


def _run_chain(
    engine: Engine, _: None, order: tuple[Transition, MarkovChain, range]
) -> tuple[None, MarkovChain]:
    transition, chain = copied(order[0]), copied(order[1])
    for iteration in order[2]:
        transition.move(engine, chain, iteration)
    chain.draws = chain.draws and [side_by_side(chain.draws)]
    return None, chain
