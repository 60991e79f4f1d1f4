"""Private: the two ways to run a model's particles, and the choice between them."""

from ppl.engines._choice import ENGINES, EngineRecipe, choose_engine
from ppl.engines._collector import collecting_sparingly
from ppl.engines._engine import BeyondCompiledCode, Engine, Setup, SweepRule, follow
from ppl.engines._runs import NUMERICAL_ERRORS, Order, Runs, describe_error
