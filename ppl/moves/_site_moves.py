"""Proposals for discrete sites, and for sites that come and go."""

import math

import numpy as np

from ppl.distributions import WHOLE
from ppl.modeling import Choices, rows_of
from ppl.moves._space import CONTINUOUS, Layout, nudged, sorts_of, spread_of


class SitePicker:
    """Proposes changes at a few sites of each run: a step on the integers, or a fresh draw.

    The odds of each site are the same for all runs, so a move and its reverse pick alike.
    """

    def __init__(self, choices: Choices, is_fixed: bool, may_redraw: bool) -> None:
        self._wholes, self._may_redraw = Layout(choices, [WHOLE]), may_redraw
        self._scales = spread_of(self._wholes.read(choices))[1]
        self._families = choices.families
        odds = [np.empty(0)]
        for site_type, family in choices.families.items():
            is_continuous = np.isin(sorts_of(site_type, family), CONTINUOUS)
            odds.append(
                family.is_present.mean(axis=1)
                * np.where(is_continuous, 0.0 if is_fixed else 0.3, 1)
            )
        columns = [
            self._wholes.sites.get((name, site_type), range(0))
            for name, site_type, _ in choices.sites()
        ]
        self._starts = np.array([own.start for own in columns], np.intp)
        self._widths = np.array([len(own) for own in columns], np.intp)
        self._odds = np.concatenate(odds) * np.maximum(self._widths, 1)
        # About how many discrete elements a run has.
        self.count = math.ceil(self._odds.sum())

    def offer(self, choices: Choices, picks: int, rng: np.random.Generator) -> Choices:
        """Each run picks from 1 to `picks` times."""
        owners = np.arange(choices.size).repeat(rng.integers(1, picks + 1, choices.size))
        picked = rng.choice(len(self._odds), len(owners), p=self._odds / self._odds.sum())
        is_nudged = (self._widths[picked] > 0) & (
            rng.random(len(owners)) < 1 - 0.5 * self._may_redraw
        )
        runs, sites, wholes = owners[is_nudged], picked[is_nudged], self._wholes
        columns = self._starts[sites] + rng.integers(self._widths[sites])
        matrix = wholes.read(choices)
        # Short steps too, since a population may be spread over modes that are narrow.
        scales = self._scales[columns] ** rng.random(len(runs)) * (self._scales[columns] > 1)
        matrix[runs, columns] = nudged(matrix[runs, columns], scales, wholes.support[columns], rng)
        families, first = wholes.written(choices, matrix).families, 0
        for site_type, known in self._families.items():
            family, count = families[site_type], len(known.indices)
            is_redrawn = ~is_nudged & (first <= picked) & (picked < first + count)
            rows = np.arange(len(family.indices))[rows_of(known.indices, family)]
            densities = family.log_density.copy()
            densities[rows[picked[is_redrawn] - first], owners[is_redrawn]] = np.nan
            families[site_type], first = family._replace(log_density=densities), first + count
        return Choices(choices.size, families)
