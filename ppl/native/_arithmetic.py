"""Python's meaning of the operators that a processor lacks. Nothing raises, and integers wrap."""

import math

import numpy as np


def divide_ints(a: int, b: int) -> tuple[int, int]:
    """As `divmod`; zeros for a divisor of 0."""
    if b == 0 or b == -1:  # Either may trap.
        return a * b, 0
    quotient = truncated_quotient(a, b)
    rest = a - quotient * b
    if rest != 0 and (rest ^ b) < 0:
        return quotient - 1, rest + b
    return quotient, rest


def truncated_quotient(a: int, b: int) -> int:
    """One instruction."""
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def divide_floats(a: float, b: float) -> tuple[float, float]:
    """As `np.divmod`."""
    rest = math.fmod(a, b)
    if b == 0.0:
        return a / b, rest
    quotient = (a - rest) / b
    if rest == 0.0:
        rest = math.copysign(0.0, b)
    elif (rest < 0.0) != (b < 0.0):
        rest, quotient = rest + b, quotient - 1.0
    if quotient == 0.0:
        return math.copysign(0.0, a / b), rest
    whole = np.floor(quotient)
    return whole + 1.0 if quotient - whole > 0.5 else whole, rest


def power_of_ints(base: int, exponent: int) -> int:
    result = 1
    while exponent > 0:
        result *= base if exponent & 1 else 1
        base, exponent = base * base, exponent >> 1
    return result
