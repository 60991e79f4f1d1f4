"""Passes that let the runtime see values go by."""

import ast
from typing import Any

from ppl.syntax import bound_names
from ppl.tasks._lowering.prepare import LoweringPass
from ppl.tasks._lowering.scope import BINDINGS, CELLS, PREFIX, Callee, Scope
from ppl.tasks._lowering.templates import expression, statements


class AdoptGenerators(LoweringPass):
    """Swaps each generator that a call returns for a copyable one.

    g = numbers(3)  ->  g = RT.adopt(numbers(3))
    """

    def visit_Call(self, node: ast.Call) -> Any:
        harmless = self.scope.classify(node) is Callee.HARMLESS
        self.generic_visit(node)
        return node if harmless else expression("RT.adopt(CALL)", node, CALL=node)

    visit_ListComp = visit_SetComp = visit_DictComp = ast.NodeTransformer.generic_visit


class CheckDiscards(LoweringPass):
    """Shows the runtime each result that is thrown away.

    helper(x)  ->  RT.discard(helper(x))
    """

    def __init__(self, scope: Scope, read: set[str]) -> None:
        super().__init__(scope)
        self.read = read

    def visit_Expr(self, node: ast.Expr | ast.Assign) -> Any:
        call = node.value
        if isinstance(call, ast.Call | ast.ListComp | ast.List | ast.Tuple):
            node.value = expression("RT.discard(CALL)", call, CALL=call)
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        unread = self.scope.variables - self.read
        wasted = all(isinstance(t, ast.Name) and t.id in unread for t in node.targets)
        return self.visit_Expr(node) if wasted else node


class NoteBindings(LoweringPass):
    """Records the order in which the frame binds its names.

    a, b = pair  ->  a, b = pair
                     bindings.note("a", a)
                     bindings.note("b", b)
    """

    def function(
        self, node: ast.FunctionDef, parameters: list[str], has_cells: bool
    ) -> list[ast.stmt]:
        start = statements(f"{BINDINGS} = RT.bindings({CELLS if has_cells else None})", node)
        return start + self._notes(parameters, node) + self.block(node.body)

    def _notes(self, names: list[str], at: ast.AST, value: str | None = None) -> list[ast.stmt]:
        own = [n for n in names if n in self.scope.variables and not n.startswith(PREFIX)]
        notes = [
            statements(f"{BINDINGS}.note({n!r}, {value or 'VALUE'})", at, VALUE=n) for n in own
        ]
        return [note for (note,) in notes]

    def _after(self, node: ast.stmt) -> Any:
        self.generic_visit(node)
        targets = getattr(node, "targets", None) or [getattr(node, "target", node)]
        deleted = "None" if isinstance(node, ast.Delete) else None
        return [node, *self._notes(bound_names(*targets), node, deleted)]

    visit_Assign = visit_AugAssign = visit_Delete = visit_Import = visit_ImportFrom = _after

    def visit_match_case(self, node: ast.match_case) -> Any:
        self.generic_visit(node)
        node.body = self._notes(bound_names(node.pattern), node.pattern) + node.body
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.generic_visit(node)
        if node.target.id in self.scope.variables:
            note = f"{BINDINGS}.note({node.target.id!r}, VALUE)"
            node.value = expression(note, node, VALUE=node.value)
        return node
