"""The table that `Result.summary` prints."""

from collections import defaultdict

import numpy as np

from ppl.accumulators._names import Name, base_of
from ppl.numerics import Array
from ppl.results._paths import Column, Paths
from ppl.results._statistics import Weighted

_LEVELS = np.array([0.05, 0.5, 0.95])
_HEADER = ["", "mean", "sd", "5%", "50%", "95%"]
_MOST_ROWS_PER_NAME = 8


class Summary(str):
    """Text that a prompt or a notebook shows as it is, without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summarise(heading: str, paths: Paths, weights: Array) -> Summary:
    families: defaultdict[str, list[tuple[Name, tuple[int, ...]]]] = defaultdict(list)
    for name in paths.names():
        values = paths.weighted(name, weights)[0].values
        if values.dtype.kind in "biuf":
            families[base_of(name)] += [(name, i) for i in np.ndindex(values.shape[1:])]
    rows = [_HEADER]
    for members in families.values():
        members.sort(key=lambda member: _indices(*member))
        shown, hidden = _MOST_ROWS_PER_NAME // 2, len(members) - _MOST_ROWS_PER_NAME
        for position, (name, element) in enumerate(members):
            if hidden <= 1 or not shown <= position < shown + hidden:
                rows.append(_row(name, element, *paths.weighted(name, weights)))
            elif position == shown:
                rows.append([f"({hidden} more)"])
    widths = [max(len(row[i]) for row in rows if len(row) > i) for i in range(len(_HEADER))]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], [*widths[1:], 0])]).rstrip()
        for row in rows
    ]
    return Summary("\n".join([heading, *(lines if families else [])]))


def _indices(name: Name, element: tuple[int, ...]) -> tuple[int, ...]:
    return (*(() if isinstance(name, str) else name[1:]), *element)


def _row(name: Name, element: tuple[int, ...], column: Column, weights: Array) -> list[str]:
    sample = Weighted(Column(column.slots, np.moveaxis(column.values, 0, -1)[element]), weights)
    indices = _indices(name, element)
    figures = [sample.mean(), sample.std(), *sample.quantile(_LEVELS)]
    presence = [f"(probability {sample.probability:.3g})"] if sample.probability < 1 - 1e-9 else []
    label = base_of(name) + (str(list(indices)) if indices else "")
    return [label, *(f"{float(figure):.4g}" for figure in figures), *presence]
