"""Opens files whose densities come from a fault of the first release."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.accumulators import format_name
from ppl.errors import DiagnosticWarning, _warn
from ppl.modeling import SKIPPING_NAN, Inventory, Series, attribute_names
from ppl.storage import Section, identity


def forget_stray_densities(document: Section, inventory: Inventory) -> bool:
    """Whether the file may be one of those. If so, it loses the densities that are checked."""
    tables = list(_tables(document.entries))
    if not identity.is_of_first_release(document["model"]):
        return False
    if not (fault := _stray_move(tables) or _summary_of_series(inventory)):
        return False
    for table in tables:
        if isinstance(table.get("log_joint"), np.ndarray):
            table["log_joint"] = np.full(table["log_joint"].shape, np.nan)
    _warn(
        "the saved draws have another density than they had. Either the release that saved them "
        f"{fault}, or the model has changed; start the run again",
        DiagnosticWarning,
    )
    return True


def _stray_move(tables: list[dict[str, Any]]) -> str | None:
    """That release moved a draw of SciPy's `wishart`, say, as free numbers."""
    names = [t["name"] for t in tables if t.get("distribution") == "SciPyMultivariate"]
    return f"moved {format_name(names[0])} off its support" if names else None


def _summary_of_series(inventory: Inventory) -> str | None:
    """That release skipped no NaN in a Series, and its `std` divided by n."""
    columns = [own for own in inventory.objects.values() if type(own) is Series]
    has_gaps = any(own.dtype.kind == "f" and np.isnan(own.values).any() for own in columns)
    used = {name for f in inventory.functions.values() for name in attribute_names(f.__code__)}
    names = sorted(used.intersection(SKIPPING_NAN if has_gaps else ("std", "var")))
    return f"took `{names[0]}` of a Series as NumPy does" if columns and names else None


def _tables(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tables(part)
