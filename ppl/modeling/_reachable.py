"""All that a model can reach before it runs: the user's code and objects, wherever they are kept.

A library's object is not opened, since it may fill caches and differ between releases. Only the
user's code that it wraps is followed.
"""

import argparse
import collections
import datetime
import dis
import enum
import functools
import gc
import inspect
import itertools
import sys
from collections.abc import Iterable, Mapping, MutableMapping, MutableSequence, MutableSet
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from ppl.modeling._frozen import Frozen, attributes_of
from ppl.modeling._given import Given
from ppl.modeling._labels import is_pandas
from ppl.modeling._tables import Table
from ppl.syntax import ANNOTATORS, imported, nested_codes
from ppl.tasks import (
    MISSING,
    Scope,
    attribute,
    content_of,
    global_paths,
    is_standard,
    is_users,
    is_users_module,
    writes_in,
)

Key = tuple[Scope, Any]
Parts = dict[Key, Any]

PLAIN = {bool, int, float, complex, str, bytes, type(None), np.float64, np.int64, np.bool_}
MAPPINGS = (dict, MappingProxyType, collections.UserDict, collections.ChainMap)
SEQUENCES = (list, tuple, collections.deque, collections.UserList)
_CLASS: Key = (Scope.PART, "its class")
_DATA = (*MAPPINGS, *SEQUENCES, set, frozenset, np.ndarray, np.generic, Frozen)
_CONTAINERS = (MutableMapping, MutableSequence, MutableSet)
# For the wrappers that every release has alike, the attributes that make them up.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    property: ("fget", "fset", "fdel"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.singledispatchmethod: ("dispatcher",),
    collections.defaultdict: ("default_factory",),
    np.ma.MaskedArray: ("data", "mask"),
    Given: ("_values",),
}


class Found(NamedTuple):
    value: Any
    # The first way to it: the object that holds it, and under which key.
    holder: "Found | None"
    key: Key


class Reachable:
    def __init__(self, model: Any, most: int = sys.maxsize) -> None:
        """It stops after the `most` nearest objects."""
        self.function = model._function
        self.arguments: dict[str, Any] = model._arguments()
        # Whatever is `Shared` may change as the model runs, and is not looked into.
        self.shared: set[int] = model._shared_ids()
        self.found: dict[int, Found] = {}
        # For each way to write to a name, the file and the line where that is done.
        self._writes: dict[Key, dict[str, tuple[str, int]]] = collections.defaultdict(dict)
        self._records: dict[type, bool] = {}
        self._attribute_names: set[str] = set()
        roots = {"the model": self.function, **self.arguments}
        pending = [Found(value, None, (Scope.PART, name)) for name, value in roots.items()]
        while pending:
            self._explore(pending, most)
            # The code that was found since may name more of a module's attributes.
            modules = [own for own in self.found.values() if type(own.value) is ModuleType]
            pending = [part for own in modules for part in self._new_parts(own)]
            pending *= len(self.found) < most

    def parts_of(self, value: Any, with_items: bool = True) -> Parts:
        """Nothing for a number, a library's object, or an array or a sequence of plain values."""
        if type(value) in PLAIN or type(value) is CodeType or id(value) in self.shared:
            return {}
        if type(value) is FunctionType:
            if not is_users(value):
                return _wrapped(value)
            # The model's own defaults are among its arguments.
            return _parts_of_function(value, with_defaults=value is not self.function)
        if type(value) is ModuleType:
            names = self._attribute_names if is_users_module(value.__name__) else set()
            return _attributes(Scope.CLASS, vars(value), names)
        if issubclass(type(value), type):
            return _parts_of_class(value) if is_users(value) else {}
        if (kind := type(value)) not in self._records:
            self._records[kind] = _is_record(value.__class__)
        if self._records[kind]:  # The same as below, and there may be thousands.
            return _attributes(Scope.INSTANCE, fields_of(value)) | {_CLASS: value.__class__}
        return (_items(value) if with_items else {}) | _parts_of_object(value)

    def place_of_write(self, key: Key, value: Any) -> tuple[str, int] | None:
        """Where some code seems to replace or change the `value` that is kept under this key."""
        if not (places := self._writes.get(key)):
            return None
        # `add` and `pop` of other things, such as a Series, may well change nothing.
        ways = ["name", "item", "method"] if isinstance(value, _CONTAINERS) else ["name", "item"]
        return next((places[how] for how in ways if how in places), None)

    def _explore(self, pending: list[Found], most: int) -> None:
        for own in pending:
            if id(own.value) in self.found or len(self.found) >= most:
                continue
            self.found[id(value := own.value)] = own
            if type(value) is FunctionType and is_users(value):
                self._attribute_names |= attribute_names(code := value.__code__)
                for (scope, name, how), line in writes_in(code).items():
                    self._writes[scope, name].setdefault(how, (code.co_filename, line))
            pending += self._new_parts(own)

    def _new_parts(self, own: Found) -> list[Found]:
        return [
            Found(part, own, key)
            for key, part in self.parts_of(own.value).items()
            if type(part) not in PLAIN and id(part) not in self.found
        ]


def fields_of(record: Any) -> dict[str, Any]:
    """Its attributes, without those that a `cached_property` adds when it is first read."""
    return {
        name: value
        for name, value in attributes_of(record).items()
        if not isinstance(getattr(record.__class__, name, None), functools.cached_property)
    }


@functools.lru_cache(maxsize=1024)
def attribute_names(code: CodeType) -> frozenset[str]:
    steps = itertools.chain.from_iterable(map(dis.get_instructions, nested_codes(code)))
    return frozenset(step.argval for step in steps if step.opname.endswith(("_ATTR", "_METHOD")))


def _parts_of_function(function: FunctionType, with_defaults: bool) -> Parts:
    code, space = function.__code__, function.__globals__
    parts: Parts = {(Scope.PART, "code"): code}
    names = sorted({path[0] for path in global_paths(code)} & space.keys())
    parts |= {
        (Scope.GLOBAL, name): imported(space[name]) for name in names if not _is_special(name)
    }
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if (content := content_of(cell)) is not MISSING:
            parts[Scope.CLOSURE, name] = content
    backwards = code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1]
    defaults = dict(zip(*backwards, strict=False)) | (function.__kwdefaults__ or {})
    parts |= {(Scope.DEFAULT, name): value for name, value in defaults.items() if with_defaults}
    return parts | _attributes(Scope.CLASS, vars(function))


def _parts_of_class(kind: type) -> Parts:
    members = {name: own for name, own in vars(kind).items() if name not in ANNOTATORS}
    if isinstance(kind, enum.EnumType):
        members = {k: v for k, v in members.items() if not k[0] == k[-1] == "_" or k[:2] == "__"}
        members |= kind.__members__
    parts = _attributes(Scope.CLASS, members)
    for name, member in members.items():
        function = getattr(member, "__func__", member) if _is_special(name) else None
        # Not one that Python or a decorator has written, as those change with its version.
        if callable(function) and _is_written(inspect.unwrap(function)):
            parts[Scope.CLASS, name] = member
    for name, field in members.get("__dataclass_fields__", {}).items():
        parts[Scope.PART, name] = field.default, field.default_factory
    return parts | {(Scope.PART, "its bases"): (type(kind), *kind.__bases__)}


def _is_written(function: Any) -> bool:
    is_own = type(function) is FunctionType and is_users(function)
    return is_own and function.__code__.co_filename != "<string>"


def _items(value: Any) -> Parts:
    pairs: Iterable[tuple[Any, Any]] = ()
    if is_plain_table(value):
        return {}
    if isinstance(value, MAPPINGS):
        keys = [key for key in value if type(key) not in PLAIN]
        pairs = sorted(value.items(), key=lambda pair: _order(pair[0]))
        own = {(Scope.PART, "its keys"): frozenset(keys)} if keys else {}
        return {(Scope.ITEM, key): item for key, item in pairs} | own
    if isinstance(value, Table) or (isinstance(value, Mapping) and _is_from(value, "xarray")):
        pairs = ((name, np.asarray(value[name])) for name in value)
    elif is_pandas(value, "DataFrame", "Series"):
        columns = [value] if value.ndim == 1 else [column for _, column in value.items()]
        return {(Scope.PART, "its cells"): [np.asarray(own) for own in (*value.axes, *columns)]}
    elif isinstance(value, SEQUENCES):
        pairs = () if _are_plain(value) else enumerate(value)
    elif isinstance(value, set | frozenset):
        pairs = () if _are_plain(value) else enumerate(sorted(value, key=_order))
    elif isinstance(value, np.ndarray) and value.dtype.hasobject:
        cells = np.asarray(value).ravel().tolist()
        pairs = () if _are_plain(cells) else enumerate(cells)
    return {(Scope.ITEM, key): item for key, item in pairs}


def is_plain_table(value: Any) -> bool:
    """Whether it is a dict of plain values, under plain keys or tuples of those."""
    if type(value) is not dict or not PLAIN.issuperset(map(type, value.values())):
        return False
    keys = (key if type(key) is tuple else (key,) for key in value)
    return PLAIN.issuperset(map(type, itertools.chain.from_iterable(keys)))


def _are_plain(values: Iterable[Any]) -> bool:
    times = (datetime.date, datetime.timedelta)
    return all(issubclass(kind, times) for kind in set(map(type, values)) - PLAIN)


def _is_from(value: Any, package: str) -> bool:
    return type(value).__module__.startswith(package)


def _order(value: Any) -> str:
    """One that does not depend on hashes."""
    if type(value) is FunctionType:
        return f"{value.__name__} {value.__code__.co_firstlineno:09}"
    if type(value) is tuple:
        return " ".join(map(_order, value))
    return repr(value) if type(value) in PLAIN else value.__class__.__name__


def _parts_of_object(value: Any) -> Parts:
    kind = value.__class__
    names = next((names for own, names in _WRAPPERS.items() if isinstance(value, own)), ())
    if hasattr(kind, "_is_ppl_model"):
        names = "_function", "_args", "_kwargs", "_handlers"
    elif isinstance(value, enum.Enum):
        return {(Scope.PART, "value"): (value.name, value.value), _CLASS: kind}
    elif isinstance(value, Frozen) and not is_users(kind):  # As a handler of a submodel is.
        names = names or tuple(getattr(kind, "__dataclass_fields__", ()))
    elif kind is BuiltinMethodType and not isinstance(value.__self__, ModuleType):
        names = ("__self__",)
    parts: Parts = {(Scope.PART, name): getattr(value, name) for name in names}
    if kind in (SimpleNamespace, argparse.Namespace):
        return _attributes(Scope.INSTANCE, vars(value))
    if is_users(kind):
        own = _attributes(Scope.INSTANCE, fields_of(value), _own_names(kind))
        return parts | own | {_CLASS: kind}
    return parts if parts or isinstance(value, _DATA) else _wrapped(value)


def _is_record(kind: type) -> bool:
    """Whether the user wrote it and all its bases."""
    return kind is not object and all(map(is_users, kind.__mro__[:-1]))


def _own_names(kind: type) -> set[str] | None:
    """In a subclass of a library's class, the attributes that the user's methods speak of."""
    modules = {base.__module__.partition(".")[0] for base in kind.__mro__ if not is_users(base)}
    if all(module == "ppl" or is_standard(module) for module in modules):
        return None
    members = (m for base in filter(is_users, kind.__mro__) for m in vars(base).values())
    return {name for m in members if _is_written(m) for name in attribute_names(m.__code__)}


def _wrapped(value: Any) -> Parts:
    """The user's code behind a decorator, a ufunc, a solver and the like."""
    held: list[Any] = []
    if type(registry := attribute(value, "registry")) is MappingProxyType:
        held = list(registry.values())  # Of `singledispatch`.
    elif isinstance(value, staticmethod | classmethod):
        held = [value.__func__]
    elif (inner := attribute(value, "__wrapped__")) is not MISSING:
        held = [inner]
    else:
        is_function = type(value) is FunctionType
        near = map(content_of, value.__closure__ or ()) if is_function else gc.get_referents(value)
        near = [p for own in near for p in (own.values() if type(own) is dict else [own])]
        held = [*{id(part): part for part in near if _is_users_code(part)}.values()]
    return {(Scope.PART, number): part for number, part in enumerate(held)}


def _is_users_code(value: Any) -> bool:
    if isinstance(value, MethodType | functools.partial):
        return _is_users_code(value.__func__ if isinstance(value, MethodType) else value.func)
    if type(value) is FunctionType:
        return _is_written(value)
    return (callable(value) or hasattr(type(value), "log_prob")) and is_users(type(value))


def _attributes(scope: Scope, members: dict[str, Any], names: set[str] | None = None) -> Parts:
    """Those with these `names`, or all."""
    own = members.keys() if names is None else members.keys() & names
    return {(scope, name): imported(members[name]) for name in sorted(own) if not _is_special(name)}


def _is_special(name: str) -> bool:
    """Python and `abc` keep their records under such names."""
    return (name[:2] == name[-2:] == "__" and name != "__wrapped__") or name == "_abc_impl"
