"""A matrix times one vector, for a kernel to call."""

import numpy as np

from ppl.native import Array, address_of, intrinsics, kernel, vector_range

# The elements of the long vector that are kept in the cache while all the lines pass over them.
_STRETCH = 2048


def along_longer_axis(matrix: Array) -> Array:
    """A copy whose longer lines are contiguous and start on a cache line."""
    lines = matrix.T if (is_tall := len(matrix) > matrix.shape[1]) else matrix
    stride = -(-lines.shape[1] // 8) * 8
    room = np.empty(len(lines) * stride + 8)
    offset = -address_of(room) % 64
    copy: Array = np.ndarray(lines.shape, float, room, offset, (8 * stride, 8))
    copy[:] = lines
    room.flags.writeable = copy.flags.writeable = False
    return copy.T if is_tall else copy


@kernel(is_linked=True)
def add_product(
    target: int, source: int, matrix: int, rows: int, columns: int, down: int, across: int
) -> int:
    """`target += matrix @ source`, from their addresses. The strides are in bytes."""
    to, given = intrinsics.floats_at(target), intrinsics.floats_at(source)
    if down == 8 and (across != 8 or rows > columns):
        for first in range(0, rows, _STRETCH):
            count = min(_STRETCH, rows - first)
            _add_lines(target + 8 * first, given, matrix + 8 * first, columns, across, count)
    elif across == 8:
        for first in range(0, columns, _STRETCH):
            count = min(_STRETCH, columns - first)
            _add_inner_products(to, source + 8 * first, matrix + 8 * first, rows, down, count)
    else:
        for i in range(rows):
            for k in range(columns):
                to[i] += intrinsics.floats_at(matrix + i * down + k * across)[0] * given[k]
    return 0


def _add_lines(target: int, weights: Array, first: int, lines: int, apart: int, count: int) -> None:
    """Four lines at a time, which spares most loads and stores of the target."""
    to, whole = intrinsics.floats_at(target), lines - lines % 4
    for k in range(0, whole, 4):
        a, b, c, d = _four_lines(first + k * apart, apart)
        p, q, r, s = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for i in vector_range(count):
            half = intrinsics.multiply_add(a[i], p, intrinsics.multiply_add(b[i], q, to[i]))
            to[i] = intrinsics.multiply_add(c[i], r, intrinsics.multiply_add(d[i], s, half))
    for k in range(whole, lines):
        a, p = intrinsics.floats_at(first + k * apart), weights[k]
        for i in vector_range(count):
            to[i] = intrinsics.multiply_add(a[i], p, to[i])


def _add_inner_products(
    to: Array, source: int, first: int, lines: int, apart: int, count: int
) -> None:
    """Four lines at a time, whose sums do not wait for each other."""
    given, whole = intrinsics.floats_at(source), lines - lines % 4
    for k in range(0, whole, 4):
        a, b, c, d = _four_lines(first + k * apart, apart)
        p, q, r, s = 0.0, 0.0, 0.0, 0.0
        for i in vector_range(count):
            p = intrinsics.add_in_any_order(p, a[i] * given[i])
            q = intrinsics.add_in_any_order(q, b[i] * given[i])
            r = intrinsics.add_in_any_order(r, c[i] * given[i])
            s = intrinsics.add_in_any_order(s, d[i] * given[i])
        to[k] = to[k] + p
        to[k + 1] = to[k + 1] + q
        to[k + 2] = to[k + 2] + r
        to[k + 3] = to[k + 3] + s
    for k in range(whole, lines):
        a, p = intrinsics.floats_at(first + k * apart), 0.0
        for i in vector_range(count):
            p = intrinsics.add_in_any_order(p, a[i] * given[i])
        to[k] += p


def _four_lines(first: int, apart: int) -> tuple[Array, Array, Array, Array]:
    return (
        intrinsics.floats_at(first),
        intrinsics.floats_at(first + apart),
        intrinsics.floats_at(first + 2 * apart),
        intrinsics.floats_at(first + 3 * apart),
    )
