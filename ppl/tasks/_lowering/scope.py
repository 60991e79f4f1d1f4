"""What the passes know about the function they are lowering."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from ppl.syntax import SCOPES, dotted_name, own_nodes
from ppl.tasks._lowering.templates import is_runtime

PREFIX = "_ppl_"
SEEK = "_ppl_seek"
POINT = "_ppl_point"
CALLEE = "_ppl_callee"
CELLS = "_ppl_cells"
SAVED = "_ppl_saved"
BINDINGS = "_ppl_bindings"


class NotLowerableError(Exception):
    """The function uses something that lowering does not cover; the message says what."""


class Callee(Enum):
    """What is known, before it runs, about the function in a call."""

    PRODUCE = auto()
    HARMLESS = auto()
    LIKELY_PRODUCER = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class LoweringOptions:
    # Frames of the task's own call stack turn `produce` into `yield`. A generator that is held
    # as a value cannot: its `yield` goes to whoever iterates over it.
    on_task_stack: bool = False
    tracks_bindings: bool = False
    # Called with each result that the code throws away.
    on_discard: Callable[[object], None] | None = None
    # A first pass that changes the body in place, given a way to look up dotted global names.
    rewrite: Callable[[list[ast.stmt], Callable[[ast.expr], object]], None] | None = None


@dataclass
class Scope:
    options: LoweringOptions
    variables: frozenset[str]
    classify_global: Callable[[tuple[str, ...]], Callee]
    likely_producers: frozenset[str]
    descriptions: dict[str, str] = field(default_factory=dict)
    # The temporaries that hold the iterator of a `range(...)`, which nothing else can refer to.
    counters: set[str] = field(default_factory=set)
    # Those that hold the iterator of any `for`. That of an inner loop comes first.
    iterators: list[str] = field(default_factory=list)

    def temporary(self, description: str) -> str:
        """A new variable; `description` stands for it in error messages."""
        name = f"{PREFIX}{len(self.descriptions)}"
        self.descriptions[name] = description
        return name

    def is_global(self, path: tuple[str, ...]) -> bool:
        return path[0] not in self.variables and not path[0].startswith(PREFIX)

    def classify(self, call: ast.Call) -> Callee:
        if is_runtime(call.func):
            return Callee.HARMLESS
        path = dotted_name(call.func)
        kind = self.classify_global(path) if path and self.is_global(path) else Callee.UNKNOWN
        if kind is Callee.PRODUCE:
            starred = any(isinstance(argument, ast.Starred) for argument in call.args)
            return Callee.LIKELY_PRODUCER if starred or call.keywords or call.args[1:] else kind
        if kind is Callee.UNKNOWN and path and path[-1] in self.likely_producers:
            return Callee.LIKELY_PRODUCER
        return kind

    def suspends(self, *roots: ast.AST | None) -> bool:
        """Whether the frame may be suspended while it evaluates any of `roots`."""
        return any(self.suspends_itself(node) for node in own_nodes(*filter(None, roots)))

    def suspends_itself(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return True
        if not self.options.on_task_stack:
            return False
        if isinstance(node, ast.Call):
            return self.classify(node) is not Callee.HARMLESS
        return self._is_producing_comprehension(node)

    def _is_producing_comprehension(self, node: ast.AST) -> bool:
        inlinable = (ast.ListComp, ast.SetComp, ast.DictComp)
        if not isinstance(node, inlinable):
            return False
        inside = list(ast.walk(node))
        if any(isinstance(n, SCOPES) and not isinstance(n, inlinable) for n in inside):
            return False  # A closure over the loop variable needs the scope of its own.
        kinds = {self.classify(n) for n in inside if isinstance(n, ast.Call)}
        return bool(kinds & {Callee.PRODUCE, Callee.LIKELY_PRODUCER})
