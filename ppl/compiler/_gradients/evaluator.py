"""A density's program together with one model's data, and the memory to run its kernels in."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.accumulators import Accumulator
from ppl.checkpointing import Schedule
from ppl.compiler import _abi as abi
from ppl.compiler import _arena as arena
from ppl.compiler._callbacks import Callback
from ppl.compiler._compiled import scorer_of
from ppl.compiler._gradients import boxes, controls
from ppl.compiler._gradients.differences import DifferencingHost
from ppl.compiler._gradients.program import DensityProgram, KernelPlan
from ppl.compiler._gradients.snapshots import Snapshots
from ppl.compiler._heap.host import Call, Unforeseen
from ppl.compiler._heap.serving import Arena
from ppl.compiler._item_store import Supplies
from ppl.compiler._names import Pattern
from ppl.compiler._refusals import Refusal
from ppl.compiler._staging.plans import CompilePlan, Density
from ppl.compiler._translation import Translator
from ppl.modeling import CommonState, ItemType, Model
from ppl.numerics import (
    Array,
    Ints,
    address_of,
    aligned_empty,
    aligned_zeros,
    clear_cells,
    intrinsics,
    kernel,
    thread_budget,
)

# The cells of a tape, of the boxes, and of a run's arrays with their adjoints.
MOST_CELLS = 2**29
_FIRST_ROOM, _GROWTH = 2**13, 8
# The cells of an evaluator's `areas`: the kernel's address, and then its arguments.
KERNEL, WORK, TAPE, INPUTS, CONTROL = range(5)
NO_ROWS = np.empty((0, 0))


class CompiledDensity:
    """Threads share it. Raises `Refusal`."""

    def __init__(
        self,
        model: Model[Any],
        plugins: list[Accumulator],
        common: CommonState,
        density: Density,
        item_type: ItemType | None = None,
    ) -> None:
        plan = CompilePlan(item_type=item_type, density=density, specialises=True)
        self._translator = Translator(model._on_its_own(), scorer_of(plugins), common, plan)
        self.supplies, self._lock = Supplies(item_type), threading.Lock()
        self._load(is_new=False)

    def renew(self, outdated: DensityProgram) -> None:
        """After `Unforeseen`."""
        with self._lock:
            if self.program is outdated:
                self._load(is_new=True)

    @property
    def program(self) -> DensityProgram:
        return self.loaded[0]

    def _load(self, is_new: bool) -> None:
        program, _, known = self._translator.program(is_new)
        host = program.heap and DifferencingHost(program.heap, known)
        self.loaded: tuple[DensityProgram, list[Any], DifferencingHost | None] = (
            program,
            known,
            host,
        )


class Evaluator:
    """One kernel, with its memory. It serves one thread at a time."""

    def __init__(
        self, density: CompiledDensity, plan: KernelPlan, schedule: Schedule | None = None
    ) -> None:
        self._density, self._plan, self._schedule = density, plan, schedule
        self.control: Ints = np.zeros(controls.CELLS, np.int64)
        self.floats: Array = self.control.view(np.float64)
        self._areas = np.zeros(5, np.int64)
        # The families of location-scale draws that are not here are centred.
        self.centred: dict[Pattern, bool] = {}
        # The calls whose slopes took differences in the last `drive`, with what to tell the user.
        self.differenced: dict[Call, str] = {}
        self._loops: list[Snapshots] = []
        self._callback = Callback(self._serve)
        self.control[controls.CALLBACK] = self._callback.address
        self._areas[CONTROL] = address_of(self.control)
        self._new_tape(_FIRST_ROOM)
        self._new_boxes(_FIRST_ROOM)
        self._load()

    def drive(self, driver: Callable[..., int], *arguments: Any) -> int:
        """`driver(areas, *arguments)` calls `evaluate`, and gives a status. Raises `Refusal`.

        It is called again if it ran short of room, so it must change nothing that it reads.
        """
        while True:
            try:
                status = self._call(driver, arguments)
            except Unforeseen:
                self._density.renew(self.program)
                self._load()
                continue
            if status != controls.NO_ROOM:
                return status
            self._grow()

    def _call(self, driver: Callable[..., int], arguments: tuple[Any, ...]) -> int:
        if self.program is not self._density.program:
            self._load()
        self._flags[:] = [self.centred.get(own, True) for own in self.program.sites.families]
        answers, items = self._density.supplies()
        if items[0]:
            self.control[abi.ITEMS : abi.IS_FINISHED + 1] = items
        memory = self.host and Arena.borrow(self.host)
        self.differenced = {}
        if self.host and memory:
            caller = self.host.caller
            caller.table, caller.wants_slopes = self._boxes, self._plan.has_gradient
            caller.differenced = self.differenced
            self.control[abi.ARENA] = memory.begin(answers)
        status = controls.STOPPED
        try:
            status = driver(self._areas, *arguments)
        finally:
            error, self._loops = self._callback.take_error(), []
            is_cut = status == controls.NO_ROOM and self._plan.is_scheduled
            if is_cut or status == controls.STOPPED:
                self._work.fill(0)  # It may have stopped on the way back, with adjoints left.
        if memory:
            memory.end(arena.WITHIN_STEP)
            memory.give_back()
        if error:
            raise error
        return status

    def _load(self) -> None:
        self.program, self.known, self.host = self._density.loaded
        self.kernel = own = self.program.kernel(self._plan, self.known)
        if own.cells > MOST_CELLS:
            raise Refusal(f"a run's arrays have over {MOST_CELLS // 2:,} elements", None)
        self._work, self._inputs = aligned_zeros(own.cells), np.zeros(len(own.inputs), np.int64)
        for at, var in enumerate(own.inputs):
            cells = self._inputs.view(np.float64) if var.kind is float else self._inputs
            cells[at] = self.known[var.source]  # type: ignore[index]
        self._areas[[KERNEL, WORK, INPUTS]] = (
            own.address,
            *map(address_of, (self._work, self._inputs)),
        )
        self._flags = np.ones(len(self.program.sites.families), np.int64)
        self.control[[controls.WORK, controls.CENTRED]] = [
            *map(address_of, (self._work, self._flags))
        ]

    def _grow(self) -> None:
        is_of_boxes = self._boxes[boxes.USED] > self._boxes[boxes.ROOM]
        if (size := len(self._boxes if is_of_boxes else self.tape)) >= MOST_CELLS:
            raise MemoryError(
                f"the gradient's record of one run takes over {MOST_CELLS * 8 >> 30} GB; for a "
                "long loop, pass schedule=BinomialSchedule(snapshots) from ppl.checkpointing"
            )
        (self._new_boxes if is_of_boxes else self._new_tape)(min(size * _GROWTH, MOST_CELLS))

    def _new_tape(self, size: int) -> None:
        self.tape = aligned_empty(size)
        self._areas[TAPE], self.control[controls.TAPE_ROOM] = address_of(self.tape), size

    def _new_boxes(self, size: int) -> None:
        self._boxes: Ints = np.empty(size, np.int64)
        self._boxes[: boxes.FIRST] = boxes.FIRST, size, 0
        self.control[controls.BOXES] = address_of(self._boxes)

    def _serve(self, request: int, number: int) -> int:
        thread_budget.check()
        if request == controls.BEGIN_LOOP:
            assert self._schedule is not None
            parts = [self._work[span] for span in self.kernel.states[number]]
            self._loops.append(Snapshots(self._schedule, parts))
        elif request == controls.OFFER:
            self._loops[-1].offer()
        elif request == controls.NEXT:
            if (move := self._loops[-1].next_move()) == controls.FINISH:
                self._loops.pop()
            return move
        return 1


@kernel(is_linked=True)
def evaluate(areas: Ints, position: int, gradient: int) -> int:
    """The status. The arguments are addresses; that of the gradient is 0 if there is none."""
    control = intrinsics.ints_at(areas[CONTROL])
    table = intrinsics.ints_at(control[controls.BOXES])
    control[controls.POSITION], control[controls.GRADIENT] = position, gradient
    table[boxes.USED] = boxes.FIRST
    clear_cells(gradient, control[controls.SIZE] if gradient else 0)
    given = areas[WORK], areas[TAPE], areas[INPUTS], areas[CONTROL]
    status = intrinsics.call_for_int(areas[KERNEL], given)
    return controls.NO_ROOM if table[boxes.USED] > table[boxes.ROOM] else status


def log_density_in(areas: Ints) -> float:
    """For a kernel, after `evaluate`."""
    return float(intrinsics.floats_at(areas[CONTROL])[controls.LOG_DENSITY])


@kernel(releases_gil=True)
def evaluate_rows(
    areas: Ints, positions: Array, values: Array, gradients: Array, logs: Array, statuses: Ints
) -> int:
    """Each matrix has a row for each run, or is `NO_ROWS`. Gives `abi.FAULT` if any run fails."""
    result = abi.DONE
    control, width = intrinsics.ints_at(areas[CONTROL]), 8 * positions.shape[1]
    for row in range(len(statuses)):
        control[controls.VALUES] = address_of(values) + 8 * row * values.shape[1]
        gradient = address_of(gradients) + row * width if len(gradients) else 0
        statuses[row] = status = evaluate(areas, address_of(positions) + row * width, gradient)
        logs[row] = log_density_in(areas)
        if status == controls.NO_ROOM or status == controls.STOPPED:
            return status
        if status or not abs(logs[row]) < math.inf:
            result = abi.FAULT
    return result
