"""A result as ArviZ wants it: draws of equal weight, by chain."""

import contextlib
import math
import os
import secrets
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import Index, Name, format_index, stack_sites
from ppl.errors import DiagnosticWarning, _warn
from ppl.forecasting import LONE, Fit, ForecastPaths, NotPointwise, pointwise
from ppl.particles import Slots
from ppl.results._coordinates import Coordinate, Coordinates, observed_indices
from ppl.results._dataframe import require_room, unused
from ppl.results._extras import USES_NETCDF4, require
from ppl.results._sites import Element, SiteView
from ppl.results._thinning import equal_draws

_AXES = ("chain", "draw")
_RESERVED = {*_AXES, "", ".", ".."}
_Arrays = dict[Name, NDArray[Any]]


class Variable(NamedTuple):
    # In the export, all but `chain` and `draw` get the variable's name in front.
    axes: tuple[str, ...]
    values: NDArray[Any]
    # For the axes that are not simply numbered from 0.
    labels: dict[str, list[Any]]


Groups = dict[str, dict[str, Variable]]


def rows_to_export(sites: SiteView, chains: int | None, draws: int | None) -> Slots:
    """As `[chain, draw]`. A whole forecast has the chains of its fit."""
    if isinstance(sites.paths, ForecastPaths) and draws is None:
        chains = sites.paths.chains
    return equal_draws(sites.weights, chains, draws)


def site_groups(
    sites: SiteView, families: Mapping[str, list[Name]], slots: Slots, is_check: bool
) -> Groups:
    """A forecast's observations are apart from its other sites, and laid out as data points.

    A check of fit has the data too, and leaves out the points that are missing.
    """
    everything = [site for family in families.values() for site in family]
    require_room(sites, everything, slots.size, "pass fewer names or draws")
    paths = sites.paths
    groups: Groups = {"posterior": {}, "posterior_predictive": {}, "observed_data": {}}
    for base, family in families.items():
        is_observed = isinstance(paths, ForecastPaths) and paths.is_observed(base)
        group = groups["posterior" + "_predictive" * is_observed]
        arrays = {
            site: paths.column(site).select(slots.ravel(), len(sites.weights)).spread(slots.size)
            for site in reversed(family)
        }
        if is_observed and (points := _predicted_points(sites, base, arrays, slots)):
            if is_check and (given := _given_points(sites, base, arrays)):
                is_there = ~np.isnan(given.values).reshape(len(given.values), -1).all(axis=1)
                points, groups["observed_data"][base] = (
                    _only(v, is_there) for v in (points, given)
                )
            group[unused(base, group)] = points
            continue
        for label, array, labels in _stacked(sites, base, arrays):
            axes = (*_AXES, *(f"dim_{axis}" for axis in range(array.ndim - 1)))
            values = array.reshape(slots.shape + array.shape[1:])
            group[unused(label, group)] = Variable(axes, values, labels)
    return groups


def point_groups(fit: Fit, coordinates: Coordinates, slots: Slots) -> Groups:
    try:
        points, given = pointwise(fit, slots.ravel())
    except NotPointwise as reason:
        advice = "Pass log_likelihood=False to accept that"
        _warn(f"the pointwise log likelihood is left out: {reason}. {advice}", DiagnosticWarning)
        return {}
    likelihood, data, coordinates = {}, {}, coordinates.with_data_of(fit.model)
    for base, own in points.items():
        table = own.log_likelihood.reshape(*slots.shape, -1)
        coordinate = coordinates.find(base, observed_indices(base, given), given)
        likelihood[base] = _as_points(_AXES, table, own.indices, coordinate)
        if own.values is not None:
            data[base] = _as_points((), own.values, own.indices, coordinate)
    return {"log_likelihood": likelihood, "observed_data": data}


def iteration_figures(figures: Mapping[str, NDArray[Any]], slots: Slots) -> dict[str, Variable]:
    kinds = {"diverging": bool, "n_steps": np.int64, "tree_depth": np.int64}
    return {
        name: Variable(_AXES, values.ravel()[slots].astype(kinds.get(name, float)), {})
        for name, values in figures.items()
    }


def data_tree(groups: Groups, attributes: dict[str, Any]) -> Any:
    import xarray

    datasets = {"/": xarray.Dataset(attrs=attributes)}
    for group, variables in groups.items():
        # The observations have one set of names in all their groups.
        others = [
            own for name, own in groups.items() if name.endswith(("likelihood", "predictive"))
        ]
        peers = max(others, key=len) if group == "observed_data" else variables
        names, arrays = _variable_names(peers), {}
        taken = set(names.values())
        for label, (axes, values, labels) in variables.items():
            name, coordinates = names[label], {}
            for axis, length in zip(axes, values.shape, strict=True):
                dimension = axis if axis in _AXES else unused(f"{name}_{axis}", taken)
                coordinates[dimension] = labels.get(axis, np.arange(length))
            if values.dtype == bool and group != "sample_stats":  # ArviZ cannot summarise a bool.
                values = values.astype(np.int64)
            arrays[name] = xarray.DataArray(values, coordinates, list(coordinates))
        if arrays:
            datasets[group] = xarray.Dataset(arrays, attrs=attributes)
    return xarray.DataTree.from_dict(datasets)


def import_arviz() -> Any:
    with warnings.catch_warnings():  # Once a day, ArviZ 0.23 announces its successor.
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
        return require("arviz", "arviz", "to_arviz")


def in_own_container(arviz: Any, tree: Any) -> Any:
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def netcdf_target(path: str | os.PathLike[str]) -> Path:
    """Whatever would stop the writing is refused before the work."""
    for module in ("xarray", *(["netCDF4"] if USES_NETCDF4 else ["h5netcdf", "h5py"])):
        require(module, "arviz", "to_netcdf")
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {target.parent} to write in")
    if target.exists() and not target.is_file():
        raise ValueError(f"{target} is not a regular file; give a name such as 'run.nc'")
    return target


def write_netcdf(tree: Any, target: Path) -> None:
    """A file that is there is replaced only once the new one is whole."""
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        tree.to_netcdf(partial, engine="netcdf4" if USES_NETCDF4 else "h5netcdf")
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _stacked(
    sites: SiteView, base: str, arrays: _Arrays
) -> list[tuple[str, NDArray[Any], dict[str, list[Any]]]]:
    """One for the family; or for each site, if they make no array or only some were asked for."""
    if list(arrays) != [base] and len(arrays) == len(sites.paths.names(base)):
        axes = sites.axes(base)
        labels = {f"dim_{n}": _labels([(i,) for i in own]) for n, own in axes.labels.items()}
        with contextlib.suppress(ValueError):
            stacked = stack_sites(arrays, 1, axes)
            if coordinate := sites.coordinate(base):  # Indices that no site has get no label.
                firsts = sites.first_indices(base)
                stacked = stacked if 0 in axes.labels else stacked[:, np.array(firsts)]
                labels["dim_0"] = coordinate.at(firsts)
            else:
                sites.warn_if_sparse(base)
            return [(base, stacked, labels)]
    if list(arrays) == [base] and (coordinate := sites.coordinate(base)):
        return [(base, arrays[base], {"dim_0": coordinate.at(sites.first_indices(base))})]
    return [(sites.label(Element(site)), array, {}) for site, array in reversed(arrays.items())]


def _predicted_points(sites: SiteView, base: str, arrays: _Arrays, slots: Slots) -> Variable | None:
    """As the fit's `observed_data` has them. None if the points differ in shape."""
    paths: Any = sites.paths
    family, indices, tables = list(paths.names(base)), [], []
    for site in filter(arrays.__contains__, family):
        shape, array = paths.point_shape(site), arrays[site]
        # Only a forecast numbers a lone observation that has no name.
        own = () if family == [LONE] else Element(site).indices
        indices += [own + point for point in np.ndindex(shape)]
        tables.append(array.reshape(*slots.shape, math.prod(shape), *array.shape[1 + len(shape) :]))
    if len({table.shape[3:] for table in tables}) > 1:
        return None
    return _as_points(_AXES, np.concatenate(tables, axis=2), indices, sites.coordinate(base))


def _given_points(sites: SiteView, base: str, arrays: _Arrays) -> Variable | None:
    """The data beside those predictions, with NaN where they are missing."""
    data = sites.data(base)
    given: Any = {site: data[site].values if site in data else None for site in arrays}
    if any(own is None or own.shape != arrays[site].shape[1:] for site, own in given.items()):
        return None
    rows = {site: own[None] for site, own in given.items()}
    points = _predicted_points(sites, base, rows, np.zeros((1, 1), np.intp))
    if points is None or np.isnan(points.values).all():
        return None
    return points._replace(axes=points.axes[2:], values=points.values[0, 0])


def _only(variable: Variable, is_kept: NDArray[np.bool_]) -> Variable:
    """Some of its points."""
    axes, values, labels = variable
    kept: Any = np.asarray(labels["point"])[is_kept]
    return Variable(axes, values.compress(is_kept, axes.index("point")), {"point": kept})


def _as_points(
    first: tuple[str, ...],
    values: NDArray[Any],
    indices: list[tuple[Index, ...]],
    coordinate: Coordinate | None,
) -> Variable:
    parts = (f"part_{number}" for number in range(values.ndim - len(first) - 1))
    return Variable((*first, "point", *parts), values, {"point": _labels(indices, coordinate)})


def _variable_names(labels: Collection[str]) -> dict[str, str]:
    """Only those change that must. In netCDF, slashes and lone dots make the path of a group."""
    names = {label: label for label in labels}
    for label in labels:
        if "/" in label or label in _RESERVED:
            names[label] = unused(label.replace("/", "."), {*names.values(), *_RESERVED})
    return names


def _labels(indices: list[tuple[Index, ...]], coordinate: Coordinate | None = None) -> Any:
    """All of one type, as a coordinate must be."""
    if indices == [()]:
        return [0]
    if coordinate and all(len(index) == 1 for index in indices):
        return coordinate.at([index[0] for index in indices])
    if coordinate and all(indices):
        return [",".join([coordinate.text(i[0]), *map(format_index, i[1:])]) for i in indices]
    if {tuple(map(type, index)) for index in indices} in ({(int,)}, {(str,)}):
        return [index[0] for index in indices]
    return [",".join(map(format_index, index)) for index in indices]
