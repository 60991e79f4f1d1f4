"""A spot check that a loop gives the same values when it is run again."""

import dataclasses
import zlib
from typing import Any

import numpy as np

from ppl.errors import DiagnosticWarning, _warn

_DEEPEST = 4


class RepeatCheck:
    """It looks at the steps that are powers of two, which costs next to nothing."""

    def __init__(self, what: str) -> None:
        self._what, self._has_warned = what, False
        self._digests: dict[int, int] = {}

    def see(self, t: int, value: object) -> None:
        if t & (t - 1) or self._has_warned:
            return
        digest = _digest(value, 0, _DEEPEST)
        if self._digests.setdefault(t, digest) != digest:
            self._has_warned = True
            _warn(
                f"{self._what} {t} came out differently when it was computed again, so the values "
                "in reverse are not those of one run. Keep all that changes in the state, a "
                "random generator too, or seed each step by its number",
                DiagnosticWarning,
            )


def _digest(value: Any, so_far: int, depth: int) -> int:
    """Of the numbers and arrays in plain containers. Other objects may hold caches or clocks."""
    if isinstance(value, int | float | complex | np.number):
        return zlib.crc32(str(hash(value) if value == value else None).encode(), so_far)
    if type(value) is np.ndarray and value.dtype.kind in "biufc" and value.dtype.char not in "gG":
        return zlib.crc32(np.ascontiguousarray(value).data, so_far)
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if depth and isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            so_far = _digest(part, so_far, depth - 1)
    return so_far
