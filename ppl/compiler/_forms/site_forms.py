"""What a run does with a distribution at a site. The task engine's is `modeling/_sites.py`."""

import math
from typing import Any

import numpy as np

from ppl.distributions import Elementwise, MultivariateNormal, Normal, is_in_support
from ppl.modeling import is_tabular
from ppl.numerics import numbers, observed


def is_built_in(dist: Any) -> bool:
    return bool(getattr(dist, "_is_built_in", False))


def draw(dist: Any, rng: Any) -> Any:
    return dist.draw(rng)


def log_prob(dist: Any, value: Any) -> float:
    terms = dist.log_prob(value)
    if np.ndim(terms) and np.shape(terms) != np.shape(value):
        raise ValueError
    return float(np.sum(terms) if np.ndim(terms) else terms)


def density_of_draw(dist: Any, value: Any) -> float:
    """A singular distribution has one, though `log_prob` refuses to weigh anything by it."""
    return float(dist._log_prob_if_singular(value)) if dist._is_singular else log_prob(dist, value)


def edge_excess(dist: Any, value: Any) -> float:
    return float(dist._edge_excess(value))


def excess_of_proposed(dist: Any, value: Any) -> float:
    excess = edge_excess(dist, value)
    return excess if excess > -math.inf else 0.0


def density_of_offer(dist: Any, value: Any) -> float:
    return density_of_draw(dist, value) if is_in_support(dist, value) else -math.inf


def log_ratio(dist: Any, proposal: Any, value: Any, log_prior: float) -> float:
    if is_built_in(dist):
        if np.shape(value) != dist._shape + getattr(dist, "_event_shape", ()):
            raise ValueError
        if is_built_in(proposal) and proposal.support.discrete != dist.support.discrete:
            raise ValueError
    ratio = log_prior if log_prior == -math.inf else log_prior - log_prob(proposal, value)
    ratio += excess_of_proposed(dist, value) - edge_excess(proposal, value)
    if not ratio < math.inf:
        raise ValueError
    return ratio


def score(dist: Any, value: Any) -> tuple[float, int, int]:
    """The log probability, the number of elements that are missing, and the number in all."""
    if value is None:
        return 0.0, 1, 1
    if isinstance(value, float):
        return (log_prob(dist, value), 0, 1) if value == value else (0.0, 1, 1)
    if not _is_array_like(value):
        return log_prob(dist, value), 0, 1
    array = observed(value)
    size = np.size(array)
    complete = value if isinstance(value, tuple) else array
    count = 1 if isinstance(value, tuple) else size
    if np.result_type(array) != np.float64:
        return log_prob(dist, complete), 0, count
    absent = dist._count_missing(array)
    if absent and absent == size:
        return 0.0, absent, size
    if (isinstance(dist, Elementwise) and is_built_in(dist)) or absent:
        return dist._log_prob_of_present(array, None), absent, size if absent else count
    return log_prob(dist, complete), 0, count


def score_if_regular(dist: Any, value: Any) -> tuple[float, int, int]:
    """NaN for a normal value that has a density only while the draws behind it are integrated out.

    That is one with no noise, or a vector with some of its elements missing.
    """
    if not isinstance(dist, Normal | MultivariateNormal):
        return score(dist, value)
    missing = count_missing(dist, value)
    size = count_all(value, missing)
    if missing < size and (dist._is_singular or (missing and isinstance(dist, MultivariateNormal))):
        return math.nan, missing, size
    return score(dist, value)


def count_missing(dist: Any, value: Any) -> int:
    if not _is_array_like(value):
        return int(value is None or (isinstance(value, float) and value != value))
    array = observed(value)
    return int(dist._count_missing(array)) if np.result_type(array) == np.float64 else 0


def count_all(value: Any, missing: int) -> int:
    """As `score` counts the elements."""
    is_one = not _is_array_like(value) or (isinstance(value, tuple) and not missing)
    return 1 if is_one else np.size(observed(value))


def draw_like(dist: Any, rng: Any, value: Any) -> Any:
    return dist._draw_like(rng, np.shape(observed(value)) if _is_array_like(value) else ())


def draw_missing(dist: Any, rng: Any, value: Any) -> Any:
    if not _is_array_like(value):
        raise ValueError
    array = observed(value)
    return dist._draw_missing(rng, array, np.isnan(array))


def terms(dist: Any, value: Any, log_prob: float) -> Any:
    if not _is_array_like(value) or dist._is_singular:
        return log_prob
    is_whole = isinstance(value, tuple) and not count_missing(dist, value)
    own = dist._log_prob_terms(value if is_whole else observed(value))
    return own if np.ndim(own) else log_prob


def blank_terms(dist: Any, value: Any) -> Any:
    shape = np.shape(value)
    shape = shape[: len(shape) - len(getattr(dist, "_event_shape", ()))]
    return np.zeros(shape) if len(shape) else 0.0


def _is_array_like(value: Any) -> bool:
    return isinstance(value, np.ndarray | list | tuple) or is_tabular(value)


def factor_weight(value: Any) -> float:
    if np.ndim(value):
        raise ValueError
    return float(numbers(value))


# The functions of a distribution and a value whose first float is the log density.
DENSITIES: list[Any] = [log_prob, density_of_draw]
