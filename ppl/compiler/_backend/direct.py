"""Gives a kernel's source to Numba's back end, past its front end.

The source is plain Numba code, but Numba's analysis of bytecode takes time that grows faster than
the code: most of a minute for some models of twenty lines. Each variable of a kernel has one type,
so one walk of the syntax tree does instead. Each operator and call is still typed and lowered by
Numba. The walk also tells LLVM which loops to vectorise, which halves its time too.
"""

import ast
import builtins
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ppl.compiler._backend.support import NAMESPACE
from ppl.syntax import OPERATORS, dotted_name

_CASTS = {np.float64: types.float64, np.int64: types.int64, np.int32: types.int32}
_LITERALS = {bool: types.boolean, int: types.int64, float: types.float64}


class _Typed(NamedTuple):
    value: Any
    kind: Any


def as_intrinsic(source: str) -> Any:
    """The kernel, as something that a Numba function can call."""
    (function,) = ast.parse(source).body
    assert isinstance(function, ast.FunctionDef)

    def kernel(typing_context: Any, work: Any, shared: Any, inputs: Any, control: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _Walk(context, builder).function(
                function, [*map(_Typed, values, signature.args)]
            )

        return types.int64(work, shared, inputs, control), generate

    return intrinsic(kernel)


class _Distinct(ir.MDValue):  # type: ignore[misc]
    """Metadata that is told apart by identity. A loop's begins with itself."""

    def __init__(self, module: Any, *items: Any) -> None:
        super().__init__(module, (), str(len(module.metadata)))
        self.items = items

    def descr(self, text: list[str]) -> None:
        items = (self, *self.items) if self.items else ()
        text += ("distinct !{", ", ".join(item.get_reference() for item in items), "}\n")

    __eq__, __hash__ = object.__eq__, object.__hash__


class _Walk:
    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder
        self.variables: dict[str, _Typed] = {}
        # Where `break` and `continue` lead.
        self.loops: list[tuple[Any, Any]] = []
        # Marks the accesses to memory in a loop over particles, whose turns are independent.
        self.accesses: _Distinct | None = None
        self.lowerings: dict[Any, Any] = {}
        self.end = builder.append_basic_block("end")

    def function(self, node: ast.FunctionDef, arguments: list[_Typed]) -> Any:
        for parameter, argument in zip(node.args.args, arguments, strict=True):
            self._store(parameter.arg, argument)
        self._block(node.body, self.end)
        self.builder.position_at_end(self.end)
        return self.builder.load(self.variables["return"].value)

    def _block(self, body: list[ast.stmt], following: Any) -> None:
        for node in body:
            if not self.builder.block.is_terminated:
                self._statement(node)
        if not self.builder.block.is_terminated:
            self.builder.branch(following)

    def _statement(self, node: ast.stmt) -> None:
        builder = self.builder
        match node:
            case ast.Assign():
                self._assign(node.targets[0], self._evaluate(node.value))
            case ast.If():
                then, orelse, after = (builder.append_basic_block() for _ in range(3))
                builder.cbranch(self._as(self._evaluate(node.test), types.boolean), then, orelse)
                for start, body in ((then, node.body), (orelse, node.orelse)):
                    builder.position_at_end(start)
                    self._block(body, after)
                builder.position_at_end(after)
            case ast.While():
                head, after = builder.append_basic_block(), builder.append_basic_block()
                builder.branch(head)
                builder.position_at_end(head)
                self.loops.append((after, latch := builder.append_basic_block()))
                self._block(node.body, latch)
                self.loops.pop()
                builder.position_at_end(latch)
                self._hint(builder.branch(head), vectors_at_once=0)
                builder.position_at_end(after)
            case ast.For(target=ast.Name(id=name), iter=ast.Call(args=[ast.Name(id=count)])):
                self._sweep(name, self._read(count).value, node.body, vectorises=count == "padded")
            case ast.Break() | ast.Continue():
                builder.branch(self.loops[-1][isinstance(node, ast.Continue)])
            case ast.Return(value=ast.expr() as value):
                self._store("return", self._evaluate(value))
                builder.branch(self.end)
            case _:
                assert isinstance(node, ast.Pass), ast.dump(node)

    def _sweep(self, name: str, count: Any, body: list[ast.stmt], vectorises: bool) -> None:
        """A block is never empty, so the test comes last."""
        builder = self.builder
        head, latch, after = (builder.append_basic_block() for _ in range(3))
        self._store(name, _Typed(count.type(0), types.int64))
        builder.branch(head)
        builder.position_at_end(head)
        self.accesses = _Distinct(builder.module) if vectorises else None
        self._block(body, latch)
        builder.position_at_end(latch)
        following = builder.add(self._read(name).value, count.type(1), flags=["nsw", "nuw"])
        self._store(name, _Typed(following, types.int64))
        back_edge = builder.cbranch(builder.icmp_signed("!=", following, count), head, after)
        # A polynomial is one long chain of dependent steps, so it pays to run several at once.
        names = {node.id for part in body for node in ast.walk(part) if isinstance(node, ast.Name)}
        self._hint(back_edge, vectorises * (4 if names & {"exp", "log"} else 1))
        self.accesses = None
        builder.position_at_end(after)

    def _hint(self, back_edge: Any, vectors_at_once: int) -> None:
        module = self.builder.module
        hints: list[list[Any]] = [["llvm.loop.unroll.disable"]]
        if vectors_at_once:
            hints += [["llvm.loop.parallel_accesses", self.accesses]]
            hints += [["llvm.loop.interleave.count", ir.IntType(32)(vectors_at_once)]]
        else:
            hints += [["llvm.loop.isvectorized", ir.IntType(32)(1)]]
        back_edge.set_metadata("llvm.loop", _Distinct(module, *map(module.add_metadata, hints)))

    def _assign(self, target: ast.expr, value: _Typed) -> None:
        if isinstance(target, ast.Name):
            self._store(target.id, value)
        elif isinstance(target, ast.Tuple):
            for position, (part, kind) in enumerate(zip(target.elts, value.kind, strict=True)):
                self._assign(part, _Typed(self.builder.extract_value(value.value, position), kind))
        else:
            assert isinstance(target, ast.Subscript)
            address, kind = self._address(target)
            self._mark(self.builder.store(self._as(value, kind), address))

    def _store(self, name: str, value: _Typed) -> None:
        if name not in self.variables:
            self.variables[name] = _Typed(
                cgutils.alloca_once(self.builder, value.value.type), value.kind
            )
        variable = self.variables[name]
        assert variable.kind == value.kind, f"{name} is {variable.kind}, and then {value.kind}"
        self.builder.store(value.value, variable.value)

    def _read(self, name: str) -> _Typed:
        return _Typed(self.builder.load(self.variables[name].value), self.variables[name].kind)

    def _evaluate(self, node: ast.expr) -> _Typed:
        match node:
            case ast.Name() if node.id in self.variables:
                return self._read(node.id)
            case ast.Name() | ast.Constant():
                number = node.value if isinstance(node, ast.Constant) else NAMESPACE[node.id]
                kind = _LITERALS[type(number)]
                return _Typed(self.context.get_constant(kind, number), kind)
            case ast.Subscript():
                address, kind = self._address(node)
                return _Typed(self._mark(self.builder.load(address)), kind)
            case ast.BinOp():
                return self._call(OPERATORS[type(node.op)], node.left, node.right)
            case ast.Compare(ops=[sign], comparators=[right]):
                return self._call(OPERATORS[type(sign)], node.left, right)
            case ast.UnaryOp():
                return self._call(OPERATORS.get(type(node.op), operator.not_), node.operand)
            case ast.IfExp():
                test, a, b = map(self._evaluate, (node.test, node.body, node.orelse))
                kind = self.context.typing_context.unify_pairs(a.kind, b.kind)
                options = self._as(a, kind), self._as(b, kind)
                return _Typed(self.builder.select(self._as(test, types.boolean), *options), kind)
            case ast.Tuple():
                values, kinds = zip(*map(self._evaluate, node.elts), strict=True)
                kind = types.BaseTuple.from_types(kinds)
                return _Typed(self.context.make_tuple(self.builder, kind, values), kind)
        assert isinstance(node, ast.Call), ast.dump(node)
        first, *rest = dotted_name(node.func) or ()
        function = NAMESPACE[first] if first in NAMESPACE else getattr(builtins, first)
        function = getattr(function, rest[0]) if rest else function
        if function in _CASTS:
            return _Typed(
                self._as(self._evaluate(node.args[0]), _CASTS[function]), _CASTS[function]
            )
        return self._call(function, *node.args)

    def _call(self, function: Callable[..., Any], *nodes: ast.expr) -> _Typed:
        arguments = [self._evaluate(node) for node in nodes]
        key = function, kinds = function, tuple(argument.kind for argument in arguments)
        if key not in self.lowerings:
            typing = self.context.typing_context
            callee = typing.resolve_value_type(function)
            signature = typing.resolve_function_type(callee, kinds, {})
            self.lowerings[key] = signature, self.context.get_function(callee, signature)
        signature, lower = self.lowerings[key]
        values = [self._as(*pair) for pair in zip(arguments, signature.args, strict=True)]
        return _Typed(lower(self.builder, values), signature.return_type)

    def _address(self, node: ast.Subscript) -> _Typed:
        pointer, index = (
            self._evaluate(node.value),
            self._as(self._evaluate(node.slice), types.int64),
        )
        return _Typed(self.builder.gep(pointer.value, [index], inbounds=True), pointer.kind.dtype)

    def _mark(self, access: Any) -> Any:
        if self.accesses is not None:
            access.set_metadata("llvm.access.group", self.accesses)
        return access

    def _as(self, value: _Typed, kind: Any) -> Any:
        return self.context.cast(self.builder, value.value, value.kind, kind)
