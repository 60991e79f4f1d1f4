"""`sum`, `min`, `any` and the like, as loops."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ppl.compiler._staging import flow, iteration, operators, values
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.expressions import Generated
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.values import Known, Value


def _accumulate(
    c: Calls, items: Value, start: Value, step: Callable[[Value, Value, flow.Label], Value]
) -> Value:
    """A generator expression becomes a loop, so that its length need not be known."""
    stage, key = c.stage, (object(), "")

    def add(item: Value, end: flow.Label) -> None:
        stage.env[key] = step(stage.env[key], item, end)

    def generate(frame: Any, node: Any, clauses: list[Any], outer: Any, end: flow.Label) -> None:
        if not clauses:
            return add(c.evaluate(frame, node.elt), end)

        def passes(tests: list[Any]) -> None:
            if not tests:
                return generate(frame, node, clauses[1:], frame, end)
            flow.branch(stage, c.test(frame, tests[0]), lambda: passes(tests[1:]))

        def turn(item: Value, _: flow.Label) -> None:
            c.assign(frame, clauses[0].target, item)
            passes(clauses[0].ifs)

        c.for_each(c.evaluate(outer, clauses[0].iter), turn, changing=frozenset([key]))

    def run() -> None:
        if not values.is_a(items, Generated):
            return c.for_each(items, lambda item, _: add(item, end), changing=frozenset([key]))
        frame, node = values.literal(items["frame"]), values.literal(items["node"])
        generate(c.scope_of(frame, node), node, node.generators, frame, end)

    stage.env[key] = start
    flow.block(stage, end := flow.Label(), run)
    return stage.env.pop(key)


def _register_total(function: Any, combine: Any, first: Value) -> None:
    def translate(c: Calls, items: Value, start: Value = first) -> Value:
        known = [as_known(c.stage, value) for value in (items, start)]
        if known[0] and known[1] and hasattr(known[0].value, "__len__"):
            return c.stage.fold(lambda a, b: function(a, start=b), known[0], known[1])
        return _accumulate(
            c,
            items,
            start,
            lambda a, b, _: operators.operate(c.stage, combine, a, b, origin=c.origin),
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
        _accumulate(c, items, values.NONE, step)
        return stage.env.pop(found)

    built_in(function, raw=True)(translate)


_register_total(sum, operator.add, values.ZERO)
_register_total(math.prod, operator.mul, values.ONE)
_register_search(any, decisive=True)
_register_search(all, decisive=False)


def _register_extreme(function: Any, beats: Any) -> None:
    def translate(c: Calls, first: Value, *others: Value) -> Value:
        stage = c.stage

        def better(best: Value, item: Value, _: object = None) -> Value:
            if isinstance(best, Known) and isinstance(item, Known):
                return stage.fold(function, best, item)
            test = operators.truth(stage, operators.operate(stage, beats, item, best, origin=None))
            return flow.branch(stage, test, lambda: item, lambda: best)

        if not others and values.is_sequence(first) and first.fields:
            return functools.reduce(better, first.items)
        if not others:
            items = iteration.items_of(stage, first)
            stage.check(
                operators.truth(stage, items.count or values.ONE), "the extreme of no items"
            )
            return _accumulate(c, first, items.at(values.ZERO), better)
        return functools.reduce(better, others, first)

    built_in(function)(translate)


_register_extreme(min, operator.lt)
_register_extreme(max, operator.gt)
