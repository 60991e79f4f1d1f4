"""A result as a pandas table."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ppl.accumulators import MOST_STACKED_ELEMENTS, Name
from ppl.results._extras import require
from ppl.results._sites import Names, SiteView

_MOST_COLUMNS = 1_000_000


def dataframe(sites: SiteView, names: Names, chains: int | None) -> Any:
    pandas, size = require("pandas", "pandas", "to_dataframe"), len(sites.weights)
    chosen = [site for family in sites.chosen(names).values() for site in family]
    require_room(sites, chosen, size, "pass the names that you need")
    columns: dict[str, Any] = {}
    for site in reversed(chosen):
        values = np.moveaxis(sites.paths.column(site).spread(size), 0, -1)
        for element in reversed(list(sites.elements(site))):
            columns[unused(sites.label(element), columns)] = values[element.within]
    columns[unused("weight", columns)] = sites.weights
    if chains:
        chain, draw = np.divmod(np.arange(size), size // chains)
        columns[unused("draw", columns)] = draw
        columns[unused("chain", columns)] = chain
    return pandas.DataFrame(dict(reversed(columns.items())))


def require_room(sites: SiteView, chosen: Collection[Name], rows: int, advice: str) -> None:
    width = sum(map(sites.width, chosen))
    if width > _MOST_COLUMNS or width * rows > MOST_STACKED_ELEMENTS:
        raise ValueError(
            f"{rows:,} rows of {width:,} numbers are over the limit of {_MOST_COLUMNS:,} in a row "
            f"or {MOST_STACKED_ELEMENTS:,} in all; {advice}"
        )


def unused(label: str, taken: Collection[str]) -> str:
    while label in taken:
        label += "_"
    return label
