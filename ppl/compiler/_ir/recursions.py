"""The pass that turns each recursion into a loop with a stack."""

import abc
import itertools
import sys
from collections.abc import Iterable

from ppl.compiler import _arena as arena
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.liveness import Live
from ppl.compiler._ir.steps import FINISHED, Splitter
from ppl.compiler._ir.variation import Variation

# Python itself runs out of memory at about this depth.
_DEEPEST = 1_000_000
# The passes are recursive themselves.
_MOST_NESTED = 60


class NeedsHeap(Exception):
    """A stack holds arrays, or outlasts a step and differs between particles."""


def deepest_recursion() -> int:
    return min(sys.getrecursionlimit(), _DEEPEST)


def lower_recursions(
    body: ir.Body, across: dict[ir.Statement, Live], seeds: Iterable[ir.Var], has_heap: bool
) -> int:
    """Edit `body` and `across`. Gives the cells that stacks take beyond the heap.

    recursion f:                    push(1); n = 5; place = 2
      start: call f: n = 5          loop:
      body:                   ->        if place == 1: pop(); leave
        ...                             if place == 2: ...; push(3, n); n = n - 1
        call f: n = n - 1               if place == 3: n = pop(); ...; place = top()
    """
    if not (recursions := ir.whole_recursions(*body)):
        return 0
    variation, end = Variation(body, seeds), arena.LIMIT
    diverges = not variation.statements.isdisjoint(ir.find(ir.Suspend, *body))
    for node in reversed(recursions):
        saved = [across[call] for call in ir.find(ir.Recurse, node)]
        every, width = frozenset[ir.Var]().union(*saved), 1 + max(map(len, saved))
        is_shared = not (diverges or node in variation.statements or every & variation.variables)
        is_lasting = ir.suspends(node)
        if any(var.size is not None for var in every) or (
            is_lasting and not (is_shared or has_heap)
        ):
            raise NeedsHeap
        stack: _Stack
        if has_heap and (is_lasting or any(var.is_handle for var in every)):
            stack = _HeapStack(node.faults[1])
        elif is_lasting:
            stack = _SharedStack(width)
        else:
            stack, end = _ScratchStack(end, width), end + width * (deepest_recursion() + 1)
        for pause in ir.walk(node):
            if isinstance(pause, ir.Suspend | ir.Collect):
                across[pause] |= stack.variables
        cleared = [] if is_lasting else [ops.move(var, 0) for var in _own_variables(body, node)]
        splitter = _RecursionSplitter(stack, across, ir.variables(node))
        splitter.add([node])
        machine = splitter.finished() if is_lasting else splitter.with_direct_jumps()
        loop = [*cleared, *stack.begin(), ops.move(splitter.place, 0), machine]
        _replace(body, node, loop if is_lasting else [ir.Together(loop)])
    return end - arena.LIMIT


def _own_variables(body: ir.Body, node: ir.Recursion) -> list[ir.Var]:
    """Those that it alone assigns. In a loop over segments they would seem to outlast a call."""
    inside = dict.fromkeys(ir.walk(node))
    others = {var for own in ir.walk(*body) if own not in inside for var in ir.writes(own)}
    written = dict.fromkeys(var for own in inside for var in ir.writes(own))
    return [var for var in written if var.size is None and var not in others]


def _replace(body: ir.Body, old: ir.Statement, new: ir.Body) -> None:
    ir.rewrite(body, lambda node: new if node is old else [node])


class _Stack(abc.ABC):
    """A frame holds the place to return to, and then the caller's variables."""

    def __init__(self) -> None:
        self.depth = ir.Var(int, "depth")
        self.variables = frozenset([self.depth])

    def begin(self) -> ir.Body:
        return [ops.move(self.depth, 0)]

    def push(self, size: int) -> ir.Body:
        return [ir.Assign(self.depth, ops.ADD(self.depth, 1))]

    def pop(self) -> ir.Body:
        return [ir.Assign(self.depth, ops.SUB(self.depth, 1))]

    @abc.abstractmethod
    def write(self, position: int, value: ir.Atom) -> ir.Body: ...

    @abc.abstractmethod
    def read(self, position: int, target: ir.Var) -> ir.Body: ...


class _ScratchStack(_Stack):
    """For a recursion within a step. It lies in the arena, beyond the heap."""

    def __init__(self, start: int, width: int) -> None:
        super().__init__()
        self._frame = ops.ADD(start, ops.MUL(self.depth, width))

    def write(self, position: int, value: ir.Atom) -> ir.Body:
        return [ir.Write(ir.ARENA, ops.ADD(self._frame, position), value)]

    def read(self, position: int, target: ir.Var) -> ir.Body:
        return [ir.Read(target, ir.ARENA, ops.ADD(self._frame, position))]


class _SharedStack(_Stack):
    """For a recursion that all particles go through together, as over a tree in the data."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._array = ir.Var(int, "stack", size=width * (deepest_recursion() + 1))
        self._frame = ops.MUL(self.depth, width)
        self.variables |= {self._array}

    def write(self, position: int, value: ir.Atom) -> ir.Body:
        bits = ops.BITS_OF(value) if ir.kind_of(value) is float else ops.convert(value, int)
        return [ir.Store(self._array, ops.ADD(self._frame, position), bits)]

    def read(self, position: int, target: ir.Var) -> ir.Body:
        load = ir.Load(bits := ir.Var(int), self._array, ops.ADD(self._frame, position))
        return [load, ops.move(target, ops.FLOAT_OF(bits) if target.kind is float else bits)]


class _HeapStack(_Stack):
    """Each frame is an object, whose first slot holds the one before."""

    def __init__(self, fault: int) -> None:
        super().__init__()
        self._frame, self._fault = ir.Var(int, "frame", is_handle=True), fault
        self.variables |= {self._frame}

    def begin(self) -> ir.Body:
        return [*super().begin(), ops.move(self._frame, 0)]

    def push(self, size: int) -> ir.Body:
        caller = ir.Var(int, is_handle=True)
        new = ops.ALLOCATE(ir.ARENA, arena.POINTER, arena.HEADER + 2 * (size + 1))
        return [
            *super().push(size),
            ir.Assign(caller, self._frame),
            ir.Assign(self._frame, new),
            ir.Check(ops.NE(self._frame, 0), self._fault),
            *self.write(-1, caller),
        ]

    def pop(self) -> ir.Body:
        return [*super().pop(), *self.read(-1, self._frame)]

    def write(self, position: int, value: ir.Atom) -> ir.Body:
        slot = ops.ADD(self._frame, arena.HEADER + 2 * (position + 1))
        is_handle = isinstance(value, ir.Var) and value.is_handle
        tag: ir.Body = [ir.Write(ir.ARENA, slot, arena.POINTER)] if is_handle else []
        return [*tag, ir.Write(ir.ARENA, ops.ADD(slot, 1), value)]

    def read(self, position: int, target: ir.Var) -> ir.Body:
        return [ir.Read(target, ir.ARENA, ops.ADD(self._frame, arena.HEADER + 2 * position + 3))]


class _RecursionSplitter(Splitter):
    CUTS = ir.Recursion, ir.Recurse

    def __init__(self, stack: _Stack, saved: dict[ir.Statement, Live], order: list[ir.Var]) -> None:
        super().__init__(ir.Var(int, "resume"))
        self._stack, self._saved, self._order = stack, saved, order
        self._entries: dict[ir.Recursion, int] = {}

    def cut(self, node: ir.Recursion | ir.Recurse) -> None:
        if isinstance(node, ir.Recurse):
            return self._call(node)
        self._entries[node] = entry = self.new_segment()
        self.add(node.start)
        after, self.current = self.current, self.segments[entry]
        self.add(node.body)
        self.current += self._stack.read(0, back := ir.Var(int))
        self.go(back, self.turn)
        self.current = after

    def with_direct_jumps(self) -> ir.Block:
        """As `finished`, but a jump to a later segment does not pass through the tests of `place`.

        Those are hard to predict, and LLVM does not see through them at the top of a loop.
        """
        if len(self.segments) > _MOST_NESTED:
            return self.finished()
        self.go(FINISHED, self.whole)
        order = self._in_order_of_flow()
        starts = {number: ir.Block() for number in order}
        body: ir.Body = []
        for number in order:
            here = ir.Var(bool, "here")
            body += [
                ir.Assign(here, ops.EQ(self.place, number)),
                ir.If(here, [ir.Jump(starts[number])]),
            ]
        body.append(ir.Jump(self.whole))
        for position, number in enumerate(order):
            for own, target in self._jumps_in(number):
                if target in order[position + 1 :]:
                    own.block = starts[target]
            starts[number].body, body = body, [starts[number], *self.segments[number]]
        self.turn.body, self.whole.body = body, [ir.Loop([self.turn])]
        return self.whole

    def _jumps_in(self, number: int) -> list[tuple[ir.Jump, int]]:
        """Those to a known segment, and its number."""
        segment = self.segments[number]
        bodies = [segment, *(own for node in ir.walk(*segment) for own in ir.bodies(node))]
        return [
            (jump, move.value)
            for own in bodies
            for move, jump in itertools.pairwise(own)
            if isinstance(jump, ir.Jump) and jump.block is self.turn
            if isinstance(move, ir.Assign) and type(move.value) is int
        ]

    def _in_order_of_flow(self) -> list[int]:
        done: list[int] = []

        def visit(number: int, around: tuple[int, ...]) -> None:
            if number not in done and number not in around:
                for _, target in self._jumps_in(number):
                    visit(target, (*around, number))
                done.append(number)

        for number in range(len(self.segments)):
            visit(number, ())
        return done[::-1]

    def _call(self, node: ir.Recurse) -> None:
        stack, back = self._stack, self.new_segment()
        saved = [var for var in self._order if var in self._saved[node]]
        self.current.append(
            ir.Check(ops.LT(stack.depth, deepest_recursion()), node.target.faults[0])
        )
        self.current += stack.push(1 + len(saved))
        frame: list[ir.Atom] = [back, *saved]
        for position, value in enumerate(frame):
            self.current += stack.write(position, value)
        self.add(node.entering)
        self.go(self._entries[node.target], self.turn)
        self.current = self.segments[back]
        self.add(node.leaving)
        for position, var in enumerate(saved, 1):
            self.current += stack.read(position, var)
        self.current += stack.pop()
