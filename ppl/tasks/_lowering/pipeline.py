"""Lowers a function to a generator that can be re-entered from its saved variables."""

import ast
import functools
import hashlib
import inspect
from dataclasses import dataclass
from types import CodeType
from typing import Any

from ppl.syntax import Definition, bound_names, dotted_name, live_across, own_nodes, yields_in
from ppl.tasks._lowering.assemble import Assembler
from ppl.tasks._lowering.desugar import Desugar
from ppl.tasks._lowering.hoist import Hoist, suspension_of
from ppl.tasks._lowering.instrument import AdoptGenerators, CheckDiscards, NoteBindings
from ppl.tasks._lowering.jumps import ExplicitJumps, let_stop_iteration_out, may_stop_iteration
from ppl.tasks._lowering.prepare import (
    Simplify,
    mangle_private_names,
    refuse_closing_classes,
    refuse_introspection,
)
from ppl.tasks._lowering.reentry import Reentry, Suspension
from ppl.tasks._lowering.scope import BINDINGS, PREFIX, LoweringOptions, Scope
from ppl.tasks._origins import resolve
from ppl.tasks._reach import Namespace, classify_global, producers_in


@dataclass(frozen=True, slots=True)
class Point:
    """A place where a lowered frame can be suspended, and what it needs to go on from there."""

    line: int
    variables: tuple[str, ...]
    cells: frozenset[str]
    # The variable that holds the generator this frame is delegating to.
    delegate: str | None = None
    # Temporaries that hold part of a variable (None: of a global), and are shared if it is.
    parts: tuple[tuple[str, str | None], ...] = ()
    # The position of its `yield` among those of the source, and whether its value is used.
    number: int | None = None
    takes_reply: bool = True
    # The variables that hold the iterators of the loops around it, outermost first.
    loops: tuple[str, ...] = ()


@dataclass(frozen=True)
class Lowered:
    """It holds no syntax tree: those would stay for good, and slow every garbage collection."""

    # Point 0 is the start of the function.
    points: tuple[Point, ...]
    descriptions: dict[str, str]
    counters: set[str]
    has_cleanup: bool
    # Equal for two lowerings exactly if one can resume the frames of the other.
    fingerprint: str


def lower(
    code: CodeType,
    definition: Definition,
    options: LoweringOptions,
    runtime: object,
    namespace: Namespace,
) -> tuple[Lowered, Assembler]:
    """Run the passes in order. Raises `NotLowerableError`."""
    function = definition.node
    yields = yields_in(function.body)
    refuse_introspection(function.body)
    refuse_closing_classes(function.body, code)
    has_cleanup = any(
        isinstance(n, ast.Try | ast.TryStar | ast.With) for n in own_nodes(*function.body)
    )
    if definition.class_name:
        mangle_private_names(function, definition.class_name)
    parameters = _parameters(function.args)
    simplify = Simplify(parameters[0] if parameters and "__class__" in code.co_freevars else None)
    function.body = simplify.block(function.body)
    own = {*parameters, *bound_names(*function.body)} - simplify.declared_global
    cells = frozenset(own.intersection(code.co_cellvars).union(code.co_freevars))
    classify = functools.cache(functools.partial(classify_global, namespace))
    scope = Scope(options, frozenset(own | cells), classify, producers_in(definition.file_tree))

    def global_value(node: ast.expr) -> object:
        path = dotted_name(node)
        return resolve(namespace, path) if path and scope.is_global(path) else None

    is_plain = not code.co_flags & inspect.CO_GENERATOR
    must_pass_stops = is_plain and may_stop_iteration(function, scope, global_value)
    if options.rewrite:
        options.rewrite(function.body, global_value)
    numbers = {(node.lineno, node.col_offset): number for number, node in enumerate(yields)}
    if options.on_discard:
        names = [n for n in ast.walk(function) if isinstance(n, ast.Name)]
        read = {n.id for n in names if not isinstance(n.ctx, ast.Store)} | cells
        function.body = CheckDiscards(scope, read).block(function.body)
    hoist = Hoist(scope)
    function.body = hoist.function(Desugar(scope).block(function.body))
    function.body = AdoptGenerators(scope).block(function.body)
    if options.tracks_bindings:
        function.body = NoteBindings(scope).function(function, parameters, bool(cells))
    function.body = ExplicitJumps(scope).block(function.body)
    live = live_across(function.body, cells)
    reentry = Reentry(scope)
    body = reentry.block(function.body, frozenset([BINDINGS] if options.tracks_bindings else []))
    if must_pass_stops:
        body = let_stop_iteration_out(body, function)

    def point_of(suspension: Suspension) -> Point:
        statement = suspension.statement
        needed = live[statement] | suspension.needs
        parts = {name: root for name, root in hoist.parts.items() if name in needed}
        needed |= {root for root in parts.values() if root in own - cells}
        # The user's names come first, so that errors blame them and not a temporary.
        held = sorted(needed & own - cells) + sorted(n for n in needed if n.startswith(PREFIX))
        node: Any = suspension_of(statement)
        return Point(
            line=statement.lineno,
            variables=tuple(held),
            cells=cells if options.tracks_bindings else needed & cells,
            delegate=suspension.delegate,
            parts=tuple(parts.items()),
            number=numbers.get((node.lineno, node.col_offset)),
            takes_reply=not isinstance(statement, ast.Expr),
            loops=tuple(name for name in reversed(scope.iterators) if name in suspension.needs),
        )

    start = Point(function.lineno, tuple(p for p in parameters if p not in cells), cells)
    points = (start, *map(point_of, reentry.suspensions))
    declared = sorted(simplify.declared_global)
    assembler = Assembler(code, definition, body, declared, tuple(sorted(cells)), runtime)
    fingerprint = hashlib.sha256(ast.dump(ast.Module(body, [])).encode()).hexdigest()
    lowered = Lowered(points, scope.descriptions, scope.counters, has_cleanup, fingerprint)
    return lowered, assembler


def _parameters(arguments: ast.arguments) -> list[str]:
    ordered = (*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs)
    return [parameter.arg for parameter in (*ordered, arguments.kwarg) if parameter]
