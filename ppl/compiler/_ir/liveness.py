"""The pass that removes unused work, and finds what must be kept between steps."""

from collections.abc import Iterable

from ppl.compiler._ir import nodes as ir

Live = frozenset[ir.Var]


def remove_dead_code(body: ir.Body, outputs: Iterable[ir.Var]) -> dict[ir.Suspend, Live]:
    """Edit `body`, and give the variables that are live across each suspension.

        a = f()
        b = g()         ->      a = f()
        suspend                 suspend         # {a}
        check a                 check a

    `outputs` are read at the end of each step.
    """
    analysis = _Analysis(frozenset(outputs))
    analysis.block(body, analysis.outputs)
    ir.rewrite(body, lambda node: [node] if node in analysis.needed else [])
    return analysis.across


def read_before_written(body: ir.Body, outputs: Iterable[ir.Var]) -> Live:
    """The variables whose values from before `body` matter, if `outputs` are read after it."""
    arrays = [node.array for node in ir.find(ir.Store, *body)]
    return _Analysis(frozenset()).block(body, frozenset([*outputs, *arrays]))


class _Analysis:
    def __init__(self, outputs: Live) -> None:
        self.outputs = outputs
        self.needed: set[ir.Statement] = set()
        self.across: dict[ir.Suspend, Live] = {}
        self._at: dict[ir.Block | ir.Loop, Live] = {}

    def block(self, body: ir.Body, live: Live) -> Live:
        for node in reversed(body):
            live = self._statement(node, live)
        return live

    def _statement(self, node: ir.Statement, live: Live) -> Live:
        match node:
            case ir.If():
                live = self.block(node.then, live) | self.block(node.orelse, live)
                if self.needed.isdisjoint(node.then + node.orelse):
                    return live
            case ir.Block():
                self._at[node] = live
                live = self.block(node.body, live)
            case ir.Loop():
                # The sets only grow, so an inner loop starts from its answer on the last visit.
                head = self._at.get(node, frozenset())
                while (live := head | self.block(node.body, head)) != head:
                    head = live
                self._at[node] = head
            case ir.Jump():
                live = self._at[node.block]
            case ir.Suspend():
                self.across[node] = live = live.union(node.keeps)
                live |= self.outputs
            case _ if node.TARGETS:
                if ir.cost_of(node) is not ir.Cost.EFFECT and live.isdisjoint(ir.writes(node)):
                    return live
                if not isinstance(node, ir.Store):
                    live = live.difference(ir.writes(node))
        self.needed.add(node)
        return live.union(ir.reads(node))
