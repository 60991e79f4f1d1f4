"""The pass that lets a draw take a value that a sampler offers. See `modeling/_offers.py`."""

import math
import zlib

from ppl.compiler import _abi as abi
from ppl.compiler._forms import site_forms
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.sites import SampleSite, SiteNode
from ppl.compiler._purposes.site_values import assign
from ppl.compiler._purposes.tracing import TracedSite, is_traced, new_row
from ppl.compiler._purposes.weights import Tallies
from ppl.compiler._row_layouts import Numbers
from ppl.compiler._staging import arrays, exports, iteration, scalars, strided
from ppl.compiler._staging.draws import SLOT
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value
from ppl.distributions import support_figures

_OFFERS = ir.Var(int, "offers", control_cell=abi.OFFERS)


def take_offers(stage: Stage, tallies: Tallies, traced: dict[SiteNode, TracedSite]) -> None:
    """After each draw, look for an offer. Then describe the value, if that trace has a buffer.

    sample "x": x               sample "x": x
      draw: x = f()     ->        draw: x = f()
                                      if there is an offer, and its density is finite:
                                          x = the offer
    """
    draws = [site for site in traced if isinstance(site, SampleSite)]
    for description, site in enumerate(draws, len(traced)):
        # A forecast only takes values, and is spared the code that moves need.
        describes = not stage.plan.points
        traced[site].description = description if describes else None
        with stage.at(site.surroundings, site.draw):
            if not isinstance(traced[site].layout, Numbers):
                stage.refuse("it draws an array whose length changes; draw its elements in a loop")
            if describes:
                _sign(stage, tallies.signature, site, traced[site].law)
            key = exports.hash_of(stage, traced[site].number, list(site.name.numbers))
            offers, flags = stage.compute(ops.FIND, _OFFERS, key), stage.copy(values.ZERO)
            with stage.option(stage.compute(ops.NE, offers, 0)):
                found = stage.compute(ops.OFFERED, offers, SLOT, strided.size(stage, site.value))
                with stage.option(stage.compute(ops.NE, found, 0)):
                    _take(stage, tallies, site, found)
                    stage.emit(ops.move(flags.var, found.var))
            if tallies.may_draw_points:
                stage.emit(ir.Assign(tallies.fresh, ops.ADD(tallies.fresh, ops.EQ(flags.var, 0))))
            if describes:
                excess = _weigh_edges(stage, tallies, site, flags, description)
                _describe(stage, description, site, excess)


def _sign(stage: Stage, signature: ir.Var, site: SampleSite, law: str) -> None:
    shape, kind = values.shape_of(site.value), values.kind_of(site.value)
    code = zlib.crc32(repr((site.name.pattern, len(shape), kind, law)).encode())
    identity = stage.atom(exports.hash_of(stage, code, [*site.name.numbers, *shape]))
    stage.emit(ir.Assign(signature, ops.ADD(signature, ops.SHIFT_RIGHT(identity, 24))))


def _take(stage: Stage, tallies: Tallies, site: SampleSite, found: Scalar) -> None:
    """`found` is as `support.offered` gives it."""
    value, total = site.value, tallies.correction
    floats = strided.floats_from(stage, stage.compute(ops.AND, found, -8), values.shape_of(value))
    offer = arrays.each(stage, lambda x: scalars.with_type(stage, x, values.kind_of(value)), floats)
    density = stage.atom(stage.call(Known(site_forms.density_of_offer), site.source, offer))
    is_possible = stage.compute(ops.is_finite, density).var
    weighed = ops.SELECT(ops.NE(ops.AND(found.var, abi.PINNED), 0), ops.ADD(total, density), total)
    stage.emit(ir.Assign(total, ops.SELECT(is_possible, weighed, -math.inf)))
    stage.emit(tallies.rule_out_if(ops.NOT(is_possible)))
    if tallies.may_draw_points:
        stage.emit(ir.Assign(tallies.refused, ops.ADD(tallies.refused, ops.NOT(is_possible))))
    with stage.option(is_possible):
        assign(stage, value, offer)


def _weigh_edges(
    stage: Stage, tallies: Tallies, site: SampleSite, flags: Scalar, description: int
) -> Value:
    """Adds the value's excess to the tallies, as `choose_value` does, and gives the source's."""
    excess = own = stage.call(Known(site_forms.edge_excess), site.source, site.value)
    if site.dist is not site.source:
        own = stage.call(Known(site_forms.excess_of_proposed), site.dist, site.value)
    is_pinned = ops.NE(ops.AND(flags.var, abi.PINNED), 0)
    describes = ops.OR(
        ops.NE(ops.AND(flags.var, abi.DESCRIBED), 0), is_traced(stage, description).var
    )
    for total, test, term in (
        (tallies.correction, is_pinned, excess),
        (tallies.prior, describes, own),
    ):
        if not isinstance(term, Known):  # Or else the family has none.
            stage.emit(tallies.add(total, ops.SELECT(test, stage.atom(term), 0.0)))
    return excess


def _describe(stage: Stage, number: int, site: SampleSite, excess: Value) -> None:
    leaves: list[Value] = [*site.name.numbers, site.value]
    is_float = Known(values.kind_of(site.value) is float)
    with new_row(stage, number, leaves):
        density = stage.call(Known(site_forms.density_of_draw), site.source, site.value)
        leaves.append(stage.compute(ops.ADD, density, excess))
        leaves += iteration.unpack(stage, stage.call(Known(support_figures), site.source, is_float))
