"""Reads the values of sites out of a running kernel."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators._names import Name, base_of
from ppl.compiler import _abi as abi
from ppl.compiler._backend.tables import address_of
from ppl.compiler._purposes.tracing import TracedSite
from ppl.compiler._runner import Outcome, Runner
from ppl.modeling._choices import Choices, Family, Form, require_room

# The log density, and a row of `Family.support`.
_FIGURES = 4


class Visit(NamedTuple):
    """The particles that reached one name, in order, and their values."""

    # None for what the model returned.
    name: Name | None
    slots: NDArray[np.int64]
    # None for a conditioned or fixed draw.
    values: NDArray[Any] | list[Any] | None


class Series(NamedTuple):
    """Visits to the names of one base, end to end. Each has a row of `indices`, and a count."""

    base: str
    indices: NDArray[np.int64]
    counts: NDArray[np.int64]
    slots: NDArray[np.int64]
    values: NDArray[Any] | list[Any]


class _Buffers:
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

    def fill(self, step: Callable[..., Outcome], size: int) -> Outcome:
        """Take a step of `size` particles, and again with more room if that was too little."""
        if not self._buffers:
            return step(sites=None)
        while True:
            self.clear(size)
            outcome = step(sites=self.table)
            if self.has_had_room():
                return outcome

    def rows(self, number: int) -> NDArray[np.int64]:
        return self._buffers[number][: self.table[number, abi.USED]]

    def _make_room(self, number: int, rows: int) -> None:
        width = self._buffers[number].shape[1]
        require_room(rows * width // 16)
        self._buffers[number] = buffer = np.empty((rows + 1, width), np.int64)
        self.table[number, [abi.BUFFER, abi.CAPACITY]] = address_of(buffer), rows


class Tracer(_Buffers):
    def __init__(self, runner: Runner, sites: Sequence[TracedSite]) -> None:
        self._known, self._sites = runner.compiled.known, sites
        widths = {site.number: _width(site, self._known) for site in sites}
        self.width = max(sum(widths.values()), 1)
        super().__init__(runner, widths)

    def series(self) -> Iterator[Series]:
        """The visits that have values, with no work in Python for each."""
        for site in self._sites:
            if not (site.pattern and site.layout and len(every := self.rows(site.number))):
                continue
            start, end = 1 + site.pattern.fields, 1 + _name_cells(site)
            for rows in _by_name(every, start):
                if not _is_sorted(rows, end):
                    rows = rows[np.lexsort([rows[:, 0], *rows[:, end - 1 : 0 : -1].T])]
                is_new = (rows[1:, start:end] != rows[:-1, start:end]).any(axis=1)
                firsts = np.flatnonzero(np.append(True, is_new))
                yield Series(
                    base_of(site.pattern.name(rows[0, 1:end].tolist())),
                    rows[firsts, start:end],
                    np.diff(firsts, append=len(rows)),
                    rows[:, 0].copy(),
                    site.layout.read(rows[:, end:], self._known),
                )

    def visits(self) -> list[Visit]:
        return [visit for site in self._sites for visit in self._visits(site)]

    def _visits(self, site: TracedSite) -> Iterator[Visit]:
        rows, end = self.rows(site.number), 1 + _name_cells(site)
        for group in _by_name(rows, end) if len(rows) else ():
            name = site.pattern.name(group[0, 1:end].tolist()) if site.pattern else None
            values = site.layout.read(group[:, end:], self._known) if site.layout else None
            yield Visit(name, group[:, 0].copy(), values)


class Describer(_Buffers):
    """Collects each draw with its log density and its support."""

    def __init__(self, runner: Runner) -> None:
        self._compiled = compiled = runner.compiled
        self._sites = {s.description: s for s in compiled.program.sites if s.description}
        widths = {n: _width(site, compiled.known) + _FIGURES for n, site in self._sites.items()}
        super().__init__(runner, widths)

    def pieces(self) -> Iterator[tuple[Form, NDArray[np.int64]]]:
        """Rows of a particle, the indices, the value and the figures."""
        for number, site in self._sites.items():
            assert site.pattern
            rows, end = self.rows(number), 1 + site.pattern.fields
            for group in _by_name(rows, end) if len(rows) else ():
                form = self._compiled.form_at(site, group[0, 1:end].tolist())
                yield form, np.delete(group, slice(1, end), axis=1) if end > 1 else group


def described_choices(describers: Sequence[Describer], size: int) -> Choices:
    found: defaultdict[Form, list[NDArray[np.int64]]] = defaultdict(list)
    for describer in describers:
        for form, rows in describer.pieces():
            found[form].append(rows)
    families = {}
    for form, pieces in sorted(found.items()):
        rows = np.ascontiguousarray(pieces[0]) if len(pieces) == 1 else np.concatenate(pieces)
        floats, end = rows.view(np.float64), 1 + form.rank
        values = (floats if form.kind == "f" else rows)[:, end:-_FIGURES]
        values = values.reshape(len(rows), *form.shape)
        families[form] = Family.from_rows(size, rows[:, 0], rows[:, 1:end], values, floats)
    return Choices(size, families)


def _width(site: TracedSite, known: Sequence[Any]) -> int:
    return 1 + _name_cells(site) + (site.layout.width(known) if site.layout else 0)


def _name_cells(site: TracedSite) -> int:
    return site.pattern.fields + site.pattern.indices if site.pattern else 0


def _by_name(rows: NDArray[np.int64], end: int) -> list[NDArray[np.int64]]:
    changing = [column for column in range(1, end) if (rows[:, column] != rows[0, column]).any()]
    if not changing:
        return [rows]
    rows = rows[np.lexsort([rows[:, column] for column in reversed(changing)])]
    return np.split(rows, 1 + np.flatnonzero(np.diff(rows[:, changing], axis=0).any(axis=1)))


def _is_sorted(rows: NDArray[np.int64], end: int) -> bool:
    """By name, and then by particle."""
    rises = rows[1:, 0] > rows[:-1, 0]
    for column in rows[:, end - 1 : 0 : -1].T:
        rises = (column[1:] > column[:-1]) | (rises & (column[1:] == column[:-1]))
    return bool(rises.all())
