"""The genealogy of a compiled population, whose draws have to be computed again."""

import itertools

import numpy as np

from ppl.compiler._compiled import CompiledModel
from ppl.engines._compiled.offer_table import table_of
from ppl.engines._compiled.tracing import Retracer
from ppl.particles._ancestry import Epoch, Lineage
from ppl.particles._past import Entries, Genealogy, Generation
from ppl.particles._paths import Column, Slots, as_array

Span = tuple[Epoch, range]


def genealogy_of(compiled: CompiledModel, lineage: Lineage) -> tuple[Genealogy, list[Entries]]:
    lineage.prune()
    lines, generations, entries = Retracer(compiled, lineage.epochs[0].size), [], []
    for number, spans in enumerate(_by_generation(lineage)):
        (first, _), steps = spans[0], sum(len(own) for _, own in spans)
        generations.append(Generation(steps, first.size, first.parents, {}))
        if first.parents is not None:
            lines.select(first.parents)
        lanes = np.arange(first.size)
        for (keys, _), alike in itertools.groupby(spans, _source_of_draws):
            epochs, ranges = zip(*alike, strict=True)
            slots = np.array([lanes if e.slots is None else e.slots for e in epochs], np.int64)
            rows = np.arange(len(epochs)).repeat(list(map(len, ranges)))
            for series in lines.advance(keys, slots, rows, table_of(compiled, epochs[0].offers)):
                base, indices, counts, own, values = series
                column = Column(own, as_array(values) if isinstance(values, list) else values)
                entries.append(Entries(number, base, indices, counts, column))
    return Genealogy(generations, lines.totals), entries


def _by_generation(lineage: Lineage) -> list[list[Span]]:
    groups: list[list[Span]] = []
    for epoch, steps in lineage.spans():
        if not groups or not (epoch.parents is None or _keeps_lanes(epoch.parents)):
            groups.append([])
        groups[-1].append((epoch, steps))
    return groups


def _keeps_lanes(parents: Slots) -> bool:
    """After pruning, each lane of the epoch before has a child."""
    return bool(
        parents[-1] == len(parents) - 1
        and (len(parents) == 1 or (parents == np.arange(len(parents))).all())
    )


def _source_of_draws(span: Span) -> tuple[list[tuple[int, int]], int]:
    return span[0].stretches(), id(span[0].offers)
