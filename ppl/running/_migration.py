"""Opens files in which the first release had moved a draw off its distribution's support."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.accumulators import format_name
from ppl.errors import DiagnosticWarning, _warn
from ppl.storage import Section, identity


def forget_stray_densities(document: Section) -> bool:
    """Whether the file may be one of those. If so, it loses the densities that are checked.

    That release moved a draw of SciPy's `wishart`, say, as free numbers.
    """
    tables = list(_tables(document.entries))
    names = [t["name"] for t in tables if t.get("distribution") == "SciPyMultivariate"]
    if not names or not identity.is_of_first_release(document["model"]):
        return False
    for table in tables:
        if isinstance(table.get("log_joint"), np.ndarray):
            table["log_joint"] = np.full(table["log_joint"].shape, np.nan)
    _warn(
        f"the saved draws have another density than they had. Either the release that saved them "
        f"moved {format_name(names[0])} off its support, or the model has changed; start the run "
        "again",
        DiagnosticWarning,
    )
    return True


def _tables(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tables(part)
