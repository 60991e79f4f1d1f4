"""The stand-ins for models and requests."""

from ppl.compiler._staging import flow, iteration
from ppl.compiler._staging.calls import Calls, built_in, model_record
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.precomputation import Known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import (
    NONE,
    Struct,
    Value,
    is_a,
    sequence,
    struct,
    types_of,
)
from ppl.modeling import Model
from ppl.modeling import _requests as requests
from ppl.modeling._given import Given
from ppl.modeling._handlers import Pin, Prefix
from ppl.modeling._requests import Factor, Observe, Sample


def as_model(stage: Stage, model: Value) -> Struct:
    if isinstance(model, Struct):
        return model

    def part(owner: Value, name: str) -> Known:
        return stage.fold(getattr, owner, Known(name))

    kwargs = stage.known_entries(part(model, "_kwargs"))
    handlers = [
        struct(Prefix, prefix=part(handler, "prefix"))
        if types_of(handler) == {Prefix}
        else struct(
            Pin,
            given=part(handler, "given"),
            observed=Known(stage.rely_on(part(handler, "observed"))),
        )
        for handler in stage.known_items(part(model, "_handlers"))
    ]
    made = model_record(part(model, "_function"), stage.known_items(part(model, "_args")), kwargs)
    return Struct(Model, made.fields | {"handlers": sequence(handlers)})


def arguments_of(call: Struct) -> tuple[list[Value], dict[str, Value]]:
    args, kwargs = call["args"], call["kwargs"]
    assert isinstance(args, Struct) and isinstance(kwargs, Struct)
    return args.items, dict(kwargs.fields)


def _with_handler(stage: Stage, model: Value, handler: Struct) -> Value:
    inner = as_model(stage, model)
    handlers = sequence([*iteration.unpack(stage, inner["handlers"]), handler])
    return Struct(Model, inner.fields | {"handlers": handlers})


@built_in(Model.prefixed)
def _prefixed(c: Calls, model: Value, prefix: Value) -> Value:
    return flow.split(
        c.stage, [prefix], lambda p: _with_handler(c.stage, model, struct(Prefix, prefix=p))
    )


def _register_pin(method: str) -> None:
    def translate(c: Calls, model: Value, values: Value) -> Value:
        stage, known = c.stage, as_known(c.stage, values)
        live: dict[str, Value] = {}
        if known is None:
            if not is_a(values, dict):
                stage.refuse(f"it calls `{method}` with what is no dict; write one out")
            # Python keeps track of which names are used, and the run supplies their values.
            live, known = {"live": values}, Known(dict.fromkeys(values.fields, 0.0))
        name = stage.fold(getattr, as_model(stage, model)["function"], Known("__name__"))
        given = stage.fold(Given, known, Known(method), name)
        pin = struct(Pin, given=given, observed=Known(method == "condition"), **live)
        return _with_handler(stage, model, pin)

    built_in(getattr(Model, method))(translate)


_register_pin("condition")
_register_pin("fix")


@built_in(requests.sample, raw=True)
def _sample(c: Calls, name: Value, dist: Value, *, proposal: Value = NONE) -> Value:
    return struct(Sample, name=name, dist=dist, proposal=proposal)


@built_in(requests.observe, raw=True)
def _observe(c: Calls, dist: Value, value: Value, name: Value = NONE) -> Value:
    return struct(Observe, name=name, dist=dist, value=value)


@built_in(requests.factor, raw=True)
def _factor(c: Calls, log_weight: Value, name: Value = NONE) -> Value:
    return struct(Factor, name=name, value=log_weight)


@built_in(requests.record, raw=True)
def _record(c: Calls, name: Value, value: Value) -> Value:
    return struct(requests.Record, name=name, value=value)
