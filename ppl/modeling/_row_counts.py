"""Tells from a model's source that it has no use for the count in `iterrows` or `itertuples`."""

import ast
from types import FunctionType
from typing import Any

from ppl.modeling._reachable import Reachable, attribute_names
from ppl.syntax import NoSourceError, read_definition
from ppl.tasks import is_users

_METHODS = {"iterrows", "itertuples"}


def ignores_row_counts(model: Any) -> bool:
    """Whether each such call is that of a loop which reads only the cells."""
    found = (own.value for own in Reachable(model).found.values())
    functions = [own for own in found if type(own) is FunctionType and is_users(own)]
    names = {function: attribute_names(function.__code__) for function in functions}
    try:
        trees = [
            read_definition(function.__code__, function.__globals__).node
            for function in functions
            if _METHODS & names[function]
        ]
    except NoSourceError:
        return False
    reads_index = any("Index" in own for own in names.values())
    return bool(trees) and not reads_index and all(map(_ignores_them, trees))


def _ignores_them(function: ast.FunctionDef) -> bool:
    nodes = list(ast.walk(function))
    loads = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
    unpacked = [n.value for n in nodes if isinstance(n, ast.Subscript | ast.Starred | ast.Assign)]
    read, taken_apart = {n.id for n in loads}, {n.id for n in loads if n in unpacked}
    calls = {n.func: n for n in nodes if isinstance(n, ast.Call)}
    targets: dict[Any, ast.expr] = {}
    for loop in nodes:
        if isinstance(loop, ast.For | ast.comprehension):
            targets |= _targets(loop.iter, loop.target)
    for method in nodes:
        if not isinstance(method, ast.Attribute) or method.attr not in _METHODS:
            continue
        match targets.get(calls.get(method)):
            case ast.Tuple([ast.Name(count), *_]) if count not in read:
                pass
            case ast.Name(row) if method.attr == "itertuples" and row not in taken_apart:
                pass
            case _ if not _has_no_index(calls.get(method)):
                return False
    return True


def _targets(items: ast.expr, target: ast.expr) -> dict[Any, ast.expr]:
    """What takes the items of each iterable in the head of a loop."""
    parts: list[tuple[ast.expr, ast.expr]] = []
    match items, target:
        case ast.Call(ast.Name("enumerate"), [inner, *_]), ast.Tuple([_, own]):
            parts = [(inner, own)]
        case ast.Call(ast.Name("zip"), inners), ast.Tuple(owns):
            parts = list(zip(inners, owns, strict=False))
    return {items: target} | {k: v for part in parts for k, v in _targets(*part).items()}


def _has_no_index(call: ast.Call | None) -> bool:
    given = [*call.args[:1], *(k.value for k in call.keywords if k.arg == "index")] if call else []
    return any(isinstance(own, ast.Constant) and not own.value for own in given)
