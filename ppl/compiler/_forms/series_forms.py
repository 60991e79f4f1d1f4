"""The summaries of a Series of floats, which skip NaN."""

import math
from typing import Any

import numpy as np


def _sum(series: Any) -> Any:
    total = np.float64(0.0)
    for value in series:
        total += value if value == value else np.float64(0.0)
    return total


def _count(series: Any) -> int:
    count = 0
    for value in series:
        count += int(value == value)
    return count


def _mean(series: Any) -> Any:
    return _sum(series) / _count(series)


def _var(series: Any, ddof: Any = 0) -> Any:
    centre, total, freedom = _mean(series), np.float64(0.0), _count(series) - ddof
    for value in series:
        total += (value - centre) ** 2 if value == value else np.float64(0.0)
    return total / freedom if freedom > 0 else np.float64(math.nan)


def _std(series: Any, ddof: Any = 0) -> Any:
    return np.sqrt(_var(series, ddof))


def _max(series: Any) -> Any:
    best = np.float64(math.nan)
    for value in series:
        best = value if value > best or best != best else best
    return best


def _min(series: Any) -> Any:
    best = np.float64(math.nan)
    for value in series:
        best = value if value < best or best != best else best
    return best


SUMMARIES = {"sum": _sum, "mean": _mean, "var": _var, "std": _std, "max": _max, "min": _min}


def is_complete(series: Any) -> bool:
    return _count(series) == len(series)


def far_position(key: int, size: int, least: int, positions: Any) -> Any:
    """A subscript that is no position is a label, from `least` on."""
    if -size <= key < size or not least <= key < least + len(positions):
        return key
    return positions[key - least]
