"""Runs the passes over a staged model, down to the source of its kernel."""

import functools
from dataclasses import dataclass

from ppl.compiler import _abi as abi
from ppl.compiler._backend.generate import generate
from ppl.compiler._backend.machine_code import Kernel, kernel_for
from ppl.compiler._backend.storage import Storage, assign_storage
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.jumps import simplify_jumps
from ppl.compiler._ir.liveness import remove_dead_code
from ppl.compiler._ir.nesting import nest_expressions
from ppl.compiler._ir.particle_loops import group_into_particle_loops
from ppl.compiler._ir.printing import Namer, show
from ppl.compiler._ir.steps import FINISHED, split_into_steps
from ppl.compiler._ir.variation import Variation
from ppl.compiler._row_layouts import Constant
from ppl.compiler._staging.draws import SLOT
from ppl.compiler._staging.exports import Question
from ppl.compiler._staging.interpreter import Interpreter
from ppl.compiler._staging.sites import LANE, Tallies, TracedSite
from ppl.compiler._staging.stage import MOST_STATEMENTS, TOO_LARGE, Place, Refusal
from ppl.compiler._value_layouts import StateLayout
from ppl.syntax import StageLog


@dataclass(eq=False)
class CompiledProgram:
    """It holds none of the data."""

    source: str
    storage: Storage
    tallies: Tallies
    # The variable that says where a particle is, and the variables that are live at each place.
    place: ir.Var
    live: dict[int, frozenset[ir.Var]]
    counters: set[ir.Var]
    sites: list[TracedSite]
    questions: list[Question]
    faults: dict[int, tuple[str, Place | None]]
    # For each observation in the source, the lengths of the loops around it.
    steps: list[tuple[Constant, ...]]
    has_corrections: bool
    # For a model with a stream, the position after the last item that a particle has read.
    items_read: ir.Var | None
    # For a program with no history.
    present: StateLayout | None
    log: StageLog

    @functools.cached_property
    def has_distinct_names(self) -> bool:
        """Whether it is certain that no run uses a name twice."""
        patterns = [site.pattern for site in self.sites if site.pattern]
        is_counted = all(site.is_counted for site in self.sites if site.pattern)
        has_fields = any(pattern.fields for pattern in patterns)
        return is_counted and not has_fields and len(set(patterns)) == len(patterns)

    @functools.cached_property
    def kernel(self) -> Kernel:
        try:
            return kernel_for(self.source, self.log)
        except Exception as error:
            raise Refusal(self.log.report(error), None) from error


def finish(interpreter: Interpreter, log: StageLog) -> CompiledProgram:
    stage, sites, tallies = interpreter.stage, interpreter.sites, interpreter.sites.tallies
    fixed_rows = {SLOT: abi.SLOT, tallies.likelihood: abi.LIKELIHOOD}
    fixed_rows |= {tallies.correction: abi.CORRECTION, tallies.prior: abi.PRIOR}
    of_one_step = [tallies.nans, *[tallies.signature] * stage.plan.takes_offers]
    anchors, memory = set(ir.walk(*stage.body)), sites.memory
    latest = [site for anchor, site in memory.latest.items() if anchor in anchors] if memory else []
    # The state that is kept whether or not the model reads it again.
    own = [tallies.health, tallies.missing, tallies.scored, *of_one_step]
    own += [stage.items_read] * (stage.plan.item_form is not None)
    own += memory.variables(latest) if memory else []
    body = simplify_jumps([*stage.body, *tallies.closing()])
    across = remove_dead_code(body, [*own, *fixed_rows])
    lowered = show(body)  # Now, since later passes edit the statements.
    log.done("lowered.txt", lambda: lowered)
    if sum(1 for _ in ir.walk(*body)) > MOST_STATEMENTS:
        raise Refusal(TOO_LARGE, None)

    place = ir.Var(int, "place")
    step, places = split_into_steps(body, place)
    live = {
        number: frozenset(v for v in across[node] if v.source is None) - {LANE, *fixed_rows, *own}
        for node, number in places.items()
    }
    if memory:
        memory.require_names({node: live[number] for node, number in places.items()})
    body = [*(ir.move(tally, 0) for tally in of_one_step), step]
    variation = Variation(body, [LANE, tallies.health, *fixed_rows])
    stage.sharing.check_questions(variation.variables)
    diverges = place in variation.variables
    if diverges:  # A fault then leaves the step from wherever it is met.
        ending = ir.Assign((place,), "{0} if {1} < 2 else {2}", (place, tallies.health, FINISHED))
        variation.statements.update(closing := [*tallies.closing(), ending])
        body += closing
    body = group_into_particle_loops(body, variation, tallies.health)
    state = [place, *own, *(v for v in ir.variables(*body) if any(v in s for s in live.values()))]
    nest_expressions(body, state)
    storage = assign_storage(body, variation.variables, state, fixed_rows, diverges)
    log.done("types.txt", functools.partial(_types, storage, body))
    source = generate(body, storage, tallies.health)
    log.done("generated.py", lambda: source)
    _require_shallow(source)
    return CompiledProgram(
        source,
        storage,
        tallies,
        place,
        live,
        sites.counters,
        [site for anchor, site in sites.traced.items() if anchor in anchors],
        sites.questions,
        {number: fault for fault, number in stage.faults.items()},
        [turns for node, turns in sites.steps.items() if node in places],
        sites.has_corrections,
        None if stage.plan.item_form is None else stage.items_read,
        memory.present(places, latest) if memory else None,
        log,
    )


def _require_shallow(source: str) -> None:
    """Python limits how deeply blocks nest, and the source must be valid Python."""
    try:
        compile(source, "", "exec")
    except SyntaxError as error:
        if "too many" not in error.msg:
            raise
        raise RecursionError from None


def _types(storage: Storage, body: ir.Body) -> str:
    name, lines = Namer(), []
    for var in dict.fromkeys([*storage.state, *ir.variables(*body)]):
        kind = var.kind.__name__ + ("" if var.size is None else " array")
        owner = "per particle" if var in storage.varying else "shared"
        role = ", state" if var in storage.state else ", input" * (var.source is not None)
        if var.name or role:
            lines.append(f"{name(var)}: {kind}, {owner}{role}\n")
    return "".join(lines)
