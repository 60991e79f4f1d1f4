"""The log likelihood of each data point, for some rows of a result.

Samplers keep only the totals, so the model runs again on each row's draws.
"""

import collections
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl._progress import progress_bar
from ppl.accumulators import (
    MOST_STACKED_ELEMENTS,
    Index,
    LogLikelihood,
    Name,
    Site,
    base_of,
    canonical_name,
)
from ppl.modeling import ModelTask, Purpose, Retraced, reading
from ppl.numerics import Array
from ppl.particles import Paths, Replayable, Slots, as_array, values_along
from ppl.results._latest_paths import LatestPaths
from ppl.results._origin import Origin
from ppl.results._sites import Element


class NotPointwise(Exception):
    """The reason why a result has no pointwise log likelihood."""


class Points(NamedTuple):
    """The data points of one name, without those that are missing."""

    indices: list[tuple[Index, ...]]
    # A row for each of the result's that was asked for.
    log_likelihood: Array
    # None unless they are numbers of one shape, and the same in each row.
    values: NDArray[Any] | None


class _Observation(NamedTuple):
    """An observation or a factor."""

    name: Name | None
    is_factor: bool
    value: Any
    # One number, or one for each of the value's independent parts; NaN for a missing one.
    terms: float | Array
    ends_step: bool


def pointwise(origin: Origin, paths: Paths, slots: Slots, steps: int) -> dict[str, Points]:
    """`steps` is how far the rows have come, if they are not whole. Raises `NotPointwise`."""
    if isinstance(paths, LatestPaths):
        raise NotPointwise("with history=False there are no paths to score")
    if origin.model is None:
        raise NotPointwise("a result that was pickled has no model to run")
    distinct, rows = np.unique(slots, return_inverse=True)
    with reading(origin.fed):
        runs = _Reruns(origin, paths, None if origin.is_whole else steps)
        first, last = runs.of(distinct[[0, -1]])
        terms = _terms(first)
        if len(slots) * len(terms) > MOST_STACKED_ELEMENTS:
            raise NotPointwise(f"it would fill over {MOST_STACKED_ELEMENTS:,} elements")
        is_scalar = all(np.size(step.terms) == 1 for step in first)
        is_scalar &= not (runs.has_own_likelihood or runs.has_extra_sites)
        varying = _varying_values(first, last)
        known = (
            is_scalar and isinstance(paths, Replayable) and paths.log_likelihood_by_step(distinct)
        )
        if known:
            table = known.log_likelihood[:, : len(terms)]
        else:
            table = np.empty((len(distinct), len(terms)))
            with progress_bar(None, "log likelihood", len(distinct)) as count:
                for row, run in enumerate(runs.of(distinct)):
                    varying |= _varying_values(first, run)
                    table[row] = _terms(run)
                    count(1)
    return _by_name(first, table[rows], varying)


class _Reruns:
    def __init__(self, origin: Origin, paths: Paths, steps: int | None) -> None:
        assert origin.model is not None
        self._paths, self._steps = paths, steps
        self._totals = paths.accumulated(LogLikelihood.name)
        likelihoods = [plugin for plugin in origin.plugins if isinstance(plugin, LogLikelihood)]
        # With either of these, the weight of a step is not that of one point.
        self.has_own_likelihood, self.has_extra_sites = bool(likelihoods), False
        self._start = origin.model._start(Purpose.EVALUATE, 0, likelihoods)
        self._start._attachment.common.is_quiet = True

    def of(self, slots: Slots) -> Iterator[list[_Observation]]:
        for slot, values in zip(slots, values_along(self._paths, slots), strict=True):
            with self._start.copy() as task:
                task._give(Retraced(values))
                steps = [] if self._steps == 0 else list(_observations_of(task, self._steps))
                total = task._attachment.log_likelihood
            if not np.isclose(total, self._totals[slot], rtol=1e-6, atol=1e-6):
                raise NotPointwise(
                    f"the model now gives a draw the log likelihood {total:.6g}, and gave it "
                    f"{self._totals[slot]:.6g}. Something that it reads has changed"
                )
            self.has_extra_sites |= not all(step.ends_step for step in steps)
            if not all(step.is_factor for step in steps):  # Then factors are no points.
                steps = [step for step in steps if step.ends_step or not step.is_factor]
            yield steps


def _observations_of(task: ModelTask, steps: int | None) -> Iterator[_Observation]:
    run = task._attachment
    run.scores = []
    for _ in task:
        for name, site, ends_step in run.scores:
            name = None if name is None else canonical_name(name)
            if site is None:
                yield _Observation(name, False, None, np.nan, ends_step)
            else:
                yield _Observation(name, site.dist is None, site.value, terms_of(site), ends_step)
        run.scores.clear()
        if run.rng.step == steps:
            return


def terms_of(site: Site) -> float | Array:
    if site.dist is None or not isinstance(site.value, np.ndarray | tuple):
        return site.log_prob
    with np.errstate(all="ignore"):
        terms = np.asarray(site.dist._log_prob_terms(site.value), float)
    if not terms.ndim:
        return site.log_prob
    is_missing = np.isnan(np.asarray(site.value, float)).reshape(*terms.shape, -1).any(axis=-1)
    return np.where(is_missing, np.nan, terms)


def _terms(run: list[_Observation]) -> Array:
    parts = [step.terms for step in run]
    if all(type(part) is float for part in parts):
        return np.array(parts, float)
    return np.concatenate([np.ravel(part) for part in parts])


def _varying_values(first: list[_Observation], other: list[_Observation]) -> set[int]:
    """The steps in which two runs observed different values."""
    if len(first) != len(other) or not all(map(_is_same_point, first, other)):
        raise NotPointwise("the draws do not all observe the same points")
    return {
        number
        for number, (a, b) in enumerate(zip(first, other, strict=True))
        if a.value is not b.value and not _is_equal(a.value, b.value)
    }


def _is_same_point(a: _Observation, b: _Observation) -> bool:
    if a.name != b.name or a.is_factor != b.is_factor:
        return False
    if type(a.terms) is float and type(b.terms) is float:
        return (a.terms == a.terms) == (b.terms == b.terms)
    return np.array_equal(np.isnan(a.terms), np.isnan(b.terms))


def _is_equal(a: Any, b: Any) -> bool:
    if type(a) is np.ndarray and a.dtype.kind in "biuf":
        return np.array_equal(a, b, equal_nan=True)
    return isinstance(a, int | float | np.number | np.bool_) and bool(a == b)


def _by_name(run: list[_Observation], table: Array, varying: set[int]) -> dict[str, Points]:
    has_observations = any(not step.is_factor for step in run)
    names = [step.name or ("factor" if step.is_factor else "observed") for step in run]
    totals, seen = collections.Counter(names), collections.Counter[Name]()
    found: collections.defaultdict[str, list[Any]] = collections.defaultdict(list)
    columns = itertools.count()
    for number, (name, step) in enumerate(zip(names, run, strict=True)):
        indices = Element(name).indices + (seen[name],) * (totals[name] > 1)
        seen[name] += 1
        for part, term in np.ndenumerate(step.terms):
            column, is_data = next(columns), not (step.is_factor or number in varying)
            if not (np.isnan(term) or (step.is_factor and has_observations)):
                value = np.asarray(step.value)[part] if part else step.value
                found[base_of(name)].append((indices + part, column, value, is_data))
    points = {}
    for base, rows in found.items():
        own, places, values, are_data = zip(*rows, strict=True)
        array = as_array(list(values))
        is_kept = all(are_data) and array.dtype.kind in "biuf"
        points[base] = Points(list(own), table[:, places], array if is_kept else None)
    return points
