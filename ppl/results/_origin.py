"""Where a result came from."""

import enum
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ppl.accumulators import Accumulator, LogLikelihood, Name
from ppl.forecasting import EngineOptions, Fit, ForecastPaths
from ppl.modeling import Fed, Model


class Kind(enum.Enum):
    """How the rows of a result were made, which decides how they can go wrong."""

    INDEPENDENT = enum.auto()
    RESAMPLED = enum.auto()
    TEMPERED = enum.auto()
    NESTED = enum.auto()
    SMOOTHED = enum.auto()
    CHAINS = enum.auto()
    FORECAST = enum.auto()
    SIMULATED = enum.auto()
    REPLICATED = enum.auto()
    AHEAD = enum.auto()

    @property
    def draws_observations(self) -> bool:
        return self.value >= Kind.FORECAST.value

    @property
    def knows_ancestors(self) -> bool:
        """Other samplers move or splice their paths, which leaves no one line of descent."""
        return self in (Kind.INDEPENDENT, Kind.RESAMPLED)


@dataclass(frozen=True)
class Origin:
    """With what it takes to run the model again on a row."""

    kind: Kind
    model: Model[Any] | None = None
    plugins: tuple[Accumulator, ...] = ()
    fed: Fed | None = None
    # Whether the rows are runs to the model's end, or only through the steps so far.
    is_whole: bool = True
    # For a smoother: the least effective number of particles that its paths go through, and where.
    narrowest: tuple[float, int] = (math.inf, 0)
    # What the sampler has seen that spoils the whole run, under a word for each kind.
    troubles: Mapping[str, str] = field(default_factory=dict)
    # The runs in which `solve_ode` failed.
    failures: int = 0
    options: EngineOptions = field(default_factory=EngineOptions)
    # For a filter: gives its one-step-ahead predictions, from a number of draws and a key.
    look_ahead: Callable[[Fit, int, int], tuple[ForecastPaths, str]] | None = None
    # With history=False: names a constant of the model that has changed since, if one has.
    changed_constant: Callable[[], str | None] | None = None
    # The sites that all rows were given, and that resampling has therefore not worn down.
    given: frozenset[Name] = frozenset()
    # For a forecast that draws only the observations that are missing.
    keeps_data: bool = False
    # For what breaks ties.
    key: int = 0

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A pickled result must open where the model's code is absent."""
        # That a plug-in set the weights is all that it needs to know of those.
        plugins = tuple(LogLikelihood() for own in self.plugins if isinstance(own, LogLikelihood))
        bare = replace(self, model=None, fed=None, look_ahead=None, changed_constant=None)
        return vars(replace(bare, plugins=plugins))
