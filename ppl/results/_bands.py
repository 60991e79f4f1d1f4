"""The panel for a family of sites: intervals, bands or a map of their summaries."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import Axes, Name, base_of, format_index
from ppl.numerics import Array, Ints
from ppl.results._extras import require
from ppl.results._filtered import Marginal
from ppl.results._panels import WARNING
from ppl.results._sites import Element, SiteView, is_optional, rare_among

_LEVELS = np.array([0.05, 0.25, 0.75, 0.95])
_MOST_INTERVALS, _MOST_BANDS, _MOST_CELLS = 15, 4, 4_000_000
_MOST_TICKS, _MOST_MAP_TICKS = 50, 12
# In characters: of one label, and of all those that fit side by side.
_LONGEST_LABEL, _LONGEST_ROW = 20, 100
_FAINTEST = 0.12


class Bands(NamedTuple):
    """The summaries of a family's elements, a row for each."""

    # On an axis with labels, these are their positions.
    indices: Ints
    labels: dict[int, list[str]]
    # The mean, the quantiles at `_LEVELS`, and the probability of the site.
    figures: Array
    is_doubtful: Any
    is_binary: bool
    # The number of rare sites that are left out.
    rare: int
    # If the first axis has rising dates or numbers: those, for each position on it.
    places: NDArray[Any] | None = None
    # For observations; NaN where there are none.
    data: Array | None = None

    @classmethod
    def of_sites(
        cls,
        sites: SiteView,
        family: list[Name],
        doubtful: set[Name],
        data_of: Callable[[list[Element]], Array],
    ) -> Self:
        figures, elements, is_binary, rare = [], list[Element](), True, sites.rare(family)
        for site in (site for site in family if site not in rare):
            sample = sites.sample(site)
            is_binary = is_binary and bool(np.isin(sample.values, (0, 1)).all())
            with np.errstate(invalid="ignore", over="ignore"):
                figures.append(_rows(sample.mean(), sample.quantile(_LEVELS), sample.probability))
            elements += sites.elements(site)
        marks = np.array([element.site in doubtful for element in elements])
        (indices, labels, places), rows = _layout(sites, elements), np.concatenate(figures)
        return cls(indices, labels, rows, marks, is_binary, len(rare), places, data_of(elements))

    @classmethod
    def of_marginals(cls, sites: SiteView, marginals: Mapping[Name, Marginal]) -> Self:
        rare = rare_among({site: own.probability for site, own in marginals.items()})
        kept = {site: m for site, m in marginals.items() if site not in rare} or marginals
        elements = [Element(site, i) for site, m in kept.items() for i in np.ndindex(m.mean.shape)]
        figures = np.concatenate(
            [_rows(m.mean, m.quantile(_LEVELS), m.probability) for m in kept.values()]
        )
        indices, labels, places = _layout(sites, elements)
        order = np.lexsort([np.arange(len(indices)), *indices.T[::-1]])
        left_out = len(marginals) - len(kept)
        return cls(indices[order], labels, figures[order], False, False, left_out, places)


def draw_bands(axes: Any, title: str, bands: Bands) -> None:
    """Intervals for a few elements, bands along one index, and a map of the means for two."""
    indices, labels, figures = bands[:3]
    is_placed = bands.places is not None
    # Of two axes, the one whose entries are told apart by colour, or are the rows of a map.
    across = 0 if list(labels) == [0] and not is_placed else 1
    parts = np.unique(indices[:, across]) if indices.shape[1] == 2 else np.zeros(1)
    if len(parts) > _MOST_BANDS and np.prod(np.ptp(indices, axis=0) + 1.0) <= _MOST_CELLS:
        return _draw_map(axes, title, bands, across)
    is_split = indices.shape[1] == 2 and len(parts) <= _MOST_BANDS
    axis = 1 - across if is_split else 0 if indices.shape[1] == 1 else None
    along = np.arange(len(indices)) if axis is None else indices[:, axis]
    ticks = labels.get(axis) if axis is not None else labels and _element_labels(bands)
    place = _placing(bands.places if axis == 0 else None)
    ticks = None if is_placed and axis == 0 else ticks
    has_intervals = bool(ticks) or len(np.unique(along)) <= _MOST_INTERVALS
    for number, part in enumerate(parts if is_split else parts[:1]):
        rows, label = slice(None), None
        if is_split:
            rows, own = indices[:, across] == part, _label(labels, across, part)
            label = f"[:, {own}]" if across else f"[{own}, :]"
        shift = 0.15 * (number - (len(parts) - 1) / 2) if has_intervals and is_split else 0
        # Between two labels there is nothing for a band to show.
        style = _Style(f"C{number}", label, bands.is_binary, is_joined=not ticks)
        _draw_series(axes, place(along[rows] + shift), figures[rows], style)
        if bands.data is not None and np.isfinite(data := bands.data[rows]).any():
            dots = {
                "color": style.colour if is_split else "black",
                "label": None if number else "data",
            }
            size = 5 if has_intervals else 3 if len(data) < 300 else 1.5
            axes.plot(
                place(along[rows] + shift),
                data,
                "x" if has_intervals else "o",
                ms=size,
                zorder=4,
                **dots,
            )
    if np.any(bands.is_doubtful):
        mark = {"color": WARNING, "lw": 0, "label": "too few ancestors"}
        for start, end in _stretches(np.unique(along[bands.is_doubtful])):
            axes.axvspan(*place(np.array([start - 0.5, end + 0.5])), ymax=0.03, **mark)
            mark["label"] = None
    if axes.get_legend_handles_labels()[0]:
        axes.set_ymargin(0.2)
        for text in axes.legend(loc="upper left", ncols=5, fontsize="small").get_texts():
            text.set_parse_math(False)
    what = "probability of 1" if bands.is_binary else "mean, 50% and 90%"
    axes.set_title(f"{title}: {what}{_notes(bands)}")
    if bands.places is not None and axis == 0:
        _mark_places(axes, bands.places)
    else:
        _name_axis(axes.xaxis, "element" if axis is None else "index", ticks, _MOST_TICKS)
    if not is_split and is_optional(figures[:, -1]).any():
        _draw_probabilities(axes, place, along, figures[:, -1])


class _Style(NamedTuple):
    colour: str
    label: str | None
    is_binary: bool
    is_joined: bool


def _rows(mean: Array, quantiles: Array, probability: float) -> Array:
    columns = mean.ravel(), quantiles.reshape(len(_LEVELS), -1).T, np.full(mean.size, probability)
    figures = np.column_stack(columns)
    return np.where(np.isfinite(figures), figures, np.nan)


def _layout(
    sites: SiteView, elements: list[Element]
) -> tuple[Ints, dict[int, list[str]], NDArray[Any] | None]:
    """The indices, labels and places. Indices have no columns, unless all have equally many."""
    names = dict.fromkeys(element.site for element in elements)
    axes, rows = Axes(names, sites.labels_among(names)), list(map(sites.indices, elements))
    indices = [
        (*axes.position(e.site), *e.within)[-len(row) :] if row else ()
        for e, row in zip(elements, rows, strict=True)
    ]
    if len(set(map(len, indices))) > 1:
        return np.empty((len(indices), 0), np.int64), {}, None
    table = np.array(indices, np.int64)
    labels = {axis: list(map(format_index, own)) for axis, own in axes.labels.items()}
    coordinate = sites.coordinate(base_of(elements[0].site))
    if coordinate is None or not all(row and row[0] in coordinate.positions for row in rows):
        return table, labels, None
    table[:, 0], labels[0] = [coordinate.positions[row[0]] for row in rows], coordinate.labels.texts
    places = coordinate.labels.values
    is_rising = places is not None and len(places) > 1 and (places[1:] > places[:-1]).all()
    return table, dict(sorted(labels.items())), places if is_rising else None


def _placing(places: NDArray[Any] | None) -> Callable[[Any], Any]:
    """From positions, which may lie between two or a little outside, to the axis."""
    if places is None:
        return lambda positions: positions
    known = _dates().date2num(places) if places.dtype.kind == "M" else places.astype(float)
    ends = np.r_[2 * known[0] - known[1], known, 2 * known[-1] - known[-2]]
    return lambda positions: np.interp(positions, np.arange(-1, len(known) + 1), ends)


def _dates() -> Any:
    return require("matplotlib.dates", "plot", "plot")


def _mark_places(axes: Any, places: NDArray[Any]) -> None:
    if places.dtype.kind == "M":
        axes.xaxis_date()
        axes.xaxis.set_major_formatter(
            _dates().ConciseDateFormatter(axes.xaxis.get_major_locator())
        )
    else:
        axes.xaxis.get_major_locator().set_params(integer=places.dtype.kind != "f")
        axes.ticklabel_format(axis="x", useOffset=False)


def _label(labels: dict[int, list[str]], axis: int, position: int) -> str:
    text = labels[axis][position] if axis in labels else str(position)
    return text if len(text) <= _LONGEST_LABEL else f"{text[:11]}…{text[-8:]}"


def _element_labels(bands: Bands) -> list[str]:
    return [
        ", ".join(_label(bands.labels, *pair) for pair in enumerate(row))
        for row in bands.indices.tolist()
    ]


def _name_axis(axis: Any, name: str, ticks: Any, most: int) -> None:
    if not ticks:
        axis.set_label_text(name)
        axis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        return
    places = range(0, len(ticks), -(-len(ticks) // most))
    shown = [_label({0: ticks}, 0, place) for place in places]
    is_tight = axis.axis_name == "x" and len(shown) * max(map(len, shown)) > _LONGEST_ROW
    style = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_tight else {}
    axis.set_ticks(places, shown, parse_math=False, fontsize="small", **style)


def _notes(bands: Bands, *others: str) -> str:
    notes = [
        *others,
        *["paler where less probable"] * bool(is_optional(bands.figures[:, -1]).any()),
    ]
    notes += [f"{bands.rare:,} rare site{'s' * (bands.rare > 1)} left out"] * bool(bands.rare)
    return f" ({'; '.join(notes)})" * bool(notes)


def _opacity(probability: Array) -> Array:
    return _FAINTEST + (1 - _FAINTEST) * np.clip(probability, 0, 1)


def _draw_series(axes: Any, along: Any, figures: Array, style: _Style) -> None:
    mean, low, lower, upper, high, probability = figures.T
    colour, label, is_binary, is_joined = style
    is_few, is_partial = len(along) <= _MOST_INTERVALS, is_optional(probability).any()
    if is_few or is_partial or not is_joined:
        opacity, size = _opacity(probability), max(min(60 / len(along), 1), 0.25)
        for ends, width in [] if is_binary else [((low, high), 1.5), ((lower, upper), 5 * size)]:
            axes.vlines(along, *ends, colour, lw=width, alpha=opacity / 2)
        if is_partial:  # A line has one opacity for all its points.
            axes.scatter(along, mean, (6 * size) ** 2, colour, alpha=opacity, lw=0, zorder=3)
            along = mean = []
        axes.plot(along, mean, "o", ms=6 * size, color=colour, label=label)
    else:
        if not is_binary:
            axes.fill_between(along, low, high, color=colour, alpha=0.2, lw=0)
            axes.fill_between(along, lower, upper, color=colour, alpha=0.3, lw=0)
        axes.plot(along, mean, color=colour, lw=1, label=label)
    if is_binary:
        axes.set_ylim(-0.05, 1.05)


def _draw_probabilities(
    axes: Any, place: Callable[[Any], Any], along: Ints, probability: Array
) -> None:
    """As a grey outline behind the figures, with its scale on the right."""
    edges = place(np.column_stack([along - 0.5, along + 0.5, along + 0.5]).ravel())
    heights = np.column_stack([probability, probability, np.full(len(along), np.nan)]).ravel()
    frame = axes.get_xaxis_transform()
    axes.fill_between(edges, 0, heights, transform=frame, color="0.92", lw=0, zorder=0)
    # An inset, since `twinx` would add to the figure's axes, and lie in front.
    scale = axes.inset_axes([1, 0, 0, 1], xticks=[], ylim=(0, 1), yticks=[0, 0.5, 1])
    scale.yaxis.tick_right()
    scale.yaxis.set_label_position("right")
    scale.set_ylabel("probability of the site", color="0.4")


def _draw_map(axes: Any, title: str, bands: Bands, across: int) -> None:
    xs, ys = bands.indices[:, 1 - across], bands.indices[:, across]
    means, opacity = np.full((2, np.ptp(ys) + 1, np.ptp(xs) + 1), np.nan)
    cells = ys - ys.min(), xs - xs.min()
    means[cells], opacity[cells] = bands.figures[:, 0], _opacity(bands.figures[:, -1])
    image = axes.imshow(
        means,
        alpha=np.nan_to_num(opacity) if is_optional(bands.figures[:, -1]).any() else None,
        origin="lower",
        aspect="auto",
        extent=(xs.min() - 0.5, xs.max() + 0.5, ys.min() - 0.5, ys.max() + 0.5),
        interpolation="nearest",
    )
    axes.figure.colorbar(image, cax=axes.inset_axes([1.01, 0, 0.015, 1]))
    doubts = ["too few ancestors"] * bool(np.any(bands.is_doubtful))
    axes.set_title(f"{title}: mean{_notes(bands, *doubts)}")
    names = "first index", "second index"
    _name_axis(axes.xaxis, names[1 - across], bands.labels.get(1 - across), _MOST_TICKS)
    _name_axis(axes.yaxis, names[across], bands.labels.get(across), _MOST_MAP_TICKS)


def _stretches(rising: Ints) -> list[tuple[int, int]]:
    runs = np.split(rising, np.flatnonzero(np.diff(rising) > 1) + 1)
    return [(run[0], run[-1]) for run in runs]
