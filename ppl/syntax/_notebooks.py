"""The ways in which notebooks change a function between its source and its bytecode.

These only suggest trees. One is used if it compiles to the very code that is running.
"""

import ast
import contextlib
import pickle
import re
import textwrap
from collections.abc import Iterator
from types import CodeType
from typing import Any, TypeVar

T = TypeVar("T")
_Definition = ast.FunctionDef | ast.ClassDef
# marimo makes a cell's `_x` private to it, as `_cell_Hbol_x`.
_PRIVATE = re.compile(r"_cell_[^_]+(_.*)")


def cells_under_magics(namespace: dict[str, Any]) -> Iterator[str]:
    """The bodies of IPython's cells under `%%time` and the like, newest first."""
    shell = namespace["get_ipython"]() if "get_ipython" in namespace else None
    for cell in reversed(shell.history_manager.input_hist_raw if shell else ()):
        if cell.lstrip().startswith("%%"):
            yield shell.transform_cell(cell.lstrip().partition("\n")[2])  # type: ignore[union-attr]


def variants(code: CodeType, tree: ast.Module) -> Iterator[tuple[_Definition, ast.Module]]:
    """Each definition that may hold `code`, with a module that ends in it as it may have run."""
    private = dict(_private_names(code))
    name = next((own for own, changed in private.items() if changed == code.co_name), code.co_name)
    for parent in ast.walk(tree):
        siblings = [*ast.iter_child_nodes(parent)]
        for node in (own for own in siblings if isinstance(own, _Definition)):
            if not any(_is_called(inner, name) for inner in ast.walk(node)):
                continue
            # marimo runs the body of a cell's function as a module.
            imports = [own for own in siblings if isinstance(own, ast.Import | ast.ImportFrom)]
            yield node, ast.Module([*imports, _renamed(node, private)], [])
            # `%autoreload` writes a function out anew, and compiles it alone.
            text = ast.unparse(node)
            if isinstance(parent, ast.ClassDef):
                text = f"class __autoreload_class__:\n{textwrap.indent(text, '    ')}"
            with contextlib.suppress(SyntaxError):
                yield node, ast.parse(text)


def restore_lines(original: _Definition, variant: ast.Module) -> None:
    own: Any = variant.body[-1]
    own = own.body[0] if own.name == "__autoreload_class__" else own
    for old, new in zip(ast.walk(original), ast.walk(own), strict=False):
        ast.copy_location(new, old)


def relabelled(code: CodeType, **fields: Any) -> CodeType:
    """With these fields replaced, also in the code inside it."""
    inner = (relabelled(own, **fields) if type(own) is CodeType else own for own in code.co_consts)
    return code.replace(co_consts=tuple(inner), **fields)


def without_positions(code: CodeType) -> CodeType:
    return relabelled(code, co_firstlineno=1, co_linetable=b"")


def copied(node: T) -> T:
    """Five times as fast as `deepcopy`."""
    twin: T = pickle.loads(pickle.dumps(node))
    return twin


def _is_called(node: ast.AST, name: str) -> bool:
    return getattr(node, "name", "<lambda>" if isinstance(node, ast.Lambda) else None) == name


def _private_names(code: CodeType) -> Iterator[tuple[str, str]]:
    for name in (code.co_name, *code.co_qualname.split("."), *code.co_names):
        if match := _PRIVATE.fullmatch(name):
            yield match[1], name
    for inner in (own for own in code.co_consts if type(own) is CodeType):
        yield from _private_names(inner)


def _renamed(definition: _Definition, names: dict[str, str]) -> _Definition:
    for node in ast.walk(definition := copied(definition)):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, _Definition):
            node.name = names.get(node.name, node.name)
    return definition
