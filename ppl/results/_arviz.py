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
from ppl.particles import Paths, Slots
from ppl.results._dataframe import require_room, unused
from ppl.results._extras import require
from ppl.results._origin import Origin
from ppl.results._pointwise import NotPointwise, pointwise
from ppl.results._prediction import PredictedPaths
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
    if isinstance(sites.paths, PredictedPaths) and draws is None:
        chains = sites.paths.chains
    return equal_draws(sites.weights, chains, draws)


def site_groups(sites: SiteView, families: Mapping[str, list[Name]], slots: Slots) -> Groups:
    """A forecast's observations are apart from its other sites, and laid out as data points."""
    everything = [site for family in families.values() for site in family]
    require_room(sites, everything, slots.size, "pass fewer names or draws")
    paths = sites.paths
    groups: Groups = {"posterior": {}, "posterior_predictive": {}}
    for base, family in families.items():
        is_observed = isinstance(paths, PredictedPaths) and family[0] in paths.observed
        group = groups["posterior" + "_predictive" * is_observed]
        arrays = {
            site: paths.column(site).select(slots.ravel(), len(sites.weights)).spread(slots.size)
            for site in reversed(family)
        }
        if is_observed and (points := _predicted_points(paths, base, arrays, slots)):
            group[unused(base, group)] = points
            continue
        for label, array, labels in _stacked(sites, base, arrays):
            axes = (*_AXES, *(f"dim_{axis}" for axis in range(array.ndim - 1)))
            values = array.reshape(slots.shape + array.shape[1:])
            group[unused(label, group)] = Variable(axes, values, labels)
    return groups


def point_groups(origin: Origin, paths: Paths, slots: Slots, steps: int) -> Groups:
    try:
        points = pointwise(origin, paths, slots.ravel(), steps)
    except NotPointwise as reason:
        advice = "Pass log_likelihood=False to accept that"
        _warn(f"the pointwise log likelihood is left out: {reason}. {advice}", DiagnosticWarning)
        return {}
    likelihood, data = {}, {}
    for base, own in points.items():
        table = own.log_likelihood.reshape(*slots.shape, -1)
        likelihood[base] = _as_points(_AXES, table, own.indices)
        if own.values is not None:
            data[base] = _as_points((), own.values, own.indices)
    return {"log_likelihood": likelihood, "observed_data": data}


def data_tree(groups: Groups, attributes: dict[str, Any]) -> Any:
    import xarray

    datasets = {"/": xarray.Dataset(attrs=attributes)}
    for group, variables in groups.items():
        # The observations have one set of names in all their groups.
        peers = groups["log_likelihood"] if group == "observed_data" else variables
        names, arrays = _variable_names(peers), {}
        taken = set(names.values())
        for label, (axes, values, labels) in variables.items():
            name, coordinates = names[label], {}
            for axis, length in zip(axes, values.shape, strict=True):
                dimension = axis if axis in _AXES else unused(f"{name}_{axis}", taken)
                coordinates[dimension] = labels.get(axis, np.arange(length))
            # netCDF has no bool, and ArviZ cannot summarise one.
            values = values.astype(np.int64) if values.dtype == bool else values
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
    for module in ("xarray", "h5netcdf", "h5py"):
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
        tree.to_netcdf(partial, engine="h5netcdf")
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
            return [(base, stack_sites(arrays, 1, axes), labels)]
    return [(Element(site).label, array, {}) for site, array in reversed(arrays.items())]


def _predicted_points(paths: Any, base: str, arrays: _Arrays, slots: Slots) -> Variable | None:
    """As the fit's `observed_data` has them. None if the points differ in shape."""
    family, indices, tables = list(paths.names(base)), [], []
    for site in filter(arrays.__contains__, family):
        shape, array = paths.point_shape(site), arrays[site]
        # Only a forecast numbers a lone observation that has no name.
        own = () if family == [("observed", 0)] else Element(site).indices
        indices += [own + point for point in np.ndindex(shape)]
        tables.append(array.reshape(*slots.shape, math.prod(shape), *array.shape[1 + len(shape) :]))
    if len({table.shape[3:] for table in tables}) > 1:
        return None
    return _as_points(_AXES, np.concatenate(tables, axis=2), indices)


def _as_points(
    first: tuple[str, ...], values: NDArray[Any], indices: list[tuple[Index, ...]]
) -> Variable:
    parts = (f"part_{number}" for number in range(values.ndim - len(first) - 1))
    return Variable((*first, "point", *parts), values, {"point": _labels(indices)})


def _variable_names(labels: Collection[str]) -> dict[str, str]:
    """Only those change that must. In netCDF, slashes and lone dots make the path of a group."""
    names = {label: label for label in labels}
    for label in labels:
        if "/" in label or label in _RESERVED:
            names[label] = unused(label.replace("/", "."), {*names.values(), *_RESERVED})
    return names


def _labels(indices: list[tuple[Index, ...]]) -> list[Any]:
    """All of one type, as a coordinate must be."""
    if indices == [()]:
        return [0]
    if {tuple(map(type, index)) for index in indices} in ({(int,)}, {(str,)}):
        return [index[0] for index in indices]
    return [",".join(map(format_index, index)) for index in indices]
