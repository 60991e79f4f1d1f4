"""Compiles a lowered body to code objects that pass for the user's in a traceback."""

import ast
import copy
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from types import CodeType
from typing import Any

from ppl.syntax import Definition, compile_quietly, nested_codes
from ppl.tasks._lowering.scope import CELLS, SAVED, SEEK, NotLowerableError
from ppl.tasks._lowering.templates import RUNTIME_PLACEHOLDER, statements

_FUNCTION = "_ppl_function"


@dataclass(frozen=True)
class Assembler:
    original: CodeType
    definition: Definition
    body: list[ast.stmt]
    declared_global: Iterable[str]
    cells: tuple[str, ...]
    runtime: object

    def start_code(self) -> CodeType:
        """A generator with the signature of the original, which runs from the top."""
        arguments = copy.deepcopy(self.definition.node.args)
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
        for node in ast.walk(arguments):
            if isinstance(node, ast.arg):
                node.annotation = None
        return self._compile(arguments, f"{SEEK} = 0", self.original.co_freevars)

    def resume_code(self, variables: Iterable[str]) -> CodeType:
        """A generator of a point and a dict of variables. All its cells come by closure."""
        signature: Any = statements(f"def _({SEEK}, {SAVED}): pass", self.definition.node)[0]
        loads = [
            f"if {name!r} in {SAVED}: {name} = {SAVED}[{name!r}]" for name in sorted(variables)
        ]
        return self._compile(signature.args, "\n".join([*loads, f"del {SAVED}"]), self.cells)

    def _compile(self, arguments: ast.arguments, prologue: str, free: tuple[str, ...]) -> CodeType:
        at = self.definition.node
        header = [f"global {name}" for name in self.declared_global]
        header += [f"nonlocal {name}" for name in free]
        if self.cells:
            # `f_locals` gives the contents of cells; this closure gives the cells themselves.
            header.append(f"{CELLS} = lambda: ({', '.join(self.cells)},)")
        body = self.body
        for _ in range(_uncounted_blocks(ast.Module(body, []))):
            body = statements("while True:\n BODY\n break", at, BODY=body)
        # Parsed apart from the templates, in which a user's variable could pass for a placeholder.
        opening = ast.parse("\n".join([*header, prologue])).body
        for node in (node for statement in opening for node in ast.walk(statement)):
            ast.copy_location(node, at)
        function: Any = statements(f"def {_FUNCTION}(): pass", at)[0]
        function.args, function.body = arguments, opening + body + statements("return\nyield", at)

        inner = [function]
        if self.definition.class_name:
            # Leading underscores do not affect mangling, and avoid hiding the real class.
            inner = statements(f"class ____{self.definition.class_name}: BODY", at, BODY=inner)
        outer = statements(f"def _ppl_scope({', '.join(free)}): BODY", at, BODY=inner)
        try:
            module = ast.Module(outer, [])
            compiled = compile_quietly(module, self.original.co_filename, self.original.co_flags)
        except SyntaxError as error:
            raise NotLowerableError(f"its blocks are nested too deeply ({error.msg})") from error
        code = next(code for code in nested_codes(compiled) if code.co_name == _FUNCTION)
        disguised: CodeType = self._disguise(code, code.co_qualname)
        return disguised.replace(co_name=self.original.co_name)

    def _disguise(self, item: Any, qualname: str) -> Any:
        """Put in the runtime, and give nested functions and classes their original names."""
        if isinstance(item, CodeType):
            constants = tuple(self._disguise(constant, qualname) for constant in item.co_consts)
            renamed = self._disguise(item.co_qualname, qualname)
            return item.replace(co_consts=constants, co_qualname=renamed)
        if not isinstance(item, str):
            return item
        if item == RUNTIME_PLACEHOLDER:
            return self.runtime
        return item.replace(qualname, self.original.co_qualname, 1)


def _uncounted_blocks(function: ast.AST) -> int:
    """The handlers that Python 3.12 and 3.13 add without counting them against their limit of 20.

    Passing that limit crashes the compiler. Loops that run once use up the difference, so that it
    raises `SyntaxError` instead.
    """
    if sys.version_info < (3, 12):
        return 0

    def depth(node: ast.AST) -> int:
        inlined = isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp)
        return inlined + max(map(depth, ast.iter_child_nodes(node)), default=0)

    return max(depth(function), 1) + 1
