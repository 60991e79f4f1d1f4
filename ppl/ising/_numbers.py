"""Converts and checks the real numbers that a user gives."""

from typing import Any

import numpy as np

from ppl.ising._frames import is_sparse
from ppl.ising._jit import kernel
from ppl.numerics import Array

# For features, covariates and offsets. A fit takes the fourth power of a covariate.
LARGEST = 1e50


def as_floats(values: Any, name: str) -> Array:
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values")
    try:
        return np.asarray(values, np.float64, order="C")
    except (TypeError, ValueError) as error:
        hint = "; use the fit's `.theta`, or `pack`" if hasattr(values, "_fields") else f": {error}"
        raise type(error)(f"{name} must be an array of numbers{hint}") from None


def with_gaps_as_nan(values: Any, name: str) -> Array:
    """From an array that may be sparse or masked."""
    if type(values) is not np.ndarray and is_sparse(values):
        values = values.toarray()
    elif isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    return as_floats(values, name)


@kernel()
def first_unusable(values: Array) -> int:
    for position, value in enumerate(values.ravel()):
        if not abs(value) < LARGEST:
            return position
    return -1
