"""What a generated kernel and the code that calls it agree on.

    status = kernel(work, shared, inputs, control)

`work` has a row for each variable that differs between particles, and a column for each particle of
one block. `shared` has a cell for each that does not. `inputs` holds the model's data, as numbers
and addresses. Every cell has eight bytes.
"""

from ppl.numerics import BLOCK

# The distance between rows. With a power of two, they would compete for the same cache lines.
STRIDE = BLOCK + 8

# The first rows of `work`. A slot is held times `SLOT_SPACING`. A likelihood of NaN marks a fault.
SLOT, LIKELIHOOD, CORRECTION, PRIOR, FIRST_STATE_ROW = range(5)

(
    # The number of particles in this block, and the position of the first in the population.
    COUNT,
    FIRST,
    # The address of `work`, to store through. Seeing that a store may write what was just loaded,
    # LLVM would mask it, which some processors do very slowly.
    WORK,
    # The random stream of this key and step, and the number of the step.
    STREAM,
    STEP,
    # The turns that loops had, those that they may still take, and the address of a refill.
    FULL_FUEL,
    FUEL,
    REFILL,
    # Whether to sum the log prior, and other densities that no weight needs.
    WANTS_PRIOR,
    # The observations to draw, as a `Drawn`.
    DRAWN,
    # The addresses of the table of sites, of this thread's arena or 0, and of the table of offers
    # or of parameters.
    SITES,
    ARENA,
    OFFERS,
    # Of a `Stream`: the address and the position of the first item that is at hand, the number
    # that were fed, and whether those are all.
    ITEMS,
    FIRST_ITEM,
    ITEM_COUNT,
    IS_FINISHED,
    # For the driver's caller: how many particles have yet to finish, how many saw a NaN among the
    # observed values, and the position in its block of one with a fault.
    RUNNING,
    NANS,
    FAULTY,
    # See `_purposes/parameters.py`.
    LOOP_LEVEL,
    CONTROL_CELLS,
) = range(22)

# The cells of each site: the buffer to trace it into, if any, and its rows in all and in use.
BUFFER, CAPACITY, USED, SITE_CELLS = range(4)

# The cells of an offer to one site: the addresses of its runs' values and log densities, the slots
# that it is for, the address of the run for each or 0, and that of the next offer to the site or 0.
VALUES, DENSITIES, FIRST_SLOT, SLOT_COUNT, GROUP, FLAGS, RUNS, NEXT, OFFER_CELLS = range(9)
# The flags: it is pinned; its `Offers` describe.
PINNED, DESCRIBED = 1, 2

# The cells of a table of parameters: 1 more than the step in which it is new; whether their priors
# count; the address of a hash table from each name to 1 more than its column; and the address and
# the width of their values, which have a row for each particle or one for all.
NEW_AT, HAS_PRIOR, COLUMNS, MATRIX, WIDTH, TABLE_CELLS = range(6)

# A positive status is the number of a fault that all the particles have.
DONE, OUT_OF_FUEL, FAULT = 0, -2, -3
# Of a sweep: it has more steps than there is room for; it `is_quadratic`.
NO_ROOM, QUADRATIC = -4, -5

# An answer is the address of: the number of axes, their lengths, and the elements, all as floats.
# This stands for None.
NOTHING = 1
