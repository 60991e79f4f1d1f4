"""The pass that gathers the statements that vary into loops over particles."""

from typing import Any

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.variation import Variation

# A branch with no more than this is cheaper to work out for nothing than to split a loop for.
_SHORT = 3


def group_into_particle_loops(body: ir.Body, variation: Variation, health: ir.Var) -> ir.Body:
    """Shared work is done once, and what cannot vectorise gets a loop of its own.

        z = normal(slot)            s = log(sigma)
        x = mu + z          ->      for each particle: z = normal(slot)
        s = log(sigma)              for each particle: x = mu + z; w = x - s
        w = x - s

    A statement joins the first loop of its kind that comes after all that it depends on.
    """
    grouped: ir.Body = []
    loops: list[tuple[Any, _Footprint]] = []
    for node in (part for whole in body for part in _separated(whole, variation)):
        footprint = _Footprint(node, health)
        last = max(
            (at for at, (_, other) in enumerate(loops) if footprint.meets(other)), default=-1
        )
        if isinstance(node, ir.BlockCall | ir.Product):
            loops.append((node, footprint))
            continue
        if node in variation.statements:
            vectorises = _vectorises(node, variation)
            later = (pair for pair in loops[max(last, 0) :] if isinstance(pair[0], ir.ParticleLoop))
            fitting = [pair for pair in later if pair[0].vectorises == vectorises]
            if not fitting:
                loops.append((ir.ParticleLoop(vectorises=vectorises), footprint))
            loop, total = fitting[0] if fitting else loops[-1]
            loop.body.append(node)
            total.add(footprint)
            continue
        is_plain = variation.statements.isdisjoint(ir.walk(node)) and not ir.escaping_jumps(node)
        # A dead end comes after the calls into Python that may show a way on.
        is_plain &= not any(check.holds is False for check in ir.find(ir.Check, node))
        if not is_plain or any((footprint.written - {health}) & other.read for _, other in loops):
            grouped += [loop for loop, _ in loops]
            loops = []
            for inner in ir.bodies(node):
                inner[:] = group_into_particle_loops(inner, variation, health)
        grouped.append(node)
    return grouped + [loop for loop, _ in loops]


class _Footprint:
    def __init__(self, node: ir.Statement, health: ir.Var) -> None:
        inside = list(ir.walk(node))
        self.read = {var for inner in inside for var in ir.reads(inner)}
        self.written = {var for inner in inside for var in ir.writes(inner)}
        # Checks keep their order, and so does all that a fault must stop.
        for inner in inside:
            is_pure = isinstance(inner, ir.Assign) and ir.cost_of(inner) <= ir.Cost.SCALAR
            if not is_pure and not isinstance(inner, ir.If | ir.Fresh | ir.BlockCall):
                self.written.add(health)

    def meets(self, other: "_Footprint") -> bool:
        return bool(self.written & (other.read | other.written) or self.read & other.written)

    def add(self, other: "_Footprint") -> None:
        self.read |= other.read
        self.written |= other.written


def _separated(node: ir.Statement, variation: Variation) -> ir.Body:
    """A shared `if` with short alternatives, as one of its shared and one of its varying parts."""
    if not isinstance(node, ir.If) or node in variation.statements or node.is_option:
        return [node]
    inside = list(ir.walk(node))
    own = [inner for inner in inside if inner in variation.statements]
    is_simple = all(
        isinstance(n, ir.If | ir.Assign | ir.Read | ir.Write | ir.Check) for n in inside
    )
    if not own or not is_simple or not all(_vectorises(inner, variation) for inner in own):
        return [node]
    for branch in (n for n in inside if isinstance(n, ir.If) and n not in variation.statements):
        work = [len(variation.statements.intersection(ir.walk(*arm))) for arm in ir.bodies(branch)]
        if branch.is_option or min(work) > _SHORT:
            return [node]
    read: set[ir.Var] = set()
    for inner in inside:
        if inner not in variation.statements and read.intersection(ir.writes(inner)):
            return [node]
        read.update(ir.reads(inner))
    shared, varying = _only([node], variation, False), _only([node], variation, True)
    variation.statements.update(ir.walk(*varying))
    return shared + varying


def _only(body: ir.Body, variation: Variation, varies: bool) -> ir.Body:
    kept: ir.Body = []
    for node in body:
        if isinstance(node, ir.If) and node not in variation.statements:
            then, orelse = (_only(arm, variation, varies) for arm in ir.bodies(node))
            kept += [ir.If(node.test, then, orelse)] if then or orelse else []
        elif (node in variation.statements) == varies:
            kept.append(node)
    return kept


def _vectorises(node: ir.Statement, variation: Variation) -> bool:
    for inner in ir.walk(node):
        # Under a test that varies, so does the check of an index: a particle may have failed it.
        if isinstance(inner, ir.Load | ir.Store) and (
            inner.index in variation.variables or inner is not node
        ):
            return False
        if ir.cost_of(inner) >= ir.Cost.SCALAR:
            return False
    return True
