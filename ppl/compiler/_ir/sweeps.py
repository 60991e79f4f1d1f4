"""The pass that gathers the statements that vary into loops over particles."""

from dataclasses import dataclass

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.variation import Variation


@dataclass(eq=False, slots=True)
class Sweep(ir.Block):
    """Its body runs for each particle in turn. Nothing jumps to it."""

    vectorises: bool = True


def group_into_sweeps(body: ir.Body, variation: Variation) -> ir.Body:
    """Shared work is done once, and what cannot vectorise gets a loop of its own.

        z = normal(slot)            s = log(sigma)
        x = mu + z          ->      for each particle: z = normal(slot)
        s = log(sigma)              for each particle: x = mu + z; w = x - s
        w = x - s
    """
    grouped: ir.Body = []
    sweep: Sweep | None = None
    read: set[ir.Var] = set()
    for node in body:
        if node in variation.statements:
            vectorises = all(_vectorises(inner, inner is not node, variation) for inner in ir.walk(node))
            if sweep is None or sweep.vectorises != vectorises:
                sweep, read = Sweep(vectorises=vectorises), set()
                grouped.append(sweep)
            sweep.body.append(node)
            read.update(ir.variables(node))
        elif sweep is not None and _can_come_first(node, read, variation):
            grouped.insert(-1, node)
        else:
            for inner in ir.bodies(node):
                inner[:] = group_into_sweeps(inner, variation)
            grouped.append(node)
            sweep = None
    return grouped


def _vectorises(node: ir.Statement, is_nested: bool, variation: Variation) -> bool:
    if isinstance(node, ir.Load | ir.Store):
        # Under a test that varies, so does the check of an index: a particle may have failed it.
        return node.index not in variation.variables and not is_nested
    if isinstance(node, ir.Assign):
        return node.cost is ir.Cost.VECTOR
    return not isinstance(node, ir.Loop | ir.Ask)


def _can_come_first(node: ir.Statement, read: set[ir.Var], variation: Variation) -> bool:
    """Whether a shared statement can be moved before a sweep that reads `read`."""
    return not ir.escaping_jumps(node) and all(
        inner not in variation.statements and read.isdisjoint(ir.writes(inner))
        for inner in ir.walk(node)
    )
