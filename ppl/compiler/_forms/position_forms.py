"""The map between a draw and its *position*: numbers that are free to take any real value."""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms.loops import total
from ppl.distributions import (
    CIRCLE,
    CORRELATION_FACTOR,
    LOG_SQRT_2PI,
    ORDERED,
    POSITIVE_DEFINITE,
    REAL,
    SIMPLEX,
    WHOLE,
)
from ppl.numerics import each

# The standard deviation of the log of a ring's radius.
_THICKNESS = 0.25


def figures(dist: Any) -> tuple[Any, Any, Any]:
    """The bounds of the elements, and the sort of support."""
    support = dist.support
    sort = WHOLE if support.discrete else SIMPLEX if support.simplex else REAL
    return support.low, support.high, dist._sort_for_moves or sort


def is_smooth(sort: Any) -> bool:
    return bool(sort in (REAL, SIMPLEX, CIRCLE, POSITIVE_DEFINITE, ORDERED, CORRELATION_FACTOR))


def width(x: Any, sort: Any, has_rings: bool) -> int:
    """Of the position of a value like `x`."""
    size = np.size(x)
    length = np.shape(x)[-1] if np.ndim(x) else 1
    if np.ndim(x) > 0 and sort == SIMPLEX:
        return int(size - size // length)
    if np.ndim(x) > 1 and sort in (POSITIVE_DEFINITE, CORRELATION_FACTOR):
        return int((size + (size // length) * (1 if sort == POSITIVE_DEFINITE else -1)) // 2)
    return int(2 * size if sort == CIRCLE and has_rings else size)


def constrain_number(z: Any, low: Any, high: Any, sort: Any, has_rings: bool) -> tuple[Any, Any]:
    """The value at the start of the vector `z`, and the log Jacobian."""
    if sort == CIRCLE and has_rings:
        return _angle(float(z[0]), float(z[1]), float(low), float(high))
    return _bounded(z[0], low, high)


def constrain(
    x: Any, flat: Any, z: Any, shaped: Any, low: Any, high: Any, sort: Any, has_rings: bool
) -> float:
    """Write to `x`, whose elements are `flat`. `shaped` is the start of `z` in the shape of `x`."""
    length, log_jacobian = np.shape(x)[-1], 0.0
    if sort == SIMPLEX:
        for row in range(len(flat) // length):
            log_jacobian += _simplex(flat[row * length :], z[row * (length - 1) :], length)
    elif np.ndim(x) > 1 and sort in (POSITIVE_DEFINITE, CORRELATION_FACTOR):
        count = length * (length + (1 if sort == POSITIVE_DEFINITE else -1)) // 2
        for k in range(len(flat) // length**2):
            if sort == POSITIVE_DEFINITE:
                log_jacobian += _covariance(flat[k * length**2 :], z[k * count :], length)
            else:
                log_jacobian += _correlation(flat[k * length**2 :], z[k * count :], length)
    elif sort == CIRCLE and has_rings:
        for k in range(len(flat)):
            flat[k], term = _angle(z[2 * k], z[2 * k + 1], np.min(low), np.max(high))
            log_jacobian += term
    elif sort == ORDERED:
        for first in range(0, len(flat), length):
            flat[first] = z[first]
            for k in range(first + 1, first + length):
                flat[k] = flat[k - 1] + math.exp(z[k])
                log_jacobian += z[k]
        log_jacobian += _write_bounded(x, x, low, high)
    else:
        log_jacobian = _write_bounded(x, shaped, low, high)
    return log_jacobian


def unconstrain(
    x: Any, flat: Any, z: Any, shaped: Any, low: Any, high: Any, sort: Any, has_rings: bool
) -> None:
    """The inverse, which writes to `z`. A number comes as an array of one."""
    length = np.shape(x)[-1]
    if sort == SIMPLEX:
        for row in range(len(flat) // length):
            _simplex_position(flat[row * length :], z[row * (length - 1) :], length)
    elif np.ndim(x) > 1 and sort in (POSITIVE_DEFINITE, CORRELATION_FACTOR):
        count = length * (length + (1 if sort == POSITIVE_DEFINITE else -1)) // 2
        for k in range(len(flat) // length**2):
            if sort == POSITIVE_DEFINITE:
                _covariance_position(flat[k * length**2 :], z[k * count :], length)
            else:
                _correlation_position(flat[k * length**2 :], z[k * count :], length)
    elif sort == CIRCLE and has_rings:
        middle, radian = (np.max(high) + np.min(low)) / 2, (np.max(high) - np.min(low)) / math.tau
        for k in range(len(flat)):
            angle = (flat[k] - middle) / radian
            z[2 * k], z[2 * k + 1] = math.cos(angle), math.sin(angle)
    else:
        shaped[...] = each(_unbounded, x, low, high)
        if sort == ORDERED:
            for k in range(len(flat) - 1, 0, -1):
                z[k] = math.log(z[k] - z[k - 1]) if k % length else z[k]


def _write_bounded(x: Any, z: Any, low: Any, high: Any) -> float:
    own, terms = each(_bounded, z, low, high)
    x[...] = own
    return float(total(float, terms))


def _bounded(position: Any, bottom: Any, top: Any) -> tuple[float, float]:
    """Logs for one bound, and log odds for two."""
    z, low, high = float(position), float(bottom), float(top)
    if high == math.inf:
        return (z, 0.0) if low == -math.inf else (low + math.exp(z), z)
    if low == -math.inf:
        return high - math.exp(-z), -z
    inward = -z if z > 0.0 else z  # From the nearer bound, which keeps the digits.
    odds = math.exp(inward)
    gap = (high - low) * odds / (1.0 + odds)
    log_jacobian = math.log(high - low) + inward - 2.0 * math.log1p(odds)
    return high - gap if z > 0.0 else low + gap, log_jacobian


def _unbounded(x: Any, low: Any, high: Any) -> float:
    if low == -math.inf and high == math.inf:
        return float(x)
    above = math.log(x - low) if low > -math.inf else 0.0
    return above - (math.log(high - x) if high < math.inf else 0.0)


def _angle(u: float, v: float, low: float, high: float) -> tuple[float, float]:
    """The radius has a density of its own, which counts as a part of the Jacobian."""
    radian, log_radius = (high - low) / math.tau, 0.5 * math.log(u * u + v * v)
    own = -0.5 * (log_radius / _THICKNESS) ** 2 - math.log(_THICKNESS) - LOG_SQRT_2PI
    return (low + high) / 2 + radian * math.atan2(v, u), own - 2.0 * log_radius + math.log(radian)


def _simplex(x: Any, z: Any, length: int) -> float:
    """Its logs, less their mean, are `z` in Helmert's basis. So no element is special."""
    later, top, whole, logs = 0.0, -math.inf, 0.0, 0.0
    for k in range(length - 1, 0, -1):
        share = z[k - 1] / math.sqrt(k * (k + 1.0))
        x[k], later = later - k * share, later + share
    x[0] = later
    for k in range(length):
        top = max(top, float(x[k]))
    for k in range(length):
        logs += x[k] - top
        x[k] = math.exp(x[k] - top)
        whole += x[k]
    for k in range(length):
        x[k] = x[k] / whole
    return logs - length * math.log(whole) + 0.5 * math.log(length)


def _simplex_position(x: Any, z: Any, length: int) -> None:
    earlier = math.log(x[0])
    for k in range(1, length):
        z[k - 1] = (earlier - k * math.log(x[k])) / math.sqrt(k * (k + 1.0))
        earlier += math.log(x[k])


def _correlation(x: Any, z: Any, size: int) -> float:
    """An element of the factor is the `tanh` of its position, times what is left of its row."""
    log_jacobian = 0.0
    for i in range(size):
        log_left = 0.0
        for j in range(i):
            own = float(z[i * (i - 1) // 2 + j])
            x[i * size + j], x[j * size + i] = math.tanh(own) * math.exp(log_left), 0.0
            log_sech = math.log(2.0) - abs(own) - math.log1p(math.exp(-2.0 * abs(own)))
            log_jacobian, log_left = log_jacobian + log_left + 2.0 * log_sech, log_left + log_sech
        x[i * size + i] = math.exp(log_left)
    return log_jacobian


def _correlation_position(x: Any, z: Any, size: int) -> None:
    for i in range(size):
        later = float(x[i * size + i])
        for j in range(i - 1, -1, -1):
            z[i * (i - 1) // 2 + j] = math.asinh(x[i * size + j] / later)
            later = math.hypot(later, x[i * size + j])


def _covariance(x: Any, z: Any, size: int) -> float:
    """By its Cholesky factor, with logs on the diagonal."""
    log_jacobian = size * math.log(2.0)
    for i in range(size):
        row = i * (i + 1) // 2
        log_jacobian += (size + 1 - i) * z[row + i]
        for j in range(i + 1):
            other = j * (j + 1) // 2
            own = math.exp(z[other + j]) * (math.exp(z[row + j]) if j == i else float(z[row + j]))
            for k in range(j):
                own += z[row + k] * z[other + k]
            x[i * size + j] = x[j * size + i] = own
    return float(log_jacobian)


def _covariance_position(x: Any, z: Any, size: int) -> None:
    for i in range(size):
        row = i * (i + 1) // 2
        for j in range(i + 1):
            rest, other = float(x[i * size + j]), j * (j + 1) // 2
            for k in range(j):
                rest -= z[row + k] * z[other + k]
            z[row + j] = 0.5 * math.log(rest) if j == i else rest / math.exp(z[other + j])
