"""The pass that notes how each float was worked out from the finite draws.

Two rows of the table may hold equal floats that have other derivatives, as `p` and `1 - p` do at
one half. A gradient must keep those apart.
"""

import dataclasses
import functools
import itertools

from ppl.compiler._integration.building import Code
from ppl.compiler._integration.dependence import Dependence
from ppl.compiler._integration.stretches import ForRows
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops


def add_provenance(body: ir.Body, dependence: Dependence) -> dict[ir.Var, ir.Var]:
    """Gives the hash of each dependent float, which is then dependent too.

    y = x * z       ->      y_hash = hash(17, x_hash, z); y = x * z
    """
    floats = [
        var for var in ir.variables(*body) if var in dependence.variables and var.kind is float
    ]
    hashes, numbers = {var: ir.Var(int, size=var.size) for var in floats}, itertools.count(1)
    # Other variables may have changed since a stretch last ran. With no arena, reads are of data.
    turn, has_arena = ir.Var(int, "turn"), ir.ARENA in ir.variables(*body)

    def mixed(*parts: ir.Expr) -> ir.Expr:
        return functools.reduce(ops.BRANCH, parts, next(numbers))  # type: ignore[arg-type]

    def hash_of(value: ir.Expr) -> ir.Expr:
        if ir.kind_of(value) is not float:
            return ops.convert(value, int)
        if all(var.is_input or var.kind is not float for var in ir.variables_in(value)):
            return 0  # It has no derivative.
        if dependence.variables.isdisjoint(ir.variables_in(value)):
            return mixed(turn)
        if not isinstance(value, ir.Apply):
            return hashes[value]  # type: ignore[index]
        parts = [hash_of(operand) for operand in value.operands]
        if value.op is ops.SELECT:
            return ops.SELECT(value.operands[0], *parts[1:])
        if value.op not in (ops.ADD, ops.SUB, ops.NEG):  # Then its derivative has their values.
            parts += [ops.BITS_OF(own) for own in value.operands if ir.kind_of(own) is float]
        return mixed(*parts)

    def noted(node: ir.Statement) -> ir.Body:
        code, own = Code(), next(filter(None, map(hashes.get, ir.writes(node))), None)
        if own is None:
            return [node]
        if isinstance(node, ir.Fresh):
            code.emit(ir.Fresh(own))
        elif isinstance(node, ir.Store):
            code.store(own, node.index, hash_of(node.value))
        elif isinstance(node, ir.Load) and node.array in hashes:
            code.set(own, code.load(hashes[node.array], node.index))
        elif isinstance(node, ir.Assign):
            code.set(own, hash_of(node.value))
        else:
            indices = [var for var in ir.reads(node) if var.kind is int and var.size is None]
            code.set(
                own, 0 if isinstance(node, ir.Read) and not has_arena else mixed(turn, *indices)
            )
        return [*code.body, node]

    for stretch in ir.find(ForRows, *body):
        ir.rewrite(stretch.body, noted)
    ticking = ir.Assign(turn, ops.ADD(turn, 1))
    ir.rewrite(
        body, lambda node: [*[dataclasses.replace(ticking)] * isinstance(node, ForRows), node]
    )
    body.insert(0, ir.Assign(turn, 0))
    dependence.variables.update(hashes.values())
    return hashes
