"""Runs a model on posterior draws, to forecast."""

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from ppl.accumulators import (
    UNNAMED,
    Accumulator,
    Chain,
    Link,
    Name,
    Site,
    base_of,
    canonical_name,
    format_name,
    is_unnamed,
    links,
)
from ppl.errors import DiagnosticWarning, ModelError, _warn
from ppl.modeling import Given, Model, Purpose, Retraced, Run
from ppl.numerics import Array, derive_key
from ppl.particles import Paths, SiteColumn, Slots, TracedPaths, columns_of, values_along
from ppl.results._matching import unnamed_to_redraw
from ppl.results._origin import Origin
from ppl.results._pointwise import terms_of
from ppl.results._thinning import equal_draws

# From so many draws on, a forecast takes the rows that the fit's export has, as `loo_pit` pairs
# the two. Fewer are drawn at random, so that each seed shows other ones.
_LEAST_PAIRED = 100


class _PointShapes(Accumulator):
    """How the observed arrays divide into data points."""

    name = "ppl.point_shapes"

    def __init__(self) -> None:
        # By the name without indices, and the shape of the value.
        self.shapes: dict[tuple[str, tuple[int, ...]], tuple[int, ...]] = {}

    def on_observe(self, site: Site) -> Self:
        if site.dist is not None and isinstance(site.value, np.ndarray):
            key = base_of(site.name or "observed"), site.value.shape
            self.shapes[key] = np.shape(terms_of(site))
        return self


class PredictedPaths(TracedPaths):
    """The observations are sites too: an unnamed or repeated one gets its number as an index."""

    def __init__(self, runs: Sequence[Run], chains: int | None, has_unnamed: bool) -> None:
        """The runs come from the draws of that many `chains`, one chain after the other."""
        super().__init__(runs)
        self.chains = chains
        # Whether it took draws with no name from the fit. It keeps none.
        self.has_unnamed = has_unnamed

    def point_shape(self, name: Name) -> tuple[int, ...]:
        """The leading axes of an observation's value, along which its data points lie."""
        shape = self.observed[name].values.shape[1:]
        (points,) = self._runs[0].plugins
        assert isinstance(points, _PointShapes)
        return points.shapes.get((base_of(name), shape), shape)

    def names_along(self, slots: Slots) -> list[list[Name]]:
        observed = (_named(Chain(self._runs[slot].observed).rows()) for slot in slots)
        pairs = zip(super().names_along(slots), observed, strict=True)
        return [latent + [name for name, _ in own] for latent, own in pairs]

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
    model: Model[Any],
    origin: Origin,
    fitted: Paths,
    weights: Array,
    chains: int | None,
    steps: int,
    draws: int,
    key: int,
) -> PredictedPaths:
    if isinstance(fitted, PredictedPaths) and (
        fitted.has_unnamed or fitted.observed or fitted.names(UNNAMED)
    ):
        raise TypeError("this result is a forecast itself; call `predict` on the result of the fit")
    rows = _parents(weights, chains, draws, key)
    parents, start = rows.ravel(), model._start(Purpose.PREDICT, key, [_PointShapes()])
    has_unnamed = bool(fitted.names(UNNAMED))
    redrawn = unnamed_to_redraw(model, origin, fitted, steps, parents) if has_unnamed else []
    runs: list[Run] = []
    for slot, values in enumerate(values_along(fitted, parents)):
        for name in redrawn:
            values.pop(name, None)
        with start.copy() as task:
            task._move(Purpose.PREDICT.key(key), slot)
            task._require(_given(values, model))
            collections.deque(task, maxlen=0)
        runs.append(run := task._attachment)
        run.given = run.look_back = None
        if has_unnamed:
            run.trace = _without_unnamed(run.trace)
        start._attachment.plugins = []  # The first run has shown the shapes.
    runs[0].common.close(missing=0)
    paths = PredictedPaths(runs, chains and len(rows), has_unnamed)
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


def _given(values: dict[Name, Any], model: Model[Any]) -> Given:
    named = {name: value for name, value in values.items() if not is_unnamed(name)}
    return Given(named, "predict", model.__name__, exact=True, unnamed=Retraced(values))


def _without_unnamed(trace: Link) -> Link:
    """The runs share no links, so those draws would fill the memory."""
    rest = [link for link in links(trace) if not is_unnamed(link[1])]
    trace = None
    for link in reversed(rest):
        trace = trace, *link[1:]
    return trace


def _parents(weights: Array, chains: int | None, draws: int, key: int) -> Slots:
    """As `[chain, draw]`."""
    if draws < _LEAST_PAIRED:
        generator = np.random.default_rng(derive_key(key, "posterior draws"))
        return generator.choice(len(weights), (1, draws), p=weights)
    if chains and draws <= len(weights) and not draws % chains:
        return equal_draws(weights, chains, draws // chains)
    return equal_draws(weights, None, draws)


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
