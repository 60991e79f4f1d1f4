"""The pass that makes a filter read its parameters from a table, for maximum likelihood."""

import math
from dataclasses import dataclass, field

from ppl.compiler import _abi as abi
from ppl.compiler._forms import site_forms
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.hoisting import hoist_from_steps
from ppl.compiler._ir.liveness import remove_dead_code
from ppl.compiler._ir.refreshing import add_refreshes
from ppl.compiler._ir.sites import SampleSite
from ppl.compiler._names import Pattern
from ppl.compiler._purposes.site_values import assign, layout_of, make_room, variables_of
from ppl.compiler._purposes.weights import Tallies
from ppl.compiler._row_layouts import Numbers
from ppl.compiler._staging import arrays, exports, scalars, strided
from ppl.compiler._staging.draws import STEP, WANTS_PRIOR
from ppl.compiler._staging.plans import ParameterPlan
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value, View

_TABLE = ir.Var(int, "parameters", control_cell=abi.OFFERS)
_SIGNATURE_FACTOR, _IN_A_TRIAL = 1_000_003, 0.5


@dataclass(eq=False)
class ParameterSite:
    pattern: Pattern
    layout: Numbers
    # Whether it is inside a loop that ends steps, and so sees the table as it then is.
    is_late: bool
    # Whether the steps after it follow a new value in the table.
    is_refreshed: bool = False


@dataclass(eq=False)
class ParameterSites:
    """Two kinds of flag are never assigned. So they are false in a trial, which has no table."""

    sites: list[ParameterSite] = field(default_factory=list)
    # For each site, the flag of the branch that reads the table; and that of all other such work.
    reads: list[ir.Var] = field(default_factory=list)
    is_real: ir.Var = field(default_factory=lambda: ir.Var(bool, "is_real"))
    # The row of the table that a particle has, unless all have the same.
    row: ir.Var | None = None

    def opening(self) -> ir.Body:
        """Of each step."""
        if self.row is None:
            return []
        test, is_new = _is_new()
        return [*test, ir.Assign(self.row, ops.SELECT(is_new, ir.LANE, self.row))]

    def refresh(self, body: ir.Body, own: set[ir.Var]) -> None:
        """`own` are the variables that are not the model's."""
        remove_dead_code(body, own)
        hoist_from_steps(body, set(self.reads))
        across = remove_dead_code(body, own)
        followed = add_refreshes(body, across, self.reads, self.is_real, own, _is_new)
        for site, flag in zip(self.sites, self.reads, strict=True):
            site.is_refreshed |= flag in followed

    def drop_trial(self, body: ir.Body) -> None:
        flags = {*self.reads, self.is_real}
        ir.rewrite(body, lambda n: n.then if isinstance(n, ir.If) and n.test in flags else [n])


def take_parameters(stage: Stage, plan: ParameterPlan, tallies: Tallies) -> ParameterSites:
    """A parameter is read where it would be drawn. Only counts add to the tally of the prior.

    sample "a": a ~ Normal              column = find(columns, "a")
      draw: a = f()             ->      a = floats(matrix)[row * width + column - 1]
      density: p = g(a)                 if has_prior: log_correction = log_correction + g(a)
    """
    found = ParameterSites(row=None if plan.are_shared else ir.Var(int, "row"))
    late = {node for loop in ir.stepping_loops(*stage.body) for node in ir.walk(loop)}
    wholes: dict[ir.If, tuple[View, int]] = {}

    def lowered(site: ir.Statement) -> ir.Body:
        if not isinstance(site, SampleSite):
            return [site]
        if not plan.may_give(site.name.pattern):
            return _drawn(stage, site, tallies)
        with stage.at(site.surroundings, finding := ir.Body()):
            own = ParameterSite(site.name.pattern, layout_of(stage, site.value), site in late)
            key = exports.hash_of(stage, len(found.sites), list(site.name.numbers))
            column = stage.compute(ops.FIND, stage.read(int, _TABLE, abi.COLUMNS), key).var
            is_there = stage.compute(ops.NE, column, 0).var
            if is_always := plan.always_gives(site.name.pattern):
                stage.check(is_there, "a parameter that the runs from the prior did not draw")
        reading = _read(stage, site, column, found, tallies)
        found.sites.append(own)
        found.reads.append(flag := ir.Var(bool, "reads"))
        if is_always:
            node = ir.If(flag, finding + reading, site.draw)
            if isinstance(site.value, View) and found.row and not site.name.numbers:
                wholes[node] = site.value, len(found.sites) - 1
            return [node]
        either = ir.If(is_there, reading, _drawn(stage, site, tallies))
        return [ir.If(flag, finding), either]

    ir.rewrite(stage.body, lowered)
    for node, (value, number) in () if stage.plan.has_heap else wholes.items():
        _leave_in_table(stage.body, node, value, number, found)
    if plan.are_shared:
        _note_levels(stage.body, found.is_real, 0)
    return found


def _read(
    stage: Stage, site: SampleSite, column: ir.Var, found: ParameterSites, tallies: Tallies
) -> ir.Body:
    value, kind = site.value, values.kind_of(site.value)
    with stage.at(site.surroundings, body := ir.Body()):
        matrix, width = (stage.read(int, _TABLE, cell).var for cell in (abi.MATRIX, abi.WIDTH))
        cell = ops.ADD(ops.MUL(found.row or 0, width), ops.SUB(column, 1))
        address = stage.compute(lambda: ops.ADD(matrix, ops.MUL(8, cell)))
        given = strided.floats_from(stage, address, values.shape_of(value))
        make_room(stage, value)
        own: Value = given if given.shape else strided.load(stage, given, [])
        if kind is not float:
            own = arrays.each(stage, lambda x: scalars.with_type(stage, x, kind), own)
        assign(stage, value, own)
        if variables_of(site.dist):  # Its support may then be narrower than the one that was seen.
            density = stage.call(Known(site_forms.density_of_offer), site.dist, value)
            stage.check(stage.compute(ops.GT, density, -math.inf), "a value outside its support")
        with stage.option(found.is_real), stage.option(stage.read(bool, _TABLE, abi.HAS_PRIOR)):
            density = stage.call(Known(site_forms.density_of_offer), site.dist, value)
            stage.emit(tallies.add(tallies.correction, stage.atom(density)))
    return body


def _leave_in_table(
    body: ir.Body, site: ir.If, value: View, number: int, found: ParameterSites
) -> None:
    """If the model only picks elements from an array, as for its units, no particle carries it."""
    inside, row = set(ir.walk(site)), found.row or 0
    loops = (loop for loop in ir.find(ir.Loop, *body) if not ir.suspends(loop))
    looped = {node for loop in loops for node in ir.walk(loop)}
    uses = [
        n for n in ir.walk(*body) if value.storage in ir.reads(n) + ir.writes(n) and n not in inside
    ]
    if not uses or not all(isinstance(node, ir.Load) and node not in looped for node in uses):
        return

    def from_table(node: ir.Statement) -> ir.Body:
        if not isinstance(node, ir.Load) or node not in uses or node.target.kind is not float:
            return [node]
        columns, matrix, width, column = (ir.Var(int) for _ in range(4))
        # It stays inside the table, so that it may run before the index is checked.
        place = ops.ADD(ops.SUB(column, 1), node.index)
        is_inside = ops.AND(ops.GE(place, 0), ops.LT(place, width))
        cell = ops.ADD(ops.MUL(row, width), ops.SELECT(is_inside, place, 0))
        reading: ir.Body = [
            ir.Read(columns, _TABLE, abi.COLUMNS),
            ir.Read(matrix, _TABLE, abi.MATRIX),
            ir.Read(width, _TABLE, abi.WIDTH),
            ir.Assign(column, ops.FIND(columns, ops.BRANCH(1, number))),
            ir.Read(node.target, matrix, cell),
        ]
        return [ir.If(site.test, reading, [ir.Assign(node.target, _IN_A_TRIAL)])]

    ir.rewrite(body, from_table)
    found.sites[number].is_refreshed = True


def _drawn(stage: Stage, site: SampleSite, tallies: Tallies) -> ir.Body:
    """A real draw moves with the parameters. A count stays, so its density must speak for it."""
    is_scored = stage.plan.parameters and stage.plan.parameters.are_shared
    if values.kind_of(site.value) is float or not is_scored:
        site.log_prior = 0.0
        if site.may_skip_density:
            site.density = []
        return [site]
    with stage.at(site.surroundings, site.after), stage.option(WANTS_PRIOR):
        if site.log_ratio is not None:
            stage.emit(tallies.add(tallies.prior, ops.NEG(site.log_ratio)))
        signature = arrays.reduce(
            stage,
            lambda so_far, k: stage.compute(_signed, so_far, k),
            stage.compute(lambda: tallies.signature),
            site.value,
        )
        stage.emit(ir.Assign(tallies.signature, stage.atom(signature)))
    return [site]


def _signed(signature: ir.Atom, count: ir.Atom) -> ir.Expr:
    return ops.ADD(ops.MUL(signature, _SIGNATURE_FACTOR), count)


def _is_new() -> tuple[ir.Body, ir.Var]:
    new_at, is_new = ir.Var(int), ir.Var(bool, "is_new")
    test = ops.EQ(new_at, ops.ADD(STEP.var, 1))
    return [ir.Read(new_at, _TABLE, abi.NEW_AT), ir.Assign(is_new, test)], is_new


def _note_levels(body: ir.Body, is_real: ir.Var, depth: int) -> None:
    """Lowers the cell `LOOP_LEVEL` to `2 * depth` before a loop, and to 1 more in each turn.

    So a step with a low level is the first of a unit, in a loop over units.
    """

    def note(level: int) -> ir.If:
        old = ir.Var(int)
        lowest = ops.SELECT(ops.LT(old, level), old, level)
        cell = ir.Area.control, abi.LOOP_LEVEL
        return ir.If(is_real, [ir.Read(old, *cell), ir.Write(*cell, lowest)])

    for node in [node for node in body if ir.suspends(node)]:
        for inner in () if isinstance(node, ir.Recursion) else ir.bodies(node):
            _note_levels(inner, is_real, depth + isinstance(node, ir.Loop))
        if isinstance(node, ir.Loop):
            node.body.insert(0, note(2 * depth + 1))
            body.insert(body.index(node), note(2 * depth))
