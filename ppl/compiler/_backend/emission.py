"""Turns a kernel's statements into LLVM's instructions."""

from typing import Any

from ppl import native
from ppl.compiler import _abi as abi
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops


def module_of(body: ir.Body, symbol: str) -> Any:
    return _Emitter(symbol).kernel(body)


def _is_long(loop: ir.Statement) -> bool:
    costs = {ir.cost_of(getattr(node, f)) for node in ir.walk(loop) for f in node.OPERANDS}
    return ir.Cost.POLYNOMIAL in costs


class _Emitter:
    def __init__(self, symbol: str) -> None:
        self.llvm = native.front_end()
        self.builder = builder = self.llvm.new_function(symbol, len(ir.Area))
        self.areas = dict(zip(ir.Area, builder.function.args, strict=True))
        self.variables: dict[ir.Var, Any] = {}
        self.ends: dict[ir.Block, Any] = {}

    def kernel(self, body: ir.Body) -> Any:
        self._body([*body, ir.Return(abi.DONE)])
        return self.builder.module

    def _body(self, body: ir.Body) -> None:
        for node in body:
            if not self.builder.block.is_terminated:
                self._statement(node)

    def _statement(self, node: ir.Statement) -> None:
        builder, types = self.builder, self.llvm.NUMBERS
        match node:
            case ir.Assign():
                self._assign(node.target, self._evaluate(node.value))
            case ir.Read():
                kind = node.target.kind
                cell = self.llvm.BYTE if node.is_byte else types[float if kind is float else int]
                value = builder.read(self._start(node.address), self._evaluate(node.index), cell)
                self._assign(node.target, builder.truth(value) if kind is bool else value)
            case ir.Write():
                is_float = ir.kind_of(node.value) is float
                value = self._evaluate(node.value if is_float else ops.convert(node.value, int))
                builder.write(self._start(node.address), self._evaluate(node.index), value)
            case ir.If():
                with builder.if_else(self._evaluate(node.test)) as arms:
                    for arm, body in zip(arms, (node.then, node.orelse), strict=True):
                        with arm:
                            self._body(body)
            case ir.Block():
                self.ends[node] = builder.new_block()
                self._body(node.body)
                builder.go_to(self.ends[node])
            case ir.Jump():
                builder.branch(self.ends[node.block])
            case ir.Loop():
                with builder.loop(node.vectorises, node.vectorises and _is_long(node)) as mark:
                    builder.go_to(head := builder.new_block())
                    self._body(node.body)
                    builder.go_to(builder.new_block())
                    mark(builder.branch(head))
            case ir.ParticleLoop():
                self._particle_loop(node)
            case ir.BlockCall():
                self._block_call(node)
            case _:
                assert isinstance(node, ir.Return), node
                builder.ret(self._evaluate(node.status))

    def _particle_loop(self, loop: ir.ParticleLoop) -> None:
        """The count is never zero, so the test comes last."""
        assert loop.count is not None
        builder, count = self.builder, self._evaluate(loop.count)
        self._assign(ir.COLUMN, self._evaluate(0))
        with builder.loop(loop.vectorises, _is_long(loop)) as mark:
            builder.go_to(head := builder.new_block())
            self._body(loop.body)
            builder.go_to(builder.new_block())
            following = builder.add(
                self._evaluate(ir.COLUMN), builder.constant(1), flags=["nsw", "nuw"]
            )
            self._assign(ir.COLUMN, following)
            is_open, after = builder.icmp_signed("!=", following, count), builder.new_block()
            mark(builder.cbranch(is_open, head, after))
        builder.position_at_end(after)

    def _block_call(self, node: ir.BlockCall) -> None:
        builder, arrays = self.builder, []
        for var, row in zip((node.target, *node.value.operands), node.rows, strict=True):
            cell, at = self.llvm.NUMBERS[ir.kind_of(var)], self._evaluate(row * abi.STRIDE)
            start = builder.gep(self.areas[ir.Area.work], [at], source_etype=cell)
            arrays.append(builder.array(start, cell))
        count, operands = self._evaluate(ir.PADDED), builder.tuple_of(arrays[1:])
        self.llvm.call(builder, node.function, [count, arrays[0], operands])

    def _assign(self, var: ir.Var, value: Any) -> None:
        self.builder.store(value, self._variable(var))

    def _variable(self, var: ir.Var) -> Any:
        if var not in self.variables:
            self.variables[var] = self.builder.variable(self.llvm.NUMBERS[var.kind], is_zero=True)
        return self.variables[var]

    def _evaluate(self, value: ir.Expr) -> Any:
        if isinstance(value, ir.Var):
            return self.builder.load(self._variable(value), typ=self.llvm.NUMBERS[value.kind])
        if not isinstance(value, ir.Apply):
            return self.builder.constant(value)
        operands = [*map(self._evaluate, value.operands)]
        return self.llvm.call(self.builder, value.op.lowering, operands)

    def _start(self, address: ir.Expr | ir.Area) -> Any:
        if isinstance(address, ir.Area):
            return self.areas[address]
        return self.builder.inttoptr(self._evaluate(address), self.llvm.POINTER)
