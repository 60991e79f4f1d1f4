"""The stand-ins for a model's values. Only a `Scalar` and an array's elements exist at run time."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from types import GeneratorType, MethodType
from typing import Any, TypeGuard

import numpy as np

from ppl.compiler._ir import nodes as ir
from ppl.modeling import Column, DataFrame, ForeignColumn, Grid, Row
from ppl.modeling import Series as DataSeries
from ppl.numerics import ELEMENTS


class Handle:
    """The type of a `Scalar` that refers to an object in the heap."""


class ZeroAxes(np.float64):
    """The type of a `Scalar` that is an array with no axes in Python."""


KINDS: dict[type, type] = {
    **{kind: kind for kind in (bool, int, float)},
    np.bool_: bool,
    np.int64: int,
    np.float64: float,
    Handle: int,
    ZeroAxes: float,
}
KINDS |= {element: KINDS[kind] for kind, element in ELEMENTS.items()}
ARRAYS = {np.ndarray, Column, ForeignColumn, DataSeries, Grid}
NUMPY_TYPES: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64}
PLAIN = {bool, int, float, str, type(None)}


@dataclass(frozen=True, eq=False, slots=True)
class Known:
    """A value that is known before the run. With no `entry` it is a literal."""

    value: Any
    entry: int | None = None
    # The expressions in the source that made it, if it is the model's own to change.
    origins: frozenset[Hashable] = frozenset()

    @property
    def identity(self) -> object:
        """Equal for values that are the same whatever the data."""
        if self.entry is not None:
            return self.entry
        kind = type(self.value)
        return kind, repr(self.value) if kind in PLAIN else id(self.value)


@dataclass(frozen=True, eq=False, slots=True)
class Scalar:
    var: ir.Var
    # The types that it may have in Python, which differ in what they raise, and in `True + True`.
    types: frozenset[type]
    # If it may be an integer or a float: the largest size that it can have as an integer.
    largest: float = math.inf


@dataclass(frozen=True, eq=False, slots=True)
class View:
    """An array. With no `storage` it is data, and `start` and `strides` are in bytes.

    In a program with a heap, `storage` is a handle.
    """

    kind: type
    storage: ir.Var | None
    start: "Value"
    shape: tuple["Value", ...]
    strides: tuple["Value", ...]
    origins: frozenset[Hashable] = frozenset()
    # If it comes from a Series of the data, it is no plain array in Python: see `series.py`.
    labels: Known | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Struct:
    """An object with fixed parts: a tuple, a list, a dict, an instance, a request, a range."""

    kind: Any
    fields: dict[Any, "Value"]
    # As for `Known`. For a `Ref` or a `Boxed`, the tags that its object may have.
    origins: frozenset[Any] = frozenset()

    def __getitem__(self, key: Any) -> "Value":
        return self.fields[key]

    @property
    def items(self) -> list["Value"]:
        return list(self.fields.values())


@dataclass(frozen=True, eq=False, slots=True)
class OneOf:
    """One of several values that have no common stand-in, such as None or a number."""

    position: Scalar
    options: tuple["Value", ...]


Value = Known | Scalar | View | Struct | OneOf


class Marker:
    """The base of the kinds of `Struct` that stand for no class of their own."""


class Unbound(Marker):
    """A name with no value."""


class Unusable(Marker):
    """A value that cannot be compiled, and may never be used. Its field is the `reason`."""


class Rows(Marker):
    """The `count` items from `start` on of a known list of `items`; `kind` is list or tuple."""


class Series(Marker):
    """Or a DataFrame, of pandas: its `values`, which are an array, and its known `index`."""


class Text(Marker):
    """An f-string: a `template`, and then an integer for each of its fields."""


class ItemIterator(Marker):
    """Over its `items`, none of which has been taken."""


class Generated(Marker):
    """A generator expression: its `node`, its `frame`, and the `items` of its first loop."""


class DictView(Marker):
    """What the `method` keys, values or items of a `table` gives."""


class Indexer(Marker):
    """The `loc` or the like of a `table` of pandas, by its `name`."""


class Closure(Marker):
    """A function defined by a `node`, with its `defaults`.

    It has its `frame`, or else the real `function` around it and the values that it has `captured`.
    """


class Held(Marker):
    """An object that changes. What it holds now is a `Struct`, in `stage.env` under its `key`."""


class Ref(Marker):
    """A container or an instance in the heap, by its `handle`."""


class Boxed(Marker):
    """A `Struct` that may hold its like, as a tree does. It lies in the heap until it is opened."""


class Opaque(Marker):
    """An object that Python keeps, by its `number`."""


class Deferred(Marker):
    """A result that has no compiled form: a `serial` number, and the `call` and its arguments."""


ITERATORS = (enumerate, zip, reversed, itertools.cycle, ItemIterator)
NONE, TRUE, FALSE, ZERO, ONE = map(Known, (None, True, False, 0, 1))
# As the `labels` of a view: ones that depend on the run, and those of what may be a plain array.
SOME_LABELS, ANY_LABELS = Known("some"), Known("any")
UNBOUND = Struct(Unbound, {})
# What a refused statement would have given, where the translation goes on to list all refusals.
POISON = Struct(Unusable, {"reason": Known("")})


def struct(kind: Any, /, **fields: Value) -> Struct:
    return Struct(kind, fields)


def typed(marker: type, kind: type, apart: Hashable = None, /, **fields: Value) -> Struct:
    """For an object of the class `kind`. By its last key, only like ones are ever merged."""
    return Struct(marker, {**fields, "kind": Known(kind), (kind, apart): NONE})


def handle(var: ir.Var) -> Scalar:
    return Scalar(var, frozenset([Handle]))


def sequence(items: Iterable[Value], kind: type = tuple) -> Struct:
    return Struct(kind, dict(enumerate(items)))


def outline(record: Struct) -> tuple[Hashable, ...]:
    """What two must have in common to be stored alike."""
    if record.kind is Boxed:
        found: tuple[Hashable, ...] = list(record.fields)[-1][1]
        return found
    is_marker = issubclass(record.kind, Marker | MethodType)
    known = (v for v in record.items if is_marker and isinstance(v, Known) and not is_number(v))
    return record.kind, tuple(record.fields), *(part.identity for part in known)


def origins_of(value: Value) -> frozenset[Hashable]:
    return (
        frozenset()
        if isinstance(value, Scalar | OneOf) or is_a(value, Ref, Boxed)
        else value.origins
    )


def is_poisoned(value: Value) -> bool:
    return any(is_a(part, Unusable) and part["reason"] is POISON["reason"] for part in parts(value))


def is_pythons(value: Value) -> bool:
    """Whether it is known to Python alone."""
    return is_a(value, Opaque, Deferred)


def is_a(value: Value, *kinds: Any) -> TypeGuard[Struct]:
    return isinstance(value, Struct) and value.kind in kinds


def is_ref_to(value: Value, *kinds: type) -> TypeGuard[Struct]:
    """Whether it is in the heap, and of one of exactly these classes."""
    return is_a(value, Ref) and type_of(value) in kinds


def is_generator(value: Value) -> TypeGuard[Struct]:
    return is_a(value, Generated, GeneratorType)


def is_sequence(value: Value) -> TypeGuard[Struct]:
    return isinstance(value, Struct) and issubclass(value.kind, tuple | list)


def is_number(value: Value) -> bool:
    return isinstance(value, Scalar) or (isinstance(value, Known) and type(value.value) in KINDS)


def is_array(value: Value) -> bool:
    return isinstance(value, View) or (
        isinstance(value, Known) and isinstance(value.value, np.ndarray)
    )


def is_array_of_objects(value: Value) -> bool:
    """Or of strings, dates or records. It is treated as a list."""
    return isinstance(value, Known) and is_array(value) and value.value.dtype.kind in "OUSMmV"


def is_literal(value: Value, *options: Any) -> TypeGuard[Known]:
    """Whether it is the same for any data, and one of the numbers in `options`, if given."""
    if not isinstance(value, Known) or value.entry is not None:
        return False
    return not options or (is_number(value) and value.value in options)


def is_none(value: Value) -> bool:
    return isinstance(value, Known) and value.value is None


def types_of(value: Value) -> frozenset[type]:
    """What `type(value)` may be in Python."""
    match value:
        case Scalar():
            return value.types
        case Known():
            kind = type(value.value)  # These pass for pandas' classes.
            return frozenset(
                [kind if kind in (DataSeries, DataFrame, Row) else value.value.__class__]
            )
        case View():
            return frozenset([np.ndarray])
        case OneOf():
            return frozenset().union(*map(types_of, value.options))
    if value.kind in (Rows, Held, Ref, Boxed, Opaque, Deferred):
        return frozenset([literal(value["kind"])])
    return frozenset([str if value.kind is Text else value.kind])


def unknown_labels(are_series: frozenset[bool]) -> Known | None:
    """Of one of several arrays, given whether they are Series."""
    return None if not any(are_series) else SOME_LABELS if all(are_series) else ANY_LABELS


def type_of(value: Value) -> Any:
    """Of what is no `OneOf`. For a number it is one of those that it may have."""
    return next(iter(types_of(value)))


def widest(types: Iterable[type]) -> type:
    return max((KINDS[kind] for kind in types), key=(bool, int, float).index)


def is_mixed(types: Iterable[type]) -> bool:
    """Whether a number of these types may be an integer, though it is held as a float."""
    return {int, float} <= {KINDS[kind] for kind in types}


def kind_of(operand: Value) -> type:
    """Bool, int or float: of a number, or of the elements of a view."""
    return operand.kind if isinstance(operand, View) else widest(types_of(operand))


def shape_of(operand: Value) -> tuple[Value, ...]:
    """Of a number or a view."""
    return operand.shape if isinstance(operand, View) else ()


def options_of(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, OneOf) else (value,)


def literal(value: Value) -> Any:
    assert isinstance(value, Known), value
    return value.value


def parts(value: Value) -> Iterator[Value]:
    """`value`, and all that it holds."""
    yield value
    if isinstance(value, Struct | OneOf):
        for part in value.items if isinstance(value, Struct) else value.options:
            yield from parts(part)


def constant_key(value: Value) -> Hashable:
    """Equal for two stand-ins of one value; None if that may change."""
    if isinstance(value, Known):
        return None if value.origins else ("known", value.identity)
    if isinstance(value, Scalar):
        return value.var, value.types
    if isinstance(value, OneOf) and None not in map(constant_key, value.options):
        return value.position.var
    return (
        value["number"].var if is_a(value, Opaque) and isinstance(value["number"], Scalar) else None
    )


def replaced(value: Value, old: Value, new: Value) -> Value:
    if value is old or not isinstance(value, Struct):
        return new if value is old else value
    fields = {key: replaced(part, old, new) for key, part in value.fields.items()}
    return value if fields == value.fields else Struct(value.kind, fields, value.origins)


def describe(value: Value) -> str:
    return " or ".join(sorted(f"a value of type {kind.__name__}" for kind in types_of(value)))
