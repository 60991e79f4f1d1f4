"""Python's rules for attributes, on any stand-in."""

import dataclasses
import functools
import inspect
import operator
from types import FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from ppl.accumulators import LogLikelihood
from ppl.compiler._heap.functions import is_users_function, method_named
from ppl.compiler._heap.tags import WIDTHS
from ppl.compiler._staging import flow, heap, held, labelled, series, strided
from ppl.compiler._staging.frames import is_checked
from ppl.compiler._staging.precomputation import is_fixed
from ppl.compiler._staging.stage import Stage, can_change
from ppl.compiler._standins import classes, values
from ppl.compiler._standins.values import (
    Held,
    Known,
    Marker,
    OneOf,
    Ref,
    Scalar,
    Series,
    Struct,
    Value,
    View,
)
from ppl.modeling import OWN_METHODS, ForeignColumn, Grid, Model, Row, Table, is_tabular
from ppl.tasks import MISSING, attribute, is_users

_LIKE_FUNCTIONS = (
    "all any argmax argmin argsort astype clip copy cumprod cumsum diagonal dot max mean min prod "
    "ravel repeat reshape round searchsorted squeeze std sum take trace var"
)
_ARRAY_METHODS: dict[str, Any] = {name: getattr(np, name) for name in _LIKE_FUNCTIONS.split()}
_ARRAY_METHODS["to_numpy"] = np.asarray
_OWN = "fill", "flatten", "item", "sort", "tolist", "transpose"
_ARRAY_METHODS |= {name: getattr(np.ndarray, name) for name in _OWN}
# On a known array, Python calls these itself.
_LEFT_TO_PYTHON = {"to_numpy", "reshape", "transpose", "flatten", "item", "tolist"}


def get_attribute(stage: Stage, owner: Value, name: str, default: Value | None = None) -> Value:
    def of_class(instance: Struct) -> Value:
        found = _of_class(stage, instance, name) or default
        return named(instance, found or stage.fault("a missing attribute", AttributeError))

    def named(option: Value, found: Value) -> Value:
        """Python would call the real method, and not the function that stands for it."""
        is_own = values.is_a(found, MethodType) and found["owner"] is option
        return Struct(MethodType, found.fields | {"name": Known(name)}) if is_own else found  # type: ignore[union-attr]

    def look_up(option: Value) -> Value:
        if values.is_a(option, Ref) and values.type_of(option) not in WIDTHS:
            return heap.attribute(stage, option, name, lambda: of_class(option))
        if values.is_a(option, Held) and values.type_of(option) not in WIDTHS:
            states = held.states(stage, option)
            return flow.split(stage, [states], lambda own: own.fields.get(name) or of_class(option))
        found = _find(stage, option, name)
        if found is None and default is None:
            if isinstance(option, Known):
                stage.fault("a missing attribute", AttributeError)
            stage.refuse(f"it reads `.{name}` of {values.describe(option)}; do without that")
        return named(option, found or default or values.UNBOUND)

    return flow.split(stage, [owner], look_up)


def special_method(stage: Stage, value: Value, name: str) -> Known | None:
    """If the value's class is the user's, and has one that is written in Python."""
    if values.is_number(value) or values.is_array(value):
        return None
    member = attribute(kind := values.type_of(value), name)
    is_own = isinstance(member, FunctionType) and (is_users(member) or is_checked(member))
    return class_member(stage, kind, name) if is_own and not classes.is_generated(member) else None


def bound(function: Value, owner: Value) -> Struct:
    return values.struct(MethodType, function=function, owner=owner)


def from_class(stage: Stage, member: Known, owner: Value, kind: Value) -> Value:
    """What a member of the class `kind` is, when it is read from `owner`."""
    if isinstance(member.value, FunctionType):
        return bound(member, owner)
    if isinstance(member.value, property):
        return stage.call(stage.fold(getattr, member, Known("fget")), owner)
    if type(member.value) is functools.cached_property:
        value = stage.call(stage.fold(getattr, member, Known("func")), owner)
        if not isinstance(owner, Known) or owner.origins:
            stage.call(Known(object.__setattr__), owner, Known(member.value.attrname), value)
        return value
    if isinstance(member.value, staticmethod | classmethod):
        function = stage.fold(getattr, member, Known("__func__"))
        return function if isinstance(member.value, staticmethod) else bound(function, kind)
    if hasattr(type(member.value), "__get__"):
        stage.refuse(
            f"it reads {values.describe(member)} of an object that it made; use a plain attribute"
        )
    return member


def class_member(stage: Stage, kind: type, name: str) -> Known | None:
    # Recorded unless the class is ppl's, as the user may set the attribute anew.
    member = stage.fold(attribute, Known(kind), Known(name), record=not is_fixed(kind))
    return None if member.value is MISSING else member


def _find(stage: Stage, owner: Value, name: str) -> Value | None:
    if found := series.attribute(stage, owner, name, _ARRAY_METHODS):
        return found
    if isinstance(owner, Known):
        return _of_known(stage, owner, name)
    if isinstance(owner, View | Scalar):
        return _of_array(stage, owner, name)
    assert isinstance(owner, Struct)
    if values.is_a(owner, Series):
        return _of_series(stage, owner, name)
    if values.is_a(owner, super):
        if isinstance(own := owner["owner"], OneOf):
            each = [values.replaced(owner, own, option) for option in own.options]
            return flow.switch(stage, own.position, each, lambda o: get_attribute(stage, o, name))
        (kind,) = values.types_of(own)
        member = stage.fold(_inherited, Known(kind), owner["kind"], Known(name), record=True)
        if member.value is object.__init__:
            return Known(_do_nothing)
        return from_class(stage, member, owner["owner"], Known(kind))
    kind = values.type_of(owner)
    if values.is_pythons(owner) or (kind in WIDTHS or kind is str):
        return _of_library(stage, owner, name)
    if issubclass(owner.kind, tuple) and name in getattr(owner.kind, "_fields", ()):
        return owner[owner.kind._fields.index(name)]
    if name == "_replace" and _has_generated_replace(owner.kind):
        return bound(Known(dataclasses.replace), owner)
    if owner.kind is Model and name in ("prefixed", "condition", "fix"):
        return bound(Known(getattr(Model, name)), owner)
    if issubclass(owner.kind, Marker) or owner.kind.__module__ == "builtins":
        return None
    return owner.fields.get(name) or _of_class(stage, owner, name)


def _of_class(stage: Stage, instance: Struct, name: str) -> Value | None:
    kind = values.type_of(instance)
    if name == "__class__":
        return Known(kind)
    found = class_member(stage, kind, name)
    if (found is None and class_member(stage, kind, "__getattr__")) or name == "__dict__":
        stage.refuse(f"it reads `.{name}` through `__getattr__`; use a plain attribute")
    if found and inspect.ismemberdescriptor(found.value):  # A slot with no value.
        return None
    if found and inspect.ismethoddescriptor(found.value) and issubclass(kind, tuple):
        return bound(found, instance)
    return found and from_class(stage, found, instance, Known(kind))


def _of_library(stage: Stage, owner: Value, name: str) -> Value | None:
    """A method of a container, of a string, or of an object that Python keeps."""
    member = attribute(values.type_of(owner), name)
    if is_users_function(member):
        return bound(class_member(stage, values.type_of(owner), name) or values.NONE, owner)
    if not inspect.isroutine(member) or isinstance(
        member, staticmethod | classmethod | functools.cached_property
    ):
        return None
    is_method = callable(member) and not inspect.isbuiltin(member)
    is_native = (
        isinstance(member, FunctionType | MethodDescriptorType)
        and not values.is_pythons(owner)
        and values.type_of(owner) in WIDTHS
    )
    return bound(Known(member if is_native else method_named(name)), owner) if is_method else None


def _of_known(stage: Stage, owner: Known, name: str) -> Value | None:
    target = owner.value
    if isinstance(target, LogLikelihood) and name in ("total", "result"):
        stage.refuse("the likelihood plug-in reads its own total; make `score` stateless", True)
    if labelled.is_series(owner) and name in ("values", "to_numpy"):
        return _of_series(stage, owner, name)
    is_array = type(target) in values.ARRAYS
    is_data = is_array or isinstance(target, ModuleType | type | Table | Row)
    is_data |= type(target) is np.recarray
    if not is_data and classes.is_written_in_python(type(target), "__getattribute__"):
        stage.refuse(f"it reads `.{name}` through `__getattribute__`; use a plain attribute")
    if not is_data and not stage.decide(_is_own_attribute, owner, Known(name)):
        member = class_member(stage, type(target), name)
        if name == "_replace" and _has_generated_replace(type(target)):
            return bound(Known(dataclasses.replace), owner)
        if member and isinstance(member.value, FunctionType | property):
            return from_class(stage, member, owner, Known(type(target)))
        if member is None and hasattr(type(target), "__getattr__") and not is_tabular(target):
            stage.refuse(f"it reads `.{name}` through `__getattr__`; use a plain attribute")
    if isinstance(target, type | ModuleType) and owner.entry is None and not is_fixed(target):
        owner = stage.fold(lambda same: same, owner, record=True)  # Its attributes can be set anew.
    if not stage.decide(hasattr, owner, Known(name)):
        return None
    is_method = is_array and name in _ARRAY_METHODS.keys() - _LEFT_TO_PYTHON
    is_method &= type(target) is not Grid
    if is_method and not (name in OWN_METHODS and type(target) is ForeignColumn):
        return bound(Known(_ARRAY_METHODS[name]), owner)
    found = stage.fold(getattr, owner, Known(name))
    if name == "ndim" or (stage.is_trusted and type(found.value) is bool):
        return Known(stage.rely_on(found))
    is_part = can_change(found.value) or callable(found.value)
    return Known(found.value, found.entry, owner.origins if is_part else frozenset())


def _of_series(stage: Stage, own: Value, name: str) -> Value | None:
    if name == "values":
        return labelled.unlabelled(stage, own)
    return bound(Known(labelled.METHODS[name]), own) if name in labelled.METHODS else None


def _has_generated_replace(kind: type) -> bool:
    return getattr(attribute(kind, "_replace"), "__module__", None) == "collections"


def _do_nothing() -> None:
    pass


def _inherited(kind: type, after: type, name: str) -> Any:
    later = kind.__mro__[kind.__mro__.index(after) + 1 :]
    return next(vars(base)[name] for base in later if name in vars(base))


def _is_own_attribute(owner: Any, name: str) -> bool:
    return operator.contains(getattr(owner, "__dict__", ()), name)


def _of_array(stage: Stage, array: View | Scalar, name: str) -> Value | None:
    if isinstance(array, Scalar):
        is_numpy = all(issubclass(kind, np.generic) for kind in array.types)
        is_item = name == "item" and is_numpy
        return bound(Known(array.var.kind), array) if is_item else _of_library(stage, array, name)
    if array.storage is None and name in stage.foreign_methods:
        stage.refuse(f"it calls `.{name}` of data from polars or xarray; use `np.array`", True)
    match name:
        case "shape":
            return values.sequence(array.shape)
        case "ndim":
            return Known(len(array.shape))
        case "size":
            return strided.size(stage, array)
        case "dtype":
            if array.storage in stage.sharing.vague and not stage.is_trusted:
                stage.refuse("it reads `.dtype` of what may hold ints or floats; give it one", True)
            return Known(np.dtype(array.kind))
        case "T":
            return dataclasses.replace(array, shape=array.shape[::-1], strides=array.strides[::-1])
    return (
        bound(Known(_ARRAY_METHODS[name]), array)
        if name in _ARRAY_METHODS
        else _of_library(stage, array, name)
    )
