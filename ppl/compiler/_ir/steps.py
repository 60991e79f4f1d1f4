"""The pass that turns a program that suspends into one that takes a single step."""

import abc
from typing import Any, ClassVar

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
    splitter = _StepSplitter(place)
    splitter.add(body)
    return splitter.finished(), splitter.resumptions


class Splitter(abc.ABC):
    """Cuts statements into segments, and makes a loop that runs the one that `place` names."""

    CUTS: ClassVar[tuple[type[ir.Statement], ...]]

    def __init__(self, place: ir.Var) -> None:
        self.place, self.whole, self.turn = place, ir.Block(), ir.Block()
        self.segments: list[ir.Body] = [[]]
        self.current = self.segments[0]
        self._ends: dict[ir.Block, int] = {}

    @abc.abstractmethod
    def cut(self, node: Any) -> None:
        """Add one of the `CUTS`."""

    def finished(self) -> ir.Block:
        self.go(FINISHED, self.whole)
        for number, segment in enumerate(self.segments):
            here = ir.Var(bool, "here")
            self.turn.body += [ir.Assign(here, ops.EQ(self.place, number)), ir.If(here, segment)]
        # A particle that has finished matches no segment.
        self.turn.body.append(ir.Jump(self.whole))
        self.whole.body = [ir.Loop([self.turn])]
        return self.whole

    def add(self, body: ir.Body) -> None:
        for node in body:
            if not any(isinstance(inner, self.CUTS) for inner in ir.walk(node)):
                ir.rewrite(whole := [node], self._redirected)
                self.current += whole
            elif isinstance(node, self.CUTS):
                self.cut(node)
            elif isinstance(node, ir.Loop):
                self._enter(head := self.new_segment())
                self.add(node.body)
                self.go(head, self.turn)
            elif isinstance(node, ir.Block):
                self._ends[node] = self.new_segment()
                self.add(node.body)
                self._enter(self._ends[node])
            else:
                assert isinstance(node, ir.If), node
                split, end = ir.If(node.test), self.new_segment()
                self.current.append(split)
                for self.current, arm in zip(ir.bodies(split), ir.bodies(node), strict=True):
                    self.add(arm)
                    self.go(end, self.turn)
                self.current = self.segments[end]

    def go(self, number: ir.Atom, block: ir.Block) -> None:
        if not (self.current and isinstance(self.current[-1], ir.Jump)):
            self.current += [ops.move(self.place, number), ir.Jump(block)]
        self.current = []

    def new_segment(self) -> int:
        self.segments.append([])
        return len(self.segments) - 1

    def _enter(self, number: int) -> None:
        self.go(number, self.turn)
        self.current = self.segments[number]

    def _redirected(self, node: ir.Statement) -> ir.Body:
        """A jump to a block that has been taken apart becomes a change of place."""
        if isinstance(node, ir.Jump) and node.block in self._ends:
            return [ops.move(self.place, self._ends[node.block]), ir.Jump(self.turn)]
        return [node]


class _StepSplitter(Splitter):
    CUTS = (ir.Suspend,)

    def __init__(self, place: ir.Var) -> None:
        super().__init__(place)
        self.resumptions: dict[ir.Suspend, int] = {}

    def cut(self, node: ir.Suspend) -> None:
        self.resumptions[node] = self.new_segment()
        self.go(self.resumptions[node], self.whole)
        self.current = self.segments[-1]
