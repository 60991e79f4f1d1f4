"""Calls on stand-ins: each is made by Python before the run, or built in, or inlined."""

import ast
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Hashable
from types import BuiltinMethodType, FunctionType, GeneratorType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from ppl.compiler._heap.functions import Method, is_users_function
from ppl.compiler._heap.tags import WIDTHS
from ppl.compiler._ir import nodes as ir
from ppl.compiler._staging import (
    closures,
    dispatch,
    flow,
    instances,
    iteration,
    labelled,
    messages,
    operators,
    series,
    slots,
)
from ppl.compiler._staging.attributes import class_member, get_attribute
from ppl.compiler._staging.folding import fold_call
from ppl.compiler._staging.frames import (
    CallFrame,
    bind_arguments,
    default_of,
    definition_of,
    is_checked,
    source_of,
)
from ppl.compiler._staging.jitted import call_jitted, is_jitted
from ppl.compiler._staging.precomputation import is_fixed
from ppl.compiler._staging.recursion import Recursion
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.statements import Statements
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Closure, Known, Struct, Value
from ppl.modeling import Model
from ppl.numerics import FORMS
from ppl.tasks import is_ours, is_standard

_DEEPEST_CALLS = 60
_UNCOMPILED_PARTS = ("ppl.tasks", "ppl.smc", "ppl.running", "ppl.results", "ppl.modeling")
_BIND = "model.<locals>.bind"

# For a library function: what translates a call of it, given the interpreter and the arguments.
BUILT_IN: dict[Any, Callable[..., Value]] = {}
# Those that take their arguments as they are, and are never left to Python before the run.
_RAW: set[Any] = set()
# Those that take the items of a generator one by one. So do the checked forms. Any other is
# given a list.
LAZY: set[Any] = set()
_registered: set[str] = set()
# For a library, the module that registers its functions. It is imported only after the library.
_SLOW_TO_IMPORT = {
    "scipy.linalg": "ppl.compiler._forms.scipy_linalg_forms",
    "scipy.special": "ppl.compiler._library.scipy_special",
    "scipy.stats": "ppl.compiler._library.scipy_stats",
}


def register_imported() -> None:
    for library, module in _SLOW_TO_IMPORT.items():
        if library in sys.modules and module not in _registered:
            _registered.add(importlib.import_module(module).__name__)


def built_in(*functions: Any, raw: bool = False) -> Callable[[Callable[..., Value]], Any]:
    def register(translate: Callable[..., Value]) -> Any:
        BUILT_IN.update(dict.fromkeys(functions, translate))
        _RAW.update(functions if raw else ())
        return translate

    return register


class Calls(Statements):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        stage.call = lambda function, /, *args, **kwargs: self.apply(function, [*args], kwargs)
        stage.call_python = functools.partial(messages.call, stage)
        stage.boxed = functools.partial(slots.boxed, stage)
        stage.opened = functools.partial(slots.opened, stage)
        # The definitions that are being inlined, and the recursions, outermost first.
        self._active: list[ast.AST | Recursion] = []

    def context(self) -> Hashable:
        """What a call means, beside its arguments."""
        return None

    def apply(self, function: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        return flow.split(self.stage, [function], lambda option: self._apply(option, args, kwargs))

    def inline(self, function: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        """The body of a generator function waits until it is run."""
        if not source_of(self._definition(function)).is_generator:
            return self._run(function, args, kwargs, None)
        arguments = {"args": values.sequence(args), "kwargs": Struct(dict, kwargs)}
        return values.struct(GeneratorType, function=function, **arguments)

    def run_generator(
        self, generator: Struct, take: Callable[[Value], object] | None = None
    ) -> Value:
        return flow.split(
            self.stage,
            [generator["function"]],
            lambda own: self._run(own, *arguments_of(generator), take),
        )

    def consume(self, generator: Struct, take: Callable[[Value], object]) -> None:
        stage = self.stage
        outside = self._active, stage.throw, stage.position

        def take_outside(item: Value) -> None:
            inside = self._active, stage.throw, stage.position
            self._active, stage.throw, stage.position = outside
            try:
                take(item)
            finally:
                self._active, stage.throw, stage.position = inside

        self.run_generator(generator, take_outside)

    def _definition(self, function: Value) -> ast.FunctionDef | ast.Lambda:
        if isinstance(function, Struct):
            node: ast.FunctionDef | ast.Lambda = values.literal(function["node"])
            return node
        return definition_of(self.stage, values.literal(function))

    def _run(
        self,
        function: Any,
        args: list[Value],
        kwargs: dict[str, Value],
        take: Callable[[Value], object] | None,
    ) -> Value:
        stage, node = self.stage, self._definition(function)

        def default(position: int | str) -> Value:
            if isinstance(function, Known):
                return stage.fold(default_of, function, Known(position))
            return operators.subscript(stage, function["defaults"], Known(position))

        arguments = bind_arguments(stage, node.args, args, kwargs, default)
        if node in stage.plan.recursive:
            return self._recurse(function, arguments, take)
        # A helper may be given a function that calls it again, and some forms go through each axis.
        real = function.value if isinstance(function, Known) else None
        is_trusted = (
            real is not None and is_ours(real.__code__.co_filename) and not is_checked(real)
        )
        if self._active.count(node) > (10 if is_trusted else 2):
            stage.replan(recursive=stage.plan.recursive | {node})
        return self._body(function, arguments, take)

    def _recurse(
        self, function: Any, arguments: dict[str, Value], take: Callable[[Value], object] | None
    ) -> Value:
        stage, node, outer = self.stage, self._definition(function), self._active
        name = closures.name_of(node)
        for key, value in arguments.items():  # The next call would overwrite what it refers to.
            frame = value.fields.get("frame") if values.is_a(value, Closure) else None
            if isinstance(frame, Known) and frame.value.source is source_of(node):
                arguments[key] = closures.flattened(stage, value, is_lasting=True)  # type: ignore[arg-type]
        home = function if isinstance(function, Known) else function.fields.get("frame", function)
        context = node, home.value if isinstance(home, Known) else home, take, self.context()
        recursions = [own for own in outer if isinstance(own, Recursion)]
        if same := next((own for own in recursions if own.context == context), None):
            return same.call(arguments)
        if outer.count(node) > 1:
            stage.refuse(
                f"`{name}` calls itself under a new prefix, or in a loop over its own items"
            )
        start, self._active = (
            len(stage.body),
            [*outer, recursion := Recursion(stage, name, context, not recursions)],
        )
        try:
            result = recursion.translate(arguments, lambda own: self._body(function, own, take))
        finally:
            self._active = outer
        if stage.plan.forgets and ir.suspends(*stage.body[start:]):
            stage.refuse(
                f"with history=False it cannot end a step inside `{name}`, which calls itself"
            )
        return result

    def _body(
        self, function: Any, arguments: dict[str, Value], take: Callable[[Value], object] | None
    ) -> Value:
        stage, node, outer = self.stage, self._definition(function), self._active
        if len(outer) > _DEEPEST_CALLS:
            stage.refuse(f"its calls are nested over {_DEEPEST_CALLS} deep")
        source, parent = source_of(node), self._parent(function)
        frame = CallFrame(
            parent.function if parent else function, source, source.locals, parent, take=take
        )
        frame.returns.keeps = lambda key: not frame.owns(key) or key[1] in source.captured  # type: ignore[index]
        self._active = [*outer, node]
        try:
            for name, value in arguments.items():
                self.bind(frame, (frame, name), name, value, is_naming=False)
            return flow.block(stage, frame.returns, lambda: self.execute(frame, source.body))
        finally:
            self._active = outer
            stage.leftovers.update((frame, name) for name in source.locals)

    def _parent(self, function: Value) -> CallFrame | None:
        """The frame in which a nested function finds the names that are not its own."""
        if not isinstance(function, Struct):
            return None
        if "frame" in function.fields:
            if not isinstance(function["frame"], Known):
                self.stage.refuse("it keeps a function that shares its variables; use a class")
            own: CallFrame = values.literal(function["frame"])
            return own
        node, real, captured = (
            values.literal(function["node"]),
            function["function"],
            slots.unboxed(self.stage, function["captured"]),
        )
        assert isinstance(real, Known)
        names = captured.fields | {closures.name_of(node): function}
        frame = CallFrame(real, source_of(node), set(names))
        self.stage.env |= {(frame, name): value for name, value in names.items()}
        self.stage.leftovers.update((frame, name) for name in names)
        return frame

    def _apply(self, function: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        stage = self.stage
        if values.is_a(function, MethodType):
            return self.apply(function["function"], [function["owner"], *args], kwargs)
        if values.is_a(function, functools.partial):
            given, named = (slots.unboxed(stage, function[key]) for key in ("args", "keywords"))
            return dispatch.call(
                stage, function["func"], *given.items, *args, **named.fields | kwargs
            )
        if values.is_a(function, Closure):
            if getattr(values.literal(function["node"]), "decorator_list", None):
                stage.refuse("it calls a function that has a cache; define that outside the model")
            return self.inline(function, args, kwargs)
        if values.is_pythons(function):
            stage.refuse(f"it calls {values.describe(function)}, which has no compiled form")
        if not isinstance(function, Known):
            return self.apply(get_attribute(stage, function, "__call__"), args, kwargs)
        register_imported()  # To look this function up may have imported its library.
        target = function.value
        key = (
            target
            if (function.entry is None and is_fixed(target)) or inspect.ismethoddescriptor(target)
            else None
        )
        if key in _RAW:
            return self._translate(target, args, kwargs)
        is_form = isinstance(form := FORMS.get(key, key), FunctionType) and is_checked(form)
        if key is not None and key not in LAZY and not is_form:
            args = [iteration.listed_if_generator(stage, value) for value in args]
        is_workspace = stage.is_trusted and (key is np.empty or key is np.zeros)
        if not is_workspace and (folded := fold_call(stage, function, args, kwargs)):
            return folded
        home = getattr(key, "__objclass__", key)
        is_numpys = isinstance(key, np.ufunc) or _is_from(home, "numpy", "scipy")
        parts = (part for value in (*args, *kwargs.values()) for part in values.parts(value))
        if is_numpys and not stage.is_trusted and any(map(values.is_pythons, parts)):
            stage.refuse(_why_not_compiled(function))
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

        if is_jitted(target):
            return call_jitted(stage, function, args, functools.partial(self.inline, kwargs=kwargs))
        if isinstance(target, MethodType) and not isinstance(target.__self__, Model | type(None)):
            return self._apply(part("__func__"), [part("__self__"), *args], kwargs)
        if isinstance(getattr(target, "__self__", None), np.ufunc):  # As `np.add.at`.
            unbound = Known(getattr(np.ufunc, target.__name__))
            return self._apply(unbound, [part("__self__"), *args], kwargs)
        if isinstance(target, BuiltinMethodType) and (kind := _container_of(target.__self__)):
            method = getattr(kind, target.__name__, None)
            if method in FORMS or method in BUILT_IN:
                return self._apply(Known(method), [part("__self__"), *args], kwargs)
        if isinstance(target, Method):
            stage.refuse(_why_not_compiled(function))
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
            return instances.construct(stage, target, args, kwargs)
        elif not callable(target):
            stage.fault("a call of what is no function")
        elif (
            (call := class_member(stage, type(target), "__call__"))
            and inspect.isfunction(call.value)
            and (call.value in BUILT_IN or not _is_foreign(call.value))
        ):
            return self._apply(call, [function, *args], kwargs)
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
            self.stage.refuse(f"its call of `{target.__name__}` has no compiled form ({error})")


def model_record(function: Value, args: list[Value], kwargs: dict[str, Value]) -> Struct:
    return values.struct(
        Model,
        function=function,
        args=values.sequence(args),
        kwargs=Struct(dict, kwargs),
        handlers=values.sequence([]),
    )


def arguments_of(call: Struct) -> tuple[list[Value], dict[str, Value]]:
    args, kwargs = call["args"], call["kwargs"]
    assert isinstance(args, Struct) and isinstance(kwargs, Struct)
    return args.items, dict(kwargs.fields)


def _container_of(owner: Any) -> type | None:
    return next((kind for kind in type(owner).__mro__ if kind in WIDTHS), None)


_signature = functools.cache(inspect.signature)


def _why_not_compiled(function: Known) -> str:
    target = function.value
    name = getattr(target, "__qualname__", None) or getattr(
        target, "__name__", values.describe(function)
    )
    return f"it calls `{name}`, which has no compiled form"


def _is_from(target: Any, *libraries: str) -> bool:
    return str(getattr(target, "__module__", "")).partition(".")[0] in libraries


def _is_foreign(target: Any) -> bool:
    """Whether a function or class is a library's, whose insides would be no help in a message."""
    module = str(getattr(target, "__module__", "numpy"))
    if is_users_function(target):  # It may have wrapped a library's.
        module = str(target.__globals__.get("__name__"))
    if module.startswith("ppl."):
        return module.startswith(_UNCOMPILED_PARTS)
    return is_standard(module) or module.partition(".")[0] in ("numpy", "scipy", "pandas")
