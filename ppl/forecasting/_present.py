"""A forecast from particles that have no history.

Their variables hold what they have drawn, but also what came from the data, such as the length of a
loop. To tell the two apart, a few *pilots* run both models from the start, on the same random
numbers. What is the same for both comes from the particles, and the rest from the new model.
"""

import math
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from ppl.accumulators import DATA, EVERY_NAME, TERMS, VALUE
from ppl.compiler import CompilePlan
from ppl.engines import Engine
from ppl.errors import ModelError
from ppl.forecasting._collected import CollectedPaths
from ppl.forecasting._fit import Fit
from ppl.forecasting._paths import ForecastPaths, few_of
from ppl.modeling import Drawn, Fed, Inventory, Model, Offers, Points, Stream, reading
from ppl.particles import LatestPaths, Population, Slots, Step, Weights
from ppl.storage import Node, Present

_PILOTS = {"compiled": 64, "tasks": 8}
_ABSENT: Any = object()
_ADVICE = "Fit with history=True, or name the parameters to take in `keep`"


def forecast_from_present(
    fit: Fit, model: Model[Any], rows: Slots, key: int, redraw_from: int | None
) -> tuple[ForecastPaths, str, str | None]:
    """With the name of the engine, and what the model changes."""
    assert isinstance(fit.paths, LatestPaths)
    if fit.paths.present is None or fit.model is None:
        raise TypeError(
            "with history=False, a forecast goes on from the particles at their last observation. "
            "Those are not in a pickle, nor in a file that was saved after the end of the run"
        )
    slots, lanes = np.unique(rows, return_inverse=True)
    plan = CompilePlan(forgets=True, points=Points.DRAWN)
    fed = fit.fed and Fed().extended(_items_for_stream(fit.model, model, fit.fed.count))
    with reading(fit.fed):
        snapshot = fit.paths.present.take(slots).snapshot()
    latest = {name: fit.paths.sites.column(name).pick(rows) for name in fit.paths.sites.names()}

    def job(engine: Engine) -> tuple[ForecastPaths, str, str | None]:
        with reading(fed):
            old = fit._replace(fed=fed, plugins=()).own_engine(len(rows), forgets=True)
            codec, size = old.setup.codec(), _PILOTS[engine.name]
            ours = snapshot.portable(codec)
            assert isinstance(ours, Present)
            if redraw_from is not None and redraw_from < ours.step:
                raise ValueError(f"with history=False, redraw_from must be {ours.step:,} or more")
            # Each engine has its own way to write a value down.
            if {old.name, engine.name} != {fit.engine}:
                old, engine = old.fallback or old, engine.fallback or engine
                ours = _present_of(old.load(ours, key, codec), old)
            base = _pilots(old, size, key, ours.step)
        theirs = _pilots(engine, size, key, ours.step)
        places = [(own, _merged_place(node, base, theirs)) for own, node in ours.places]
        blank = [(np.arange(ours.size), {"kind": "list", "parts": []})]
        start = ours._replace(places=places, latest=[], accumulators=blank)
        population = engine.load(start, key, engine.setup.codec())
        population.resample(lanes)
        columns, is_failed = dict(latest), np.zeros(len(rows), np.bool_)
        for step in _future(population, ours.step, redraw_from):
            columns |= step.watched
            is_failed[list(step.failed)] = True
        runs = CollectedPaths(columns, population.paths())
        few = few_of(len(rows))
        paths = ForecastPaths(runs, runs.only(few), len(rows), len(few), ours.step)
        paths.is_failed = is_failed
        totals = [(base.tallies[name], theirs.tallies[name]) for name in _TOTALS]
        changes = (
            _TOTALS[n] for n, pair in zip(_TOTALS, totals, strict=True) if not _are_close(*pair)
        )
        return paths, engine.name, next(changes, None)

    return fit.machinery.run(fit.machinery.engine_for(model, plan, len(rows)), job)


_TOTALS = {
    "log_prior": "the distribution of earlier draws",
    "log_likelihood": "earlier observations, or their distribution",
}


def _items_for_stream(fitted: Model[Any], model: Model[Any], count: int) -> list[Any]:
    """The fit's own items are gone, so its pilots read those that the new model has."""
    (name,) = (n for n, own in Inventory(fitted).arguments.items() if isinstance(own, Stream))
    items = Inventory(model).arguments.get(name)
    if isinstance(items, Stream) or not hasattr(items, "__len__") or len(items) < count:  # type: ignore[arg-type]
        raise ValueError(
            f"to forecast from a stream, pass as `{name}` the {count:,} items so far, and then "
            f"the missing ones. None may stand for those that are gone: [None] * ({count} + 14)"
        )
    return list(items)[:count]  # type: ignore[arg-type]


def _present_of(population: Population, engine: Engine) -> Present:
    present = population.snapshot().portable(engine.setup.codec())
    assert isinstance(present, Present)
    return present


def _pilots(engine: Engine, size: int, key: int, steps: int) -> Present:
    pilots, taken = engine.start(1, key, False).take(np.zeros(size, np.intp)), 0
    while taken < steps:
        if leap := pilots.leap(Weights.equal(size), 0.0, steps - taken, None):
            taken += len(leap.ess)
        elif (step := pilots.advance(forgives=True)).observed:
            taken += 1
        else:
            raise next(iter(step.errors.values()), None) or ModelError(
                f"{engine.setup.model.__name__} ends after {taken:,} of the {steps:,} steps that "
                "the fit has taken; give it all the data so far, and then the missing ones"
            )
    return _present_of(pilots, engine)


def _future(population: Population, step: int, redraw_from: int | None) -> Iterator[Step]:
    is_running, drawn = True, Drawn.NONE
    while is_running:
        wanted = Drawn.MISSING if redraw_from is None or step < redraw_from else Drawn.ALL
        if wanted is not drawn:
            population.steer(Offers(drawn=(drawn := wanted)))
        taken = population.advance([EVERY_NAME, VALUE, DATA, TERMS])
        is_running, step = taken.observed, step + 1
        yield taken


class _Conflict(Exception):
    """Its arguments are the keys that lead to the value."""


def _merged_place(ours: Node, base: Present, theirs: Present) -> Node:
    if ours is None:
        return None
    conflict = _Conflict()
    for rows, old in base.places:
        for others, new in theirs.places:
            if old and new and np.array_equal(rows, others) and _sites(old) == _sites(ours):
                try:
                    return _merged(ours, old, new)
                except _Conflict as error:
                    conflict = error
    _refuse(conflict.args)


def _sites(place: Node) -> list[Any]:
    """The `yield` at which each call waits."""
    calls = (call["parts"] for call in place["parts"]["calls"]["parts"])
    return [(call.get("function"), call.get("yield")) for call in calls]


def _merged(ours: Node, base: Node, theirs: Node) -> Node:
    if _are_alike(base, theirs):
        return ours
    if _are_alike(ours, base) and _is_constant(theirs):
        return theirs
    kinds = {node.get("kind") if isinstance(node, dict) else None for node in (ours, base, theirs)}
    if len(kinds) > 1 or None in kinds or "parts" not in ours:
        raise _Conflict
    own, old, new = (node["parts"] for node in (ours, base, theirs))
    if isinstance(new, list):
        if not len(own) == len(old) == len(new):
            raise _Conflict
        return ours | {"parts": list(map(_merged, own, old, new))}
    parts = {}
    for name, part in new.items():
        try:
            parts[name] = _merged(own.get(name, _ABSENT), old.get(name, _ABSENT), part)
        except _Conflict as conflict:
            raise _Conflict(name, *conflict.args) from None
    return ours | {"parts": {name: part for name, part in parts.items() if part is not _ABSENT}}


def _are_alike(a: Any, b: Any) -> bool:
    """Of two nodes, up to rounding."""
    if isinstance(a, dict) and isinstance(b, dict):
        if {a.get("kind"), b.get("kind")} <= {"python", "numpy"}:
            return _are_alike(a["values"], b["values"])
        return a.keys() == b.keys() and all(_are_alike(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_are_alike, a, b))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        is_numeric = a.dtype.kind in "biuf" and b.dtype.kind in "biuf"
        return a.shape == b.shape and (_are_close(a, b) if is_numeric else bool((a == b).all()))
    if isinstance(a, int | float) and isinstance(b, int | float):
        return math.isclose(a, b, rel_tol=1e-12) or (a != a and b != b)
    return a is b or (type(a) is type(b) is str and a == b)


def _are_close(a: Any, b: Any) -> bool:
    return np.array_equal(a, b) or bool(np.allclose(a, b, 1e-12, 0.0, equal_nan=True))


def _is_constant(node: Node) -> bool:
    """Whether all the pilots have one value."""
    if not isinstance(node, dict):
        return True
    parts = node.get("parts", ())
    is_flat = len(node.get("values", [0])) == 1
    return is_flat and all(map(_is_constant, parts.values() if isinstance(parts, dict) else parts))


def _refuse(keys: tuple[str, ...]) -> NoReturn:
    if keys[:2] == ("calls", "variables"):
        raise ModelError(
            f"with history=False the forecast cannot go on from the particles: their `{keys[2]}` "
            f"depends on draws, and would be different under this model or these data. {_ADVICE}"
        )
    raise ModelError(
        "with history=False the forecast cannot go on from the particles: this model does not come "
        f"to the same place in the same number of steps. {_ADVICE}"
    )
