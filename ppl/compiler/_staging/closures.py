"""Nested functions as values that stand alone, for the heap and for Python."""

import ast
import contextlib
from collections.abc import Hashable
from typing import TYPE_CHECKING

from ppl.compiler._heap import purity
from ppl.compiler._heap.functions import Definition, make_function
from ppl.compiler._refusals import Refusal
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import NONE, Closure, Known, Struct, Unbound, Value
from ppl.syntax import bound_names, mentioned_names, own_nodes

if TYPE_CHECKING:
    from ppl.compiler._staging.frames import CallFrame


def closure(node: Definition, defaults: dict[Hashable, Value], **fields: Value) -> Struct:
    own = {"node": Known(node), "defaults": Struct(dict, defaults), **fields}
    return Struct(Closure, {**own, node: values.NONE})  # So that two are never merged into one.


def with_attribute(function: Struct, name: str, value: Value) -> Struct:
    defaults = function["defaults"]
    assert isinstance(defaults, Struct)
    return Struct(
        Closure, function.fields | {"defaults": Struct(dict, defaults.fields | {(name,): value})}
    )


def returned(stage: Stage, frame: "CallFrame", value: Value) -> Value:
    """A function that outlives the call that defined it takes that call's values along."""
    if values.is_a(value, tuple):
        fields = {key: returned(stage, frame, part) for key, part in value.fields.items()}
        return value if fields == value.fields else Struct(tuple, fields, value.origins)
    if values.is_a(value, Closure) and values.literal(value.fields.get("frame", NONE)) is frame:
        with contextlib.suppress(Refusal):
            return flattened(stage, value, True, ended=frame)
    return value


def flattened(
    stage: Stage,
    function: Struct,
    is_lasting: bool,
    around: tuple[Definition, ...] = (),
    ended: "CallFrame | None" = None,
) -> Struct:
    """With the present values of the names that it uses, which may not change if it lasts."""
    if "frame" not in function.fields:
        return function
    node, frame = values.literal(function["node"]), values.literal(function["frame"])
    if node in around or any(isinstance(inner, ast.Nonlocal) for inner in ast.walk(node)):
        stage.refuse(f"it hands on `{name_of(node)}`, which shares its variables; use a class")
    captured: dict[str, Value] = {}
    for name in sorted(free_names(node)):
        if (key := frame.key(name)) is None:
            if name in frame.function.value.__code__.co_freevars:
                captured[name] = frame.look_up_outside(stage, name)
            continue
        value = stage.env.get(key, values.UNBOUND)
        is_unbound = any(values.is_a(option, Unbound) for option in values.options_of(value))
        if is_unbound or (is_lasting and not _is_settled(key[0], name, key[0] is ended)):
            stage.refuse(
                f"it keeps `{name_of(node)}`, whose `{name}` may change; make that a default"
            )
        if values.is_a(value, Closure):
            value = flattened(stage, value, is_lasting, (*around, node), ended)
        captured[name] = value
    defaults = function["defaults"]
    assert isinstance(defaults, Struct)
    return closure(node, defaults.fields, function=frame.function, captured=Struct(dict, captured))


def free_names(node: Definition) -> set[str]:
    body: list[ast.AST] = [*node.body] if isinstance(node, ast.FunctionDef) else [node.body]
    parameters = {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}
    hidden = set[str]()
    for inner in (inner for root in body for inner in ast.walk(root)):
        if isinstance(inner, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            own = set(bound_names(*(clause.target for clause in inner.generators)))
            hidden |= own - mentioned_names(inner.generators[0].iter)
    return (
        mentioned_names(*body, *getattr(node, "decorator_list", ()))
        - {*parameters, *bound_names(*body), name_of(node)}
        - (hidden - _names_outside_comprehensions(body))
    )


def _names_outside_comprehensions(body: list[ast.AST]) -> set[str]:
    return {node.id for node in own_nodes(*body) if isinstance(node, ast.Name)}


def _is_settled(frame: "CallFrame", name: str, has_ended: bool) -> bool:
    """Whether the variable keeps its value from now on."""
    body = frame.source.body
    loops = [node for node in own_nodes(*body) if isinstance(node, ast.For | ast.While)]
    is_shared = any(
        isinstance(node, ast.Nonlocal) and name in node.names for s in body for node in ast.walk(s)
    )
    count = bound_names(*body).count(name) + (name in frame.source.parameters)
    return not is_shared and (has_ended or (count == 1 and name not in bound_names(*loops)))


def name_of(node: Definition) -> str:
    return getattr(node, "name", "lambda")


def effect_of(stage: Stage, function: Struct) -> str | None:
    """What shows, in its source or in what it captures, that it is not pure."""
    flat = flattened(stage, function, is_lasting=False)
    captured = flat["captured"]
    assert isinstance(captured, Struct)
    inner = [part for part in values.parts(captured) if values.is_a(part, Closure)]
    known = [part.value for part in values.parts(captured) if isinstance(part, Known)]
    for own in (flat, *inner):
        if values.is_a(own.fields.get("captured", own), values.Boxed, Closure):
            stage.refuse("it hands Python a function that is nested to any depth")
        node, around, names = (
            values.literal(own["node"]),
            values.literal(own["function"]),
            own["captured"],
        )
        known.append(make_function(node, around, dict.fromkeys(names.fields), {}))  # type: ignore[union-attr]
    return next(filter(None, map(purity.effect_of, known)), None)
