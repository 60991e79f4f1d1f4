"""Many runs of a model that draw its observations too."""

from collections.abc import Mapping
from typing import Any

from ppl._checks import MOST_PARTICLES, check_choice, check_count, check_threads
from ppl.engines import ENGINES
from ppl.forecasting import EngineOptions, simulation
from ppl.modeling import Model, Purpose, require_model
from ppl.numerics import key_from_seed
from ppl.results._origin import Kind, Origin
from ppl.results._predictions import prediction
from ppl.results._result import Result


def simulate(
    model: Model[Any],
    *,
    draws: int = 1000,
    values: Mapping[Any, Any] | None = None,
    seed: int | None = None,
    engine: str = "auto",
    threads: int | None = None,
) -> Result:
    """Runs from the prior, or with the draws that `values` gives, that draw the observations too.

    The data give only their shapes, and factors have no effect. `engine` and `threads` are as for
    a sampler.

    >>> from ppl import model, observe, sample
    >>> from ppl.distributions import Normal
    >>> @model
    ... def location(y):
    ...     x = yield sample("x", Normal(0, 1))
    ...     yield observe(Normal(x, 1), y, name="y")
    >>> simulate(location([None] * 3), draws=5, values={"x": 2.0}, seed=1)["y"].shape
    (5, 3)
    """
    model, draws = require_model(model)._on_its_own(), check_count("draws", draws, MOST_PARTICLES)
    options = EngineOptions(check_choice("engine", engine, ENGINES), check_threads(threads), True)
    key = Purpose.SIMULATE.key(key_from_seed(seed))
    origin = Origin(Kind.SIMULATED, model, options=options._replace(is_strict=False), key=key)
    return Result(*prediction(*simulation(model, values, draws, key, options), origin, {}))
