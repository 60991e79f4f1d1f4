"""What a filter expects of each observation, before it sees that step's data."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.accumulators import DATA, TERMS, VALUE, Name
from ppl.compiler import CompilePlan
from ppl.engines import Engine, Setup, choose_engine
from ppl.errors import CompileError, DiagnosticWarning, _warn
from ppl.filtering._filter import Filter, Resampling
from ppl.forecasting import CollectedPaths, Fit, ForecastPaths, few_of
from ppl.modeling import Drawn, Offers, Points, reading
from ppl.numerics import derive_key
from ppl.particles import SiteColumn


class Recipe(NamedTuple):
    """What gives a filter again, and any effective sample size that it must then come to."""

    particles: int
    key: int
    resampling: Resampling
    ess: float | None
    # For one that is quasi-random, and whose weights do not come again.
    changed_constant: Callable[[], str | None]


def one_step_ahead(recipe: Recipe, fit: Fit, draws: int, key: int) -> tuple[ForecastPaths, str]:
    """The filter runs again. Before each step, copies of its particles draw that step's data."""

    integrated = fit.model._integrated if fit.model else ()

    def job(engine: Engine) -> tuple[ForecastPaths, str]:
        own = Filter.begin(engine.start(recipe.particles, recipe.key), recipe.resampling)
        columns: dict[Name, SiteColumn] = {}
        offers, few = Offers(drawn=Drawn.ALL), few_of(draws)
        described: dict[Name, SiteColumn] = {}
        generator = np.random.default_rng(derive_key(key, "ancestors"))
        while not own.is_over and own.steps != fit.steps:
            levels = (np.arange(draws) + generator.random()) / draws
            totals = np.cumsum(own.weights.normalised)
            copies = own.population.take(totals.searchsorted(levels * totals[-1], "right"))
            copies.steer(offers, None, key)
            for name, column in copies.advance([VALUE, DATA, TERMS]).watched.items():
                described[name] = column.pick(few)
                columns |= {name: column} if name[0] == VALUE else {}
            copies.close()
            if own.advance() is None:
                raise own.degeneracy()
        own.population.close()
        if (
            recipe.changed_constant()
            if recipe.ess is None or engine.setup.model._integrated != integrated
            else not math.isclose(own.weights.ess, recipe.ess, rel_tol=1e-6)
        ):
            _warn(
                "the filter has not come to the same weights again. Something that the model reads "
                "may have changed since the fit, such as a global",
                DiagnosticWarning,
            )
        if not columns:
            raise TypeError("the model has no observations, and a factor cannot be predicted")
        paths = ForecastPaths(CollectedPaths(columns), CollectedPaths(described), draws, len(few))
        return paths, engine.name

    with reading(fit.fed):
        if integrated and (engine := _marginal_engine(fit)):
            return job(engine)
        return fit.options.run(fit.own_engine(recipe.particles + draws, points=Points.DRAWN), job)


def _marginal_engine(fit: Fit) -> Engine | None:
    assert fit.model is not None
    plan = CompilePlan(item_type=fit.fed.item_type if fit.fed else None, points=Points.DRAWN)
    setup = Setup(fit.model, fit.likelihoods, fit.options.threads, plan)
    setup.common.is_quiet = setup.common.warned_of_missing = True
    try:
        return choose_engine("compiled", setup, 1)
    except CompileError:
        _warn(
            "one_step_ahead integrates draws out only if each `observe` comes once in a step, "
            "under no branch on them. So it runs a plain filter, which may be far less precise",
            DiagnosticWarning,
        )
        return None
