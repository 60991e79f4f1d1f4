"""Digests of values and of code. They are part of the file format, and must never change."""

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

from ppl.distributions import Distribution
from ppl.modeling import (
    PLAIN,
    DataFrame,
    Frozen,
    Model,
    Series,
    Table,
    fields_of,
    is_pandas,
    is_pandas_vector,
    source_of,
)
from ppl.syntax import NoSourceError, read_definition
from ppl.tasks import is_users

# What a syntax tree says that changes nothing in a run, or that varies with Python's version.
_IDLE_FIELDS = {"annotation", "returns", "decorator_list", "ctx", "kind", "type_comment", "simple"}
_DEEPEST = 50
# To find a function in its source takes longer than all else in a small load. It is by function,
# since equal code objects may have other defaults.
_code_digests = weakref.WeakKeyDictionary[FunctionType, tuple[CodeType, list[str]]]()


def digest(value: Any) -> str:
    hasher = hashlib.sha256()
    _absorb(hasher, value, ())
    return hasher.hexdigest()[:32]


def digest_of_labels(value: Any) -> str | None:
    """Of what `digest` leaves out of the pandas data in a model's argument. None if it has none."""
    found: list[Any] = []
    pending, seen, indexes = [value], dict[int, Any](), dict[int, str]()
    for part in pending:
        if type(part) is Series:
            dtype = part._dtype
            is_opaque = getattr(dtype, "name", "").startswith(("period", "interval"))
            cells = getattr(dtype, "categories", part.values if is_opaque else ())
            found.append((part.name, _words(cells), getattr(dtype, "ordered", None)))
            if id(part._labels) not in indexes:
                indexes[id(part._labels)] = _of_index(part._labels.index)
            found.append(indexes[id(part._labels)])
        if (index := source_of(part)) is not part and is_pandas_vector(index):
            found.append((getattr(index, "name", None), _words(getattr(index, "categories", ()))))
        if type(part) is DataFrame:
            pending += [part[name] for name in part]
        elif id(part) not in seen and _may_hold_tables(part):
            seen[id(part)] = part
            pending += (own for own in _parts(part) if type(own) not in PLAIN)
    return digest(found) if found else None


def _may_hold_tables(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.dtype.hasobject)
    return isinstance(value, Frozen | tuple | dict | MethodType | Model) and not isinstance(
        value, Table
    )


def _of_index(index: Any) -> str:
    """It does not depend on the unit of time or the type of string that pandas picks."""
    if hasattr(index, "as_unit"):
        labels: Any = np.asarray(index.as_unit("us").asi8), str(getattr(index, "tz", None))
    else:
        labels = np.asarray(index, float) if index.dtype.kind in "iuf" else _words(index), ""
    return digest((list(index.names), labels))


def _words(labels: Any) -> list[Any]:
    return [str(own) if type(own).__module__.startswith("pandas") else own for own in labels]


def digest_of_code(function: FunctionType, with_decorators: bool = False) -> str | None:
    """None if there is no source. The decorators are those of the functions inside it."""
    code, known = function.__code__, _code_digests.get(function)
    if known is None or known[0] is not code:
        try:
            node = read_definition(code, function.__globals__).node
        except NoSourceError:
            return None
        idle = _IDLE_FIELDS, _IDLE_FIELDS - {"decorator_list"}
        known = _code_digests[function] = code, [_digest_of_tree(node, own) for own in idle]
    return known[1][with_decorators]


def _digest_of_tree(node: ast.FunctionDef, idle_fields: set[str]) -> str:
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
                if field not in idle_fields and part is not None and part != []:
                    pending += [")", *(part[::-1] if isinstance(part, list) else [part]), field]
        else:
            words.append(str(item))
    return digest(" ".join(words))


def _absorb(hasher: Any, value: Any, outer: tuple[int, ...]) -> None:
    if not is_pandas_vector(source := source_of(value)):  # An Index counts as its array.
        value = source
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
        blank = blank_of(value)
        pairs = (pair for pair in value.items() if digest(pair[1]) != blank)
        return blank or value.default_factory, *pairs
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


def blank_of(table: collections.defaultdict[Any, Any]) -> str | None:
    """The digest of a new item, if a built-in type or a function that reads no name makes it."""
    factory: Any = table.default_factory
    code = getattr(factory, "__code__", None)
    is_plain = code and not (code.co_names or code.co_freevars or code.co_argcount)
    is_constant = is_plain or factory in (int, float, bool, str, list, dict, set)
    return digest(factory()) if is_constant else None
