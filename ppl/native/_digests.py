"""Digests of all that a kernel's machine code may contain, as keys for the cache."""

import functools
import hashlib
import importlib.util
import pkgutil
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

_INTRINSICS = "ppl.native._intrinsics"


class Compiled:
    """A function and its options; see `kernel`."""

    symbol: Any

    def __init__(
        self, function: Callable[..., Any], inline: bool, is_linked: bool, releases_gil: bool
    ) -> None:
        self.function, self.inline = function, inline
        self.is_linked, self.releases_gil = is_linked, releases_gil
        self.__name__, self.__doc__ = function.__name__, function.__doc__


def files_digest(*modules: str) -> str:
    """Call it at import: after an upgrade, old code must not be filed under the new sources."""
    specs: list[Any] = [importlib.util.find_spec(module) for module in sorted(modules)]
    return hashlib.sha256(b"".join(spec.loader.get_data(spec.origin) for spec in specs)).hexdigest()


def package_digest(package: str) -> str:
    modules = pkgutil.iter_modules(sys.modules[package].__path__, f"{package}.")
    return files_digest(*(module.name for module in modules))


def digest_of(value: Any) -> str:
    """Of a function, it covers the code that is running, and all that this refers to."""
    if isinstance(value, Compiled):
        return f"{digest_of(value.function)} {value.inline} {value.is_linked} {value.releases_gil}"
    if isinstance(value, FunctionType):
        return _function_digest(value)
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, type) and issubclass(value, tuple):
        return digest_of(tuple(getattr(value, "__annotations__", {}).items()))
    if isinstance(value, tuple) or typing.get_origin(value) is tuple:
        parts = value if isinstance(value, tuple) else typing.get_args(value)
        return f"({', '.join(map(digest_of, parts))})"
    if " at 0x" in (text := repr(value)):  # It would differ in each process.
        raise TypeError(f"a kernel cannot refer to {text}")
    return text


def linked_by(values: Iterable[Any]) -> list[Compiled]:
    """The kernels that must be loaded before code that calls these."""
    return list(dict.fromkeys(linked for value in values for linked in _linked_by(value)))


def linked_within(function: Any) -> list[Compiled]:
    return linked_by(_referred_to(function))


def _linked_by(value: Any) -> list[Compiled]:
    if isinstance(value, Compiled):
        return [value] if value.is_linked else _cached_links(value.function)
    return _cached_links(value) if isinstance(value, FunctionType) else []


_cached_links = functools.cache(linked_within)


def closure_of(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


@functools.cache
def _function_digest(function: FunctionType) -> str:
    if function.__module__ == _INTRINSICS:  # Their files are part of every key.
        return function.__name__
    code = function.__code__
    own = code.co_code, code.co_consts, code.co_names, function.__name__
    others = *function.__annotations__.values(), *_referred_to(function)
    return hashlib.sha256(f"{digest_of((*own, *others))}".encode()).hexdigest()


def _referred_to(function: FunctionType) -> Iterator[Any]:
    """Its globals, and what it may read from those that are modules of this package."""
    if function.__module__ == _INTRINSICS:
        return
    yield from closure_of(function).values()
    names, namespaces = function.__code__.co_names, [function.__globals__]
    for namespace in namespaces:
        for value in (namespace[name] for name in names if name in namespace):
            if not isinstance(value, ModuleType):
                # As `math.lgamma` in `lgamma`, an attribute may have the function's own name.
                yield from () if getattr(value, "function", value) is function else (value,)
            elif value.__name__.startswith("ppl.") and len(namespaces) <= len(names):
                namespaces.append(vars(value))
