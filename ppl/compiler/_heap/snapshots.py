"""Keeps what a call into Python reads from outside a model as it is.

Calls are made again when a result is read, and by then a global may have another value. So it is
copied. A class or an instance would lose its identity by that, and is watched instead.
"""

import ast
import copy
import functools
import itertools
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ppl.compiler._heap.changes import Watch, contents, is_instance, is_same, reachable
from ppl.compiler._heap.functions import is_users_function
from ppl.modeling import Frozen
from ppl.tasks import MISSING, content_of, global_paths, is_users, memory_owner, reached, resolve

Namespace = dict[str, Any]


class Snapshots:
    """Each object is copied once, so what is shared stays so."""

    def __init__(self) -> None:
        self._memo: dict[int, Any] = {}
        self._functions: dict[FunctionType, FunctionType] = {}
        self._namespaces: dict[int, tuple[Namespace, CodeType]] = {}
        # By its id, all that was there before any call, and so is no particle's own.
        self.old: dict[int, Any] = {}
        # The functions that need no more watching.
        self._seen: dict[int, Any] = {}
        self._watches: dict[int, tuple[str, Watch]] = {}
        self._names: dict[tuple[int, tuple[str, ...]], tuple[Any, Any]] = {}

    def changed(self) -> str | None:
        """What has, of that which is watched."""
        for (_, path), (namespace, value) in self._names.items():
            now = resolve(namespace, path)
            if not is_same(value, now) and getattr(now, "__code__", 0) != getattr(
                value, "__code__", 1
            ):
                return f"`{'.'.join(path)}`"
        return next((name for name, own in self._watches.values() if own.has_changed()), None)

    def of_data(self, value: Any) -> Any:
        is_ours = type(value).__module__.startswith("ppl.")
        is_settled = isinstance(value, np.ndarray) and not memory_owner(value).flags.writeable
        if is_users(kind := value if isinstance(value, type) else value.__class__):
            self.watch_class(kind)
        if is_ours or is_settled or isinstance(value, Frozen | ModuleType | ast.AST):
            return value
        is_named = callable(value) and hasattr(value, "__name__") and not hasattr(value, "__self__")
        if not is_named or type(value) is np.vectorize:
            value = self._copied(value)
        self._watch_functions(value)
        return value

    def _copied(self, value: Any) -> Any:
        inner = [getattr(value, "pyfunc", None)] if type(value) is np.vectorize else []
        for part in reachable(value):
            if is_instance(part):
                self._memo[id(part)] = part
                self._watch(f"a `{type(part).__name__}`", part)
            else:
                inner += contents(part) or ()
        self._memo |= {id(own): self.of(own) for own in inner if type(own) is FunctionType}
        try:
            value = copy.deepcopy(value, self._memo)
        except Exception:  # A lock or a connection, say.
            self._watch(f"a `{type(value).__name__}`", value)
        self.old |= {id(part): part for part in reachable(value)}
        return value

    def of(self, value: Any) -> Any:
        """One of the user's functions gets globals and a closure of its own."""
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            return MethodType(self.of(value.__func__), self.of_data(value.__self__))
        if type(value) is functools.partial:
            named = {name: self.of(part) for name, part in value.keywords.items()}
            return functools.partial(self.of(value.func), *map(self.of, value.args), **named)
        if not is_users_function(value):
            return self.of_data(value)
        return self._functions.get(value) or self._function(value)

    def namespace_for(self, code: CodeType, old: Namespace) -> Namespace:
        if id(code) not in self._namespaces:  # To hash code takes a microsecond.
            self._namespaces[id(code)] = self._filled(dict(old), code), code
        return self._namespaces[id(code)][0]

    def watch_class(self, kind: type) -> None:
        """Its attributes, and the globals of its methods."""
        if id(kind) in self._watches:
            return
        self._watches[id(kind)], namespace = ("", Watch()), {kind.__name__: kind}
        for name, member in (
            own for base in kind.__mro__ if is_users(base) for own in vars(base).items()
        ):
            function = getattr(member, "fget", getattr(member, "__func__", member))
            if not isinstance(function, FunctionType):
                is_machinery = name[0] == name[-1] == "_" or name == "_abc_impl"
                self._watch_name(namespace, (kind.__name__, name)) if not is_machinery else None
            self._watch_functions(function)

    def _watch_functions(self, value: Any) -> None:
        """What the user's functions in it read. Those cannot be given globals of their own."""
        within = (contents(part) or () for part in reachable(value))
        for own in filter(callable, itertools.chain([value], *within)):
            if id(own) in self._seen:
                continue
            self._seen[id(own)] = own
            for name in ("__wrapped__", "pyfunc", "func", "__func__"):
                self._watch_functions(
                    vars(own).get(name) if type(own) is FunctionType else getattr(own, name, None)
                )
            if is_users_function(own):
                self._watch(f"a variable of `{own.__name__}`", own.__closure__)
                for code, namespace in reached(own.__code__, own.__globals__, with_enclosing=False):
                    for path in global_paths(code):
                        self._watch_name(namespace, path)

    def _function(self, old: FunctionType) -> FunctionType:
        namespace, cells = dict(old.__globals__), tuple(CellType() for _ in old.__closure__ or ())
        new = self._functions[old] = FunctionType(
            old.__code__, namespace, old.__name__, None, cells
        )
        self._seen[id(new)] = new
        self._filled(namespace, old.__code__)
        for cell, content in zip(cells, map(content_of, old.__closure__ or ()), strict=True):
            if content is not MISSING:
                cell.cell_contents = self.of(content)
        new.__defaults__, new.__kwdefaults__ = self.of_data((old.__defaults__, old.__kwdefaults__))
        vars(new).update(vars(old))
        return new

    def _filled(self, namespace: Namespace, code: CodeType) -> Namespace:
        for path in sorted(global_paths(code)):
            if len(path) == 1 and path[0] in namespace:
                namespace[path[0]] = self.of(namespace[path[0]])
            elif isinstance(namespace.get(path[0]), ModuleType):
                self._watch_name(namespace, path)
        return namespace

    def _watch_name(self, namespace: Namespace, path: tuple[str, ...]) -> None:
        if (value := resolve(namespace, path)) is not MISSING and not isinstance(value, MethodType):
            self._names.setdefault((id(namespace), path), (namespace, value))
            self._watch(f"`{'.'.join(path)}`", value)
            self._watch_functions(value)

    def _watch(self, name: str, value: Any) -> None:
        if id(value) not in self._watches and (parts := list(reachable(value))):
            self._watches[id(value)] = name, Watch(parts)
            self.old |= {id(part): part for part in parts}
            for instance in filter(is_instance, parts):
                self._watches.setdefault(id(instance), (name, Watch()))
                self.watch_class(type(instance)) if is_users(type(instance)) else None
