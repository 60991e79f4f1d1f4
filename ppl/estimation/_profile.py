"""A profile likelihood, and its intervals by the method of Ionides and others (2017)."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import chdtri

from ppl._checks import check_share
from ppl.errors import DiagnosticWarning, _warn
from ppl.numerics import Array, read_only
from ppl.results import require

# Points so far below the top say little of it, and would bend a curve that is fitted to them.
_DEPTH, _DIP = 12.0, 1.5
_GRID, _LEAST_NEIGHBOURS = 2001, 5


class Axis(NamedTuple):
    label: str
    support: tuple[float, float]
    is_whole: bool


class _Curve(NamedTuple):
    values: Array
    logs: Array
    # The Monte Carlo variance of its peak, over the statistical one.
    noise: float

    def cutoff(self, level: float) -> float:
        return float(self.logs.max() - chdtri(1, 1 - level) * (1 + self.noise) / 2)


class Profile:
    """The highest log likelihood at each value of one parameter. It is made by `profile`."""

    def __init__(
        self,
        axis: Axis,
        values: Array,
        logs: Array,
        errors: Array,
        estimates: Sequence[Mapping[Any, Any]],
        is_pseudo: bool = False,
        log_priors: Array | None = None,
    ) -> None:
        self._axis, self._is_pseudo = axis, is_pseudo
        # What was maximised.
        self._logs = logs if log_priors is None else logs + log_priors
        self._objective = "log likelihood" if log_priors is None else "log posterior"
        #: As they were given; and for each, the log likelihood and its standard error.
        self.values, self.log_likelihood = read_only(values), read_only(logs)
        self.log_likelihood_error = read_only(errors)
        #: For each value, all the parameters at that maximum.
        self.estimates = list(estimates)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval, widened for Monte Carlo error.

        Where it reaches beyond the values, it warns, and gives the end of the support.
        """
        curve, label = self._curve(), self._axis.label
        inside = np.flatnonzero(curve.logs >= curve.cutoff(check_share("level", level)))
        found = curve.values[inside[[0, -1]]].tolist()
        possible = self.values[self.log_likelihood > -math.inf]
        for side, end in enumerate((possible.min(), possible.max())):
            beyond = self.values[self.values > end if side else self.values < end]
            if not math.isclose(found[side], end) or end == self._axis.support[side]:
                continue
            if len(beyond):  # It ends somewhere before the first value that is impossible.
                nearest = float(beyond[np.abs(beyond - end).argmin()])
                found[side] = nearest + (1 - 2 * side) * self._axis.is_whole
                continue
            found[side], way = self._axis.support[side], ("lower", "higher")[side]
            _warn(
                f"the profile has not fallen far enough at {label} = {end:.6g}, so that end of the "
                f"interval is open; profile {way} values too",
                DiagnosticWarning,
            )
        count = ((found[0] <= self.values) & (self.values <= found[1])).sum()
        for is_so, problem in (
            (np.ptp(inside) >= len(inside), "the profile has several peaks, and this spans them"),
            (
                count < 2 and not self._axis.is_whole,
                "few values lie in the interval, so it is rough",
            ),
            (self._is_pseudo, "the interval of a pseudo-likelihood may be far too narrow"),
        ):
            if is_so:
                _warn(f"{problem}; see plot()", DiagnosticWarning)
        return found[0], found[1]

    def plot(self, level: float = 0.95) -> Any:
        """A Matplotlib figure of the points, the curve through them, and the interval's cutoff."""
        pyplot = require("matplotlib.pyplot", "plot", "plot")
        figure, axes = pyplot.subplots(figsize=(6, 4), layout="constrained")
        is_finite = np.isfinite(self.log_likelihood)
        errors = 2 * np.nan_to_num(self.log_likelihood_error[is_finite], posinf=0.0)
        axes.errorbar(self.values[is_finite], self._logs[is_finite], errors, fmt="o", ms=4)
        if len(np.unique(self.values[is_finite])) > 2:
            cutoff = (curve := self._curve()).cutoff(check_share("level", level))
            low, high = curve.values[curve.logs >= cutoff][[0, -1]]
            axes.plot(curve.values, curve.logs, color="C0", lw=1)
            axes.axhline(cutoff, color="0.5", lw=0.8, ls=":")
            axes.axvspan(low, high, color="C0", alpha=0.1, lw=0)
            axes.set_title(f"{100 * level:g}% interval", fontsize="medium")
        axes.set_xlabel(self._axis.label, parse_math=False)
        axes.set_ylabel(f"profile {self._objective}")
        return figure

    def __repr__(self) -> str:
        return f"<Profile of {self._axis.label} at {len(self.values):,} values>"

    def _dips(self) -> Array:
        """The values whose points lie far below others on both sides."""
        order = np.argsort(self.values, kind="stable")
        logs, errors = self._logs[order], np.nan_to_num(self.log_likelihood_error[order], posinf=1)
        walls = np.minimum(np.maximum.accumulate(logs), np.maximum.accumulate(logs[::-1])[::-1])
        return np.asarray(
            self.values[order][(logs + _DIP + 4 * errors < walls) & (logs > -math.inf)]
        )

    def _curve(self) -> _Curve:
        order = np.argsort(self.values, kind="stable")
        order = order[self.log_likelihood[order] > -math.inf]
        values, logs = self.values[order], self._logs[order]
        if len(distinct := np.unique(values)) < 3:
            raise ValueError(
                "an interval needs at least three values at which the data are possible"
            )
        errors = np.nan_to_num(self.log_likelihood_error[order], posinf=1.0)
        high = np.searchsorted(distinct, values[logs > logs.max() - _DEPTH][[0, -1]])
        first = min(max(high[0] - 1, 0), len(distinct) - 3)
        kept = np.isin(values, distinct[first : max(high[1] + 2, first + 3)])
        values, logs, errors = values[kept], logs[kept], errors[kept]
        # A scale's profile is nearer to a parabola in logs.
        is_scale = 0 < 2 * values[0] < values[-1] and self._axis.support[0] >= 0
        scaled: Callable[[Array], Array] = np.log if is_scale else np.asarray
        grid = (np.geomspace if is_scale else np.linspace)(values[0], values[-1], _GRID)
        if self._axis.is_whole:
            grid = np.unique(np.round(grid))
        if errors.any():
            return _Curve(grid, *_smoothed(scaled(values), logs, errors, scaled(grid)))
        values, places = np.unique(values, return_index=True)
        return _Curve(grid, CubicSpline(scaled(values), logs[places])(scaled(grid)), 0.0)


def _smoothed(x: Array, y: Array, errors: Array, grid: Array) -> tuple[Array, float]:
    """By local parabolas, over as many neighbours as best predict a point that is left out."""
    count, distinct, y_0 = len(x), len(np.unique(x)), y - y.max()
    spans = np.unique(np.linspace(min(_LEAST_NEIGHBOURS, distinct), distinct, 6).astype(int))

    def fit(span: int) -> tuple[float, int, float]:
        hat = _local_parabolas(x, x, span)[:, 0]
        residuals, rest = y_0 - hat @ y_0, np.eye(count) - hat
        left_out = residuals / np.maximum(rest.diagonal(), 1e-6)
        variance = residuals @ residuals / max((rest**2).sum(), 1e-6)
        return float(left_out**2 @ np.exp(y_0 / 4)), span, float(variance)

    _, span, variance = min(map(fit, spans))
    maps = _local_parabolas(x, grid, span)
    heights, _, bends = (maps @ y_0).T
    slope_variance = (
        max(variance, np.mean(errors**2)) * (maps[top := heights.argmax(), 1] ** 2).sum()
    )
    return heights + y.max(), float(slope_variance / (-2 * bends[top])) if bends[top] < 0 else 0.0


def _local_parabolas(x: Array, points: Array, span: int) -> Array:
    """For each point, the matrix from the heights at `x` to a parabola's three coefficients."""
    widths = 1.25 * np.sort(np.abs(np.unique(x) - points[:, None]))[:, span - 1, None]
    offsets = (x - points[:, None]) / widths
    roots = np.clip(1 - np.abs(offsets) ** 3, 0, 1) ** 1.5
    maps = np.linalg.pinv(roots[..., None] * offsets[..., None] ** np.arange(3)) * roots[:, None]
    return np.asarray(maps / widths[..., None] ** np.arange(3)[:, None])
