"""Checked parameters, and the rule for their shapes."""

import copy
import inspect
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ppl.distributions._base import Distribution, T_co
from ppl.distributions._special import HUGE
from ppl.errors import ModelError
from ppl.numerics import Array, read_only

# Counts are held as floats, which are exact up to here.
LARGEST_COUNT = 2.0**53
# Wide enough for probabilities held as float32, or typed with six decimals.
SUM_TOLERANCE = 1e-5


@dataclass(frozen=True, slots=True)
class Range:
    """The values that a parameter may take, both ends included, and how to say so."""

    low: float
    high: float
    wording: str
    whole: bool = False


FINITE = Range(-HUGE, HUGE, "a finite {}")
EXTENDED_REAL = Range(-math.inf, math.inf, "a {} that is not NaN")
LOGARITHM = Range(-math.inf, HUGE, "a {} that is not NaN")
POSITIVE = Range(math.ulp(0.0), HUGE, "{} > 0")
NON_NEGATIVE = Range(0.0, HUGE, "{} >= 0")
PROBABILITY = Range(0.0, 1.0, "0 <= {} <= 1")
POSITIVE_PROBABILITY = Range(math.ulp(0.0), 1.0, "0 < {} <= 1")
COUNT = Range(0.0, LARGEST_COUNT, "a whole number {} from 0 to 2**53", whole=True)
POSITIVE_COUNT = Range(1.0, LARGEST_COUNT, "a whole number {} of 1 or more", whole=True)
INTEGER = Range(-LARGEST_COUNT, LARGEST_COUNT, "a whole number {} within 2**53 of 0", whole=True)


_DERIVED_METHODS = {
    "_log_prob_of_present": "log_prob",
    "_log_prob_terms": "log_prob",
    "_edge_excess": "log_prob",
    "_is_singular": "log_prob",
    "_log_prob_if_singular": "log_prob",
    "_draw_like": "draw",
}


class Parametric(Distribution[T_co]):
    """A built-in distribution. It never changes, and its parameters are attributes."""

    _parameters: tuple[Any, ...]
    # The shape of the independent variates that the parameters describe.
    _shape: tuple[int, ...] = ()
    _names: tuple[str, ...] = ()
    # The keyword that may stand for the last parameter, and whether this instance was given it.
    _keyword, _has_keyword = "", False
    _is_built_in = True

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith(f"{__package__}."):
            # A user's subclass may have state, and the formulas must not bypass its methods.
            cls._is_built_in = False
            for derived, own in _DERIVED_METHODS.items():
                if own in vars(cls):
                    setattr(cls, derived, getattr(Distribution, derived))
        elif "__init__" in vars(cls) and "_names" not in vars(cls):
            arguments = inspect.getfullargspec(cls.__init__)
            cls._names, cls._keyword = tuple(arguments.args[1:]), "".join(arguments.kwonlyargs)
            for index, name in enumerate(cls._names):
                if name not in vars(cls):
                    setattr(cls, name, _parameter(index, name))

    def __repr__(self) -> str:
        shown = [repr(getattr(self, name)) for name in self._names]
        if self._has_keyword:
            shown[-1] = f"{self._keyword}={getattr(self, self._keyword)!r}"
        return f"{type(self).__name__}({', '.join(shown)})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if self._is_built_in:
            return self
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def _check(self, name: str, value: Any, allowed: Range, event_axes: int = 0) -> Any:
        """`value` as a float or a read-only array. Its last `event_axes` belong to one variate."""
        if type(value) is float or type(value) is int or isinstance(value, np.float64):
            inside = allowed.low <= value <= allowed.high
            if inside and not event_axes and not (allowed.whole and value % 1):
                return float(value)
        array = as_floats(value, f"the {name} of {type(self).__name__}")
        if array.ndim < event_axes:
            kind = ("a vector", "a matrix")[event_axes - 1]
            raise self._error(f"{name} to be {kind}, got shape {array.shape}")
        valid = (array >= allowed.low) & (array <= allowed.high)
        if allowed.whole:
            valid &= array == np.floor(array)
        if not valid.all():
            index = tuple(map(int, np.argwhere(~valid)[0]))
            bad = array[index]
            wording = "a finite {}" if math.isinf(bad) and bad > allowed.low else allowed.wording
            raise self._error(
                f"{wording.format(name)}, got {bad:g}" + (f" at {list(index)}" if index else "")
            )
        if not array.ndim:
            return float(array)
        shape = array.shape[: array.ndim - event_axes]
        if not fits(shape, self._shape):
            self._widen(shape)
        return read_only(array.copy())

    def _check_probabilities(self, probs: Any, name: str = "probs") -> Array:
        array = self._check(name, probs, NON_NEGATIVE, event_axes=1)
        totals = array.sum(axis=-1, keepdims=True)
        errors = np.abs(totals - 1.0)
        if errors.max(initial=0.0) > SUM_TOLERANCE:
            worst, axis = totals.flat[errors.argmax()], " along the last axis" * (array.ndim > 1)
            raise self._error(f"{name} that sum to 1{axis}, got a sum of {worst:g}")
        return read_only(array / totals)

    def _widen(self, shape: tuple[int, ...]) -> None:
        if not fits(self._shape, shape):
            raise self._error(f"parameters of matching shapes, got {self._shape} and {shape}")
        self._shape = shape

    def _require_one_form(self, usual: Any, by_keyword: Any) -> None:
        if (usual is None) == (by_keyword is None):
            raise self._error(
                f"either {self._names[-1]}, a real number or an array of them, or "
                f"{self._keyword}=; got {'neither' if usual is None else 'both'}"
            )

    def _definition(self) -> tuple[Any, ...]:
        """For a save file to know it by."""
        return (self._keyword, *self._parameters) if self._has_keyword else self._parameters

    def _require_fit(self, shape: tuple[int, ...]) -> None:
        if not fits(self._shape, shape):
            raise ModelError(
                f"{type(self).__name__} has parameters of shape {self._shape}, which do not fit a "
                f"value of shape {shape}; reshape one of them, so that each element is scored once"
            )

    def _error(self, need: str) -> ModelError:
        return ModelError(f"{type(self).__name__} needs {need}")


def _parameter(index: int, name: str) -> property:
    return property(lambda dist: dist._parameters[index], doc=f"The parameter `{name}`.")


def fits(inner: tuple[int, ...], outer: tuple[int, ...]) -> bool:
    """Whether `inner` broadcasts to `outer` without making it larger."""
    if inner == outer or not inner:
        return True
    pairs = zip(reversed(inner), reversed(outer), strict=False)
    return len(inner) <= len(outer) and all(a in (1, b) for a, b in pairs)


def as_floats(value: Any, what: str) -> Array:
    """`value` as an array of floats, with NaN for whatever is masked."""
    try:
        array = np.asanyarray(value)
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise ModelError(
            f"{what} must be a real number or an array of them, got {value!r}"
        ) from None
    return array.filled(np.nan) if isinstance(array, np.ma.MaskedArray) else np.asarray(array)
