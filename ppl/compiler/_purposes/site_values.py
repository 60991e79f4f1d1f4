"""Gives a site a value that it has not drawn."""

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._row_layouts import Numbers
from ppl.compiler._staging import cells, flow, strided
from ppl.compiler._staging.slots import constant
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value, View


def layout_of(stage: Stage, value: Value) -> Numbers:
    shape = values.shape_of(value)
    if not all(isinstance(length, Known) for length in shape):
        stage.refuse("it draws an array whose length changes; draw its elements in a loop")
    return Numbers(values.kind_of(value), tuple(map(constant, shape)))


def make_room(stage: Stage, value: Value) -> None:
    """As the draw would have."""
    if isinstance(value, View) and value.storage and value.storage.is_handle:
        cells.allocate_numbers(stage, value.shape, value.storage)
    elif isinstance(value, View) and value.storage:
        stage.emit(ir.Fresh(value.storage))


def assign(stage: Stage, target: Value, value: Value) -> None:
    def write(own: Value) -> None:
        if isinstance(target, Scalar):
            return stage.emit(ops.move(target.var, stage.atom(own)))
        assert isinstance(target, View)
        if not target.shape:
            return strided.store(stage, target, [], own)
        return strided.copy_elements(stage, target, strided.view_of(stage, own))

    flow.split(stage, [value], write)


def variables_of(value: Value) -> list[ir.Var]:
    """Those that its numbers are in."""
    parts = values.parts(value)
    found = (p.var if isinstance(p, Scalar) else getattr(p, "storage", None) for p in parts)
    return [var for var in found if var]
