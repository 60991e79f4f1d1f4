"""Digests that tell one model and its data from another, in any process and any release."""

import ast
import collections
import datetime
import enum
import functools
import hashlib
import math
import numbers
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from ppl.accumulators import Accumulator, LogLikelihood
from ppl.distributions import Distribution
from ppl.errors import SaveFileError
from ppl.modeling import Model
from ppl.modeling._data import is_users_class
from ppl.modeling._frozen import attributes_of
from ppl.modeling._handlers import Prefix
from ppl.modeling._inventory import Inventory
from ppl.modeling._tables import Table, is_pandas
from ppl.storage._section import Section
from ppl.syntax import NoSourceError, read_definition

# What a syntax tree says that changes nothing in a run, or that varies with Python's version.
_IDLE_FIELDS = {"annotation", "returns", "decorator_list", "ctx", "kind", "type_comment", "simple"}
_DEEPEST = 50


def identity_of(model: Model[Any], inventory: Inventory) -> dict[str, Any]:
    data = {f"the argument `{name}`": value for name, value in inventory.arguments.items()}
    data["the conditioned or fixed values, or the prefix"] = [
        h.prefix if isinstance(h, Prefix) else (h.observed, h.given._values)
        for h in model._handlers
    ]
    return {
        "name": model.__name__,
        "code": {label: _digest_of_code(f) for label, f in inventory.functions.items()},
        "data": {label: digest(value) for label, value in (data | inventory.constants).items()},
    }


def require_same(saved: Section, own: dict[str, Any]) -> None:
    """Entries that only one side has follow from a difference in those that both have."""
    code, data = saved["code"], saved["data"]
    for label in filter(code.has, code.entries):
        if own["code"].get(label) not in (None, code.get(label, str)):
            name = saved.get("name", str)
            raise SaveFileError(
                f"the file was saved from another model, {name}, and not from {own['name']}"
                if name != own["name"]
                else f"the file was saved from another model: the code of {label} has changed"
            )
    for label in data.entries:
        if own["data"].get(label) not in (None, data.get(label, str)):
            raise SaveFileError(
                f"the file was saved with other data: there is a difference in {label}. To add "
                "data to a saved run, use a Stream"
            )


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
    """Comments, layout, docstrings and annotations do not count. None if there is no source."""
    try:
        node = read_definition(function.__code__, function.__globals__).node
    except NoSourceError:
        return None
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
    if value is None or isinstance(value, numbers.Number | bytes | range | slice):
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
    if isinstance(value, list | tuple | collections.deque):
        return value
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if isinstance(value, np.ndarray):
        return value.shape, *value.flat
    if isinstance(value, Table) or is_pandas(value, "DataFrame"):
        return [(name, np.asarray(value[name])) for name in value]
    if is_pandas(value, "Series"):
        return [np.asarray(value)]
    if isinstance(value, MethodType):
        return value.__self__, value.__name__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, Model):
        return value.__name__, value._args, value._kwargs
    if callable(value) and hasattr(value, "__name__"):
        return [value.__name__]
    kind, module = value.__class__, str(value.__class__.__module__)
    if is_users_class(kind) or kind is SimpleNamespace:
        return kind.__name__, sorted(attributes_of(value).items())
    if isinstance(value, Distribution):
        return kind.__name__, getattr(value, "_parameters", ())
    if hasattr(kind, "_definition"):
        return kind.__name__, value._definition()
    if module.startswith("scipy.sparse"):
        (table := value.tocoo(copy=True)).sum_duplicates()
        return table.shape, np.array(table.coords, np.int64), table.data
    if module.startswith("scipy.stats") and hasattr(value, "kwds"):
        return value.dist.name, value.args, value.kwds
    return [kind.__name__]
