"""Finds a function's syntax tree, and proves that it is the code that is running."""

import __future__

import ast
import dis
import functools
import linecache
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from ppl.syntax import _notebooks as notebooks

_Function = ast.FunctionDef | ast.Lambda
_FUTURE_FLAGS = __future__.annotations.compiler_flag

# Every text a file name has been seen with: code outlives edits, and travels to other machines.
_texts: defaultdict[str, dict[str, None]] = defaultdict(dict)


class NoSourceError(Exception):
    """The source of a function is unknown, or is not what its bytecode was compiled from."""


@dataclass(frozen=True)
class Definition:
    """A function's own copy of its syntax tree. A lambda is given as the equivalent `def`."""

    node: ast.FunctionDef
    class_name: str | None
    file_text: str
    file_tree: ast.Module


def remember_source(filename: str, text: str) -> None:
    """Offer `text` as the source of code compiled from `filename`. It is checked before use."""
    _texts[filename][text] = None


def read_definition(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """The definition that `code` was compiled from; `namespace` is its globals."""
    for text in _candidate_texts(code.co_filename, namespace):
        if (tree := _parse(text)) is None:
            continue
        if _compiles_to(code, text, tree, "@pytest_ar" in namespace):
            found = _locate(code, tree)
        elif (found := _as_a_notebook_has_it(code, tree)) is None:
            continue
        if found is None:
            raise NoSourceError("it is not a plain function")
        node, class_name = found
        return Definition(_as_def(notebooks.copied(node)), class_name, text, tree)
    if _texts[code.co_filename] and not code.co_filename.startswith("<"):
        raise NoSourceError("its source has changed since it was loaded")
    raise NoSourceError("its source is not available")


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """`code` and all the code objects inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def compile_quietly(tree: ast.Module, filename: str, code_flags: int) -> CodeType:
    """Compile `tree` with the future imports among `code_flags`, repeating no syntax warning."""
    flags = code_flags & _FUTURE_FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with warnings.catch_warnings(action="ignore"):
        compiled: CodeType = compile(tree, filename, "exec", flags, dont_inherit=True)
    return compiled


def _candidate_texts(filename: str, namespace: dict[str, Any]) -> Iterator[str]:
    yield from reversed(list(_texts[filename]))
    for text in _texts_at_hand(filename, namespace):
        if text and text not in _texts[filename]:
            remember_source(filename, text)
            yield text


def _texts_at_hand(filename: str, namespace: dict[str, Any]) -> Iterator[str]:
    yield "".join(linecache.getlines(filename, namespace))
    linecache.checkcache(filename)
    yield "".join(linecache.getlines(filename, namespace))
    if filename == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)]
    if filename.startswith("<"):
        yield from notebooks.cells_under_magics(namespace)


def _as_a_notebook_has_it(code: CodeType, tree: ast.Module) -> tuple[_Function, str | None] | None:
    """With its lines in `tree`, whatever lines the notebook has given it."""
    wanted = notebooks.without_positions(code)
    for original, variant in notebooks.variants(code, tree):
        for own in _codes(variant, code.co_flags & _FUTURE_FLAGS):
            if notebooks.without_positions(own) == wanted and (found := _locate(own, variant)):
                notebooks.restore_lines(original, variant)
                return found
    return None


@functools.lru_cache(maxsize=64)
def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def _compiles_to(code: CodeType, text: str, tree: ast.Module, under_pytest: bool) -> bool:
    """Whether `text` gives `code`, compiled as a module or, as notebooks do, by statement."""
    flags = code.co_flags & _FUTURE_FLAGS
    if code in _module_codes(tree, flags):
        return True
    for statement in tree.body:
        inside = _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0)
        if inside and code in _codes(ast.Module([statement], []), flags):
            return True
    return under_pytest and code in _module_codes(_as_pytest_sees(text), flags)


def _codes(tree: ast.Module, flags: int) -> list[CodeType]:
    try:
        return list(nested_codes(compile_quietly(tree, "", flags)))
    except SyntaxError:
        return []


_module_codes = functools.lru_cache(maxsize=64)(_codes)


@functools.lru_cache(maxsize=8)
def _as_pytest_sees(text: str) -> ast.Module:
    """Functions in a test module are compiled from a tree whose assertions pytest has rewritten."""
    tree = ast.parse(text)
    rewriter = sys.modules.get("_pytest.assertion.rewrite")
    if rewrite := getattr(rewriter, "rewrite_asserts", None):
        rewrite(tree, text.encode())
    return tree


def _first_line(node: ast.stmt | ast.expr) -> int:
    return int(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))))


def _functions(node: ast.AST, owner: str | None) -> Iterator[tuple[_Function, str | None]]:
    """Each function below `node`, outermost first, with the name of the class around it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield child, owner
        yield from _functions(child, child.name if isinstance(child, ast.ClassDef) else owner)


def _locate(code: CodeType, tree: ast.Module) -> tuple[_Function, str | None] | None:
    around = [
        node
        for node in tree.body
        if _first_line(node) <= code.co_firstlineno <= (node.end_lineno or 0)
    ]
    matches = [
        (node, owner)
        for node, owner in _functions(ast.Module(around, []), None)
        if _first_line(node) == code.co_firstlineno
        and getattr(node, "name", "<lambda>") == code.co_name
    ]
    if len(matches) > 1:
        matches = [m for m in matches if isinstance(m[0], ast.Lambda) and _covers(m[0].body, code)]
    return matches[-1] if matches else None


def _covers(body: ast.expr, code: CodeType) -> bool:
    """Whether the work of `code` lies inside `body`: it tells apart lambdas on one line."""
    spans: list[Any] = [
        instruction.positions
        for instruction in dis.get_instructions(code)
        if instruction.opname.startswith(("LOAD", "CALL"))
    ]
    spans = [span for span in spans if span and span.end_col_offset]
    return bool(spans) and all(
        (body.lineno, body.col_offset) <= (span.lineno, span.col_offset)
        and (span.end_lineno, span.end_col_offset) <= (body.end_lineno, body.end_col_offset)
        for span in spans
    )


def _as_def(node: _Function) -> ast.FunctionDef:
    if isinstance(node, ast.FunctionDef):
        return node
    function = ast.parse("def _(): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.args = node.args
    function.body = [ast.copy_location(ast.Return(node.body), node.body)]
    return ast.copy_location(function, node)
