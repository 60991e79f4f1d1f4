"""Digests that tell one model and its data from another, in any process and any release."""

import argparse
import array
import ast
import collections
import contextlib
import datetime
import enum
import functools
import hashlib
import math
import numbers
import weakref
from types import CodeType, FunctionType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from ppl.accumulators import Accumulator, LogLikelihood
from ppl.distributions import Distribution
from ppl.errors import SaveFileError
from ppl.modeling import (
    Inventory,
    Model,
    Prefix,
    Table,
    attributes_of,
    fields_of,
    is_pandas,
    source_of,
)
from ppl.storage._section import Section
from ppl.syntax import NoSourceError, read_definition
from ppl.tasks import is_users

# What a syntax tree says that changes nothing in a run, or that varies with Python's version.
_IDLE_FIELDS = {"annotation", "returns", "decorator_list", "ctx", "kind", "type_comment", "simple"}
_DEEPEST = 50
# To find a function in its source takes longer than all else in a small load. It is by function,
# since equal code objects may have other defaults.
_code_digests = weakref.WeakKeyDictionary[FunctionType, tuple[CodeType, str]]()


def identity_of(model: Model[Any], inventory: Inventory) -> dict[str, Any]:
    given = [
        h.prefix if isinstance(h, Prefix) else (h.observed, h.given._values)
        for h in model._handlers
    ]
    return {
        "name": model.__name__,
        "code": {label: _digest_of_code(f) for label, f in inventory.functions.items()},
        "arguments": {name: digest(value) for name, value in inventory.arguments.items()},
        "given": digest(given),
    }


def constants_of(inventory: Inventory) -> dict[str, str]:
    return {label: digest(value) for label, value in inventory.constants.items()}


def changed_constant(theirs: dict[str, Any], own: dict[str, str]) -> str | None:
    owner, _, name = (_first_difference(theirs, own) or "").rpartition(":")
    return f"`{name}` in {owner}" if name else None


def require_same(saved: Section, own: dict[str, Any], constants: dict[str, str]) -> None:
    if label := _first_difference(saved["code"].entries, own["code"]):
        name = saved.get("name", str)
        raise SaveFileError(
            f"the file was saved from another model, {name}, and not from {own['name']}"
            if name != own["name"]
            else f"the file was saved from another model: the code of {label} has changed"
        )
    if label := _first_difference(saved["arguments"].entries, own["arguments"]):
        what = f"the argument `{label}`. To add data to a saved run, use a Stream"
    elif saved.get("given", str) != own["given"]:
        what = "the conditioned or fixed values, or the prefix"
    elif not (what := changed_constant(saved["constants"].entries, constants) or ""):
        return
    raise SaveFileError(f"the file was saved with other data: there is a difference in {what}")


def _first_difference(theirs: dict[str, Any], own: dict[str, Any]) -> str | None:
    """Entries that only one side has follow from a difference in those that both have."""
    pairs = ((label, value, own.get(label)) for label, value in theirs.items())
    return next((label for label, a, b in pairs if a is not None and b and str(a) != b), None)


def plugin_identities(plugins: list[Accumulator]) -> list[dict[str, Any]]:
    """The settings count for the one that sets the weights."""
    return [
        {
            "name": plugin.name,
            "class": type(plugin).__name__,
            "settings": digest(attributes_of(plugin))
            if isinstance(plugin, LogLikelihood)
            else None,
        }
        for plugin in plugins
    ]


def require_same_plugins(saved: list[Section], own: list[dict[str, Any]]) -> None:
    theirs, mine = [part.get("class", str) for part in saved], [entry["class"] for entry in own]
    if theirs != mine:
        raise SaveFileError(
            f"the run had the accumulators {theirs}, and was given {mine}; pass the same ones, as "
            "in load(path, model, accumulators=[...])"
        )
    for part, entry in zip(saved, own, strict=True):
        if part.optional("settings", part.get, str) != entry["settings"]:
            raise SaveFileError(f"the run's accumulator {entry['class']} had other settings")


def digest(value: Any) -> str:
    hasher = hashlib.sha256()
    _absorb(hasher, value, ())
    return hasher.hexdigest()[:32]


def _digest_of_code(function: FunctionType) -> str | None:
    """None if there is no source."""
    code, known = function.__code__, _code_digests.get(function)
    if known is None or known[0] is not code:
        try:
            node = read_definition(code, function.__globals__).node
        except NoSourceError:
            return None
        known = _code_digests[function] = code, _digest_of_tree(node)
    return known[1]


def _digest_of_tree(node: ast.FunctionDef) -> str:
    """Comments, layout, docstrings and annotations do not count."""
    words, pending = [], list[Any]([*reversed(node.body), node.args])
    while pending:
        item = pending.pop()
        if isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant):
            continue
        if isinstance(item, ast.Constant):
            # Python 3.12 adds empty strings to some f-strings.
            words += [ascii(item.value)] * (item.value != "")
        elif isinstance(item, ast.AST):
            words.append(type(item).__name__)
            for field, part in sorted(ast.iter_fields(item), reverse=True):
                if field not in _IDLE_FIELDS and part is not None and part != []:
                    pending += [")", *(part[::-1] if isinstance(part, list) else [part]), field]
        else:
            words.append(str(item))
    return digest(" ".join(words))


def _absorb(hasher: Any, value: Any, outer: tuple[int, ...]) -> None:
    value = source_of(value)
    if isinstance(value, list | tuple) and value and set(map(type, value)) <= {int, float}:
        value = np.array(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        if value.dtype.kind == "f":  # A NaN may have any sign, by how it was made.
            value = np.where(np.isnan(value), math.nan, value)
        value = np.ascontiguousarray(value, value.dtype.newbyteorder("<"))
        hasher.update(f"{value.dtype.str}{value.shape}".encode())
        hasher.update(value.reshape(-1).view(np.uint8).data)
        return
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if isinstance(value, enum.Enum) and is_users(type(value)):
        _absorb(hasher, (value.name, value.value), outer)
    elif value is None or isinstance(value, numbers.Number | bytes | range | slice):
        hasher.update(f"{value!r};".encode())
    elif isinstance(value, str | datetime.date | datetime.timedelta | enum.Enum | np.generic):
        hasher.update(f"{str(value)!a};".encode())
    elif id(value) not in outer and len(outer) < _DEEPEST:
        hasher.update(b"(")
        for part in _parts(value):
            _absorb(hasher, part, (*outer, id(value)))
        hasher.update(b")")


def _parts(value: Any) -> Any:
    """Of a library's object that is not listed here, only the name of its class counts."""
    if isinstance(value, list | tuple | collections.deque | collections.UserList):
        return value
    if isinstance(value, array.array | bytearray | memoryview):
        return [np.asarray(value)]
    if isinstance(value, collections.defaultdict):  # To read it is to add to it.
        factory = value.default_factory
        blank = factory and digest(factory()) if _is_constant(factory) else None
        return blank or factory, *(pair for pair in value.items() if digest(pair[1]) != blank)
    if isinstance(value, dict | MappingProxyType | collections.UserDict | collections.ChainMap):
        return [part for pair in value.items() for part in pair]
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if isinstance(value, np.ndarray):
        return value.shape, *value.flat
    if isinstance(value, Table):
        return [(name, np.asarray(value[name])) for name in value]
    if is_pandas(value, "DataFrame"):
        return list(value.items())
    if is_pandas(value, "Series"):
        return np.asarray(value), np.asarray(value.index)
    if isinstance(value, MethodType):
        return value.__self__, value.__name__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, Model):
        return value.__name__, value._args, value._kwargs
    if callable(value) and hasattr(value, "__name__"):
        return [value.__name__]
    kind, module = value.__class__, str(value.__class__.__module__)
    if is_users(kind) or kind in (SimpleNamespace, argparse.Namespace):
        return kind.__name__, sorted(fields_of(value).items())
    if hasattr(kind, "_definition"):
        return kind.__name__, value._definition()
    if isinstance(value, Distribution):
        return kind.__name__, getattr(value, "_parameters", ())
    if module.startswith("scipy.sparse"):
        (table := value.tocoo(copy=True)).sum_duplicates()
        return table.shape, np.array(table.coords, np.int64), table.data
    if module.startswith("scipy.stats") and hasattr(value, "kwds"):
        return value.dist.name, value.args, value.kwds
    # One that is larger may be on disk. One on a GPU refuses.
    with contextlib.suppress(Exception):
        if hasattr(kind, "__array__") and getattr(value, "nbytes", 0) <= 2**30:
            return [np.asarray(value)]
    return [kind.__name__]


def _is_constant(factory: Any) -> bool:
    """Whether it is a built-in type, or a function that reads no name."""
    code = getattr(factory, "__code__", None)
    is_plain = code and not (code.co_names or code.co_freevars or code.co_argcount)
    return bool(is_plain) or factory in (int, float, bool, str, list, dict, set)
