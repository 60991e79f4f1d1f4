"""The gradient of a run's log density in its draws as they are, whichever sites it has."""

import concurrent.futures
import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator

import numpy as np

from ppl.compiler import Refusal, describe, hash_tables
from ppl.compiler.gradients import (
    NO_ROWS,
    CompiledDensity,
    Density,
    Evaluator,
    KernelPlan,
    controls,
    evaluate_rows,
)
from ppl.engines import Setup
from ppl.modeling import Choices, Fed, SiteType, current, reading
from ppl.numerics import Array, Ints, address_of, bits, kernel, submit, thread_budget, usable_cores

# In statements. With less, waking a thread takes as long as its share.
_WORK_PER_THREAD = 1_000_000
_made = weakref.WeakKeyDictionary[Setup, "ValueGradient | None"]()
_lock = threading.Lock()


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.evaluators: dict[bool, Evaluator] = {}
        self.shortcomings: list[str] = []


class ValueGradient:
    """Threads share it. Raises `Refusal`."""

    def __init__(self, setup: Setup) -> None:
        given = setup.model, setup.plugins, setup.common, Density.OF_VALUES, setup.plan.item_type
        self._compiled, self._own = CompiledDensity(*given), _OfThread()
        self._stems: dict[SiteType, list[int]] = {}
        self._program, self._threads, self._work = self._compiled.program, setup.threads, 0

    @classmethod
    def of(cls, setup: Setup) -> "ValueGradient | None":
        """None if the model has none."""
        with _lock:
            if setup not in _made:
                _made[setup] = None
                with contextlib.suppress(Refusal):
                    _made[setup] = cls(setup)
            return _made[setup]

    @property
    def shortcomings(self) -> list[str]:
        """What made this thread's last gradient slow, or left it at 0."""
        return self._own.shortcomings

    def around(
        self, choices: Choices, columns_in: Callable[[dict[SiteType, int]], Ints], most_steps: int
    ) -> Callable[..., Array]:
        """A function of some columns of these runs, with the others held.

        `columns_in` finds those, from the first column of each family. The function also takes the
        power of the weight, a further one for the last step, and that of the prior. It is 0 where a
        run fails. The log densities go to `out`, if that is given.
        """
        blocks, starts, width = [], dict[SiteType, int](), 0
        for site_type, family in choices.families.items():
            if site_type.kind != "O":
                present = family.is_present.reshape(*family.log_density.shape, 1)
                values = np.where(present, family.values.reshape(*present.shape[:2], -1), np.nan)
                blocks.append(values.swapaxes(0, 1).reshape(choices.size, -1))
                starts[site_type], width = width, width + blocks[-1].shape[1]
        matrix, columns = np.ascontiguousarray(np.hstack(blocks)), columns_in(starts)
        tables: dict[object, Ints] = {}
        gradients, logs = np.empty(matrix.shape), np.empty(choices.size)
        statuses = np.empty(choices.size, np.int64)

        def evaluate(rows: slice, powers: tuple[float, ...], fed: Fed | None) -> None:
            with self._noting_refusals(), reading(fed):
                evaluator = self._evaluator(most_steps < sys.maxsize)
                if (program := self._compiled.program) not in tables:
                    tables.setdefault(program, self._places(choices, starts))
                cells = address_of(tables[program]), width, most_steps
                evaluator.control[[controls.PLACES, controls.SIZE, controls.STEPS]] = cells
                evaluator.floats[[controls.POWER, controls.LAST_POWER, controls.PRIOR_POWER]] = (
                    powers
                )
                results = gradients[rows], logs[rows], statuses[rows]
                evaluator.drive(evaluate_rows, matrix[rows], NO_ROWS, *results)
                self._work, slow = evaluator.kernel.work, evaluator.differenced.items()
                self._own.shortcomings = [describe(cost, call.location) for call, cost in slow]

        def gradient(
            x: Array, power: float, last: float, prior: float = 1.0, out: Array | None = None
        ) -> Array:
            matrix[:, columns], statuses[:], count = x, 1, self._team(len(x))
            first, *others = (
                slice(k * len(x) // count, (k + 1) * len(x) // count) for k in range(count)
            )
            futures = [submit(evaluate, rows, (power, last, prior), current.fed) for rows in others]
            try:
                evaluate(first, (power, last, prior), current.fed)
            finally:
                concurrent.futures.wait(futures)
            for future in futures:
                future.result()
            if out is not None:
                out[:] = np.where(statuses == 0, logs, -np.inf)
            return np.where(statuses[:, None] == 0, gradients[:, columns], 0.0)

        return gradient

    @contextlib.contextmanager
    def _noting_refusals(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            reason = f"the moves have no gradient to follow, because {refusal.reason}"
            self._own.shortcomings = [describe(reason, refusal.location)]

    def _team(self, runs: int) -> int:
        """Calls into Python would only take turns."""
        shares = 1 if self._compiled.program.heap else runs * self._work // _WORK_PER_THREAD
        return max(min(shares, runs, thread_budget.threads or self._threads or usable_cores()), 1)

    def _evaluator(self, stops_early: bool) -> Evaluator:
        if stops_early not in (made := self._own.evaluators):
            options = [controls.IS_REAL, controls.SCORES, *[controls.STOPS_EARLY] * stops_early]
            made[stops_early] = Evaluator(self._compiled, KernelPlan(frozenset(options), True))
        return made[stops_early]

    def _places(self, choices: Choices, starts: dict[SiteType, int]) -> Ints:
        """A hash table for `support.find`."""
        pairs = [(own, stem) for own in starts for stem in self._stems_of(own)]
        count = sum(len(choices.families[own].indices) for own, _ in pairs)
        table = hash_tables.new_table(count)
        for site_type, stem in pairs:
            indices, values = choices.families[site_type][:2]
            first, width = starts[site_type], values[0, 0].size if len(indices) else 0
            _add_places(table, stem, np.ascontiguousarray(indices), first, width)
        return table

    def _stems_of(self, site_type: SiteType) -> list[int]:
        """For each draw in the source of this type, the hash of its name up to its indices."""
        program, known, _ = self._compiled.loaded
        if program is not self._program:
            self._program, self._stems = program, {}
        if site_type not in self._stems:
            self._stems[site_type] = [
                functools.reduce(bits.branch, (number, *fields), 1)
                for number, site in enumerate(program.sites.sites)
                if (fields := site.pattern.fields_of(site_type.base)) is not None
                if (site.pattern.indices, site.layout.shape(known)) == site_type[1:3]
                if np.dtype(site.layout.kind).kind == site_type.kind and site.law == site_type.law
            ]
        return self._stems[site_type]


@kernel()
def _add_places(table: Ints, stem: int, indices: Ints, first: int, width: int) -> None:
    for row in range(len(indices)):
        hash_tables.insert(table, hash_tables.site_key(stem, indices, row), first + row * width + 1)
