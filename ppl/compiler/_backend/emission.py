"""Turns a kernel's statements into LLVM's instructions.

Numba lowers the operations, but never sees the whole: its analysis of bytecode takes time that
grows faster than the code, and most of a minute for some models of twenty lines.
"""

from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ppl.compiler._backend.support import FLOAT, INT, Instructions
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

_LLVM_TYPES = {bool: llvm.IntType(1), int: INT, float: FLOAT}
_NUMBA_TYPES = {bool: types.boolean, int: types.int64, float: types.float64}


def as_intrinsic(body: ir.Body) -> Any:
    """The kernel, as something that a Numba function can call."""

    def kernel(typing_context: Any, work: Any, shared: Any, inputs: Any, control: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, pointers: Any) -> Any:
            return _Emitter(context, builder, pointers).kernel(body)

        return types.int64(work, shared, inputs, control), generate

    return intrinsic(kernel)


class _Distinct(llvm.MDValue):  # type: ignore[misc]
    """Metadata that is told apart by identity. A loop's begins with itself."""

    def __init__(self, module: Any, *items: Any) -> None:
        super().__init__(module, (), str(len(module.metadata)))
        self.items = items

    def descr(self, text: list[str]) -> None:
        items = (self, *self.items) if self.items else ()
        text += ("distinct !{", ", ".join(item.get_reference() for item in items), "}\n")

    __eq__, __hash__ = object.__eq__, object.__hash__


class _Emitter:
    def __init__(self, context: Any, builder: Any, pointers: Any) -> None:
        self.context, self.builder = context, builder
        self.areas = dict(zip(ir.Area, pointers, strict=True))
        self.variables: dict[ir.Var, Any] = {}
        self.ends: dict[ir.Block, Any] = {}
        # Marks the accesses to memory in a loop over particles, whose turns are independent.
        self.accesses: _Distinct | None = None
        self.lowerings: dict[Any, Any] = {}
        self.status, self.end = ir.Var(int), builder.append_basic_block("end")

    def kernel(self, body: ir.Body) -> Any:
        self._body(body, self.end)
        return self._evaluate(self.status)

    def _body(self, body: ir.Body, following: Any, start: Any = None) -> None:
        """Emit from `start` or from here, and go on at `following`."""
        builder = self.builder
        builder.position_at_end(start or builder.block)
        for node in body:
            if not builder.block.is_terminated:
                self._statement(node)
        if not builder.block.is_terminated:
            builder.branch(following)
        builder.position_at_end(following)

    def _statement(self, node: ir.Statement) -> None:
        builder, new_block = self.builder, self.builder.append_basic_block
        match node:
            case ir.Assign():
                value = self._evaluate(node.value)
                values = cgutils.unpack_tuple(builder, value, 2) if node.second else [value]
                for var, value in zip(ir.writes(node), values, strict=True):
                    builder.store(value, self._variable(var))
            case ir.Read():
                kind = node.target.kind
                cell = llvm.IntType(8) if node.is_byte else FLOAT if kind is float else INT
                value = self._mark(builder.load(self._pointer(node, cell)))
                value = builder.icmp_signed("!=", value, cell(0)) if kind is bool else value
                builder.store(value, self._variable(node.target))
            case ir.Write():
                is_float = ir.kind_of(node.value) is float
                value = self._evaluate(node.value if is_float else ops.convert(node.value, int))
                self._mark(builder.store(value, self._pointer(node, value.type)))
            case ir.If():
                then, orelse, after = new_block(), new_block(), new_block()
                builder.cbranch(self._evaluate(node.test), then, orelse)
                self._body(node.then, after, then)
                self._body(node.orelse, after, orelse)
            case ir.Block():
                self.ends[node] = new_block()
                self._body(node.body, self.ends[node])
            case ir.Jump():
                builder.branch(self.ends[node.block])
            case ir.Loop():
                builder.branch(head := new_block())
                self._body(node.body, new_block(), head)
                self._hint(builder.branch(head), vectors_at_once=0)
            case ir.ParticleLoop():
                self._particle_loop(node)
            case _:
                assert isinstance(node, ir.Return), node
                builder.store(INT(node.status), self._variable(self.status))
                builder.branch(self.end)

    def _particle_loop(self, loop: ir.ParticleLoop) -> None:
        """The count is never zero, so the test comes last."""
        assert loop.count is not None
        builder, column, count = self.builder, self._variable(ir.COLUMN), self._evaluate(loop.count)
        head, latch, after = (builder.append_basic_block() for _ in range(3))
        builder.store(INT(0), column)
        builder.branch(head)
        self.accesses = _Distinct(builder.module) if loop.vectorises else None
        self._body(loop.body, latch, head)
        following = builder.add(builder.load(column), INT(1), flags=["nsw", "nuw"])
        builder.store(following, column)
        back_edge = builder.cbranch(builder.icmp_signed("!=", following, count), head, after)
        costs = {ir.cost_of(getattr(node, f)) for node in ir.walk(loop) for f in node.OPERANDS}
        self._hint(back_edge, loop.vectorises * (4 if ir.Cost.POLYNOMIAL in costs else 1))
        self.accesses = None
        builder.position_at_end(after)

    def _hint(self, back_edge: Any, vectors_at_once: int) -> None:
        """Telling LLVM which loops to vectorise halves its time too."""
        module = self.builder.module
        hints: list[list[Any]] = [["llvm.loop.unroll.disable"]]
        if vectors_at_once:
            hints += [["llvm.loop.parallel_accesses", self.accesses]]
            hints += [["llvm.loop.interleave.count", llvm.IntType(32)(vectors_at_once)]]
        else:
            hints += [["llvm.loop.isvectorized", llvm.IntType(32)(1)]]
        back_edge.set_metadata("llvm.loop", _Distinct(module, *map(module.add_metadata, hints)))

    def _variable(self, var: ir.Var) -> Any:
        if var not in self.variables:
            self.variables[var] = cgutils.alloca_once(self.builder, _LLVM_TYPES[var.kind])
        return self.variables[var]

    def _evaluate(self, value: ir.Expr) -> Any:
        if isinstance(value, ir.Var):
            return self.builder.load(self._variable(value))
        if not isinstance(value, ir.Apply):
            return _LLVM_TYPES[type(value)](value)
        operands = [self._evaluate(operand) for operand in value.operands]
        if isinstance(value.op.lowering, Instructions):
            return value.op.lowering.build(self.builder, *operands)
        return self._by_numba(value.op, tuple(map(ir.kind_of, value.operands)), operands)

    def _by_numba(self, op: ops.Op, kinds: tuple[type, ...], operands: list[Any]) -> Any:
        context, builder, given = self.context, self.builder, tuple(map(_numba_type, kinds))
        if (op, kinds) not in self.lowerings:
            callee = context.typing_context.resolve_value_type(op.lowering)
            signature = context.typing_context.resolve_function_type(callee, given, {})
            self.lowerings[op, kinds] = signature, context.get_function(callee, signature)
        signature, lower = self.lowerings[op, kinds]
        casts = zip(operands, given, signature.args, strict=True)
        result = lower(builder, [context.cast(builder, *cast) for cast in casts])
        return context.cast(builder, result, signature.return_type, _numba_type(op.types[kinds]))

    def _pointer(self, node: ir.Read | ir.Write, cell: Any) -> Any:
        if isinstance(node.address, ir.Area):
            start = self.builder.bitcast(self.areas[node.address], cell.as_pointer())
        else:
            start = self.builder.inttoptr(self._evaluate(node.address), cell.as_pointer())
        return self.builder.gep(start, [self._evaluate(node.index)], inbounds=True)

    def _mark(self, access: Any) -> Any:
        if self.accesses is not None:
            access.set_metadata("llvm.access.group", self.accesses)
        return access


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return types.BaseTuple.from_types([*map(_numba_type, kind)])
    return _NUMBA_TYPES[kind]
