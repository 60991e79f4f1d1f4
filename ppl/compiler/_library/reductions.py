"""`sum`, `min`, `any` and the like, as loops."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ppl.compiler._staging import flow, iteration, operators
from ppl.compiler._staging.calls import LAZY, Calls, built_in
from ppl.compiler._staging.folding import as_known
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value
from ppl.numerics import FORMS

_MISSING = Known(NotImplemented)
LAZY |= {min, max}


def _accumulate(
    c: Calls, items: Value, start: Value, step: Callable[[Value, Value, flow.Label], Value]
) -> Value:
    stage, key = c.stage, (object(), "")

    def add(item: Value, _: flow.Label) -> None:
        stage.env[key] = step(stage.env[key], item, end)

    stage.env[key] = start
    stage.leftovers.add(key)
    flow.block(
        stage, end := flow.Label(), lambda: c.for_each(items, add, changing=frozenset([key]))
    )
    return stage.env.pop(key)


def _register_total(function: Any, combine: Any, first: Value) -> None:
    def translate(c: Calls, items: Value, start: Value = first) -> Value:
        known = [as_known(c.stage, value) for value in (items, start)]
        if known[0] and known[1] and hasattr(known[0].value, "__len__"):
            return c.stage.fold(lambda a, b: function(a, start=b), known[0], known[1])
        return _accumulate(
            c, items, start, lambda a, b, _: operators.operate(c.stage, combine, a, b)
        )

    built_in(function, raw=True)(translate)


def _register_search(function: Any, decisive: bool) -> None:
    def translate(c: Calls, items: Value) -> Value:
        stage, found = c.stage, (object(), "")

        def step(_: Value, item: Value, end: flow.Label) -> Value:
            def stop() -> None:
                stage.env[found] = Known(decisive)
                flow.leave(stage, end)

            arms: list[Any] = [stop, lambda: None]
            return flow.branch(
                stage, operators.truth(stage, item), *(arms if decisive else arms[::-1])
            )

        stage.env[found] = Known(not decisive)
        stage.leftovers.add(found)
        _accumulate(c, items, values.NONE, step)
        return stage.env.pop(found)

    built_in(function, raw=True)(translate)


_register_total(sum, operator.add, values.ZERO)
_register_total(math.prod, operator.mul, values.ONE)
_register_search(any, decisive=True)
_register_search(all, decisive=False)


def _register_extreme(function: Any, beats: Any) -> None:
    def translate(
        c: Calls, first: Value, *others: Value, key: Value = values.NONE, default: Value = _MISSING
    ) -> Value:
        stage, kind = c.stage, values.type_of(first)
        is_indexed = values.is_array(first) or (
            issubclass(kind, list | tuple) and not values.is_pythons(first)
        )
        if not values.is_none(key) or default is not _MISSING or not (others or is_indexed):
            items = values.sequence([first, *others]) if others else first
            return stage.call(Known(FORMS[min, "key"]), items, Known(beats), key, default)

        def better(best: Value, item: Value, _: object = None) -> Value:
            if isinstance(best, Known) and isinstance(item, Known):
                return stage.fold(function, best, item)
            test = operators.truth(stage, operators.operate(stage, beats, item, best))
            return flow.branch(stage, test, lambda: item, lambda: best)

        if not others and values.is_sequence(first) and first.fields:
            return functools.reduce(better, first.items)
        if not others:
            rows = iteration.items_of(stage, first)
            has_items = operators.truth(stage, rows.count or values.ONE)
            stage.check(has_items, "the extreme of no items", ValueError)
            return _accumulate(c, first, rows.at(values.ZERO), better)
        return functools.reduce(better, others, first)

    built_in(function)(translate)


_register_extreme(min, operator.lt)
_register_extreme(max, operator.gt)
