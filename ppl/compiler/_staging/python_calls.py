"""Leaves a call or an operator to Python, where it has no compiled form."""

import copy
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import GeneratorType, MethodType
from typing import Any

import numpy as np

from ppl.compiler._heap import arena, purity, tags
from ppl.compiler._heap.functions import Method, method_named
from ppl.compiler._heap.host import Call
from ppl.compiler._heap.objects import Beyond
from ppl.compiler._heap.reading import BUILDERS
from ppl.compiler._heap.tags import Cell
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._refusals import Refusal
from ppl.compiler._staging import (
    arrays,
    cells,
    closures,
    flow,
    folding,
    heap,
    held,
    strided,
    values,
)
from ppl.compiler._staging.plans import Replan
from ppl.compiler._staging.stage import IN_PYTHON, Stage, Unreachable
from ppl.compiler._staging.values import (
    Closure,
    Deferred,
    Generated,
    Known,
    OneOf,
    Opaque,
    Ref,
    Scalar,
    Struct,
    Value,
    View,
)
from ppl.numerics import Draws

Keywords = Mapping[str, Value]
_NONE: Keywords = {}
_SHOWING_TYPES = str, repr, type, isinstance


def attempt(
    stage: Stage,
    native: Callable[..., Value],
    function: Value,
    args: Sequence[Value],
    kwargs: Keywords = _NONE,
) -> Value:
    """`native(*args)`, or else `function(*args, **kwargs)` in Python."""
    if stage.is_trusted or stage.position.is_foreign or stage.is_jitted or _is_form(function):
        return native(*args)
    go_back = stage.bookmark()
    try:
        return native(*args)
    except Replan:  # Work on the data alone should not cost each particle a heap.
        go_back()
        if not stage.plan.specialises or (known := folded(stage, function, args, kwargs)) is None:
            raise
        return known
    except Refusal as error:
        if error.is_final:
            raise
        go_back()
        refusal = error
    if any(isinstance(value, OneOf) for value in args):
        return flow.split(stage, args, lambda *own: attempt(stage, native, function, own, kwargs))
    try:
        return flow.split(stage, [function], lambda own: fall_back(stage, own, args, kwargs))
    except Refusal as error:
        if not error.is_final or _changes_container(function):
            raise refusal from None
        is_inner = refusal.location != error.location  # The line in the helper says more.
        raise (Refusal(refusal.reason, refusal.location, True) if is_inner else error) from None


def fall_back(
    stage: Stage, function: Value, args: Sequence[Value], kwargs: Keywords = _NONE
) -> Value:
    """For a call of the user's, which must be pure."""
    function, args = _unbound(function, args)
    description = _describe(function, args)
    if effect := _effect(stage, function, args, kwargs):
        stage.refuse(f"it calls {description}, which {effect}", is_final=True)
    if any(map(values.is_poisoned, (function, *args, *kwargs.values()))):
        return values.POISON
    shows_type = isinstance(function, Known) and id(function.value) in map(id, _SHOWING_TYPES)
    if shows_type and any(map(values.has_several_kinds, args)):
        stage.refuse(f"it calls {description} of what may be an int or a float; use `float`", True)
    if not stage.plan.specialises:
        stage.replan()
    if known := folded(stage, function, args, kwargs):
        return known
    listed = [stage.call(Known(list), v) if _is_generator(v) else v for v in args]
    return call(stage, function, *listed, kwargs=kwargs, description=description)


def call(
    stage: Stage,
    function: Value,
    *args: Value,
    kwargs: Keywords = _NONE,
    description: str = "",
    gives: Any = None,
    is_remembered: bool = True,
) -> Value:
    """`gives` is the type of the result, or a tuple of types, where that is certain."""
    given = [function, *args, *kwargs.values()]
    own = _call_for(stage, given, tuple(kwargs), description)
    sent = [value for value, part in zip(given, own.parts, strict=True) if part is None]
    if gives is not None:
        _foresee(stage, own, gives)
    if stage.throw:
        stage.tags.note(Cell(own, "caught"), arena.INTEGER)
    numbers = stage.tags.assume([Cell(own, "result")])

    def result(group: list[int]) -> Value:
        tag = stage.tags.meanings[group[0]]
        if isinstance(tag, tags.RaisedTag):
            stage.fault(IN_PYTHON, tag.kind)
        if not isinstance(tag, tags.DeferredTag):
            return heap.load(stage, group, 0, arena.RESULT)
        serial = cells.read(stage, int, 0, arena.RESULT)
        fields = values.typed(Deferred, tag.kind, own, serial=serial, call=Known(own)).fields
        is_copy = values.is_literal(function) and function.value is copy.deepcopy
        recipe = dict(enumerate(sent if is_copy else [_lasting(stage, value) for value in sent]))
        return Struct(Deferred, fields | recipe, frozenset([own]))

    def exchange() -> Value:
        tag = _send(stage, own, sent, is_remembered)
        if stage.tags.assume([Cell(own, "views")]) and not stage.plan.has_heap:
            for part in (p for value in sent for p in values.parts(held.contents(stage, value))):
                strided.freeze(stage, part) if isinstance(part, View) else None
        if stage.obstacles is not None and not numbers:
            return values.POISON
        return heap.by_tag(stage, tag, numbers, result)

    return _together(stage, own, exchange, is_pure=gives is str)


def ask(stage: Stage, function: Callable[..., Any], *args: Value) -> Value:
    """The address of Python's answer, or `abi.NOTHING`. Python is asked once for each question."""
    own = _call_for(stage, given := [Known(function), *args], (), "")
    sent = [value for value, part in zip(given, own.parts, strict=True) if part is None]
    own.is_question = own.is_foreseen = True
    for part in (part for value in sent for part in values.parts(value)):
        if isinstance(part, View) and part.storage is not None:
            stage.sharing.asked[part.storage] = stage.location

    def exchange() -> Value:
        _send(stage, own, sent, True)
        return cells.read(stage, int, 0, arena.RESULT)

    return _together(stage, own, exchange)


def _together(
    stage: Stage, own: Call, exchange: Callable[[], Value], is_pure: bool = False
) -> Value:
    stage.emit(node := ir.Together(is_pure=is_pure))
    stage.python_calls[node] = own
    with stage.into(node.body):
        return exchange()
    raise Unreachable


def _send(stage: Stage, own: Call, sent: list[Value], is_remembered: bool) -> Scalar:
    """Gives the tag of the result."""
    if not stage.plan.has_heap:
        cells.write(stage, 0, arena.TOP, arena.FIRST)
    message = cells.allocate(stage, arena.POINTER, arena.HEADER + 2 * len(sent))
    for position, value in enumerate(sent):
        numbers = heap.put(stage, message, arena.HEADER + 2 * position, (), value, False)
        for number in (*numbers, *stage.tags.within(numbers)):
            _require_readable(stage, own, stage.tags.meanings[number])
    tag = stage.compute(ops.CALL_PYTHON, ir.ARENA, own.number, message, int(is_remembered))
    stage.check(stage.compute(ops.NE, tag, arena.UNSET), IN_PYTHON)
    return tag


def _require_readable(stage: Stage, own: Call, tag: tags.Tag) -> None:
    """The stand-ins for ppl's own objects do not have their real attributes."""
    labels = stage.learned.knowns.get(getattr(tag, "labels", None) or 0)
    if own.description and labels in (values.SOME_LABELS, values.ANY_LABELS):
        stage.refuse("it hands Python a Series whose labels change; use `.to_numpy()`")
    if isinstance(tag, tags.RecordTag | tags.MutableTag):
        kind = tag.kind
        is_ours = kind.__module__.startswith("ppl.") and not issubclass(kind, tuple)
        if is_ours and kind not in BUILDERS and kind is not Deferred:
            stage.refuse(f"it hands a {kind.__name__} to Python; hand it numbers and arrays")


def _call_for(
    stage: Stage, given: list[Value], keywords: tuple[str, ...], description: str
) -> Call:
    """The same in each attempt and each pass over a loop, so that it keeps what it has learned."""

    def signature(value: Value) -> Hashable:
        if values.is_number(value):
            return "number"
        if isinstance(value, Known):
            return value.identity
        return len(value.shape) if isinstance(value, View) else values.types_of(value)

    if any(isinstance(p, Known) and type(p.value) is Draws for v in given for p in values.parts(v)):
        stage.refuse("it hands its `rng` to a library; draw with `rng.uniform` and `rng.normal`")
    calls, key = stage.learned.calls, (stage.origin, keywords, *map(signature, given))
    if key not in calls:
        is_bound = [isinstance(value, Known) and not values.is_number(value) for value in given]
        parts = tuple(heap.constant(v) if b else None for v, b in zip(given, is_bound, strict=True))
        calls[key] = Call(len(calls), parts, keywords, stage.origin, stage.location, description)
        calls[key].keeps_objects = all(map(_is_discrete, given))
    return calls[key]


def _is_discrete(value: Value) -> bool:
    if isinstance(value, Scalar):
        return values.kind_of(value) is not float
    if isinstance(value, Struct | OneOf) and not values.is_a(value, Ref, values.Boxed, values.Held):
        return all(map(_is_discrete, value.items if isinstance(value, Struct) else value.options))
    return isinstance(value, Known)


def _foresee(stage: Stage, own: Call, gives: Any) -> None:
    def number(kind: type) -> int:
        tag = tags.NumberTag(frozenset([kind])) if kind in values.KINDS else tags.OpaqueTag(kind)
        return stage.tags.number(tag)

    own.is_foreseen = True
    if not isinstance(gives, tuple):
        return stage.tags.note(Cell(own, "result"), number(gives))
    whole = stage.tags.number(tags.tuple_tag(tuple, len(gives), (own.origin,)))
    stage.tags.note(Cell(own, "result"), whole)
    for position, kind in enumerate(gives):
        stage.tags.note(Cell(whole, position), number(kind))


def _lasting(stage: Stage, value: Value) -> Value:
    """A copy that later changes do not reach, for a call that may be made again."""
    value = held.contents(stage, value)
    if isinstance(value, OneOf):
        return flow.switch(stage, value.position, value.options, functools.partial(_lasting, stage))
    if isinstance(value, View):
        return value if value.storage is None else arrays.copy(stage, value)
    if values.is_a(value, Ref):
        return call(stage, Known(copy.deepcopy), value)
    if values.is_a(value, Closure):
        value = closures.flattened(stage, value, is_lasting=False)
    if not isinstance(value, Struct) or value.kind in (values.Boxed, Deferred, Opaque):
        return value
    return Struct(value.kind, {key: _lasting(stage, part) for key, part in value.fields.items()})


def folded(stage: Stage, function: Value, args: Sequence[Value], kwargs: Keywords) -> Value | None:
    """The result, if all that it depends on is known before the run."""
    function, args = _unbound(function, args)
    if stage.origin in stage.plan.written_origins or _effect(stage, function, args, kwargs):
        return None
    known = folding.known_arguments(stage, [function, *args, *kwargs.values()])
    if known is None or any(type(own.value) is Draws for own in known):
        return None
    if (key := (*kwargs, *(own.identity for own in known))) not in stage.learned.checked:
        make = functools.partial(folding.call_by_names, known[0].value, " ".join(kwargs))
        try:
            with np.errstate(all="ignore"):
                purity.check_repeatable(make, [own.value for own in known[1:]])
        except Beyond as beyond:
            stage.learned.checked[key] = str(beyond)
        except Exception:  # The fold meets it again.
            stage.learned.checked[key] = None
        else:
            stage.learned.checked[key] = None
    if stage.learned.checked[key]:
        return None
    return folding.fold_known(stage, known[0], known[1:], list(kwargs))


def _effect(stage: Stage, function: Value, args: Sequence[Value], kwargs: Keywords) -> str | None:
    effects = [purity.effect_of_call(function.value, kwargs)] if isinstance(function, Known) else []
    for part in (part for v in (function, *args, *kwargs.values()) for part in values.parts(v)):
        if isinstance(part, Known):
            effects.append(purity.effect_of(part.value))
        elif values.is_a(part, Closure):
            effects.append(closures.effect_of(stage, part))
    is_discarded = stage.origin in stage.discarded
    return next(filter(None, effects), purity.HAS_EFFECT if is_discarded else None)


def _unbound(function: Value, args: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
    if not values.is_a(function, MethodType):
        return function, args
    own, name = function["function"], function.fields.get("name")
    is_users = isinstance(own, Known) and not folding.is_librarys(own.value)
    return own if is_users or not name else Known(method_named(values.literal(name))), [
        function["owner"],
        *args,
    ]


def _changes_container(function: Value) -> bool:
    """Its effect is no obstacle, so what else stood in its way is the reason to give."""
    owner = function["owner"] if values.is_a(function, MethodType) else values.NONE
    return values.is_a(owner, Ref, values.Held)


def _is_form(function: Value) -> bool:
    """Or a part of one: it means nothing to Python."""
    module = getattr(function.value, "__module__", None) if isinstance(function, Known) else None
    return str(module).startswith(("ppl.compiler._forms", "ppl.compiler._library", "ppl.numerics"))


def _is_generator(value: Value) -> bool:
    return values.is_a(value, Generated, GeneratorType)


def _describe(function: Value, args: Sequence[Value]) -> str:
    if values.is_a(function, Closure):
        return f"`{getattr(values.literal(function['node']), 'name', 'lambda')}`"
    if not isinstance(function, Known) or not hasattr(function.value, "__name__"):
        return f"a `{values.type_of(function).__name__}`"
    target, kinds = function.value, [values.type_of(value).__name__ for value in args]
    if target is getattr and values.is_literal(args[1]):
        return f"`{kinds[0]}.{args[1].value}`"
    if isinstance(target, Method):
        return f"`{kinds[0]}.{target.__name__}`"
    if getattr(target, "__module__", None) == "_operator":
        return f"`{target.__name__.rstrip('_')}` on {' and '.join(kinds)}"
    return f"`{getattr(target, '__qualname__', target.__name__)}`"
