"""A function's source, and the names of one inlined call of it."""

import ast
import builtins
import functools
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

from ppl.compiler._staging import making
from ppl.compiler._staging.flow import Label
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Struct, Value
from ppl.syntax import (
    SCOPES,
    NoSourceError,
    bound_names,
    imported,
    live_across,
    mentioned_names,
    own_nodes,
    read_definition,
)
from ppl.tasks import is_ours, is_users

_definitions: "weakref.WeakKeyDictionary[CodeType, ast.FunctionDef]" = weakref.WeakKeyDictionary()
_sources: "weakref.WeakKeyDictionary[ast.AST, Source]" = weakref.WeakKeyDictionary()


class Source:
    """What is worked out once about a `def` or a `lambda`."""

    def __init__(self, node: ast.FunctionDef | ast.Lambda) -> None:
        self.arguments = node.args
        self.body: list[ast.stmt] = (
            node.body
            if isinstance(node, ast.FunctionDef)
            else [ast.copy_location(ast.Return(node.body), node.body)]
        )
        inside = list(own_nodes(*self.body))
        outer = {
            name for n in inside if isinstance(n, ast.Nonlocal | ast.Global) for name in n.names
        }
        self.parameters = [n.arg for n in ast.iter_child_nodes(node.args) if isinstance(n, ast.arg)]
        self.locals = {*self.parameters, *bound_names(*self.body)} - outer
        names = [n for s in self.body for n in ast.walk(s) if isinstance(n, ast.Name)]
        self.read = {n.id for n in names if isinstance(n.ctx, ast.Load)}
        self.is_generator = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in inside)
        functions = [
            n for s in self.body for n in ast.walk(s) if isinstance(n, ast.FunctionDef | ast.Lambda)
        ]
        kept = [n.value for n in inside if isinstance(n, ast.Return | ast.Assign) and n.value]
        lazy = [n for n in kept if isinstance(n, ast.GeneratorExp)]
        # A nested function, or a generator that is kept, may read these at any time.
        self.captured = frozenset(mentioned_names(*functions, *lazy) & self.locals)

    @functools.cached_property
    def read_once(self) -> frozenset[str]:
        """The names whose each value is read at most once, and so may be an iterator."""
        uses = defaultdict[str, list[tuple[bool, tuple[ast.AST, ...]]]](list)

        def visit(node: ast.AST, around: tuple[ast.AST, ...]) -> None:
            if isinstance(node, ast.Name):
                uses[node.id].append((isinstance(node.ctx, ast.Load), around))
            once = getattr(getattr(node, "generators", [node])[0], "iter", None)
            repeats = isinstance(node, (ast.For, ast.While, *SCOPES))
            for child in ast.iter_child_nodes(node):
                for part in (
                    ast.iter_child_nodes(child) if isinstance(child, ast.comprehension) else [child]
                ):
                    visit(part, (*around, node) if repeats and part is not once else around)

        for statement in self.body:
            visit(statement, ())
        found = set()
        for name in self.locals:
            reads = [around for is_read, around in uses[name] if is_read]
            writes = [around for is_read, around in uses[name] if not is_read]
            writes += [()] * (name in self.parameters)
            if len(reads) < 2 and all(own[: len(read)] == read for read in reads for own in writes):
                found.add(name)
        return frozenset(found)

    @functools.cached_property
    def live(self) -> dict[ast.stmt, frozenset[str]]:
        return live_across(self.body, self.captured)


@dataclass(eq=False)
class CallFrame:
    """A name's value is `stage.env[frame, name]`."""

    # The real function whose globals and closure this frame sees.
    function: Known
    source: Source
    locals: set[str]
    parent: "CallFrame | None" = None
    returns: Label = field(default_factory=Label)
    # Where `break` and `continue` lead, innermost last.
    loops: list[tuple[Label, Label]] = field(default_factory=list)
    # What is being translated: the statement, and the items and the position of each `for`.
    statement: ast.stmt | None = None
    iterations: list[tuple[Value, Value]] = field(default_factory=list)
    # For a generator that a loop takes its items from: what runs in the place of each `yield`.
    take: Callable[[Value], object] | None = None

    @property
    def filename(self) -> str:
        return str(self.function.value.__code__.co_filename)

    @functools.cached_property
    def is_trusted(self) -> bool:
        return is_ours(self.filename) and not is_checked(self.function.value)

    @functools.cached_property
    def is_users(self) -> bool:
        is_model = self.source.is_generator and not is_ours(self.filename)
        return is_model or is_users(self.function.value)

    @functools.cached_property
    def is_foreign(self) -> bool:
        return not (self.is_users or is_ours(self.filename))

    def attribute_name(self, name: str) -> str:
        """Inside a class, Python adds its name to that of a private attribute."""
        *around, _ = self.function.value.__code__.co_qualname.split(".")
        classes = [
            a for a, b in zip(around, [*around[1:], ""], strict=False) if "<locals>" not in (a, b)
        ]
        is_private = name.startswith("__") and not name.endswith("__")
        return f"_{classes[-1].lstrip('_')}{name}" if is_private and classes else name

    def key(self, name: str) -> Hashable | None:
        """None for a name that is global, or in the real function's closure."""
        if name in self.locals:
            return self, name
        return self.parent and self.parent.key(name)

    def look_up_outside(self, stage: Stage, name: str) -> Known:
        return stage.fold(_outer_value, self.function, Known(name))

    def owns(self, key: Hashable) -> bool:
        return isinstance(key, tuple) and key[0] is self


def is_checked(function: Any) -> bool:
    """Whether it is one of ppl's forms that means what the user's code would, checks and all."""
    return is_ours(function.__code__.co_filename) and "CHECKED" in function.__globals__


def definition_of(stage: Stage, function: FunctionType) -> ast.FunctionDef:
    if function.__code__ not in _definitions:
        try:
            node = read_definition(function.__code__, function.__globals__).node
        except NoSourceError as error:
            stage.refuse(f"it runs `{function.__name__}`, and {error}; define that in a file")
        _definitions[function.__code__] = node
    return _definitions[function.__code__]


def source_of(node: ast.FunctionDef | ast.Lambda) -> Source:
    if node not in _sources:
        _sources[node] = Source(node)
    return _sources[node]


def default_of(function: FunctionType, position: int | str) -> Any:
    defaults: Any = function.__kwdefaults__ if isinstance(position, str) else function.__defaults__
    return defaults[position]


def bind_arguments(
    stage: Stage,
    signature: ast.arguments,
    args: list[Value],
    kwargs: dict[str, Value],
    default: Callable[[int | str], Value],
) -> dict[str, Value]:
    """`default` takes a position from the end, or the name of a keyword-only parameter."""
    positional = [a.arg for a in (*signature.posonlyargs, *signature.args)]
    by_name = [a.arg for a in (*signature.args, *signature.kwonlyargs)]
    bound = dict(zip(positional, args, strict=False))
    extra = {name: value for name, value in kwargs.items() if name not in by_name}
    named = {name: value for name, value in kwargs.items() if name in by_name}
    too_many = len(args) > len(positional) and not signature.vararg
    if too_many or (extra and not signature.kwarg) or named.keys() & bound.keys():
        stage.fault("a call with the wrong arguments")
    bound |= named
    for position, name in enumerate(positional, -len(positional)):
        if name not in bound:
            bound[name] = default(position)
    for parameter in signature.kwonlyargs:
        if parameter.arg not in bound:
            bound[parameter.arg] = default(parameter.arg)
    if signature.vararg:
        bound[signature.vararg.arg] = values.sequence(args[len(positional) :])
    if signature.kwarg:
        bound[signature.kwarg.arg] = making.made(stage, Struct(dict, extra), signature.kwarg)
    return bound


def _outer_value(function: FunctionType, name: str) -> Any:
    if function.__closure__ and name in function.__code__.co_freevars:
        return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
    if name in function.__globals__:
        return imported(function.__globals__[name])
    return getattr(builtins, name)
