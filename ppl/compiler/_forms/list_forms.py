"""The forms that make a list, whose length may change during the run."""

from typing import Any

import numpy as np

from ppl.numerics import compiled_form_of

# Their lists are like the user's own: in the heap if need be, and open to change.
CHECKED = True


def mapped(function: Any, items: Any) -> Any:
    return [function(item) for item in items]


@compiled_form_of(np.ndarray.tolist)
def _tolist(a: Any) -> Any:
    return [part.tolist() if a.ndim > 1 else part.item() for part in a]
