"""The contract that every distribution meets."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ppl.errors import ModelError
from ppl.syntax import signature_of

T_co = TypeVar("T_co", covariant=True)


class Rng(Protocol):
    """The source of randomness that `Distribution.draw` is given."""

    def uniform(self) -> float:
        """A draw strictly between 0 and 1."""

    def normal(self) -> float:
        """A standard normal draw."""


@dataclass(frozen=True)
class Support:
    """Where the elements of a value lie: between `low` and `high`, both included."""

    low: Any = -math.inf
    high: Any = math.inf
    discrete: bool = False
    # The elements also sum to 1 along the last axis.
    simplex: bool = False


class Distribution(Generic[T_co]):
    """Define `log_prob`. Define `draw` too, unless the distribution is only observed.

    >>> class Logistic(Distribution):
    ...     def log_prob(self, x):
    ...         return -x - 2 * math.log1p(math.exp(-x))
    ...     def draw(self, rng):
    ...         u = rng.uniform()
    ...         return math.log(u / (1 - u))
    """

    support: Support = Support()
    # For what a `Support` cannot say. See `_supports.py`.
    _sort_for_moves: int | None = None
    # Whether it has no spread in some direction. Then `log_prob` raises.
    _is_singular = False

    def log_prob(self, x: Any) -> float:
        """The log density or mass at `x`, summed over an array; -inf outside the support."""
        raise ModelError(f"{type(self).__name__} defines no log_prob(x)")

    def draw(self, rng: Rng) -> T_co:
        """A random value, built from `rng.uniform()` and `rng.normal()` alone."""
        raise ModelError(f"{type(self).__name__} defines no draw(rng), so it can only be observed")

    def grad_log_prob(self, x: Any) -> Any:
        """The gradient of `log_prob` with respect to `x`."""
        raise NotImplementedError(
            f"{type(self).__name__} has no gradient with respect to its value"
        )

    def grad_params(self, x: Any) -> tuple[Any, ...]:
        """The gradient of `log_prob` with respect to each parameter."""
        raise NotImplementedError(
            f"{type(self).__name__} has no gradient with respect to its parameters"
        )

    def _arguments(self) -> tuple[Any, ...]:
        """The parameters, which are taken to be attributes with the names that `__init__` gives."""
        parameters = signature_of(type(self)).parameters.values()
        return tuple(getattr(self, p.name) for p in parameters if p.kind is not p.KEYWORD_ONLY)

    def _grad_params_by_row(self, x: Any) -> Callable[..., tuple[Any, ...]]:
        """`grad_params(x)` as a function of the parameters, each with a row for each particle."""

        def gradients(*columns: Any) -> tuple[Any, ...]:
            rows = [type(self)(*row).grad_params(x) for row in zip(*columns, strict=True)]
            return tuple(zip(*rows, strict=True))

        return gradients

    def _log_prob_of_present(self, x: NDArray[np.float64], missing: NDArray[np.bool_]) -> float:
        """`log_prob`, without the elements of `x` that are missing."""
        terms = None
        # Code that is written for complete values may fail on NaN in any way.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            terms = np.asarray(self.log_prob(x), float)
        if terms is None or terms.shape != x.shape:
            raise ModelError(
                f"the value is partly missing (NaN), and {type(self).__name__} is not elementwise: "
                "its log_prob gives no term for each element. Observe the elements that are "
                "present under their own distribution"
            )
        return float(terms[~missing].sum())

    def _log_prob_terms(self, x: Any) -> Any:
        """`log_prob` of each independent part of `x`, or of all of it. Missing ones get any."""
        return self.log_prob(x)

    def _log_prob_if_singular(self, x: Any) -> float:
        """The density within the subspace of its draws. It serves a draw, but weighs no data."""
        return self.log_prob(x)

    def _edge_excess(self, x: Any) -> float:
        """What a draw at an edge weighs beyond its `log_prob`. See `_edges.py`."""
        return 0.0

    def _count_missing(self, x: NDArray[Any]) -> int:
        """For compiled models, where a distribution may know it without a pass over `x`."""
        return int(np.count_nonzero(np.isnan(x)))

    def _draw_missing(self, rng: Rng, x: NDArray[np.float64], missing: NDArray[np.bool_]) -> Any:
        """`x`, with a draw for each element that is missing."""
        drawn = self._draw_like(rng, x.shape)
        self._log_prob_of_present(x, missing)  # Raises unless the other elements are independent.
        return np.where(missing, drawn, x)

    def _draw_like(self, rng: Rng, shape: tuple[int, ...]) -> Any:
        """A draw to stand for an observed value of this shape."""
        value: Any = self.draw(rng)
        rows = shape[: max(len(shape) - np.ndim(value), 0)]
        if not rows:
            return value
        values: list[Any] = [value, *(self.draw(rng) for _ in range(math.prod(rows) - 1))]
        return np.reshape(values[: math.prod(rows)], rows + np.shape(value))


def has_grad_params(kind: type) -> bool:
    return getattr(kind, "grad_params", Distribution.grad_params) is not Distribution.grad_params
