"""Floats in a heap that depend on the draws.

Such a cell holds a NaN whose bits give the place of a *box*: the value, and then its adjoint. So a
list can be shifted, copied or collected by code that knows nothing of gradients.
"""

from ppl.numerics import intrinsics, kernel

# The first cells of the table: those in use, those in all, and the place of a new Jacobian or 0.
USED, ROOM, JACOBIAN, FIRST = range(4)
MARK, PLACE = 0x7FFD_1E57 << 32, 2**32 - 1


@kernel(inline=True)
def box(table: int, value: float) -> int:
    """The bits for the heap; 0 if there is no room."""
    cells, floats = intrinsics.ints_at(table), intrinsics.floats_at(table)
    at: int = cells[USED]
    cells[USED] = at + 2
    if at + 2 > cells[ROOM]:
        return 0
    floats[at], floats[at + 1] = value, 0.0
    return MARK | at


@kernel(inline=True)
def unbox(table: int, bits: int) -> float:
    is_box = bits & ~PLACE == MARK
    return intrinsics.floats_at(table)[bits & PLACE] if is_box else intrinsics.float_of(bits)


@kernel(inline=True)
def adjoint_in(table: int, bits: int) -> float:
    return float(intrinsics.floats_at(table)[(bits & PLACE) + 1])


@kernel(inline=True)
def add_adjoint(table: int, bits: int, term: float) -> int:
    if bits & ~PLACE == MARK:
        intrinsics.floats_at(table)[(bits & PLACE) + 1] += term
    return 0


@kernel(inline=True)
def take_jacobian(table: int) -> int:
    """After a call into Python."""
    cells = intrinsics.ints_at(table)
    at: int = cells[JACOBIAN]
    cells[JACOBIAN] = 0
    return at


@kernel(is_linked=True)
def pull_back(table: int, at: int) -> int:
    """A Jacobian is its length, and for each slope the box of the output, of the input, and it."""
    cells, floats = intrinsics.ints_at(table), intrinsics.floats_at(table)
    for k in range(cells[at] if at else 0):
        row = at + 1 + 3 * k
        adjoint = floats[cells[row] + 1]
        if adjoint != 0.0:
            floats[cells[row + 1] + 1] += adjoint * floats[row + 2]
    return 0
