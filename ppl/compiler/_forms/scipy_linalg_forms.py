"""`scipy.linalg`. It is imported only once the user has imported that."""

import math
from typing import Any

import numpy as np
from scipy import linalg

from ppl.compiler._forms.linalg_forms import has_zero_pivot, right_sides, square_matrix, substitute
from ppl.compiler._forms.loops import copied, grids, total
from ppl.compiler._library.array_calls import array_form, seldom
from ppl.numerics import each, fixed, numbers, refuse

_LARGEST_EXPM = 12
# Up to a norm of 1, the later terms are below the rounding error.
_TAYLOR = np.array([1 / math.factorial(k) for k in range(19)])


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


@array_form(linalg.cholesky)
def _cholesky(a: Any, lower: Any = False, *, check_finite: Any = True) -> Any:
    a = _triangle(a, check_finite)
    return np.linalg.cholesky(a) if fixed(lower) else np.linalg.cholesky(a.T).T


@array_form(linalg.cho_factor)
def _cho_factor(a: Any, lower: Any = False, *, check_finite: Any = True) -> Any:
    """SciPy leaves the other triangle as it was."""
    factor, a = _cholesky(a, lower, check_finite=check_finite), square_matrix(a)
    is_own = np.greater_equal if fixed(lower) else np.less_equal
    return each(lambda x, y, i, j: x if is_own(i, j) else y, factor, a, *grids(a.shape)), lower


@array_form(linalg.cho_solve)
def _cho_solve(c_and_lower: Any, b: Any, *, check_finite: Any = True) -> Any:
    c, lower = c_and_lower
    factor = _triangle(c, check_finite) if fixed(lower) else _triangle(c, check_finite).T
    solution, sides = right_sides(_checked(b, check_finite), factor)
    substitute(factor, sides, is_lower=True)
    substitute(factor.T, sides, is_lower=False)
    return solution


@array_form(linalg.solve_triangular)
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


@array_form(linalg.solve)
def _solve(a: Any, b: Any, *, check_finite: Any = True) -> Any:
    return np.linalg.solve(_triangle(a, check_finite), _checked(b, check_finite))


@array_form(linalg.inv)
def _inv(a: Any, *, check_finite: Any = True) -> Any:
    return np.linalg.inv(_triangle(a, check_finite))


@array_form(linalg.det)
def _det(a: Any, *, check_finite: Any = True) -> Any:
    return np.linalg.det(_triangle(a, check_finite))


@array_form(linalg.expm)
def _expm(A: Any) -> Any:
    """Taylor's series at `A / 2**squarings`, squared so many times."""
    a = square_matrix(_checked(A, False))
    if fixed(len(a) > _LARGEST_EXPM):
        refuse("SciPy's own `expm` is quicker for a large matrix")
    # Powers bound the error more tightly than the norm does (Al-Mohy and Higham, 2009).
    square = a @ a
    cube = square @ a
    size = max(_norm(square) ** (1 / 2), _norm(cube) ** (1 / 3))
    if not size < math.inf:
        seldom()
        refuse("`expm` compiles for finite matrices")
    squarings = math.ceil(math.log2(max(size, 1.0)))
    h, identity = 0.5**squarings, np.eye(len(a))
    result = copied(identity * _TAYLOR[18])
    for k in range(15, -1, -3):  # Horner's rule in the cube.
        c0, c1, c2 = _TAYLOR[k], _TAYLOR[k + 1], _TAYLOR[k + 2]
        result[:] = each(
            lambda w, x, y, z: c0 * w + h * (c1 * x + h * (c2 * y + h * z)),  # noqa: B023
            *(identity, a, square, result @ cube),
        )
    for _ in range(squarings):
        result[:] = result @ result
    return result


def _norm(matrix: Any) -> float:
    """That of Frobenius."""
    return math.sqrt(total(lambda x: x * x, matrix))
