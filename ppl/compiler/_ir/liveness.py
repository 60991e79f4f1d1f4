"""The pass that removes unused work, and finds what must be kept between steps."""

from collections.abc import Iterable

from ppl.compiler._ir import nodes as ir

Live = frozenset[ir.Var]


def remove_dead_code(body: ir.Body, outputs: Iterable[ir.Var]) -> dict[ir.Statement, Live]:
    """Edit `body`, and give the variables that are live across each `Suspend` and `Collect`.

        a = f()
        b = g()         ->      a = f()
        suspend                 suspend         # {a}
        check a                 check a

    For a `Recurse` it gives those that the call would overwrite, which go on its stack. `outputs`
    are read at the end of each step.
    """
    analysis = _Analysis(frozenset(outputs))
    analysis.block(body, analysis.outputs)
    ir.rewrite(body, lambda node: [node] if node in analysis.needed else [])
    return analysis.across


def live_across(body: ir.Body) -> dict[ir.Statement, Live]:
    """What `remove_dead_code` gives, with no edit."""
    analysis = _Analysis(frozenset())
    analysis.block(body, analysis.outputs)
    return analysis.across


def read_before_written(body: ir.Body, outputs: Iterable[ir.Var]) -> Live:
    """The variables whose values from before `body` matter, if `outputs` are read after it."""
    arrays = [node.array for node in ir.find(ir.Store, *body)]
    return _Analysis(frozenset()).block(body, frozenset([*outputs, *arrays]))


class _Analysis:
    def __init__(self, outputs: Live) -> None:
        self.outputs = outputs
        self.needed: set[ir.Statement] = set()
        self.across: dict[ir.Statement, Live] = {}
        self._at: dict[ir.Statement, Live] = {}
        # For each recursion: what is live at the end of its body, and what a call may overwrite.
        self._at_end: dict[ir.Recursion, Live] = {}
        self._overwritten: dict[ir.Recursion, Live] = {}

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
            case ir.Collect():
                self.across[node] = live
            case ir.Together():
                if node.is_pure and live.isdisjoint(_assigned(node)):
                    return live
                live = self.block(node.body, live)
            case ir.Recursion():
                live = self._recursion(node, live)
            case ir.Recurse():
                kept = live & self._overwritten[node.target] - _assigned(*node.leaving)
                self._at_end[node.target] |= self.block(node.leaving, live - kept)
                self.across[node] = kept
                live = kept | self.block(node.entering, self._at[node.target])
            case _ if node.TARGETS:
                if ir.cost_of(node) is not ir.Cost.EFFECT and live.isdisjoint(ir.writes(node)):
                    return live
                if not isinstance(node, ir.Store):
                    live = live.difference(ir.writes(node))
        self.needed.add(node)
        return live.union(ir.reads(node))

    def _recursion(self, node: ir.Recursion, after: Live) -> Live:
        if node not in self._overwritten:
            whole = ir.whole_recursions(node)
            for own in ir.find(ir.Recursion, node):
                around = [other for other in whole if own in ir.walk(other)]
                self._at[own] = self._at_end[own] = frozenset()
                self._overwritten[own] = _assigned(*around[-1].body) - self.outputs
        while True:
            before = self._at[node], self._at_end[node]
            self._at[node] |= self.block(node.body, self._at_end[node])
            live = self.block(node.start, after)
            if before == (self._at[node], self._at_end[node]):
                return live


def _assigned(*nodes: ir.Statement) -> Live:
    """Not the arrays of which only elements are."""
    inside = (inner for inner in ir.walk(*nodes) if not isinstance(inner, ir.Store))
    return frozenset(var for inner in inside for var in ir.writes(inner))
