"""Particle marginal Metropolis-Hastings."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ppl.accumulators import Name, Plugins
from ppl.engines import NUMERICAL_ERRORS, Engine
from ppl.errors import DiagnosticWarning, _warn
from ppl.filtering import Sweep, Sweeper, path_of
from ppl.modeling import Model
from ppl.moves import ParameterNames
from ppl.numerics import Array, draw_key
from ppl.smc._chains import ChainSampler, MarkovChain, Transition
from ppl.smc._starting import Init

# During warm-up, a lucky estimate is made anew after this many rejections.
_MOST_REJECTIONS = 6
# The variance of the log likelihood is best near 1, and a chain sticks for long spells beyond 4.
_MOST_VARIANCE, _FILTERS_FOR_VARIANCE = 4.0, 30


class PMMH(ChainSampler):
    """A random walk over `params`, in which a particle filter estimates each likelihood.

    It is exact with any number of particles. Each draw comes with a path of the other sites. The
    walk adapts during `warmup`, whose draws are dropped. `init` is a dict of starting values, or a
    list with one for each chain. With `quasi=True`, the filter is by quasi-Monte Carlo.
    """

    def __init__(
        self,
        model: Model[Any],
        *,
        params: Iterable[Name],
        particles: int = 200,
        draws: int = 1000,
        warmup: int = 500,
        chains: int = 1,
        init: Init = None,
        quasi: bool = False,
        seed: int | None = None,
        accumulators: Plugins = (),
        engine: str = "auto",
        threads: int | None = None,
    ) -> None:
        names = ParameterNames(params)
        super().__init__(model, particles, seed, accumulators, engine, threads)
        self._check_chains(names, draws, warmup, chains, init)
        least_ess = math.inf if self._take_quasi(quasi) else self._particles / 2
        self._launch_chains(_MarginalTransition(Sweeper(self._particles, least_ess), self._warmup))


class _MarginalTransition(Transition):
    starts_from_paths = False
    # Noise lowers the acceptance rate of any step, so the step must not follow it far down.
    least_joint_step = 0.4

    def _iterate(self, engine: Engine, chain: MarkovChain, is_warming_up: bool) -> None:
        is_stuck = is_warming_up and chain.rejections >= _MOST_REJECTIONS
        if is_stuck or chain.log_evidence == -math.inf:
            self._accept(
                engine,
                chain,
                chain.vector,
                self._filter(engine, chain, chain.vector, is_warming_up),
            )
        walk, rng = self._walk(chain), chain.rng
        coordinate, sweep, log_ratio = walk.choose(rng), None, -math.inf
        proposal = walk.propose(chain.vector, coordinate, rng)
        if proposal.log_jacobian > -math.inf:
            sweep = self._filter(engine, chain, proposal.vector, is_warming_up)
        if sweep:
            log_ratio = sweep.log_evidence - chain.log_evidence + proposal.log_jacobian
        if is_warming_up:
            walk.learn(coordinate, log_ratio)
        chain.proposed, chain.rejections = chain.proposed + 1, chain.rejections + 1
        if log_ratio > -rng.standard_exponential():
            chain.accepted += 1
            self._accept(engine, chain, proposal.vector, sweep)

    def _accept(
        self, engine: Engine, chain: MarkovChain, vector: Array, sweep: Sweep | None
    ) -> None:
        chain.rejections = 0
        if sweep:
            chain.vector, chain.log_evidence = vector, sweep.log_evidence
            chain.take(path_of(engine, sweep))

    def _filter(
        self, engine: Engine, chain: MarkovChain, vector: Array, is_warming_up: bool
    ) -> Sweep | None:
        """None if no particle survives."""
        pinned = chain.parameters.pinned(vector)
        try:
            sweep = self.sweeper.sweep(engine, draw_key(chain.rng), pinned)
        except NUMERICAL_ERRORS as error:
            self.rejections.note(() if is_warming_up else [error], engine)
            return None
        return sweep if sweep.log_evidence > -math.inf else None

    def finish_warmup(self, engine: Engine, chains: list[MarkovChain]) -> None:
        variance = float(np.median([self._noise(engine, chain) for chain in chains]))
        if variance > _MOST_VARIANCE:
            enough = float(f"{self.sweeper.size * variance:.1e}")
            _warn(
                f"with {self.sweeper.size:,} particles the estimate of the log likelihood is too "
                f"noisy (standard deviation {variance**0.5:.1f}), so the chain will stick; use "
                f"about particles={enough:.0f}",
                DiagnosticWarning,
            )

    def _noise(self, engine: Engine, chain: MarkovChain) -> float:
        """The variance of the log estimate, plus the odds of an estimate of zero."""
        sweeps = [
            self._filter(engine, chain, chain.vector, True) for _ in range(_FILTERS_FOR_VARIANCE)
        ]
        logs = [sweep.log_evidence for sweep in sweeps if sweep]
        odds = (len(sweeps) - len(logs)) / max(len(logs), 1)
        return odds + (float(np.var(logs, ddof=1)) if len(logs) > 1 else 0.0)
