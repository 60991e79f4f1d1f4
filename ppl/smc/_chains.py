"""What PMMH and particle Gibbs share: their chains, where these start, and their draws."""

import abc
import copy
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ppl._checks import MOST_PARTICLES, check_count
from ppl.accumulators._plugins import Plugins
from ppl.modeling import Model
from ppl.modeling._choices import Choices, require_room, side_by_side
from ppl.numerics import Array, derive_key
from ppl.results import Result
from ppl.results._mixing import Chains
from ppl.smc._parameters import Names, Parameters
from ppl.smc._sampler import Sampler
from ppl.smc._starting import Init, check_init, prior_runs, starting_point
from ppl.smc._sweep import Sweeper, path_of
from ppl.smc._walker import Walker

MOST_CHAINS, MOST_WARMUP = 1000, 100_000_000
# What an iteration takes on tasks, in plain runs of the model: at least, and for each particle.
_RUNS_PER_ITERATION, _RUNS_PER_PARTICLE = 200, 4
# Draws are packed together by this many, which saves two thirds of their memory.
_PACK = 256


class MarkovChain:
    """Its random numbers are its own, so it does not depend on the other chains."""

    def __init__(
        self, rng: np.random.Generator, walker: Walker, vector: Array, path: Choices
    ) -> None:
        self.rng, self.walker, self.vector, self.path = rng, walker, vector, path
        # For PMMH: the estimate that the state was accepted with, and the rejections since.
        self.log_evidence, self.rejections = -math.inf, 0
        # After warm-up.
        self.accepted = self.proposed = 0
        self.packs: tuple[Choices, ...] = ()
        self.loose: list[Choices] = []

    def take(self, path: Choices) -> None:
        self.path, self.walker.parameters = path, self.walker.parameters.seen_in(path)

    def keep(self) -> None:
        self.loose.append(self.path)
        if len(self.loose) == _PACK:
            self.packs, self.loose = (*self.packs, side_by_side(self.loose)), []

    def copy(self) -> "MarkovChain":
        twin = copy.copy(self)
        twin.rng, twin.walker = copy.deepcopy(self.rng), self.walker.copy()
        twin.loose = list(self.loose)
        return twin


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
        super().__init__(model, particles, seed, engine, threads)
        self._draws = check_count("draws", draws, MOST_PARTICLES)
        self._warmup = check_count("warmup", warmup, MOST_WARMUP, least=0)
        count = check_count("chains", chains, MOST_CHAINS)
        check_count("draws times chains", self._draws * count, MOST_PARTICLES)
        self._names, self._inits = names, check_init(init, count)
        runs = (
            (_RUNS_PER_ITERATION + _RUNS_PER_PARTICLE * self._particles)
            * count
            * (self._draws + self._warmup)
        )
        self._engine = self._start_engine(accumulators, runs)
        self._chains: list[MarkovChain] = []
        self._iteration = 0

    @property
    def done(self) -> bool:
        return self._iteration == self._warmup + self._draws

    @property
    def _length(self) -> int:
        return self._warmup + self._draws - self._iteration

    @abc.abstractmethod
    def _iterate(self, chain: MarkovChain, is_warming_up: bool) -> None: ...

    def _finish_warmup(self) -> None:
        """Called once, before the first draw."""

    def _step(self, most_steps: int) -> int:
        chains, is_warming_up = self._started(), self._iteration < self._warmup
        if self._iteration == self._warmup:
            self._finish_warmup()
        for chain in chains:
            self._iterate(chain, is_warming_up)
            if is_warming_up:
                chain.walker.note(chain.vector, self._iteration, self._warmup)
                chain.accepted = chain.proposed = 0
            else:
                chain.keep()
        self._iteration += 1
        return 1

    def _started(self) -> list[MarkovChain]:
        if not self._chains:
            prior = prior_runs(self._engine, derive_key(self._key, "prior"), any(self._inits))
            self._names.require_drawn(prior, self._model.__name__)
            parameters = Parameters(self._names.lasting(prior))
            self._chains = [
                self._start_chain(derive_key(self._key, "chain", number), parameters, prior, init)
                for number, init in enumerate(self._inits)
            ]
            numbers = sum(f.values.size for f in self._chains[0].path.families.values())
            require_room(numbers * self._draws * len(self._chains))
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
            chains=Chains(len(chains), is_warming_up=not kept),
            acceptance=[c.accepted / c.proposed if c.proposed else math.nan for c in chains],
        )

    def _copy(self) -> Self:
        twin = self._shallow_copy()
        twin._engine, twin._sweeper = self._engine.copy(), copy.copy(self._sweeper)
        twin._chains = [chain.copy() for chain in self._chains]
        return twin
