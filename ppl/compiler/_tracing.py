"""Reads the values of sites out of a running kernel."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators._names import Name
from ppl.compiler import _abi as abi
from ppl.compiler._backend.tables import address_of
from ppl.compiler._runner import Outcome, Runner
from ppl.compiler._staging.sites import TracedSite


class Visit(NamedTuple):
    """The particles that reached one name, in order, and their values."""

    # None for what the model returned.
    name: Name | None
    slots: NDArray[np.int64]
    # None for a conditioned or fixed draw.
    values: NDArray[Any] | list[Any] | None


class Tracer:
    def __init__(self, runner: Runner, sites: Sequence[TracedSite]) -> None:
        self._tape, self._sites, self._table = runner.compiled.tape, sites, runner.new_site_table()
        self._buffers: dict[int, NDArray[np.int64]] = {}
        for site in sites:
            self._make_room(site, 16)

    def trace(self, step: Callable[..., Outcome], size: int) -> tuple[Outcome, list[Visit]]:
        """Take a step of `size` particles, and again with more room if that was too little."""
        table, needs = self._table, dict.fromkeys(self._buffers, size)
        while True:
            for site in self._sites:
                if needs[site.number] > table[site.number, abi.CAPACITY]:
                    self._make_room(site, needs[site.number])
            table[:, abi.USED] = 0
            outcome = step(sites=table if self._sites else None)
            if (table[:, abi.USED] <= table[:, abi.CAPACITY]).all():
                return outcome, [visit for site in self._sites for visit in self._visits(site)]
            needs = {number: 2 * int(table[number, abi.USED]) for number in needs}

    def _make_room(self, site: TracedSite, rows: int) -> None:
        width = 1 + _name_cells(site) + (site.outline.width(self._tape) if site.outline else 0)
        self._buffers[site.number] = buffer = np.empty((rows + 1, width), np.int64)
        self._table[site.number, [abi.BUFFER, abi.CAPACITY]] = address_of(buffer), rows

    def _visits(self, site: TracedSite) -> Iterator[Visit]:
        rows = self._buffers[site.number][: self._table[site.number, abi.USED]]
        end = 1 + _name_cells(site)
        for group in _by_name(rows, end) if len(rows) else ():
            name = site.pattern.name(group[0, 1:end].tolist()) if site.pattern else None
            values = site.outline.read(group[:, end:], self._tape) if site.outline else None
            yield Visit(name, group[:, 0].copy(), values)


def _name_cells(site: TracedSite) -> int:
    return site.pattern.fields + site.pattern.indices if site.pattern else 0


def _by_name(rows: NDArray[np.int64], end: int) -> list[NDArray[np.int64]]:
    changing = [column for column in range(1, end) if (rows[:, column] != rows[0, column]).any()]
    if not changing:
        return [rows]
    rows = rows[np.lexsort([rows[:, column] for column in reversed(changing)])]
    return np.split(rows, 1 + np.flatnonzero(np.diff(rows[:, changing], axis=0).any(axis=1)))
