"""Writes to an item of a list or a dict, as a new value for the one name that it has."""

import ast
import operator
from collections import ChainMap
from types import FunctionType
from typing import TypeGuard

import numpy as np

from ppl.compiler._staging import arrays, flow, iteration, lists, scalars, values
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import Known, Struct, Value
from ppl.distributions import Categorical
from ppl.modeling import record
from ppl.syntax import dotted_name, own_nodes
from ppl.tasks import content_of, resolve

# These keep no reference to what they are given.
_READERS = (
    len,
    any,
    all,
    list,
    tuple,
    dict,
    np.array,
    np.asarray,
    np.dot,
    np.mean,
    np.sum,
    Categorical,
)
# Nor do these, to a single argument. Of several, they may return one.
_READERS_OF_ONE = sum, min, max
_NEW = ast.List, ast.Dict, ast.ListComp, ast.BinOp


def has_one_name(stage: Stage, frame: CallFrame, name: str) -> bool:
    """Whether the source shows that the local `name` is the only way to reach its value."""
    parameters = {a.arg for a in ast.walk(frame.source.arguments) if isinstance(a, ast.arg)}
    if name not in frame.source.locals - frame.source.captured - parameters:
        return False

    def calls(node: ast.AST | None, *functions: object) -> TypeGuard[ast.Call]:
        path = dotted_name(node.func) if isinstance(node, ast.Call) else None
        if not path or frame.key(path[0]) is not None:
            return False
        found = stage.fold(_named, frame.function, Known(".".join(path)), record=True)
        return any(found.value is function for function in functions)

    harmless: set[ast.AST] = set()
    for node in (inner for root in frame.source.body for inner in ast.walk(root)):
        if isinstance(node, ast.Subscript):
            harmless.add(node.value)
        elif isinstance(node, ast.Return) and node.value:
            harmless.update(own_nodes(node.value))
        elif isinstance(node, ast.Call) and any(_is_named(arg, name) for arg in node.args):
            is_reader = calls(node, *_READERS, *_READERS_OF_ONE * (len(node.args) == 1))
            harmless.update(node.args if is_reader else ())
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Yield | ast.YieldFrom):
            # Its reply is the same list, but here that is dropped.
            request = node.value.value
            harmless.update(request.args if calls(request, record) else ())
        elif isinstance(node, ast.Assign) and len(node.targets) == 1:
            harmless.update(
                target
                for target, value in _pairs(node.targets[0], node.value)
                if _is_named(target, name)
                if isinstance(value, _NEW) or calls(value, list, dict)
            )
        elif _is_named(node, name) and node not in harmless:
            return False
    return True


def with_item(stage: Stage, container: Value, key: Value, value: Value) -> Value:
    if isinstance(container, Known) and type(container.value) is dict:
        container = Struct(dict, stage.known_entries(container))
    if values.is_a(container, dict):
        if (known := as_known(stage, key)) is None:
            stage.refuse("it writes to a dict under a key that changes; use an array")
        return Struct(dict, container.fields | {stage.rely_on(known): value})
    if values.types_of(key) == {slice} or not (
        lists.is_list(container) or values.is_a(container, list)
    ):
        stage.refuse("it assigns to a slice of a list; use a NumPy array")
    items = iteration.unpack(stage, container)
    at = arrays.position_in(stage, key, Known(len(items)))
    return values.sequence(
        (
            flow.branch(
                stage,
                scalars.binary(stage, operator.eq, at, Known(position)),
                lambda: value,
                lambda: item,  # noqa: B023 (called at once)
            )
            for position, item in enumerate(items)
        ),
        list,
    )


def _pairs(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    if not isinstance(target, ast.Tuple) or not isinstance(value, ast.Tuple):
        return [(target, value)]
    has_star = any(isinstance(part, ast.Starred) for part in (*target.elts, *value.elts))
    parts = () if has_star else zip(target.elts, value.elts, strict=False)
    return [pair for part in parts for pair in _pairs(*part)]


def _is_named(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _named(function: FunctionType, dotted: str) -> object:
    """What the name stands for, outside the function."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    space = ChainMap({name: content_of(cell) for name, cell in cells}, function.__globals__)
    return resolve(space, tuple(dotted.split(".")))
