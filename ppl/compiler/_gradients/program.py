"""Runs the passes over a staged model, down to the kernels of its log density."""

import functools
import math
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ppl.compiler._backend.machine_code import kernel_for
from ppl.compiler._gradients import controls, nodes, operations
from ppl.compiler._gradients.boxing import box_floats
from ppl.compiler._gradients.checkpoints import STRETCH, Checkpoints
from ppl.compiler._gradients.derivatives import lacks_derivative
from ppl.compiler._gradients.folding import LARGEST_LITERAL
from ppl.compiler._gradients.nodes import op_of, operands_of
from ppl.compiler._gradients.placement import placed
from ppl.compiler._gradients.pruning import pruned, without_copies
from ppl.compiler._gradients.reversal import differentiated
from ppl.compiler._gradients.simplification import simplified
from ppl.compiler._gradients.structure import without_jumps
from ppl.compiler._gradients.ties import with_ties_counted
from ppl.compiler._gradients.vectors import vectorised
from ppl.compiler._heap.host import HeapPlan
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.collection import add_collections, lower_collections
from ppl.compiler._ir.jumps import simplify_jumps
from ppl.compiler._ir.liveness import remove_dead_code
from ppl.compiler._ir.printing import show
from ppl.compiler._ir.recursions import lower_recursions
from ppl.compiler._ir.variation import Variation
from ppl.compiler._program import heap_plan, require_room_for
from ppl.compiler._purposes.density import DensitySites, lower_to_density
from ppl.compiler._refusals import Location, Refusal
from ppl.compiler._staging.stage import HEAPS_ARE_FULL, Stage
from ppl.compiler._trial import try_out
from ppl.syntax import StageLog

_MOST_KERNELS = 32
_lock = threading.RLock()


class KernelPlan(NamedTuple):
    options: frozenset[ir.Var]
    has_gradient: bool = False
    is_scheduled: bool = False
    counts_ties: bool = False


class DensityKernel(NamedTuple):
    address: int
    inputs: list[ir.Var]
    # The size of its work area, and the parts of that which are the state of each scheduled loop.
    cells: int
    states: list[list[slice]]
    # Whether a long loop could not be scheduled.
    falls_short: bool
    # In statements.
    work: int


@dataclass(eq=False)
class DensityProgram:
    """It holds none of the data. Each kernel is for data of one size."""

    body: ir.Body
    sites: DensitySites
    heap: HeapPlan | None
    has_lasting_heap: bool
    faults: dict[int, tuple[str, Location | None]]
    specials: dict[ir.Atom, str]
    # What depends on the position.
    variation: Variation
    log: StageLog
    _kernels: dict[Hashable, DensityKernel] = field(default_factory=dict)

    @functools.cached_property
    def has_fixed_sites(self) -> bool:
        """Whether it is certain that all runs have the same."""
        return self.variation.statements.isdisjoint(self.sites.listing)

    def kernel(self, plan: KernelPlan, known: Sequence[Any]) -> DensityKernel:
        """Raises `Refusal`."""
        literals = self._literals(known)
        with _lock:
            if (key := (plan, *literals.items())) not in self._kernels:
                if len(self._kernels) == _MOST_KERNELS:
                    del self._kernels[next(iter(self._kernels))]
                try:
                    self._kernels[key] = self._compiled(plan, literals)
                except Refusal:
                    raise
                except Exception as error:
                    raise Refusal(self.log.report(error), None) from error
            return self._kernels[key]

    @functools.cached_property
    def _inputs(self) -> dict[ir.Var, bool]:
        """Each with whether it is the size of an array or of a loop."""
        loops = ir.find(ir.Loop, *self.body)
        mentioned = ir.variables(*self.body, *(loop.shortcut for loop in loops if loop.shortcut))
        sizes = [var.size for var in mentioned] + [loop.length for loop in loops]
        found = dict.fromkeys(mentioned, False) | dict.fromkeys(sizes, True)
        return {
            v: own for v, own in found.items() if isinstance(v, ir.Var) and v.source is not None
        }

    def _literals(self, known: Sequence[Any]) -> dict[ir.Var, ir.Atom]:
        """Sizes, strides, flags and the bounds of supports, which decide the shape of the code."""
        literals = {}
        for var, is_size in self._inputs.items():
            value = var.kind(known[var.source or 0])
            if (
                abs(value) in (0, math.inf)
                if var.kind is float
                else abs(value) < LARGEST_LITERAL or is_size
            ):
                literals[var] = value
        return literals

    def _compiled(self, plan: KernelPlan, literals: dict[ir.Var, ir.Atom]) -> DensityKernel:
        def size_of(array: ir.Var) -> int:
            return max(int(literals.get(array.size, array.size)), 0)  # type: ignore[arg-type]

        is_plain_list = controls.LISTS_SITES in plan.options and self.lists_without_position
        dropped = self.variation.statements if is_plain_list else ()
        body = simplified(without_jumps(self.body, plan.options, dropped), literals)
        if plan.counts_ties:
            body = simplified(with_ties_counted(body), literals)
        body = vectorised(
            pruned(without_copies(body)), STRETCH // 8 if plan.is_scheduled else math.inf
        )
        checkpoints, work = Checkpoints(size_of, self.has_lasting_heap), nodes.work_in(body)
        if plan.has_gradient:
            _require_derivatives(body, self.specials)
            body = differentiated(body, self.specials, checkpoints if plan.is_scheduled else None)
        body, inputs, spans, cells = placed(pruned(nodes.rebuilt(body, _without_slope)), size_of)
        source = show(body)
        self.log.done("generated.txt", lambda: source)
        states = [[spans[own] for own in state if own in spans] for state in checkpoints.states]
        address = kernel_for(body, source, self.log, "density")
        return DensityKernel(address, inputs, cells, states, checkpoints.falls_short, work)

    @property
    def lists_without_position(self) -> bool:
        return self.has_fixed_sites and not self.heap


def density_program(stage: Stage, log: StageLog, settle: Any) -> DensityProgram:
    """`settle()` raises if staging must start again. Raises `NeedsHeap` and `Long` too."""
    stage.body, has_heap = simplify_jumps(stage.body), stage.plan.has_heap
    sites = lower_to_density(stage)
    stage.sharing.check_writes()
    settle()
    body = simplify_jumps(stage.body)
    for node, call in stage.python_calls.items():  # One for a record alone needs no differences.
        node.is_pure |= bool(call.description) and ir.has_answer(node)  # type: ignore[attr-defined]
    if has_heap:
        add_collections(body)
    across = remove_dead_code(body, [*sites.tallies, controls.POSITION_ARRAY])
    log.done("lowered.txt", lambda: show(body))
    require_room_for(stage, body)
    seeds = [controls.POSITION_ARRAY, *[ir.ARENA] * has_heap]
    stack_cells = lower_recursions(body, across, seeds, has_heap)
    if has_heap:
        fault = stage.fault_number(HEAPS_ARE_FULL, None)
        lower_collections(body, across, fault, is_compared=False)
    if heap := heap_plan(stage, body, stack_cells):
        try_out(body, heap, stage.precomputation.values, 0)
    for kind in stage.plan.pickled:
        reason = f"it makes each {kind.__name__} from the last, which hides it from the gradient"
        raise Refusal(f"{reason}; carry numbers from one to the next", None, is_final=True)
    variation = Variation(body, seeds)
    stage.sharing.check_questions(variation.variables)
    sites.count_only(body, box_floats(body, has_heap))
    faults = {number: fault for fault, number in stage.faults.items()}
    return DensityProgram(body, sites, heap, has_heap, faults, stage.specials, variation, log)


def _require_derivatives(body: ir.Body, specials: dict[ir.Atom, str]) -> None:
    for node in ir.find(ir.Assign, *body):
        if isinstance(value := node.value, ir.Apply) and lacks_derivative(value):
            name = specials[operands_of(value)[0]] if value.op is ops.SPECIAL else value.op.name
            raise Refusal(f"it calls `{name}`, which has no derivative here", None, is_final=True)


def _without_slope(node: ir.Statement) -> ir.Body:
    if isinstance(node, ir.Assign) and op_of(node) is operations.WITH_SLOPE:
        return [ir.Assign(node.target, operands_of(node)[0])]
    return [node]
