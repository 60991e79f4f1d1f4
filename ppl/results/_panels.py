"""Each function draws one panel of a result's figure, on Matplotlib axes."""

from typing import Any

import numpy as np

from ppl.numerics import Array
from ppl.results._sites import is_optional
from ppl.results._statistics import Weighted

_MOST_BARS = 60
WARNING = "tab:red"


def draw_marginal(axes: Any, title: str, sample: Weighted, is_doubtful: bool) -> None:
    notes = [f"probability {sample.probability:.2g}"] * is_optional(sample.probability)
    notes += ["too few ancestors"] * is_doubtful
    is_finite = np.isfinite(sample.values)
    values, weights = sample.values[is_finite], sample.weights[is_finite]
    if len(values):
        levels = [0.05, 0.95, 0.0001, 0.9999]
        low, high, least, most = np.quantile(values, levels, weights=weights, method="inverted_cdf")
        if high > low:  # A heavy tail must not squeeze the rest into one bar.
            least, most = max(least, 2 * low - high), min(most, 2 * high - low)
        is_whole = (values == np.rint(values)).all()
        if is_whole and np.ptp(values) < _MOST_BARS:
            least, most = values.min(), values.max()
        edges = _edges(least, most, is_whole, 1 / (weights**2).sum() * weights.sum() ** 2)
        masses = np.histogram(values, edges, weights=weights)[0]
        widths, colour = np.diff(edges), WARNING if is_doubtful else "C0"
        is_bars = is_whole and widths[0] == 1
        axes.bar(
            edges[:-1] + widths / 2, masses / widths, widths * (1 - 0.2 * is_bars), color=colour
        )
        if len(masses) == 1:  # Or it would fill the panel.
            axes.set_xlim(edges[0] - 2 * widths[0], edges[1] + 2 * widths[0])
        axes.set_ylabel("probability" if is_bars else "density")
        axes.locator_params(axis="x", nbins=5, integer=bool(is_whole), min_n_ticks=1)
        if (outside := 1 - masses.sum()) >= 0.005:
            notes.append(f"{outside:.0%} not shown")
    axes.set_title(title + f" ({', '.join(notes)})" * bool(notes))


def draw_datum(axes: Any, value: float) -> None:
    if np.isfinite(value):
        axes.axvline(value, color="black", label="data")
        axes.legend(loc="upper right", fontsize="small")


def draw_pit(axes: Any, subject: tuple[str, Array]) -> None:
    """A histogram, and the range that holds 95% of the bars of independent uniform values."""
    from scipy import stats

    base, ranks = subject
    bins = int(np.clip(len(ranks) // 20, 5, 20))
    low, high = stats.binom.interval(0.95, len(ranks), 1 / bins)
    axes.axhspan(low, high, color="0.88", lw=0, label="95% if the model is right")
    axes.hist(ranks, np.linspace(0, 1, bins + 1), color="C0", alpha=0.7, rwidth=0.95)
    axes.set(title=f"{base}: share of the draws below the data (PIT)", xlim=(0, 1), ylabel="count")
    axes.set_ylim(0, 1.3 * axes.get_ylim()[1])
    axes.legend(loc="upper center", fontsize="small")


def draw_trace(axes: Any, title: str, draws: Array) -> None:
    """`draws` has a row for each chain, with NaN where a draw lacks the site."""
    share = 1 - np.isnan(draws).mean()
    is_dotted = draws.shape[1] < 20 or share < 1  # A lone value makes no line.
    axes.plot(draws.T, lw=0.5, alpha=0.8, marker="." if is_dotted else None, ms=3)
    if share < 1:
        title += f" (probability {share:.2g})"
        axes.set_xlim(-0.5, draws.shape[1] - 0.5)
    axes.set(title=f"{title}: trace", xlabel="draw")


def draw_ess(axes: Any, ess: Array) -> None:
    axes.plot(ess, lw=0.8, marker="." if len(ess) < 50 else None)
    step = int(ess.argmin())
    label = f"lowest: {ess[step]:,.0f}, at step {step}"
    axes.plot(step, ess[step], "o", color=WARNING, label=label, clip_on=False)
    axes.set(title="effective sample size", xlabel="step", ylim=(0, 1.05 * ess.max()))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.legend(loc="best" if len(ess) < 5000 else "lower right", fontsize="small")


def _edges(least: float, most: float, is_whole: bool, size: float) -> Array:
    bins = int(np.clip(np.sqrt(size), 10, 50))
    if is_whole and abs(most) + abs(least) < 2**50:
        width = 1 if most - least < _MOST_BARS else np.ceil((most - least) / bins)
        return np.arange(least - 0.5, most + width, width)
    margin = 0.0 if most - least > 1e-9 * abs(most) else 0.01 * abs(most)
    return np.linspace(least - margin, most + margin, bins + 1)
