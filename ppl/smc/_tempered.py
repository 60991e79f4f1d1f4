"""SMC from the prior to the posterior, through powers of the likelihood."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from ppl._checks import check_choice
from ppl.accumulators import Plugins
from ppl.engines import Engine, Order, follow, require_room_for_runs
from ppl.filtering import Filter
from ppl.modeling import Choices, Model, Offers, side_by_side
from ppl.moves import MOVES, RUNS_PER_PARTICLE, ModelTarget, Mover, Scored, automatic_gradient
from ppl.numerics import Array, derive_key
from ppl.particles import Weights, choose_ancestors, least_ess, next_power, systematic
from ppl.results import Kind, Result
from ppl.running import Sampler, SamplerState
from ppl.storage import Saved, Unsaved

MOST_TEMPERATURES = 100_000
# If fewer runs from the prior have any weight, it draws enough batches of them to expect the second
# figure, up to the third.
_FEW_ALIVE, _WANTED_ALIVE, _MOST_BATCHES = 20, 200, 200


@dataclass
class TemperedState(SamplerState):
    """The particles are drawn in the first step."""

    draws: Annotated[Choices, Saved(log_joint=lambda s: s.draws.log_density() + s.log_weights)]
    log_weights: Annotated[Array, Saved("particles")]
    ess: list[float]
    increments: Annotated[list[float], Saved(lambda known: len(known["ess"]))]
    temperatures: Annotated[
        list[float], Saved(lambda known: len(known["ess"]) + 1, holds=lambda t: 0 <= t[-1] <= 1)
    ]
    mover: Annotated[Mover, Saved(key="moves")] = field(default_factory=Mover)
    # Until the first step: the log of the factor by which runs with weight are over-represented.
    log_excess: Annotated[float, Unsaved.KEPT] = 0.0


class TemperedSMC(Sampler[TemperedState]):
    """For a model's static parameters, and its evidence. One step is one temperature.

    Each temperature is the highest that leaves an effective sample size of `ess_threshold *
    particles`. The particles are then resampled, and moved by `move`: "random_walk", "mala", "hmc",
    or "auto", which is HMC if the model has a gradient that takes no finite differences.
    """

    def __init__(
        self,
        model: Model[Any],
        *,
        particles: int = 1000,
        seed: int | None = None,
        accumulators: Plugins = (),
        engine: str = "auto",
        threads: int | None = None,
        move: str = "auto",
        ess_threshold: float = 0.5,
    ) -> None:
        super().__init__(model, particles, seed, accumulators, engine, threads)
        self._move = check_choice("move", move, MOVES)
        self._share = least_ess(ess_threshold, 1)
        if self._share > 0.999:
            raise ValueError(
                f"ess_threshold must be at most 0.999, to leave room for a step; "
                f"got {ess_threshold}"
            )
        runs = self._particles * RUNS_PER_PARTICLE
        self._launch(TemperedState, runs, move=self._move, ess_threshold=self._share)

    def _begin(self, engine: Engine) -> TemperedState:
        return TemperedState(engine, Choices(0, {}), np.empty(0), [], [], [0.0])

    def _new_engine(self, loads: bool = False) -> Engine:
        engine = super()._new_engine(loads)
        if self._move != "random_walk":
            automatic_gradient(engine)
        return engine

    def _step(self, state: TemperedState, most_steps: int) -> int:
        particles, power, number = self._drawn(state), state.temperatures[-1], len(state.ess) + 1
        later = next_power(np.zeros(self._particles), particles.log_weight, power, self._share)
        if number > MOST_TEMPERATURES:
            raise ValueError(
                f"{MOST_TEMPERATURES:,} temperatures have reached only {power:g}; lower "
                "ess_threshold, or use priors that are less vague"
            )
        weights = Weights((later - power) * particles.log_weight)
        key = derive_key(self._key, "resampling")
        resampled = particles.select(choose_ancestors(systematic, weights.normalised, key, number))
        target = ModelTarget(state.engine, state.mover.rejections)
        key = derive_key(self._key, "moves", number)
        state.draws, state.log_weights = state.mover.move(resampled, target, later, key, self._move)
        state.temperatures.append(later)
        state.ess.append(weights.ess)
        state.increments.append(weights.log_total - math.log(self._particles) - state.log_excess)
        state.log_excess = 0.0
        return 1

    def _is_done(self, state: TemperedState) -> bool:
        return state.temperatures[-1] == 1

    def _result(self, state: TemperedState) -> Result:
        return Result(
            follow(state.engine, self._drawn(state).choices, 0).paths(),
            np.full(self._particles, 1 / self._particles),
            state.engine.name,
            self._origin(Kind.TEMPERED),
            log_evidence=math.fsum(state.increments),
            ess=state.ess,
            increments=state.increments,
            temperatures=state.temperatures,
            move=state.mover.used,
            acceptance=state.mover.acceptance,
        )

    def _drawn(self, state: TemperedState) -> Scored:
        if not state.draws.size:
            require_room_for_runs(state.engine, self._particles)
            runs = state.engine.run(Order(self._particles, self._key, Offers(describes=True)))
            if runs.error:
                raise runs.error
            if runs.log_weight.max() == -math.inf:
                # The same runs, step by step, show where the last of them lost its weight.
                own = Filter.begin(state.engine.start(self._particles, self._key, is_watched=False))
                while own.advance() and not own.is_over:
                    pass
                raise own.degeneracy(
                    "use more particles or narrower priors. TemperedSMC draws whole runs from the "
                    "prior; for latent states, use SMC2 or PMMH"
                )
            first, alive = (
                Scored(runs.choices, runs.log_weight),
                np.sum(runs.log_weight > -math.inf),
            )
            if alive < min(_FEW_ALIVE, self._particles / 20):
                batches = min(_WANTED_ALIVE // int(alive), _MOST_BATCHES)
                first, state.log_excess = self._enriched(state.engine, first, batches)
            state.draws, state.log_weights = first
        return Scored(state.draws, state.log_weights)

    def _enriched(self, engine: Engine, first: Scored, batches: int) -> tuple[Scored, float]:
        """The runs with weight among new batches, filled up with ones that have none.

        A handful could not show the first power to take. Those of the `first` batch are left out,
        since they chose the number of batches, and would bias the evidence.
        """
        size, found = self._particles, []
        for batch in range(batches):
            key = derive_key(self._key, "more runs", batch)
            runs = engine.run(Order(size, key, Offers(describes=True)))
            if runs.error:
                raise runs.error
            own = Scored(runs.choices, runs.log_weight)
            found.append(own.select(np.flatnonzero(runs.log_weight > -math.inf)))
        if not (count := sum(len(own.log_weight) for own in found)):
            return first, 0.0
        found.append(first.select(np.full(size, first.log_weight.argmin())))
        found = [own for own in found if len(own.log_weight)]
        weights = np.concatenate([own.log_weight for own in found])
        joined = Scored(side_by_side([own.choices for own in found]), weights)
        return joined.select(np.arange(size)), math.log(batches * min(size / count, 1))
