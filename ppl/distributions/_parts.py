"""The distributions that another is made from."""

from typing import Any

from ppl.distributions._base import Distribution
from ppl.distributions._counterparts import as_distribution
from ppl.distributions._elementwise import Elementwise
from ppl.errors import ModelError
from ppl.numerics import parameter


def built_in_part(whole: str, candidate: Any) -> Any:
    """The formulas of the `whole` would bypass the methods of a user's class."""
    part = candidate if isinstance(candidate, Distribution) else as_distribution(candidate)
    if not getattr(part, "_is_built_in", False):
        raise ModelError(
            f"{whole} needs a built-in or univariate SciPy distribution, "
            f"got {type(candidate).__name__}"
        )
    if getattr(part, "_has_fractions", False):
        raise ModelError(f"{whole} needs a discrete distribution to have whole values")
    return part


def elementwise_part(whole: str, candidate: Any) -> Any:
    part = built_in_part(whole, candidate)
    if not isinstance(part, Elementwise):
        raise ModelError(f"{whole} needs an elementwise distribution, got {type(part).__name__}")
    return part


def with_ends(part: Any) -> tuple[Any, ...]:
    """The ends of each element's support, and then the parameters."""
    support = part.support
    return parameter(support.low), parameter(support.high), *part._parameters


def definition_of(part: Any) -> Any:
    """For a save file to know it by."""
    return getattr(part, "_frozen", part)
