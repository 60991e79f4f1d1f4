"""Runs a model on posterior draws, to forecast."""

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ppl.accumulators._chain import Chain
from ppl.accumulators._names import Name, canonical_name
from ppl.errors import DiagnosticWarning, _warn
from ppl.modeling import Model
from ppl.modeling._given import Given
from ppl.modeling._run import Purpose, Run
from ppl.numerics import derive_key
from ppl.results._paths import Column, Paths, TracedPaths, columns_of
from ppl.results._statistics import Array


class PredictedPaths(TracedPaths):
    """The observations are sites too: an unnamed or repeated one gets its number as an index."""

    @functools.cached_property
    def columns(self) -> dict[Name, Column]:
        observed = columns_of([_named(Chain(run.observed).rows()) for run in self._runs])
        return super().columns | observed


def predict(
    model: Model[Any], fitted: Paths, weights: Array, draws: int, key: int
) -> PredictedPaths:
    generator = np.random.default_rng(derive_key(key, "posterior draws"))
    parents = generator.choice(len(weights), draws, p=weights)
    start = model._start(Purpose.PREDICT, key, ())
    given = _values_of(fitted, set(parents.tolist()), model.__name__)
    runs: list[Run] = []
    for slot, parent in enumerate(parents):
        with start.copy() as task:
            task._move(key, slot)
            task._require(given[parent])
            collections.deque(task, maxlen=0)
        runs.append(task._attachment)
    runs[0].ledger.close(missing=0)
    paths = PredictedPaths(runs)
    if paths.observations > fitted.observations:
        _warn(
            f"the model has {paths.observations - fitted.observations} more observations or "
            "factors "
            "than the fit had, and the forecast is not conditioned on them; mark the future as "
            "missing, or fit the longer data",
            DiagnosticWarning,
        )
    return paths


def _values_of(fitted: Paths, slots: set[int], model_name: str) -> dict[int, Given]:
    values: dict[int, dict[Name, Any]] = {slot: {} for slot in slots}
    for name, column in fitted.columns.items():
        for row in np.flatnonzero(np.isin(column.slots, list(slots))):
            values[column.slots[row]][name] = column.values[row]
    return {slot: Given(own, "predict", model_name) for slot, own in values.items()}


def _named(rows: Sequence[tuple[Any, ...]]) -> list[tuple[Name, Any]]:
    names = ["observed" if name is None else canonical_name(name) for name, _ in rows]
    totals, seen = collections.Counter(names), collections.Counter[Name]()
    named: list[tuple[Any, Any]] = []
    for name, (own_name, value) in zip(names, rows, strict=True):
        parts: Iterable[Any] = (name,) if isinstance(name, str) else name
        numbered = own_name is None or totals[name] > 1
        named.append(((*parts, seen[name]) if numbered else name, value))
        seen[name] += 1
    return named
