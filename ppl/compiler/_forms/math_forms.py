"""The functions of Python and of `math` that are no single operation."""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms.loops import total, vector
from ppl.numerics import compiled_form_of, refuse

# Python's integers go on, so beyond this a task takes over.
_LARGEST = 9.2e18


@compiled_form_of(divmod)
def _divmod(a: Any, b: Any) -> Any:
    if b == 0:
        raise ZeroDivisionError
    return a // b, a % b


@compiled_form_of(math.radians)
def _radians(x: Any) -> float:
    return float(x) * (math.pi / 180)


@compiled_form_of(math.degrees)
def _degrees(x: Any) -> float:
    return float(x) * (180 / math.pi)


@compiled_form_of(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    x, y = float(a), float(b)
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError
    is_near = abs(x - y) <= max(rel_tol * max(abs(x), abs(y)), abs_tol)
    return x == y or (math.isfinite(x) and math.isfinite(y) and bool(is_near))


@compiled_form_of(math.dist)
def _dist(p: Any, q: Any) -> float:
    p, q = vector(p), vector(q)
    if len(p) != len(q):
        raise ValueError
    squares = total(lambda x, y: (float(x) - float(y)) ** 2, p, q)
    if 1e-280 < squares < math.inf:
        return math.sqrt(squares)
    distance = 0.0
    for i in range(len(p)):
        distance = math.hypot(distance, float(p[i]) - float(q[i]))
    return distance


@compiled_form_of(math.fsum)
def _fsum(items: Any) -> float:
    """With what each addition rounds off, and what adding up those does."""
    rough, lost, least, extreme = 0.0, 0.0, 0.0, 0.0
    for item in items:
        x = float(item)
        if x == -extreme and math.isinf(x):
            raise ValueError
        extreme += 0.0 if math.isfinite(x) else x
        rough, rest = _sum_and_rest(rough, x if math.isfinite(x) else 0.0)
        lost, rest = _sum_and_rest(lost, rest)
        least += rest
    if not math.isfinite(rough):
        raise ValueError
    return extreme + (rough + lost + least)


def _sum_and_rest(a: float, b: float) -> tuple[float, float]:
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


def _whole(n: Any) -> int:
    if np.ndim(n) or np.result_type(n) != np.int64:
        refuse("it needs an integer here; convert the number with `int`")
    return int(n)


@compiled_form_of(math.factorial)
def _factorial(n: Any) -> int:
    if not 0 <= _whole(n) <= 20:
        raise ValueError
    return math.prod(k for k in range(2, n + 1))


@compiled_form_of(math.comb)
def _comb(n: Any, k: Any) -> int:
    n, k, ways = _whole(n), _whole(k), 1
    if n < 0 or k < 0:
        raise ValueError
    for i in range(1, min(k, n - k) + 1):
        more = n - i + 1
        if ways / i * more > _LARGEST:
            raise ValueError
        ways = ways // i * more + ways % i * more // i
    return ways if k <= n else 0


@compiled_form_of(math.gcd)
def _gcd(a: Any, b: Any) -> int:
    x, y = abs(_whole(a)), abs(_whole(b))
    while y:
        x, y = y, x % y
    return x
