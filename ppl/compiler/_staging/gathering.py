"""Reads and writes through arrays of indices and masks, as loops over what `arrays.index` takes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.compiler._staging import arrays, flow, lists, scalars, strided
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Series, Value, View

_ALL = Known(slice(None))


def read(stage: Stage, view: View, key: Value) -> Value:
    """`view[key]`."""

    def gather(*keys: Value) -> Value:
        if any(map(_is_mask, keys)):
            return gather(*(part for key in keys for part in _positions(stage, key)))
        if not any(map(values.is_array, keys)):
            return arrays.as_operand(stage, _part(stage, view, keys))
        whole, grids = _grids(stage, view, keys)
        return arrays.each(
            stage, lambda *at: strided.load(stage, _part(stage, whole, at), []), *grids
        )

    return _with_keys(stage, view, key, gather)


def write(
    stage: Stage, view: View, key: Value, value: Value, combine: Callable[..., Value] | None = None
) -> None:
    """`view[key] = value`. With `combine`, each element becomes `combine(old, new)` in turn."""

    def put(part: View, new: Value) -> None:
        arrays.assign(stage, part, combine(arrays.as_operand(stage, part), new) if combine else new)

    def scatter(source: Value, *keys: Value) -> None:
        if not any(map(values.is_array, keys)):
            return put(_part(stage, view, keys), source)
        # NumPy reads these as they were before the first write.
        source, *own = (
            arrays.copy(stage, v)
            if isinstance(v, View) and strided.may_overlap(stage, v, view)
            else v
            for v in (source, *keys)
        )
        if not combine and _is_selection(view, own, source):  # With no branch, it vectorises.
            return put(view, stage.call(Known(np.where), own[0], source, view))
        if any(map(_is_mask, own)):
            return _through_mask(stage, view, own, source, put)
        whole, grids = _grids(stage, view, own)
        _require_fit(stage, values.shape_of(source), arrays.broadcast(stage, grids))

        def check(_: Value, *at: Value) -> Value:
            _part(stage, whole, at)
            return values.NONE

        def store(_: Value, new: Value, *at: Value) -> Value:
            put(_part(stage, whole, at), new)
            return values.NONE

        arrays.reduce(stage, check, values.NONE, *grids)  # A bad index leaves the array as it was.
        arrays.reduce(stage, store, values.NONE, source, *grids)

    flow.split(
        stage,
        [arrays.as_operand(stage, value)],
        lambda source: _with_keys(stage, view, key, lambda *keys: scatter(source, *keys)),
    )


def _with_keys(stage: Stage, view: View, key: Value, use: Callable[..., Value | None]) -> Value:
    """`use` of integers, slices, None and views: with no `...`, and no mask that is data."""

    def expanded(given: list[Value], keys: Sequence[Value]) -> Value | None:
        is_rest = [isinstance(part, Known) and part.value is ... for part in keys]
        spans = [
            len(values.shape_of(part))
            if _is_mask(part)
            else int(not (skip or values.is_none(part)))
            for part, skip in zip(keys, is_rest, strict=True)
        ]
        if (rest := len(view.shape) - sum(spans)) < 0 or sum(is_rest) > 1:
            stage.fault("too many indices")
        if any(is_rest[1:-1]) and not rest and any(map(values.is_array, keys)):
            stage.refuse("it has a `...` that stands for no axis; leave that out")
        parts, axis = list[Value](), 0
        for original, part, span, skip in zip(given, keys, spans, is_rest, strict=True):
            if _is_mask(part):
                for own, other in zip(values.shape_of(part), view.shape[axis:], strict=False):
                    stage.check(scalars.binary(stage, operator.eq, own, other), arrays.MISMATCH)
            if _is_mask(part) and isinstance(original, Known):
                found = stage.known_items(stage.fold(np.nonzero, original))
                parts += [arrays.as_operand(stage, positions) for positions in found]
            else:
                parts += [_ALL] * rest if skip else [part]
            axis += rest if skip else span
        return use(*parts)

    def converted(*options: Value) -> Value:
        given = [as_known(stage, part) or part for part in options]
        keys = [_operand(stage, part) if _is_many(part) else part for part in given]
        return flow.split(stage, keys, lambda *own: expanded(given, own))

    if isinstance(key, Known) and type(key.value) is tuple:
        key = values.sequence(stage.known_items(key))
    return flow.split(stage, key.items if values.is_a(key, tuple) else [key], converted)


def _is_many(key: Value) -> bool:
    if isinstance(key, Known):
        return hasattr(key.value, "__len__") and not isinstance(key.value, str)
    return (
        values.is_array(key)
        or values.is_sequence(key)
        or lists.is_list(key)
        or values.is_a(key, Series)
        or values.types_of(key) == {list}
    )


def _operand(stage: Stage, key: Value) -> Value:
    return arrays.as_operand(stage, stage.fold(_as_indices, key) if isinstance(key, Known) else key)


def _as_indices(key: Any) -> Any:
    array = np.asarray(key)
    is_empty_list = not array.size and not isinstance(key, np.ndarray)
    return (
        array.astype(np.int64, copy=False) if array.dtype.kind in "iu" or is_empty_list else array
    )


def _positions(stage: Stage, key: Value) -> list[Value]:
    """For a mask, the indices of its true elements along each axis."""
    if not _is_mask(key):
        return [key]
    found = stage.call(Known(np.nonzero), key)
    assert values.is_sequence(found)
    return found.items


def _is_mask(key: Value) -> bool:
    return isinstance(key, View) and key.kind is bool


def _is_selection(view: View, keys: Sequence[Value], source: Value) -> bool:
    """Whether one number, which needs no rounding, goes through a mask of the whole shape."""
    is_whole = len(keys) == 1 and _is_mask(keys[0])
    is_whole &= len(values.shape_of(keys[0])) == len(view.shape)
    fits = (
        values.is_number(source) and values.widest([values.kind_of(source), view.kind]) is view.kind
    )
    return is_whole and fits


def _part(stage: Stage, view: View, keys: Sequence[Value]) -> View:
    return arrays.index(stage, view, values.sequence(keys))


def _grids(stage: Stage, view: View, keys: Sequence[Value]) -> tuple[View, list[Value]]:
    """The view with its slices taken, and indices for each axis that broadcast to the result.

    For `a[:, rows]` those are `arange(len(a))[:, None]` and `rows`.
    """
    picks = {
        axis: key
        for axis, key in enumerate(keys)
        if not values.is_none(key) and values.types_of(key) != {slice}
    }
    whole = _part(stage, view, [_ALL if axis in picks else key for axis, key in enumerate(keys)])
    sliced = [axis for axis in range(len(whole.shape)) if axis not in picks]
    # The axes of the indices stay in place if no slice is between them, and else come first.
    before = min(picks) if max(picks) - min(picks) < len(picks) else 0
    depth = max(len(values.shape_of(key)) for key in picks.values())
    grids = []
    for axis, length in enumerate(whole.shape):
        if axis in picks:
            grid, after = picks[axis], len(sliced) - before
        else:
            grid = arrays.as_operand(stage, stage.call(Known(np.arange), length))
            after = len(sliced) - 1 - sliced.index(axis) + depth * (axis < before)
        if isinstance(grid, View):
            grid = _part(stage, grid, [_ALL] * len(grid.shape) + [values.NONE] * after)
        grids.append(grid)
    return whole, grids


def _through_mask(
    stage: Stage, view: View, keys: list[Value], source: Value, put: Callable[[View, Value], None]
) -> None:
    (place, mask), *others = ((at, key) for at, key in enumerate(keys) if isinstance(key, View))
    if others or (place and isinstance(source, View)):
        stage.refuse("it assigns through a mask that is among other indices; use `np.where`")
    # The source has an item for each true element if it has more axes than one such place has.
    kept = len(view.shape) - len(mask.shape) + sum(map(values.is_none, keys))
    kept -= sum(map(values.is_number, keys))
    is_listed = len(values.shape_of(source)) > kept
    if is_listed:
        count = stage.call(Known(np.count_nonzero), mask)
        _require_fit(stage, values.shape_of(source)[:1], [count])

    def visit(at: Sequence[Value], done: Value) -> Value:
        def one() -> Value:
            new = source
            if isinstance(source, View) and is_listed:
                row = scalars.binary(stage, operator.mod, done, source.shape[0])
                new = arrays.as_operand(stage, _part(stage, source, [row]))
            put(_part(stage, view, [*keys[:place], *at, *keys[place + 1 :]]), new)
            return strided.add(stage, done, values.ONE)

        return flow.branch(stage, strided.load(stage, mask, at), one, lambda: done)

    arrays.visit(stage, mask.shape, visit, values.ZERO)


def _require_fit(stage: Stage, shape: Sequence[Value], wanted: Sequence[Value]) -> None:
    """That broadcasting takes the one to the other."""
    if len(shape) > len(wanted):
        stage.refuse("it assigns an array with more axes than its place has; drop those")
    for own, other in zip(reversed(shape), reversed(wanted), strict=False):
        tests = (scalars.binary(stage, operator.eq, own, n) for n in (other, values.ONE))
        stage.check(scalars.binary(stage, operator.or_, *tests), arrays.MISMATCH)
