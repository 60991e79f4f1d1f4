"""Packs a model for a process that has neither its module nor its source."""

import contextlib
import functools
import io
import linecache
import marshal
import secrets
import sys
import threading
import typing
import weakref
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, cast

import cloudpickle

from ppl.engines import Engine, EngineRecipe
from ppl.errors import PPLError
from ppl.modeling import Inventory, model
from ppl.syntax import NoSourceError, read_definition, remember_source, without_deferred_annotations
from ppl.tasks import is_users_module, reduce

_BINDER: Any = model(lambda: (yield))
# Cloudpickle's list of the modules to send whole is a global.
_lock = threading.RLock()
# The user's classes that have gone out with an engine. From then on they go by their tokens, since
# cloudpickle would replace the methods of one that came home.
_classes = weakref.WeakValueDictionary[str, type]()
loads = cloudpickle.loads


def dumps(value: Any, known: Mapping[str, type] = _classes) -> bytes:
    with _lock:
        pickler = _Pickler(buffer := io.BytesIO())
        pickler.tokens = {id(kind): token for token, kind in known.items()}
        pickler.dump(value)
    return buffer.getvalue()


class LazyPickle:
    """Any pickler takes it. It is packed only if it leaves the process, and unpacked on demand."""

    def __init__(self, value: Any, content: bytes | None = None) -> None:
        self._value, self._content = value, content

    def open(self) -> Any:
        return self._value if self._content is None else loads(self._content)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyPickle, (None, self._content or dumps(self._value))


class ShippedEngine:
    """An engine, with all the code that it needs."""

    def __init__(self, recipe: EngineRecipe | None, content: bytes | None = None) -> None:
        self._recipe, self._content = recipe, content

    def engine(self) -> Engine:
        """A new one each time, so that calls in several threads share nothing."""
        return (self._recipe or _unpacked(self._content)).engine()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._content is None:
            assert self._recipe is not None
            self._content = _packed(self._recipe)
        return ShippedEngine, (None, self._content)


def _packed(recipe: EngineRecipe) -> bytes:
    inventory, sources = Inventory(recipe.model, recipe.plugins), set()
    for function in inventory.functions.values():
        with contextlib.suppress(NoSourceError):
            code = function.__code__
            sources.add((code.co_filename, read_definition(code, function.__globals__).file_text))
    owners = [v for v in inventory.objects.values() if isinstance(v, type | FunctionType)]
    names = _with_their_imports({owner.__module__ for owner in owners} | inventory.modules)
    classes = [c for c in owners if isinstance(c, type) and is_users_module(c.__module__)]
    whole = _Sources(sorted(sources)), recipe, [(_token_of(kind), kind) for kind in classes]
    # If the user's modules hold what cannot be sent, the worker may still be able to import them.
    with contextlib.suppress(Exception), _by_value(names):
        return dumps(whole, known={})
    try:
        return dumps(whole, known={})
    except Exception as error:
        raise PPLError(
            f"{recipe.model.__name__} cannot be sent to a worker, as its data or a global that it "
            f"uses cannot be pickled: {error}"
        ) from error


@functools.lru_cache(maxsize=4)
def _unpacked(content: bytes) -> EngineRecipe:
    _, recipe, classes = loads(content)
    _classes.update(classes)
    return cast(EngineRecipe, recipe)


def _with_their_imports(names: set[str]) -> list[str]:
    """Those that are the user's."""
    found: list[str] = []
    for name in (pending := sorted(names)):
        if name in sys.modules and name not in (*found, "__main__") and is_users_module(name):
            found.append(name)
            for value in vars(sys.modules[name]).values():
                if isinstance(value, ModuleType):
                    pending.append(value.__name__)
                elif isinstance(value, type | FunctionType):
                    pending.append(value.__module__)
    return found


def _token_of(kind: type) -> str:
    token = next((t for t, known in _classes.items() if known is kind), secrets.token_hex(16))
    _classes[token] = kind
    return token


def _class_of(token: str) -> type:
    return _classes[token]


@contextlib.contextmanager
def _by_value(names: list[str]) -> Iterator[None]:
    with _lock:
        new = set(names) - cloudpickle.list_registry_pickle_by_value()
        modules: list[ModuleType] = [sys.modules[name] for name in new]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


class _Sources:
    def __init__(self, texts: list[tuple[str, str]]) -> None:
        self._texts = texts

    def __reduce__(self) -> tuple[Any, ...]:
        return _remember, (self._texts,)


def _remember(texts: list[tuple[str, str]]) -> None:
    for filename, text in texts:
        remember_source(filename, text)
        linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    tokens: dict[int, str]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and id(value) in self.tokens:
            return _class_of, (self.tokens[id(value)],)
        if isinstance(value, typing.ForwardRef):  # It may hold all the globals of its module.
            return typing.ForwardRef, (value.__forward_arg__,)
        if isinstance(value, BaseException):
            return reduce(value)
        if type(value) is CodeType:  # Cloudpickle drops the file name, which leads to the source.
            return marshal.loads, (marshal.dumps(value),)
        # The wrapper of `@model` is made anew, since ppl may be in another folder there.
        with without_deferred_annotations(value):
            reduced = super().reducer_override(value)
        is_binder = type(value) is FunctionType and value.__code__ is _BINDER.__code__
        if not is_binder or reduced is NotImplemented:
            return reduced
        return _blank_binder, (), value.__wrapped__, None, None, _fill_binder


def _blank_binder() -> FunctionType:
    """Filled in afterwards, as the function may refer to its own wrapper."""
    cells = tuple(CellType() for _ in _BINDER.__closure__)
    return FunctionType(_BINDER.__code__, _BINDER.__globals__, None, None, cells)


def _fill_binder(blank: Any, function: Any) -> None:
    binder: Any = model(function)
    for cell, source in zip(blank.__closure__, binder.__closure__, strict=True):
        cell.cell_contents = source.cell_contents
    functools.update_wrapper(blank, binder)
    blank.__wrapped__ = function
