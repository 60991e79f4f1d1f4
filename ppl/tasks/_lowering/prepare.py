"""Passes that make a function's body independent of where it was written."""

import ast
from types import CodeType
from typing import Any

from ppl.syntax import own_nodes
from ppl.tasks._lowering.scope import NotLowerableError, Scope
from ppl.tasks._lowering.templates import expression, statements


class OwnScopeTransformer(ast.NodeTransformer):
    """A transformer that leaves nested functions, classes and comprehensions alone."""

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        module = ast.Module(body, [])
        self.generic_visit(module)
        return module.body

    def _leave(self, node: ast.AST) -> Any:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = _leave
    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _leave


class LoweringPass(OwnScopeTransformer):
    """A transformer that needs to know about the function, or to add variables to it."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope


def refuse_introspection(body: list[ast.stmt]) -> None:
    """Code that looks at its own frame would see temporaries, and miss dead variables."""
    for node in own_nodes(*body):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            name = node.func.id
            if name in ("locals", "eval", "exec") or (name in ("vars", "dir") and not node.args):
                raise NotLowerableError(f"it calls {name}() at line {node.lineno}")


def refuse_closing_classes(body: list[ast.stmt], code: CodeType) -> None:
    """Copies share classes, so methods would go on using the first task's variables."""
    closures = {c.co_name for c in code.co_consts if isinstance(c, CodeType) and c.co_freevars}
    for node in own_nodes(*body):
        if isinstance(node, ast.ClassDef) and node.name in closures:
            raise NotLowerableError(f"its class {node.name} uses its variables")


def mangle_private_names(node: ast.AST, class_name: str) -> None:
    """`__x` becomes `_Owner__x`, so that the passes see the names that the frame will hold."""

    def mangled(name: str) -> str:
        private = name.startswith("__") and not name.endswith("__") and class_name.strip("_")
        return f"_{class_name.lstrip('_')}{name}" if private else name

    for child in ast.iter_child_nodes(node):
        for attribute in ("id", "arg", "name", "asname", "rest"):
            value = getattr(child, attribute, None)
            if isinstance(value, str) and not isinstance(child, ast.keyword):
                setattr(child, attribute, mangled(value))
        if isinstance(child, ast.Global | ast.Nonlocal):
            child.names = [mangled(name) for name in child.names]
        if not isinstance(child, ast.ClassDef):
            mangle_private_names(child, class_name)


class Simplify(OwnScopeTransformer):
    """Removes spellings that later passes need not know.

    x: int = 1     ->  x = 1
    super()        ->  super(__class__, self)
    global a       ->  pass, with "a" in `declared_global`
    """

    def __init__(self, first_parameter: str | None) -> None:
        self.first_parameter = first_parameter
        self.declared_global: set[str] = set()

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        self.generic_visit(node)
        return (
            ast.copy_location(ast.Assign([node.target], node.value), node) if node.value else node
        )

    def visit_Call(self, node: ast.Call) -> Any:
        is_super = isinstance(node.func, ast.Name) and node.func.id == "super"
        if is_super and not node.args and self.first_parameter:
            return expression("super(__class__, SELF)", node, SELF=self.first_parameter)
        return self.generic_visit(node)

    def visit_Global(self, node: ast.Global) -> Any:
        self.declared_global.update(node.names)
        return statements("pass", node)

    def visit_Nonlocal(self, node: ast.Nonlocal) -> Any:
        return statements("pass", node)
