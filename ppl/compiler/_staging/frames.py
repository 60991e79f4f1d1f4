"""A function's source, and the names of one inlined call of it."""

import ast
import builtins
import functools
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

from ppl.compiler._staging import values
from ppl.compiler._staging.flow import Label
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import Known, Struct, Value
from ppl.syntax import (
    NoSourceError,
    bound_names,
    live_across,
    mentioned_names,
    own_nodes,
    read_definition,
)
from ppl.tasks import is_ours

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
        parameters = [n.arg for n in ast.iter_child_nodes(node.args) if isinstance(n, ast.arg)]
        self.locals = {*parameters, *bound_names(*self.body)} - outer
        self.is_generator = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in inside)
        functions = [
            n for s in self.body for n in ast.walk(s) if isinstance(n, ast.FunctionDef | ast.Lambda)
        ]
        # A nested function may read these at any time.
        self.captured = frozenset(mentioned_names(*functions) & self.locals)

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

    @property
    def filename(self) -> str:
        return str(self.function.value.__code__.co_filename)

    @functools.cached_property
    def is_trusted(self) -> bool:
        return is_ours(self.filename)

    def key(self, name: str) -> Hashable | None:
        """None for a name that is global, or in the real function's closure."""
        if name in self.locals:
            return self, name
        return self.parent and self.parent.key(name)

    def look_up_outside(self, stage: Stage, name: str) -> Known:
        return stage.fold(_outer_value, self.function, Known(name))

    def owns(self, key: Hashable) -> bool:
        return isinstance(key, tuple) and key[0] is self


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
        bound[signature.kwarg.arg] = Struct(dict, extra)
    return bound


def _outer_value(function: FunctionType, name: str) -> Any:
    if function.__closure__ and name in function.__code__.co_freevars:
        return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
    if name in function.__globals__:
        return function.__globals__[name]
    return getattr(builtins, name)
