"""Factors of a covariance matrix that may be singular. Both engines run this text.

Each tolerance is a share of a variable's own variance, so none depends on units.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions._special import LOG_SQRT_2PI
from ppl.numerics import Array, Ints, compiled_form_of, kernel, pure

# If the plain Cholesky factor leaves a variable less of its variance, that may be all rounding.
_LEAST_CLEAR_VARIANCE = 1e-8
# For each variable of the matrix: what rounding may leave of a variance that is used up.
_ROUNDING = 1e-15
# What may be left of a covariance, since the matrix itself may come from a long calculation.
_MOST_LEFT_OVER = 1e-10
# How far a value may be from the subspace, as a share of the terms that it is a sum of.
MOST_STRAY = 1e-12
_MOST_ASYMMETRY = 1e-6
_INDEFINITE = -1
ONLY_DRAWS = (
    "It can be drawn from as it is, but not observed, nor used with a proposal or within another "
    "distribution; for those, add some noise"
)


class Root(NamedTuple):
    """Lower triangular, with `factor @ factor.T == cov`."""

    factor: Array
    is_singular: bool


class Pivoted(NamedTuple):
    """`factor @ factor.T == cov`. Column `k` is that of the variable `order[k]`, up to `rank`."""

    factor: Array
    order: Ints
    rank: int


def is_symmetric(cov: Array) -> bool:
    is_so = True
    for i in range(len(cov)):
        for j in range(i):
            spread = math.sqrt(cov[i, i]) * math.sqrt(cov[j, j])
            is_so &= bool(abs(cov[i, j] - cov[j, i]) <= _MOST_ASYMMETRY * spread)
    return is_so


def is_clearly_definite(cov: Array, factor: Array) -> bool:
    is_so = True
    for i in range(len(cov)):
        is_so &= bool(factor[i, i] * factor[i, i] > _LEAST_CLEAR_VARIANCE * cov[i, i])
    return is_so


def eliminate(cov: Array, left: Array, factor: Array, order: Ints) -> int:
    """Cholesky's steps on the correlations, taking the largest variance that is `left` each time.

    Gives the rank, or `_INDEFINITE`.
    """
    size, is_sound, rank = len(cov), True, 0
    for i in range(size):
        for j in range(i + 1):
            spread = math.sqrt(max(cov[i, i], 0.0)) * math.sqrt(max(cov[j, j], 0.0))
            is_sound = is_sound and (spread > 0.0 or cov[i, j] == 0.0)
            left[i, j] = left[j, i] = cov[i, j] / spread if spread > 0.0 else 0.0
        left[i, i] = 1.0 if cov[i, i] > 0.0 else 0.0
    for k in range(size):
        pivot, largest = 0, 0.0
        for i in range(size):
            if left[i, i] > largest:
                pivot, largest = i, left[i, i]
        if largest > _ROUNDING * (size + 4):
            order[k], rank = pivot, k + 1
            for i in range(size):
                factor[i, k] = left[i, pivot] / math.sqrt(largest)
            for i in range(size):
                for j in range(size):
                    rest = left[i, j] - factor[i, k] * factor[j, k]
                    left[i, j] = 0.0 if i == pivot or j == pivot else rest
    for i in range(size):
        for j in range(size):
            is_sound = is_sound and abs(left[i, j]) <= _MOST_LEFT_OVER
            factor[i, j] *= math.sqrt(max(cov[i, i], 0.0))
    return rank if is_sound else _INDEFINITE


def rotate_to_lower(factor: Array) -> None:
    """Givens rotations of its columns, which leave `factor @ factor.T` as it is."""
    size = len(factor)
    for i in range(size):
        for j in range(i + 1, size):
            if factor[i, j] != 0.0:
                length = math.hypot(factor[i, i], factor[i, j])
                cosine, sine = factor[i, i] / length, factor[i, j] / length
                for k in range(i, size):
                    first, second = factor[k, i], factor[k, j]
                    factor[k, i] = cosine * first + sine * second
                    factor[k, j] = cosine * second - sine * first
                factor[i, j] = 0.0


# Tasks run these loops as kernels, and compiled models stage them.
_is_symmetric, _is_clearly_definite = kernel()(is_symmetric), kernel()(is_clearly_definite)
_eliminate, _rotate_to_lower = kernel()(eliminate), kernel()(rotate_to_lower)
compiled_form_of(_eliminate)(eliminate)
compiled_form_of(_rotate_to_lower)(rotate_to_lower)


@pure
def pivoted(cov: Any) -> Pivoted:
    size = len(cov)
    factor, order = np.zeros((size, size)), np.zeros(size, np.int64)
    rank = _eliminate(cov.copy(), np.zeros((size, size)), factor, order)
    return Pivoted(factor, order, rank)


def careful_root(cov: Any) -> Root:
    found = pivoted(cov)
    if found.rank == _INDEFINITE:
        raise ValueError("a positive definite cov, or a semidefinite one")
    factor = found.factor.copy()
    _rotate_to_lower(factor)
    # A column that took no rotation may point the other way.
    for k in range(len(factor)):
        sign = math.copysign(1.0, factor[k, k])
        for i in range(k, len(factor)):
            factor[i, k] *= sign
    return Root(factor, found.rank < len(cov))


@pure
def root_of(cov: Any) -> Root:
    """Of one matrix or of a stack. Raises `ValueError`, which says what `cov` should be."""
    try:
        factor = np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        factor = None
    if cov.ndim > 2:
        return _root_of_stack(cov, factor)
    cov = np.array(cov, order="C")
    if factor is not None and _is_clearly_definite(cov, factor):
        root = Root(factor, False)
    else:
        root = careful_root(cov)
        root = root if root.is_singular or factor is None else Root(factor, False)
    if not _is_symmetric(cov):
        raise ValueError("a symmetric cov")
    return root


def _root_of_stack(cov: Array, factor: Array | None) -> Root:
    if factor is not None:
        spread = np.sqrt(cov.diagonal(0, -2, -1))
        asymmetry = np.abs(cov - cov.swapaxes(-1, -2)) / spread[..., None] / spread[..., None, :]
        is_clear = (factor.diagonal(0, -2, -1) / spread) ** 2 > _LEAST_CLEAR_VARIANCE
        if is_clear.all() and (asymmetry <= _MOST_ASYMMETRY).all():
            return Root(factor, False)
    factors, are_singular = zip(*map(root_of, cov), strict=True)
    return Root(np.array(factors), any(are_singular))


@pure
def lost_dimensions(cov: Any) -> int:
    return len(cov) - pivoted(cov).rank


def log_density_on_subspace(x: Any, mean: Any, cov: Any) -> float:
    """Of a normal law, by the length, area or volume of the subspace that it lies in."""
    factor, order, rank = pivoted(cov)
    size, result = len(mean), _log_constant(cov)
    # What the noise so far does not account for, and a bound on the terms that were added up.
    rest, terms = np.zeros(size), np.zeros(size)
    for i in range(size):
        rest[i], terms[i] = x[i] - mean[i], abs(x[i]) + abs(mean[i])
    for k in range(rank):
        pivot = order[k]
        noise, bound = rest[pivot] / factor[pivot, k], terms[pivot] / factor[pivot, k]
        result -= 0.5 * noise * noise
        for i in range(size):
            rest[i] -= factor[i, k] * noise
            terms[i] += abs(factor[i, k]) * bound
    for i in range(size):
        result = result if abs(rest[i]) <= MOST_STRAY * terms[i] < math.inf else -math.inf
    return float(result)


@pure
def _log_constant(cov: Any) -> float:
    found, result = pivoted(cov), 0.0
    columns = found.factor.T.copy()
    _rotate_to_lower(columns)
    for k in range(found.rank):
        result -= math.log(abs(columns[k, k])) + LOG_SQRT_2PI
    return result
