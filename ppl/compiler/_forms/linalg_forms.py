"""Linear systems, determinants and factors, of one matrix at a time."""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms.loops import copied, total
from ppl.compiler._library.array_calls import array_form
from ppl.numerics import compiled_form_of, pure, reduce, refuse

SignAndLog: Any = type(np.linalg.slogdet(np.eye(1)))


def square_matrix(a: Any) -> Any:
    """A copy, of floats."""
    if np.ndim(a) > 2:
        refuse("linear algebra compiles for one matrix at a time; use a loop")
    matrix = copied(a, np.float64)
    if np.ndim(a) < 2 or len(matrix) != np.shape(matrix)[1]:
        raise ValueError
    return matrix


def right_sides(b: Any, matrix: Any) -> tuple[Any, Any]:
    """A copy, of floats; and a view of that with a column for each system."""
    if np.ndim(b) not in (1, 2):
        refuse("linear algebra compiles for one matrix at a time; use a loop")
    solution = copied(b, np.float64)
    if len(solution) != len(matrix):
        raise ValueError
    return solution, solution[:, None] if np.ndim(b) == 1 else solution


def _eliminate(matrix: Any, *sides: Any) -> float:
    """Make it upper triangular, with partial pivoting. Gives the sign of the permutation."""
    sign = 1.0
    for k in range(len(matrix)):
        for i in range(k + 1, len(matrix)):
            is_better = abs(matrix[i, k]) > abs(matrix[k, k])
            sign = -sign if is_better else sign
            for rows in (matrix, *sides):
                for j in range(np.shape(rows)[1]):
                    upper, lower = rows[k, j], rows[i, j]
                    rows[k, j], rows[i, j] = (lower, upper) if is_better else (upper, lower)
        for i in range(k + 1, len(matrix)):
            ratio = matrix[i, k] / matrix[k, k] if matrix[k, k] else matrix[i, k]
            for j in range(k + 1, len(matrix)):
                matrix[i, j] -= ratio * matrix[k, j]
            for rows in sides:
                for j in range(np.shape(rows)[1]):
                    rows[i, j] -= ratio * rows[k, j]
    return sign


def substitute(triangle: Any, sides: Any, is_lower: bool, is_unit: bool = False) -> None:
    """Solve in place. The other triangle is not read."""
    size = len(triangle)
    for step in range(size):
        i = step if is_lower else size - 1 - step
        for j in range(np.shape(sides)[1]):
            rest = sides[i, j]
            for k in range(i) if is_lower else range(i + 1, size):
                rest -= triangle[i, k] * sides[k, j]
            sides[i, j] = rest if is_unit else rest / triangle[i, i]


def has_zero_pivot(triangle: Any) -> bool:
    return not np.all(np.diagonal(triangle))


@array_form(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    matrix = square_matrix(a)
    solution, sides = right_sides(b, matrix)
    _eliminate(matrix, sides)
    if has_zero_pivot(matrix):
        raise np.linalg.LinAlgError
    substitute(matrix, sides, is_lower=False)
    return solution


@array_form(np.linalg.inv)
def _inv(a: Any) -> Any:
    return np.linalg.solve(a, np.eye(len(a)))


@array_form(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    matrix = square_matrix(a)
    sign = _eliminate(matrix)
    sign = reduce(lambda s, pivot: -s if pivot < 0 else s, sign, np.diagonal(matrix))
    size = total(lambda pivot: np.log(abs(pivot)), np.diagonal(matrix))
    sign, size = (0.0, -math.inf) if has_zero_pivot(matrix) else (sign, size)
    return SignAndLog(np.float64(sign), np.float64(size))


@array_form(np.linalg.det)
def _det(a: Any) -> Any:
    sign, size = np.linalg.slogdet(a)
    return sign * np.exp(size)


@array_form(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    kind = np.result_type(a).type
    power, count = copied(square_matrix(a) if kind is np.float64 else a), abs(n)
    if np.ndim(power) != 2 or np.result_type(n) != np.int64:
        refuse("`matrix_power` compiles for one matrix and an integer")
    if n < 0:
        if kind is not np.float64:
            raise ValueError
        power[:] = np.linalg.inv(power)
    result, is_started = copied(np.eye(len(power)), kind), False
    while count:
        if count & 1:
            result[:], is_started = result @ power if is_started else power, True
        count >>= 1
        if count:
            power[:] = power @ power
    return result


def lower_factor(a: Any) -> tuple[Any, bool]:
    """From the lower triangle. And whether no pivot was 0 or less."""
    factor, is_definite = square_matrix(a), True
    for i in range(len(factor)):
        for j in range(i + 1):
            rest = factor[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            is_definite &= bool(i != j or not rest <= 0.0)
            factor[j, i] = 0.0
            factor[i, j] = math.sqrt(rest) if i == j else rest / factor[j, j]
    return factor, is_definite


@array_form(np.linalg.cholesky)
def _cholesky(a: Any) -> Any:
    factor, is_definite = lower_factor(a)
    if not is_definite:
        raise np.linalg.LinAlgError
    if np.any(np.isnan(np.diagonal(factor))):  # Whether that is an error depends on the LAPACK.
        raise ValueError
    return factor


@pure
def covariance_factor(cov: Any) -> Any:
    """For a distribution, whose error is not `LinAlgError`."""
    return np.linalg.cholesky(cov)


@compiled_form_of(covariance_factor)
def _covariance_factor(cov: Any) -> Any:
    factor, is_definite = lower_factor(cov)
    if not is_definite:
        raise ValueError
    return factor
