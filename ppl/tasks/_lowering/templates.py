"""Builds syntax trees from snippets, so that a pass reads like the code it writes."""

import ast
import copy
import functools
from typing import Any

# Generated code reaches its helpers through a constant, which `assemble` swaps for the runtime.
RUNTIME_PLACEHOLDER = "<ppl runtime>"
_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")

Part = str | int | ast.expr | list[ast.stmt]


def statements(template: str, at: ast.AST, **parts: Part) -> list[ast.stmt]:
    """The statements of `template`, placed on the line of `at`, with each part put in for its name.

    A string renames, a number is a constant, an expression or a block is inserted as it is,
    and `RT` is the runtime.
    """
    place = {name: getattr(at, name) for name in _POSITION}
    return _Filling(parts, place).each(_parsed(template))


def expression(template: str, at: ast.AST, **parts: Part) -> ast.expr:
    """Like `statements`, for one expression."""
    (assignment,) = statements(f"_ = {template}", at, **parts)
    assert isinstance(assignment, ast.Assign)
    return assignment.value


def is_runtime(node: ast.AST) -> bool:
    """Whether `node` is `RT.something`."""
    owner = node.value if isinstance(node, ast.Attribute) else None
    return isinstance(owner, ast.Constant) and owner.value == RUNTIME_PLACEHOLDER


@functools.lru_cache(maxsize=1024)
def _parsed(template: str) -> list[ast.stmt]:
    return ast.parse(template.strip()).body


class _Filling:
    """Copies, places and fills in a template in one walk, since lowering uses thousands."""

    def __init__(self, parts: dict[str, Part], place: dict[str, int]) -> None:
        self.parts, self.place = parts, place

    def each(self, nodes: list[Any]) -> list[Any]:
        filled: list[Any] = []
        for node in nodes:
            is_name = type(node) is ast.Expr and type(node.value) is ast.Name
            if is_name and isinstance(block := self.parts.get(node.value.id), list):
                filled += block or [self._placed(ast.Pass())]
            else:
                filled.append(self._filled(node))
        return filled

    def _filled(self, node: Any) -> Any:
        if type(node) is ast.Name:
            return self._name(node)
        if type(node) is list:
            return self.each(node)
        if not isinstance(node, ast.AST):
            return node
        twin = type(node)(*[self._filled(getattr(node, field)) for field in node._fields])
        return self._placed(twin) if "lineno" in node._attributes else twin

    def _name(self, node: ast.Name) -> Any:
        if node.id == "RT":
            return self._placed(ast.Constant(RUNTIME_PLACEHOLDER))
        part = self.parts.get(node.id, node.id)
        if isinstance(part, str):
            return self._placed(ast.Name(part, node.ctx))
        if isinstance(part, int):
            return self._placed(ast.Constant(part))
        if isinstance(part, ast.Name | ast.Attribute | ast.Subscript):
            part = copy.copy(part)
            part.ctx = node.ctx
        return part

    def _placed(self, node: ast.AST) -> ast.AST:
        vars(node).update(self.place)
        return node
