"""Calls on stand-ins: each is made by Python before the run, or built in, or inlined."""

import ast
import functools
import inspect
from collections.abc import Callable
from types import FunctionType, GeneratorType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from ppl.compiler._staging import classes, flow, iteration, labelled, operators, series, values
from ppl.compiler._staging.attributes import class_member, get_attribute
from ppl.compiler._staging.expressions import Generated
from ppl.compiler._staging.folding import fold_call
from ppl.compiler._staging.frames import (
    CallFrame,
    bind_arguments,
    default_of,
    definition_of,
    source_of,
)
from ppl.compiler._staging.jitted import call_jitted
from ppl.compiler._staging.precomputation import is_fixed
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.statements import Statements
from ppl.compiler._staging.values import Closure, Known, Struct, Unfinished, Value
from ppl.modeling import Model
from ppl.numerics import FORMS
from ppl.tasks import is_ours, is_standard, is_users

_DEEPEST_CALLS = 40
_UNCOMPILED_PARTS = ("ppl.tasks", "ppl.smc", "ppl.running", "ppl.results", "ppl.modeling")
_ADVICE = dict.fromkeys(
    ("append", "extend", "pop"), "keep a fixed number of values, and `record` the rest"
) | {"iterrows": "use `itertuples`", "isna": "use `math.isnan`", "get": "use `in`, and an index"}
_BIND = "model.<locals>.bind"

# For a library function: what translates a call of it, given the interpreter and the arguments.
BUILT_IN: dict[Any, Callable[..., Value]] = {}
# Those that take a `OneOf` or a generator expression as it is, and are never left to Python.
_RAW: set[Any] = set()


def built_in(*functions: Any, raw: bool = False) -> Callable[[Callable[..., Value]], Any]:
    def register(translate: Callable[..., Value]) -> Any:
        BUILT_IN.update(dict.fromkeys(functions, translate))
        _RAW.update(functions if raw else ())
        return translate

    return register


class Calls(Statements):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        stage.call = lambda function, *args, **kwargs: self.call_at(None, function, [*args], kwargs)
        self._active: list[ast.AST] = []
        # The call in the user's code that is being translated.
        self.origin: object = None

    def call_at(
        self, origin: object, function: Value, args: list[Value], kwargs: dict[str, Value]
    ) -> Value:
        if not self.stage.is_trusted and origin is not None:
            self.origin = origin
        return flow.split(self.stage, [function], lambda option: self._apply(option, args, kwargs))

    def inline(
        self, function: Value, args: list[Value], kwargs: dict[str, Value], run: bool = False
    ) -> Value:
        """The body of a generator function is translated only if it is to `run`."""
        stage = self.stage
        if isinstance(function, Struct):
            node, parent = values.literal(function["node"]), values.literal(function["frame"])
            real, defaults = parent.function, function["defaults"]
        else:
            node, parent, real = definition_of(stage, values.literal(function)), None, function
        source = source_of(node)
        if source.is_generator and not run:
            return values.struct(
                GeneratorType,
                function=function,
                args=values.sequence(args),
                kwargs=Struct(dict, kwargs),
            )
        if self._active.count(node) > 2 + 8 * is_ours(real.value.__code__.co_filename):
            stage.refuse(f"`{getattr(node, 'name', 'lambda')}` calls itself; write that as a loop")
        if len(self._active) > _DEEPEST_CALLS:
            stage.refuse(f"its calls are nested over {_DEEPEST_CALLS} deep")

        def default(position: int | str) -> Value:
            if parent is None:
                return stage.fold(default_of, real, Known(position))
            return operators.subscript(stage, defaults, Known(position), None)

        frame = CallFrame(real, source, source.locals, parent)
        frame.returns.keeps = lambda key: not frame.owns(key) or key[1] in source.captured  # type: ignore[index]
        for name, value in bind_arguments(stage, source.arguments, args, kwargs, default).items():
            self.bind((frame, name), name, value, is_naming=False)
        self._active.append(node)
        try:
            return flow.block(stage, frame.returns, lambda: self.execute(frame, source.body))
        finally:
            self._active.pop()
            stage.leftovers.update((frame, name) for name in source.captured)

    def _apply(self, function: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        stage = self.stage
        if values.is_a(function, MethodType):
            return self.call_at(None, function["function"], [function["owner"], *args], kwargs)
        if values.is_a(function, Closure):
            return self.inline(function, self._listed(args, is_once=False), kwargs)
        if not isinstance(function, Known):
            return self.call_at(None, get_attribute(stage, function, "__call__"), args, kwargs)
        target = function.value
        key = (
            target
            if (function.entry is None and is_fixed(target)) or inspect.ismethoddescriptor(target)
            else None
        )
        if key in _RAW:
            return self._translate(target, args, kwargs)
        args = self._listed(args, is_once=key is not None)
        is_workspace = stage.is_trusted and (key is np.empty or key is np.zeros)
        if not is_workspace and (folded := fold_call(stage, function, args, kwargs, self.origin)):
            return operators.own(stage, folded)
        home = getattr(key, "__objclass__", key)
        is_numpys = isinstance(key, np.ufunc) or _is_from(home, "numpy", "scipy")
        if (is_numpys or key in series.METHODS) and series.is_involved(stage, args):
            return series.call(stage, function, args, kwargs)
        if is_numpys and not stage.is_trusted and labelled.labelled_in(*args, *kwargs.values()):
            return labelled.call(stage, function, args, kwargs)
        if key in FORMS:
            if _is_foreign(target):
                self._require_fit(target, FORMS[key], args, kwargs)
            return self.inline(Known(FORMS[key]), args, kwargs)
        if key in BUILT_IN:
            return flow.split(
                stage, args, lambda *options: self._translate(target, [*options], kwargs)
            )
        return self._apply_object(function, args, kwargs)

    def _apply_object(self, function: Known, args: list[Value], kwargs: dict[str, Value]) -> Value:
        stage, target = self.stage, function.value

        def part(name: str) -> Known:
            return stage.fold(getattr, function, Known(name))

        if isinstance(target, Dispatcher):
            return call_jitted(stage, function, args, functools.partial(self.inline, kwargs=kwargs))
        if isinstance(target, MethodType) and not isinstance(target.__self__, Model | type(None)):
            return self._apply(part("__func__"), [part("__self__"), *args], kwargs)
        if isinstance(getattr(target, "__self__", None), np.ufunc):  # As `np.add.at`.
            unbound = Known(getattr(np.ufunc, target.__name__))
            return self._apply(unbound, [part("__self__"), *args], kwargs)
        if type(target) is functools.partial:
            named = stage.known_entries(part("keywords"))
            return self._apply(
                part("func"), [*iteration.unpack(stage, part("args")), *args], named | kwargs
            )
        if isinstance(target, FunctionType):
            if target.__code__.co_qualname == _BIND and is_ours(target.__code__.co_filename):
                return model_record(part("__wrapped__"), args, kwargs)
            if not _is_foreign(target):
                return self.inline(function, args, kwargs)
        elif isinstance(target, type) and (target is SimpleNamespace or not _is_foreign(target)):
            return self._construct(target, args, kwargs)
        elif not callable(target):
            stage.fault("a call of what is no function")
        elif (
            (method := class_member(stage, type(target), "__call__"))
            and inspect.isfunction(method.value)
            and (method.value in BUILT_IN or not _is_foreign(method.value))
        ):
            return self._apply(method, [function, *args], kwargs)
        stage.refuse(_why_not_compiled(function))

    def _translate(self, target: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
        self._require_fit(target, BUILT_IN[target], [self, *args], kwargs)
        return BUILT_IN[target](self, *args, **kwargs)

    def _require_fit(
        self, target: Any, form: Any, args: list[Any], kwargs: dict[str, Value]
    ) -> None:
        try:
            _signature(form).bind(*args, **kwargs)
        except TypeError as error:
            self.stage.refuse(
                f"its call of `{target.__name__}` has no compiled form ({error}); "
                "do without that argument"
            )

    def _listed(self, args: list[Value], is_once: bool) -> list[Value]:
        """A generator is as good as a list for a function that reads it once, and at once."""
        if args and values.is_a(args[0], Generated):
            if not is_once:
                self.stage.refuse("it passes a generator expression to a helper; pass a list")
            items = self.comprehend(
                values.literal(args[0]["frame"]), values.literal(args[0]["node"])
            )
            return [values.sequence(items, list), *args[1:]]
        return args

    def _construct(self, kind: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
        stage = self.stage
        if kind is SimpleNamespace and not args:
            return Struct(kind, kwargs)
        if classes.only_stores_arguments(kind):
            signature = inspect.signature(kind)
            try:
                given = signature.bind(*args, **kwargs).arguments
            except TypeError:
                stage.fault("a call with the wrong arguments")
            fields = {
                name: given.get(name)
                or stage.fold(_default_of, Known(kind), Known(name), record=True)
                for name in signature.parameters
            }
            return (
                values.sequence(fields.values(), kind)
                if issubclass(kind, tuple)
                else Struct(kind, fields)
            )
        is_frozen = classes.redefines(kind, object, ["__setattr__"])
        if not classes.is_plain(kind) or is_frozen or classes.is_generated(kind.__init__):
            stage.refuse(f"it makes a {kind.__name__}, which is no plain class; use a tuple")
        scope = Known(object())
        stage.env[scope, ""] = values.NONE
        if kind.__init__ is not object.__init__ or args or kwargs:
            unfinished = values.struct(Unfinished, kind=Known(kind), scope=scope)
            self.call_at(None, get_attribute(stage, unfinished, "__init__"), args, kwargs)
        keys: list[Any] = [key for key in stage.env if isinstance(key, tuple) and key[0] is scope]
        fields = {key[1]: stage.env.pop(key) for key in keys}
        return Struct(kind, {name: value for name, value in sorted(fields.items()) if name})


def model_record(function: Value, args: list[Value], kwargs: dict[str, Value]) -> Struct:
    return values.struct(
        Model,
        function=function,
        args=values.sequence(args),
        kwargs=Struct(dict, kwargs),
        handlers=values.sequence([]),
    )


_signature = functools.cache(inspect.signature)


def _why_not_compiled(function: Known) -> str:
    target = function.value
    name = getattr(target, "__qualname__", None) or getattr(
        target, "__name__", values.describe(function)
    )
    module = str(getattr(target, "__module__", ""))
    if "random" in f"{module} {type(getattr(target, '__self__', 0))}":
        advice = "draw with `yield sample(...)`"
    elif "scipy.stats" in module:
        advice = "use `ppl.distributions`, or `scipy.special` as in `log_ndtr`"
    else:
        advice = _ADVICE.get(
            name.rpartition(".")[2], "use numbers, arrays, `math` and helpers of your own"
        )
    return f"it calls `{name}`, which has no compiled form; {advice}"


def _default_of(kind: type, name: str) -> Any:
    return inspect.signature(kind).parameters[name].default


def _is_from(target: Any, *libraries: str) -> bool:
    return str(getattr(target, "__module__", "")).partition(".")[0] in libraries


def _is_foreign(target: Any) -> bool:
    """Whether a function or class is a library's, whose insides would be no help in a message."""
    module = str(getattr(target, "__module__", "numpy"))
    if isinstance(target, FunctionType) and is_users(target):  # It may have wrapped a library's.
        module = str(target.__globals__.get("__name__"))
    if module.startswith("ppl."):
        return module.startswith(_UNCOMPILED_PARTS)
    return is_standard(module) or module.partition(".")[0] in ("numpy", "scipy", "pandas")
