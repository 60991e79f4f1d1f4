"""What the kernel of a density and the code that calls it agree on.

    status = kernel(work, tape, inputs, control)

`work` holds the arrays of one run and their adjoints. `control` extends the cells in `_abi.py`.
"""

from ppl.compiler import _abi as abi
from ppl.compiler._ir import nodes as ir

(
    # The addresses of the vector that it is a function of, and of the gradient.
    POSITION,
    GRADIENT,
    # The result; the length of that vector; and the hash of the sites that it is for.
    LOG_DENSITY,
    SIZE,
    SIGNATURE,
    # The addresses of a flag for each family of location-scale draws, and of the draws as they are.
    CENTRED,
    VALUES,
    # The length of those draws.
    VALUES_SIZE,
    # Whether to work out the position from those, and not the other way round.
    IS_INVERSE,
    # The address of a hash table from the name of each draw to 1 more than its place in the vector.
    PLACES,
    # The power of the likelihood, the steps to take, and a further power for the last of those.
    POWER,
    STEPS,
    LAST_POWER,
    # That of the prior: 1, or 0 for the likelihood alone.
    PRIOR_POWER,
    # The cells of the tape, and those in use; the addresses of the boxes and of Python's callback.
    TAPE_ROOM,
    TAPE_USED,
    BOXES,
    CALLBACK,
    WORK,
    # See `ties.py`.
    TIES,
    # The observed values that depend on the draws and are NaN; and those that should be, or -1.
    NANS,
    GAPS,
    CELLS,
) = range(abi.CONTROL_CELLS, abi.CONTROL_CELLS + 23)

# Beside `abi.DONE` and the numbers of faults: the tape or the boxes are full; the callback failed;
# the run has other sites than the vector is for; or more, while they are being listed.
NO_ROOM, STOPPED, OTHER_SITES, SHORT_POSITION = range(-13, -9)
# What the callback is asked for. See `checkpoints.py` for the last three.
REFUEL, BEGIN_LOOP, OFFER, NEXT = range(4)
# Its answers to `NEXT`. Any request that fails is answered with 0.
ADVANCE, REVERSE, FINISH = range(1, 4)

TAPE = ir.Area.shared


def cell(number: int, name: str, kind: type = int) -> ir.Var:
    return ir.Var(kind, name, control_cell=number)


# These two are not in the work area, and their length is that of the vector.
POSITION_ARRAY, GRADIENT_ARRAY = (ir.Var(float, name, size=0) for name in ("position", "gradient"))
SIZE_CELL, TAPE_ROOM_CELL = cell(SIZE, "size"), cell(TAPE_ROOM, "tape_room")
BOXES_CELL, CALLBACK_CELL = cell(BOXES, "boxes"), cell(CALLBACK, "callback")

# One program gives several kernels. Each is made with some of these options set.
IS_REAL, LISTS_SITES, CONVERTS, SCORES, CHECKS_SITES, HAS_RINGS, STOPS_EARLY = OPTIONS = tuple(
    ir.Var(bool, name)
    for name in (
        # All but the trial run have this one.
        "is_real",
        # Write a row on the tape for each draw: its site, its places in the position and in the
        # values, and the integers of its name.
        "lists_sites",
        "converts",
        "scores",
        "checks_sites",
        # An angle is a point near a circle, so that a chain can go round.
        "has_rings",
        "stops_early",
    )
)


def result_in(body: ir.Body) -> ir.Write:
    """The statement that writes the log density."""
    writes = (own for own in ir.find(ir.Write, *body) if own.address is ir.Area.control)
    return next(own for own in writes if own.index == LOG_DENSITY)
