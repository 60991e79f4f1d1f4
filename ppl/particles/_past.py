"""Particles with history, as the draws along their paths. Both engines read and write it."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ppl.accumulators import Link, Name, base_of, encoded, format_name
from ppl.numerics import Array
from ppl.particles._ancestry import Ancestry, Generation, SiteSeries
from ppl.particles._paths import Slots
from ppl.storage import (
    Codec,
    Section,
    group,
    groups_in,
    leaf,
    narrow,
    read_indices,
    values_of,
    write_indices,
)


class Past(NamedTuple):
    # Its generations have their draws.
    ancestry: Ancestry
    # Of each particle, to check it by. One that is not finite is not checked.
    log_joint: Array
    # On tasks, the total that each step's correction is a difference of, for its last digits.
    log_correction: Array | None = None

    @classmethod
    def of_traces(cls, traces: Sequence[Link], steps: int, *totals: Array) -> Self:
        """Walks back along all traces at once, and joins the lanes that meet."""
        generations, frontier = [], list(traces)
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
            draws = [_series(name, pairs) for name, pairs in reversed(found.items())]
            generations.append(Generation(step, len(frontier), parents, draws=draws))
            frontier, found = list(distinct.values()), defaultdict(list)
        unstarted = [Generation(0, len(traces), None)]
        return cls(Ancestry(generations[::-1] or unstarted, steps), *totals)

    def document(self, codec: Codec) -> dict[str, Any]:
        generations = self.ancestry.generations
        tables: defaultdict[Any, list[tuple[int, SiteSeries]]] = defaultdict(list)
        for number, generation in enumerate(generations):
            for own in generation.draws:
                layout = own.indices.shape[1], own.values.dtype, own.values.shape[1:]
                tables[own.base, layout].append((number, own))
        sizes = np.array([generation.size for generation in generations])
        return {
            "steps": narrow([len(steps) for _, steps in self.ancestry.spans()]),
            "sizes": narrow(sizes),
            "parents": narrow(np.concatenate([[], *(own.parents for own in generations[1:])])),
            "sites": [_table(parts, sizes, codec) for parts in tables.values()],
            "log_joint": self.log_joint,
            "log_correction": self.log_correction,
        }

    @classmethod
    def read(cls, section: Section, size: int, most_steps: int, codec: Codec) -> Self:
        sizes = section.ints("sizes", None, below=size + 1)
        steps = section.ints("steps", len(sizes), below=most_steps + 1).tolist()
        section.require("sizes", len(sizes) and sizes.min() > 0 and sizes[-1] == size)
        section.require("steps", sum(steps) <= most_steps, "declares an absurd size")
        section.array("parents", "iu", int(sizes[1:].sum()))
        every_parent = section.ints("parents", None, below=sizes[:-1].repeat(sizes[1:]))
        parents = [None, *np.split(every_parent, sizes[1:].cumsum())[:-1]]
        draws: list[list[SiteSeries]] = [[] for _ in steps]
        for table in section.sections("sites"):
            _read_table(table, draws, sizes, codec)
        *starts, end = itertools.accumulate(steps, initial=0)
        rows = zip(starts, sizes.tolist(), parents, draws, strict=True)
        ancestry = Ancestry([Generation(*row[:3], draws=row[3]) for row in rows], end)
        corrections = section.optional("log_correction", section.floats, size)
        return cls(ancestry, section.floats("log_joint", size), corrections)


def _series(name: Name, pairs: list[tuple[int, Any]]) -> SiteSeries:
    lanes, values = zip(*sorted(pairs, key=lambda pair: pair[0]), strict=True)
    array = np.fromiter(values, float if set(map(type, values)) == {float} else object, len(values))
    names = np.array([encoded(name)], np.int64), np.array([len(lanes)])
    return SiteSeries(base_of(name), *names, np.array(lanes), array)


def _table(parts: list[tuple[int, SiteSeries]], sizes: Slots, codec: Codec) -> dict[str, Any]:
    generations, series = zip(*parts, strict=True)
    (base, *_), indices, counts, lanes, pieces = zip(*series, strict=True)
    numbers, every_count = np.repeat(generations, list(map(len, counts))), np.concatenate(counts)
    values = np.concatenate(pieces)
    if values.dtype.kind == "i" and values.ndim == 1:  # Most counts fit in a byte or two.
        values = values.astype(
            np.min_scalar_type(min(int(values.min()), -1 - int(values.max()), -1))
        )
    return {
        "name": base,
        **write_indices(np.concatenate(indices)),
        "generations": narrow(numbers),
        "counts": narrow(every_count),
        "lanes": None if (every_count == sizes[numbers]).all() else narrow(np.concatenate(lanes)),
        "values": (
            codec.pack(values.tolist(), f"the draw {format_name(base)}")
            if values.dtype == object
            else [group(None, leaf("python" if values.ndim == 1 else "array", values))]
        ),
    }


def _read_table(table: Section, draws: list[list[SiteSeries]], sizes: Slots, codec: Codec) -> None:
    """Adds to the `draws` of each generation."""
    base, indices = table.get("name", str), read_indices(table)
    numbers = table.ints("generations", len(indices), below=len(sizes))
    counts = table.ints("counts", len(indices), below=sizes[numbers] + 1)
    total, starts = int(counts.sum()), np.append(0, counts.cumsum())
    table.require("counts", total <= 2**33, "declares an absurd size")
    (_, node), *others = groups_in(table, "values", total)
    is_plain = isinstance(node, dict) and node["kind"] in ("python", "array")
    values = values_of(node, total) if is_plain and not others else np.empty(0, object)
    if values.dtype.kind not in "bif" or (values.ndim == 1 and node["kind"] == "array"):
        values = np.fromiter(codec.unpack(table, "values", total), object, total)
    elif values.dtype.kind == "i" and values.ndim == 1:
        values = values.astype(np.int64, copy=False)
    if table.has("lanes"):
        table.array("lanes", "iu", total)
        lanes = table.ints("lanes", total, below=sizes[numbers].repeat(counts))
    else:
        lanes = np.arange(total) - starts[:-1].repeat(counts)
    for first, last in itertools.pairwise(np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))):
        names, own = slice(first, last), slice(starts[first], starts[last])
        series = SiteSeries(base, indices[names], counts[names], lanes[own], values[own])
        draws[numbers[first]].append(series)
