"""Splits an expression at its suspensions, keeping Python's order of evaluation."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from ppl.syntax import dotted_name
from ppl.tasks._lowering.desugar import comprehension_as_loops
from ppl.tasks._lowering.scope import CALLEE, PREFIX, Callee, Scope
from ppl.tasks._lowering.templates import Part, expression, statements

# The function goes in a variable of a fixed name, where a deep `produce` can find it.
_CALL = f"""
LOWERED = RT.callee(F)
{CALLEE} = LOWERED or F
RESULT = CALL
if LOWERED:
    RESULT = yield from RESULT
    if RESULT.__class__ is RT.EscapedStop:
        raise RESULT.error
"""

# The operands of the nodes that evaluate all of them, in order.
_OPERANDS: dict[type, tuple[str, ...]] = {
    ast.Attribute: ("value",),
    ast.BinOp: ("left", "right"),
    ast.Compare: ("left", "comparators"),
    ast.FormattedValue: ("value", "format_spec"),
    ast.JoinedStr: ("values",),
    ast.List: ("elts",),
    ast.NamedExpr: ("value",),
    ast.Set: ("elts",),
    ast.Slice: ("lower", "upper", "step"),
    ast.Starred: ("value",),
    ast.Subscript: ("value", "slice"),
    ast.Tuple: ("elts",),
    ast.UnaryOp: ("operand",),
    ast.keyword: ("value",),
}


class ExpressionSplitter:
    """Collects in `prelude` the statements that must run before what is left of an expression.

    a[i] + (yield b)  ->  t0 = a[i]
                          t1 = yield b
                          t0 + t1
    """

    def __init__(
        self,
        scope: Scope,
        hoist_block: Callable[[list[ast.stmt]], list[ast.stmt]],
        parts: dict[str, str | None],
    ) -> None:
        self.scope = scope
        self.prelude: list[ast.stmt] = []
        self.temporaries: list[str] = []
        self._hoist_block = hoist_block
        self.parts = parts

    def split(self, node: Any) -> Any:
        """What remains of `node` once its suspensions have moved to the prelude."""
        if not self.scope.suspends(node):
            return node
        match node:
            case ast.Yield() | ast.YieldFrom() | ast.Call():
                if suspension := self.as_suspension(node):
                    return self.save(suspension, node)
                assert isinstance(node, ast.Call)
                return self._call(node)
            case ast.IfExp():
                return self._conditional(node)
            case ast.BoolOp():
                return self._short_circuit(node)
            case ast.Compare(ops=[_, _, *_]):
                return self._comparison_chain(node)
            case ast.Dict():
                return self._dict(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
        self.split_fields(node, _OPERANDS.get(type(node), ()))
        return node

    def as_suspension(self, node: ast.expr) -> ast.expr | None:
        """A `yield` or `yield from` with nothing suspending inside, if `node` amounts to one."""
        if isinstance(node, ast.Yield):
            return ast.copy_location(ast.Yield(self.split(node.value)), node)
        if isinstance(node, ast.YieldFrom):
            source = self.split(node.value)
            # The runtime takes over a generator only if it is handed the sole reference to it.
            handed = "(IT, (IT := None))[0]" if self._is_temporary(source) else "(IT,)[0]"
            delegate = self.save(expression(f"RT.delegate({handed})", node, IT=source), node.value)
            return ast.copy_location(ast.YieldFrom(delegate), node)
        if not isinstance(node, ast.Call) or not self.scope.options.on_task_stack:
            return None
        if self.scope.classify(node) is Callee.PRODUCE:
            value = self.split(node.args[0]) if node.args else None
            return ast.copy_location(ast.Yield(value), node)
        return None

    def split_fields(self, node: ast.AST, fields: Sequence[str]) -> None:
        """Split the operands of `node` in place; `fields` are in order of evaluation."""
        values = [getattr(node, field) for field in fields]
        flat = [item for v in values for item in (v if isinstance(v, list) else [v])]
        remains = iter(self._in_order(flat))
        for field, value in zip(fields, values, strict=True):
            is_list = isinstance(value, list)
            setattr(node, field, [next(remains) for _ in value] if is_list else next(remains))

    def save(self, value: Any, source: ast.AST) -> Any:
        """Evaluate `value` now, and return an operand of the same kind that stands for it."""
        match value:
            case None | ast.Constant():
                return value
            case ast.Name() if self._is_temporary(value):
                return value
            case ast.Starred():
                value.value = self.save(expression("(*ALL,)", source, ALL=value.value), source)
            case ast.keyword():
                unpacked = expression("{**ALL}", source, ALL=value.value)
                value.value = self.save(value.value if value.arg else unpacked, source)
            case ast.FormattedValue():
                text = self.save(ast.copy_location(ast.JoinedStr([value]), value), source)
                value = ast.copy_location(ast.FormattedValue(text, -1, None), value)
            case _:
                name = self.temporary(source)
                self.emit("NAME = VALUE", source, NAME=name, VALUE=value)
                value = expression(name, source)
        return value

    def save_receiver(self, node: ast.expr) -> ast.Name:
        """Save the object that a call or an update acts on. Part of a shared one stays shared."""
        root: ast.expr = node
        while isinstance(root, ast.Attribute | ast.Subscript):
            if any(isinstance(n, ast.Slice | ast.Tuple | ast.List) for n in ast.walk(root)):
                break  # Slicing makes a new object.
            root = root.value
        path = dotted_name(root)
        saved: ast.Name = self.save(self.split(node), node)
        if path:
            self.parts[saved.id] = None if self.scope.is_global(path) else path[0]
        return saved

    def temporary(self, source: ast.AST) -> str:
        text = ast.unparse(source)
        name = self.scope.temporary("a value in use" if PREFIX in text else f"the value of {text}")
        self.temporaries.append(name)
        return name

    def emit(self, template: str, at: ast.AST, **parts: Part) -> None:
        self.prelude += statements(template, at, **parts)

    def _is_temporary(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self.temporaries

    def _in_order(self, operands: list[Any]) -> list[Any]:
        last = max((i for i, item in enumerate(operands) if self.scope.suspends(item)), default=-1)
        return [
            self.save(self.split(item), item) if i < last else self.split(item)
            for i, item in enumerate(operands)
        ]

    def _call(self, node: ast.Call) -> ast.expr:
        if not self.scope.suspends_itself(node):
            harmless = self.scope.classify(node) is Callee.HARMLESS
            if self.scope.suspends(*node.args, *node.keywords) and not harmless:
                node.func = self.save_receiver(node.func)
            node.func = self.split(node.func)
            self.split_fields(node, ("args", "keywords"))
            return node
        result, lowered = self.temporary(node), self.temporary(node)
        if node.func.end_lineno != node.lineno and isinstance(node.func, ast.Attribute):
            # Python blames a method call in a chain on the line that names the method.
            node.lineno, node.col_offset = node.func.end_lineno or node.lineno, 0
        function = self.save_receiver(node.func)
        self.split_fields(node, ("args", "keywords"))
        node.func = expression(CALLEE, node)
        self.temporaries.append(CALLEE)
        self.emit(_CALL, node, RESULT=result, LOWERED=lowered, F=function, CALL=node)
        return expression(result, node)

    def _branch(self, name: str, value: ast.expr) -> list[ast.stmt]:
        """Statements, kept out of the prelude, that assign `value` to `name`."""
        outer, self.prelude = self.prelude, []
        self.emit("NAME = VALUE", value, NAME=name, VALUE=self.split(value))
        branch, self.prelude = self.prelude, outer
        return branch

    def _conditional(self, node: ast.IfExp) -> ast.expr:
        name, test = self.temporary(node), self.split(node.test)
        yes, no = self._branch(name, node.body), self._branch(name, node.orelse)
        self.emit("if TEST: YES\nelse: NO", node, TEST=test, YES=yes, NO=no)
        return expression(name, node)

    def _short_circuit(self, node: ast.BoolOp) -> ast.expr:
        name = self.temporary(node)
        template = "if NAME: REST" if isinstance(node.op, ast.And) else "if not NAME: REST"
        *branches, rest = [self._branch(name, value) for value in node.values]
        for branch in reversed(branches):
            rest = branch + statements(template, node, NAME=name, REST=rest)
        self.prelude += rest
        return expression(name, node)

    def _comparison_chain(self, node: ast.Compare) -> Any:
        """`a < b < c` is `a < (t := b) and t < c`."""
        links: list[ast.expr] = []
        left = node.left
        for operator, right in zip(node.ops, node.comparators, strict=True):
            name = self.temporary(right)
            kept = expression("(NAME := VALUE)", right, NAME=name, VALUE=right)
            links.append(ast.copy_location(ast.Compare(left, [operator], [kept]), node))
            left = expression(name, right)
        return self.split(ast.copy_location(ast.BoolOp(ast.And(), links), node))

    def _dict(self, node: ast.Dict) -> ast.expr:
        operands: list[Any] = []
        for key, value in zip(node.keys, node.values, strict=True):
            operands += [key, value if key else ast.copy_location(ast.keyword(None, value), value)]
        remains = self._in_order(operands)
        node.keys = remains[::2]
        node.values = [v.value if isinstance(v, ast.keyword) else v for v in remains[1::2]]
        return node

    def _comprehension(self, node: Any) -> Any:
        if not self.scope.suspends_itself(node):
            node.generators[0].iter = self.split(node.generators[0].iter)
            return node
        name = self.temporary(node)
        loops, variables = comprehension_as_loops(node, name, self.scope)
        self.prelude += self._hoist_block(loops)
        self.temporaries += variables
        return expression(name, node)
