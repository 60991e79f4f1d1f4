"""The no-U-turn sampler."""

import copy
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from ppl._checks import check_share
from ppl.accumulators import Plugins, resolve_plugins
from ppl.checkpointing import Schedule, check_schedule, schedule_from, schedule_options
from ppl.compiler import CompilePlan
from ppl.densities import PositionDensity, given_row
from ppl.engines import Engine, Setup, choose_engine, describe_error
from ppl.errors import CompileError, ModelError, PPLError
from ppl.modeling import Model, require_room
from ppl.moves import ACCEPTANCE, FIGURES, NutsChain, Settings, after_meeting, meetings
from ppl.numerics import derive_key
from ppl.results import Chains, Kind, Result, gradient_troubles
from ppl.running import Sampler, SamplerState, ThreadedJobs, Workers
from ppl.smc._chains import check_lengths, iterations_from
from ppl.smc._draw_paths import PathMaker
from ppl.smc._starting import Init, check_init
from ppl.storage import Misfit, Saved, Unsaved


@dataclass
class NutsState(SamplerState):
    iteration: Annotated[int, Saved(most=lambda known: known["warmup"] + known["draws"])] = 0
    chains: Annotated[list[NutsChain], Saved("chains")] = field(default_factory=list)
    # Those that the chains may centre or not.
    families: set[str] = field(default_factory=set)
    path_maker: Annotated[PathMaker | None, Unsaved.RECOMPUTED] = None


class NUTS(Sampler[NutsState]):
    """Hamiltonian Monte Carlo for a model whose sites are fixed and continuous.

    During `warmup` it learns its step, for the acceptance rate `target_accept`; its metric; and
    whether to centre each family of location-scale draws. `init` is a dict of starting values, or
    a list with one for each chain. A `schedule` bounds the memory of long loops. One step is one
    iteration of every chain.
    """

    def __init__(
        self,
        model: Model[Any],
        *,
        draws: int = 1000,
        warmup: int = 500,
        chains: int = 4,
        init: Init = None,
        target_accept: float = 0.8,
        schedule: Schedule | None = None,
        seed: int | None = None,
        accumulators: Plugins = (),
        engine: str = "auto",
        threads: int | None = None,
    ) -> None:
        super().__init__(model, 1, seed, accumulators, engine, threads)
        if engine == "tasks":
            raise CompileError('NUTS differentiates the compiled model, and has no engine="tasks"')
        self._draws, warmup, chains = check_lengths(draws, warmup, chains)
        self._settings = Settings(warmup, check_share("target_accept", target_accept))
        self._inits, self._schedule = check_init(init, chains), check_schedule(schedule)
        self._jobs, options = ThreadedJobs(), self._settings._asdict()
        options |= {"draws": self._draws, "chains": chains, "schedule": schedule_options(schedule)}
        self._launch(NutsState, self._draws * chains, **options)

    @classmethod
    def _arguments_from(cls, options: dict[str, Any]) -> dict[str, Any]:
        kept = {name: value for name, value in options.items() if name != "particles"}
        return kept | {"schedule": schedule_from(options["schedule"])}

    def _new_engine(self, loads: bool = False) -> Engine:
        """Tasks, since the chains have kernels of their own."""
        plan = CompilePlan(takes_offers=True)
        setup = Setup(self._model, resolve_plugins(self._plugins), self._threads, plan)
        setup.constants  # noqa: B018 (the density reads them for good)
        return choose_engine("tasks", setup, 1)

    def _begin(self, engine: Engine) -> NutsState:
        density = self._density(engine)
        if not density.size:
            raise ModelError(f"{density.name} draws nothing, so NUTS has nothing to sample")
        require_room(density.sites.size * self._draws * len(self._inits), "draws or chains")
        chains = [self._start_chain(density, *own) for own in enumerate(self._inits)]
        self._path_maker(state := NutsState(engine, chains=chains, families=density.labels))
        return state

    def _path_maker(self, state: NutsState) -> PathMaker:
        if state.path_maker is None:
            density = self._density(state.engine)
            row = state.chains[0].present_values(density)[0]
            state.path_maker = PathMaker(state.engine, density.sites, density.has_records, row)
        return state.path_maker

    def _start_chain(self, density: PositionDensity, number: int, init: Mapping[Any, Any]) -> Any:
        key = derive_key(self._key, "chain", number)
        return NutsChain.begin(density, key, given_row(density.sites, init, "init", density.name))

    def _prepare_to_save(self, state: NutsState) -> bool:
        """A file does not hold `init`."""
        return True

    def _after_load(self, state: NutsState) -> None:
        density, kept = self._density(state.engine), max(state.iteration - self._settings.warmup, 0)
        for chain in state.chains:
            shapes = len(chain.position), len(chain.centred), *chain.values[0].shape
            wanted = density.size, len(density.families), kept, density.sites.size
            if (
                shapes != wanted
                or state.families != density.labels
                or len(chain.figures[0]) != kept
                or len(chain.axes) != len(chain.stretches)
            ):
                raise Misfit("its chains have other sites")
            (found,) = density.evaluate(chain.position[None], chain.centred.astype(np.bool_)).logs
            if not abs(found - chain.log_density) < 1e-6 + 1e-8 * abs(found):
                raise Misfit(f"a log density was {chain.log_density:.9g}, and is now {found:.9g}")
        self._path_maker(state)

    def _step(self, state: NutsState, most_steps: int) -> int:
        iterations = self._iterations(state, self._jobs.steps(most_steps))
        density = self._density(state.engine)
        jobs = [
            functools.partial(c.advance, density, self._settings, iterations) for c in state.chains
        ]
        self._jobs.run(state.engine, jobs, len(iterations), releases_gil=True)
        return self._finish(state, iterations)

    def _step_on(self, state: NutsState, most_steps: int, workers: Workers) -> int:
        """A chain comes home after each batch, with its new draws."""
        if changed := state.engine.setup.changed_constant():
            raise PPLError(
                f"{changed} has changed since the sampler was made, and workers would use its new "
                "value. Make it an argument of the model"
            )
        iterations, chains = self._iterations(state, most_steps), state.chains
        light = [replace(own, values=(), figures=()) for own in chains]
        orders = [(own, self._settings, self._schedule, iterations) for own in light]
        moved = workers.call(_run_chain, orders, [None] * len(orders))[1]
        state.chains = [
            replace(new, values=old.values + new.values, figures=old.figures + new.figures)
            for new, old in zip(moved, chains, strict=True)
        ]
        return self._finish(state, iterations)

    def _iterations(self, state: NutsState, most: int) -> range:
        waits = (count - state.iteration for count in meetings(self._settings.warmup))
        most = min([most, *(wait for wait in waits if wait > 0)])
        return iterations_from(state.iteration, most, self._settings.warmup, self._draws)

    def _finish(self, state: NutsState, iterations: range) -> int:
        state.iteration = iterations.stop
        if state.iteration in (counts := meetings(self._settings.warmup)):
            state.chains = after_meeting(state.chains, is_first=state.iteration == counts[0])
        return len(iterations)

    def _steps_left(self, state: NutsState) -> int:
        return self._settings.warmup + self._draws - state.iteration

    def _is_done(self, state: NutsState) -> bool:
        return not self._steps_left(state)

    def _result(self, state: NutsState) -> Result:
        density, chains = self._density(state.engine), state.chains
        figures = np.array([np.concatenate(chain.figures) for chain in chains])
        if is_warming_up := not figures.size:
            parts = [chain.present_values(density) for chain in chains]
        else:
            parts = [part for chain in chains for part in chain.values]
        values = np.concatenate(parts)
        own = Chains(
            len(chains), is_warming_up, dict(zip(FIGURES, figures.transpose(2, 0, 1), strict=True))
        )
        errors = [*map(describe_error, density.faults.errors.values())]
        troubles = gradient_troubles(own, values, density.sites.name_of, errors)
        return Result(
            self._path_maker(state).paths(values),
            np.full(len(values), 1 / len(values)),
            "compiled",
            self._origin(Kind.CHAINS, troubles=troubles),
            chains=own,
            acceptance=[
                math.nan if is_warming_up else rows[:, ACCEPTANCE].mean() for rows in figures
            ],
        )

    def _density(self, engine: Engine) -> PositionDensity:
        return PositionDensity.for_chains(engine.setup, self._schedule)


def _run_chain(
    engine: Engine, _: None, order: tuple[NutsChain, Settings, Schedule | None, range]
) -> tuple[None, NutsChain]:
    chain, settings, schedule, iterations = order
    density = PositionDensity.for_chains(engine.setup, schedule)
    (chain := copy.copy(chain)).advance(density, settings, iterations)
    return None, chain
