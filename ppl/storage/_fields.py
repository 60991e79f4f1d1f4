"""Marks for the fields of a sampler's state, where a type alone does not say how one is saved.

They go in `Annotated`, as in `log_weights: Annotated[Array, Saved("particles")]`.
"""

import enum
from collections import ChainMap
from collections.abc import Callable
from typing import Any

from ppl.storage._section import Section
from ppl.storage._values import Codec

# While a state is read: the sampler's options, the fields so far, its `engine`, `key` and `codec`.
ReadContext = ChainMap[str, Any]
# A number, the name of one that is known, a function of what is known, or None for any.
Size = int | str | Callable[[ReadContext], int] | None


class Saved:
    """A file is checked against all this, since kernels trust the sizes that they are given."""

    def __init__(
        self,
        *shape: Size,
        key: str | None = None,
        least: Size = 0,
        most: Size = None,
        holds: Callable[[Any], object] | None = None,
        read: Callable[[Section, str, ReadContext], Any] | None = None,
        write: Callable[[Any, Codec], Any] | None = None,
        log_joint: Callable[[Any], Any] | None = None,
        is_optional: bool = False,
    ) -> None:
        """The `shape` of an array; or the length of a list, or of draws or a population.

        `key` is its name in the file, if that is not the field's. `least` and `most` bound whole
        numbers, and `holds` tests any value. `read` and `write` replace the format of its type.
        If it `is_optional`, the file has no entry where `write` gives None.

        `log_joint` marks the draws of whole runs, which are scored again on loading. From the
        record that has the field, it gives their log joint density, or NaN if that is not kept.
        """
        self.shape, self.key, self.least, self.most = shape, key, least, most
        self.holds, self.read, self.write = holds, read, write
        self.log_joint, self.is_optional = log_joint, is_optional


class Unsaved(enum.Enum):
    # It has its default after loading, until the sampler's `_after_load` sets it.
    KEPT = enum.auto()
    # It is too large for a bookmark too. There it becomes None, for the sampler to compute again.
    RECOMPUTED = enum.auto()
