"""The methods of sets and frozensets."""

from typing import Any

from ppl.compiler._library.container_functions import members, new, remove_row, row_for, row_of
from ppl.numerics import compiled_form_of

# These run with all the checks of the user's own code, on whose objects they work.
CHECKED = True


@compiled_form_of(set, set.copy)
def _set_of(items: Any = ()) -> Any:
    found = new(set)
    _add_all(found, items)
    return found


@compiled_form_of(frozenset)
def _frozenset_of(items: Any = ()) -> Any:
    found = new(frozenset)
    _add_all(found, items)
    return found


def _as_set(items: Any) -> Any:
    return items if isinstance(items, (set, frozenset)) else _set_of(items)


def _like(original: Any) -> Any:
    return new(frozenset) if isinstance(original, frozenset) else new(set)


@compiled_form_of(set.add)
def _add(found: Any, item: Any) -> None:
    row_for(found, item)


@compiled_form_of(set.update, set.__ior__)
def _add_all(found: Any, *sources: Any) -> None:
    for source in sources:
        for item in members(source):
            row_for(found, item)


@compiled_form_of(set.discard)
def _discard(found: Any, item: Any) -> None:
    if (row := row_of(found, item)) >= 0:
        remove_row(found, row)


@compiled_form_of(set.remove)
def _remove_member(found: Any, item: Any) -> None:
    if item not in found:
        raise KeyError
    _discard(found, item)


@compiled_form_of(set.pop)
def _pop_member(found: Any) -> Any:
    for item in found:
        _discard(found, item)
        return item
    raise KeyError


@compiled_form_of(set.difference_update, set.__isub__)
def _discard_all(found: Any, others: Any) -> None:
    for item in list(members(others)):
        _discard(found, item)


@compiled_form_of(set.intersection_update, set.__iand__)
def _keep_common(found: Any, others: Any) -> None:
    _discard_all(found, _difference(found, others))


@compiled_form_of(set.union, set.__or__, frozenset.union, frozenset.__or__)
def _union(left: Any, *others: Any) -> Any:
    found = _like(left)
    _add_all(found, left, *others)
    return found


@compiled_form_of(set.difference, set.__sub__, frozenset.difference, frozenset.__sub__)
def _difference(left: Any, right: Any) -> Any:
    found, others = _like(left), _as_set(right)
    _add_all(found, (item for item in members(left) if item not in others))
    return found


@compiled_form_of(set.intersection, set.__and__, frozenset.intersection, frozenset.__and__)
def _intersection(left: Any, right: Any) -> Any:
    found, others = _like(left), _as_set(right)
    _add_all(found, (item for item in members(left) if item in others))
    return found


@compiled_form_of(set.issubset, set.__le__, frozenset.issubset, frozenset.__le__)
def _is_subset(left: Any, right: Any) -> bool:
    others = _as_set(right)
    return all(item in others for item in members(left))


@compiled_form_of(set.isdisjoint, frozenset.isdisjoint)
def _is_disjoint(left: Any, right: Any) -> bool:
    return not any(item in left for item in members(right))


@compiled_form_of(set.__eq__, frozenset.__eq__)
def _have_same_members(left: Any, right: Any) -> bool:
    return len(left) == len(right) and _is_subset(left, right)
