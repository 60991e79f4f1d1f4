"""Chooses the panels of a result's figure, and lays them out."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl._checks import check_choice
from ppl.accumulators import Name, base_of
from ppl.numerics import Array
from ppl.results import _panels
from ppl.results._bands import Bands, draw_bands
from ppl.results._diagnostics import Diagnostics
from ppl.results._extras import require
from ppl.results._filtered import Marginal
from ppl.results._origin import Kind, Origin
from ppl.results._pit import ranker
from ppl.results._sites import Element, Names, SiteView

KINDS = ("marginal", "band", "trace", "ess", "pit")
_COLUMNS, _WIDTH, _ROW_HEIGHT = 3, 10.0, 2.3
# The most panels of one kind: unasked, and for names that were asked for.
_USUAL_PANELS, _MOST_PANELS = 9, 60
# The elements of a family that get a panel each, spread evenly from its first to its last.
_PANELS_PER_FAMILY = 3
_SHORT_VECTOR = 6


class _Group(NamedTuple):
    """The panels of one kind. Each is made by `draw(axes, subject)`."""

    draw: Callable[[Any, Any], None]
    subjects: list[Any]
    is_wide: bool


@dataclass
class Plotter:
    sites: SiteView
    chains: int | None
    ess: Array
    watched: Mapping[str, Mapping[Name, Marginal]]
    diagnose: Callable[[list[Name]], Diagnostics]
    origin: Origin

    def figure(self, names: Names, kind: str | None, heading: str) -> Any:
        self._check(kind)
        pyplot = require("matplotlib.pyplot", "plot", "plot")
        families = {} if kind == "ess" else self.sites.numeric(names)
        families = {b: own for b, own in families.items() if any(map(self.sites.probability, own))}
        groups = self._groups(families, kind, names is not None)
        most = _USUAL_PANELS if names is None else _MOST_PANELS
        if not any(group.subjects for group in groups):
            raise ValueError(f"there is nothing to draw{f' as a {kind}' * bool(kind)}")
        if left_out := sum(max(len(group.subjects) - most, 0) for group in groups):
            heading += f"\n{left_out:,} {'panels are' if left_out > 1 else 'panel is'} left out"
            heading += "; pass the names to draw"
        rows = [row for group in groups for row in _rows(group, most)]
        figure = pyplot.figure(
            figsize=(_WIDTH, 0.4 + _ROW_HEIGHT * len(rows)), layout="constrained"
        )
        figure.suptitle(heading, fontsize="medium")
        for row, strip in zip(rows, figure.subfigures(len(rows), squeeze=False).flat, strict=True):
            panels = strip.subplots(1, len(row.subjects), squeeze=False).flat
            for axes, subject in zip(panels, row.subjects, strict=True):
                row.draw(axes, subject)
                axes.title.set(fontsize="medium", parse_math=False)
        return figure

    def _check(self, kind: str | None) -> None:
        if kind is not None:
            check_choice("kind", kind, KINDS)
        if kind == "trace" and not self.chains:
            raise TypeError('only NUTS, PMMH and ParticleGibbs have traces; try kind="ess"')
        if kind == "pit" and not self.origin.kind.draws_observations:
            raise TypeError(
                'a fit has no predictions; use result.one_step_ahead().plot(kind="pit")'
            )
        if kind == "ess" and not len(self.ess):
            raise TypeError("this result has no steps, and so no ESS for each; see summary()")

    def _groups(
        self, families: dict[str, list[Name]], kind: str | None, is_asked: bool
    ) -> list[_Group]:
        widths = {base: sum(map(self.sites.width, own)) for base, own in families.items()}
        # A short vector is most often a few parameters, and an index most often time.
        single = {
            base: own
            for base, own in families.items()
            if widths[base] <= (_SHORT_VECTOR if own == [base] and kind != "band" else 1)
        }
        several = {base: own for base, own in families.items() if base not in single}
        groups = []
        if kind in (None, "marginal"):
            elements = self._elements(families if kind else single, is_asked)
            groups.append(_Group(self._marginal, list(elements), is_wide=False))
        if kind in (None, "band"):
            groups.append(_Group(self._band, list(several.values()), is_wide=True))
            watched = [
                b for b, own in self.watched.items() if own and (b in families or not is_asked)
            ]
            groups.append(_Group(self._filtered, watched, is_wide=True))
        if kind == "trace" or (kind is None and self.chains):
            elements = self._elements(single | several, is_asked and kind is not None)
            groups.append(_Group(self._trace, list(elements), is_wide=False))
        if kind == "ess" or (kind is None and len(self.ess) and not is_asked):
            groups.append(_Group(_panels.draw_ess, [self.ess], is_wide=True))
        if kind == "pit" or (kind is None and self.origin.kind is Kind.AHEAD):
            ranks = (
                (base, self._pit(own)) for base, own in families.items() if self.sites.data(base)
            )
            groups.append(_Group(_panels.draw_pit, [r for r in ranks if len(r[1])], is_wide=False))
        return groups

    def _pit(self, family: list[Name]) -> Array:
        pit = ranker(self.sites, base_of(family[0]), self.origin)
        ranks = np.concatenate([pit(site).ravel() for site in family])
        return np.asarray(ranks[ranks == ranks])

    def _data(self, elements: list[Element]) -> Array:
        """Those of observations, which a simulation ignores; else NaN."""
        data = (
            {} if self.origin.kind is Kind.SIMULATED else self.sites.data(base_of(elements[0].site))
        )
        given = (data[e.site].values if e.site in data else None for e in elements)
        pairs = zip(given, elements, strict=True)
        return np.array(
            [
                own[e.within] if own is not None and own.ndim == len(e.within) else np.nan
                for own, e in pairs
            ],
            float,
        )

    def _elements(self, families: dict[str, list[Name]], wants_all: bool) -> Iterator[Element]:
        most = _MOST_PANELS if wants_all else _SHORT_VECTOR
        few = _USUAL_PANELS if wants_all else _PANELS_PER_FAMILY
        for family in families.values():
            rare = self.sites.rare(family)
            own = [e for site in family if site not in rare for e in self.sites.elements(site)]
            count = len(own) if len(own) <= most else few
            yield from (own[i] for i in np.linspace(0, len(own) - 1, count).round().astype(int))

    def _doubtful(self, family: list[Name]) -> set[Name]:
        """The sites with too few ancestors. What is amiss with chains shows in their traces."""
        if self.chains:
            return set()
        diagnostics = self.diagnose(family)
        return {site for site in family if diagnostics.is_doubtful(Element(site))}

    def _marginal(self, axes: Any, element: Element) -> None:
        is_doubtful = bool(self._doubtful([element.site]))
        _panels.draw_marginal(
            axes, self.sites.label(element), self.sites.sample_of(element), is_doubtful
        )
        _panels.draw_datum(axes, *self._data([element]))

    def _band(self, axes: Any, family: list[Name]) -> None:
        bands = Bands.of_sites(self.sites, family, self._doubtful(family), self._data)
        draw_bands(axes, base_of(family[0]), bands)

    def _filtered(self, axes: Any, base: str) -> None:
        bands = Bands.of_marginals(self.sites, self.watched[base])
        draw_bands(axes, f"{base}, filtered", bands)

    def _trace(self, axes: Any, element: Element) -> None:
        column = element.of(self.sites.paths.column(element.site))
        draws = column.spread(len(self.sites.weights)).reshape(self.chains or 1, -1)
        _panels.draw_trace(axes, self.sites.label(element), draws.astype(float))


def _rows(group: _Group, most: int) -> Iterator[_Group]:
    """Its first `most` panels, row by row. Four narrow ones make two rows of two."""
    shown = group.subjects[:most]
    count = len(shown) if group.is_wide else -(-len(shown) // _COLUMNS)
    bounds = -(-np.arange(count + 1) * len(shown) // max(count, 1))
    return (group._replace(subjects=shown[start:end]) for start, end in itertools.pairwise(bounds))
