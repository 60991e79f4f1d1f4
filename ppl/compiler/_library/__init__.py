"""What the compiler does for each library function. Importing this registers it all."""

from ppl.compiler._forms import distribution_forms, matrix_forms, vector_forms
from ppl.compiler._library import array_functions, python_functions, reductions

__all__ = [
    "array_functions",
    "distribution_forms",
    "matrix_forms",
    "python_functions",
    "reductions",
    "vector_forms",
]
