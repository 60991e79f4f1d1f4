"""Writes to an item of a list or a dict, as a new value for the one name that it has."""

import ast
import operator

from ppl.compiler._staging import arrays, flow, iteration, lists, scalars, values
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import Known, Struct, Value
from ppl.syntax import dotted_name, own_nodes

# These keep no reference to what they are given.
_READERS = {"len", "sum", "min", "max", "any", "all", "list", "tuple", "dict"}
_READERS |= {"array", "asarray", "dot", "mean", "Categorical", "record"}


def has_one_name(frame: CallFrame, name: str) -> bool:
    """Whether the source shows that the local `name` is the only way to reach its value."""
    parameters = {a.arg for a in ast.walk(frame.source.arguments) if isinstance(a, ast.arg)}
    if name not in frame.source.locals - frame.source.captured - parameters:
        return False
    harmless: set[ast.AST] = set()
    for node in (inner for root in frame.source.body for inner in ast.walk(root)):
        if isinstance(node, ast.Subscript):
            harmless.add(node.value)
        elif isinstance(node, ast.Return) and node.value:
            harmless.update(own_nodes(node.value))
        elif isinstance(node, ast.Call) and (dotted_name(node.func) or ("",))[-1] in _READERS:
            harmless.update(node.args)
        elif isinstance(node, ast.Assign) and len(node.targets) == 1:
            harmless.update(_given_new_values(node.targets[0], node.value))
        elif isinstance(node, ast.Name) and node.id == name and node not in harmless:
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


def _given_new_values(target: ast.expr, value: ast.expr) -> list[ast.expr]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        has_star = any(isinstance(part, ast.Starred) for part in (*target.elts, *value.elts))
        pairs = () if has_star else zip(target.elts, value.elts, strict=False)
        return [name for pair in pairs for name in _given_new_values(*pair)]
    is_copy = isinstance(value, ast.Call) and dotted_name(value.func) in (("list",), ("dict",))
    is_new = is_copy or isinstance(value, ast.List | ast.Dict | ast.ListComp | ast.BinOp)
    return [target] if is_new else []
