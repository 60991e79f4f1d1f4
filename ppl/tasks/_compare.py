"""Compares two states by content, whatever `__eq__` their classes define or lack."""

from collections.abc import Iterable, Mapping
from types import CellType, FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np

from ppl.tasks._lowering.scope import PREFIX
from ppl.tasks._origins import MISSING, content_of
from ppl.tasks._program import delegation_chain, programs_by_code
from ppl.tasks._reducers import reduce
from ppl.tasks._sharing import ATOMS

_Pairs = Iterable[tuple[Any, Any]]


class _DifferentError(Exception):
    pass


def same_state(first: Any, second: Any, *, when_unsure: bool) -> bool:
    """Whether the two hold the same data. An opaque object counts as `when_unsure`."""
    pending = [(first, second)]
    seen: dict[tuple[int, int], tuple[Any, Any]] = {}
    try:
        while pending:
            a, b = pair = pending.pop()
            if a is b:
                continue
            if type(a) not in ATOMS and seen.setdefault((id(a), id(b)), pair) is not pair:
                continue
            pending += _parts(a, b, when_unsure)
    except _DifferentError:
        return False
    return True


def common_variables(
    first: Mapping[str, Any], second: Mapping[str, Any]
) -> dict[str, tuple[Any, Any]]:
    """The user's variables that two frames both hold: a copy lacks the dead ones."""
    names = [name for name in first if name in second and not name.startswith((PREFIX, "."))]
    return {name: (first[name], second[name]) for name in names}


def differing_variables(first: Any, second: Any) -> set[str]:
    """The user's live variables that differ between two generators, or those they delegate to."""
    names = set()
    for a, b in zip(delegation_chain(first), delegation_chain(second), strict=False):
        program = programs_by_code.get(id(a.gi_code))
        if program is None or a.gi_code.co_qualname != b.gi_code.co_qualname:
            continue
        point = program.points[program.frame_of(a).point]
        for name, pair in common_variables(a.gi_frame.f_locals, b.gi_frame.f_locals).items():
            is_live = name in point.variables or name in point.cells
            if not is_live or same_state(*pair, when_unsure=False):
                continue
            is_nested = all(type(value) is GeneratorType for value in pair)
            names |= differing_variables(*pair) if is_nested else {name}
    return names


def _require(condition: object) -> _Pairs:
    if not condition:
        raise _DifferentError
    return ()


def _paired(a: Any, b: Any) -> _Pairs:
    _require(len(a) == len(b))
    return zip(a, b, strict=True)


def _parts(a: Any, b: Any, when_unsure: bool) -> _Pairs:
    """The pairs that must match for `a` and `b` to match."""
    kind = type(a)
    # By name, since a class that is defined inside a task is made anew by a replay.
    _require(kind.__qualname__ == type(b).__qualname__)
    if isinstance(a, type):
        return _require(when_unsure and a.__qualname__ == b.__qualname__)
    if kind in ATOMS:
        return _require(a == b or (a != a and b != b) or (when_unsure and not _is_data(a)))
    if isinstance(a, np.ndarray) and not a.dtype.hasobject:
        return _require(a.shape == b.shape and a.dtype == b.dtype and a.tobytes() == b.tobytes())
    if kind in (list, tuple):
        return _paired(a, b)
    if kind is dict:
        return _paired(a.items(), b.items())
    if kind in (set, frozenset):
        return _require(a == b or (when_unsure and len(a) == len(b) and not all(map(_is_data, a))))
    if kind is CellType:
        mine, theirs = content_of(a), content_of(b)
        _require((mine is MISSING) == (theirs is MISSING))
        return [(mine, theirs)]
    if kind is MethodType:
        return [(a.__self__, b.__self__), (a.__name__, b.__name__)]
    if kind is FunctionType:
        _require(a.__code__.co_qualname == b.__code__.co_qualname)
        return [(a.__closure__, b.__closure__), (a.__defaults__, b.__defaults__)]
    if kind is GeneratorType:
        return _generator_parts(a, b, when_unsure)
    try:
        return _paired(_opened(a), _opened(b))
    except _DifferentError:
        raise
    except Exception:  # Whatever a `__reduce__` raises, it means that the object is closed to us.
        return _require(when_unsure)


def _generator_parts(a: Any, b: Any, when_unsure: bool) -> _Pairs:
    if a.gi_frame is None or b.gi_frame is None:
        return _require(a.gi_frame is b.gi_frame)
    program, other = (programs_by_code.get(id(g.gi_code)) for g in (a, b))
    if program is None or program is not other or a.gi_running or b.gi_running:
        _require(when_unsure)
        return common_variables(a.gi_frame.f_locals, b.gi_frame.f_locals).values()
    first, second = program.frame_of(a), program.frame_of(b)
    _require(first.point == second.point)
    point = program.points[first.point]
    cells = zip(program.cells, first.cells, second.cells, strict=True)
    return [
        *((first.variables.get(name), second.variables.get(name)) for name in point.variables),
        *((mine, theirs) for name, mine, theirs in cells if name in point.cells),
    ]


def _is_data(value: object) -> bool:
    return isinstance(value, int | float | complex | str | bytes | range | np.generic)


def _opened(value: Any) -> list[Any]:
    recipe = reduce(value)
    if isinstance(recipe, str):
        return [recipe]
    return [*recipe[1:3], *(list(items or ()) for items in recipe[3:5])]
