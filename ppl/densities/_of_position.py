"""The log density of a model whose sites are fixed and continuous, over their position."""

import math
import weakref
from typing import Any, NamedTuple

import numpy as np

from ppl.checkpointing import Schedule
from ppl.compiler.gradients import NO_ROWS, controls, evaluate_rows, family_label
from ppl.densities._faults import Faults
from ppl.densities._kernels import Kernels
from ppl.densities._survey import survey
from ppl.engines import Setup
from ppl.modeling import Choices
from ppl.numerics import Array, Flags, Ints

# The bits of a NaN that stands for a value that a conversion has not come to.
_UNWRITTEN = 0x7FFC_0000_0000_0001
_TRIES = 60
_made = weakref.WeakKeyDictionary[Setup, dict[Any, "PositionDensity"]]()


class Evaluations(NamedTuple):
    # -inf at a point where the model fails; the gradient is then NaN.
    logs: Array
    gradients: Array
    statuses: Ints


class PositionDensity:
    """Threads share it. `centred` has a flag for each family of location-scale draws."""

    def __init__(self, setup: Setup, schedule: Schedule | None, is_for_chains: bool) -> None:
        setup = Setup(setup.model, setup.plugins, 1, setup.plan)  # A twin, to let the key go.
        self.name, self._kernels = setup.model.__name__, Kernels(setup, schedule, is_for_chains)
        self.faults = Faults(setup, self._kernels.compiled)
        self.size, self._signature, self.sites = survey(self._kernels, self.faults)
        program = self._kernels.compiled.program
        self.has_records = program.sites.has_records
        self.families, varying = list(program.sites.families), program.variation.variables
        self.labels = set(map(family_label, self.families))
        # For each, whether its location or its scale depends on other draws.
        self.is_nested: Flags = np.array(
            [not varying.isdisjoint(own) for own in program.sites.families.values()], np.bool_
        )
        self._gaps = -1
        self._gaps = self._fewest_nans() if program.sites.counting else 0

    @classmethod
    def for_chains(cls, setup: Setup, schedule: Schedule | None) -> "PositionDensity":
        """One for each engine, here or on a worker."""
        made = _made.setdefault(setup, {})
        if schedule not in made:
            made[schedule] = cls(setup, schedule, is_for_chains=True)
        return made[schedule]

    @property
    def work(self) -> int:
        """Of the value, in statements."""
        return self._kernels.evaluator(controls.SCORES).kernel.work

    @property
    def ties(self) -> int:
        """At the point that this thread last evaluated. Those of chains are not counted."""
        return int(self._kernels.evaluator(controls.SCORES).control[controls.TIES])

    def evaluate(self, positions: Array, centred: Flags) -> Evaluations:
        """At each row."""
        count = len(positions := np.ascontiguousarray(positions))
        logs, gradients = np.empty(count), np.empty(positions.shape)
        statuses = np.empty(count, np.int64)
        if self.drive(centred, evaluate_rows, positions, NO_ROWS, gradients, logs, statuses):
            for row in np.flatnonzero(statuses).tolist():
                self.error_at(int(statuses[row]), positions[row], centred)
            has_failed = (statuses != 0) | ~np.isfinite(logs)
            logs[has_failed], gradients[has_failed] = -math.inf, math.nan
        return Evaluations(logs, gradients, statuses)

    def drive(self, centred: Flags, *call: Any, job: Any = controls.SCORES) -> int:
        """As `Evaluator.drive`."""
        evaluator = self._kernels.evaluator(job)
        evaluator.centred = dict(zip(self.families, centred.tolist(), strict=True))
        evaluator.control[controls.SIZE] = self.size
        evaluator.control[controls.VALUES_SIZE] = self.sites.size
        evaluator.control[controls.GAPS] = self._gaps
        evaluator.control[controls.SIGNATURE] = self._signature
        return self._kernels.drive(evaluator, *call)

    def values(self, positions: Array, centred: Flags) -> Array:
        """A row for each, with NaN from the draw on at which the model fails."""
        values = np.full((len(positions), self.sites.size), _UNWRITTEN).view(np.float64)
        self._convert(np.ascontiguousarray(positions), values, centred, is_inverse=False)
        return values

    def positions(self, values: Array, centred: Flags) -> Array:
        """The inverse. A value outside its support gives no finite number."""
        positions = np.full((len(values), self.size), math.nan)
        self._convert(positions, np.array(values, order="C"), centred, is_inverse=True)
        return positions

    def error_at(self, status: int, position: Array, centred: Flags) -> Exception:
        """See `Faults.error`."""

        def draws(nudge: float) -> tuple[Choices, bool]:
            values = self.values(position[None] + nudge, centred)
            is_finite = np.isfinite(values[values.view(np.int64) != _UNWRITTEN]).all()
            return self.sites.choices(values), bool(is_finite)

        return self.faults.error(status, draws)

    def _fewest_nans(self) -> int:
        """Among the observed values that depend on the draws. So many are taken for gaps."""
        rng, counts = np.random.default_rng(0), list[int]()
        centred, logs, statuses = ~self.is_nested, np.empty(1), np.empty(1, np.int64)
        for turn in range(_TRIES):
            point = rng.uniform(-1, 1, (1, self.size)) * (0.1, 2.0, 6.0)[turn % 3]
            if not self.drive(centred, evaluate_rows, point, NO_ROWS, 0 * point, logs, statuses):
                counts.append(int(self._kernels.evaluator(controls.SCORES).control[controls.NANS]))
                if not counts[-1]:
                    break
        return min(counts, default=0)

    def _convert(self, positions: Array, values: Array, centred: Flags, is_inverse: bool) -> None:
        self._kernels.evaluator(controls.CONVERTS).control[controls.IS_INVERSE] = is_inverse
        logs, statuses = np.empty(len(values)), np.empty(len(values), np.int64)
        rows = positions, values, NO_ROWS, logs, statuses
        if self.drive(centred, evaluate_rows, *rows, job=controls.CONVERTS):
            for status in set(statuses.tolist()) - {0}:
                self.faults.require_suitable(status)
