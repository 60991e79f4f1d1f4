"""Leaves a call or an operator to Python, where it has no compiled form."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from types import MethodType

from ppl.compiler._heap import purity
from ppl.compiler._heap.functions import Method, is_users_function, method_named
from ppl.compiler._refusals import Refusal
from ppl.compiler._staging import (
    closures,
    flow,
    folding,
    iteration,
    messages,
    own_tables,
    read_ahead,
)
from ppl.compiler._staging.messages import NO_KEYWORDS, Keywords
from ppl.compiler._staging.plans import Replan
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Closure, Held, Known, OneOf, Ref, Value, View
from ppl.modeling import TableMethod
from ppl.numerics import Draws

_GIVES = {id(operator.contains): bool, id(bool): bool, id(len): int}
# These iterators read all that they are given at once.
_EAGER = {getattr(itertools, name) for name in ("product", "permutations", "combinations")}


def attempt(
    stage: Stage,
    native: Callable[..., Value],
    function: Value,
    args: Sequence[Value],
    kwargs: Keywords = NO_KEYWORDS,
) -> Value:
    """`native(*args)`, or else `function(*args, **kwargs)` in Python."""
    if stage.is_trusted or stage.position.is_foreign or stage.is_jitted or _is_form(function):
        return native(*args)
    go_back = stage.bookmark()
    try:
        result = native(*args)
    except Replan:  # Work on the data alone should not cost each particle a heap.
        go_back()
        with contextlib.suppress(Refusal):
            if stage.plan.specialises and (known := folded(stage, function, args, kwargs)):
                return own_tables.result(stage, known, [function, *args])
        raise
    except Refusal as error:
        if error.is_final:
            raise
        go_back()
        refusal = error
    else:
        return (
            own_tables.result(stage, result, [function, *args])
            if isinstance(result, Known)
            else result
        )
    if any(isinstance(value, OneOf) for value in args):
        return flow.split(stage, args, lambda *own: attempt(stage, native, function, own, kwargs))
    try:
        return flow.split(stage, [function], lambda own: leave_to_python(stage, own, args, kwargs))
    except Refusal as error:
        if not error.is_final or _changes_container(function):
            raise refusal from None
        is_inner = refusal.location != error.location  # The line in the helper says more.
        raise (Refusal(refusal.reason, refusal.location, True) if is_inner else error) from None


def leave_to_python(
    stage: Stage, function: Value, args: Sequence[Value], kwargs: Keywords = NO_KEYWORDS
) -> Value:
    """For a call of the user's, which must be pure."""
    function, args = _unbound(function, args)
    description = _describe(function, args)
    is_method = isinstance(function, Known) and type(function.value) is Method
    if is_method and stage.origin in stage.discarded and own_tables.is_table(args[0]):
        writes = function.value.__name__ in ("insert", "update") or "inplace" in kwargs  # type: ignore[union-attr]
        if writes:
            own_tables.write(stage, args[0], function, *args[1:], **kwargs)
            return values.NONE
    if effect := _effect(stage, function, args, kwargs):
        stage.refuse(f"it calls {description}, which {effect}", is_final=True)
    if any(map(values.is_poisoned, given := [function, *args, *kwargs.values()])):
        return values.POISON
    if not stage.plan.specialises:
        stage.replan()
    if known := folded(stage, function, args, kwargs):
        return own_tables.result(stage, known, given)
    listed = [iteration.listed_if_generator(stage, value) for value in args]
    gives = _GIVES.get(id(function.value)) if isinstance(function, Known) else None
    make = functools.partial(
        messages.call, stage, function, *listed, kwargs=kwargs, description=description, gives=gives
    )
    key = *map(values.constant_key, (function, *listed, *kwargs.values())), *kwargs
    result = make() if None in key or stage.plan.forgets else stage.once(key, make)
    is_eager = values.is_literal(function) and id(function.value) in map(id, _EAGER)
    result = own_tables.result(stage, result, given)
    return result if is_eager else read_ahead.marked(stage, result, given)


def folded(stage: Stage, function: Value, args: Sequence[Value], kwargs: Keywords) -> Value | None:
    """The result, if all that it depends on is known before the run."""
    function, args = _unbound(function, args)
    if stage.origin in stage.plan.written_origins or _effect(stage, function, args, kwargs):
        return None
    known = folding.known_arguments(stage, [function, *args, *kwargs.values()])
    if known is None or any(type(own.value) is Draws for own in known):
        return None
    nested = "00" + "".join("01"[values.is_a(v, Closure)] for v in (*args, *kwargs.values()))
    call = Known(folding.call_by_names), Known(nested), known[0], Known(" ".join(kwargs))
    if not stage.decide(purity.is_repeatable, *call, *known[1:]):
        return None
    return folding.fold_known(stage, known[0], known[1:], list(kwargs))


def _effect(stage: Stage, function: Value, args: Sequence[Value], kwargs: Keywords) -> str | None:
    effects = [purity.effect_of_call(function.value, kwargs)] if isinstance(function, Known) else []
    for part in (part for v in (function, *args, *kwargs.values()) for part in values.parts(v)):
        if isinstance(part, Known):
            effects.append(purity.effect_of(part.value))
        elif values.is_a(part, Closure):
            effects.append(closures.effect_of(stage, part))
    given = (*args, *kwargs.values())
    texts = [v.value for v in given if isinstance(v, Known) and isinstance(v.value, str)]
    name = _name_of(function)
    is_query = name in ("query", "eval") and "local_dict" not in kwargs
    effects += ["reads a variable by `@`; use a mask"] * (is_query and any("@" in t for t in texts))
    # Python is handed a copy of a particle's array, in row-major order.
    is_flattened = name in ("ravel", "flatten", "reshape")
    if is_flattened and {"A", "K"} & {*texts} and any(isinstance(own, View) for own in args):
        effects.append('goes by the layout in memory; use the order "C" or "F"')
    is_discarded = stage.origin in stage.discarded
    return next(filter(None, effects), purity.HAS_EFFECT if is_discarded else None)


def _unbound(function: Value, args: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
    if not values.is_a(function, MethodType):
        return function, args
    own, name = function["function"], function.fields.get("name")
    if name and not (isinstance(own, Known) and is_users_function(own.value)):
        own = Known(method_named(values.literal(name)))
    return own, [function["owner"], *args]


def _changes_container(function: Value) -> bool:
    """Its effect is no obstacle, so what else stood in its way is the reason to give."""
    owner = function["owner"] if values.is_a(function, MethodType) else values.NONE
    return values.is_a(owner, Ref, Held)


def _is_form(function: Value) -> bool:
    """Or a part of one: it means nothing to Python."""
    module = getattr(function.value, "__module__", None) if isinstance(function, Known) else None
    return str(module).startswith(("ppl.compiler._forms", "ppl.compiler._library", "ppl.numerics"))


def _name_of(function: Value) -> str | None:
    if not isinstance(function, Known):
        return None
    own = function.value
    return own.name if type(own) is TableMethod else getattr(own, "__name__", None)


def _describe(function: Value, args: Sequence[Value]) -> str:
    if values.is_a(function, Closure):
        return f"`{closures.name_of(values.literal(function['node']))}`"
    if isinstance(function, Known) and type(function.value) is TableMethod:
        return f"`{function.value.name}`"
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
