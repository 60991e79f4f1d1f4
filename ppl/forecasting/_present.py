"""A forecast from particles that have no history."""

from typing import Any

import numpy as np

from ppl.accumulators import DATA, EVERY_NAME, TERMS, VALUE, Name
from ppl.compiler import CompilePlan
from ppl.engines import Engine
from ppl.forecasting._collected import CollectedPaths
from ppl.forecasting._fit import Fit
from ppl.forecasting._merging import are_close, merged_place
from ppl.forecasting._paths import ForecastPaths, few_of
from ppl.forecasting._pilots import count_earlier, run_pilots
from ppl.modeling import Drawn, Fed, Inventory, Model, Offers, Points, Stream, reading
from ppl.numerics import Flags
from ppl.particles import LatestPaths, Population, SiteColumn, Slots, Snapshot, taken_from
from ppl.storage import Codec, Present

_PURPOSES: dict[str, Any] = {"forgets": True, "takes_offers": True, "points": Points.DRAWN}
_TOTALS = {
    "log_prior": "the distribution of earlier draws",
    "log_likelihood": "earlier observations, or their distribution",
}


def from_present(
    fit: Fit, model: Model[Any], rows: Slots, key: int, redraw_from: int | None
) -> tuple[ForecastPaths, str, str | None, int]:
    """With the name of the engine, what the model changes, and its number of steps."""
    assert isinstance(fit.paths, LatestPaths)
    if fit.paths.present is None or fit.model is None:
        raise TypeError(
            "with history=False, a forecast goes on from the particles at their last observation. "
            "Those are not in a pickle, nor in a file that was saved after the end of the run"
        )
    slots, lanes = np.unique(rows, return_inverse=True)
    fed = fit.fed and Fed().extended(_items_for_stream(fit.model, model, fit.fed.count))
    with reading(fit.fed):
        snapshot = fit.paths.present.take(slots).snapshot()
    latest = {name: fit.paths.sites.column(name).pick(rows) for name in fit.paths.sites.names()}
    bases = [name for name in latest if isinstance(name, str)]
    (parameters,) = taken_from(fit.paths, slots, None, bases)

    def job(engine: Engine) -> tuple[ForecastPaths, str, str | None, int]:
        with reading(fed):
            old = fit._replace(fed=fed, plugins=()).own_engine(len(rows), **_PURPOSES)
            ours = _present(snapshot, old)
            if redraw_from is not None and redraw_from < ours.step:
                raise ValueError(f"with history=False, redraw_from must be {ours.step:,} or more")
            if {old.name, engine.name} != {fit.engine}:  # Each writes values down in its own way.
                old, engine = old.fallback or old, engine.fallback or engine
                ours = _present(old.load(ours, key, _codec(old)).snapshot(), old)
            base, theirs = map(
                _present, run_pilots(old, engine, key, ours.step, parameters), (old, engine)
            )
        places = [(own, merged_place(node, base, theirs)) for own, node in ours.places]
        blank = [(np.arange(ours.size), {"kind": "list", "parts": []})]
        start = ours._replace(places=places, latest=[], accumulators=blank)
        (population := engine.load(start, key, _codec(engine))).resample(lanes)
        columns, is_failed, steps = _future(population, ours.step, redraw_from)
        runs, few = CollectedPaths(latest | columns, population.paths()), few_of(len(rows))
        earlier = count_earlier(engine, key, ours.step, list(runs.names(VALUE)))
        paths = ForecastPaths(runs, runs.only(few), len(rows), len(few), earlier)
        paths.is_failed = is_failed
        changes = [
            c for n, c in _TOTALS.items() if not are_close(base.tallies[n], theirs.tallies[n])
        ]
        if redraw_from is None and fit.changed_constant and (constant := fit.changed_constant()):
            changes.append(f"{constant}, which with history=False cannot be checked")
        return paths, engine.name, next(iter(changes), None), steps

    return fit.options.run(fit.options.engine_for(model, CompilePlan(**_PURPOSES), len(rows)), job)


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


def _future(
    population: Population, step: int, redraw_from: int | None
) -> tuple[dict[Name, SiteColumn], Flags, int]:
    """With no history, its values must be gathered as they are drawn."""
    columns, is_failed = dict[Name, SiteColumn](), np.zeros(len(population), np.bool_)
    while True:
        is_redrawn = redraw_from is not None and step >= redraw_from
        population.steer(Offers(drawn=Drawn.OBSERVED if is_redrawn else Drawn.MISSING))
        taken = population.advance([EVERY_NAME, VALUE, DATA, TERMS])
        columns |= taken.watched
        is_failed[list(taken.failed)] = True
        if not taken.observed:
            return columns, is_failed, step
        step += 1
