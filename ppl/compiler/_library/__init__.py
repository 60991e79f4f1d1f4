"""What the compiler does for each library function. Importing this registers most of it."""

import importlib
import sys

from ppl.compiler._forms import (
    container_forms,
    dict_forms,
    distribution_forms,
    elementwise_forms,
    grid_forms,
    index_forms,
    iterator_forms,
    joining_forms,
    linalg_forms,
    math_forms,
    matrix_forms,
    order_forms,
    reduction_forms,
    set_forms,
    vector_forms,
)
from ppl.compiler._library import (
    array_functions,
    distribution_functions,
    python_functions,
    reductions,
    view_functions,
)

__all__ = [
    "array_functions",
    "container_forms",
    "dict_forms",
    "distribution_forms",
    "distribution_functions",
    "elementwise_forms",
    "grid_forms",
    "index_forms",
    "iterator_forms",
    "joining_forms",
    "linalg_forms",
    "math_forms",
    "matrix_forms",
    "order_forms",
    "python_functions",
    "reduction_forms",
    "reductions",
    "register_imported",
    "set_forms",
    "vector_forms",
    "view_functions",
]
_SLOW_TO_IMPORT = {
    "scipy.linalg": "ppl.compiler._forms.scipy_linalg_forms",
    "scipy.stats": "ppl.compiler._library.scipy_stats",
}


def register_imported() -> None:
    """Register the rest, for those libraries that the user has imported."""
    for library, module in _SLOW_TO_IMPORT.items():
        if library in sys.modules:
            importlib.import_module(module)
