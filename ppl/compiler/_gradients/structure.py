"""The pass that removes all jumps, so that each statement can be run backwards as a whole."""

from collections.abc import Collection, Container
from typing import Any

from ppl.compiler._gradients import controls
from ppl.compiler._gradients.nodes import For, Repeat, op_of, operands_of
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

# The elements from which a matrix times a vector is quicker as a call.
_LEAST_PRODUCT = 100


def without_jumps(
    body: ir.Body, options: Collection[ir.Var] = (), dropped: Container[ir.Statement] = ()
) -> ir.Body:
    """A new body, for the `options` that are set. A loop that only counts becomes a `For`.

    block:                          repeat:
        loop:                           if a: leaving = 1
            if a: leave block   ->      else: b()
            b()                     while leaving == 0
    """
    settings = [ir.Assign(option, option in options) for option in controls.OPTIONS]
    return settings + _Structurer(options, dropped).body(body)[0]


class _Structurer:
    """Each method also gives the blocks that its statements may be leaving."""

    def __init__(self, options: Collection[ir.Var], dropped: Container[ir.Statement]) -> None:
        self._options, self._dropped = options, dropped
        # The number of the block that is being left, or 0.
        self._leaving = ir.Var(int, "leaving")
        self._numbers: dict[ir.Block, int] = {}

    def body(self, body: ir.Body) -> tuple[ir.Body, set[ir.Block]]:
        result: ir.Body = []
        current, left = result, set[ir.Block]()
        for node in body:
            own, leaves = ([], set[ir.Block]()) if node in self._dropped else self._statement(node)
            current += own
            left |= leaves
            if isinstance(node, ir.Jump):
                break
            if leaves and node is not body[-1]:
                current = [ir.Assign(self._leaving, 0)]
                result.append(ir.If(ops.EQ(self._leaving, 0), current))
        return result, left

    def _statement(self, node: ir.Statement) -> tuple[ir.Body, set[ir.Block]]:
        match node:
            case ir.Jump():
                return [ir.Assign(self._leaving, self._number(node.block))], {node.block}
            case ir.If() if node.test in controls.OPTIONS:
                return self.body(node.then if node.test in self._options else node.orelse)
            case ir.If():
                (then, first), (orelse, second) = map(self.body, ir.bodies(node))
                return [ir.If(node.test, then, orelse)], first | second
            case ir.Together():
                return self.body(node.body)
            case ir.Block():
                return self._block(node)
            case ir.Loop():
                inner, left = self.body(node.body)
                goes_on = ir.Assign(ir.Var(bool), ops.EQ(self._leaving, 0))
                return [
                    Repeat([ir.Assign(self._leaving, 0), *inner, goes_on], goes_on.target)
                ], left
        return [] if isinstance(node, ir.Fresh) else [node], set()

    def _block(self, block: ir.Block) -> tuple[ir.Body, set[ir.Block]]:
        inner, left = self._counted(block) or self.body(block.body)
        if block in left:
            is_here = ops.EQ(self._leaving, self._number(block))
            onward = ops.SELECT(is_here, 0, self._leaving) if left - {block} else 0
            inner.append(ir.Assign(self._leaving, onward))
        return inner, left - {block}

    def _counted(self, block: ir.Block) -> tuple[ir.Body, set[ir.Block]] | None:
        """If it is `loop: if j >= n: ...leave; ...; j = j + 1`."""
        loop: Any = block.body[0] if len(block.body) == 1 else None
        if not isinstance(loop, ir.Loop) or len(loop.body) < 3 or op_of(loop.body[0]) is not ops.GE:
            return None
        test, end, *turn = loop.body
        counter, stop = operands_of(test)
        is_end = isinstance(end, ir.If) and end.test in ir.writes(test) and not end.orelse
        if not (is_end and isinstance(end, ir.If) and end.then and _counts(turn, counter, stop)):
            return None
        if not isinstance(end.then[-1], ir.Jump):
            return None
        inner, left = self.body(turn)
        if left:
            return None
        after, left = self.body(end.then)
        count = ir.Assign(ir.Var(int, "count"), ops.SUB(stop, counter))
        goes_on, has_ended = (ir.Assign(ir.writes(test)[0], truth) for truth in (False, True))
        counted = For(ir.Var(int, counter.name), count.target, [goes_on, *inner])
        own: ir.Body = [count, counted]
        if product := loop.shortcut:
            is_large = ops.GE(ops.MUL(product.rows, product.columns), _LEAST_PRODUCT)
            own = [ir.If(ops.AND(is_large, ops.EQ(product.stride, 1)), [product], own)]
        return [*own, has_ended, *after], left

    def _number(self, block: ir.Block) -> int:
        return self._numbers.setdefault(block, len(self._numbers) + 1)


def _counts(turn: ir.Body, counter: Any, stop: Any) -> bool:
    """Whether each turn adds 1 to the counter, and leaves `stop` as it is."""
    writers = [node for node in ir.walk(*turn) if {counter, stop}.intersection(ir.writes(node))]
    if len(writers) != 1 or writers[0] not in turn or ir.writes(writers[0]) != [counter]:
        return False
    last = writers[0]
    if isinstance(last, ir.Assign) and isinstance(source := last.value, ir.Var):
        writers = [node for node in ir.walk(*turn) if source in ir.writes(node)]
    is_plain = len(writers) == 1 and writers[0] in turn[: turn.index(last) + 1]
    is_step = is_plain and op_of(writers[0]) is ops.ADD and operands_of(writers[0]) == (counter, 1)
    return is_step and counter.kind is int and isinstance(stop, ir.Var | int)
