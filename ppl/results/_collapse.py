"""Finds the summaries of a filter's paths that rest on a handful of ancestors."""

import functools
from collections.abc import Iterable

from ppl.accumulators import UNNAMED, Name, base_of, format_name
from ppl.errors import DiagnosticWarning, _warn
from ppl.particles import LatestPaths, effective_number
from ppl.results._inheritance import inherited
from ppl.results._origin import Kind, Origin
from ppl.results._sites import SiteView

# With fewer, a mean is off by over a fifth of the posterior's standard deviation.
LEAST_ANCESTORS = 20
_LEAST_SHARE = 0.05


class CollapseCheck:
    """It warns once for each name, without its indices."""

    def __init__(self, sites: SiteView, origin: Origin, steps: int) -> None:
        self._sites, self._origin, self._steps = sites, origin, steps
        self._warned: set[str] = set()
        self._sources: dict[Name, Name | None] = {}

    def check(self, names: Iterable[Name]) -> None:
        names = [name for name in names if base_of(name) not in self._warned]
        if self._origin.kind is Kind.RESAMPLED:
            rare = self._sites.rare(names)
            names = [name for name in names if name not in rare]
        few, total = self.collapsed(names), len(self._sites.weights)
        late = self.inherited(names, few)
        self._warned.update(map(base_of, [*few, *late]))
        if few:
            worst = min(few, key=few.__getitem__)
            others = f" (one of {len(few):,} such sites)" if len(few) > 1 else ""
            problem = (
                f"{format_name(worst)}{others} rests on the equivalent of {few[worst]:.0f} of the "
                f"{total:,} particles"
            )
        elif late:
            record, draw = map(format_name, next(iter(late.items())))
            problem = f"{record} depends on draws such as {draw}, which few ancestors made"
        else:
            return
        _warn(
            f"the paths have collapsed: {problem}, so its summary cannot be trusted. For past "
            "states use BackwardSmoother, or `watch` to filter them. For static parameters use "
            "TemperedSMC, or with latent states SMC2 or PMMH",
            DiagnosticWarning,
        )

    def collapsed(self, names: Iterable[Name]) -> dict[Name, float]:
        """Those of the names that resampling has left with few ancestors, and how many."""
        if self._origin.kind is not Kind.RESAMPLED:
            return {}
        sites, names = self._sites, (name for name in names if name not in self._origin.given)
        counts = {name: sites.paths.ancestors(name, sites.weights) for name in names}
        # Not if the weights alone are to blame, or a site is rare, or the population is small.
        least = min(LEAST_ANCESTORS, effective_number(sites.weights) / 2)
        return {
            name: count
            for name, count in counts.items()
            if count < least and are_few(count, len(sites.weights) * sites.probability(name))
        }

    def inherited(self, names: Iterable[Name], few: Iterable[Name]) -> dict[Name, Name]:
        """The records that depend on a collapsed draw, with that draw. Not the kin of the `few`."""
        if self._origin.kind is not Kind.RESAMPLED:
            return {}
        bases = set(map(base_of, names := list(names))) - set(map(base_of, few))
        recorded = set(filter(self._sites.paths.is_recorded, bases))
        # A draw with no index may be a late one, such as a prediction.
        records = [name for name in names if base_of(name) in recorded or name in bases]
        if isinstance(self._sites.paths, LatestPaths):
            return {}
        if (new := [name for name in records if name not in self._sources]) and self._draws:
            found = inherited(self._sites, self._origin, self._steps, new, self._draws)
            self._sources |= {name: found.get(name) for name in new}
        return {name: draw for name in records if (draw := self._sources.get(name))}

    @functools.cached_property
    def _draws(self) -> list[Name]:
        """Those that have collapsed."""
        is_recorded = functools.cache(self._sites.paths.is_recorded)
        names = [*self._sites.paths.names(), *self._sites.paths.names(UNNAMED)]
        return list(self.collapsed(name for name in names if not is_recorded(base_of(name))))


def are_few(count: float, size: float) -> bool:
    """Whether so few stand behind a sample of this size that its summary cannot be trusted."""
    return count < min(LEAST_ANCESTORS, 1 + _LEAST_SHARE * (size - 9))
