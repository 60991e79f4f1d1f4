"""Particle Gibbs, with ancestor sampling."""

import math
from collections.abc import Iterable
from typing import Any

from ppl._checks import check_flag
from ppl.accumulators import Name, Plugins
from ppl.engines import Engine, Order, Runs
from ppl.errors import DiagnosticWarning, _warn
from ppl.filtering import Sweeper, path_of
from ppl.modeling import Choices, Model, Offer, Offers
from ppl.moves import (
    JOINT,
    Candidate,
    HamiltonianStep,
    ModelTarget,
    ParameterNames,
    Scored,
    automatic_gradient,
    compiled_gradient,
    log_gain,
    shortcomings,
    singular_sites,
    why_singular_blocks,
)
from ppl.numerics import draw_key
from ppl.particles import least_ess
from ppl.smc._chains import ChainSampler, MarkovChain, Transition
from ppl.smc._starting import Init

# In each iteration: the most steps in single parameters, and the steps in all together.
_MOST_SINGLE_STEPS, _JOINT_STEPS = 8, 2
# Beside a Hamiltonian step, the others cross jumps in the density, long tails and changes of sites.
_STEPS_BESIDE_GRADIENT = 3
# A proposal whose log ratio is below this was ruled out, and not just unlikely.
_BLOCKED = -500.0


class ParticleGibbs(ChainSampler):
    """Draws paths by a filter in which one particle keeps to the last path.

    It is exact with any number of particles. Between sweeps, Metropolis steps move the `params`
    given the path, along the gradient if the model compiles. With `ancestor_sampling`, the kept
    path may change its past at each resampling, so that early states mix too. `init` is a dict of
    starting values for any sites, or a list with one for each chain.
    """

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
        names = ParameterNames(params, may_be_empty=True)
        super().__init__(model, particles, seed, accumulators, engine, threads)
        self._check_chains(names, draws, warmup, chains, init)
        samples_ancestors = check_flag("ancestor_sampling", ancestor_sampling)
        least = least_ess(ess_threshold, self._particles)
        self._launch_chains(
            _GibbsTransition(Sweeper(self._particles, least, samples_ancestors), self._warmup),
            ess_threshold=float(ess_threshold),
            ancestor_sampling=samples_ancestors,
        )

    def _new_engine(self, loads: bool = False) -> Engine:
        engine = super()._new_engine(loads)
        if self._options["params"]:
            automatic_gradient(engine)
        return engine


class _GibbsTransition(Transition):
    starts_from_paths = True
    # Given a path, the parameters may have far less room than in the posterior.
    least_joint_step = 1e-6
    _has_warned = False

    def _iterate(self, engine: Engine, chain: MarkovChain, is_warming_up: bool) -> None:
        walk = self._walk(chain)
        pinned = chain.parameters.pinned(chain.vector)
        sweep = self.sweeper.sweep(engine, draw_key(chain.rng), pinned, chain.path)
        if has_changed := bool(sweep.slots.any()):
            chain.take(path_of(engine, sweep))
        if not walk.size:
            chain.accepted, chain.proposed = chain.accepted + has_changed, chain.proposed + 1
            return
        current = Scored(chain.path, self._run(engine, chain, describes=False).log_weight)
        coordinates = chain.rng.permutation(walk.size).tolist()
        singles = coordinates[:_MOST_SINGLE_STEPS]
        if moved := self._hamiltonian_step(engine, chain, current, is_warming_up):
            whole = [own for own in coordinates if own >= walk.transform.size]
            real = [own for own in coordinates if own < walk.transform.size]
            current, singles = moved, whole[:_MOST_SINGLE_STEPS] + real[:_STEPS_BESIDE_GRADIENT]
        for coordinate in singles + [JOINT] * _JOINT_STEPS * walk.has_joint_step:
            proposal = (walk := self._walk(chain)).propose(chain.vector, coordinate, chain.rng)
            current, log_ratio = self._decide(engine, chain, current, proposal, is_warming_up)
            if is_warming_up:
                walk.learn(coordinate, log_ratio)

    def _hamiltonian_step(
        self, engine: Engine, chain: MarkovChain, old: Scored, is_warming_up: bool
    ) -> Scored | None:
        """A Hamiltonian step, unless there is no gradient or too little has been seen of it."""
        walk, target = self._walk(chain), ModelTarget(engine, self.rejections)
        real, transform = chain.parameters.real, walk.transform
        if not transform.size or not (is_warming_up or chain.hamiltonian):
            return None
        if not (gradient := compiled_gradient(target, real, transform)):
            return None
        force = gradient(chain.path, 1.0, 0)
        if is_warming_up:
            (slopes,) = force(transform.unconstrain(chain.vector[None, : real.size])[0])
            if shortcomings(engine):
                return None
            chain.hamiltonian = chain.hamiltonian or HamiltonianStep.begin(transform.size)
            chain.hamiltonian.note(slopes)
        if not (own := chain.hamiltonian) or not own.is_ready:
            return None
        proposal = walk.moved_by(lambda z: own.move(force, z, chain.rng), chain.vector, chain.rng)
        new, log_ratio = self._decide(
            engine, chain, old, proposal, is_warming_up, is_hamiltonian=True
        )
        if is_warming_up:
            own.learn(log_ratio)
        return new

    def _decide(
        self,
        engine: Engine,
        chain: MarkovChain,
        old: Scored,
        proposal: Candidate,
        is_warming_up: bool,
        is_hamiltonian: bool = False,
    ) -> tuple[Scored, float]:
        """The run that the chain then has, and the log acceptance ratio."""
        log_ratio = -math.inf
        if proposal.log_jacobian > -math.inf:
            runs = self._run(engine, chain, Offer(chain.parameters.choices(proposal.vector)))
            self.rejections.note(() if is_warming_up else runs.errors.values(), engine)
            new = Scored(runs.choices, runs.log_weight)
            log_ratio = float(log_gain(old, old.choices, new, 1.0)[0]) + proposal.log_jacobian
            # A trajectory that diverges has such a ratio too, with nothing in its way.
            if log_ratio < _BLOCKED and not (is_warming_up or is_hamiltonian or self._has_warned):
                self._warn_if_singular(old.choices, new.choices)
            # With other sites, the way back would follow another gradient.
            if is_hamiltonian and not old.choices.has_same_sites(new.choices).all():
                log_ratio = -math.inf
        chain.proposed += 1
        if log_ratio <= -chain.rng.standard_exponential():
            return old, log_ratio
        chain.accepted, chain.vector = chain.accepted + 1, proposal.vector
        chain.take(new.choices)
        return new, log_ratio

    def _warn_if_singular(self, old: Choices, new: Choices) -> None:
        if names := singular_sites(old) or singular_sites(new):
            self._has_warned = True
            _warn(
                "steps in the params are ruled out by the path, so the chain may miss a part of "
                f"the posterior; {why_singular_blocks(names[0])}",
                DiagnosticWarning,
            )

    def _run(
        self, engine: Engine, chain: MarkovChain, *changes: Offer, describes: bool = True
    ) -> Runs:
        offers = Offers(*changes, Offer(chain.path), describes=describes)
        return engine.run(Order(1, draw_key(chain.rng), offers))
