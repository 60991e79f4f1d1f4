"""The pass that moves costly work out of the loop over steps, if it is the same in each."""

from collections.abc import Container

from ppl.compiler._ir import nodes as ir


def hoist_from_steps(body: ir.Body, flags: Container[ir.Expr]) -> None:
    """For a program whose parameters differ between particles, and so are not shared.

    loop:                       b = log(a)
        b = log(a)      ->      loop:
        x = x + b                   x = x + b
        suspend                     suspend

    A branch on one of the `flags` can run at any time, and counts as costly.
    """
    writers = ir.write_counts(*body)

    def hoisted(loop: ir.Statement) -> ir.Body:
        if ir.stepping_loops(loop) != [loop] or any(
            isinstance(n, ir.Recursion | ir.Recurse) for n in ir.walk(loop)
        ):
            return [loop]
        changing = ir.written(loop)
        steady: list[tuple[ir.Statement, set[ir.Var], set[ir.Var]]] = []
        for node in _always_safe(ir.bodies(loop)[0], flags):
            own = ir.write_counts(node)
            reads = {var for inner in ir.walk(node) for var in ir.reads(inner)}
            reads -= own.keys() if node.BODIES else set()
            if changing.isdisjoint(reads) and all(writers[var] == own[var] for var in own):
                steady.append((node, reads, set(own)))
                changing -= own.keys()
        moved, needed = ir.Body(), set[ir.Var]()
        for node, reads, written in reversed(steady):
            if needed & written or node.BODIES or ir.cost_of(node) is ir.Cost.POLYNOMIAL:
                moved.insert(0, node)
                needed |= reads
        ir.rewrite(ir.bodies(loop)[0], lambda node: [node] * (node not in moved))
        return [*moved, loop]

    ir.rewrite(body, hoisted)


def _always_safe(body: ir.Body, flags: Container[ir.Expr]) -> ir.Body:
    """In order, those that can neither fail nor read memory that changes."""
    found = ir.Body()
    for node in body:
        if isinstance(node, ir.If) and node.test in flags:
            found += [node] * (not ir.find(ir.Check, node))
        elif isinstance(node, ir.Assign) and ir.cost_of(node) <= ir.Cost.POLYNOMIAL:
            is_of_the_step = any(var.control_cell is not None for var in ir.reads(node))
            found += [node] * (
                not is_of_the_step and not any(v.is_handle for v in ir.variables(node))
            )
        elif not isinstance(node, ir.Together) and not (isinstance(node, ir.If) and node.is_option):
            found += [own for inner in ir.bodies(node) for own in _always_safe(inner, flags)]
    return found
