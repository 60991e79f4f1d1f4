"""Products of vectors and matrices, and linear algebra."""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms.numpy_forms import along, total, vector
from ppl.numerics import compiled_form_of, numbers, refuse


@compiled_form_of(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return vector(a)[:, None] * vector(b)


@compiled_form_of(np.diag)
def _diag(v: Any) -> Any:
    v = numbers(v)
    if np.ndim(v) == 2:
        return np.diagonal(v)
    matrix = np.zeros((len(vector(v)), len(v)), np.result_type(v))
    for i in range(len(v)):
        matrix[i, i] = v[i]
    return matrix


@compiled_form_of(np.dot)
def _dot(a: Any, b: Any) -> Any:
    return np.matmul(a, b) if np.ndim(a) and np.ndim(b) else np.multiply(a, b)


@compiled_form_of(np.matmul)
def _matmul(a: Any, b: Any) -> Any:
    a, b = numbers(a), numbers(b)
    if not np.ndim(a) or not np.ndim(b) or np.shape(a)[-1] != len(b):
        raise ValueError
    if np.ndim(a) > 2 or np.ndim(b) > 2 or np.result_type(a, b) == np.bool_:
        refuse("`@` compiles for vectors and matrices of numbers; use a loop")
    kind = np.result_type(a, b)

    def inner(u: Any, v: Any) -> Any:
        result = kind.type(0)
        for k in range(len(v)):
            result += u[k] * v[k]
        return result

    if np.ndim(a) == np.ndim(b) == 1:
        return inner(a, b)
    product = np.empty(np.shape(a)[:-1] + np.shape(b)[1:], kind)
    for i in range(len(product)):
        if np.ndim(product) == 1:
            product[i] = inner(a[i], b) if np.ndim(a) == 2 else inner(a, b[:, i])
        else:
            for j in range(np.shape(b)[1]):
                product[i, j] = inner(a[i], b[:, j])
    return product


@compiled_form_of(np.linalg.norm)
def _norm(x: Any, *, axis: Any = None) -> Any:
    return along(lambda v: np.sqrt(total(lambda item: float(item) ** 2, v)), x, axis)


def _square_matrix(a: Any) -> Any:
    a = numbers(a) * 1.0
    if np.ndim(a) > 2:
        refuse("linear algebra compiles for one matrix at a time; use a loop")
    if np.ndim(a) < 2 or len(a) != np.shape(a)[1]:
        raise ValueError
    return a


@compiled_form_of(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    """By Gauss-Jordan elimination, with partial pivoting."""
    matrix, solution = _square_matrix(a), numbers(b) * 1.0
    if np.ndim(solution) not in (1, 2) or len(solution) != len(matrix):
        raise ValueError
    sides = solution[:, None] if np.ndim(solution) == 1 else solution
    for k in range(len(matrix)):
        for i in range(k + 1, len(matrix)):
            is_better = abs(matrix[i, k]) > abs(matrix[k, k])
            for rows in (matrix, sides):
                for j in range(np.shape(rows)[1]):
                    upper, lower = rows[k, j], rows[i, j]
                    rows[k, j], rows[i, j] = (lower, upper) if is_better else (upper, lower)
        if matrix[k, k] == 0.0:
            raise ValueError
        for i in range(len(matrix)):
            ratio = 0.0 if i == k else matrix[i, k] / matrix[k, k]
            for rows in (matrix, sides):
                for j in range(np.shape(rows)[1]):
                    rows[i, j] -= ratio * rows[k, j]
    return solution / (np.diag(matrix) if np.ndim(solution) == 1 else np.diag(matrix)[:, None])


@compiled_form_of(np.linalg.inv)
def _inv(a: Any) -> Any:
    return np.linalg.solve(a, np.eye(len(a)))


@compiled_form_of(np.linalg.cholesky)
def _cholesky(a: Any) -> Any:
    factor = _square_matrix(a)
    for i in range(len(factor)):
        for j in range(i + 1):
            rest = factor[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            if i == j and not rest > 0.0:
                raise ValueError
            factor[j, i] = 0.0
            factor[i, j] = math.sqrt(rest) if i == j else rest / factor[j, j]
    return factor
