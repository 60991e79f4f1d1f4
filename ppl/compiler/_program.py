"""Runs the passes over a staged model, down to the statements of its kernel."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from ppl.compiler import _abi as abi
from ppl.compiler._backend.generate import generate
from ppl.compiler._backend.machine_code import kernel_for
from ppl.compiler._backend.storage import Storage, assign_storage
from ppl.compiler._heap.host import HeapPlan
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.block_calls import call_on_blocks
from ppl.compiler._ir.collection import add_collections, lower_collections
from ppl.compiler._ir.jumps import simplify_jumps
from ppl.compiler._ir.liveness import Live, remove_dead_code
from ppl.compiler._ir.nesting import nest_expressions
from ppl.compiler._ir.particle_loops import group_into_particle_loops
from ppl.compiler._ir.printing import Namer, show
from ppl.compiler._ir.recursions import lower_recursions
from ppl.compiler._ir.sites import ObserveSite, SampleSite
from ppl.compiler._ir.steps import FINISHED, split_into_steps
from ppl.compiler._ir.variation import Variation
from ppl.compiler._ir.work import Work, work_in
from ppl.compiler._purposes.history import NamedState, keep_latest
from ppl.compiler._purposes.offers import take_offers
from ppl.compiler._purposes.parameters import ParameterSites, take_parameters
from ppl.compiler._purposes.positions import note_positions
from ppl.compiler._purposes.tracing import TracedSite, lengths_around, trace_sites
from ppl.compiler._purposes.weights import Tallies, weigh_sites
from ppl.compiler._refusals import Location, Refusal
from ppl.compiler._row_layouts import Constant
from ppl.compiler._staging.draws import SLOT
from ppl.compiler._staging.slots import constant
from ppl.compiler._staging.stage import (
    HEAPS_ARE_FULL,
    MOST_STATEMENTS,
    SOLVER_FAILS,
    TOO_LARGE,
    Long,
    Stage,
)
from ppl.compiler._standins.values import Scalar
from ppl.compiler._value_layouts import StateLayout
from ppl.modeling import Points
from ppl.syntax import StageLog


@dataclass(eq=False)
class CompiledProgram:
    """It holds none of the data."""

    # The kernel's statements, and their text.
    body: ir.Body
    source: str
    storage: Storage
    tallies: Tallies
    # The variable that says where a particle is, and the variables that are live at each place.
    place: ir.Var
    live: dict[int, frozenset[ir.Var]]
    counters: set[ir.Var]
    sites: list[TracedSite]
    # None if it uses no arena.
    heap: HeapPlan | None
    # The variable for a particle's heap between steps, if it has one.
    segment: ir.Var | None
    # Whether its state may refer to a heap, or to what Python keeps, and so suits no other process.
    has_references: bool
    # Whether it goes through a set of strings, whose order depends on the process.
    follows_hashes: bool
    faults: dict[int, tuple[str, Location | None]]
    # For each observation in the source that ends a step, the lengths of the loops around it.
    steps: list[tuple[Constant, ...]]
    work: Work
    has_corrections: bool
    # For a model with a stream, the position after the last item that a particle has read.
    items_read: ir.Var | None
    # For a program with no history.
    present: StateLayout | None
    parameters: ParameterSites | None
    merges_steps: bool
    log: StageLog

    @functools.cached_property
    def has_distinct_names(self) -> bool:
        """Whether it is certain that no run uses a name twice."""
        patterns = [site.pattern for site in self.sites if site.pattern and site.pattern.is_named]
        is_counted = all(site.is_counted for site in self.sites if site.pattern in patterns)
        has_fields = any(pattern.fields for pattern in patterns)
        return is_counted and not has_fields and len(set(patterns)) == len(patterns)

    @functools.cached_property
    def kernel(self) -> int:
        """The address of its machine code."""
        try:
            return kernel_for(self.body, self.source, self.log)
        except Exception as error:
            raise Refusal(self.log.report(error), None) from error


class LoweredSites(NamedTuple):
    tallies: Tallies
    traced: list[TracedSite]
    observations: list[ObserveSite]
    has_corrections: bool
    named: NamedState | None
    # The tallies that start anew in each step.
    of_one_step: list[ir.Var]
    parameters: ParameterSites | None = None


def lower_sites(stage: Stage, log: StageLog) -> LoweredSites:
    """Run the passes for the purposes that the plan asks for."""
    stage.body = simplify_jumps(stage.body)
    _dump(log, "staged.txt", stage.body)
    observations = ir.find(ObserveSite, *stage.body)
    has_proposals = any(site.log_ratio is not None for site in ir.find(SampleSite, *stage.body))
    if plan := stage.plan.parameters:
        parameters = take_parameters(stage, plan, tallies := Tallies(forgives=True))
        weigh_sites(stage.body, tallies)
        return LoweredSites(tallies, [], observations, True, None, [tallies.signature], parameters)
    tallies = Tallies(stage.plan.points is Points.DRAWN, stage.faults.get(SOLVER_FAILS))
    of_one_step, traced = [tallies.nans, *note_positions(stage, tallies)], trace_sites(stage)
    if stage.plan.takes_offers:
        of_one_step.append(tallies.signature)
        take_offers(stage, tallies, traced)
    named = keep_latest(stage, tallies) if stage.plan.forgets else None
    weigh_sites(stage.body, tallies)
    has_corrections = has_proposals or stage.plan.takes_offers
    return LoweredSites(
        tallies, [*traced.values()], observations, has_corrections, named, of_one_step
    )


class Lowered(NamedTuple):
    """A program of plain statements and suspensions."""

    body: ir.Body
    across: dict[ir.Statement, Live]
    fixed_rows: dict[ir.Var, int]
    # The state that is kept whether or not the model reads it again.
    own: list[ir.Var]
    # The variable for a particle's heap between steps.
    segment: ir.Var | None
    heap: HeapPlan | None


def lower(stage: Stage, sites: LoweredSites, log: StageLog) -> Lowered:
    """Raises `NeedsHeap` and `Long`."""
    tallies, has_heap = sites.tallies, stage.plan.has_heap
    fixed_rows = {SLOT: abi.SLOT, tallies.likelihood: abi.LIKELIHOOD}
    fixed_rows |= {tallies.correction: abi.CORRECTION, tallies.prior: abi.PRIOR}
    own = [tallies.health, tallies.missing, tallies.scored, *sites.of_one_step]
    own += tallies.novelty + [tallies.failed] * bool(tallies.failure)
    own += [stage.items_read] * (stage.plan.item_type is not None)
    own += sites.named.state.lasting_variables() if sites.named else []
    rows = [sites.parameters.row] if sites.parameters and sites.parameters.row else []
    body = simplify_jumps(stage.body)  # Again, for the code that was staged at the sites.
    if sites.parameters and rows:
        sites.parameters.refresh(body, {*own, *fixed_rows})
    own += rows
    if has_heap:
        add_collections(body)
    across = remove_dead_code(body, [*own, *fixed_rows])
    _dump(log, "lowered.txt", body)
    require_room_for(stage, body)
    seeds = [ir.LANE, tallies.health, *rows, *fixed_rows, *[ir.ARENA] * has_heap]
    stack_cells, segment = lower_recursions(body, across, seeds, has_heap), None
    if has_heap:
        fault = stage.fault_number(HEAPS_ARE_FULL, None)
        segment = lower_collections(body, across, fault, stage.plan.takes_offers)
    return Lowered(body, across, fixed_rows, own, segment, heap_plan(stage, body, stack_cells))


def require_room_for(stage: Stage, body: ir.Body) -> None:
    if (size := sum(1 for _ in ir.walk(*body))) > stage.longest and stage.may_shrink:
        raise Long(size)
    # A density holds each draw's map in both directions, of which a kernel keeps one.
    if size > MOST_STATEMENTS * (1 + 2 * bool(stage.plan.has_heap or stage.plan.density)):
        raise Refusal(TOO_LARGE, None, is_final=True)


def heap_plan(stage: Stage, body: ir.Body, stack_cells: int) -> HeapPlan | None:
    if ir.ARENA not in ir.variables(*body):
        return None
    calls = [stage.python_calls[node] for node in ir.walk(*body) if node in stage.python_calls]
    table, objects = stage.tags, constant(stage.learned.objects)
    by_number = {call.number: call for call in calls}
    return HeapPlan(table, table.noted(), dict(table.constants), by_number, objects, stack_cells)


def finish(stage: Stage, sites: LoweredSites, lowered: Lowered, log: StageLog) -> CompiledProgram:
    tallies, named, of_one_step = sites.tallies, sites.named, sites.of_one_step
    body, across, fixed_rows, own, segment, heap = lowered
    if parameters := sites.parameters:
        parameters.drop_trial(body)
    place, live, work = ir.Var(int, "place"), {}, work_in(body)
    step, places = split_into_steps(body, place)
    for node, number in places.items():
        live[number] = frozenset(v for v in across[node] if not v.is_input) - {*fixed_rows, *own}
        if named:
            named.add_place(number, node, live[number])
    opening = parameters.opening() if parameters else []
    body = [*(ops.move(tally, 0) for tally in of_one_step), *opening, step]
    # A thread has one arena, so a particle with a heap takes its whole step before the next starts.
    seeds = [ir.LANE, tallies.health, *fixed_rows, *[place] * bool(segment)]
    variation = Variation(body, seeds)
    stage.sharing.check_questions(variation.variables)
    diverges = place in variation.variables
    if diverges:  # A fault then leaves the step from wherever it is met.
        ending = ir.Assign(place, ops.SELECT(ops.LT(tallies.health, 2), place, FINISHED))
        variation.statements.update(closing := [*tallies.closing(), ending])
        body += closing
    else:
        kept = {place, *own, *fixed_rows, *(var for names in live.values() for var in names)}
        variation = Variation(body, seeds + call_on_blocks(body, variation, tallies.health, kept))
    body = group_into_particle_loops(body, variation, tallies.health)
    state = [place, *own, *(v for v in ir.variables(*body) if any(v in s for s in live.values()))]
    state += [segment] if segment in ir.variables(*body) and segment else []
    nest_expressions(body, state)
    storage = assign_storage(body, variation.variables, state, fixed_rows, diverges)
    log.done("types.txt", functools.partial(_types, storage, body))
    body = generate(body, storage, tallies.health)
    source = _dump(log, "generated.txt", body, Namer(storage.state))
    turns = [turn for site in sites.observations for turn in site.surroundings.turns]
    return CompiledProgram(
        body,
        source,
        storage,
        tallies,
        place,
        live,
        {counter.var for _, counter in turns if isinstance(counter, Scalar)},
        sites.traced,
        heap,
        segment,
        stage.plan.has_heap or stage.learned.has_objects,
        stage.precomputation.follows_hashes,
        {number: fault for fault, number in stage.faults.items()},
        [lengths_around(site) for site in sites.observations if site.suspension in places],
        work,
        sites.has_corrections,
        None if stage.plan.item_type is None else stage.items_read,
        named.state if named else None,
        parameters,
        stage.merges_steps,
        log,
    )


def _dump(log: StageLog, filename: str, body: ir.Body, name: Namer | None = None) -> str:
    text = show(body, name)  # Now, since later passes edit the statements.
    log.done(filename, lambda: text)
    return text


def _types(storage: Storage, body: ir.Body) -> str:
    name, lines = Namer(), []
    for var in dict.fromkeys([*storage.state, *ir.variables(*body)]):
        kind = var.kind.__name__ + ("" if var.size is None else " array")
        owner = "per particle" if var in storage.varying else "shared"
        role = ", state" if var in storage.state else ", input" * var.is_input
        if var.name or role:
            lines.append(f"{name(var)}: {kind}, {owner}{role}\n")
    return "".join(lines)
