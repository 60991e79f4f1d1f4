"""`solve_ode`, by the pair of Dormand and Prince. Both engines run this text."""

import datetime
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.numerics import Array, compiled_form_of, pure
from ppl.ode._failures import SolverFailure

# Beyond one for each of the times. A stiff system meets this limit.
MOST_STEPS = 100_000
_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
# The last row gives the solution, so the last slope of a step is the first of the next.
_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
    ]
)
_ERRORS = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
_ROUNDING = 2.0**-50
_DATES = datetime.date, datetime.timedelta
_errors = threading.local()


def solve_ode(
    f: Callable[[float, Any], ArrayLike],
    start: ArrayLike,
    times: ArrayLike,
    *,
    rtol: float = 1e-6,
    atol: ArrayLike = 1e-9,
) -> Array:
    """The solution of `y' = f(t, y)` at `times`, a row for each, from `start` at `times[0]`.

    The error of each step is kept below `atol + rtol * abs(y)`. If the solution blows up, or the
    system is too stiff, a particle gets weight zero; outside a sampler that is a `ModelError`.

    >>> solve_ode(lambda t, y: -y, [1.0, 2.0], [0.0, math.log(2)]).round(5).tolist()
    [[1.0, 2.0], [0.5, 1.0]]
    """
    first, moments = np.asarray(start, float), _as_times(times)
    direction = _check_arguments(first, moments, rtol, np.asarray(atol, float))
    y, t, size = np.ravel(first).copy(), float(moments[0]), np.size(first)
    solution, slopes = np.empty((len(moments), size)), np.zeros((7, size))
    floor = np.maximum(np.asarray(atol, float), 1e-300)
    step, steps, was_forced = 0.0, 0, False
    with np.errstate(all="ignore"):
        for row in range(len(moments)):
            # `f` may jump at any of the times, so it is called only between them.
            end, has_slope = float(moments[row]), False
            least = _ROUNDING * max(abs(t), abs(end), 1e-200)
            earliest, latest = min(t, end) + least / 4, max(t, end) - least / 4
            while t != end:
                is_last = 1.01 * step >= abs(end - t)
                h, trial = end - t if is_last else direction * step, y.copy()
                for stage in range(1 if has_slope else 0, 7 if has_slope else 1):
                    trial = y + h * (_WEIGHTS[stage] @ slopes)
                    moment = min(max(t + float(_NODES[stage]) * h, earliest), latest)
                    slopes[stage] = _slope(f, moment, trial, first, steps == 0 and stage == 0)
                scale = floor + rtol * np.maximum(np.abs(y), np.abs(trial))
                if not has_slope:
                    step = step or _first_step(y / scale, slopes[0] / scale, abs(end - t))
                    has_slope = True
                    continue
                error = _norm(h * (_ERRORS @ slopes) / scale)
                error = error if np.all(scale < math.inf) else math.nan
                shortest = _ROUNDING * max(abs(t), 1e-200)
                # Even the shortest step may not do at a jump. After one, the steps must grow again.
                is_forced = error > 1.0 and abs(h) < 1.02 * shortest and not was_forced
                growth = (
                    min(max(0.9 * max(error, 1e-10) ** -0.2, 0.2), 10.0) if error < 1e4 else 0.2
                )
                if error <= 1.0 or is_forced:
                    y, t = trial, end if is_last else t + h
                    slopes[0] = slopes[6]
                    was_forced = is_forced or (was_forced and abs(h) < 1e4 * shortest)
                    step = max(abs(h) * growth, step if is_last else 0.0, shortest)
                elif abs(h) < 1.02 * shortest:
                    raise SolverFailure(f"the solution blows up at t = {t:g}{_last_error(error)}")
                else:
                    step = max(abs(h) * growth, shortest)
                    slopes[1:] = 0.0
                steps += 1
                if steps > MOST_STEPS + row:
                    raise SolverFailure(f"{steps:,} steps led only to t = {t:g}; it may be stiff")
            solution[row] = y
    return solution if np.ndim(first) else solution[:, 0]


@pure
def _as_times(times: Any) -> Array:
    _refuse_dates(times)
    return np.asarray(times, float)


def _refuse_dates(times: Any) -> None:
    """As numbers, they would count in units of which `f` knows nothing."""
    items = np.ravel(np.asarray(times))
    if items.dtype.kind in "mM" or (len(items) and isinstance(items[0], _DATES)):
        raise ValueError("times must be numbers; for dates, pass (dates - dates[0]).days")


def _note_error() -> None:
    _errors.last = repr(sys.exception())


def _last_error(error: float) -> str:
    """What `f` last raised, if that may be why the step had no error estimate."""
    last, _errors.last = getattr(_errors, "last", None), None
    return f", or `f` fails there with {last}" if last and error != error else ""


@compiled_form_of(_refuse_dates, _note_error)
def _nothing(*_: Any) -> None:
    """Compiled code has no dates, and leaves its messages to a task."""


def _check_arguments(start: Array, times: Array, rtol: float, atol: Array) -> float:
    """Gives 1 if the times rise, and -1 if they fall."""
    if np.ndim(start) > 1 or np.size(start) == 0:
        raise ValueError(f"start must be a number or a vector, got shape {np.shape(start)}")
    if np.ndim(times) != 1 or np.size(times) == 0:
        raise ValueError(
            f"times must be a vector, with the start first; got shape {np.shape(times)}"
        )
    if np.ndim(atol) > 1 or (np.ndim(atol) == 1 and np.size(atol) != np.size(start)):
        raise ValueError("atol must be a number, or have one for each element of start")
    if not (1e-14 <= rtol < 1.0 and np.all(atol >= 0.0)):
        raise ValueError(
            f"rtol must be from 1e-14 to below 1, and atol >= 0; got {rtol} and {atol}"
        )
    direction = 1.0 if times[-1] >= times[0] else -1.0
    for k in range(len(times)):
        if not (abs(times[k]) < math.inf and direction * (times[k] - times[max(k - 1, 0)]) >= 0.0):
            raise ValueError(f"times must be finite and in order, got {times[k]:g} at [{k}]")
    return direction


def _slope(f: Callable[[float, Any], Any], t: float, y: Array, like: Array, is_first: bool) -> Any:
    """NaN where `f` fails, since a step that is too long may leave its domain."""
    try:
        given = f(t, y.copy() if np.ndim(like) else y[0])
    except ArithmeticError:
        _note_error()
        return np.full(len(y), math.nan)
    except ValueError:
        if is_first:
            raise
        _note_error()
        return np.full(len(y), math.nan)
    if given is None:
        raise ValueError("f(t, y) must return the slope, and returned None")
    slope = np.asarray(given, float)
    if np.ndim(slope) > 1 or np.size(slope) != len(y):
        raise ValueError(f"f(t, y) must give {len(y)} numbers, got shape {np.shape(slope)}")
    return np.ravel(slope)


def _first_step(y: Array, slope: Array, span: float) -> float:
    """One that changes `y` by about a hundredth."""
    size, speed = _norm(y), _norm(slope)
    return (
        min(0.01 * size / speed, span)
        if min(size, speed) > 1e-5 and speed < math.inf
        else 1e-4 * span
    )


def _norm(x: Array) -> float:
    return math.sqrt(float(np.mean(x * x)))
