"""What an accumulator is given, and what it must do."""

from typing import Any, NamedTuple, Self

from ppl.accumulators._names import Name
from ppl.distributions import Distribution


class Site(NamedTuple):
    """One draw or observation. A `factor` has no `dist`, and its value is its log weight."""

    name: Name | None
    dist: Distribution[Any] | None
    value: Any
    log_prob: float


class Accumulator:
    """Follows a run, site by site. Each particle has its own.

    A hook returns the accumulator to keep: a new one, or `self` after a change.

    >>> class Worst(Accumulator):
    ...     name = "worst"
    ...     def __init__(self, low=0.0):
    ...         self.low = low
    ...     def on_observe(self, site):
    ...         return Worst(min(self.low, site.log_prob))
    ...     def result(self):
    ...         return self.low
    """

    name: str

    def on_sample(self, site: Site) -> "Accumulator":
        """Called after each latent draw."""
        return self

    def on_observe(self, site: Site) -> "Accumulator":
        """Called after each observation that is not missing, and each factor."""
        return self

    def combine(self, other: Self) -> "Accumulator":
        """An accumulator that has seen this one's sites, and then those of `other`."""
        raise NotImplementedError(f"{type(self).__name__} defines no combine(other)")

    def result(self) -> Any:
        """What `accumulated(name)` gives."""
        return self
