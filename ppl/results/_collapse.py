"""Finds the summaries of a filter's paths that rest on a handful of ancestors."""

from collections.abc import Iterable

from ppl.accumulators import Name, base_of, format_name
from ppl.errors import DiagnosticWarning, _warn
from ppl.particles import effective_number
from ppl.results._sites import SiteView

# With fewer, a mean is off by over a fifth of the posterior's standard deviation.
LEAST_ANCESTORS = 20
_LEAST_SHARE = 0.05


class CollapseCheck:
    """It warns once for each name, without its indices."""

    def __init__(self, sites: SiteView) -> None:
        self._sites, self._warned = sites, set[str]()

    def check(self, names: Iterable[Name]) -> None:
        few = collapsed(self._sites, [name for name in names if base_of(name) not in self._warned])
        if not few:
            return
        worst = min(few, key=few.__getitem__)
        self._warned.update(map(base_of, few))
        others = f" (one of {len(few):,} such sites)" if len(few) > 1 else ""
        _warn(
            f"the paths have collapsed: {format_name(worst)}{others} rests on the equivalent of "
            f"{few[worst]:.0f} of the {len(self._sites.weights):,} particles, so its summary "
            "cannot be trusted. For past states use BackwardSmoother, or `watch` to filter them. "
            "For static parameters use TemperedSMC, or with latent states SMC2 or PMMH",
            DiagnosticWarning,
        )


def collapsed(sites: SiteView, names: Iterable[Name]) -> dict[Name, float]:
    """Those of the names that resampling has left with few ancestors, and how many."""
    counts = {name: sites.paths.ancestors(name, sites.weights) for name in names}
    # Not if the weights alone are to blame, or a site is rare, or the population is small.
    least = min(LEAST_ANCESTORS, effective_number(sites.weights) / 2)
    return {
        name: count
        for name, count in counts.items()
        if count < least and are_few(count, len(sites.weights) * sites.probability(name))
    }


def are_few(ancestors: float, size: float) -> bool:
    """Whether so few stand behind a sample of this size that its summary cannot be trusted."""
    return ancestors < min(LEAST_ANCESTORS, 1 + _LEAST_SHARE * (size - 9))
