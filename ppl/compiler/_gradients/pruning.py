"""The passes that remove unused work and needless copies from a program with no jumps."""

import dataclasses
from collections import defaultdict
from typing import Any

from ppl.compiler._gradients import controls, nodes
from ppl.compiler._gradients.nodes import For
from ppl.compiler._ir import nodes as ir

_OUTPUTS = controls.POSITION_ARRAY, controls.GRADIENT_ARRAY


def pruned(body: ir.Body) -> ir.Body:
    """A new body, with only what its checks and effects depend on. Each loop is taken to end.

    a = f()
    b = g()     ->      a = f()
    check a             check a
    """
    writers = defaultdict[ir.Var, list[ir.Statement]](list)
    parents = defaultdict[ir.Statement, list[ir.Statement]](list)
    pending: list[ir.Statement] = []
    for node in ir.walk(*body):
        for var in ir.writes(node):
            writers[var].append(node)
        for inner in ir.bodies(node):
            for child in inner:
                parents[child].append(node)
        if isinstance(node, ir.Check) or ir.cost_of(node) is ir.Cost.EFFECT:
            pending.append(node)
    pending += [node for array in _OUTPUTS for node in writers.pop(array, ())]
    needed = set[ir.Statement]()
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += parents.get(node, ())
            pending += [own for var in ir.reads(node) for own in writers.pop(var, ())]

    def kept(own: ir.Body) -> ir.Body:
        return [_with_bodies(node, kept) for node in own if node in needed]

    return kept(body)


def _with_bodies(node: Any, change: Any) -> Any:
    bodies = {name: change(getattr(node, name)) for name in node.BODIES}
    return dataclasses.replace(node, **bodies) if bodies else node


def without_copies(body: ir.Body) -> ir.Body:
    """A new body, which reads an array in place of a copy of it while neither changes.

    for j in range(n): b[j] = a[j]
    x = b[k]                            ->      x = a[k]
    """
    originals: dict[ir.Var, ir.Var] = {}
    uses = ir.mention_counts(*body)
    for own in [body, *(inner for node in ir.walk(*body) for inner in ir.bodies(node))]:
        for at, node in enumerate(own):
            if pair := _copied_by(node):
                copy, original = pair
                later = list(ir.walk(*own[at + 1 :]))
                is_whole = uses[copy] == 1 + sum(ir.reads(n).count(copy) for n in later)
                if is_whole and nodes.stored(*own[at + 1 :]).isdisjoint(pair):
                    originals[copy] = originals.get(original, original)

    def redirected(node: Any) -> ir.Body:
        name = "source" if isinstance(node, ir.Product) else "array"
        if isinstance(node, ir.Load | ir.Product | ir.Expose) and getattr(node, name) in originals:
            changes: dict[str, Any] = {name: originals[getattr(node, name)]}
            return [dataclasses.replace(node, **changes)]
        return [node]

    return nodes.rebuilt(body, redirected) if originals else body


def _copied_by(node: ir.Statement) -> tuple[ir.Var, ir.Var] | None:
    match node:
        case For(body=[ir.Load() as load, ir.Store() as store]):
            is_copy = load.index is store.index is node.index and store.value is load.target
            return (store.array, load.array) if is_copy and store.array not in _OUTPUTS else None
    return None
