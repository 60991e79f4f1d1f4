"""A forecast from particles that have no history."""

from typing import Any

import numpy as np

from ppl.accumulators import DATA, EVERY_NAME, TERMS, VALUE, Name
from ppl.compiler import CompilePlan
from ppl.engines import Engine
from ppl.errors import ModelError
from ppl.forecasting._collected import CollectedPaths
from ppl.forecasting._fit import Fit
from ppl.forecasting._merging import are_close, merged_place
from ppl.forecasting._paths import ForecastPaths, few_of
from ppl.modeling import Drawn, Fed, Inventory, Model, Offers, Points, Stream, reading
from ppl.particles import LatestPaths, Population, SiteColumn, Slots, Snapshot
from ppl.storage import Codec, Present

_PILOTS = {"compiled": 64, "tasks": 8}
_TOTALS = {
    "log_prior": "the distribution of earlier draws",
    "log_likelihood": "earlier observations, or their distribution",
}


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
            ours = _present(snapshot, old)
            if redraw_from is not None and redraw_from < ours.step:
                raise ValueError(f"with history=False, redraw_from must be {ours.step:,} or more")
            if {old.name, engine.name} != {fit.engine}:  # Each writes values down in its own way.
                old, engine = old.fallback or old, engine.fallback or engine
                ours = _present(old.load(ours, key, _codec(old)).snapshot(), old)
            base = _pilots(old, key, ours.step)
        theirs = _pilots(engine, key, ours.step)
        places = [(own, merged_place(node, base, theirs)) for own, node in ours.places]
        blank = [(np.arange(ours.size), {"kind": "list", "parts": []})]
        start = ours._replace(places=places, latest=[], accumulators=blank)
        (population := engine.load(start, key, _codec(engine))).resample(lanes)
        changes = (
            c for n, c in _TOTALS.items() if not are_close(base.tallies[n], theirs.tallies[n])
        )
        return _future(population, latest, ours.step, redraw_from), engine.name, next(changes, None)

    return fit.machinery.run(fit.machinery.engine_for(model, plan, len(rows)), job)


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


def _codec(engine: Engine) -> Codec:
    return Codec(engine.setup.inventory, keeps_objects=True, opens_records=engine.name == "tasks")


def _present(snapshot: Snapshot, engine: Engine) -> Present:
    present = snapshot.portable(_codec(engine))
    assert isinstance(present, Present)
    return present


def _pilots(engine: Engine, key: int, steps: int) -> Present:
    size = _PILOTS[engine.name]
    pilots, taken = engine.start(1, key, False).take(np.zeros(size, np.intp)), 0
    while taken < steps:
        if count := pilots.coast(steps - taken):
            taken += count
        elif (step := pilots.advance(forgives=True)).observed:
            taken += 1
        else:
            raise next(iter(step.errors.values()), None) or ModelError(
                f"{engine.setup.model.__name__} ends after {taken:,} of the {steps:,} steps that "
                "the fit has taken; give it all the data so far, and then the missing ones"
            )
    return _present(pilots.snapshot(), engine)


def _future(
    population: Population, latest: dict[Name, SiteColumn], start: int, redraw_from: int | None
) -> ForecastPaths:
    """With no history, its values must be gathered as they are drawn."""
    size, step, drawn = len(population), start, Drawn.NONE
    columns, is_failed, is_running = dict(latest), np.zeros(size, np.bool_), True
    while is_running:
        wanted = Drawn.MISSING if redraw_from is None or step < redraw_from else Drawn.ALL
        if wanted is not drawn:
            population.steer(Offers(drawn=(drawn := wanted)))
        taken = population.advance([EVERY_NAME, VALUE, DATA, TERMS])
        columns |= taken.watched
        is_failed[list(taken.failed)] = True
        is_running, step = taken.observed, step + 1
    runs, few = CollectedPaths(columns, population.paths()), few_of(size)
    paths = ForecastPaths(runs, runs.only(few), size, len(few), start)
    paths.is_failed = is_failed
    return paths
