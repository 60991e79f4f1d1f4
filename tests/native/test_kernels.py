"""The front end for the package's own kernels, against Python itself."""

import math
import operator
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppl.native import Array, Flags, Ints, digest_of, kernel, vector_range

SMALL, REAL = st.integers(-(10**6), 10**6), st.floats(-1e6, 1e6)
TABLE = np.array([1.5, -2.5, 4.0])


class Span(NamedTuple):
    low: int
    high: float


def widen(span: Span, by: int) -> Span:
    return Span(span.low - by, span.high + by)


@kernel()
def language(a: int, x: float, flag: bool) -> tuple[int, float, bool, int]:
    span, total = widen(Span(a, x), 2), 0.0
    for i in range(a % 7, -1, -2):
        if i == 3:
            continue
        if i == 2 and flag:
            break
        total += TABLE[i % len(TABLE)] * i
    while total > 1.0:
        total /= 2
    low, high = span
    return (
        (a or 5) + (flag and 3),
        max(total, high, low) - abs(x),
        0 < a <= x or not flag,
        ~span.low >> 1,
    )


@given(SMALL, REAL, st.booleans())
def test_control_flow_and_tuples_mean_what_they_do_in_python(a, x, flag):
    assert language(a, x, flag) == language.function(a, x, flag)


@kernel()
def division(a: int, b: int, x: float, y: float) -> tuple[int, int, float, float]:
    return a // b, a % b, x // y, x % y


@given(SMALL, SMALL.filter(bool), REAL, REAL.filter(lambda y: abs(y) > 1e-9))
def test_division_rounds_down(a, b, x, y):
    assert repr(division(a, b, x, y)) == repr(division.function(a, b, x, y))


def test_no_division_traps():
    assert division(7, 0, 1.0, 0.0)[:3] == (0, 0, math.inf)
    assert division(-(2**63), -1, 1.0, 1.0)[:2] == (-(2**63), 0)


@kernel(releases_gil=True)
def masked_rows(matrix: Array, keep: Flags, counts: Ints) -> float:
    total = 0.0
    for i in range(len(matrix)):
        for j in range(matrix.shape[1] * keep[i]):
            total += matrix[i, j]
    for i in vector_range(len(counts)):
        counts[i] += matrix.size
    return total


def test_arrays_are_read_and_written_in_place():
    matrix, counts = np.arange(6.0).reshape(3, 2), np.arange(37)
    assert masked_rows(matrix, np.array([True, False, True]), counts) == 10.0
    assert counts.tolist() == [*range(6, 43)]


@pytest.mark.parametrize(
    ("counts", "error"),
    [
        (np.zeros(3), TypeError),
        (np.zeros(3, np.int32), TypeError),
        (np.zeros(3, ">i8"), TypeError),
        (np.zeros((1, 1, 1, 1), int), TypeError),
        ([0], TypeError),
        (np.zeros(6, int)[::2], ValueError),
    ],
)
def test_an_array_that_would_be_misread_is_refused(counts, error):
    with pytest.raises(error):
        masked_rows(np.zeros((1, 1)), np.ones(1, bool), counts)


def test_so_is_any_other_wrong_argument():
    for arguments, error in {
        (1, 1.0): TypeError,
        (1.5, 1.0, True): TypeError,
        (2**63, 1.0, True): OverflowError,
    }.items():
        with pytest.raises(error):
            language(*arguments)


def test_a_variable_never_loses_its_fraction():
    @kernel()
    def narrowing(x: float) -> float:
        total = 0
        total += x
        return total

    with pytest.raises(TypeError, match="double is given in place of i64"):
        narrowing(0.5)


def test_the_key_follows_the_values_and_functions_that_a_kernel_reads():
    def made(table, combine):
        def inner(x: float) -> float:
            return combine(table[0], x)

        @kernel()
        def outer(x: float) -> float:
            return inner(x)

        return outer

    ways = [(np.ones(1), operator.add), (np.zeros(1), operator.add), (np.ones(1), operator.mul)]
    assert [made(*way)(3.0) for way in ways] == [4.0, 3.0, 3.0]
    assert len({digest_of(made(*way)) for way in ways * 2}) == 3
