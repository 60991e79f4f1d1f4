"""With no heap, an array is copied where paths join, which is right only if no write could tell."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from ppl.compiler._ir import nodes as ir
from ppl.compiler._refusals import Location, Refusal

NOT_ITS_OWN = "it writes to an array that is not its own; copy the array first"
ALIASED = "it writes to an array that may have a second name; give each a `.copy()`"
VAGUE = "it writes to an array that may hold ints or floats; give it a `dtype`"


class Sharing:
    def __init__(self, planned: frozenset[Hashable]) -> None:
        """The arrays from the `planned` origins are each particle's own already."""
        self._planned = planned
        self.writes: dict[ir.Var, Location | None] = {}
        # For each such copy, the arrays that it was copied from: data have no storage.
        self.sources = defaultdict[ir.Var, list[Any]](list)
        self.aliased: set[ir.Var] = set()
        self.written_origins: set[Hashable] = set()
        # The arrays that are asked about, which must be the same for all particles.
        self.asked: dict[ir.Var, Location | None] = {}
        # The arrays whose type in NumPy depends on the path, and the types that it may be.
        self.vague: dict[ir.Var, frozenset[type]] = {}

    def check_writes(self) -> None:
        """Follow each write back through the copies, and note the origins of known arrays there."""
        for written, location in self.writes.items():
            reached = [written]
            for storage in reached:
                sources = self.sources[storage]
                if storage in self.aliased:
                    raise Refusal(ALIASED, location)
                if storage in self.vague:
                    raise Refusal(VAGUE, location, is_final=True)
                if any(own.storage is None and own.origins <= self._planned for own in sources):
                    raise Refusal(NOT_ITS_OWN, location, is_final=True)
                self.written_origins.update(*(source.origins for source in sources))
                reached += {source.storage for source in sources if source.storage} - set(reached)

    def check_questions(self, varying: set[ir.Var]) -> None:
        for array, location in self.asked.items():
            if array in varying:
                reason = "its frame or mask may differ between particles; pass those as data"
                raise Refusal(reason, location, is_final=True)
