"""What PMMH and particle Gibbs share: their chains, where these start, and their draws."""

import abc
import copy
import math
import time
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ppl._checks import MOST_PARTICLES, check_count
from ppl.accumulators._plugins import Plugins
from ppl.engines._choice import Engine
from ppl.filtering._sweep import Sweeper, path_of
from ppl.modeling import Model
from ppl.modeling._choices import Choices, require_room, side_by_side
from ppl.moves._parameters import Names, Parameters
from ppl.moves._random_walk import Walker
from ppl.numerics import derive_key
from ppl.results import Result
from ppl.results._mixing import Chains
from ppl.results._origin import Kind
from ppl.running._sampler import Sampler
from ppl.running._workers import Pace, Voyage, Workers
from ppl.smc._markov_chain import MarkovChain
from ppl.smc._starting import Init, check_init, prior_runs, starting_point
from ppl.storage._draws import read_choices, write_choices
from ppl.storage._section import Section
from ppl.storage._values import Codec

MOST_CHAINS, MOST_WARMUP = 1000, 100_000_000
# What an iteration takes on tasks, in plain runs of the model: at least, and for each particle.
_RUNS_PER_ITERATION, _RUNS_PER_PARTICLE = 200, 4


class ChainSampler(Sampler):
    """One step is one iteration of every chain. A subclass supplies `_iterate`."""

    # Whether `init` may also give sites that are no parameters.
    _starts_from_paths: bool
    # As a share of the step that suits the posterior's covariance.
    _least_joint_step: float
    _sweeper: Sweeper

    def __init__(
        self,
        model: Model[Any],
        particles: int,
        seed: int | None,
        accumulators: Plugins,
        engine: str,
        threads: int | None,
        *,
        names: Names,
        draws: int,
        warmup: int,
        chains: int,
        init: Init,
    ) -> None:
        super().__init__(model, particles, seed, accumulators, engine, threads)
        self._draws = check_count("draws", draws, MOST_PARTICLES)
        self._warmup = check_count("warmup", warmup, MOST_WARMUP, least=0)
        count = check_count("chains", chains, MOST_CHAINS)
        check_count("draws times chains", self._draws * count, MOST_PARTICLES)
        self._names, self._inits = names, check_init(init, count)

    def _new_engine(self) -> Engine:
        per_iteration = _RUNS_PER_ITERATION + _RUNS_PER_PARTICLE * self._particles
        return self._start_engine(per_iteration * len(self._inits) * (self._draws + self._warmup))

    def _begin(self) -> None:
        self._chains: list[MarkovChain] = []
        self._iteration = 0

    @property
    def _is_done(self) -> bool:
        return self._iteration == self._warmup + self._draws

    @property
    def _length(self) -> int:
        return self._warmup + self._draws - self._iteration

    @abc.abstractmethod
    def _iterate(self, chain: MarkovChain, is_warming_up: bool) -> None: ...

    def _finish_warmup(self) -> None:
        """Called once, before the first draw."""

    def _step(self, most_steps: int) -> int:
        chains = self._started()
        if self._iteration == self._warmup:
            self._finish_warmup()
        for chain in chains:
            self._move(chain, self._iteration)
        self._iteration += 1
        return 1

    def _move(self, chain: MarkovChain, iteration: int) -> None:
        self._iterate(chain, is_warming_up := iteration < self._warmup)
        if is_warming_up:
            chain.walker.note(chain.vector, iteration, self._warmup)
            chain.accepted = chain.proposed = 0
        else:
            chain.keep()

    def _voyage(self, workers: Workers) -> Voyage:
        return _ChainVoyage(self, workers)

    def _started(self) -> list[MarkovChain]:
        if not self._chains:
            prior = prior_runs(self._engine, derive_key(self._key, "prior"), any(self._inits))
            self._names.require_drawn(prior, self._model.__name__)
            # What the layout of the parameters is worked out from, here and after loading.
            self._prior = self._names.lasting(prior)
            parameters = Parameters(self._prior)
            chains = [
                self._start_chain(derive_key(self._key, "chain", number), parameters, prior, init)
                for number, init in enumerate(self._inits)
            ]
            numbers = sum(f.values.size for f in chains[0].path.families.values())
            require_room(numbers * self._draws * len(chains))
            self._chains = chains
        return self._chains

    def _start_chain(
        self, key: int, parameters: Parameters, prior: Choices, init: Mapping[Any, Any]
    ) -> MarkovChain:
        rng, draws = np.random.default_rng(key), parameters.read(prior)
        vector, sweep = starting_point(
            self._engine, self._particles, parameters, draws, init, self._starts_from_paths, rng
        )
        path = path_of(self._engine, sweep)
        chain = MarkovChain(rng, Walker(parameters, draws, self._least_joint_step), vector, path)
        chain.take(path)
        return chain

    def _result(self) -> Result:
        chains, kept = self._started(), max(self._iteration - self._warmup, 0)
        parts = [part for c in chains for part in ([*c.packs, *c.loose] if kept else [c.path])]
        choices = side_by_side(parts)
        return Result(
            self._engine.paths(choices),
            np.full(choices.size, 1 / choices.size),
            self._engine.name,
            self._origin(Kind.CHAINS, is_whole=True),
            chains=Chains(len(chains), is_warming_up=not kept),
            acceptance=[c.accepted / c.proposed if c.proposed else math.nan for c in chains],
        )

    def _copy(self) -> Self:
        twin = self._shallow_copy()
        twin._engine, twin._sweeper = self._engine.copy(), copy.copy(self._sweeper)
        twin._chains = [chain.copy() for chain in self._chains]
        return twin

    def _settings(self) -> dict[str, Any]:
        counts = {"draws": self._draws, "warmup": self._warmup, "chains": len(self._inits)}
        return counts | {"params": self._names.names}

    @classmethod
    def _options_from(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return Names.options_from(settings)

    def _state(self, codec: Codec) -> dict[str, Any]:
        chains = [chain.document(codec) for chain in self._started()]
        prior = {"size": self._prior.size, "draws": write_choices(self._prior, codec)}
        return {"iteration": self._iteration, "prior": prior, "chains": chains}

    def _restore(self, state: Section, codec: Codec) -> None:
        self._iteration = state.count("iteration", self._warmup + self._draws)
        size, kept = state["prior"].count("size", 10_000, 1), max(self._iteration - self._warmup, 0)
        self._prior = read_choices(state["prior"], "draws", size, codec)
        parameters = Parameters(self._prior)
        walker = Walker(parameters, parameters.read(self._prior), self._least_joint_step)
        parts = state.sections("chains", len(self._inits))
        self._chains = [MarkovChain.read(part, walker.copy(), kept, codec) for part in parts]


class _ChainVoyage:
    """A chain's state is small, so it comes home after each trip, with the draws that it made."""

    def __init__(self, sampler: ChainSampler, workers: Workers) -> None:
        self._sampler, self._workers = sampler, workers
        self._pace, self._briefed = Pace(workers.seconds_per_trip), ""

    @property
    def is_over(self) -> bool:
        return self._sampler.done

    def step(self) -> int:
        sampler, began = self._sampler, time.monotonic()
        first = sampler._iteration
        if first in (0, sampler._warmup):  # Those have work that concerns all the chains.
            return sampler._go(most_steps=1)
        if self._briefed != sampler._engine.name:
            self._briefed = sampler._engine.name
            self._workers.brief(sampler._engine)
        end = sampler._warmup + sampler._draws * (first > sampler._warmup)
        iterations = range(first, min(first + self._pace.steps, end))
        rules = object.__new__(type(sampler))
        rules._warmup, rules._sweeper = sampler._warmup, sampler._sweeper
        orders = [(rules, _without_draws(chain), iterations) for chain in sampler._chains]
        chains = self._workers.call(_run_chain, orders, [None] * len(orders))[1]
        if None in chains:
            # One has changed to tasks. All must do so at the same moment as in this process.
            return sum(sampler._go(most_steps=1) for _ in iterations)
        for new, old in zip(chains, sampler._chains, strict=True):
            old.pack()
            new.packs = old.packs + new.packs
        end = iterations.stop
        vars(sampler).update(_chains=chains, _iteration=end, _position=end, _bookmark=None)
        self._pace.note(len(iterations), began)
        return len(iterations)

    def come_home(self) -> None:
        """It is at home between trips."""


def _without_draws(chain: MarkovChain) -> MarkovChain:
    twin = copy.copy(chain)
    twin.packs, twin.loose = (), []
    return twin


def _run_chain(
    engine: Engine, _: None, order: tuple[ChainSampler, MarkovChain, range]
) -> tuple[None, MarkovChain | None]:
    rules, chain, name = order[0]._shallow_copy(), order[1].copy(), engine.name
    rules._engine, rules._sweeper = engine, copy.copy(rules._sweeper)
    for iteration in order[2]:
        rules._move(chain, iteration)
        if engine.name != name:
            return None, None
    chain.pack()
    return None, chain
