"""Small pieces of IR that the passes here are made of."""

import contextlib
from collections.abc import Callable, Iterator

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._refusals import Location
from ppl.compiler._staging.stage import Stage, Surroundings
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value, View


class Mark(ir.Collect):
    """A point at which the live variables are wanted."""


class Code:
    """A list of statements that grows."""

    def __init__(self, body: ir.Body | None = None) -> None:
        self.body = [] if body is None else body

    def emit(self, *statements: ir.Statement) -> None:
        self.body += statements

    def let(self, value: ir.Expr) -> ir.Atom:
        if not isinstance(value, ir.Apply):
            return value
        self.set(result := ir.Var(value.kind), value)
        return result

    def set(self, target: ir.Var, value: ir.Expr) -> None:
        self.body.append(ops.move(target, value))

    def load(self, array: ir.Var, index: ir.Expr) -> ir.Var:
        self.emit(ir.Load(result := ir.Var(array.kind), array, self.let(index)))
        return result

    def store(self, array: ir.Var, index: ir.Expr, value: ir.Expr) -> None:
        self.emit(ir.Store(array, self.let(index), self.let(ops.convert(value, array.kind))))

    def when(self, test: ir.Expr) -> "Code":
        self.emit(node := ir.If(self.let(test)))
        return Code(node.then)

    def either(self, test: ir.Expr) -> tuple["Code", "Code"]:
        self.emit(node := ir.If(self.let(test)))
        return Code(node.then), Code(node.orelse)

    @contextlib.contextmanager
    def each(self, count: ir.Atom) -> Iterator[tuple["Code", ir.Atom]]:
        """A loop over `range(count)`, in the form that a gradient knows as one that counts."""
        if count == 1:
            yield self, 0
            return
        index, turn = ir.Var(int, "j"), Code()
        end = ir.Block([ir.Loop(turn.body, count if isinstance(count, int) else None)])
        turn.when(ops.GE(index, count)).emit(ir.Jump(end))
        yield turn, index
        turn.set(index, ops.ADD(index, 1))
        self.emit(ir.Assign(index, 0), end)

    def fill(self, array: ir.Var, element: Callable[["Code", ir.Atom], ir.Expr]) -> None:
        assert isinstance(array.size, int)
        self.emit(ir.Fresh(array))
        with self.each(array.size) as (turn, index):
            turn.store(array, index, element(turn, index))


def element_at(row: ir.Expr, width: int, column: ir.Expr = 0) -> ir.Expr:
    """The position in an array that has rows of this width."""
    start = row * width if isinstance(row, int) else row if width == 1 else ops.MUL(row, width)
    return column if start == 0 else start if column == 0 else ops.ADD(start, column)


def size_of(stage: Stage, var: ir.Var) -> int:
    """1 for a number. The program then depends on it."""
    if not isinstance(size := var.size, ir.Var):
        return 1 if size is None else max(int(size), 0)
    assert size.source is not None
    return max(int(stage.rely_on(Known(stage.precomputation.values[size.source], size.source))), 0)


def stand_in(atom: ir.Atom) -> Value:
    return Scalar(atom, frozenset([atom.kind])) if isinstance(atom, ir.Var) else Known(atom)


def view(array: ir.Var, *shape: int) -> View:
    strides = (*shape[1:], 1)
    return View(
        array.kind, array, values.ZERO, tuple(map(Known, shape)), tuple(map(Known, strides))
    )


def staging(
    stage: Stage, code: Code, at: Location | None
) -> contextlib.AbstractContextManager[None]:
    """For a form that uses none of the model's names."""
    return stage.at(Surroundings(dict.fromkeys(stage.tallies, values.ZERO), at, {}, ()), code.body)


def location_of(stage: Stage, node: ir.Statement) -> Location | None:
    return next(filter(None, map(stage.locations.get, ir.walk(node))), None)


def check(stage: Stage, code: Code, holds: ir.Expr, problem: str, node: ir.Statement) -> None:
    """Its fault is at the line of `node`."""
    number = stage.fault_number(problem, location_of(stage, node))
    code.emit(ir.Check(code.let(holds), number))
