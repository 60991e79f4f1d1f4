"""Private: the two ways to run a model's particles, and the choice between them."""

from ppl.engines._choice import ENGINES, EngineRecipe, choose_engine, deferred_engine
from ppl.engines._compiled.parameter_filters import ParameterFilter
from ppl.engines._completion import CompletedPaths
from ppl.engines._engine import (
    NUMERICAL_ERRORS,
    BeyondCompiledCode,
    Engine,
    Kept,
    Order,
    Runs,
    Setup,
    SweepRule,
    describe_error,
    follow,
    require_room_for_runs,
)
from ppl.engines._explain import explain
from ppl.engines._integrable import marginalizing
from ppl.engines._replay import require_densities
