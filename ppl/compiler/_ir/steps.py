"""The pass that turns a program that suspends into one that takes a single step."""

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

FINISHED = -1


def split_into_steps(body: ir.Body, place: ir.Var) -> tuple[ir.Block, dict[ir.Suspend, int]]:
    """Gives a block that runs from `place` to the next suspension, and the place after each.

        loop:                   block:
            a()                     loop:
            suspend     ->              if place == 1: a(); place = 2; leave block
            b()                         if place == 2: b(); place = 1

    Only the statements that hold a suspension are taken apart, so no code is repeated.
    """
    splitter = _Splitter(place)
    splitter.add(body)
    splitter.go(FINISHED, splitter.step)
    for number, segment in enumerate(splitter.segments):
        here = ir.Var(bool, "here")
        splitter.turn.body += [
            ir.Assign(here, ops.EQ(place, number)),
            ir.If(here, segment),
        ]
    # A particle that has finished matches no segment.
    splitter.turn.body.append(ir.Jump(splitter.step))
    splitter.step.body = [ir.Loop([splitter.turn])]
    return splitter.step, splitter.resumptions


class _Splitter:
    def __init__(self, place: ir.Var) -> None:
        self.place, self.step, self.turn = place, ir.Block(), ir.Block()
        self.segments: list[ir.Body] = [[]]
        self.resumptions: dict[ir.Suspend, int] = {}
        self._current = self.segments[0]
        self._ends: dict[ir.Block, int] = {}

    def add(self, body: ir.Body) -> None:
        for node in body:
            if not ir.suspends(node):
                ir.rewrite(whole := [node], self._redirected)
                self._current += whole
            elif isinstance(node, ir.Suspend):
                self.resumptions[node] = self._new_segment()
                self.go(self.resumptions[node], self.step)
                self._current = self.segments[-1]
            elif isinstance(node, ir.Loop):
                self._enter(head := self._new_segment())
                self.add(node.body)
                self.go(head, self.turn)
            elif isinstance(node, ir.Block):
                self._ends[node] = self._new_segment()
                self.add(node.body)
                self._enter(self._ends[node])
            elif isinstance(node, ir.If):
                split, end = ir.If(node.test), self._new_segment()
                self._current.append(split)
                for self._current, arm in zip(ir.bodies(split), ir.bodies(node), strict=True):
                    self.add(arm)
                    self.go(end, self.turn)
                self._current = self.segments[end]

    def go(self, number: int, block: ir.Block) -> None:
        if not (self._current and isinstance(self._current[-1], ir.Jump)):
            self._current += [ops.move(self.place, number), ir.Jump(block)]
        self._current = []

    def _enter(self, number: int) -> None:
        self.go(number, self.turn)
        self._current = self.segments[number]

    def _new_segment(self) -> int:
        self.segments.append([])
        return len(self.segments) - 1

    def _redirected(self, node: ir.Statement) -> ir.Body:
        """A jump to a block that has been taken apart becomes a change of place."""
        if isinstance(node, ir.Jump) and node.block in self._ends:
            return [ops.move(self.place, self._ends[node.block]), ir.Jump(self.turn)]
        return [node]
