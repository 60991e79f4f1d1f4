"""What the compiler does for each library function. Importing this registers most of it."""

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
    "set_forms",
    "vector_forms",
    "view_functions",
]
