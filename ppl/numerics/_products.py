"""A matrix times the vectors of a block of particles.

BLAS may round a particle's result differently in another column, block or number of threads. Here
each is summed in one order, so a path that is computed again comes out the same.
"""

from ppl.native import intrinsics, kernel
from ppl.numerics._arrays import PADDING

_Pair = tuple[intrinsics.Lanes, intrinsics.Lanes]
_SECOND = 8 * intrinsics.LANES


@kernel(is_linked=True)
def multiply_block(
    count: int,
    target: int,
    target_stride: int,
    source: int,
    source_stride: int,
    matrix: int,
    rows: int,
    columns: int,
    down: int,
    across: int,
) -> int:
    """Each element of a vector is a row of `count` floats. Strides are in bytes.

    Four rows times sixteen particles are summed in registers. Past the last row it repeats that.
    """
    for first in range(0, 8 * count, 8 * PADDING):
        for i in range(0, rows, 4):
            j, k, m = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
            zeros = intrinsics.lanes_of(0.0), intrinsics.lanes_of(0.0)
            a = b = c = d = zeros
            for column in range(columns):
                at, top = source + first + column * source_stride, matrix + column * across
                x = intrinsics.lanes_at(at), intrinsics.lanes_at(at + _SECOND)
                a, b = _added(a, top + i * down, x), _added(b, top + j * down, x)
                c, d = _added(c, top + k * down, x), _added(d, top + m * down, x)
            _store(target + first + i * target_stride, a)
            _store(target + first + j * target_stride, b)
            _store(target + first + k * target_stride, c)
            _store(target + first + m * target_stride, d)
    return 0


def _added(sums: _Pair, address: int, x: _Pair) -> _Pair:
    factor = intrinsics.lanes_of(intrinsics.floats_at(address)[0])
    return intrinsics.multiply_add(factor, x[0], sums[0]), intrinsics.multiply_add(
        factor, x[1], sums[1]
    )


def _store(address: int, sums: _Pair) -> None:
    intrinsics.store_lanes(address, sums[0])
    intrinsics.store_lanes(address + _SECOND, sums[1])
