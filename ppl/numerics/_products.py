"""A matrix times the vectors of a block of particles.

BLAS may round a particle's result differently in another column, block or number of threads. Here
each is summed in one order, so a path that is computed again comes out the same.
"""

from ppl.native import intrinsics, kernel

_Pair = tuple[intrinsics.Lanes, intrinsics.Lanes]
_SECOND = 8 * intrinsics.LANES
# These rows of the matrix stay in the cache while all particles pass.
_PANEL = 16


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

    Four rows are summed at once, in registers. Past the last row it repeats that.
    """
    for panel in range(0, rows, _PANEL):
        for first in range(0, 8 * count, 2 * _SECOND if _has_room_for_pairs() else _SECOND):
            for i in range(panel, min(panel + _PANEL, rows), 4):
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
    first = intrinsics.multiply_add(factor, x[0], sums[0])
    return first, intrinsics.multiply_add(factor, x[1], sums[1])


def _store(address: int, sums: _Pair) -> None:
    intrinsics.store_lanes(address, sums[0])
    if _has_room_for_pairs():
        intrinsics.store_lanes(address + _SECOND, sums[1])


def _has_room_for_pairs() -> bool:
    """Otherwise the second of each is never stored, and so LLVM does not work it out."""
    return intrinsics.floats_in_a_vector() >= intrinsics.LANES
