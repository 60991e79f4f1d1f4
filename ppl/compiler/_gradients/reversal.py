"""The pass that differentiates a program in single form, in reverse mode."""

from collections.abc import Mapping
from typing import Any

from ppl.compiler._gradients import controls, nodes, operations, tape
from ppl.compiler._gradients.activity import active_variables, lasting_loads
from ppl.compiler._gradients.checkpoints import Checkpoints
from ppl.compiler._gradients.derivatives import partials
from ppl.compiler._gradients.nodes import For, Repeat, is_literal, op_of, operands_of
from ppl.compiler._gradients.tape import TOP, Frame
from ppl.compiler._gradients.vectors import Turn
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

_BOXES = controls.BOXES_CELL
# The way forward, and the way back.
Sweeps = tuple[ir.Body, ir.Body]


def differentiated(
    body: ir.Body, specials: Mapping[ir.Atom, str], checkpoints: Checkpoints | None = None
) -> ir.Body:
    """A new body. It adds the gradient of the log density to `GRADIENT_ARRAY`.

                                for j in range(n):
                                    y = exp(position[j]); s = s + y
    for j in range(n):              tape[j] = y
        y = exp(position[j])  ->  ...
        s = s + y               for j in reversed(range(n)):
                                    gradient[j] += d_s * tape[j]

    The adjoint of an element is cleared as the statement that stored it is undone. So the adjoint
    of an array is all zeros again at the end.
    """
    target = controls.result_in(body).value
    reverser = _Reverser(body, active_variables(body, target), specials, checkpoints)
    forward, backward = reverser.body(body, None, reverser.added(target, 1.0))
    return [ir.Assign(TOP, 0), *forward, *backward]


class _Reverser:
    def __init__(
        self,
        body: ir.Body,
        active: set[ir.Var],
        specials: Mapping[ir.Atom, str],
        checkpoints: Checkpoints | None,
    ) -> None:
        self._active, self._specials, self._checkpoints = active, specials, checkpoints
        self._joining, self._lasting = nodes.joining_variables(body) | {TOP}, lasting_loads(body)
        self._adjoints = {controls.POSITION_ARRAY: controls.GRADIENT_ARRAY}
        self._in_vectors = False

    def body(self, body: ir.Body, frame: Frame | None, first: ir.Body | None = None) -> Sweeps:
        """The way back starts with `first`."""
        forward, parts = ir.Body(), list[ir.Body]()
        for node in body:
            own, back = self._statement(node, frame)
            forward += own
            parts.append(back)
        singles = (var for node in body for var in ir.writes(node) if var not in self._joining)
        backward: ir.Body = [
            ir.Assign(self._adjoint(var), -0.0)  # Unlike 0.0, LLVM adds that at no cost.
            for var in singles
            if var in self._active and var.size is None
        ]
        backward += (first or []) + [node for part in reversed(parts) for node in part]
        if frame is None:
            return forward, backward
        saving, restoring = tape.recorded(forward, backward, frame, self._joining, self._lasting)
        return forward + saving, restoring + backward

    def added(self, var: ir.Expr, term: ir.Expr) -> ir.Body:
        """To the adjoint of a scalar."""
        if not isinstance(var, ir.Var) or var not in self._active:
            return []
        add = operations.SUM if self._in_vectors else ops.ADD
        return [ir.Assign(self._adjoint(var), add(self._adjoint(var), term))]

    def _statement(self, node: Any, frame: Frame | None) -> Sweeps:
        match node:
            case ir.If():
                arms = [self.body(arm, frame) for arm in ir.bodies(node)]
                forward, backward = (ir.If(node.test, *own) for own in zip(*arms, strict=True))
                return [forward], [backward] if backward.then or backward.orelse else []
            case For() | Repeat():
                return self._loop(node)
            case ir.Assign():
                return [node], self._assignment(node)
            case ir.Load() if node.target in self._active:
                array, old = self._adjoint(node.array), ir.Var(float)
                total = ops.ADD(old, self._adjoint(node.target))
                return [node], [ir.Load(old, array, node.index), ir.Store(array, node.index, total)]
            case ir.Store() if node.array in self._active:
                array, own = self._adjoint(node.array), ir.Var(float)
                taking: ir.Body = [
                    ir.Load(own, array, node.index),
                    ir.Store(array, node.index, 0.0),
                ]
                return [node], taking + self.added(node.value, own)
            case ir.Product() if node.target in self._active:
                return [node], self._product(node)
        return [node], []

    def _assignment(self, node: ir.Assign) -> ir.Body:
        target, value, operands = node.target, node.value, operands_of(node)
        if op_of(node) is operations.JACOBIAN:
            return [ir.Assign(ir.Var(int), operations.PULL_BACK(_BOXES, target))]
        if op_of(node) is operations.BOX:
            return self.added(operands[1], operations.ADJOINT_IN(_BOXES, target))
        if target not in self._active:
            return []
        adjoint = self._adjoint(target)
        if op_of(node) is operations.UNBOX:
            return [ir.Assign(ir.Var(int), operations.ADD_ADJOINT(_BOXES, operands[1], adjoint))]
        if not isinstance(value, ir.Apply):
            cleared: ir.Body = [ir.Assign(adjoint, -0.0)] if target in self._joining else []
            return self.added(value, adjoint) + cleared
        if value.op is ops.SELECT:
            test, then, orelse = operands
            first = self.added(then, ops.SELECT(test, adjoint, -0.0))
            return first + self.added(orelse, ops.SELECT(test, -0.0, adjoint))
        found = (
            pair for pair in partials(target, value, self._specials) if not is_literal(pair[1], 0)
        )
        return [own for x, slope in found for own in self.added(x, _times(adjoint, slope))]

    def _product(self, node: ir.Product) -> ir.Body:
        target, source = ir.Var(int), ir.Var(int)
        first = ops.ADD(source, ops.MUL(8, node.start))
        turned = node.matrix, node.columns, node.rows, node.across, node.down
        body: ir.Body = [ir.Expose(target, self._adjoint(node.target), True)]
        if node.source in self._active:
            body.append(ir.Expose(source, self._adjoint(node.source), True))
            body.append(ir.Assign(ir.Var(int), operations.ADD_PRODUCT(first, target, *turned)))
        return [*body, ir.Assign(ir.Var(int), operations.CLEAR(target, node.rows))]

    def _loop(self, node: nodes.Loop) -> Sweeps:
        checkpoints = self._checkpoints
        if (
            checkpoints
            and not self._active.isdisjoint(ir.variables(node))
            and (stretch := checkpoints.stretch_of(node, self._lasting))
        ):
            self._checkpoints = None
            self._joining |= stretch.counters
            taped = self.body(stretch.body, None)
            self._checkpoints = checkpoints
            return checkpoints.sweeps(stretch, *taped)
        return self._for(node) if isinstance(node, For) else self._repeat(node)

    def _for(self, node: For) -> Sweeps:
        """If it vectorises, each value has a column of the tape."""
        frame, start = Frame(node.count if node.vectorises else 1), ir.Var(int, "frames")
        loaded = {own.array for own in ir.find(ir.Load, node) if own.target in self._active}
        self._in_vectors = node.vectorises and all(map(Turn(node).has_own_elements, loaded))
        is_parallel, (forward, backward) = self._in_vectors, self.body(node.body, frame)
        self._in_vectors, turn = False, ir.Var(int, "turn")
        if not backward:
            return [node], []
        step = node.index if node.vectorises else ops.MUL(node.index, frame.width)
        finding: ir.Body = [ir.Assign(frame.row, ops.ADD(start, step))] if frame.width else []
        index = ir.Assign(
            node.index, turn if is_parallel else ops.SUB(ops.SUB(node.count, 1), turn)
        )
        room = tape.reserved(start, ops.MUL(node.count, frame.width)) if frame.width else []
        return (
            [*room, For(node.index, node.count, finding + forward, node.vectorises)],
            [For(turn, node.count, [index, *finding, *backward], is_parallel)],
        )

    def _repeat(self, node: Repeat) -> Sweeps:
        """The frame of each turn begins with the place of the one before."""
        frame, latest, last = Frame(), ir.Var(int, "latest"), ir.Var(int, "last")
        link, goes_on = frame.new_cell(), ir.Var(bool)
        self._joining.add(latest)
        forward, backward = self.body(node.body, frame)
        if not backward:
            return [node], []
        linking: ir.Body = [ir.Write(controls.TAPE, link, latest), ir.Assign(latest, frame.row)]
        turn = tape.reserved(frame.row, frame.width) + linking + forward
        earlier: ir.Body = [
            ir.Read(frame.row, controls.TAPE, link),
            ir.Assign(goes_on, ops.GE(frame.row, 0)),
        ]
        return (
            [ir.Assign(latest, -1), Repeat(turn, node.test), ir.Assign(last, latest)],
            [ir.Assign(frame.row, last), Repeat(backward + earlier, goes_on)],
        )

    def _adjoint(self, var: ir.Var) -> ir.Var:
        if var not in self._adjoints:
            self._adjoints[var] = ir.Var(float, var.name and f"d_{var.name}", size=var.size)
        return self._adjoints[var]


def _times(adjoint: ir.Var, slope: ir.Expr) -> ir.Expr:
    """A value that was not used adds nothing, even if it or its slope is infinite or NaN."""
    if is_literal(slope, 1, -1):
        return adjoint if slope == 1 else ops.NEG(adjoint)
    if is_literal(slope) and abs(slope) < float("inf"):  # type: ignore[arg-type]
        return ops.MUL(adjoint, slope)
    return ops.SELECT(ops.EQ(adjoint, 0.0), -0.0, ops.MUL(adjoint, slope))
