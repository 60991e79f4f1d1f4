"""Private: random numbers and elementary functions, for Python and for compiled code."""

from ppl.numerics._elementary import exp_of_minus
from ppl.numerics._jit import elementwise, jitable, kernel
from ppl.numerics._random import Draws, derive_key, draw_key, key_from_seed
from ppl.numerics._types import SCALARS, Array, Flags, Ints, read_only

__all__ = [
    "SCALARS",
    "Array",
    "Draws",
    "Flags",
    "Ints",
    "derive_key",
    "draw_key",
    "elementwise",
    "exp_of_minus",
    "jitable",
    "kernel",
    "key_from_seed",
    "read_only",
]
