"""Runs a model on stand-ins: its requests, its submodels, and their prefixes and pinned values."""

import ast
import functools
import operator
from collections.abc import Callable, Hashable
from types import GeneratorType
from typing import Any

import numpy as np

from ppl.accumulators import base_of
from ppl.compiler import _abi as abi
from ppl.compiler._ir import ops
from ppl.compiler._ir.sites import SiteName
from ppl.compiler._names import TEXT_FIELD, Pattern
from ppl.compiler._staging import (
    arrays,
    dispatch,
    exports,
    flow,
    iteration,
    keys,
    labelled,
    messages,
    points,
    python_calls,
    scalars,
    sites,
)
from ppl.compiler._staging.calls import Calls, arguments_of, built_in
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.models import as_model
from ppl.compiler._staging.sites import OpenCall, Yielding
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.texts import escaped
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Struct, Text, Value, View
from ppl.distributions import Distribution, as_distribution
from ppl.modeling import (
    CommonState,
    Given,
    Model,
    Observe,
    Pin,
    Prefix,
    Request,
    Sample,
    as_submodel_argument,
    requests,
)
from ppl.numerics import PSEUDO_LIKELIHOODS, Array, Pseudo, prepared
from ppl.tasks import Shared


class Interpreter(Calls):
    """The precomputation's roots are the model, its likelihood plug-in, and the `CommonState`."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._model, _, self._common = stage.precomputation.roots
        self._calls: list[OpenCall] = []
        # Of the models that are running, innermost last.
        self._handlers: list[Struct] = []

    def run(self) -> None:
        sites.begin_step(self.stage)
        self.stage.env[keys.IDENTITIES] = values.ZERO
        self.stage.tallies.update(self.stage.env)
        with self.stage.into(self.stage.body):
            points.record(self.stage, None, self.delegate(self._model))

    def suspend(self, frame: CallFrame, node: ast.Yield | ast.YieldFrom, operand: Value) -> Value:
        if frame.take is not None:
            return self._hand_on(frame.take, operand, isinstance(node, ast.Yield))
        self._calls.append(Yielding(frame, node, frame.statement, tuple(frame.iterations)))
        try:
            return self.answer(operand) if isinstance(node, ast.Yield) else self.delegate(operand)
        finally:
            self._calls.pop()

    def context(self) -> Hashable:
        return tuple(self._handlers)

    def _hand_on(self, take: Callable[[Value], object], operand: Value, is_one: bool) -> Value:
        """To the loop that takes the items of this generator."""
        if values.is_a(operand, GeneratorType) and not is_one:
            return self.run_generator(operand, take)
        take(operand) if is_one else self.for_each(operand, lambda item, _: take(item))
        return values.NONE

    def delegate(self, inner: Value) -> Value:
        def run(option: Value) -> Value:
            if values.types_of(option) == {Model}:
                return self._run_model(as_model(self.stage, option))
            if values.is_a(option, GeneratorType):
                return self.run_generator(option)
            return self.answer(option)

        return flow.split(self.stage, [inner], run)

    def answer(self, request: Value) -> Value:
        def one(option: Value) -> Value:
            if not isinstance(option, Struct) or not issubclass(option.kind, Request):
                if isinstance(option, Known) and isinstance(option.value, Request):
                    self.stage.refuse("it yields a request that was made outside it")
                self.stage.require_usable(option)
                self.stage.fault("a yield of what is no request")
            fields = [option.fields.get(key, values.NONE) for key in ("name", "dist", "proposal")]
            return flow.split(self.stage, fields, lambda *parts: self._site(option, *parts))

        throw, self.stage.throw = self.stage.throw, None  # A site's error is not the model's.
        try:
            return flow.split(self.stage, [request], one)
        finally:
            self.stage.throw = throw

    def _as_distribution(self, part: Value) -> Value:
        if not values.type_of(part).__module__.startswith("scipy.stats"):
            return part
        if values.is_pythons(part):
            return python_calls.leave_to_python(self.stage, Known(as_distribution), [part])
        return dispatch.call(self.stage, Known(as_distribution), part)

    def _site(self, request: Struct, name: Value, dist: Value, proposal: Value) -> Value:
        stage = self.stage
        if any(
            kind.__module__.startswith("scipy.stats")
            for part in (dist, proposal)
            for kind in values.types_of(part)
        ):
            parts = [self._as_distribution(part) for part in (dist, proposal)]
            return flow.split(stage, parts, functools.partial(self._site, request, name))
        for part in (dist, proposal):
            stage.require_usable(part)
            if not values.is_none(part) and not all(
                issubclass(k, Distribution) for k in values.types_of(part)
            ):
                stage.refuse(
                    f"it uses {values.describe(part)} as a distribution; use one of "
                    "`ppl.distributions`, or a subclass of `Distribution`"
                )
        if values.is_none(dist) and request.kind in (Sample, Observe):
            stage.fault("None in place of a distribution")
        value = request.fields.get("value", values.NONE)

        def with_name(name: Value) -> Value:
            if request.kind is Sample and values.is_none(name):
                return sites.sample(stage, sites.next_unnamed(stage), dist, proposal)
            if request.kind is Sample:
                return self._sample(self._name(name), dist, proposal, len(self._handlers))
            full = (
                None
                if values.is_none(name)
                else self._prefixed(self._name(name), len(self._handlers))
            )
            if request.kind is requests.Record:
                points.record(stage, full or stage.fault("a site with no name"), value)
                return value
            observe = functools.partial(sites.observe, stage, full, dist, value, tuple(self._calls))
            return flow.branch(stage, request["step"], observe, lambda: observe(ends_step=False))

        return exports.each_variant(stage, name, with_name)

    def _sample(self, name: SiteName, dist: Value, proposal: Value, depth: int) -> Value:
        """The site passes through the first `depth` handlers, from the innermost out."""
        stage = self.stage
        if not depth:
            return sites.sample(stage, name, dist, proposal)
        handler = self._handlers[depth - 1]
        if handler.kind is Prefix:
            return self._sample(self._with_prefix(handler, name), dist, proposal, depth - 1)
        pattern = Known(name.pattern)
        if not stage.decide(_may_pin, handler["given"], pattern):
            return self._sample(name, dist, proposal, depth - 1)
        arguments = self._common, handler["given"], pattern, *name.numbers
        answer = messages.ask(stage, _pinned_value, *arguments)

        live = None
        if isinstance(table := handler.fields.get("live"), Struct):
            if name.numbers:
                stage.refuse("it pins an indexed site to a value from the run; use `observe`")
            live = scalars.number(stage, table[name.pattern.name([])])

        def pinned() -> Value:
            is_observed, calls = values.literal(handler["observed"]), tuple(self._calls)
            full, value = self._prefixed(name, depth - 1), self._like_a_draw(dist, answer, live)
            is_shown = stage.decide(Pin.is_shown_by, handler["given"])
            points.record(stage, full, value if is_shown else None)
            if not is_observed:
                return value
            return sites.observe(stage, full, dist, value, calls, is_conditioned=True)

        # With no draw beside it, the value is shared, and so is all that follows from it alone.
        if live is None and not name.numbers and stage.decide(_pins, handler["given"], pattern):
            return pinned()
        is_pinned = stage.compute(ops.NE, answer, abi.NOTHING)
        if live is not None:
            is_pinned = stage.compute(lambda p, x: ops.AND(p, ops.EQ(x, x)), is_pinned, live)
        return flow.branch(
            stage, is_pinned, pinned, lambda: self._sample(name, dist, proposal, depth - 1)
        )

    def _like_a_draw(self, dist: Value, answer: Value, live: Value | None) -> Value:
        """The `live` value or else the answer, with the type and shape of a draw from `dist`."""
        stage = self.stage
        if (like := sites.example_of(stage, dist)) is None:
            stage.refuse("it conditions on a distribution that has no `draw`; use `observe`")
        shape, kind = values.shape_of(like), values.kind_of(like)
        given = exports.answered_array(stage, answer, len(shape))
        for own, wanted in zip(given.shape, shape, strict=True):
            stage.check(scalars.binary(stage, operator.eq, own, wanted), "a value of another shape")

        def converted(element: Value) -> Value:
            result = scalars.with_type(stage, element, kind)
            stage.check(
                scalars.binary(stage, operator.eq, result, element), "a value of another type"
            )
            return result

        return arrays.each(
            stage, converted, live or View(float, None, given.start, shape, given.strides)
        )

    def _run_model(self, model: Struct) -> Value:
        stage, outer = self.stage, self._handlers
        handlers: list[Any] = iteration.unpack(stage, model["handlers"])
        for handler in reversed(handlers):
            if handler.kind is Pin:
                messages.ask(stage, _announce, self._common, handler["given"])
        args, kwargs = arguments_of(model)
        args = [self._cleaned(value) for value in args]
        kwargs = {name: self._cleaned(value) for name, value in kwargs.items()}
        self._handlers, depth = [*outer, *reversed(handlers)], len(self._calls)
        self._calls += reversed(handlers)
        try:
            return flow.split(
                stage,
                [self.apply(model["function"], args, kwargs)],
                lambda body: (
                    self.delegate(body) if values.types_of(body) <= {GeneratorType, Model} else body
                ),
            )
        finally:
            self._handlers = outer
            del self._calls[depth:]

    def _cleaned(self, value: Value) -> Value:
        def clean(option: Value) -> Value:
            if not isinstance(option, Known):
                is_series = isinstance(option, Struct) and labelled.is_series(option)
                return labelled.unlabelled(self.stage, option) if is_series else option
            is_unclean = isinstance(option.value, np.ma.MaskedArray | Shared)
            is_unclean |= labelled.is_labelled(option)
            common = self.stage.precomputation.roots[2]
            return self.stage.fold(as_submodel_argument, option, common) if is_unclean else option

        options = values.options_of(value)
        is_clean = len(options) > 1 and not any(map(labelled.is_labelled, options))
        return value if is_clean else flow.split(self.stage, [value], clean)

    def _name(self, name: Value) -> SiteName:
        stage = self.stage
        is_tuple = all(issubclass(kind, tuple) for kind in values.types_of(name))
        head, *indices = (iteration.unpack(stage, name) if is_tuple else [name]) or [values.NONE]
        template, numbers = self._template(head)
        numbers += [sites.index_number(stage, index) for index in indices]
        return SiteName(Pattern(template, len(indices)), tuple(numbers), tuple(indices))

    def _template(self, words: Value) -> tuple[str, list[Value]]:
        if values.is_a(words, Text):
            return values.literal(words["template"]), words.items[1:]
        self.stage.require_usable(words)
        if values.is_a(words, values.Opaque) and values.type_of(words) in (str, np.str_):
            return TEXT_FIELD, [sites.index_number(self.stage, words)]
        if not isinstance(words, Known) or not isinstance(words.value, str):
            self.stage.fault("a name that is no string")
        return escaped(str(self.stage.rely_on(words))), []

    def _with_prefix(self, handler: Struct, name: SiteName) -> SiteName:
        template, numbers = self._template(handler["prefix"])
        if not template:
            self.stage.fault("an empty prefix")
        if TEXT_FIELD in template + name.pattern.template and numbers and name.pattern.fields:
            reason = 'it makes both a name and its prefix in the run; name it as ("x", label)'
            self.stage.refuse(reason)
        pattern = Pattern(f"{template}.{name.pattern.template}", name.pattern.indices)
        return SiteName(pattern, (*numbers, *name.numbers), name.indices)

    def _prefixed(self, name: SiteName, depth: int) -> SiteName:
        for handler in reversed(self._handlers[:depth]):
            name = self._with_prefix(handler, name) if handler.kind is Prefix else name
        return name


@built_in(prepared)
def _prepared(c: Interpreter, function: Value, *data: Value) -> Value:
    answer = messages.ask(c.stage, _prepare, c.stage.precomputation.roots[2], function, *data)
    return exports.answered_array(c.stage, answer, axes=2)


def _prepare(common: CommonState, function: Callable[..., Array], *data: Any) -> Array:
    common.pseudo |= PSEUDO_LIKELIHOODS.get(function, Pseudo.NONE)
    return function(*data)


def _may_pin(given: Given, pattern: Pattern) -> bool:
    return any(pattern.has_base(base_of(name)) for name in given._values)


def _pins(given: Given, pattern: Pattern) -> bool:
    name = pattern.name([])
    return name in given._values and given.look_up(name)[1] is not None


def _announce(common: CommonState, given: Given) -> None:
    common.note(given.claims(), used=False)


def _pinned_value(
    common: CommonState, given: Given, pattern: Pattern, *numbers: int
) -> Array | None:
    claims, value = given.look_up(pattern.name([int(number) for number in numbers]))
    common.note(claims, used=True)
    return None if value is None else np.asarray(value, float)
