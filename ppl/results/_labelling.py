"""Checks the labels that `with_coords` is given."""

from collections.abc import Callable, Mapping
from typing import Any

from ppl.accumulators import Index, base_of, format_name, near_names
from ppl.forecasting import Fit, ForecastPaths, NotPointwise, data_of
from ppl.results._coordinates import Coordinate, Coordinates, Labels, observed_indices
from ppl.results._sites import SiteView


def labelled(sites: SiteView, coords: Mapping[str, Any], fit: Callable[[], Fit]) -> Coordinates:
    """Those of the sites, with these labels too."""
    if not isinstance(coords, Mapping) or not all(isinstance(name, str) for name in coords):
        raise TypeError(
            'with_coords takes a dict from names to labels, as in {"x": dates}; got '
            f"{coords!r:.60}"
        )
    given = dict(sites.coordinates.given)
    for base, own in coords.items():
        if repeated := (labels := Labels.of(own, base)).repeated:
            raise ValueError(f"the labels of {format_name(base)} have {repeated} twice")
        indices = _first_indices(sites, base, fit)
        if (coordinate := Coordinate.of(labels, indices)) is None:
            raise ValueError(
                f"{format_name(base)} has {len(indices):,} entries along its first axis, and was "
                f"given {len(labels.texts):,} labels"
            )
        given[base] = coordinate
    return sites.coordinates._replace(given=given)


def _first_indices(sites: SiteView, base: str, fit: Callable[[], Fit]) -> list[Index]:
    """A fit knows its observations only by running the model."""
    if sites.paths.names(base) or isinstance(sites.paths, ForecastPaths):
        sites.named(base)
        return sites.first_indices(base)
    try:
        data, hint = data_of(fit(), int(sites.weights.argmax())), ""
    except NotPointwise as reason:
        data, hint = {}, f". Its observations cannot be labelled: {reason}"
    if base not in map(base_of, data):
        hint = near_names(base, [*sites.paths.names(), *data]) + hint
        raise KeyError(f"there is no site {format_name(base)}{hint}")
    return observed_indices(base, data)
