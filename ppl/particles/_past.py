"""The draws along the surviving paths. They are all that it takes to make the particles again."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ppl.accumulators._chain import Link
from ppl.accumulators._names import Name, format_name
from ppl.numerics import Array
from ppl.particles._paths import Column, Slots, joined
from ppl.storage._section import Section, narrow
from ppl.storage._values import Codec, group, groups_in, leaf, values_of


class Generation(NamedTuple):
    """Steps in which no line splits. Its particles are numbered by their lanes."""

    steps: int
    size: int
    # The lane of each one's parent in the generation before; None in the first.
    parents: Slots | None
    # A draw that is not a Python number or an array is held as an object.
    draws: dict[Name, Column]


class Entries(NamedTuple):
    """Draws of one base in one generation, end to end. Each name has `indices` and a count."""

    generation: int
    base: str
    indices: Any
    counts: Any
    column: Column


class Genealogy(NamedTuple):
    generations: list[Generation]
    # Of each particle, to check it by.
    log_joint: Array
    # On tasks, the total that each step's correction is a difference of, for its last digits.
    log_correction: Array | None = None

    @classmethod
    def of_traces(cls, traces: Sequence[Link], steps: int, *totals: Array) -> Self:
        """Walks back along all traces at once, and joins the lanes that meet."""
        generations, frontier, end = [], list(traces), steps
        found: defaultdict[Name, list[tuple[int, Any]]] = defaultdict(list)
        for step in reversed(range(steps)):
            for lane, link in enumerate(frontier):
                while link is not None and (link[4] is None or link[4] >= step):
                    if link[4] is not None:
                        found[link[1]].append((lane, link[2]))
                    link = link[0]
                frontier[lane] = link
            distinct = {id(link): link for link in frontier}
            if step and len(distinct) == len(frontier):
                continue
            lanes = dict(zip(distinct, itertools.count()))
            parents = np.array([lanes[id(link)] for link in frontier]) if step else None
            draws = {name: _column(pairs) for name, pairs in reversed(found.items())}
            generations.append(Generation(end - step, len(frontier), parents, draws))
            frontier, end, found = list(distinct.values()), step, defaultdict(list)
        return cls(generations[::-1] or [Generation(0, len(traces), None, {})], *totals)

    def document(self, codec: Codec, entries: Iterable[Entries] | None = None) -> dict[str, Any]:
        """`entries` stand in for the draws of the generations."""
        tables: defaultdict[Any, list[Entries]] = defaultdict(list)
        for part in self._entries() if entries is None else entries:
            tables[part.base, len(part.indices[0]), _form(part.column)].append(part)
        steps, sizes, parents, _ = zip(*self.generations, strict=True)
        return {
            "steps": narrow(steps),
            "sizes": narrow(sizes),
            "parents": narrow(np.concatenate([[], *parents[1:]])),
            "sites": [_table(parts, np.array(sizes), codec) for parts in tables.values()],
            "log_joint": self.log_joint,
            "log_correction": self.log_correction,
        }

    def _entries(self) -> Iterator[Entries]:
        for number, generation in enumerate(self.generations):
            for name, column in generation.draws.items():
                base, *index = (name,) if isinstance(name, str) else name
                yield Entries(number, str(base), [index], [len(column.slots)], column)

    @classmethod
    def read(cls, section: Section, size: int, most_steps: int, codec: Codec) -> Self:
        sizes = section.ints("sizes", None, below=size + 1)
        steps = section.ints("steps", len(sizes), below=most_steps + 1)
        section.require("sizes", len(sizes) and sizes.min() > 0 and sizes[-1] == size)
        section.require("steps", sum(steps.tolist()) <= most_steps, "declares an absurd size")
        section.array("parents", "iu", int(sizes[1:].sum()))
        every_parent = section.ints("parents", None, below=sizes[:-1].repeat(sizes[1:]))
        parents = [None, *np.split(every_parent, sizes[1:].cumsum())[:-1]]
        generations = [
            Generation(*parts, {})
            for parts in zip(steps.tolist(), sizes.tolist(), parents, strict=True)
        ]
        for table in section.sections("sites"):
            _read_table(table, generations, sizes, codec)
        corrections = section.optional("log_correction", section.floats, size)
        return cls(generations, section.floats("log_joint", size), corrections)


def add_draws(draws: dict[Name, Column], name: Name, column: Column) -> None:
    """Lanes may reach one name in different steps, or with values of different types."""
    if (known := draws.get(name)) is None:
        draws[name] = column
    elif _form(known) == _form(column):
        draws[name] = joined([known, column])
    else:
        draws[name] = _column([*lanes_and_values(known), *lanes_and_values(column)])


def lanes_and_values(column: Column) -> list[tuple[int, Any]]:
    values = column.values.tolist() if column.values.ndim == 1 else column.values
    return list(zip(column.slots.tolist(), values, strict=True))


def _form(column: Column) -> tuple[Any, ...]:
    return column.values.dtype, column.values.shape[1:]


def _column(pairs: list[tuple[int, Any]]) -> Column:
    lanes, values = zip(*sorted(pairs, key=lambda pair: pair[0]), strict=True)
    if set(map(type, values)) == {float}:
        return Column(np.array(lanes), np.array(values))
    return Column(np.array(lanes), np.fromiter(values, object, len(values)))


def _table(parts: list[Entries], sizes: Slots, codec: Codec) -> dict[str, Any]:
    generations, (base, *_), indices, counts, columns = zip(*parts, strict=True)
    numbers, every_count = np.repeat(generations, list(map(len, counts))), np.concatenate(counts)
    values = np.concatenate([column.values for column in columns])
    is_whole = (every_count == sizes[numbers]).all()
    return {
        "name": base,
        "indices": np.concatenate(indices).astype(np.int64),
        "generations": narrow(numbers),
        "counts": narrow(every_count),
        "lanes": None if is_whole else narrow(np.concatenate([c.slots for c in columns])),
        "values": (
            codec.pack(values.tolist(), f"the draw {format_name(base)}")
            if values.dtype == object
            else [group(None, leaf("python" if values.ndim == 1 else "array", values))]
        ),
    }


def _read_table(table: Section, generations: list[Generation], sizes: Slots, codec: Codec) -> None:
    base, indices = table.get("name", str), table.ints("indices", None, None)
    numbers = table.ints("generations", len(indices), below=len(generations))
    counts = table.ints("counts", len(indices), below=sizes[numbers] + 1)
    total, lanes = int(counts.sum()), None
    table.require("counts", total <= 2**33, "declares an absurd size")
    if table.has("lanes"):
        table.array("lanes", "iu", total)
        lanes = table.ints("lanes", total, below=sizes[numbers].repeat(counts))
    (_, node), *others = groups_in(table, "values", total)
    is_plain = isinstance(node, dict) and node["kind"] in ("python", "array")
    values = values_of(node, total) if is_plain and not others else np.empty(0, object)
    if values.dtype.kind not in "bif" or (values.ndim == 1 and node["kind"] == "array"):
        values = np.fromiter(codec.unpack(table, "values", total), object, total)
    entries = zip(numbers.tolist(), indices.tolist(), counts.cumsum().tolist(), counts, strict=True)
    for number, index, end, count in entries:
        own = slice(end - count, end)
        column = Column(np.arange(count) if lanes is None else lanes[own], values[own])
        name: Any = (base, *index) if index else base
        add_draws(generations[number].draws, name, column)
