"""The pass that makes a program give the log density of one run. It leaves no site."""

import functools
import zlib
from collections.abc import Container, Hashable
from dataclasses import dataclass, field

from ppl.compiler._forms import centring_forms, position_forms
from ppl.compiler._gradients import controls
from ppl.compiler._gradients.controls import POSITION_ARRAY, cell
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.sites import ObserveSite, RecordSite, SampleSite, SiteNode
from ppl.compiler._names import Pattern
from ppl.compiler._purposes.site_values import assign, layout_of, make_room, variables_of
from ppl.compiler._row_layouts import Numbers
from ppl.compiler._staging import arrays, exports, iteration, scalars, strided
from ppl.compiler._staging.draws import STEP
from ppl.compiler._staging.plans import Density
from ppl.compiler._staging.sites import uses_reply
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value, View
from ppl.distributions import MultivariateNormal
from ppl.modeling import law_of

# The starts of two faults' problems, which the name of the draw follows.
NOT_CONTINUOUS, NO_SPREAD = "a draw that is not continuous: ", "a draw with no spread: "
# The problems of a run with more NaNs among its observed values than the data have gaps, or fewer.
MORE_NANS, FEWER_NANS = "an observed value that is computed as NaN", "fewer NaNs than elsewhere"
_GAPS = cell(controls.GAPS, "gaps")
_CENTRED, _VALUES = cell(controls.CENTRED, "centred"), cell(controls.VALUES, "values")
_IS_INVERSE = cell(controls.IS_INVERSE, "is_inverse", bool)
_SIGNATURE, _PLACES = cell(controls.SIGNATURE, "signature"), cell(controls.PLACES, "places")
_POWER, _LAST_POWER = cell(controls.POWER, "power", float), cell(controls.LAST_POWER, "last", float)
_PRIOR_POWER = cell(controls.PRIOR_POWER, "prior_power", float)
_STEPS, _VALUES_SIZE = cell(controls.STEPS, "steps"), cell(controls.VALUES_SIZE, "values_size")


@dataclass
class DensitySite:
    pattern: Pattern
    layout: Numbers
    law: str


@dataclass
class DensitySites:
    sites: list[DensitySite] = field(default_factory=list)
    # The families of location-scale draws, each with the variables that its parameters are in.
    families: dict[Pattern, list[ir.Var]] = field(default_factory=dict)
    # The variables that go through all calls of a recursion.
    tallies: list[ir.Var] = field(default_factory=list)
    has_records: bool = False
    # The cells in a row of the list of draws.
    row_width: int = 3
    # The statements that write that list.
    listing: ir.Body = field(default_factory=list)
    # Those that count the NaNs of an observed value, with the variables that it is in.
    counting: dict[ir.Statement, list[ir.Var]] = field(default_factory=dict)

    def count_only(self, body: ir.Body, varied: Container[Hashable]) -> None:
        """Edit `body`. Any NaN in a value that depends on no draw is a gap."""
        steady = {
            node
            for node, own in self.counting.items()
            if not any(var in varied or var.is_handle for var in own)
        }
        ir.rewrite(body, lambda node: [node] * (node not in steady))
        self.counting = {node: own for node, own in self.counting.items() if node not in steady}


def lower_to_density(stage: Stage) -> DensitySites:
    """Each draw comes from the position, and each site adds to a total of its own.

    sample "s": s ~ HalfNormal          s = exp(position[at]); total = total + position[at]
      draw: s = f()             ->      p = g(s); total = total + p
      density: p = g(s)                 at = at + 1
    """
    lowering = _Lowering(stage)
    stage.body = lowering.program(stage.body)
    return lowering.found


class _Lowering:
    def __init__(self, stage: Stage) -> None:
        self._stage, self.found, self._whole = stage, DensitySites(), ir.Block()
        names = "at", "value_at", "signature", "listed", "nans"
        self._at, self._value_at, self._signature, self._listed, self._nans = own = [
            ir.Var(int, name) for name in names
        ]
        self.found.tallies += [*own, STEP.var]
        # The totals that are raised to the power, of the data and of proposals; and the others.
        self._weights, self._ratios, self._bases = list[ir.Var](), list[ir.Var](), list[ir.Var]()

    def program(self, body: ir.Body) -> ir.Body:
        found, by_name = self.found, self._stage.plan.density is Density.OF_VALUES
        draws = ir.find(SampleSite, *body)
        found.has_records = any(site.name and site.value for site in ir.find(RecordSite, *body))
        patterns = {site.name.pattern for site in draws if _is_location_scale(site) and not by_name}
        found.families = {own: [] for own in sorted(patterns, key=family_label)}
        found.row_width += max((len(site.name.numbers) for site in draws), default=0)

        def lowered(node: ir.Statement) -> ir.Body:
            if isinstance(node, SampleSite):
                return self._sample(node, by_name)
            if isinstance(node, ObserveSite):
                return self._observe(node) + ([] if by_name else self._counting(node))
            return [] if isinstance(node, SiteNode) else [node]

        ir.rewrite(body, lowered)
        self._whole.body = body
        base, weight = _sum(self._bases), _sum(self._weights)
        if by_name:
            base = ops.MUL(_PRIOR_POWER, ops.ADD(base, ops.MUL(_POWER, _sum(self._ratios))))
        total = ops.ADD(base, ops.MUL(_POWER, weight) if by_name else weight)
        is_same = ops.AND(ops.EQ(self._signature, _SIGNATURE), ops.EQ(self._at, controls.SIZE_CELL))
        ends = {
            controls.SIZE: self._at,
            controls.SIGNATURE: self._signature,
            controls.TAPE_USED: self._listed,
        }
        listing: ir.Body = [ir.Write(ir.Area.control, *pair) for pair in ends.items()]
        found.listing += listing
        result = ir.Write(ir.Area.control, controls.LOG_DENSITY, total)
        return [
            *(ops.move(var, 0) for var in found.tallies),
            self._whole,
            ir.If(controls.LISTS_SITES, listing),
            ir.If(controls.CHECKS_SITES, [ir.Check(is_same, controls.OTHER_SITES)]),
            ir.If(controls.IS_REAL, _if_scored([*self._checks_of_nans(), result])),
        ]

    def _observe(self, site: ObserveSite) -> ir.Body:
        score = site.score if uses_reply(site.calls) else _if_scored(site.score)
        body = score + self._weighed(site.figures.log_weight, self._weights)
        if site.ends_step:
            body.append(ir.Assign(STEP.var, ops.ADD(STEP.var, 1)))
            is_over = ops.GE(STEP.var, _STEPS)
            body.append(ir.If(controls.STOPS_EARLY, [ir.If(is_over, [ir.Jump(self._whole)])]))
        return body

    def _counting(self, site: ObserveSite) -> ir.Body:
        nans = ops.SELECT(site.figures.is_none, 0, site.figures.missing)
        node = ir.Assign(self._nans, ops.ADD(self._nans, nans))
        self.found.counting[node] = variables_of(site.value)
        return _if_scored([node])

    def _checks_of_nans(self) -> ir.Body:
        nans = self._nans
        more, fewer = (self._stage.fault_number(own, None) for own in (MORE_NANS, FEWER_NANS))
        return [
            ir.Write(ir.Area.control, controls.NANS, nans),
            ir.Check(ops.OR(ops.LE(nans, _GAPS), ops.LT(_GAPS, 0)), more),
            ir.Check(ops.GE(nans, _GAPS), fewer),
        ]

    def _weighed(self, term: ir.Expr, totals: list[ir.Var]) -> ir.Body:
        is_last = ops.AND(controls.STOPS_EARLY, ops.EQ(ops.ADD(STEP.var, 1), _STEPS))
        return self._added(totals, ops.MUL(ops.SELECT(is_last, _LAST_POWER, 1.0), term))

    def _added(self, totals: list[ir.Var], term: ir.Expr) -> ir.Body:
        totals.append(total := ir.Var(float, "total"))
        self.found.tallies.append(total)
        return [ir.Assign(total, ops.ADD(total, term))]

    def _sample(self, site: SampleSite, by_name: bool) -> ir.Body:
        stage, value, body = self._stage, site.value, ir.Body()
        with stage.at(site.surroundings, body):
            layout, law = layout_of(stage, value), max(map(law_of, values.types_of(site.source)))
            self.found.sites.append(DensitySite(site.name.pattern, layout, law))
            make_room(stage, value)
            self._by_name(site) if by_name else self._by_position(site)
        scoring = ir.Body()
        if by_name or not _is_location_scale(site):
            scoring += _if_scored(site.density) + self._added(self._bases, site.log_prior)
        if by_name and site.log_ratio is not None:
            scoring += site.correction + self._weighed(site.log_ratio, self._ratios)
            scoring += self._added(self._bases, ops.NEG(site.log_ratio))
        # Only a trial draws, to learn what Python gives.
        return [ir.If(controls.IS_REAL, body, site.draw), *scoring]

    def _by_name(self, site: SampleSite) -> None:
        stage, value = self._stage, site.value
        key = exports.hash_of(stage, len(self.found.sites) - 1, list(site.name.numbers))
        found = stage.compute(ops.FIND, _PLACES, key)
        end = ops.ADD(ops.SUB(found.var, 1), stage.atom(strided.size(stage, value)))
        is_there = ops.AND(ops.NE(found.var, 0), ops.LE(end, controls.SIZE_CELL))
        stage.emit(ir.Check(is_there, controls.OTHER_SITES))
        given = _element_or_all(stage, _part(stage, stage.compute(ops.SUB, found, 1), value))
        kind = values.kind_of(value)
        if kind is not float:  # NaN stands for a site that this run does not have.
            given = arrays.each(stage, functools.partial(_whole_number, stage, kind), given)
        assign(stage, value, given)

    def _by_position(self, site: SampleSite) -> None:
        stage, value, name = self._stage, site.value, site.name
        problem = NOT_CONTINUOUS + name.pattern.template
        if values.kind_of(value) is not float:
            stage.fault(problem)
        at, size = _int(self._at), strided.size(stage, value)
        if _is_location_scale(site):
            self._note(site, size)
            self._centred(site, at)
            width = size
        else:
            figures = stage.call(Known(position_forms.figures), site.dist)
            low, high, sort = iteration.unpack(stage, figures)
            stage.check(stage.call(Known(position_forms.is_smooth), sort), problem)
            rings = Scalar(controls.HAS_RINGS, frozenset([bool]))
            width = stage.call(Known(position_forms.width), value, sort, rings)
            self._note(site, width)
            self._transformed(site, at, width, low, high, sort, rings)
        with stage.option(controls.CONVERTS):
            address = stage.compute(lambda: ops.ADD(_VALUES, ops.MUL(8, self._value_at)))
            exports.write_cells(stage, address.var, 0, [value])
        stage.emit(ir.Assign(self._at, ops.ADD(self._at, stage.atom(width))))
        stage.emit(ir.Assign(self._value_at, ops.ADD(self._value_at, stage.atom(size))))

    def _note(self, site: SampleSite, width: Value) -> None:
        """In the signature and in the list, before anything reads the position."""
        stage, name, shape = self._stage, site.name, values.shape_of(site.value)
        code = zlib.crc32(repr((name.pattern, len(shape))).encode())
        identity = stage.atom(exports.hash_of(stage, code, [*name.numbers, *shape, width]))
        stage.emit(ir.Assign(self._signature, ops.BRANCH(self._signature, identity)))
        fits = ops.LE(ops.ADD(self._at, stage.atom(width)), controls.SIZE_CELL)
        size = stage.atom(strided.size(stage, site.value))
        has_room = ops.AND(fits, ops.LE(ops.ADD(self._value_at, size), _VALUES_SIZE))
        stage.emit(ir.If(controls.CHECKS_SITES, [ir.Check(has_room, controls.OTHER_SITES)]))
        row = len(self.found.sites) - 1, self._at, self._value_at, *map(stage.atom, name.numbers)
        end = ops.ADD(self._listed, self.found.row_width)
        listing: ir.Body = [
            ir.Check(fits, controls.SHORT_POSITION),
            ir.Check(ops.LE(end, controls.TAPE_ROOM_CELL), controls.NO_ROOM),
            *(ir.Write(controls.TAPE, ops.ADD(self._listed, k), own) for k, own in enumerate(row)),
            ir.Assign(self._listed, end),
        ]
        self.found.listing += listing
        stage.emit(ir.If(controls.LISTS_SITES, listing))

    def _centred(self, site: SampleSite, at: Value) -> None:
        stage, value, families = self._stage, site.value, self.found.families
        families[site.name.pattern].extend(variables_of(site.dist))
        is_centred = stage.read(bool, _CENTRED, list(families).index(site.name.pattern))
        z = _part(stage, at, value)
        with stage.option(controls.CONVERTS), stage.option(_IS_INVERSE):
            given = _element_or_all(stage, self._given(value))
            found = stage.call(Known(centring_forms.unconstrain), site.dist, given, is_centred)
            assign(stage, z, found)
        found = stage.call(
            Known(centring_forms.constrain), site.dist, _element_or_all(stage, z), is_centred
        )
        own, log_density = iteration.unpack(stage, found)
        assign(stage, value, own)
        with stage.option(controls.SCORES):
            is_number = stage.compute(ops.EQ, log_density, log_density)
            stage.check(is_number, NO_SPREAD + site.name.pattern.template)
        stage.emit(*self._added(self._bases, stage.atom(log_density)))

    def _transformed(self, site: SampleSite, at: Value, width: Value, *support: Value) -> None:
        stage, value = self._stage, site.value
        z = View(float, POSITION_ARRAY, at, (width,), (values.ONE,))
        size = strided.size(stage, value)
        like = value if isinstance(value, View) else View(float, None, at, (size,), (size,))
        with stage.option(controls.CONVERTS), stage.option(_IS_INVERSE):
            given, flat = self._given(like), self._given(View(float, None, at, (size,), (size,)))
            own = given, flat, z, _part(stage, at, like)
            stage.call(Known(position_forms.unconstrain), *own, *support)
        if isinstance(value, View):
            flat = View(float, value.storage, value.start, (size,), (values.ONE,))
            own = value, flat, z, _part(stage, at, value)
            log_jacobian = stage.call(Known(position_forms.constrain), *own, *support)
        else:
            found = stage.call(Known(position_forms.constrain_number), z, *support)
            number, log_jacobian = iteration.unpack(stage, found)
            assign(stage, value, number)
        stage.emit(*self._added(self._bases, stage.atom(log_jacobian)))

    def _given(self, like: Value) -> View:
        """The value that the caller has put in `values`."""
        address = self._stage.compute(lambda: ops.ADD(_VALUES, ops.MUL(8, self._value_at)))
        return strided.floats_from(self._stage, address, values.shape_of(like))


def family_label(pattern: Pattern) -> str:
    """Save files have these, and a flag for each in their order."""
    return f"{pattern.template}[{pattern.indices}]"


def _sum(totals: list[ir.Var]) -> ir.Expr:
    return functools.reduce(ops.ADD, totals, 0.0)  # type: ignore[arg-type]


def _if_scored(body: ir.Body) -> ir.Body:
    """Its checks would keep all its work in a kernel that has no use for the result."""
    return [ir.If(controls.SCORES, body)]


def _is_location_scale(site: SampleSite) -> bool:
    if isinstance(site.dist, values.OneOf) or values.is_pythons(site.dist):
        return False
    kind = values.type_of(site.dist)
    is_one_vector = kind is MultivariateNormal and len(values.shape_of(site.value)) == 1
    return is_one_vector or kind in centring_forms.FAMILIES


def _int(var: ir.Var) -> Scalar:
    return Scalar(var, frozenset([int]))


def _part(stage: Stage, start: Value, like: Value) -> View:
    """Of the position, in that shape."""
    shape = values.shape_of(like)
    strides = strided.row_major(stage, shape, values.ONE)[1:]
    return View(float, POSITION_ARRAY, start, tuple(shape), tuple(strides))


def _element_or_all(stage: Stage, view: View) -> Value:
    return view if view.shape else strided.load(stage, view, [])


def _whole_number(stage: Stage, kind: type, x: Value) -> Value:
    stage.emit(ir.Check(ops.is_finite(stage.atom(x)), controls.OTHER_SITES))
    return scalars.with_type(stage, x, kind)
