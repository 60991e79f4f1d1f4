"""The passes that collect a heap's garbage, and carry the rest from one step to the next."""

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.liveness import Live

_ALLOCATING = ops.ALLOCATE, ops.INSERT_ROW


def add_collections(body: ir.Body) -> None:
    """At the top of each recursion, and of each loop that allocates but may not end a step."""
    messages = {inner for node in ir.find(ir.Together, *body) for inner in ir.walk(node)}
    for node in ir.walk(*body):
        if isinstance(node, ir.Recursion) or (
            isinstance(node, ir.Loop) and node not in messages and _makes_garbage(node)
        ):
            node.body.insert(0, ir.Collect())


def lower_collections(
    body: ir.Body, across: dict[ir.Statement, Live], fault: int, is_compared: bool
) -> ir.Var:
    """Edit `body` and `across`. Gives the variable for the address of a particle's segment.

                        check begin_segment(arena)
                        items = keep(arena, items)
    suspend     ->      segment = end_segment(arena)
                        suspend
                        unpack_segment(arena, segment)

    If particles are to be compared, a digest of the segment is live in place of its address.
    """
    segment, digest = ir.Var(int, "heap"), ir.Var(int, "heap")
    handles = [var for var in ir.variables(*body) if var.is_handle]

    def pack(node: ir.Statement, target: ir.Var) -> ir.Body:
        ends_step, has_room = int(node.ends_step), ir.Var(bool)
        always = int(is_compared or not ends_step)
        return [
            ir.Assign(has_room, ops.BEGIN_SEGMENT(ir.ARENA, ends_step, always)),
            ir.Check(has_room, fault),
            *(ir.Assign(var, ops.KEEP(ir.ARENA, var)) for var in handles if var in across[node]),
            ir.Assign(target, ops.END_SEGMENT(ir.ARENA, ends_step)),
        ]

    def unpack(source: ir.Atom) -> ir.Assign:
        return ir.Assign(ir.Var(int), ops.UNPACK_SEGMENT(ir.ARENA, source))

    def lowered(node: ir.Statement) -> ir.Body:
        if isinstance(node, ir.Collect):
            is_due, kept = ir.Var(bool), ir.Var(int)
            test = ir.Assign(is_due, ops.HAS_GARBAGE(ir.ARENA))
            return [test, ir.If(is_due, [*pack(node, kept), unpack(kept)])]
        if not isinstance(node, ir.Suspend):
            return [node]
        if across[node].isdisjoint(handles):
            return [node, unpack(0)]
        packing = pack(node, segment)
        packing += [ir.Assign(digest, ops.SEGMENT_DIGEST(segment))] * is_compared
        across[node] |= {digest if is_compared else segment}
        return [*packing, node, unpack(segment)]

    ir.rewrite(body, lowered)
    body.insert(0, unpack(0))
    return segment


def _makes_garbage(loop: ir.Loop) -> bool:
    assignments = ir.find(ir.Assign, loop)
    allocates = any(getattr(node.value, "op", None) in _ALLOCATING for node in assignments)
    return allocates and not any(node.ends_step for node in loop.body)
