"""Each function draws one panel of a result's figure, on Matplotlib axes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.accumulators import Axes, Name, format_index
from ppl.numerics import Array, Ints
from ppl.results._filtered import Marginal
from ppl.results._sites import Element, SiteView
from ppl.results._statistics import Weighted

_LEVELS = np.array([0.05, 0.25, 0.75, 0.95])
_MOST_BARS, _MOST_INTERVALS, _MOST_BANDS, _MOST_CELLS = 60, 15, 4, 4_000_000
_WARNING = "tab:red"


class Profile(NamedTuple):
    """The summaries of a family's elements, a row for each."""

    # On an axis with labels, these are their positions.
    indices: Ints
    labels: dict[int, list[str]]
    # The mean, and then the quantiles at `_LEVELS`.
    figures: Array
    is_binary: bool = False
    is_doubtful: Any = False

    @classmethod
    def of_sites(cls, sites: SiteView, family: list[Name], doubtful: set[Name]) -> "Profile":
        figures, marks, is_binary = [], [], True
        for site in family:
            sample = sites.sample(site)
            is_binary = is_binary and bool(np.isin(sample.values, (0, 1)).all())
            with np.errstate(invalid="ignore", over="ignore"):
                figures.append(_rows(sample.mean(), sample.quantile(_LEVELS)))
            marks += [site in doubtful] * len(figures[-1])
        elements = [element for site in family for element in sites.elements(site)]
        layout = _layout(elements, Axes(family, sites.labels_among(family)))
        return cls(*layout, np.concatenate(figures), is_binary, np.array(marks))

    @classmethod
    def of_marginals(cls, sites: SiteView, marginals: Mapping[Name, Marginal]) -> "Profile":
        axes = Axes(marginals, sites.labels_among(marginals))
        ordered = sorted(marginals.items(), key=lambda pair: axes.position(pair[0]))
        elements = [Element(site, i) for site, m in ordered for i in np.ndindex(m.mean.shape)]
        figures = [_rows(m.mean, m.quantile(_LEVELS)) for _, m in ordered]
        return cls(*_layout(elements, axes), np.concatenate(figures))


def draw_marginal(axes: Any, title: str, sample: Weighted, is_doubtful: bool) -> None:
    notes = [f"probability {sample.probability:.2g}"] * (sample.probability < 1 - 1e-9)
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
        widths, colour = np.diff(edges), _WARNING if is_doubtful else "C0"
        is_bars = is_whole and widths[0] == 1
        axes.bar(
            edges[:-1] + widths / 2, masses / widths, widths * (1 - 0.2 * is_bars), color=colour
        )
        axes.set_ylabel("probability" if is_bars else "density")
        axes.locator_params(axis="x", nbins=5, integer=bool(is_whole), min_n_ticks=1)
        if (outside := 1 - masses.sum()) >= 0.005:
            notes.append(f"{outside:.0%} not shown")
    axes.set_title(title + f" ({', '.join(notes)})" * bool(notes))


def draw_profile(axes: Any, title: str, profile: Profile) -> None:
    """Intervals for a few elements, bands along one index, and a map of the means for two."""
    indices, figures = profile.indices, profile.figures
    parts = np.unique(indices[:, -1]) if indices.shape[1] == 2 else np.zeros(1)
    if len(parts) > _MOST_BANDS and np.prod(np.ptp(indices, axis=0) + 1.0) <= _MOST_CELLS:
        return _draw_map(axes, title, profile)
    is_split = indices.shape[1] == 2 and len(parts) <= _MOST_BANDS
    along = indices[:, 0] if is_split or indices.shape[1] == 1 else np.arange(len(indices))
    for number, part in enumerate(parts if is_split else parts[:1]):
        rows = indices[:, 1] == part if is_split else slice(None)
        label = f"[:, {part}]" if is_split else None
        _draw_series(axes, along[rows], figures[rows], f"C{number}", label, profile.is_binary)
    if np.any(profile.is_doubtful):
        style = {"color": _WARNING, "lw": 0, "label": "too few ancestors"}
        for start, end in _stretches(np.unique(along[profile.is_doubtful])):
            axes.axvspan(start - 0.5, end + 0.5, ymax=0.03, **style)
            style["label"] = None
    if axes.get_legend_handles_labels()[0]:
        axes.set_ymargin(0.2)
        axes.legend(loc="upper right", ncols=5, fontsize="small")
    what = "probability of 1" if profile.is_binary else "mean, 50% and 90%"
    axes.set(
        title=f"{title}: {what}", xlabel="index" if indices.shape[1] == 1 or is_split else "element"
    )
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def draw_trace(axes: Any, title: str, draws: Array) -> None:
    """`draws` has a row for each chain."""
    axes.plot(draws.T, lw=0.5, alpha=0.8, marker="." if draws.shape[1] < 20 else None)
    axes.set(title=f"{title}: trace", xlabel="draw")


def draw_ess(axes: Any, ess: Array) -> None:
    axes.plot(ess, lw=0.8, marker="." if len(ess) < 50 else None)
    step = int(ess.argmin())
    label = f"lowest: {ess[step]:,.0f}, at step {step}"
    axes.plot(step, ess[step], "o", color=_WARNING, label=label, clip_on=False)
    axes.set(title="effective sample size", xlabel="step", ylim=(0, 1.05 * ess.max()))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.legend(loc="best" if len(ess) < 5000 else "lower right", fontsize="small")


def _rows(mean: Array, quantiles: Array) -> Array:
    figures = np.column_stack([mean.ravel(), quantiles.reshape(len(_LEVELS), -1).T])
    return np.where(np.isfinite(figures), figures, np.nan)


def _layout(elements: list[Element], axes: Axes) -> tuple[Ints, dict[int, list[str]]]:
    """The indices have no columns, unless all have equally many."""
    indices = [(*axes.position(element.site), *element.within) for element in elements]
    if len(set(map(len, indices))) > 1:
        return np.empty((len(indices), 0), np.int64), {}
    labels = {axis: list(map(format_index, own)) for axis, own in axes.labels.items()}
    return np.array(indices, np.int64), labels


def _edges(least: float, most: float, is_whole: bool, size: float) -> Array:
    bins = int(np.clip(np.sqrt(size), 10, 50))
    if is_whole and abs(most) + abs(least) < 2**50:
        width = 1 if most - least < _MOST_BARS else np.ceil((most - least) / bins)
        return np.arange(least - 0.5, most + width, width)
    margin = 0.0 if most - least > 1e-9 * abs(most) else 0.01 * abs(most)
    return np.linspace(least - margin, most + margin, bins + 1)


def _draw_series(
    axes: Any, along: Ints, figures: Array, colour: str, label: str | None, is_binary: bool
) -> None:
    mean, low, lower, upper, high = figures.T
    if len(along) <= _MOST_INTERVALS:
        if not is_binary:
            axes.vlines(along, low, high, colour, lw=1.5, alpha=0.5)
            axes.vlines(along, lower, upper, colour, lw=5, alpha=0.5)
        axes.plot(along, mean, "o", color=colour, label=label)
    else:
        if not is_binary:
            axes.fill_between(along, low, high, color=colour, alpha=0.2, lw=0)
            axes.fill_between(along, lower, upper, color=colour, alpha=0.3, lw=0)
        axes.plot(along, mean, color=colour, lw=1, label=label)
    if is_binary:
        axes.set_ylim(-0.05, 1.05)


def _draw_map(axes: Any, title: str, profile: Profile) -> None:
    (left, bottom), (right, top) = profile.indices.min(axis=0), profile.indices.max(axis=0)
    means = np.full((top - bottom + 1, right - left + 1), np.nan)
    means[profile.indices[:, 1] - bottom, profile.indices[:, 0] - left] = profile.figures[:, 0]
    extent = left - 0.5, right + 0.5, bottom - 0.5, top + 0.5
    image = axes.imshow(
        means, origin="lower", aspect="auto", extent=extent, interpolation="nearest"
    )
    axes.figure.colorbar(image, cax=axes.inset_axes([1.01, 0, 0.015, 1]))
    note = " (too few ancestors)" * bool(np.any(profile.is_doubtful))
    axes.set(title=f"{title}: mean{note}", xlabel="first index", ylabel="second index")
    axes.locator_params(integer=True, min_n_ticks=1)


def _stretches(rising: Ints) -> list[tuple[int, int]]:
    runs = np.split(rising, np.flatnonzero(np.diff(rising) > 1) + 1)
    return [(run[0], run[-1]) for run in runs]
