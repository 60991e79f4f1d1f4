"""What a program writes of its integrated draws, and what is then drawn for it to read.

A tape has a row for each particle: its length, and then *entries* of two cells. The first holds a
kind and two indices `i` and `k`, and the second a float `x`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.numerics import address_of

# For normal draws, each entry is a linear operation on the vector `b` of which all are functions.
(
    # b[k] is new noise: of a draw if i is 1, and else of an observation.
    NOISE,
    # An observation's residual is x, with the terms x * b[k], and noise of the scale x.
    OFFSET,
    SLOPE,
    SCALE,
    # It has the variance x, and is seen to be 0. It has the covariance x with b[k].
    VARIANCE,
    GAIN,
    # The next b[i] has the term x * b[k], and the term -x. Then that vector takes over.
    MAP,
    SHIFT,
    REBASE,
    # For finite draws. The table changes: each way to its new row k, from the row i and with the
    # log weight x, follows the choices k on that way.
    TABLE,
    CHOICE,
    WAY,
) = range(12)
INDEX_BITS = 24
# The cells of a tape's header. In what is drawn, a row's noise starts at 0 and its choices later.
ADDRESS, STRIDE, WIDTH, FIRST_CHOICE = range(4)


class Tape:
    """At first all particles share one row, which is too short to be of use."""

    def __init__(self) -> None:
        self.header = np.zeros(4, np.int64)
        self.use(np.zeros((1, 4)))
        self.header[STRIDE] = 0

    def use(self, rows: NDArray[Any], first_choice: int = 0) -> None:
        self.rows, width = rows, rows.shape[1]
        self.header[:] = address_of(rows), width, width, first_choice
