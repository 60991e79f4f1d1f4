"""Builds syntax trees from snippets, so that a pass reads like the code it writes."""

import ast
import copy
from typing import Any

# Generated code reaches its helpers through a constant, which `assemble` swaps for the runtime.
RUNTIME_PLACEHOLDER = "<ppl runtime>"

Part = str | int | ast.expr | list[ast.stmt]


def statements(template: str, at: ast.AST, **parts: Part) -> list[ast.stmt]:
    """The statements of `template`, placed on the line of `at`, with each part put in for its name.

    A string renames, a number is a constant, an expression or a block is inserted as it is,
    and `RT` is the runtime.
    """
    tree = ast.parse(template.strip())
    for node in ast.walk(tree):
        ast.copy_location(node, at)
    body: list[ast.stmt] = _Substitution(parts).visit(tree).body
    return body


def expression(template: str, at: ast.AST, **parts: Part) -> ast.expr:
    """Like `statements`, for one expression."""
    (assignment,) = statements(f"_ = {template}", at, **parts)
    assert isinstance(assignment, ast.Assign)
    return assignment.value


def is_runtime(node: ast.AST) -> bool:
    """Whether `node` is `RT.something`."""
    owner = node.value if isinstance(node, ast.Attribute) else None
    return isinstance(owner, ast.Constant) and owner.value == RUNTIME_PLACEHOLDER


class _Substitution(ast.NodeTransformer):
    def __init__(self, parts: dict[str, Part]) -> None:
        self.parts = parts

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id == "RT":
            return ast.copy_location(ast.Constant(RUNTIME_PLACEHOLDER), node)
        part = self.parts.get(node.id, node.id)
        if isinstance(part, str):
            node.id = part
            return node
        if isinstance(part, int):
            return ast.copy_location(ast.Constant(part), node)
        if isinstance(part, ast.Name | ast.Attribute | ast.Subscript):
            part = copy.copy(part)
            part.ctx = node.ctx
        return part

    def visit_Expr(self, node: ast.Expr) -> Any:
        block = self.parts.get(node.value.id) if isinstance(node.value, ast.Name) else None
        if isinstance(block, list):
            return block or ast.copy_location(ast.Pass(), node)
        return self.generic_visit(node)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        if node.name in self.parts:
            node.name = str(self.parts[node.name])
        return self.generic_visit(node)
