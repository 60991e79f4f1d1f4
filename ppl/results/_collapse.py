"""Warns when a summary of a filter's paths rests on a handful of ancestors."""

from collections.abc import Iterable

from ppl.accumulators._names import Name, base_of, format_name
from ppl.errors import DiagnosticWarning, _warn
from ppl.numerics import Array
from ppl.results._paths import Paths, effective_number

# With fewer, a mean is off by over a fifth of the posterior's standard deviation.
_LEAST_ANCESTORS, _LEAST_SHARE = 20, 0.05


class CollapseCheck:
    """It warns once for each name, without its indices."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def check(self, paths: Paths, sites: Iterable[Name], weights: Array) -> None:
        counts = {s: paths.ancestors(s, weights) for s in sites if base_of(s) not in self._warned}
        # Not if the weights alone are to blame, or a site is rare, or the population is small.
        least = min(_LEAST_ANCESTORS, effective_number(weights) / 2)
        few = [
            site
            for site, count in counts.items()
            if count < least and are_few(count, len(weights) * _probability(paths, site, weights))
        ]
        if not few:
            return
        worst = min(few, key=counts.__getitem__)
        self._warned.update(map(base_of, few))
        others = f" (one of {len(few):,} such sites)" if len(few) > 1 else ""
        _warn(
            f"the paths have collapsed: {format_name(worst)}{others} rests on the equivalent of "
            f"{counts[worst]:.0f} of the {len(weights):,} particles, so its summary cannot be "
            "trusted. For past states use BackwardSmoother, or `watch` to filter them. For static "
            "parameters use TemperedSMC, or with latent states SMC2 or PMMH",
            DiagnosticWarning,
        )


def are_few(ancestors: float, size: float) -> bool:
    """Whether so few stand behind a sample of this size that its summary cannot be trusted."""
    return ancestors < min(_LEAST_ANCESTORS, 1 + _LEAST_SHARE * (size - 9))


def _probability(paths: Paths, site: Name, weights: Array) -> float:
    column, shares = paths.weighted(site, weights)
    return float(shares[column.slots].sum())
