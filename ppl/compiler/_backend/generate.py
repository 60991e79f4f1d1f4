"""Writes a program as the source of a Numba kernel."""

from collections.abc import Iterator
from dataclasses import dataclass

from ppl.compiler import _abi as abi
from ppl.compiler._backend.storage import Storage
from ppl.compiler._backend.support import NAMESPACE
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.liveness import read_before_written
from ppl.compiler._ir.particle_loops import ParticleLoop
from ppl.compiler._ir.printing import Namer, indented

_OWN_NAMES = [
    "abs",
    "control",
    "count",
    "fuel",
    "i",
    "inputs",
    "input_floats",
    "kernel",
    "leaving",
    "out",
    "out_ints",
    "padded",
    "range",
    "refill",
    "shared",
    "shared_ints",
    "work",
    "work_ints",
]


def generate(body: ir.Body, storage: Storage, health: ir.Var) -> str:
    lines = _Generator(storage, health).kernel(body)
    return "\n".join(["def kernel(work, shared, inputs, control):", *indented(lines), ""])


@dataclass(frozen=True)
class _While:
    """The blocks that `break` and `continue` lead to the end of, in the innermost `while`."""

    on_break: ir.Block | None = None
    on_continue: ir.Block | None = None


class _Generator:
    def __init__(self, storage: Storage, health: ir.Var) -> None:
        self.storage, self.health = storage, health
        self.name = Namer([*NAMESPACE, *_OWN_NAMES])
        self._in_sweep = self._is_scalar = False
        self._labels: dict[ir.Block, int] = {}

    def kernel(self, body: ir.Body) -> Iterator[str]:
        storage, name = self.storage, self.name
        for var in storage.state:  # First, so that they get the plain names.
            name(var)
        yield "work_ints, shared_ints = as_ints(work), as_ints(shared)"
        yield f"out, out_ints = floats_at(control[{abi.WORK}]), ints_at(control[{abi.WORK}])"
        yield "input_floats = floats_at(address_of(inputs))"
        yield f"count = control[{abi.COUNT}]"
        yield f"fuel, refill = control[{abi.FUEL}], control[{abi.REFILL}]"
        yield "padded = (count + 15) & -16  # Whole vectors; the spare columns hold nothing of use."
        for position, var in enumerate([*storage.inputs, *storage.arrays]):
            kind = int if var.size is not None else var.kind
            cell = f"{'input_floats' if kind is float else 'inputs'}[{position}]"
            yield f"{name(var)} = {_typed(cell, kind)}"
        exposed = read_before_written(body, ())
        for var in ir.variables(*body):
            if isinstance(var.source, str) and var not in storage.varying:
                yield f"{name(var)} = {var.source}"
            elif var in exposed and self._is_shared_local(var):
                yield f"{name(var)} = {var.kind(0)}"
        cells = {var: _memory("shared", var, str(cell)) for var, cell in storage.cells.items()}
        yield from (f"{name(var)} = {_typed(cell, var.kind)}" for var, cell in cells.items())
        yield from self._block(body, _While())
        yield from (f"{cell} = {name(var)}" for var, cell in cells.items())
        yield from (f"control[{abi.FUEL}] = fuel", f"return {abi.DONE}")

    def _is_shared_local(self, var: ir.Var) -> bool:
        is_placed = var in self.storage.varying or var in self.storage.cells
        return var.source is None and var.size is None and not is_placed

    def _block(self, body: ir.Body, inside: _While) -> Iterator[str]:
        for node in body:
            yield from self._statement(node, inside)

    def _statement(self, node: ir.Statement, inside: _While) -> Iterator[str]:
        name, health = self.name, self.name(self.health)
        match node:
            case ir.Assign():
                yield from self._guarded(name.assignment(node), node, node.cost >= ir.Cost.UNSAFE)
            case ir.Load() | ir.Store():
                element = self._element(node.array, node.index)
                if isinstance(node, ir.Load):
                    line = f"{name(node.target)} = {_typed(element, node.array.kind)}"
                else:
                    line = f"{element} = {name(node.value)}"
                yield from self._guarded(line, node, self._is_scalar)
            case ir.Check() if self._in_sweep:
                is_first = f"0 if {name(node.holds)} | ({health} > 1) else {2 * node.number}"
                yield f"{health} = {health} | ({is_first})"
            case ir.Check():
                yield from (f"if not {name(node.holds)}:", f"    return {node.number}")
            case ir.Ask():
                yield from self._guarded(f"return {abi.ASKING}", node, True)
            case ir.If():
                yield from (f"if {name(node.test)}:", *indented(self._block(node.then, inside)))
                if node.orelse:
                    yield from ("else:", *indented(self._block(node.orelse, inside)))
            case ParticleLoop():
                yield from self._sweep(node)
            case ir.Block() | ir.Loop():
                yield from self._while(node, inside)
            case ir.Jump():
                yield from self._jump(node.block, inside)

    def _guarded(self, line: str, node: ir.Statement, is_unsafe: bool) -> Iterator[str]:
        """A particle goes on after a fault, as a branch would keep its loop from vectorising."""
        if not (is_unsafe and self._in_sweep):
            yield line
            return
        yield from (f"{self.name(v)} = {v.kind(0)}" for v in ir.writes(node) if v.size is None)
        yield from (f"if {self.name(self.health)} < 2:", f"    {line}")

    def _element(self, array: ir.Var, index: ir.Atom) -> str:
        at = f"{self.name(array)} + {self.name(index)}"
        if array in self.storage.varying:
            return _memory("work", array, f"({at}) * {abi.STRIDE} + i")
        return _memory("shared", array, at)

    def _sweep(self, sweep: ParticleLoop) -> list[str]:
        name, rows = self.name, self.storage.rows
        self._in_sweep, self._is_scalar = True, not sweep.vectorises
        body = list(self._block(sweep.body, _While()))
        self._in_sweep = self._is_scalar = False
        written = {var for node in ir.walk(sweep) for var in ir.writes(node) if var in rows}
        needed = set(read_before_written(sweep.body, written))
        if any(f"{name(self.health)} " in line for line in body):
            needed.add(self.health)
        if any(isinstance(node, ir.Check) for node in ir.walk(sweep)):
            written.add(self.health)
        loads, stores = [], []
        for var in dict.fromkeys([self.health, *ir.variables(sweep)]):
            cell = _memory("work", var, f"{rows.get(var, 0) * abi.STRIDE} + i")
            if var.source is not None and var in self.storage.varying:
                loads.append(f"{name(var)} = {var.source}")
            elif var in needed and var in self.storage.varying and var.size is None:
                loads.append(
                    f"{name(var)} = {_typed(cell, var.kind) if var in rows else var.kind(0)}"
                )
            if var in written:
                stores.append(f"{cell.replace('work', 'out')} = {name(var)}")
        heading = f"for i in range({'padded' if sweep.vectorises else 'count'}):"
        return [heading, *indented([*loads, *body, *stores])] if body else []

    def _while(self, node: ir.Block | ir.Loop, inside: _While) -> Iterator[str]:
        """A jump out of several loops sets `leaving`, and breaks from each."""
        block = node if isinstance(node, ir.Block) else None
        is_wrapper = block is not None and len(node.body) == 1 and isinstance(node.body[0], ir.Loop)
        loop = node.body[0] if is_wrapper else node
        if isinstance(loop, ir.Loop):
            last = loop.body[-1] if loop.body and type(loop.body[-1]) is ir.Block else None
            body = [*loop.body[:-1], *last.body] if isinstance(last, ir.Block) else loop.body
            own = _While(block, last if isinstance(last, ir.Block) else None)
            lines = [*self._loop_head(loop), *self._block(body, own)]
        else:
            lines = [*self._block(node.body, _While(block)), "break"]
        escaping = [label for label in self._labels if label in ir.escaping_jumps(node)]
        if escaping:
            yield "leaving = 0"
        yield from ("while True:", *indented(lines))
        for label in escaping:
            yield from (
                f"if leaving == {self._labels[label]}:",
                *indented(self._jump(label, inside)),
            )

    def _loop_head(self, loop: ir.Loop) -> Iterator[str]:
        turns = "count" if any(isinstance(node, ParticleLoop) for node in ir.walk(loop)) else "1"
        yield f"fuel = spend(fuel, {turns}, refill)"
        yield from ("if fuel < 0:", f"    return {abi.OUT_OF_FUEL}")
        if self._in_sweep:
            yield from (f"if {self.name(self.health)} > 1:", "    break")

    def _jump(self, block: ir.Block, inside: _While) -> Iterator[str]:
        if block is not inside.on_break and block is not inside.on_continue:
            yield f"leaving = {self._labels.setdefault(block, len(self._labels) + 1)}"
        yield "continue" if block is inside.on_continue else "break"


def _memory(area: str, var: ir.Var, index: str) -> str:
    return f"{area}{'' if var.kind is float else '_ints'}[{index}]"


def _typed(cell: str, kind: type) -> str:
    return f"{cell} != 0" if kind is bool else cell
