"""Products and parts of vectors and matrices."""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms.loops import along, flat, grids, total, vector
from ppl.compiler._ir import nodes as ir
from ppl.compiler._library.array_calls import array_form
from ppl.compiler._staging import strided
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value
from ppl.numerics import along_longer_axis, each, fixed, intrinsics, numbers, refuse


def _matrix(a: Any) -> Any:
    a = numbers(a)
    if np.ndim(a) != 2:
        refuse("this NumPy function compiles for one matrix at a time; use a loop")
    return a


@array_form(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return flat(a)[:, None] * flat(b)


@array_form(np.ufunc.outer)
def _outer_of_ufunc(ufunc: Any, a: Any, b: Any, /) -> Any:
    return ufunc(numbers(a)[(..., *(None,) * np.ndim(b))] if np.ndim(a) else a, b)


@array_form(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = _matrix(a), _matrix(b)
    m, n = np.shape(b)
    shape = len(a) * m, np.shape(a)[1] * n
    return each(lambda i, j: a[i // m, j // n] * b[i % m, j % n], *grids(shape))


@array_form(np.cross)
def _cross(a: Any, b: Any) -> Any:
    a, b = vector(a), vector(b)
    if not fixed(len(a) == 3) or not fixed(len(b) == 3):
        refuse("`np.cross` compiles for vectors of length 3")
    return np.array([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))])


@array_form(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    v, down, right = numbers(v), max(-k, 0), max(k, 0)
    if np.ndim(v) == 2:
        return np.diagonal(v[down:, right:] if fixed(k) else v)
    size = len(vector(v)) + abs(k)
    matrix = np.zeros((size, size), np.result_type(v))
    for i in range(len(v)):
        matrix[i + down, i + right] = v[i]
    return matrix


@array_form(np.trace)
def _trace(a: Any) -> Any:
    return np.sum(np.diagonal(_matrix(a)))


@array_form(np.tril)
def _tril(m: Any, k: Any = 0) -> Any:
    zero = np.result_type(m).type(0)
    return each(lambda x, i, j: x if j - i <= k else zero, m, *grids(np.shape(_matrix(m))))


@array_form(np.triu)
def _triu(m: Any, k: Any = 0) -> Any:
    return np.tril(_matrix(m).T, -k).T


@array_form(np.dot)
def _dot(a: Any, b: Any) -> Any:
    return np.matmul(a, b) if np.ndim(a) and np.ndim(b) else np.multiply(a, b)


@array_form(np.matmul)
def _matmul(a: Any, b: Any) -> Any:
    a, b = numbers(a), numbers(b)
    if not np.ndim(a) or not np.ndim(b) or np.shape(a)[-1] != len(b):
        raise ValueError
    if np.ndim(a) > 2 or np.ndim(b) > 2 or np.result_type(a, b) == np.bool_:
        refuse("`@` compiles for vectors and matrices of numbers; use a loop")
    if np.ndim(a) == np.ndim(b) == 1:
        return _inner(a, b)
    product = np.empty(np.shape(a)[:-1] + np.shape(b)[1:], np.result_type(a, b))
    if np.ndim(product) == 1:
        _times_vector(a, b, product) if np.ndim(a) == 2 else _times_vector(b.T, a, product)
        return product
    for i in range(len(product)):
        for j in range(np.shape(b)[1]):
            product[i, j] = _inner(a[i], b[:, j])
    return product


def _inner(u: Any, v: Any) -> Any:
    kind = np.result_type(u, v)
    result = kind.type(0)
    for k in range(len(v)):
        if kind == np.float64:
            result = np.float64(intrinsics.multiply_add(u[k], v[k], result))
        else:
            result += u[k] * v[k]
    return result


def _times_vector(matrix: Any, vector: Any, product: Any) -> None:
    for i in range(len(product)):
        product[i] = _inner(matrix[i], vector)


@built_in(_times_vector)
def _with_shortcut(c: Calls, *arrays: Value) -> Value:
    """A matrix of the data can be multiplied by all the particles' vectors at once."""
    stage, start = c.stage, len(c.stage.body)
    result = c.inline(Known(_times_vector), [*arrays], {})
    loops = ir.find(ir.Loop, *stage.body[start:])
    if len(loops) != 2 or stage.plan.has_heap or {*map(values.kind_of, arrays)} != {float}:
        return result
    matrix, vector, product = (strided.view_of(stage, array) for array in arrays)
    if stage.plan.density and isinstance(arrays[0], Known) and not isinstance(arrays[1], Known):
        matrix = strided.view_of(stage, stage.fold(along_longer_axis, arrays[0], record=True))
    if matrix.storage is None and vector.storage and product.storage:
        numbers = vector.start, *vector.strides, matrix.start, *matrix.shape, *matrix.strides
        loops[0].shortcut = ir.Product(product.storage, vector.storage, *map(stage.atom, numbers))
    return result


@array_form(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    def whole(v: Any) -> Any:
        if ord is None or fixed(ord) == (2 if np.ndim(v) == 1 else "fro"):
            return np.sqrt(total(lambda item: float(item) ** 2, v))
        if np.ndim(v) != 1 or fixed(ord) not in (1, math.inf):
            refuse("this norm has no compiled form")
        sizes = each(lambda item: np.float64(abs(float(item))), v)
        return np.sum(sizes) if fixed(ord) == 1 else np.max(sizes)

    return along(whole, x, axis, keepdims)
