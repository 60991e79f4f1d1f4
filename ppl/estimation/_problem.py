"""What all the searches of one sampler share."""

import functools
import threading
import weakref
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ppl.accumulators import Name
from ppl.compiler import Refusal, describe
from ppl.densities import ValueGradient
from ppl.engines import ParameterFilter, Setup
from ppl.errors import CompileError
from ppl.estimation._parameters import Parameters
from ppl.modeling import Choices
from ppl.numerics import Flags

_made = weakref.WeakKeyDictionary[Setup, "Problem"]()
_lock = threading.RLock()


class Settings(NamedTuple):
    particles: int
    iterations: int
    gradient_steps: int
    has_prior: bool
    # Those that the user has set, by name; None stands for all parameters.
    step_sizes: tuple[tuple[Name | None, float], ...]
    cooling: float
    # The element that a profile holds.
    held: Name | None


class Problem:
    """Threads share it. Each filter is compiled at its first use."""

    def __init__(
        self, setup: Setup, settings: Settings, prior: Choices, drawn: Collection[str]
    ) -> None:
        """`drawn` has the names, without their indices, of the draws that are no parameters."""
        self._setup, self.settings, self.drawn = weakref.ref(setup), settings, drawn
        self.parameters, self.is_static = Parameters(prior, settings.held), not drawn
        self._filters: dict[bool, ParameterFilter] = {}

    @classmethod
    def of(cls, setup: Setup, *description: Any) -> "Problem":
        """One for each engine, here or on a worker."""
        with _lock:
            if setup not in _made or _made[setup].settings != description[0]:
                _made[setup] = cls(setup, *description)
            return _made[setup]

    @property
    def setup(self) -> Setup:
        setup = self._setup()
        assert setup
        return setup

    @property
    def plain(self) -> ParameterFilter:
        """Its particles share their parameters."""
        return self._filter(are_shared=True)

    @property
    def iterated(self) -> ParameterFilter:
        return self._filter(are_shared=False)

    @functools.cached_property
    def gradient(self) -> ValueGradient:
        """For a static model."""
        try:
            return ValueGradient(self.setup)
        except Refusal as refusal:
            raise self._error(refusal) from refusal.__cause__

    @functools.cached_property
    def is_refreshed(self) -> Flags:
        """For each coordinate, whether the model follows a change in the middle of a run."""
        return self._coordinates_where(lambda site: site.is_refreshed)

    @functools.cached_property
    def is_late(self) -> Flags:
        """Whether it is drawn inside a loop over steps or units."""
        return self._coordinates_where(lambda site: site.is_late)

    def _coordinates_where(self, test: Any) -> Flags:
        found = self.iterated.columns_where(test, self.parameters.width)
        return np.asarray(found[self.parameters.elements])

    def _filter(self, are_shared: bool) -> ParameterFilter:
        with _lock:
            if are_shared not in self._filters:
                given = self.setup, self.parameters.columns, self.drawn, are_shared
                try:
                    self._filters[are_shared] = ParameterFilter(*given)
                except Refusal as refusal:
                    raise self._error(refusal) from refusal.__cause__
            return self._filters[are_shared]

    def _error(self, refusal: Refusal) -> CompileError:
        return CompileError(
            f"maximum likelihood needs {self.setup.model.__name__} to compile, but "
            f"{describe(refusal.reason, refusal.location)}\n  TemperedSMC, PMMH and SMC2 run any "
            "model, and so does log_likelihood."
        )
