"""The code and the data that a model consists of, each under a label that holds in any process."""

import dis
import enum
import functools
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from ppl.modeling._handlers import Pin
from ppl.modeling._model import Model
from ppl.modeling._reachable import fields_of
from ppl.modeling._series import Series
from ppl.modeling._tables import Table
from ppl.syntax import nested_codes
from ppl.tasks import MISSING, content_of, global_paths, is_users, is_users_module, resolve

# A longer container is data as a whole, and its items get no labels.
_MOST_PARTS = 64
_SCALARS = (bool, int, float, complex, str, bytes, type(None))
_WRITERS = {"append", "appendleft", "add", "extend", "update", "pop", "clear", "setdefault"}


class Inventory:
    """`others` are further objects to look through, such as accumulators."""

    def __init__(self, model: Model[Any], others: Iterable[Any] = ()) -> None:
        self.model = model
        self.objects: dict[str, Any] = {}
        self.functions: dict[str, FunctionType] = {}
        arguments, shared = model._arguments(), model._shared_ids()
        self.arguments = {k: v for k, v in arguments.items() if id(v) not in shared}
        # What its functions read from outside and never change, as the first release digested it.
        self.constants: dict[str, Any] = {}
        # The user's modules that it refers to.
        self.modules: set[str] = set()
        self._labels: dict[int, str] = {}
        pending = [("the model", model._function), *arguments.items()]
        pending += [
            (f"the given values {number}", handler.given)
            for number, handler in enumerate(model._handlers)
            if isinstance(handler, Pin)
        ]
        pending += [("an option", other) for other in others]
        for label, value in pending:
            if not isinstance(value, _SCALARS) and id(value) not in self._labels:
                label = self._add(label, value)
                # Whatever is `Shared` may change as the model runs.
                pending += [] if id(value) in shared else self._parts(label, value)
        written = {name for f in self.functions.values() for name in _changes(f.__code__)[1]}
        endings = tuple(f".{name}" for name in written)
        self.constants = {k: v for k, v in self.constants.items() if not k.endswith(endings)}

    def label_of(self, value: Any) -> str | None:
        return self._labels.get(id(value))

    def classes(self, name: str) -> list[type]:
        return [c for c in self.objects.values() if isinstance(c, type) and c.__name__ == name]

    def functions_with(self, code: CodeType) -> list[FunctionType]:
        return [f for f in self.functions.values() if f.__code__ == code]

    def _add(self, label: str, value: Any) -> str:
        if type(value) is FunctionType and self.objects:
            label = f"{value.__name__}()"
        while label in self.objects:
            label += "'"
        self.objects[label], self._labels[id(value)] = value, label
        return label

    def _parts(self, label: str, value: Any) -> Iterator[tuple[str, Any]]:
        if type(value) is FunctionType:
            yield label, getattr(value, "__wrapped__", None)
            if isinstance(registry := vars(value).get("registry"), MappingProxyType):
                yield from ((label, case) for case in registry.values())  # Of `singledispatch`.
            if is_users(value) or value is self.objects["the model"]:
                self.functions[label] = value
                yield from self._outer_values(label, value)
        elif isinstance(value, MethodType | staticmethod | classmethod):
            yield from ((label, value.__func__), (label, getattr(value, "__self__", None)))
        elif isinstance(value, functools.partial):
            yield from ((label, part) for part in (value.func, value.args, value.keywords))
        elif isinstance(value, ModuleType):
            self.modules |= {value.__name__} if is_users_module(value.__name__) else set()
        elif isinstance(value, property | functools.cached_property):
            yield label, _function_of(value)
        elif callable(value) and (inner := _decorated(value)):
            yield label, inner
        elif isinstance(value, Model):
            yield from ((label, part) for part in (value._function, value._args, value._kwargs))
        elif isinstance(value, type):
            for base in filter(is_users, value.__mro__):
                members = sorted(vars(base).items())
                yield from ((name, m) for name, m in members if _is_method(name, m))
                self.constants |= {f"{label}:{base.__name__}.{n}": v for n, v in _settings(base)}
        elif type(value) is Series:
            parts = {"index": value._labels, "dtype": value._dtype, "values": value._cells}
            yield from ((f"{label}.{name}", part) for name, part in parts.items())
        elif isinstance(value, dict | Table) and len(keys := list(value)) <= _MOST_PARTS:
            yield from ((f"{label}[{k!r}]", value[k]) for k in keys if isinstance(k, _SCALARS))
        elif isinstance(value, list | tuple) and len(value) <= _MOST_PARTS:
            yield from ((f"{label}[{index}]", item) for index, item in enumerate(value))
            yield type(value).__name__, type(value) if hasattr(value, "_fields") else None
        elif is_users(value.__class__):
            yield value.__class__.__name__, value.__class__
            yield from ((f"{label}.{name}", v) for name, v in fields_of(value).items())

    def _outer_values(self, label: str, function: FunctionType) -> Iterator[tuple[str, Any]]:
        code, space = function.__code__, function.__globals__
        found: dict[str, Any] = {
            ".".join(path): resolve(space, path)
            for path in sorted(global_paths(code))
            if path[0] in space and all(_is_namespace(space, path[:n]) for n in range(1, len(path)))
        }
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            found[name] = content_of(cell)
        if function is not self.objects["the model"]:
            found["the defaults"] = function.__defaults__, function.__kwdefaults__
        for name, value in found.items():
            if isinstance(value, ModuleType):
                yield name, value
            elif value is not MISSING and name not in _changes(code)[0]:
                self.constants[f"{label}:{name}"] = value
                yield name, value


def _settings(kind: type) -> Iterator[tuple[str, Any]]:
    """A class's plain values and the defaults of its fields. A list or a dict may be a cache."""
    members = dict(vars(kind)) | vars(kind).get("_field_defaults", {})
    members |= {name: f.default for name, f in members.get("__dataclass_fields__", {}).items()}
    for name, value in members.items():
        is_plain = isinstance(value, (*_SCALARS, tuple, np.ndarray, np.generic, enum.Enum))
        if is_plain and not name.endswith("_") and name != "_fields":
            yield name, value


def _decorated(wrapper: Any) -> FunctionType | None:
    """The function behind `njit`, `functools.cache` or `np.vectorize`."""
    names = ("py_func", "pyfunc", "__wrapped__")
    found = (inspect.getattr_static(wrapper, name, None) for name in names)
    return next((inner for inner in found if type(inner) is FunctionType), None)


def _function_of(member: Any) -> Any:
    if isinstance(member, functools.cached_property):
        return member.func
    return getattr(member, "fget", getattr(member, "__func__", member))


def _is_namespace(space: dict[str, Any], path: tuple[str, ...]) -> bool:
    """Whether it is a module, class or function of the user's, whose attributes are constants."""
    value = resolve(space, path)
    if isinstance(value, ModuleType):
        return is_users_module(value.__name__)
    return (type(value) is FunctionType or isinstance(value, type)) and is_users(value)


def _is_method(name: str, member: Any) -> bool:
    """Not one that Python or a decorator has written, as those change with its version."""
    function = _function_of(member)
    function = _decorated(function) or function
    is_written = type(function) is FunctionType and function.__code__.co_name == name
    return is_written and function.__code__.co_filename != "<string>"


@functools.lru_cache(maxsize=1024)
def _changes(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The outer names that it assigns to or adds to, and the attributes of such names.

    A log or a counter is no constant. `writes_in` finds more, but the labels in save files rest on
    exactly this.
    """
    names, attributes = set(), set()
    for inner in nested_codes(code):
        paths: dict[Any, list[str]] = {}
        for step in dis.get_instructions(inner):
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            is_attribute = step.opname in ("LOAD_METHOD", "LOAD_ATTR")
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                names.add(step.argval)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                paths[start] = [step.argval]
            elif path := paths.get(start):
                if step.opname == "STORE_ATTR":
                    names.add(path[0])
                    attributes.add(step.argval)
                elif step.opname == "STORE_SUBSCR" or (is_attribute and step.argval in _WRITERS):
                    names.add(path[0])
                    attributes.update(path[1:])
                elif is_attribute:
                    path.append(step.argval)
    return frozenset(names), frozenset(attributes)
