"""Takes a model through every stage, and remembers the result for data of the same types."""

import dataclasses
import functools
import inspect
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ppl.compiler import _abi as abi
from ppl.compiler import _library  # noqa: F401 (it registers)
from ppl.compiler._backend.generate import generate
from ppl.compiler._backend.machine_code import Kernel, kernel_for
from ppl.compiler._backend.storage import Storage, assign_storage
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.jumps import simplify_jumps
from ppl.compiler._ir.liveness import remove_dead_code
from ppl.compiler._ir.nesting import nest_expressions
from ppl.compiler._ir.printing import Names, show
from ppl.compiler._ir.steps import FINISHED, split_into_steps
from ppl.compiler._ir.sweeps import group_into_sweeps
from ppl.compiler._ir.variation import Variation
from ppl.compiler._outlines import Constant
from ppl.compiler._staging.draws import SLOT
from ppl.compiler._staging.exports import Question
from ppl.compiler._staging.interpreter import Interpreter
from ppl.compiler._staging.sites import LANE, Tallies, TracedSite
from ppl.compiler._staging.stage import MOST_STATEMENTS, Place, Plan, Refusal, Sharing, Stage
from ppl.compiler._staging.tape import Tape
from ppl.syntax import StageLog

_MOST_REMEMBERED = 256


@dataclass(eq=False)
class Program:
    """It holds none of the data."""

    tape: Tape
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
    has_proposals: bool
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


_remembered: dict[Any, list[Program]] = {}
_lock = threading.Lock()


def program_for(model: Any, plugin: Any, ledger: Any) -> tuple[Program, list[Any]]:
    """The program, and the values on its tape. Raises `Refusal`."""
    roots, log = (model, plugin, ledger), StageLog(model.__name__)
    key = getattr(model._function, "__code__", None), type(plugin)
    for program in () if log.is_dumping else _remembered.get(key, ()):
        if (values := program.tape.replay(roots)) is not None:
            log.done("reuse.txt", lambda: "an earlier translation fits")
            return program, values
    try:
        log.done("source.py", functools.partial(_source_of, model._function))
        program = _finish(_lower(roots, log), log)
        values = program.tape.replay(roots)
    except RecursionError:
        raise Refusal("it is nested too deeply; split it into simpler loops", None) from None
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(log.report(error), None) from error
    if values is None:
        raise Refusal(
            "what it reads from outside changes each time; pass that as an argument", None
        )
    with _lock:
        _remembered[key] = [program, *_remembered.pop(key, ())][:8]
        if len(_remembered) > _MOST_REMEMBERED:
            del _remembered[next(iter(_remembered))]
    return program, values


def _lower(roots: Sequence[Any], log: StageLog, plan: Plan | None = None) -> Interpreter:
    plan = plan or Plan()
    interpreter = Interpreter(Stage(Tape(roots), plan))
    try:
        interpreter.run()
        origins = _check_sharing(interpreter.stage.sharing)
    except Refusal:
        origins = interpreter.stage.sharing.written_origins
        if origins <= plan.written_origins:
            if plan.specialises:
                raise
            return _lower(roots, log, dataclasses.replace(plan, specialises=True))
    if origins <= plan.written_origins:
        return interpreter
    return _lower(
        roots, log, dataclasses.replace(plan, written_origins=plan.written_origins | origins)
    )


def _check_sharing(sharing: Sharing) -> set[Any]:
    """Follow each write back through the copies. Gives the origins of known arrays there."""
    origins = set(sharing.written_origins)
    for written, place in sharing.writes.items():
        reached = [written]
        for storage in reached:
            sources = sharing.sources[storage]
            if storage in sharing.aliased:
                raise Refusal(
                    "it writes to an array that may have a second name; give each a `.copy()`",
                    place,
                )
            if storage in sharing.vague:
                raise Refusal(
                    "it writes to an array that may hold ints or floats; give it a `dtype`", place
                )
            if any(source.storage is None and not source.origins for source in sources):
                raise Refusal(
                    "it writes to an array that is not its own; copy the array first", place
                )
            origins.update(*(source.origins for source in sources))
            reached += {source.storage for source in sources if source.storage} - set(reached)
    return origins


def _finish(interpreter: Interpreter, log: StageLog) -> Program:
    stage, sites, tallies = interpreter.stage, interpreter.sites, interpreter.sites.tallies
    stage.tape.seal()
    fixed_rows = {SLOT: abi.SLOT, tallies.likelihood: abi.LIKELIHOOD}
    fixed_rows |= {tallies.correction: abi.CORRECTION, tallies.prior: abi.PRIOR}
    own = [tallies.health, tallies.missing, tallies.scored, tallies.nans]
    anchors = set(ir.walk(*stage.body))
    body = simplify_jumps([*stage.body, *tallies.closing()])
    across = remove_dead_code(body, [*own, *fixed_rows])
    lowered = functools.partial(str, show(body))
    log.done("lowered.txt", lowered)
    if sum(1 for _ in ir.walk(*body)) > MOST_STATEMENTS:
        raise Refusal("it is too large once its helpers are inlined; use loops over arrays", None)

    place = ir.Var(int, "place")
    step, places = split_into_steps(body, place)
    live = {
        number: frozenset(v for v in across[node] if v.source is None) - {LANE, *fixed_rows, *own}
        for node, number in places.items()
    }
    body = [ir.move(tallies.nans, 0), step]
    variation = Variation(body, [LANE, tallies.health, *fixed_rows])
    for array, where in stage.sharing.asked.items():
        if array in variation.variables:
            raise Refusal(
                "its frame or mask may differ between particles; pass those as data", where
            )
    diverges = place in variation.variables
    if diverges:  # A fault then leaves the step from wherever it is met.
        ending = ir.Assign((place,), "{0} if {1} < 2 else {2}", (place, tallies.health, FINISHED))
        variation.statements.update(closing := [*tallies.closing(), ending])
        body += closing
    body = group_into_sweeps(body, variation, tallies.health)
    state = [place, *own, *(v for v in ir.variables(*body) if any(v in s for s in live.values()))]
    nest_expressions(body, state)
    storage = assign_storage(body, variation.variables, state, fixed_rows, diverges)
    log.done("types.txt", functools.partial(_types, storage, body))
    source = generate(body, storage, tallies.health)
    log.done("generated.py", lambda: source)
    try:
        compile(source, "", "exec")
    except SyntaxError as error:
        if "too many" not in error.msg:
            raise
        raise RecursionError from None
    return Program(
        stage.tape,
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
        sites.has_proposals,
        log,
    )


def _types(storage: Storage, body: ir.Body) -> str:
    name, lines = Names(), []
    for var in dict.fromkeys([*storage.state, *ir.variables(*body)]):
        kind = var.kind.__name__ + ("" if var.size is None else " array")
        owner = "per particle" if var in storage.varying else "shared"
        role = ", state" if var in storage.state else ", input" * (var.source is not None)
        if var.name or role:
            lines.append(f"{name(var)}: {kind}, {owner}{role}\n")
    return "".join(lines)


def _source_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return "# The source is not available.\n"
