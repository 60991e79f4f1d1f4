"""Reads the values of sites out of a running kernel."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ppl.accumulators import base_of, may_have_codes
from ppl.compiler import TracedSite, abi
from ppl.engines._compiled.runner import Runner, StepOutcome
from ppl.modeling import Choices, Family, SiteType, require_room
from ppl.numerics import Ints, address_of
from ppl.particles import SiteSeries

# The log density, and a row of `Family.support`.
_FIGURES = 4


class SiteBuffers:
    """Room for the rows that a kernel writes, with a width for each site's number."""

    def __init__(self, runner: Runner, widths: dict[int, int]) -> None:
        self.table = runner.new_site_table()
        self._buffers = {number: np.empty((0, width), np.int64) for number, width in widths.items()}

    def clear(self, size: int) -> None:
        """Before a run of `size` particles."""
        self.table[:, abi.USED] = 0
        for number, buffer in self._buffers.items():
            if len(buffer) <= size:
                self._make_room(number, size)

    def has_had_room(self) -> bool:
        """If not, it makes more, and the run must be repeated."""
        short = (self.table[:, abi.USED] > self.table[:, abi.CAPACITY]).nonzero()[0].tolist()
        for number in short:
            self._make_room(number, 2 * int(self.table[number, abi.USED]))
        return not short

    def fill(self, step: Callable[..., StepOutcome], size: int) -> StepOutcome:
        """Take a step of `size` particles, and again with more room if that was too little."""
        if not self._buffers:
            return step(None)
        while True:
            self.clear(size)
            outcome = step(self.table)
            if self.has_had_room():
                return outcome

    def rows(self, number: int) -> Ints:
        return self._buffers[number][: self.table[number, abi.USED]]

    def _make_room(self, number: int, rows: int) -> None:
        width = self._buffers[number].shape[1]
        require_room(rows * width // 16)
        self._buffers[number] = buffer = np.empty((rows + 1, width), np.int64)
        self.table[number, [abi.BUFFER, abi.CAPACITY]] = address_of(buffer), rows


class ValueBuffers(SiteBuffers):
    def __init__(self, runner: Runner, sites: Sequence[TracedSite]) -> None:
        self._known, self._sites = runner.compiled.known, sites
        widths = {site.number: _width(site, self._known) for site in sites}
        self.width = max(sum(widths.values()), 1)
        super().__init__(runner, widths)

    def series(self, first_steps: Sequence[int] = ()) -> Iterator[SiteSeries]:
        """With no work in Python for each name. Sites come in the order of their `first_steps`."""
        order = (lambda site: first_steps[site.number]) if first_steps else (lambda site: 0)
        for site in sorted(self._sites, key=order):
            every, end = self.rows(site.number), 1 + _name_cells(site)
            start = 1 + site.pattern.fields if site.pattern else 1
            for rows in _by_name(every, start) if len(every) else ():
                rows, firsts, counts = _sorted_by_index(rows, start, end)
                base = base_of(site.pattern.name(rows[0, 1:end].tolist())) if site.pattern else None
                values = site.layout.read(rows[:, end:], self._known) if site.layout else None
                yield SiteSeries(base, rows[firsts, start:end], counts, rows[:, 0].copy(), values)


class DescriptionBuffers(SiteBuffers):
    """Collects each draw with its log density and its support."""

    def __init__(self, runner: Runner) -> None:
        self._compiled = compiled = runner.compiled
        self._sites = {s.description: s for s in compiled.program.sites if s.description}
        widths = {n: _width(site, compiled.known) + _FIGURES for n, site in self._sites.items()}
        super().__init__(runner, widths)

    def pieces(self) -> Iterator[tuple[SiteType, Ints]]:
        """Rows of a particle, the indices, the value and the figures."""
        for number, site in self._sites.items():
            assert site.pattern
            rows, end = self.rows(number), 1 + site.pattern.fields
            for group in _by_name(rows, end) if len(rows) else ():
                site_type = self._compiled.site_type_at(site, group[0, 1:end].tolist())
                yield site_type, np.delete(group, slice(1, end), axis=1) if end > 1 else group


def described_choices(describers: Sequence[DescriptionBuffers], size: int) -> Choices:
    found: defaultdict[SiteType, list[Ints]] = defaultdict(list)
    for describer in describers:
        for site_type, rows in describer.pieces():
            found[site_type].append(rows)
    families = {}
    for site_type, pieces in sorted(found.items()):
        rows = np.ascontiguousarray(pieces[0]) if len(pieces) == 1 else np.concatenate(pieces)
        floats, end = rows.view(np.float64), 1 + site_type.rank
        values = (floats if site_type.kind == "f" else rows)[:, end:-_FIGURES]
        values = values.reshape(len(rows), *site_type.shape)
        families[site_type] = Family.from_rows(size, rows[:, 0], rows[:, 1:end], values, floats)
    return Choices(size, families)


def _width(site: TracedSite, known: Sequence[Any]) -> int:
    return 1 + _name_cells(site) + (site.layout.width(known) if site.layout else 0)


def _name_cells(site: TracedSite) -> int:
    return site.pattern.fields + site.pattern.indices if site.pattern else 0


def _by_name(rows: Ints, end: int) -> list[Ints]:
    changing = [column for column in range(1, end) if (rows[:, column] != rows[0, column]).any()]
    if not changing:
        return [rows]
    rows = rows[np.lexsort([rows[:, column] for column in reversed(changing)])]
    return np.split(rows, 1 + np.flatnonzero(np.diff(rows[:, changing], axis=0).any(axis=1)))


def _sort_key(indices: Ints) -> Ints:
    """Strings stay in the order in which they were written."""
    if not may_have_codes(indices):
        return indices
    _, firsts, kinds = np.unique(indices, return_index=True, return_inverse=True)
    return firsts[kinds]


def _sorted_by_index(rows: Ints, start: int, end: int) -> tuple[Ints, Ints, Ints]:
    """And then by particle. It also gives the first row of each name, and how many it has."""
    rises = rows[1:, 0] > rows[:-1, 0]
    is_new = np.zeros(len(rises), np.bool_)
    for column in range(end - 1, start - 1, -1):
        later, earlier = rows[1:, column], rows[:-1, column]
        if np.count_nonzero(differs := later != earlier):  # Quicker than `any`, at each step.
            rises, is_new = np.where(differs, later > earlier, rises), is_new | differs
    if np.count_nonzero(rises) < len(rises):
        keys = map(_sort_key, rows[:, end - 1 : start - 1 : -1].T)
        rows = rows[np.lexsort([rows[:, 0], *keys])]
        is_new = (rows[1:, start:end] != rows[:-1, start:end]).any(axis=1)
    bounds = np.array([0, *(1 + is_new.nonzero()[0]).tolist(), len(rows)])
    return rows, bounds[:-1], bounds[1:] - bounds[:-1]
