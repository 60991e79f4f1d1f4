"""The pass that gives some operations to kernels that take a block of particles at once."""

from collections.abc import Collection

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.liveness import read_before_written
from ppl.compiler._ir.variation import Variation

# For the columns whose result is not wanted. Each such kernel is quick at it.
_FILLERS = {float: 0.5, int: 0}


def call_on_blocks(
    body: ir.Body, variation: Variation, health: ir.Var, kept: Collection[ir.Var]
) -> list[ir.Var]:
    """Edit `body`, and give the new variables that vary. A branch around such a call is flattened.

    if a:                       g = a
        b = f(x)                b = f(x)
        y = lgamma(b)    ->     c = select(g, b, 0.5)
                                d = lgamma(c) for all particles
                                y = select(g, d, y)

    What is `kept` may be read from outside the program.
    """
    rewriter = _Rewriter(body, variation, health, kept)
    rewriter.shared_body(body)
    return rewriter.rows


class _Rewriter:
    def __init__(
        self, body: ir.Body, variation: Variation, health: ir.Var, kept: Collection[ir.Var]
    ) -> None:
        self.variation, self.health, self.kept = variation, health, kept
        self.mentions, self.varying = ir.mention_counts(*body), set(variation.variables)
        # The temporaries of the branch that is being flattened. Any particle may work them out.
        self.own: set[ir.Var] = set()
        self.rows: list[ir.Var] = []

    def shared_body(self, body: ir.Body) -> None:
        new: ir.Body = []
        for node in body:
            if node not in self.variation.statements:
                if isinstance(node, ir.Loop) and node.shortcut and self._suits(node, node.shortcut):
                    new.append(node.shortcut)
                    continue
                for inner in ir.bodies(node):
                    self.shared_body(inner)
                new.append(node)
            elif _has_block_op(node) and not ir.escaping_jumps(node):
                self.own = self._temporaries(node)
                new += self._guarded(node, True)
            else:
                new.append(node)
        body[:] = new

    def _suits(self, loop: ir.Loop, product: ir.Product) -> bool:
        """Whether the loop is still needed, and only the vector differs between particles."""
        used, (source, *others) = ir.variables(loop), ir.reads(product)
        are_shared = all(v.is_input or (v in used and v not in self.varying) for v in others)
        return product.target in used and source in self.varying and are_shared

    def _temporaries(self, branch: ir.Statement) -> set[ir.Var]:
        inside, earlier = ir.mention_counts(branch), read_before_written([branch], ())
        written = ir.write_counts(branch)
        once = (var for var, count in written.items() if count == 1 and var not in self.kept)
        return {var for var in once if inside[var] == self.mentions[var] and var not in earlier}

    def _guarded(self, node: ir.Statement, guard: ir.Atom) -> ir.Body:
        """Statements that do what `node` does for the particles with `guard`."""
        if isinstance(node, ir.If) and _has_block_op(node):
            return self._branch(node, guard)
        if isinstance(node, ir.Assign):
            is_shared = (
                self.varying.isdisjoint(ir.reads(node)) and ir.cost_of(node) <= ir.Cost.SCALAR
            )
            if node.target in self.own and is_shared:
                self.varying.remove(node.target)
                return [node]
            if _has_block_op(node) and not is_shared:
                return self._call(node, guard)
            if is_shared or ir.cost_of(node) < ir.Cost.SCALAR:
                return [self._assignment(node.target, node.value, guard)]
        if guard is True:
            return [node]
        if isinstance(node, ir.Check):
            return [ir.Check(ops.SELECT(guard, node.holds, True), node.number)]
        return [ir.If(guard, [node])]

    def _branch(self, node: ir.If, guard: ir.Atom) -> ir.Body:
        def arm(body: ir.Body, own: ir.Atom) -> ir.Body:
            return [new for inner in body for new in self._guarded(inner, own)]

        if self.varying.isdisjoint(ir.reads(node)):
            return [
                ir.If(node.test, arm(node.then, guard), arm(node.orelse, guard), node.is_option)
            ]
        # Not by `&`: for the other particles the test may be garbage, which LLVM would spread.
        tests = [node.test, ops.NOT(node.test)]
        tests = tests if guard is True else [ops.SELECT(guard, test, False) for test in tests]
        guards = [ir.Assign(ir.Var(bool), test) for test in tests[: 1 + bool(node.orelse)]]
        arms = (arm(body, own.target) for body, own in zip(ir.bodies(node), guards, strict=False))
        return [*guards, *(new for body in arms for new in body)]

    def _call(self, node: ir.Assign, guard: ir.Atom) -> ir.Body:
        call = node.value
        assert isinstance(call, ir.Apply)
        is_wanted, masks = guard, ir.Body()
        if call.op.cost >= ir.Cost.UNSAFE:
            is_sound = ops.AND(ops.LT(self.health, 2), ops.LT(ir.COLUMN, ir.COUNT))
            masks.append(ir.Assign(is_wanted := ir.Var(bool), ops.SELECT(guard, is_sound, False)))
        operands = [ir.Var(ir.kind_of(operand)) for operand in call.operands]
        for row, operand in zip(operands, call.operands, strict=True):
            value = (
                operand if is_wanted is True else ops.SELECT(is_wanted, operand, _FILLERS[row.kind])
            )
            masks.append(ir.Assign(row, value))
        self.rows += [*operands, result := ir.Var(call.kind)]
        return [
            *masks,
            ir.BlockCall(result, call.op(*operands)),
            self._assignment(node.target, result, guard),
        ]

    def _assignment(self, target: ir.Var, value: ir.Expr, guard: ir.Atom) -> ir.Assign:
        is_plain = guard is True or target in self.own
        return ir.Assign(target, value if is_plain else ops.SELECT(guard, value, target))


def _has_block_op(node: ir.Statement) -> bool:
    """Outside any loop of its own."""
    if isinstance(node, ir.If):
        return any(map(_has_block_op, node.then + node.orelse))
    call = node.value if isinstance(node, ir.Assign) else None
    if not isinstance(call, ir.Apply) or call.op.over_block is None:
        return False
    return all(ir.cost_of(operand) < ir.Cost.SCALAR for operand in call.operands)
