"""Gives particles with no history the variables that they would have under another model.

Theirs hold what they have drawn, but also what came from the data, such as the length of a loop.
To tell the two apart, a few *pilots* run both models from the start, on the same random numbers.
What is the same for both comes from the particles, and the rest from the new model.
"""

import math
from types import FunctionType, GeneratorType
from typing import Any, NoReturn

import numpy as np

from ppl.errors import ModelError
from ppl.storage import Node, Present
from ppl.tasks import same_state

_ABSENT: Any = object()


class _Conflict(Exception):
    """Its arguments are the keys that lead to the value."""


def merged_place(ours: Node, base: Present, theirs: Present) -> Node:
    """`base` and `theirs` are the pilots of the old model and of the new. Raises `ModelError`."""
    if ours is None:
        return None
    if _shares_variables(ours):
        _refuse("they keep a generator, or a function that is defined inside the model")
    found, keys = [], tuple[str, ...]()
    for rows, old in base.places:
        for others, new in theirs.places:
            if old and new and np.array_equal(rows, others) and _sites(old) == _sites(ours):
                try:
                    found.append(_merged(ours, old, new))
                except _Conflict as conflict:
                    keys = conflict.args
    if found and all(_are_alike(own, found[0]) for own in found[1:]):
        return found[0]
    if keys[:2] == ("calls", "variables"):
        _refuse(f"their `{keys[2]}` depends on draws, and would differ under this model or data")
    _refuse("this model does not come to the same place in the same number of steps")


def _shares_variables(node: Node) -> bool:
    """A copy of such an object would go on reading those of the old call."""
    if not isinstance(node, dict):
        return False
    kept = node.get("object")
    is_open = isinstance(kept, GeneratorType) or (type(kept) is FunctionType and kept.__closure__)
    return bool(is_open) or any(map(_shares_variables, _parts(node)))


def _parts(node: dict[str, Any]) -> Any:
    parts = node.get("parts", ())
    return parts.values() if isinstance(parts, dict) else parts


def _sites(place: Node) -> list[Any]:
    """The `yield` at which each call waits."""
    calls = (call["parts"] for call in place["parts"]["calls"]["parts"])
    return [(call.get("function"), call.get("yield")) for call in calls]


def _merged(ours: Node, base: Node, theirs: Node) -> Node:
    if _are_alike(base, theirs):
        return ours
    if _are_alike(ours, base) and _is_constant(theirs):
        return theirs
    kinds = {node.get("kind") if isinstance(node, dict) else None for node in (ours, base, theirs)}
    if len(kinds) > 1 or None in kinds or "parts" not in ours:
        raise _Conflict
    own, old, new = (node["parts"] for node in (ours, base, theirs))
    if isinstance(new, list):
        if not len(own) == len(old) == len(new):
            raise _Conflict
        return ours | {"parts": list(map(_merged, own, old, new))}
    parts = {}
    for name, part in new.items():
        try:
            parts[name] = _merged(own.get(name, _ABSENT), old.get(name, _ABSENT), part)
        except _Conflict as conflict:
            raise _Conflict(name, *conflict.args) from None
    return ours | {"parts": {name: part for name, part in parts.items() if part is not _ABSENT}}


def _are_alike(a: Any, b: Any) -> bool:
    """Of two nodes, up to rounding."""
    if isinstance(a, dict) and isinstance(b, dict):
        if {a.get("kind"), b.get("kind")} <= {"python", "numpy"}:
            return _are_alike(a["values"], b["values"])
        return a.keys() == b.keys() and all(_are_alike(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_are_alike, a, b))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        is_numeric = a.dtype.kind in "biuf" and b.dtype.kind in "biuf"
        return a.shape == b.shape and (are_close(a, b) if is_numeric else bool((a == b).all()))
    if isinstance(a, int | float) and isinstance(b, int | float):
        return math.isclose(a, b, rel_tol=1e-12) or (a != a and b != b)
    return a is b or (_ABSENT is not a and _ABSENT is not b and same_state(a, b, when_unsure=False))


def are_close(a: Any, b: Any) -> bool:
    return np.array_equal(a, b) or bool(np.allclose(a, b, 1e-12, 0.0, equal_nan=True))


def _is_constant(node: Node) -> bool:
    """Whether all the pilots have one value."""
    if not isinstance(node, dict):
        return True
    return len(node.get("values", [0])) == 1 and all(map(_is_constant, _parts(node)))


def _refuse(reason: str) -> NoReturn:
    raise ModelError(
        f"with history=False the forecast cannot go on from the particles: {reason}. Fit with "
        "history=True, or name the parameters to take in `keep`"
    )
