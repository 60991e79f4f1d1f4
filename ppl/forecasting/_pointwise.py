"""The log likelihood of each data point, for some rows of a result.

Samplers keep only the totals, so the model runs again on the rows' draws.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import DATA, MOST_STACKED_ELEMENTS, TERMS, Index, Name, base_of, indices_of
from ppl.errors import DiagnosticWarning, _warn
from ppl.forecasting._fit import Fit
from ppl.forecasting._following import NEVER, RunPlan, follow
from ppl.forecasting._paths import few_of
from ppl.forecasting._points import LONE, Datum, by_name, data_in, places_in
from ppl.modeling import Points, reading
from ppl.numerics import Array
from ppl.particles import LatestPaths, Population, SiteColumn, Slots, as_array, taken_from


class NotPointwise(Exception):
    """The reason why a result has no pointwise log likelihood."""


class Pointwise(NamedTuple):
    """The data points of one name, without those that are missing."""

    indices: list[tuple[Index, ...]]
    # A row for each of the result's that was asked for.
    log_likelihood: Array
    # None unless they are numbers of one shape that no draw changes.
    values: NDArray[Any] | None


def pointwise(fit: Fit, slots: Slots) -> tuple[dict[str, Pointwise], dict[Name, Datum]]:
    """With the data of each observation. Raises `NotPointwise`."""
    distinct, rows = np.unique(slots, return_inverse=True)
    with reading(fit.fed):
        population = _rerun(fit, distinct)
        data, paths = _data_of(population), population.paths()
        places = places_in(population.take(few_of(len(distinct))).paths(), TERMS)
    if len(slots) * sum(np.size(own.values[0]) for own in places.values()) > MOST_STACKED_ELEMENTS:
        raise NotPointwise(f"it would fill over {MOST_STACKED_ELEMENTS:,} elements")
    terms = places_in(paths, TERMS)
    if data:  # Then factors are no points.
        observed = set(map(indices_of, paths.names(DATA)))
        factors = [own.values for place, own in terms.items() if place not in observed]
        if count := sum(bool(np.any(own != own[:1])) for own in factors):
            _warn(
                f"the pointwise log likelihood leaves out the model's factors ({count:,}), so "
                "`loo` ignores any data in them. Observe a censored value as a Bernoulli event",
                DiagnosticWarning,
            )
        terms = {place: column for place, column in terms.items() if place in observed}
    elif terms and not any(np.any(own.values) for own in terms.values()):
        raise NotPointwise("the model has no `observe`, and its factors only rule runs out")
    named = by_name(terms, len(distinct), "observed" if data else "factor")
    if any(len(slots) < len(distinct) or own.dtype == object for slots, own in named.values()):
        raise NotPointwise("the draws do not all observe the same points")
    families: defaultdict[str, dict[Name, SiteColumn]] = defaultdict(dict)
    for name, column in named.items():
        families[base_of(name)][name] = column
    points = {base: _of_family(family, data, rows) for base, family in families.items()}
    return {base: own for base, own in points.items() if own.indices}, data


def data_of(fit: Fit, slot: int) -> dict[Name, Datum]:
    """What the run of one row has observed. Raises `NotPointwise`."""
    with reading(fit.fed):
        return _data_of(_rerun(fit, np.array([slot])))


def _rerun(fit: Fit, slots: Slots) -> Population:
    if isinstance(fit.paths, LatestPaths):
        raise NotPointwise("with history=False there are no paths to score")
    if fit.model is None:
        raise NotPointwise("a result that was pickled has no model to run")
    taken = taken_from(fit.paths, slots, fit.steps, None)
    end = max(part.ancestry.end for part in taken)
    plan = RunPlan(taken, np.arange(len(slots)), 0, NEVER, NEVER, end, end, end)
    engine = fit.own_engine(len(slots), takes_offers=True, points=Points.SHOWN)
    finished = fit.options.run(engine, lambda own: follow(own, plan))
    population, found = finished.population, finished.log_likelihood
    totals = np.concatenate([part.log_likelihood for part in taken])
    for row in np.flatnonzero(~np.isclose(found, totals, 1e-6, 1e-6) & ~np.isnan(totals)):
        raise NotPointwise(
            f"the model now gives a draw the log likelihood {found[row]:.6g}, and gave it "
            f"{totals[row]:.6g}. Something that it reads has changed"
        )
    return population


def _data_of(population: Population) -> dict[Name, Datum]:
    few = few_of(len(population))
    return data_in(population.take(few).paths(), len(few))


def _of_family(family: dict[Name, SiteColumn], data: dict[Name, Datum], rows: Slots) -> Pointwise:
    indices, tables, values = list[tuple[Index, ...]](), [], list[Any]()
    # A lone one has no need of its number.
    is_lone = list(family) in ([LONE], [("factor", 0)])
    for name, (_, terms) in family.items():
        given, is_missing = data.get(name) or (None, np.zeros(terms.shape[1:], np.bool_))
        parts = [tuple(part) for part in np.argwhere(~is_missing).tolist()]
        indices += [(() if is_lone else indices_of(name)) + part for part in parts]
        tables.append(terms.reshape(len(terms), -1)[:, ~is_missing.ravel()])
        values += [None if given is None else given[part] for part in parts]
    array = as_array(values)
    is_kept = array.dtype.kind in "biuf" and not any(value is None for value in values)
    return Pointwise(indices, np.hstack(tables)[rows], array if is_kept else None)
