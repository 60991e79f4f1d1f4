"""The pass that turns most jumps back into plain `if` and `else`."""

from ppl.compiler._ir import nodes as ir


def simplify_jumps(body: ir.Body, ending: frozenset[ir.Block] = frozenset()) -> ir.Body:
    """Remove the jumps that lead where control would go anyway, and shrink blocks to fit the rest.

        block:                          a = f()
            a = f()                     if a:
            if a:               ->          b = 1
                b = 1                   else:
                leave block                 b = 2
            b = 2

    `ending` holds the blocks that end where `body` does.
    """
    simplified: ir.Body = []
    for position, node in enumerate(body):
        rest = body[position + 1 :]
        here = frozenset() if rest else ending
        if isinstance(node, ir.Jump):
            return simplified if node.block in ending else [*simplified, node]
        if isinstance(node, ir.If):
            arms = [node.then, node.orelse]
            leaving = [arm for arm in arms if _always_leaves(arm, ending)]
            if leaving and rest:
                arms = [
                    arm if any(arm is other for other in leaving) else arm + rest for arm in arms
                ]
                here, rest = ending, []
            then, orelse = (simplify_jumps(arm, here) for arm in arms)
            simplified.append(ir.If(node.test, then, orelse, node.is_option))
        elif isinstance(node, ir.Block):
            simplified += _shrunk(node, simplify_jumps(node.body, here | {node}))
        else:
            for inner in ir.bodies(node):
                inner[:] = simplify_jumps(inner)
            simplified.append(node)
        if not rest:
            break
    return simplified


def _always_leaves(body: ir.Body, blocks: frozenset[ir.Block]) -> bool:
    last = body[-1] if body else None
    if isinstance(last, ir.If):
        return _always_leaves(last.then, blocks) and _always_leaves(last.orelse, blocks)
    return isinstance(last, ir.Jump) and last.block in blocks


def _shrunk(block: ir.Block, body: ir.Body) -> ir.Body:
    """What comes before the first jump can then be shared, even if the rest varies."""
    for position, node in enumerate(body):
        if block in ir.escaping_jumps(node):
            block.body = body[position:]
            return [*body[:position], block]
    return body
