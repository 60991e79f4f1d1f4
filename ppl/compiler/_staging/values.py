"""The stand-ins for a model's values. Only a `Scalar` and an array's elements exist at run time."""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from ppl.compiler._ir import nodes as ir
from ppl.modeling import Column, DataFrame, ForeignColumn, Grid, Row
from ppl.modeling import Series as DataSeries
from ppl.numerics import ELEMENTS

KINDS: dict[type, type] = {
    **{kind: kind for kind in (bool, int, float)},
    np.bool_: bool,
    np.int64: int,
    np.float64: float,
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
    # The expressions in the source that made this array, if it is the model's own to write to.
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
    """An array. With no `storage` it is data, and `start` and `strides` are in bytes."""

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


class Closure(Marker):
    """A function defined in a `frame` by a `node`, with its `defaults`."""


class Unfinished(Marker):
    """An instance of `kind` inside its `__init__`. Its attributes are variables of its `scope`."""


NONE, TRUE, FALSE, ZERO, ONE = map(Known, (None, True, False, 0, 1))
# As the `labels` of a view: ones that depend on the run, and those of what may be a plain array.
SOME_LABELS, ANY_LABELS = Known("some"), Known("any")
UNBOUND = Struct(Unbound, {})


def struct(kind: Any, /, **fields: Value) -> Struct:
    return Struct(kind, fields)


def sequence(items: Iterable[Value], kind: type = tuple) -> Struct:
    return Struct(kind, dict(enumerate(items)))


def is_a(value: Value, *kinds: Any) -> TypeGuard[Struct]:
    return isinstance(value, Struct) and value.kind in kinds


def is_sequence(value: Value) -> TypeGuard[Struct]:
    return isinstance(value, Struct) and issubclass(value.kind, tuple | list)


def is_number(value: Value) -> bool:
    return isinstance(value, Scalar) or (isinstance(value, Known) and type(value.value) in KINDS)


def is_array(value: Value) -> bool:
    return isinstance(value, View) or (
        isinstance(value, Known) and isinstance(value.value, np.ndarray)
    )


def is_array_of_objects(value: Value) -> bool:
    """Or of strings. It is treated as a list."""
    return isinstance(value, Known) and is_array(value) and value.value.dtype.kind in "OUS"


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
    if value.kind in (Rows, Unfinished):
        return frozenset([literal(value["kind"])])
    return frozenset([str if value.kind is Text else value.kind])


def unknown_labels(are_series: frozenset[bool]) -> Known | None:
    """Of one of several arrays, given whether they are Series."""
    return None if not any(are_series) else SOME_LABELS if all(are_series) else ANY_LABELS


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


def describe(value: Value) -> str:
    return " or ".join(sorted(f"a value of type {kind.__name__}" for kind in types_of(value)))
