"""Python's rules for attributes, on any stand-in."""

import dataclasses
import operator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ppl.accumulators import LogLikelihood
from ppl.compiler._staging import classes, flow, labelled, series, strided, values
from ppl.compiler._staging.precomputation import is_fixed
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import (
    Known,
    Marker,
    Scalar,
    Series,
    Struct,
    Unfinished,
    Value,
    View,
)
from ppl.modeling import OWN_METHODS, ForeignColumn, Grid, Model, Row, Table, is_tabular
from ppl.tasks import MISSING, attribute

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
    def look_up(option: Value) -> Value:
        found = _find(stage, option, name)
        if found is None and default is None:
            if isinstance(option, Known):
                stage.fault("a missing attribute")
            stage.refuse(f"it reads `.{name}` of {values.describe(option)}; do without that")
        return found or default or values.UNBOUND

    if name.startswith("__") and not name.endswith("__"):
        stage.refuse(f"it reads the private attribute `.{name}`; drop one of its underscores")
    return flow.split(stage, [owner], look_up)


def bound(function: Value, owner: Value) -> Struct:
    return values.struct(MethodType, function=function, owner=owner)


def from_class(stage: Stage, member: Known, owner: Value, kind: Value) -> Value:
    """What a member of the class `kind` is, when it is read from `owner`."""
    if isinstance(member.value, FunctionType):
        return bound(member, owner)
    if isinstance(member.value, property):
        return stage.call(stage.fold(getattr, member, Known("fget")), owner)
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
        (kind,) = values.types_of(owner["owner"])
        member = stage.fold(_inherited, Known(kind), owner["kind"], Known(name), record=True)
        if member.value is object.__init__:
            return Known(_do_nothing)
        return from_class(stage, member, owner["owner"], Known(kind))
    if values.is_a(owner, Unfinished):
        if (owner["scope"], "") not in stage.env:
            stage.refuse("it keeps `self` from inside `__init__`; do that afterwards")
        kind, own = values.literal(owner["kind"]), stage.env.get((owner["scope"], name))
    elif issubclass(owner.kind, tuple) and name in getattr(owner.kind, "_fields", ()):
        return owner[owner.kind._fields.index(name)]
    elif name == "_replace" and _has_generated_replace(owner.kind):
        return bound(Known(dataclasses.replace), owner)
    elif owner.kind is Model and name in ("prefixed", "condition", "fix"):
        return bound(Known(getattr(Model, name)), owner)
    elif owner.kind in (tuple, list, dict) and hasattr(owner.kind, name):
        return bound(Known(getattr(owner.kind, name)), owner)
    elif issubclass(owner.kind, Marker) or owner.kind.__module__ == "builtins":
        return None
    else:
        kind, own = owner.kind, owner.fields.get(name)
    if own is not None:
        return own
    found = class_member(stage, kind, name)
    if found is None and class_member(stage, kind, "__getattr__"):
        stage.refuse(f"it reads `.{name}` through `__getattr__`; use a plain attribute")
    return found and from_class(stage, found, owner, Known(kind))


def _of_known(stage: Stage, owner: Known, name: str) -> Value | None:
    target = owner.value
    if isinstance(target, LogLikelihood) and name in ("total", "result"):
        stage.refuse("the likelihood plug-in reads its own total; make `score` stateless")
    if labelled.is_series(owner) and (found := _of_series(stage, owner, name)):
        return found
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
    return Known(found.value, found.entry, owner.origins)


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
        return bound(Known(array.var.kind), array) if name == "item" and is_numpy else None
    if array.storage is None and name in stage.foreign_methods:
        stage.refuse(f"it calls `.{name}` of data from polars or xarray; use `np.asarray` on that")
    match name:
        case "shape":
            return values.sequence(array.shape)
        case "ndim":
            return Known(len(array.shape))
        case "size":
            return strided.size(stage, array)
        case "dtype":
            return Known(values.NUMPY_TYPES[array.kind])
        case "T":
            return dataclasses.replace(array, shape=array.shape[::-1], strides=array.strides[::-1])
    return bound(Known(_ARRAY_METHODS[name]), array) if name in _ARRAY_METHODS else None
