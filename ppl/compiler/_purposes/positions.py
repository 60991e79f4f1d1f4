"""The pass that lets Python see how far through the model each particle has come."""

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.sites import ObserveSite
from ppl.compiler._ir.variation import Variation
from ppl.compiler._purposes.weights import Tallies
from ppl.compiler._staging import exports, iteration
from ppl.compiler._staging.draws import SLOT
from ppl.compiler._staging.frames import source_of
from ppl.compiler._staging.sites import Yielding
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Scalar, Value, View
from ppl.syntax import while_counters

# The low bits of `Tallies.position` number the site, of which the lowest count its loops. The
# others hash its turns, or are 0.
SITE_BITS, DEPTH_BITS = 24, 8


def note_positions(stage: Stage, tallies: Tallies) -> list[ir.Var]:
    """At observations that only some particles may reach. Gives the tallies that it has used.

    observe y[t]                ->    observe y[t]
                                        after: position = hash(t) | 1; datum = hash(y[t])
    observe y[t], step=False    ->    observe y[t], step=False
                                        after: route = hash(route, hash(t) | 1)
    """
    seeds = [SLOT, *[ir.ARENA] * stage.plan.has_heap]
    sites, varying = ir.find(ObserveSite, *stage.body), Variation(stage.body, seeds).statements
    ends_apart = any(site.ends_step and site in varying for site in sites)
    numbers: dict[object, int] = {}
    for site in sites:
        if not (ends_apart if site.ends_step else site in varying):
            continue
        calls = [call for call in site.calls if isinstance(call, Yielding)]
        number = numbers.setdefault(tuple(call.node for call in calls), len(numbers) + 1)
        with stage.at(site.surroundings, site.after):
            position: ir.Expr = number << DEPTH_BITS
            if (turns := _turns(stage, calls)) is not None:
                high = ops.AND(_hash(stage, [n for turn in turns for n in turn]), -(2**SITE_BITS))
                position = ops.OR(high, number << DEPTH_BITS | len(turns))
            if site.ends_step:
                is_data = not (values.is_none(site.dist) or values.is_literal(site.value))
                datum = _hash(stage, _varying(site.value)) if is_data else 0
                stage.emit(ir.Assign(tallies.position, position), ops.move(tallies.datum, datum))
            else:
                own = stage.compute(lambda: position).var  # noqa: B023 (called at once)
                stage.emit(ir.Assign(tallies.route, ops.BRANCH(tallies.route, own)))
    has_routes = any(site in varying and not site.ends_step for site in sites)
    return [tallies.position, tallies.datum] * ends_apart + [tallies.route] * has_routes


def _turns(stage: Stage, calls: list[Yielding]) -> list[list[Value]] | None:
    """For each loop, as `position_of` has them."""
    turns: list[list[Value]] = []
    for call in calls:
        if any(source_of(node) is call.frame.source for node in stage.plan.recursive):
            return None
        if (names := while_counters(call.frame.source.body, call.node.lineno)) is None:
            return None
        for iterable, position in call.iterations:
            if not values.is_number(position):  # The items come from a generator.
                return None
            items = iteration.items_of(stage, iterable)
            is_range = values.types_of(iterable) == {range}
            turns.append([items.at(position)] if is_range else [position, items.count or position])
        turns += [[stage.env.get((call.frame, name), values.UNBOUND)] for name in names]
    return turns if all(values.is_number(n) for turn in turns for n in turn) else None


def _varying(value: Value) -> list[Value]:
    """Its numbers, and where in the data its arrays start."""
    parts = [part.start if isinstance(part, View) else part for part in values.parts(value)]
    return [part for part in parts if isinstance(part, Scalar) and not part.var.is_handle]


def _hash(stage: Stage, numbers: list[Value]) -> ir.Atom:
    return stage.atom(exports.hash_of(stage, 1, numbers))
