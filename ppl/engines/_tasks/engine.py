"""The engine that runs each particle as a task. It runs any model."""

import contextlib
import math

import numpy as np

from ppl.accumulators import LogLikelihood
from ppl.compiler import require_state_room
from ppl.engines._engine import Engine, Kept, Order, Runs, Setup
from ppl.engines._tasks.forgetful import ForgetfulTasks
from ppl.engines._tasks.population import TaskPopulation
from ppl.engines._tasks.present import tasks_of
from ppl.engines._tasks.sizes import size_of_step
from ppl.modeling import CommonState, ModelTask, Purpose, Waiting
from ppl.numerics import Ints, thread_budget
from ppl.particles import Ancestry, Past, Paths, Population, Snapshot
from ppl.storage import Codec, Present

# Particles times steps: about a second.
LARGE_JOB_STEPS = 200_000
_MOST_WITHOUT_TRIAL = 20_000


class TaskEngine(Engine):
    name = "tasks"

    def __init__(self, setup: Setup) -> None:
        self.setup, self._reason, self._patience = setup, "", math.inf
        self._first_tasks: dict[bool, ModelTask] = {}

    def warn_if_large(self, reason: str) -> None:
        self._reason, self._patience = reason, min(self._patience, LARGE_JOB_STEPS)

    def start(self, size: int, key: int, is_watched: bool = True) -> TaskPopulation:
        return self._population([self._first(is_watched)] * size, key, 0)

    def require_room(self, size: int, kept: Kept) -> None:
        """By a trial run. A small population is spared that, and checks itself as it goes."""
        if size <= _MOST_WITHOUT_TRIAL:
            return
        first, total = self._first(is_watched=False), 0
        with first.copy() as task:
            (run := task._attachment).common = CommonState(
                first._attachment.common.data, Purpose.PARTICLE
            )
            while True:
                start = run.trace
                try:
                    task.consume()
                except (Exception, Waiting):  # The real run will show what that means.
                    return
                sites, state = size_of_step(run, start)
                require_state_room(size, sites + state)
                if kept is Kept.PRESENT or task.done:
                    return
                kept.require_room(
                    size, total := total + sites + 1 + state * (kept is Kept.EVERY_STEP)
                )

    def load(
        self, saved: Past | Present, key: int, codec: Codec, is_watched: bool = True
    ) -> TaskPopulation:
        if isinstance(saved, Past):
            (tasks := self.start(saved.ancestry.generations[0].size, key, is_watched)).replay(saved)
            return tasks
        (tasks := self._population([], key, saved.step)).assign(
            tasks_of(saved, self._first(is_watched), codec)
        )
        return tasks

    def restore(self, snapshot: Snapshot) -> Population:
        if (twin := snapshot.twin) is not None:
            return twin.take() if isinstance(twin, TaskPopulation) else twin.as_tasks()
        codec = self.setup.codec()
        tasks = self.load(snapshot.portable(codec), snapshot.steering[2], codec)
        tasks.steer(*snapshot.steering)
        return tasks

    def run(self, order: Order, lanes: Ints | None = None) -> Runs:
        """All the runs of the order, or those with the numbers `lanes`."""
        tasks = self.start(order.size if lanes is None else len(lanes), order.key, False)
        tasks.steer(order.offers, lanes)
        totals, slots = np.zeros((3, len(tasks))), order.slots_by_step
        errors: dict[int, Exception] = {}
        for number in range(order.most_steps):
            if slots is not None and number < len(slots):
                tasks.steer(order.offers, slots[number : number + 1])
            errors |= (step := tasks.advance(forgives=True)).errors
            with np.errstate(over="ignore"):
                totals += step.log_likelihood, step.log_correction, step.log_prior
            if not step.observed:
                break
        choices = tasks.choices() if order.offers.describes else None
        tasks.close()
        return Runs.of(totals, choices, errors)

    def paths(self, ancestry: Ancestry) -> Paths:
        with contextlib.closing(self.start(ancestry.size, 0)) as tasks:
            tasks.replay(Past(ancestry, np.full(ancestry.size, np.nan)))
            return tasks.paths()

    def _population(self, originals: list[ModelTask], key: int, step: int) -> TaskPopulation:
        kind = ForgetfulTasks if self.setup.plan.forgets else TaskPopulation
        return kind(self.setup.model, self._count, originals, key, step)

    def _count(self, particle_steps: int) -> None:
        self._patience -= particle_steps
        # A job that runs beside others may be dropped, and its warnings with it.
        if self._patience <= 0 and thread_budget.threads is None:
            self.setup.warn_of_tasks(self._reason)

    def _first(self, is_watched: bool) -> ModelTask:
        """A particle that has not started, to make copies of."""
        if is_watched not in self._first_tasks:
            plugins = [p for p in self.setup.plugins if is_watched or isinstance(p, LogLikelihood)]
            task = self.setup.model._start(Purpose.PARTICLE, 0, plugins)
            task._attachment.common, self._first_tasks[is_watched] = self.setup.common, task
            task._attachment.give(None)
            if self.setup.plan.is_quasi:
                from ppl.numerics.sobol import QuasiDraws

                task._attachment.rng = QuasiDraws(0)
        return self._first_tasks[is_watched]
