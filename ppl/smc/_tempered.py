"""SMC from the prior to the posterior, through powers of the likelihood."""

import math
from typing import Any, Self

import numpy as np

from ppl._checks import check_choice
from ppl.accumulators._plugins import Plugins
from ppl.engines._choice import Engine
from ppl.engines._runs import Order
from ppl.modeling import Model
from ppl.modeling._offers import Offers
from ppl.moves._metropolis import ModelTarget, Scored
from ppl.moves._mover import MOVES, RUNS_PER_PARTICLE, Mover
from ppl.numerics import derive_key
from ppl.particles._resampling import choose_ancestors, systematic
from ppl.particles._weights import Weights, degeneracy, least_ess, next_power
from ppl.results import Result
from ppl.results._origin import Kind
from ppl.running._sampler import Sampler
from ppl.storage._draws import read_choices, write_choices
from ppl.storage._section import Section
from ppl.storage._values import Codec

MOST_TEMPERATURES = 100_000


class TemperedSMC(Sampler):
    """For a model's static parameters, and its evidence. One step is one temperature.

    Each temperature is the highest that leaves an effective sample size of `ess_threshold *
    particles`. The particles are then resampled, and moved by `move`: "random_walk", "mala", "hmc",
    or "auto", which is HMC if the model has hand-coded gradients and a random walk if not.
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
        self._launch()

    def _new_engine(self) -> Engine:
        return self._start_engine(self._particles * RUNS_PER_PARTICLE)

    def _begin(self) -> None:
        self._mover = Mover(self._move)
        self._current: Scored | None = None
        self._temperatures: tuple[float, ...] = (0.0,)
        self._ess: tuple[float, ...] = ()
        self._increments: tuple[float, ...] = ()

    @property
    def _is_done(self) -> bool:
        return self._temperatures[-1] == 1

    def _step(self, most_steps: int) -> int:
        particles, power, number = self._drawn(), self._temperatures[-1], len(self._temperatures)
        later = next_power(np.zeros(self._particles), particles.log_weight, power, self._share)
        if number > MOST_TEMPERATURES:
            raise ValueError(
                f"{MOST_TEMPERATURES:,} temperatures have reached only {power:g}; lower "
                "ess_threshold, or use priors that are less vague"
            )
        weights = Weights((later - power) * particles.log_weight)
        key = derive_key(self._key, "resampling")
        resampled = particles.select(choose_ancestors(systematic, weights.normalised, key, number))
        target, key = ModelTarget(self._engine), derive_key(self._key, "moves", number)
        self._current = self._mover.move(resampled, target, later, key)
        self._temperatures += (later,)
        self._ess += (weights.ess,)
        self._increments += (weights.log_total - math.log(self._particles),)
        return 1

    def _drawn(self) -> Scored:
        if self._current is None:
            runs = self._engine.run(Order(self._particles, self._key, Offers(describes=True)))
            if runs.error:
                raise runs.error
            if runs.log_weight.max() == -math.inf:
                raise degeneracy(
                    self._place_of_degeneracy()
                    + "\n  TemperedSMC draws whole runs from the prior; for latent states, use "
                    "SMC2 or PMMH"
                )
            self._current = Scored(runs.choices, runs.log_weight)
        return self._current

    def _place_of_degeneracy(self) -> str:
        population = self._engine.start(self._particles, self._key, is_watched=False)
        weights: Weights | None = Weights.equal(self._particles)
        is_running = True
        while weights and is_running:
            step = population.advance()
            weights = weights.updated(step.log_weight)
            is_running = step.observed
        return population.describe_step()

    def _result(self) -> Result:
        return Result(
            self._engine.paths(self._drawn().choices),
            np.full(self._particles, 1 / self._particles),
            self._engine.name,
            self._origin(Kind.TEMPERED, is_whole=True),
            log_evidence=math.fsum(self._increments),
            ess=self._ess,
            increments=self._increments,
            temperatures=self._temperatures,
            move=self._mover.used,
            acceptance=self._mover.acceptance,
        )

    def _copy(self) -> Self:
        twin = self._shallow_copy()
        twin._engine, twin._mover = self._engine.copy(), self._mover.copy()
        return twin

    def _settings(self) -> dict[str, Any]:
        return {"move": self._move, "ess_threshold": self._share}

    def _state(self, codec: Codec) -> dict[str, Any] | None:
        if self._current is None:
            return None
        return {
            "draws": write_choices(self._current.choices, codec),
            "log_weights": self._current.log_weight,
            "temperatures": np.array(self._temperatures),
            "ess": np.array(self._ess, float),
            "increments": np.array(self._increments, float),
            "moves": self._mover.document(),
        }

    def _restore(self, state: Section, codec: Codec) -> None:
        self._begin()
        log_weights = state.floats("log_weights", self._particles)
        self._current = Scored(read_choices(state, "draws", self._particles, codec), log_weights)
        self._ess = tuple(state.floats("ess", None).tolist())
        self._increments = tuple(state.floats("increments", len(self._ess)).tolist())
        self._temperatures = tuple(state.floats("temperatures", len(self._ess) + 1).tolist())
        state.require("temperatures", 0 <= self._temperatures[-1] <= 1)
        self._mover.restore(state["moves"])
