"""The functions of Python, NumPy and SciPy that are loops over elements."""

import math
from typing import Any

import numpy as np
from scipy import special

from ppl.numerics._forms import compiled_form_of, each, numbers, reduce, refuse


def total(function: Any, *arrays: Any) -> Any:
    # Adding to -0.0 changes nothing, so for single numbers it costs nothing.
    return reduce(lambda so_far, *items: so_far + function(*items), -0.0, *arrays)


@compiled_form_of(divmod)
def _divmod(a: Any, b: Any) -> Any:
    if b == 0:
        raise ZeroDivisionError
    return a // b, a % b


@compiled_form_of(np.maximum)
def _maximum(a: Any, b: Any) -> Any:
    return _as_numpy(each(lambda x, y: y if (y > x) | (y != y) else x, a, b))


@compiled_form_of(np.minimum)
def _minimum(a: Any, b: Any) -> Any:
    return _as_numpy(each(lambda x, y: y if (y < x) | (y != y) else x, a, b))


@compiled_form_of(np.clip)
def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    raised = a if a_min is None else np.maximum(a, a_min)
    return raised if a_max is None else np.minimum(raised, a_max)


@compiled_form_of(np.where)
def _where(condition: Any, x: Any, y: Any) -> Any:
    return _as_numpy(each(lambda test, a, b: a if test else b, condition, x, y))


@compiled_form_of(np.sign)
def _sign(a: Any) -> Any:
    return _as_numpy(each(lambda x: 1 if x > 0 else -1 if x < 0 else x, a))


@compiled_form_of(np.square)
def _square(a: Any) -> Any:
    return np.power(a, 2)


@compiled_form_of(np.logaddexp)
def _logaddexp(a: Any, b: Any) -> Any:
    def one(x: float, y: float) -> float:
        gap = 0.0 if x == y else abs(x - y)
        return max(x, y) + math.log1p(math.exp(-gap))

    return _as_numpy(each(lambda x, y: one(float(x), float(y)), a, b))


@compiled_form_of(special.expit)
def _expit(a: Any) -> Any:
    return each(lambda x: 1.0 / (1.0 + np.exp(-float(x))), a)


@compiled_form_of(special.logsumexp)
def _logsumexp(a: Any) -> Any:
    top = np.max(a)
    shift = top if abs(top) < math.inf else 0.0
    return shift + np.log(total(lambda x: math.exp(x - shift), a))


@compiled_form_of(special.softmax)
def _softmax(x: Any) -> Any:
    top = np.max(x)
    shares = each(lambda item: math.exp(item - top), x)
    return shares / np.sum(shares)


def _as_numpy(value: Any) -> Any:
    return (
        np.positive(value)
        if np.ndim(value) == 0 and not isinstance(value, bool | np.bool_)
        else value
    )


def _along(whole: Any, a: Any, axis: Any) -> Any:
    a = numbers(a)
    if axis is None:
        return whole(a)
    if not -np.ndim(a) <= axis < np.ndim(a):
        raise ValueError
    if np.ndim(a) == 1:
        return whole(a)
    if np.ndim(a) > 2:
        refuse("it reduces one axis of three or more; use a loop")
    rows = a if axis % 2 else a.T
    return each(lambda i: whole(rows[i]), np.arange(len(rows)))


def _first(a: Any) -> Any:
    if np.size(a) == 0:
        raise ValueError
    return _first(a[0]) if np.ndim(a) else a


@compiled_form_of(np.sum)
def _sum(a: Any, axis: Any = None) -> Any:
    return _along(lambda v: reduce(lambda s, x: s + x, _zero_of(v), v), a, axis)


def _zero_of(a: Any) -> Any:
    return np.float64(0) if np.result_type(a) == np.float64 else np.int64(0)


@compiled_form_of(np.prod)
def _prod(a: Any, axis: Any = None) -> Any:
    return _along(lambda v: reduce(lambda s, x: s * x, _zero_of(v) + 1, v), a, axis)


@compiled_form_of(np.count_nonzero)
def _count_nonzero(a: Any) -> Any:
    return reduce(lambda count, x: count + int(x != 0), 0, a)


@compiled_form_of(np.mean)
def _mean(a: Any, axis: Any = None) -> Any:
    return _along(lambda v: np.float64(total(float, v)) / np.size(v), a, axis)


@compiled_form_of(np.var)
def _var(a: Any, *, ddof: Any = 0) -> Any:
    centre = np.mean(a)
    return np.float64(total(lambda x: (x - centre) ** 2, a)) / max(np.size(a) - ddof, 0)


@compiled_form_of(np.std)
def _std(a: Any, *, ddof: Any = 0) -> Any:
    return np.sqrt(np.var(a, ddof=ddof))


@compiled_form_of(np.max, np.amax)
def _amax(a: Any, axis: Any = None) -> Any:
    return _along(lambda v: reduce(np.maximum, _first(v), v), a, axis)


@compiled_form_of(np.min, np.amin)
def _amin(a: Any, axis: Any = None) -> Any:
    return _along(lambda v: reduce(np.minimum, _first(v), v), a, axis)


@compiled_form_of(np.any)
def _any(a: Any, axis: Any = None) -> Any:
    return _along(lambda v: reduce(lambda s, x: s | (x != 0), np.False_, v), a, axis)


@compiled_form_of(np.all)
def _all(a: Any, axis: Any = None) -> Any:
    return _along(lambda v: reduce(lambda s, x: s & (x != 0), np.True_, v), a, axis)


def _position_of(wanted: Any, a: Any) -> Any:
    """The first match, where a NaN matches too."""

    def step(found: Any, x: Any) -> Any:
        position, is_found = found
        is_found = is_found | bool(x == wanted) | bool(x != x)
        return position + int(not is_found), is_found

    return np.int64(reduce(step, (0, False), a)[0])


@compiled_form_of(np.argmax)
def _argmax(a: Any) -> Any:
    return _position_of(np.max(a), a)


@compiled_form_of(np.argmin)
def _argmin(a: Any) -> Any:
    return _position_of(np.min(a), a)


def _vector(a: Any) -> Any:
    a = numbers(a)
    if np.ndim(a) != 1:
        refuse("this NumPy function compiles for vectors alone; use a loop")
    return a


@compiled_form_of(np.cumsum)
def _cumsum(a: Any) -> Any:
    sums = _vector(a) + _zero_of(a)
    for i in range(1, len(sums)):
        sums[i] += sums[i - 1]
    return sums


@compiled_form_of(np.roll)
def _roll(a: Any, shift: Any) -> Any:
    a = _vector(a)
    return each(lambda i: a[(i - shift) % len(a)], np.arange(len(a)))


@compiled_form_of(np.concatenate)
def _concatenate(arrays: Any) -> Any:
    parts = [_vector(part) for part in arrays]
    joined = np.empty(sum([len(part) for part in parts]), np.result_type(*parts))
    start = 0
    for part in parts:
        joined[start : start + len(part)] = part
        start += len(part)
    return joined


@compiled_form_of(np.append)
def _append(arr: Any, values: Any) -> Any:
    return np.concatenate([part if np.ndim(part) else [part] for part in (arr, values)])


@compiled_form_of(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return _vector(a)[:, None] * _vector(b)


@compiled_form_of(np.diag)
def _diag(v: Any) -> Any:
    v = numbers(v)
    if np.ndim(v) == 2:
        return each(lambda i: v[i, i], np.arange(min(np.shape(v))))
    matrix = np.zeros((len(_vector(v)), len(v)), np.result_type(v))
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
def _norm(x: Any) -> Any:
    return np.sqrt(total(lambda item: float(item) ** 2, x))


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
