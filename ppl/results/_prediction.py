"""Runs a model on posterior draws, to forecast."""

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ppl.accumulators import Chain, Name, base_of, canonical_name, format_name
from ppl.errors import DiagnosticWarning, ModelError, _warn
from ppl.modeling import Given, Model, Purpose, Run
from ppl.numerics import Array, derive_key
from ppl.particles import Paths, SiteColumn, TracedPaths, columns_of, values_by_slot


class PredictedPaths(TracedPaths):
    """The observations are sites too: an unnamed or repeated one gets its number as an index."""

    @functools.cached_property
    def observed(self) -> dict[Name, SiteColumn]:
        return columns_of([_named(Chain(run.observed).rows()) for run in self._runs])

    @functools.cached_property
    def columns(self) -> dict[Name, SiteColumn]:
        latent, observed = super().columns, self.observed
        if clash := set(map(base_of, latent)) & set(map(base_of, observed)):
            raise ModelError(
                f"{format_name(min(clash))} names both a draw and an observation; rename one"
            )
        return latent | observed


def predict(
    model: Model[Any], fitted: Paths, weights: Array, draws: int, key: int
) -> PredictedPaths:
    generator = np.random.default_rng(derive_key(key, "posterior draws"))
    parents = generator.choice(len(weights), draws, p=weights)
    start = model._start(Purpose.PREDICT, key, ())
    given = {
        slot: Given(values, "predict", model.__name__, exact=True)
        for slot, values in values_by_slot(fitted, parents.tolist()).items()
    }
    runs: list[Run] = []
    for slot, parent in enumerate(parents):
        with start.copy() as task:
            task._move(Purpose.PREDICT.key(key), slot)
            task._require(given[parent])
            collections.deque(task, maxlen=0)
        runs.append(task._attachment)
    runs[0].common.close(missing=0)
    paths = PredictedPaths(runs)
    if paths.observations > fitted.observations:
        _warn(
            f"the model has {paths.observations - fitted.observations} more observations or "
            "factors than the fit had, and the forecast is not conditioned on them; mark the "
            "future as missing, or fit the longer data",
            DiagnosticWarning,
        )
    if dropped := fitted.pinned - paths.pinned:
        _warn(
            f"the fit had {format_name(min(dropped))} conditioned or fixed, and the forecast draws "
            "it from the prior; do the same to this model",
            DiagnosticWarning,
        )
    return paths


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
