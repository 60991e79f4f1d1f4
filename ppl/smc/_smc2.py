"""SMC over parameters as the data arrive, each with a filter of its own."""

import math
from collections.abc import Iterable
from typing import Any, Self

from ppl._checks import MOST_PARTICLES, check_count
from ppl.accumulators._names import Name
from ppl.accumulators._plugins import Plugins
from ppl.modeling import Model
from ppl.numerics import Array, derive_key
from ppl.results import Result
from ppl.smc._cloud import Cloud, FilterCloud, RunCloud
from ppl.smc._moves import RUNS_PER_PARTICLE, Mover
from ppl.smc._parameters import Names
from ppl.smc._resampling import choose_ancestors, systematic
from ppl.smc._sampler import Sampler
from ppl.smc._starting import prior_runs
from ppl.smc._weights import Weights, degeneracy, next_power

# An observation that would leave less of the effective sample size is brought in by powers.
_LEAST_SHARE = 0.1


class SMC2(Sampler):
    """Learns `params` one observation at a time, with the evidence at each step.

    Each of the `particles` carries a filter of `inner_particles` over the other sites. When the
    effective sample size falls below half, they are resampled and moved by PMMH steps. If the
    model draws nothing but `params`, there are no filters, and the moves are plain Metropolis.
    """

    def __init__(
        self,
        model: Model[Any],
        *,
        params: Iterable[Name],
        particles: int = 500,
        inner_particles: int = 100,
        seed: int | None = None,
        accumulators: Plugins = (),
        engine: str = "auto",
        threads: int | None = None,
    ) -> None:
        super().__init__(model, particles, seed, engine, threads)
        names = Names(params)
        inner = check_count("inner_particles", inner_particles, MOST_PARTICLES)
        self._engine = self._start_engine(
            accumulators, self._particles * (inner + RUNS_PER_PARTICLE)
        )
        prior = prior_runs(self._engine, derive_key(self._key, "prior"), has_init=False)
        names.require_drawn(prior, model.__name__)
        has_states = not all(names.marks(*pair).all() for pair in prior.families.items())
        self._cloud: Cloud
        if has_states:
            check_count("particles times inner_particles", self._particles * inner, MOST_PARTICLES)
            sites = names.lasting(prior)
            self._cloud = FilterCloud(self._engine, self._key, self._particles, inner, sites)
        else:
            self._cloud = RunCloud(self._engine, self._key, self._particles)
        self._mover = Mover("random_walk" if has_states else "auto", is_noisy=has_states)
        self._weights = Weights.equal(self._particles)
        self._ess: list[float] = []
        self._increments: list[float] = []
        self._done = False

    @property
    def done(self) -> bool:
        return self._done

    def _step(self, most_steps: int) -> int:
        if self._weights.ess < self._particles / 2:
            self._rejuvenate(1.0)
        gains, observed = self._cloud.advance()
        if self._weights.updated(gains) is None:
            raise degeneracy(self._cloud.describe_step())
        power = increment = 0.0
        while power < 1:
            logs, later = self._weights.logs, 1.0
            if next_power(logs, gains, power, _LEAST_SHARE) < 1:
                later = next_power(logs, gains, power, 0.5)
            weights = self._weights.updated((later - power) * gains)
            assert weights is not None
            self._weights, power, increment = weights, later, increment + weights.log_total
            if power < 1:
                gains = self._rejuvenate(power)
        self._done = not observed
        if observed or not self._ess:
            self._ess.append(self._weights.ess)
            self._increments.append(increment)
        else:
            self._increments[-1] += increment
        return int(observed)

    def _rejuvenate(self, power: float) -> Array:
        number, key = len(self._mover.acceptance), derive_key(self._key, "resampling")
        ancestors = choose_ancestors(systematic, self._weights.normalised, key, number)
        self._weights, key = Weights.equal(self._particles), derive_key(self._key, "moves", number)
        return self._cloud.rejuvenate(ancestors, self._mover, power, key)

    def _result(self) -> Result:
        return Result(
            self._cloud.paths(),
            self._weights.normalised,
            self._engine.name,
            log_evidence=math.fsum(self._increments),
            ess=self._ess,
            increments=self._increments,
            move=self._mover.used,
            acceptance=self._mover.acceptance,
        )

    def _copy(self) -> Self:
        twin = self._shallow_copy()
        twin._ess, twin._increments = list(self._ess), list(self._increments)
        twin._engine, twin._mover = self._engine.copy(), self._mover.copy()
        twin._cloud = self._cloud.copy(twin._engine)
        return twin

    def _close(self) -> None:
        self._cloud.close()
