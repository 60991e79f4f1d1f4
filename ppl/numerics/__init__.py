"""Private: random numbers and elementary functions, for Python and for compiled code."""

from ppl.native import Array, Flags, Ints, address_of, intrinsics, kernel, vector_range
from ppl.numerics import _conditional as conditional
from ppl.numerics import _elementary as elementary
from ppl.numerics import _forms as forms
from ppl.numerics import _groups as groups
from ppl.numerics import _hilbert as hilbert
from ppl.numerics import _lineage as lineages
from ppl.numerics import _random as bits
from ppl.numerics import _special as special
from ppl.numerics._arrays import BLOCK, PADDING, elementwise, over_blocks
from ppl.numerics._cells import clear_cells, copy_cells, distinct
from ppl.numerics._cores import usable_cores
from ppl.numerics._elementary import exp_of_minus
from ppl.numerics._forms import (
    FORMS,
    PSEUDO_LIKELIHOODS,
    PURE,
    Pseudo,
    broadcast_shape,
    compiled_form_of,
    each,
    fixed,
    is_differentiated,
    numbers,
    observed,
    parameter,
    prepared,
    pseudo_likelihood,
    pure,
    reduce,
    refuse,
    with_slopes,
)
from ppl.numerics._matrix_vector import add_product, along_longer_axis
from ppl.numerics._products import multiply_block
from ppl.numerics._random import Draws, derive_key, draw_key, key_from_seed
from ppl.numerics._resampling import mass_of, place_children, resample_systematically
from ppl.numerics._team import share_out, team_of
from ppl.numerics._threads import submit, thread_budget
from ppl.numerics._types import (
    ELEMENTS,
    SCALARS,
    aligned_empty,
    aligned_zeros,
    as_element,
    read_only,
)
from ppl.numerics._weights import (
    combine_blocks,
    normalise,
    room_for_sums,
    shares_of,
    sum_block,
    sum_weights,
)
