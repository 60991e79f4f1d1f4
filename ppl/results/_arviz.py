"""A result as ArviZ wants it: draws of equal weight, by chain."""

import contextlib
import os
import secrets
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import Name, stack_sites
from ppl.errors import DiagnosticWarning, _warn
from ppl.numerics import Array
from ppl.particles import Paths, Slots
from ppl.results._dataframe import require_room, unused
from ppl.results._extras import require
from ppl.results._origin import Origin
from ppl.results._pointwise import NotPointwise, pointwise
from ppl.results._prediction import PredictedPaths
from ppl.results._sites import Element, SiteView

_USUAL_DRAWS = 4000
_AXES = ("chain", "draw")


class Variable(NamedTuple):
    axes: tuple[str, ...]
    values: NDArray[Any]
    # For the axes that are not simply numbered from 0.
    labels: dict[str, list[Any]]


Groups = dict[str, dict[str, Variable]]


def equal_draws(weights: Array, chains: int | None, draws: int | None) -> Slots:
    """The rows that stand for the sample, as `[chain, draw]`.

    Particles are resampled at evenly spaced levels and stay in order. Copies and relatives are then
    neighbours, which ArviZ sees as autocorrelation and takes off its effective sample size.
    """
    if chains:
        length = len(weights) // chains
        if draws is not None and draws > length:
            raise ValueError(f"draws must be at most the {length:,} of a chain, got {draws:,}")
        kept = np.arange(draws or length) * length // (draws or length)
        return np.arange(chains)[:, None] * length + kept
    draws, totals = draws or min(len(weights), _USUAL_DRAWS), np.cumsum(weights)
    levels = (np.arange(draws) + 0.5) / draws * totals[-1]
    return np.asarray(np.searchsorted(totals, levels)).reshape(1, draws)


def site_groups(sites: SiteView, families: Mapping[str, list[Name]], slots: Slots) -> Groups:
    """A forecast's observations are apart from its other sites."""
    everything = [site for family in families.values() for site in family]
    require_room(sites, everything, slots.size, "pass fewer names or draws")
    observed = sites.paths.observed if isinstance(sites.paths, PredictedPaths) else ()
    groups: Groups = {"posterior": {}}
    for base, family in families.items():
        group = groups.setdefault("posterior" + "_predictive" * (family[0] in observed), {})
        for label, array in _arrays(sites, base, family, slots.ravel()).items():
            name = _variable_name(label, group)
            axes = (*_AXES, *(f"{name}_dim_{axis}" for axis in range(array.ndim - 1)))
            group[name] = Variable(axes, array.reshape(slots.shape + array.shape[1:]), {})
    return groups


def point_groups(origin: Origin, paths: Paths, slots: Slots, steps: int) -> Groups:
    try:
        points = pointwise(origin, paths, slots.ravel(), steps)
    except NotPointwise as reason:
        advice = "Pass log_likelihood=False to accept that"
        _warn(f"the pointwise log likelihood is left out: {reason}. {advice}", DiagnosticWarning)
        return {}
    likelihood: dict[str, Variable] = {}
    data = {}
    for base, own in points.items():
        name = _variable_name(base, likelihood)
        labels = {(axis := f"{name}_point"): _labels(own.indices)}
        table = own.log_likelihood.reshape(*slots.shape, -1)
        likelihood[name] = Variable((*_AXES, axis), table, labels)
        if own.values is not None:
            rest = (f"{name}_part_{number}" for number in range(own.values.ndim - 1))
            data[name] = Variable((axis, *rest), own.values, labels)
    return {"log_likelihood": likelihood, "observed_data": data}


def data_tree(groups: Groups, attributes: dict[str, Any]) -> Any:
    import xarray

    datasets = {"/": xarray.Dataset(attrs=attributes)}
    for group, variables in groups.items():
        arrays = {}
        for name, (axes, values, labels) in variables.items():
            numbers = dict(zip(axes, map(np.arange, values.shape), strict=True))
            # netCDF has no bool, and ArviZ cannot summarise one.
            values = values.astype(np.int64) if values.dtype == bool else values
            arrays[name] = xarray.DataArray(values, numbers | labels, axes)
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


def _arrays(sites: SiteView, base: str, family: list[Name], rows: Slots) -> dict[str, NDArray[Any]]:
    """One for the family; or for each site, if they make no array or only some were asked for."""
    size = len(sites.weights)
    arrays = {
        site: sites.paths.column(site).select(rows, size).spread(len(rows))
        for site in reversed(family)
    }
    if family != [base] and len(family) == len(sites.paths.names(base)):
        with contextlib.suppress(ValueError):
            return {base: stack_sites(arrays, 1)}
    return {Element(site).label: arrays[site] for site in family}


def _variable_name(label: str, taken: Collection[str]) -> str:
    """In netCDF a slash separates groups."""
    return unused(label.replace("/", "."), {*taken, *_AXES})


def _labels(indices: list[tuple[int, ...]]) -> list[Any]:
    if indices == [()] or all(len(index) == 1 for index in indices):
        return [index[0] if index else 0 for index in indices]
    return [",".join(map(str, index)) for index in indices]
