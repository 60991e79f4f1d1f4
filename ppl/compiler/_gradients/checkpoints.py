"""Long loops under a schedule. Only one *stretch* of turns is on the tape at a time.

Between two stretches the kernel calls back, and Python keeps or restores the loop's state.
"""

import math
from collections.abc import Callable, Container
from typing import NamedTuple

from ppl.compiler._gradients import controls, nodes, operations
from ppl.compiler._gradients.nodes import For, Repeat, op_of
from ppl.compiler._gradients.tape import TOP
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

# The statements that a stretch runs, at the least. Python's share of the time is then small.
STRETCH = 2**15
# A loop with so few turns leaves the schedule to those inside it.
_FEW_TURNS = 16
_BOXING = operations.BOX, operations.UNBOX, operations.JACOBIAN


class Stretch(NamedTuple):
    # What comes before the first, and the statements of one.
    start: ir.Body
    body: ir.Body
    # Whether another follows.
    goes_on: ir.Var
    counters: set[ir.Var]
    # The state.
    scalars: list[ir.Var]
    arrays: list[ir.Var]


class Checkpoints:
    """Rewrites the loops of one program."""

    def __init__(self, size_of: Callable[[ir.Var], int], has_lasting_heap: bool) -> None:
        self._size_of, self._has_lasting_heap = size_of, has_lasting_heap
        # For each loop, the arrays that hold its state.
        self.states: list[list[ir.Var]] = []
        # Whether a long loop is left on the tape as a whole.
        self.falls_short = False

    def stretch_of(self, loop: nodes.Loop, lasting: Container[ir.Statement]) -> Stretch | None:
        """None if the loop is to be left as it is. The `lasting` loads read no state."""
        inside, work = list(ir.walk(*loop.body)), nodes.work_in(loop.body)
        count = loop.count if isinstance(loop, For) and isinstance(loop.count, int) else math.inf
        if count * work <= STRETCH or (count <= _FEW_TURNS and work > STRETCH * _FEW_TURNS):
            return None
        uses_heap = self._has_lasting_heap and ir.ARENA in ir.variables(loop)
        if uses_heap or any(op_of(node) in _BOXING for node in inside):
            self.falls_short |= count > _FEW_TURNS
            return None
        read = (var for node in inside if node not in lasting for var in ir.reads(node))
        arrays = [*dict.fromkeys(var for var in read if var.size is not None)]
        arrays = [array for array in arrays if array is not controls.POSITION_ARRAY]
        turns = max(max(STRETCH, sum(map(self._size_of, arrays))) // work, 1)
        copies = [node for node in loop.body if isinstance(node, ir.Assign)]
        carried = [n.value for n in copies if isinstance(n.value, ir.Var)]
        carried = [var for var in carried if any(node.target is var for node in copies)]
        done, goes_on = ir.Var(int, "done"), ir.Var(bool, "goes_on")
        given = turns, done, goes_on
        body = _of_for(loop, *given) if isinstance(loop, For) else _of_repeat(loop, *given)
        state = [done, *carried]
        return Stretch([ir.Assign(done, 0)], body, goes_on, {done, goes_on}, state, arrays)

    def sweeps(
        self, stretch: Stretch, taped: ir.Body, backward: ir.Body
    ) -> tuple[ir.Body, ir.Body]:
        """The way forward and the way back, from those of one stretch."""
        cells = ir.Var(float, "state", size=len(stretch.scalars))
        self.states.append([cells, *stretch.arrays])
        number, base, answer, more = len(self.states) - 1, ir.Var(int), ir.Var(int), ir.Var(bool)

        def ask(request: int) -> ir.Body:
            call = operations.CALL_BACK(controls.CALLBACK_CELL, request, number)
            return [ir.Assign(answer, call), ir.Check(ops.NE(answer, 0), controls.STOPPED)]

        pairs = list(enumerate(stretch.scalars))
        saving: ir.Body = [ir.Write(base, at, var) for at, var in pairs]
        saving.insert(0, ir.Expose(base, cells, True))
        loading: ir.Body = [saving[0], *(ir.Read(var, base, at) for at, var in pairs)]
        offering = Repeat(saving + ask(controls.OFFER) + stretch.body, stretch.goes_on)
        top = ir.Var(int)
        reversing: ir.Body = [ir.Assign(top, TOP), *taped, *backward, ir.Assign(TOP, top)]
        turn: ir.Body = [
            *ask(controls.NEXT),
            *loading,
            ir.Assign(more, ops.NE(answer, controls.FINISH)),
            ir.If(
                ops.EQ(answer, controls.ADVANCE),
                stretch.body + saving,
                [ir.If(more, reversing)],
            ),
        ]
        return [*stretch.start, *ask(controls.BEGIN_LOOP), offering], [Repeat(turn, more)]


def _of_for(loop: For, turns: int, done: ir.Var, goes_on: ir.Var) -> ir.Body:
    first, count, turn = ir.Var(int, "first"), ir.Var(int, "count"), ir.Var(int, "turn")
    left, index = ops.SUB(loop.count, first), ir.Assign(loop.index, ops.ADD(first, turn))
    return [
        ir.Assign(first, done),
        ir.Assign(count, ops.SELECT(ops.LT(left, turns), left, turns)),
        For(turn, count, [index, *loop.body], loop.vectorises),
        ir.Assign(done, ops.ADD(first, count)),
        ir.Assign(goes_on, ops.LT(done, loop.count)),
    ]


def _of_repeat(loop: Repeat, turns: int, done: ir.Var, goes_on: ir.Var) -> ir.Body:
    more = ir.Var(bool)
    counting: ir.Body = [
        ir.Assign(done, ops.ADD(done, 1)),
        ir.Assign(goes_on, loop.test),
        ir.Assign(more, ops.AND(loop.test, ops.LT(done, turns))),
    ]
    return [ir.Assign(done, 0), Repeat(loop.body + counting, more)]
