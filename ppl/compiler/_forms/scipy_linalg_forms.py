"""`scipy.linalg`. It is imported only once the user has imported that."""

from typing import Any

import numpy as np
from scipy import linalg

from ppl.compiler._forms.linalg_forms import has_zero_pivot, right_sides, square_matrix, substitute
from ppl.compiler._forms.loops import grids
from ppl.numerics import compiled_form_of, each, fixed, numbers, refuse


def _checked(a: Any, check_finite: Any) -> Any:
    if np.result_type(a) == np.bool_:
        refuse("SciPy takes bools as single precision; convert them to floats")
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError
    return numbers(a)


def _triangle(a: Any, check_finite: Any) -> Any:
    a = _checked(a, check_finite)
    if np.ndim(a) != 2:
        refuse("linear algebra compiles for one matrix at a time; use a loop")
    if len(a) != np.shape(a)[1]:
        raise ValueError
    return a


@compiled_form_of(linalg.cholesky)
def _cholesky(a: Any, lower: Any = False, *, check_finite: Any = True) -> Any:
    a = _triangle(a, check_finite)
    return np.linalg.cholesky(a) if fixed(lower) else np.linalg.cholesky(a.T).T


@compiled_form_of(linalg.cho_factor)
def _cho_factor(a: Any, lower: Any = False, *, check_finite: Any = True) -> Any:
    """SciPy leaves the other triangle as it was."""
    factor, a = _cholesky(a, lower, check_finite=check_finite), square_matrix(a)
    is_own = np.greater_equal if fixed(lower) else np.less_equal
    return each(lambda x, y, i, j: x if is_own(i, j) else y, factor, a, *grids(a.shape)), lower


@compiled_form_of(linalg.cho_solve)
def _cho_solve(c_and_lower: Any, b: Any, *, check_finite: Any = True) -> Any:
    c, lower = c_and_lower
    factor = _triangle(c, check_finite) if fixed(lower) else _triangle(c, check_finite).T
    solution, sides = right_sides(_checked(b, check_finite), factor)
    substitute(factor, sides, is_lower=True)
    substitute(factor.T, sides, is_lower=False)
    return solution


@compiled_form_of(linalg.solve_triangular)
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    *,
    check_finite: Any = True,
) -> Any:
    if fixed(trans) not in (0, "N", 1, "T"):
        refuse("`solve_triangular` compiles with `trans` of 0 or 1")
    a, is_turned, is_unit = (
        _triangle(a, check_finite),
        fixed(trans) in (1, "T"),
        fixed(unit_diagonal),
    )
    solution, sides = right_sides(_checked(b, check_finite), a)
    if not is_unit and has_zero_pivot(a):
        raise np.linalg.LinAlgError
    substitute(a.T if is_turned else a, sides, bool(fixed(lower)) != is_turned, is_unit)
    return solution


@compiled_form_of(linalg.solve)
def _solve(a: Any, b: Any, *, check_finite: Any = True) -> Any:
    return np.linalg.solve(_triangle(a, check_finite), _checked(b, check_finite))


@compiled_form_of(linalg.inv)
def _inv(a: Any, *, check_finite: Any = True) -> Any:
    return np.linalg.inv(_triangle(a, check_finite))


@compiled_form_of(linalg.det)
def _det(a: Any, *, check_finite: Any = True) -> Any:
    return np.linalg.det(_triangle(a, check_finite))
