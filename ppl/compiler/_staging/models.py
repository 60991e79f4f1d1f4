"""The stand-ins for models and requests."""

import numpy as np

from ppl.compiler._staging import flow, iteration
from ppl.compiler._staging.calls import Calls, built_in, model_record
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Struct, Value
from ppl.modeling import (
    MARGINAL_SUBMODEL,
    Factor,
    Given,
    Model,
    Observe,
    Pin,
    Prefix,
    Sample,
    requests,
)


def as_model(stage: Stage, model: Value) -> Struct:
    if isinstance(model, Struct):
        return model

    def part(owner: Value, name: str) -> Known:
        return stage.fold(getattr, owner, Known(name))

    if model is not stage.precomputation.roots[0] and stage.rely_on(part(model, "_integrated")):
        stage.refuse(MARGINAL_SUBMODEL, is_final=True)
    kwargs = stage.known_entries(part(model, "_kwargs"))
    handlers = [
        values.struct(Prefix, prefix=part(handler, "prefix"))
        if values.types_of(handler) == {Prefix}
        else values.struct(
            Pin,
            given=part(handler, "given"),
            observed=Known(stage.rely_on(part(handler, "observed"))),
        )
        for handler in stage.known_items(part(model, "_handlers"))
    ]
    made = model_record(part(model, "_function"), stage.known_items(part(model, "_args")), kwargs)
    return Struct(Model, made.fields | {"handlers": values.sequence(handlers)})


def _with_handler(stage: Stage, model: Value, handler: Struct) -> Value:
    inner = as_model(stage, model)
    handlers = values.sequence([*iteration.unpack(stage, inner["handlers"]), handler])
    return Struct(Model, inner.fields | {"handlers": handlers})


@built_in(Model.prefixed)
def _prefixed(c: Calls, model: Value, prefix: Value) -> Value:
    return flow.split(
        c.stage, [prefix], lambda p: _with_handler(c.stage, model, values.struct(Prefix, prefix=p))
    )


def _register_pin(method: str) -> None:
    def translate(c: Calls, model: Value, items: Value) -> Value:
        stage, known = c.stage, as_known(c.stage, items)
        live: dict[str, Value] = {}
        if known is None:
            if not values.is_a(items, dict):
                stage.refuse(f"it calls `{method}` with what is no dict; write one out")
            # Python keeps track of which names are used, and the run supplies their values.
            live, known = {"live": items}, Known(dict.fromkeys(items.fields, 0.0))
        name = stage.fold(getattr, as_model(stage, model)["function"], Known("__name__"))
        given = stage.fold(Given, known, Known(method), name)
        pin = values.struct(Pin, given=given, observed=Known(method == "condition"), **live)
        return _with_handler(stage, model, pin)

    built_in(getattr(Model, method))(translate)


_register_pin("condition")
_register_pin("fix")


@built_in(requests.sample, raw=True)
def _sample(c: Calls, name: Value, dist: Value, *, proposal: Value = values.NONE) -> Value:
    return values.struct(Sample, name=name, dist=dist, proposal=proposal)


@built_in(requests.observe, raw=True)
def _observe(
    c: Calls, dist: Value, value: Value, name: Value = values.NONE, *, step: Value = values.TRUE
) -> Value:
    return values.struct(Observe, name=name, dist=dist, value=value, step=_flag(c.stage, step))


@built_in(requests.factor, raw=True)
def _factor(
    c: Calls, log_weight: Value, name: Value = values.NONE, *, step: Value = values.TRUE
) -> Value:
    return values.struct(Factor, name=name, value=log_weight, step=_flag(c.stage, step))


def _flag(stage: Stage, flag: Value) -> Value:
    if not values.types_of(flag) <= {bool, np.bool_}:
        stage.refuse("its `step` is no bool; convert that with `bool`")
    # One that the data settle picks the program, which is then spared the other kind of site.
    return Known(bool(stage.rely_on(flag))) if isinstance(flag, Known) else flag


@built_in(requests.record, raw=True)
def _record(c: Calls, name: Value, value: Value) -> Value:
    return values.struct(requests.Record, name=name, value=value)
