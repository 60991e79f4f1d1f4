"""The log density of a model whose sites are fixed and continuous, over their position."""

import contextlib
import math
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ppl.accumulators import UNNAMED
from ppl.checkpointing import Schedule
from ppl.compiler import Refusal, describe, error_for
from ppl.compiler.gradients import (
    NO_SPREAD,
    NOT_CONTINUOUS,
    CompiledDensity,
    Density,
    Evaluator,
    KernelPlan,
    controls,
    evaluate_rows,
)
from ppl.densities._sites import FixedSites
from ppl.engines import Order, Setup, choose_engine
from ppl.errors import CompileError, ModelError, PerformanceWarning, _warn
from ppl.modeling import MOST_NUMBERS, Offer, Offers
from ppl.numerics import Array, Flags, Ints, address_of

_NOTHING = np.empty((0, 0))
# The points at which to look for the sites, and to look for others if they may change.
_MOST_TRIES, _COMPARED = 200, 24
_OTHER_SAMPLERS = (
    "Use TemperedSMC for a static model, and ParticleGibbs, PMMH or SMC2 for one with states"
)
# A value that a conversion has not come to.
_UNWRITTEN = 0x7FFC_0000_0000_0001


class Evaluations(NamedTuple):
    # -inf at a point where the model fails; the gradient is then NaN.
    logs: Array
    gradients: Array
    statuses: Ints


class PositionDensity:
    """Threads share it. Each method takes a flag for each family that can be centred or not."""

    _made = weakref.WeakKeyDictionary[Setup, dict[Any, "PositionDensity"]]()

    def __init__(self, setup: Setup, schedule: Schedule | None, has_rings: bool) -> None:
        self.name, self._schedule = setup.model.__name__, schedule
        self._setup = Setup(setup.model, setup.plugins, 1, setup.plan)
        self._options = {controls.IS_REAL, *[controls.HAS_RINGS] * has_rings}
        self._evaluators, self._lock = threading.local(), threading.RLock()
        # For each fault that only rules a point out, the error that it stands for.
        self.errors: dict[str, Exception] = {}
        self._warned = set[object]()
        with self._compiling():
            plugins, common = self._setup.plugins, self._setup.common
            self._compiled = CompiledDensity(setup.model, plugins, common, Density.OF_POSITION)
            self._find_sites()

    @classmethod
    def for_chains(cls, setup: Setup, schedule: Schedule | None) -> "PositionDensity":
        """One for each engine, here or on a worker."""
        made = cls._made.setdefault(setup, {})
        if schedule not in made:
            made[schedule] = cls(setup, schedule, has_rings=True)
        return made[schedule]

    @property
    def work(self) -> int:
        """Of a gradient, in statements."""
        with self._compiling():
            return 3 * self._scorer().kernel.work

    def evaluate(self, positions: Array, centred: Flags) -> Evaluations:
        """At each row."""
        count = len(positions := np.ascontiguousarray(positions))
        found = Evaluations(np.empty(count), np.empty(positions.shape), np.empty(count, np.int64))
        self.drive(centred, evaluate_rows, positions, _NOTHING, found.gradients, *found[::2])
        if not (math.isfinite(found.logs.sum()) and not found.statuses.any()):
            for row in np.flatnonzero(found.statuses).tolist():
                self.explain(int(found.statuses[row]), positions[row], centred)
            has_failed = (found.statuses != 0) | ~np.isfinite(found.logs)
            found.logs[has_failed], found.gradients[has_failed] = -math.inf, math.nan
        return found

    def drive(self, centred: Flags, driver: Callable[..., int], *arguments: Any) -> int:
        """As `Evaluator.drive`, on the kernel with the gradient."""
        with self._compiling():
            status = self._run(evaluator := self._scorer(), centred, driver, *arguments)
        if evaluator.host or evaluator.kernel.falls_short:
            self._warn_of_costs(evaluator)
        return status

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

    def try_out(self, centred: Flags) -> None:
        """Raise now if a draw never has a density, and compile."""
        points = np.random.default_rng(0).uniform(-1, 1, (3, self.size))
        for point in points:
            if not (status := int(self.evaluate(point[None], centred).statuses[0])):
                return
        if self._compiled.program.faults[status][0].startswith(NO_SPREAD):
            raise self.explain(status, point, centred)

    def harmless_faults(self) -> Flags:
        """For each number, whether that fault is known only to rule a point out."""
        count = len(self._compiled.program.faults)
        return np.array([False, *(self._label(n + 1) in self.errors for n in range(count))])

    def explain(self, status: int, position: Array, centred: Flags) -> Exception:
        """The error that rules the point out. Any that is the model's own fault is raised."""
        with self._lock:
            self._require_suitable(status)
            if (label := self._label(status)) not in self.errors:
                self.errors[label] = self._replayed(status, position, centred)
            return self.errors[label]

    def _replayed(self, status: int, position: Array, centred: Flags) -> Exception:
        problem, location = self._compiled.program.faults[status]
        if problem.startswith(NO_SPREAD):
            name = _shown(problem.removeprefix(NO_SPREAD))
            return ModelError(describe(f"{name} has no spread, and so no density", location))
        values = self.values(position[None], centred)
        offers = Offers(Offer(self.sites.choices(values)))
        runs = choose_engine("tasks", self._setup, 1).run(Order(1, 0, offers))
        is_sound = np.isfinite(values[values.view(np.int64) != _UNWRITTEN]).all()
        if not runs.error and is_sound and abs(runs.log_weight[0] + runs.log_base[0]) < 1e100:
            reason = describe(f"it meets {problem}, which compiled code cannot follow", location)
            raise CompileError(f"{self.name} has no gradient: {reason}")
        return runs.error or ModelError(describe(problem, location))

    def _require_suitable(self, status: int) -> None:
        if status == controls.OTHER_SITES:
            self._refuse("which sites it draws depends on the draws")
        problem, location = self._compiled.program.faults[status]
        if error := error_for(problem, location):
            raise error
        if problem.startswith(NOT_CONTINUOUS):
            self._refuse(f"{_shown(problem.removeprefix(NOT_CONTINUOUS))} is discrete", location)

    def _refuse(self, reason: str, location: Any = None) -> NoReturn:
        need = f"a gradient needs sites that are fixed and continuous, but in {self.name}"
        raise ModelError(describe(f"{need} {reason}. {_OTHER_SAMPLERS}", location))

    def _label(self, status: int) -> str:
        """It outlasts a renewal of the program, as the number does not."""
        return describe(*self._compiled.program.faults[status])

    def _find_sites(self) -> None:
        evaluator, rng = self._evaluator(controls.LISTS_SITES), np.random.default_rng(0)
        room, seen, status = 1024, list[tuple[int, int]](), 0
        for turn in range(_MOST_TRIES):
            while True:
                program = evaluator.program
                is_blind = program.lists_without_position
                position = rng.uniform(-2, 2, (1, 0 if is_blind else room)) / (1 + turn % 3) ** 2
                evaluator.control[controls.SIZE] = MOST_NUMBERS if is_blind else room
                status = self._one_run(evaluator, position)
                if status != controls.NO_ROOM:
                    break
                if (room := 8 * room) > 8 * MOST_NUMBERS:
                    raise ValueError(f"{self.name} draws over {MOST_NUMBERS:,} numbers in one run")
            if status:
                self._require_suitable(status)
            else:
                seen.append(
                    own := (
                        int(evaluator.control[controls.SIZE]),
                        int(evaluator.control[controls.SIGNATURE]),
                    )
                )
                if own != seen[0]:
                    self._require_suitable(controls.OTHER_SITES)
                if len(seen) == 1:
                    self._note_sites(evaluator)
            if is_blind or len(seen) == (1 if evaluator.program.has_fixed_sites else _COMPARED):
                break
        if not seen:
            error = choose_engine("tasks", self._setup, 1).run(Order(1, 0, Offers())).error
            raise error or ModelError(
                f"{self.name} fails at every point that was tried: {self._label(status)}"
            )
        self.size, self._signature = seen[0]

    def _one_run(self, evaluator: Evaluator, position: Array) -> int:
        statuses, flags = (
            np.zeros(1, np.int64),
            np.ones(1024 + len(evaluator.program.sites.families), np.int64),
        )
        evaluator.control[controls.CENTRED] = address_of(flags)
        evaluator.drive(evaluate_rows, position, _NOTHING, _NOTHING, np.empty(1), statuses)
        return int(statuses[0])

    def _note_sites(self, evaluator: Evaluator) -> None:
        program, used = evaluator.program, evaluator.control[controls.TAPE_USED]
        rows = evaluator.tape[:used].view(np.int64).reshape(-1, program.sites.row_width)
        self.sites = FixedSites(rows, program.sites.sites, evaluator.known)
        self._patterns, varying = list(program.sites.families), program.variation.variables
        # For each family, whether its location or its scale depends on other draws.
        self.is_nested = np.array(
            [not varying.isdisjoint(own) for own in program.sites.families.values()], np.bool_
        )
        self.families = [_shown(pattern.template) for pattern in self._patterns]

    def _convert(self, positions: Array, values: Array, centred: Flags, is_inverse: bool) -> None:
        with self._compiling():
            evaluator = self._evaluator(controls.CONVERTS, *self._checks())
            evaluator.control[controls.IS_INVERSE], count = is_inverse, len(values)
            statuses = np.empty(count, np.int64)
            self._run(
                evaluator,
                centred,
                evaluate_rows,
                positions,
                values,
                _NOTHING,
                np.empty(count),
                statuses,
            )
        for status in set(statuses.tolist()) - {0}:
            self._require_suitable(status)

    def _run(self, evaluator: Evaluator, centred: Flags, *call: Any) -> int:
        flags = centred.astype(np.int64)
        if (families := evaluator.program.sites.families).keys() != {*self._patterns}:
            own = dict(zip(self._patterns, flags.tolist(), strict=True))
            flags = np.array([own.get(pattern, 1) for pattern in families], np.int64)
        cells = address_of(flags), self.size, self._signature
        evaluator.control[[controls.CENTRED, controls.SIZE, controls.SIGNATURE]] = cells
        return evaluator.drive(*call)

    def _scorer(self) -> Evaluator:
        return self._evaluator(controls.SCORES, *self._checks())

    def _checks(self) -> list[Any]:
        program = self._compiled.program
        return [] if program.lists_without_position else [controls.CHECKS_SITES]

    def _evaluator(self, *options: Any) -> Evaluator:
        if (made := vars(self._evaluators).get(options)) is None:  # type: ignore[call-overload]
            scores = controls.SCORES in options
            plan = KernelPlan(
                frozenset([*self._options, *options]), scores, scores and bool(self._schedule)
            )
            vars(self._evaluators)[options] = made = Evaluator(self._compiled, plan, self._schedule)  # type: ignore[index]
        return made  # type: ignore[no-any-return]

    def _warn_of_costs(self, evaluator: Evaluator) -> None:
        for call, count in list(evaluator.host.differenced.items()) if evaluator.host else ():
            if (key := (call.description, call.location)) not in self._warned:
                self._warned.add(key)
                cost = (
                    f"{call.description or 'a call'} runs in Python, so the gradient of {self.name} "
                    f"takes finite differences of it: {2 * count:,} more calls each time"
                )
                _warn(describe(cost, call.location), PerformanceWarning)
        if evaluator.kernel.falls_short and "schedule" not in self._warned:
            self._warned.add("schedule")
            _warn(
                f"the schedule does not bound the memory of a loop in {self.name} that has lists "
                "or objects that change, a recursion, or a call into Python on the draws",
                PerformanceWarning,
            )

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            raise CompileError(
                f"{self.name} has no gradient, since it does not compile: "
                f"{describe(refusal.reason, refusal.location)}\n  {_OTHER_SAMPLERS}."
            ) from refusal.__cause__


def _shown(template: str) -> str:
    return "a draw with no name" if template == UNNAMED else f'"{template}"'
