"""The accumulators that sum log probabilities."""

import copy
import functools
import math
import numbers
from types import FunctionType
from typing import Any, Self

from ppl.accumulators._contract import Accumulator, Site
from ppl.syntax import nested_codes
from ppl.tasks import reached


class _Total(Accumulator):
    # On the class, so that a subclass need not call `super().__init__()`.
    total: float = 0.0

    def combine(self, other: Self) -> Self:
        return copy.copy(self)._add(other.total)

    def result(self) -> float:
        return self.total

    def _add(self, amount: float) -> Self:
        # Not through `__setattr__`, which a frozen dataclass refuses.
        vars(self)["total"] = self.total + amount
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A subclass with a `__getstate__` of its own, as a dataclass with slots, omits the total.
        return _with_total, (type(self), self.total), self.__getstate__()


def _with_total(kind: type[_Total], total: float) -> _Total:
    blank = object.__new__(kind)
    vars(blank)["total"] = total
    return blank


class LogPrior(_Total):
    """The log density of the latent draws."""

    name = "log_prior"

    def on_sample(self, site: Site) -> Self:
        return self._add(site.log_prob)


class LogLikelihood(_Total):
    """The sum of `score` over the observations. Pass a subclass to set the weights of a sampler."""

    name = "log_likelihood"

    def score(self, site: Site) -> float:
        """What one observation or factor adds."""
        return site.log_prob

    def on_observe(self, site: Site) -> Self:
        return self._add(self.score(site))


class TemperedLikelihood(LogLikelihood):
    """The likelihood raised to `power`. A power of 0 gives the prior."""

    power: float

    def __init__(self, power: float) -> None:
        if not isinstance(power, numbers.Real):
            raise TypeError(f"power must be a number, got {power!r}")
        if not 0 <= power < math.inf:
            raise ValueError(f"power must be finite and at least 0, got {power}")
        self.power = float(power)

    def score(self, site: Site) -> float:
        return self.power * site.log_prob if self.power else 0.0


def reads_total(plugin: LogLikelihood) -> bool:
    """Whether what a plug-in adds may depend on its total so far, by the names in its code."""
    kind: Any = type(plugin)
    return _mentions_total(kind)


@functools.cache
def _mentions_total(kind: type[LogLikelihood]) -> bool:
    functions = [
        function
        for base in kind.__mro__
        if base not in LogLikelihood.__mro__
        for member in vars(base).values()
        if isinstance(function := getattr(member, "fget", member), FunctionType)
    ]
    reachable = [code for f in functions for code, _ in reached(f.__code__, f.__globals__)]
    codes = [inner for code in reachable for inner in nested_codes(code)]
    is_overridden = kind.result is not LogLikelihood.result
    return is_overridden or any({"total", "result"} & set(code.co_names) for code in codes)
