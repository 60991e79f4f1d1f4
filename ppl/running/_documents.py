"""Writes a state as part of a save file, and reads it back, by the types of its fields.

The architecture page lists the types, under "Add a sampler".
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ppl.modeling import Choices
from ppl.numerics import Array, Ints
from ppl.particles import Past, Population
from ppl.storage import (
    Codec,
    Present,
    ReadContext,
    Saved,
    Section,
    Size,
    Unsaved,
    narrow,
    read_choices,
    write_choices,
)


class _SavedField(NamedTuple):
    name: str
    key: str
    kind: Any
    saved: Saved


class _Entry(NamedTuple):
    """One entry of a file, with what it takes to read it."""

    section: Section
    key: str
    saved: Saved
    known: ReadContext

    def size(self, size: Size) -> Any:
        if isinstance(size, str):
            return self.known[size]
        return size(self.known) if callable(size) else size

    def shape(self, *default: Size) -> list[Any]:
        return list(map(self.size, self.saved.shape or default))

    def array_shape(self) -> list[Any]:
        return self.shape(*[None] * self.section.get(self.key, np.ndarray).ndim)


def document_of(record: Any, codec: Codec) -> dict[str, Any]:
    document = {}
    for name, key, kind, saved in _fields(record.__class__):
        value = getattr(record, name)
        entry = saved.write(value, codec) if saved.write else _written(value, kind, codec)
        if entry is not None or not saved.is_optional:
            document[key] = entry
    return document


def read_record(kind: Any, section: Section, known: ReadContext, **unsaved: Any) -> Any:
    """Raises `SaveFileError`, or `Misfit` if particles do not fit the engine."""
    values: dict[str, Any] = {}
    # The options come first, so that no field hides one.
    options, *outer = known.maps
    known = ReadContext(options, values, *outer)
    for name, key, own, saved in _fields(kind):
        entry = _Entry(section, key, saved, known)
        values[name] = saved.read(section, key, known) if saved.read else _read(own, entry)
        section.require(key, saved.holds is None or saved.holds(values[name]))
    return kind(**values, **unsaved)


def saved_fields(record: Any) -> Iterator[tuple[Any, _SavedField]]:
    """Each with its owner, in `record` and in the records that it holds."""
    for field in _fields(record.__class__):
        yield record, field
        value = getattr(record, field.name)
        if field.kind not in _FORMATS and not field.saved.write:
            for part in value if type(value) is list else [value]:
                if dataclasses.is_dataclass(part) and not hasattr(part, "document"):
                    yield from saved_fields(part)


@functools.cache
def _fields(record: type) -> list[_SavedField]:
    found, hints = [], typing.get_type_hints(record, include_extras=True)
    for field in dataclasses.fields(record):
        kind, mark = hints[field.name], Saved()
        if typing.get_origin(kind) is typing.Annotated:
            kind, mark = typing.get_args(kind)
        if not isinstance(mark, Unsaved):
            found.append(_SavedField(field.name, mark.key or field.name, kind, mark))
    return found


def _written(value: Any, kind: Any, codec: Codec) -> Any:
    if kind in _FORMATS:
        return _FORMATS[kind][0](value, codec)
    if value is None:
        return None
    if _is_union(kind):
        only, *others = _members(kind)
        return _written(value, type(value) if others else only, codec)
    if typing.get_origin(kind) is list:
        return [_written(item, typing.get_args(kind)[0], codec) for item in value]
    if hasattr(kind, "document"):
        return value.document(codec)
    if dataclasses.is_dataclass(kind):
        return document_of(value, codec)
    raise TypeError(f"a field of type {kind} has no format; give it `Saved(read=, write=)`")


def _read(kind: Any, entry: _Entry) -> Any:
    section, key, _, known = entry
    if kind in _FORMATS:
        return _FORMATS[kind][1](entry)
    if _is_union(kind):
        if types.NoneType in typing.get_args(kind) and not section.has(key):
            return None
        *others, last = _members(kind)
        fitting = (k for k in others if all(f.key in section[key].entries for f in _fields(k)))
        return _read(next(fitting, last), entry)
    if typing.get_origin(kind) is list:
        items = section.get(key, list)
        section.require(key, entry.shape(None)[0] in (None, len(items)), "has another size")
        entries = (_Entry(Section({key: item}, f"`{key}`"), key, Saved(), known) for item in items)
        return [_read(typing.get_args(kind)[0], own) for own in entries]
    if hasattr(kind, "read"):
        return kind.read(section[key], known)
    return read_record(kind, section[key], known)


def _is_union(kind: Any) -> bool:
    return typing.get_origin(kind) in (types.UnionType, typing.Union)


def _members(union: Any) -> list[Any]:
    return [kind for kind in typing.get_args(union) if kind is not types.NoneType]


def _read_int(entry: _Entry) -> int:
    least, most = entry.size(entry.saved.least), entry.size(entry.saved.most)
    return entry.section.count(entry.key, 2**63 - 1 if most is None else most, least)


def _read_ints(entry: _Entry) -> Ints:
    most = entry.size(entry.saved.most)
    below = None if most is None else most + 1
    return entry.section.ints(entry.key, *entry.array_shape(), below=below)


def _read_population(entry: _Entry) -> Population:
    section, known, (size,) = entry.section[entry.key], entry.known, entry.shape("particles")
    has_history, codec = known["history"], known["codec"]
    # A small file must not declare a replay without end.
    most_steps = known["steps"] + 1
    saved = (
        Past.read(section, size, most_steps, codec) if has_history else Present.read(section, size)
    )
    return known["engine"].load(saved, known["key"], codec)  # type: ignore[no-any-return]


def _read_generator(entry: _Entry) -> np.random.Generator:
    generator = np.random.Generator(np.random.PCG64(0))
    generator.bit_generator.state = entry.section[entry.key].entries
    return generator


def _read_table(entry: _Entry) -> dict[str, float]:
    table = entry.section[entry.key]
    return {key: table.get(key, float) for key in table.entries}


# For each type, how to write a value and how to read one.
_FORMATS: dict[Any, tuple[Callable[[Any, Codec], Any], Callable[[_Entry], Any]]] = {
    bool: (lambda x, _: bool(x), lambda s: s.section.get(s.key, bool)),
    int: (lambda x, _: int(x), _read_int),
    float: (lambda x, _: float(x), lambda s: float(s.section.get(s.key, float))),
    str: (lambda x, _: x, lambda s: s.section.get(s.key, str)),
    Array: (lambda x, _: x, lambda s: s.section.floats(s.key, *s.array_shape())),
    Ints: (lambda x, _: narrow(x) if x.min(initial=0) == 0 else x, _read_ints),
    list[float]: (
        lambda x, _: np.array(x, float),
        lambda s: s.section.floats(s.key, *s.shape(None)).tolist(),
    ),
    set[str]: (lambda x, _: sorted(x), lambda s: set(s.section.texts(s.key))),
    dict[str, float]: (lambda x, _: x, _read_table),
    Choices: (
        write_choices,
        lambda s: read_choices(s.section, s.key, s.shape("particles")[0], s.known["codec"]),
    ),
    Population: (lambda x, codec: x.snapshot().portable(codec).document(codec), _read_population),
    np.random.Generator: (lambda x, _: x.bit_generator.state, _read_generator),
}
