"""Particle Gibbs, with ancestor sampling."""

import math
from collections.abc import Iterable
from typing import Any

from ppl._checks import check_flag
from ppl.accumulators._names import Name
from ppl.accumulators._plugins import Plugins
from ppl.engines._runs import Order, Runs
from ppl.filtering._sweep import Sweeper, path_of
from ppl.modeling import Model
from ppl.modeling._offers import Offer, Offers
from ppl.moves._metropolis import Scored, log_gain
from ppl.moves._parameters import Names
from ppl.moves._random_walk import JOINT
from ppl.numerics import draw_key
from ppl.smc._chains import ChainSampler
from ppl.smc._markov_chain import MarkovChain
from ppl.smc._starting import Init

# In each iteration: the most steps in single parameters, and the steps in all together.
_MOST_SINGLE_STEPS, _JOINT_STEPS = 8, 2


class ParticleGibbs(ChainSampler):
    """Draws paths by a filter in which one particle keeps to the last path.

    It is exact with any number of particles. Between sweeps, Metropolis steps move the `params`
    given the path. With `ancestor_sampling`, the kept path may change its past at each resampling,
    so that early states mix too. `init` is a dict of starting values for any sites, or a list with
    one for each chain.
    """

    _starts_from_paths = True
    # Given a path, the parameters may have far less room than in the posterior.
    _least_joint_step = 1e-6

    def __init__(
        self,
        model: Model[Any],
        *,
        params: Iterable[Name] = (),
        particles: int = 50,
        draws: int = 1000,
        warmup: int = 500,
        chains: int = 1,
        init: Init = None,
        ess_threshold: float = 1.0,
        ancestor_sampling: bool = True,
        seed: int | None = None,
        accumulators: Plugins = (),
        engine: str = "auto",
        threads: int | None = None,
    ) -> None:
        super().__init__(
            model,
            particles,
            seed,
            accumulators,
            engine,
            threads,
            names=Names(params, may_be_empty=True),
            draws=draws,
            warmup=warmup,
            chains=chains,
            init=init,
        )
        samples_ancestors = check_flag("ancestor_sampling", ancestor_sampling)
        self._sweeper = Sweeper(self._particles, ess_threshold, samples_ancestors)
        self._ess_threshold, self._samples_ancestors = float(ess_threshold), samples_ancestors
        self._launch()

    def _settings(self) -> dict[str, Any]:
        own = {"ess_threshold": self._ess_threshold, "ancestor_sampling": self._samples_ancestors}
        return super()._settings() | own

    def _iterate(self, chain: MarkovChain, is_warming_up: bool) -> None:
        walker = chain.walker
        pinned = walker.parameters.pinned(chain.vector)
        sweep = self._sweeper.sweep(self._engine, draw_key(chain.rng), pinned, chain.path)
        if has_changed := bool(sweep.slots.any()):
            chain.take(path_of(self._engine, sweep))
        if not walker.size:
            chain.accepted, chain.proposed = chain.accepted + has_changed, chain.proposed + 1
            return
        current = Scored(chain.path, self._run(chain, describes=False).log_weight)
        singles = chain.rng.permutation(walker.size)[:_MOST_SINGLE_STEPS].tolist()
        for coordinate in singles + [JOINT] * _JOINT_STEPS * walker.has_joint_step:
            current = self._update(chain, current, coordinate, is_warming_up)

    def _update(
        self, chain: MarkovChain, old: Scored, coordinate: int, is_warming_up: bool
    ) -> Scored:
        walker, log_ratio = chain.walker, -math.inf
        proposal = walker.propose(chain.vector, coordinate, chain.rng)
        if proposal.log_jacobian > -math.inf:
            runs = self._run(chain, Offer(walker.parameters.choices(proposal.vector)))
            self._engine.note_rejections(() if is_warming_up else runs.errors.values())
            new = Scored(runs.choices, runs.log_weight)
            log_ratio = float(log_gain(old, old.choices, new, 1.0)[0]) + proposal.log_jacobian
        if is_warming_up:
            walker.learn(coordinate, log_ratio)
        chain.proposed += 1
        if log_ratio <= -chain.rng.standard_exponential():
            return old
        chain.accepted, chain.vector = chain.accepted + 1, proposal.vector
        chain.take(new.choices)
        return new

    def _run(self, chain: MarkovChain, *changes: Offer, describes: bool = True) -> Runs:
        offers = Offers(*changes, Offer(chain.path), describes=describes)
        return self._engine.run(Order(1, draw_key(chain.rng), offers))
