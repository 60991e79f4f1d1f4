"""Translates a function in plain Python into one in LLVM's IR.

It takes bools, 64-bit integers, floats, tuples and contiguous arrays; `if`, `while`, `for` over a
range, and calls. A variable keeps the type that it first had. Integers wrap, no index is checked or
may be negative, and nothing raises.
"""

import ast
import builtins
import operator
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

from llvmlite import ir

from ppl.errors import PPLError
from ppl.native._builder import BYTE, INT, VOID, ArrayType, Builder, Value, type_of
from ppl.native._digests import Compiled, closure_of, digest_of
from ppl.native._instructions import INSTRUCTIONS
from ppl.native._intrinsics import vector_range
from ppl.syntax import OPERATORS, NoSourceError, read_definition

_PARTS_OF_DIVMOD = {operator.floordiv: 0, operator.mod: 1}


def call(b: Builder, function: Any, arguments: Sequence[Value]) -> Value:
    """Of anything that a kernel can call."""
    if function in _PARTS_OF_DIVMOD:
        return b.extract_value(call(b, divmod, arguments), _PARTS_OF_DIVMOD[function])
    if function in INSTRUCTIONS:
        result = INSTRUCTIONS[function](b, *arguments)
        is_done = result is None or isinstance(result, ir.Value)
        return result if is_done else call(b, result, arguments)
    if isinstance(function, type):
        return b.convert(b.tuple_of(arguments), type_of(function))
    target = callee(b.module, function)
    pairs = zip(arguments, target.args, strict=True)
    return b.marked(b.call(target, [b.convert(value, given.type) for value, given in pairs]))


def define(module: Any, function: Any, name: str) -> Any:
    defined = _declare(module, function, name)
    _Translator(function, defined).translate()
    return defined


def _constant(b: Builder, value: Any) -> Value:
    """A kernel stands for its address, and a named tuple's class for any value of it."""
    if isinstance(value, Compiled):
        return b.ptrtoint(callee(b.module, value), INT)
    return type_of(value)(ir.Undefined) if isinstance(value, type) else b.constant(value)


def callee(module: Any, given: Any) -> Any:
    is_kernel = isinstance(given, Compiled)
    function = given.function if is_kernel else given
    if not isinstance(function, FunctionType):
        raise TypeError(f"a kernel cannot call {given!r}")
    is_linked = is_kernel and given.is_linked
    name = given.symbol if is_linked else f"{function.__name__}_{digest_of(given)[:12]}"
    if name in module.globals:
        return module.globals[name]
    if is_linked:
        return _declare(module, function, name)
    (defined := define(module, function, name)).linkage = "internal"
    if not is_kernel or given.inline:
        defined.attributes.add("alwaysinline")
    return defined


def _declare(module: Any, function: FunctionType, name: str) -> Any:
    *given, result = map(type_of, function.__annotations__.values())
    (declared := ir.Function(module, ir.FunctionType(result, given), name)).attributes.add(
        "nounwind"
    )
    return declared


class _Translator:
    def __init__(self, function: FunctionType, target: Any) -> None:
        self.function, self.b = function, Builder(target)
        try:
            self.definition = read_definition(function.__code__, function.__globals__).node
        except NoSourceError as error:
            problem = f"cannot compile {function.__module__}, because {error}"
            raise PPLError(
                f"{problem}. ppl needs its .py files, and a restart after an upgrade"
            ) from None
        self.locals = function.__code__.co_varnames
        # The address and the type of each.
        self.variables: dict[str, tuple[Value, Any]] = {}
        # Where `continue` and `break` go, in each loop around here.
        self.loops: list[tuple[Any, Any]] = []

    def translate(self) -> None:
        b = self.b
        for parameter, value in zip(self.definition.args.args, b.function.args, strict=True):
            self._assign(ast.Name(parameter.arg), value)
        self._body(self.definition.body)
        if not b.block.is_terminated:
            b.ret_void() if b.function.ftype.return_type == VOID else b.unreachable()

    def _body(self, body: list[ast.stmt]) -> None:
        for node in body:
            try:
                self._statement(node)
            except TypeError as error:
                error.add_note(f"in {self.function.__qualname__}, line {node.lineno}")
                raise

    def _statement(self, node: ast.stmt) -> None:
        b = self.b
        match node:
            case ast.Expr(value=ast.Constant()):
                pass
            case ast.Expr():
                self._value(node.value)
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                value = self._value(node.value)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self._assign(target, value)
            case ast.AugAssign():
                self._assign(node.target, self._value(ast.BinOp(node.target, node.op, node.value)))
            case ast.If():
                with b.if_else(b.truth(self._value(node.test))) as arms:
                    for arm, body in zip(arms, (node.body, node.orelse), strict=True):
                        with arm:
                            self._body(body)
            case ast.While(orelse=[]):
                self._loop(node, lambda: b.truth(self._value(node.test)), lambda: None)
            case ast.For(iter=ast.Call() as over, orelse=[]):
                self._for(node, over)
            case ast.Continue() | ast.Break():
                b.branch(self.loops[-1][isinstance(node, ast.Break)])
            case ast.Return(value=None):
                b.ret_void()
            case ast.Return(value=ast.expr() as result):
                b.ret(b.convert(self._value(result), b.function.ftype.return_type))
            case _:
                raise TypeError(f"a kernel cannot hold `{ast.unparse(node)}`")

    def _for(self, node: ast.For, over: ast.Call) -> None:
        b, kind = self.b, self._global(over.func)
        bounds = [b.convert(self._value(bound), INT) for bound in over.args]
        if kind not in (range, vector_range):
            raise TypeError("a kernel loops over ranges alone")
        start, stop, step = (*[INT(0)] * (len(bounds) == 1), *bounds, INT(1))[:3]
        b.store(start, counter := b.variable(INT))

        def goes_on() -> Value:
            self._assign(node.target, at := b.load(counter, typ=INT))
            is_rising = b.icmp_signed(">", step, INT(0))
            return b.select(is_rising, b.icmp_signed("<", at, stop), b.icmp_signed(">", at, stop))

        def count() -> None:
            b.store(b.add(b.load(counter, typ=INT), step, flags=["nsw"]), counter)

        self._loop(node, goes_on, count, kind is vector_range, bool(over.keywords))

    def _loop(self, node: ast.For | ast.While, test: Any, end_turn: Any, *hints: bool) -> None:
        b = self.b
        head, body, latch, after = (b.new_block() for _ in range(4))
        with b.loop(*hints) as mark:
            b.go_to(head)
            b.cbranch(test(), body, after)
            b.position_at_end(body)
            self.loops.append((latch, after))
            self._body(node.body)
            self.loops.pop()
            b.go_to(latch)
            end_turn()
            mark(b.branch(head))
        b.position_at_end(after)

    def _assign(self, target: ast.expr, value: Value) -> None:
        b = self.b
        match target:
            case ast.Name(id="_"):
                pass
            case ast.Name(id=name):
                if name not in self.variables:
                    self.variables[name] = b.variable(value.type), value.type
                address, kind = self.variables[name]
                b.store(b.convert(value, kind), address)
            case ast.Tuple():
                for pair in zip(target.elts, b.parts(value), strict=True):
                    self._assign(*pair)
            case ast.Subscript():
                start, index, cell = self._element(self._value(target.value), target.slice)
                b.write(
                    start, index, b.zext(value, BYTE) if cell == BYTE else b.convert(value, cell)
                )
            case _:
                raise TypeError(f"a kernel cannot assign to `{ast.unparse(target)}`")

    def _value(self, node: Any) -> Value:
        b = self.b
        match node:
            case ast.Constant():
                return b.constant(node.value)
            case ast.Name() if node.id in self.locals:
                address, kind = self.variables[node.id]
                return b.load(address, typ=kind)
            case ast.Name() | ast.Attribute() if self._is_global(node):
                return _constant(b, self._global(node))
            case ast.Attribute():
                return self._attribute(self._value(node.value), node.attr)
            case ast.Tuple():
                return b.tuple_of(self._values(node.elts))
            case ast.Subscript():
                if not isinstance((whole := self._value(node.value)).type, ArrayType):
                    return b.extract_value(whole, self._value(node.slice).constant)
                item = b.read(*self._element(whole, node.slice))
                return b.truth(item) if item.type == BYTE else item
            case ast.UnaryOp():
                return call(
                    b, OPERATORS.get(type(node.op), operator.not_), [self._value(node.operand)]
                )
            case ast.BinOp():
                return call(b, OPERATORS[type(node.op)], self._values([node.left, node.right]))
            case ast.Compare():
                return self._compare(self._value(node.left), node.ops, node.comparators)
            case ast.BoolOp(values=[first, *others]):
                value, rest = self._value(first), ast.BoolOp(node.op, others)
                arms = (lambda: value), (lambda: self._value(rest))
                is_or = isinstance(node.op, ast.Or)
                return b.choose(value, *(arms if is_or else arms[::-1])) if others else value
            case ast.IfExp():
                arms = (lambda: self._value(node.body)), (lambda: self._value(node.orelse))
                return b.choose(self._value(node.test), *arms)
            case ast.Call(keywords=[]):
                return call(b, self._global(node.func), self._values(node.args))
        raise TypeError(f"a kernel cannot hold `{ast.unparse(node)}`")

    def _values(self, nodes: list[ast.expr]) -> list[Value]:
        values = []
        for node in nodes:
            is_spread = isinstance(node, ast.Starred)
            values += self.b.parts(self._value(node.value)) if is_spread else [self._value(node)]  # type: ignore[attr-defined]
        return values

    def _compare(self, left: Value, signs: list[ast.cmpop], others: list[ast.expr]) -> Value:
        holds = call(self.b, OPERATORS[type(signs[0])], [left, right := self._value(others[0])])
        if len(signs) == 1:
            return holds
        return self.b.choose(
            holds, lambda: self._compare(right, signs[1:], others[1:]), lambda: holds
        )

    def _attribute(self, whole: Value, name: str) -> Value:
        b = self.b
        if not isinstance(whole.type, ArrayType):
            return b.extract_value(whole, whole.type.fields.index(name))
        first, second, third = lengths = b.parts(whole)[1:]
        return {"shape": b.tuple_of(lengths), "size": b.mul(b.mul(first, second), third)}[name]

    def _element(self, array: Value, key: ast.expr) -> tuple[Value, Value, Any]:
        """One index counts through all the axes."""
        b = self.b
        start, *lengths = b.parts(array)
        index, *others = self._values(key.elts if isinstance(key, ast.Tuple) else [key])
        for length, other in zip(lengths[1:], others, strict=False):
            index = b.add(b.mul(b.convert(index, INT), length), b.convert(other, INT))
        return start, b.convert(index, INT), array.type.cell

    def _is_global(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Attribute):
            return self._is_global(node.value) and isinstance(self._global(node.value), ModuleType)
        return isinstance(node, ast.Name) and node.id not in self.locals

    def _global(self, node: Any) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._global(node.value), node.attr)
        for names in (closure_of(self.function), self.function.__globals__):
            if node.id in names:
                return names[node.id]
        return getattr(builtins, node.id)
