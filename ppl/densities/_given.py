"""From values that a user gives by name to their row, and to their position."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ppl.accumulators import UNNAMED, Name, base_of, format_name, near_names
from ppl.densities._of_position import PositionDensity
from ppl.modeling import Given
from ppl.numerics import Array, Flags


def given_row(
    sites: Iterable[tuple[Name, slice, tuple[int, ...]]],
    values: Mapping[Any, Any],
    method: str,
    model_name: str,
    objection: str = "",
) -> Array:
    """The values in their columns, and NaN for those that are not given.

    The `objection` is to a name that is not among the sites.
    """
    sites = list(sites)
    row = np.full(max((columns.stop for _, columns, _ in sites), default=0), np.nan)
    if not values and isinstance(values, Mapping):
        return row
    named = (
        {k: v for k, v in values.items() if k is not None}
        if isinstance(values, Mapping)
        else values
    )
    given = Given(named, method, model_name)
    unused, unnamed = dict.fromkeys(given.claims()), list[int]()
    for name, columns, shape in sites:
        if base_of(name) == UNNAMED:
            unnamed += range(columns.start, columns.stop)
            continue
        claims, value = given.look_up(name)
        for claim in claims:
            unused.pop(claim, None)
        if value is not None:
            row[columns] = _elements(value, shape, f"{method} gives {format_name(name)}")
    if None in values:
        row[unnamed] = _elements(values[None], (len(unnamed),), f"{method} gives None")
    for claim in unused:
        hint = near_names(claim.name, [name for name, _, _ in sites])
        objection = objection or f"but {model_name} makes no such draw"
        raise ValueError(f"{method} gives {format_name(claim.name)}, {objection}{hint}")
    return row


def _elements(value: Any, shape: tuple[int, ...], subject: str) -> Array:
    if (array := np.asarray(value, float)).shape != shape:
        raise ValueError(
            f"{subject} a value of shape {array.shape}, but its draw has shape {shape}"
        )
    return array.ravel()


def position_of(
    density: PositionDensity, row: Array, centred: Flags, method: str, is_given: Any = True
) -> Array:
    """Raises unless each value that is given is inside its support."""
    position = density.positions(row[None], centred)
    is_off = ~np.isclose(density.values(position, centred)[0], row, 1e-6, 1e-9)
    if is_off.any() or not np.isfinite(position).all():
        sites = list(density.sites)
        name, columns, shape = next((s for s in sites if is_off[s[1]].any()), sites[-1])
        if np.broadcast_to(is_given, row.shape)[columns].any():
            raise ValueError(
                f"{method} gives {format_name(name)} the value {row[columns].reshape(shape)}, "
                "which is outside the support of its distribution, or on its edge, or one that the "
                "model refuses"
            )
    return np.asarray(position[0])
