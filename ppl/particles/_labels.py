"""The order of the string indices of one base: that in which the runs meet them."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from ppl.accumulators import Axes, Index, Name, base_of, indices_of
from ppl.numerics import Ints

# The runs that are read beyond those needed to meet each label once.
_MORE_RUNS = 16


def labels_in_order(
    family: Collection[Name],
    owners: Callable[[Name], Ints],
    size: int,
    names_along: Callable[[Ints], list[list[Name]]],
) -> list[Index]:
    """Each of `size` particles may have other labels, so the orders of a few runs are merged.

    `owners` gives the particles that have a site, and `names_along` all the names in their runs.
    """
    axes, has = Axes(family), dict[Index, np.ndarray]()
    everywhere: set[Index] = set()
    for name in reversed(list(family)) if axes.labels else ():
        if not everywhere.issuperset(labels := axes.labels_of(name)):
            slots = owners(name)
            for label in labels:
                has.setdefault(label, np.zeros(size, np.bool_))[slots] = True
            everywhere.update(label for label in labels if has[label].all())
    if len(has) < 2:
        return list(has)
    base, runs = base_of(next(iter(family))), names_along(_witnesses(list(has.values())))
    orders = [
        [label for name in run if base_of(name) == base for label in axes.labels_of(name)]
        for run in runs
    ]
    # Where no run has both of two labels, other sites may tell which comes first.
    anywhere = (i for run in runs for name in run for i in indices_of(name) if type(i) is str)
    known = dict.fromkeys([*anywhere, *itertools.chain(*orders), *has])
    return merged_order(orders, [label for label in known if label in has])


def merged_order(orders: Iterable[Iterable[Index]], labels: Sequence[Index]) -> list[Index]:
    """The `labels`, moved so as to agree with each of the `orders`, if those agree."""
    rank = {label: number for number, label in enumerate(labels)}
    later: defaultdict[int, list[int]] = defaultdict(list)
    waits = [0] * len(labels)
    for order in orders:
        for first, second in itertools.pairwise(rank[i] for i in dict.fromkeys(order) if i in rank):
            later[first].append(second)
            waits[second] += 1
    ready, placed = [n for n, count in enumerate(waits) if not count], dict[int, None]()
    # Not `graphlib`, which refuses a cycle. Here the first of those that are left then goes next.
    left = (number for number in range(len(labels)) if number not in placed)
    while len(placed) < len(labels):
        placed[number := heapq.heappop(ready) if ready else next(left)] = None
        for other in later[number]:
            waits[other] -= 1
            if not waits[other] and other not in placed:
                heapq.heappush(ready, other)
    return [labels[number] for number in placed]


def _witnesses(has: list[np.ndarray]) -> Ints:
    """Rising slots: of those with the most labels, and for each label of one that has it."""
    counts = np.sum(has, axis=0)
    kinds = np.unique(np.packbits(has, axis=0), axis=1, return_index=True)[1]
    ranked = kinds[np.lexsort([kinds, -counts[kinds]])]
    return np.unique([*ranked[:_MORE_RUNS], *(ranked[own[ranked].argmax()] for own in has)])
