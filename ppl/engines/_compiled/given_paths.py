"""Compiled paths whose draws are given. The model runs only for what those do not tell."""

from typing import Any

import numpy as np

from ppl.accumulators._names import Name
from ppl.compiler._compiled import CompiledModel
from ppl.engines._compiled.paths import CompiledPaths, Piece
from ppl.engines._tasks.engine import TaskEngine
from ppl.particles._ancestry import Ancestry
from ppl.particles._paths import SiteColumn

_TYPES = {"f": np.float64, "i": np.int64, "b": np.bool_}


class GivenPaths(CompiledPaths):
    def __init__(self, compiled: CompiledModel, tasks: TaskEngine, ancestry: Ancestry) -> None:
        """No line splits, and the offers of each generation hold all its draws."""
        super().__init__(compiled, tasks, ancestry, None)
        if not compiled.program.has_distinct_names:
            self.names()  # Two sites of one name would have taken one offer; this refuses them.

    def _trace(self, base: str | None) -> dict[Name, list[Piece]]:
        sites, program = self._sites_of(base), self._compiled.program
        if not (program.has_distinct_names and all(site.is_draw for site in sites)):
            return super()._trace(base)
        found: dict[Name, list[Piece]] = {}
        for generation in self._ancestry.generations:
            for offer in generation.offers.offers if generation.offers else ():
                for name, site_type, row in offer.choices.sites():
                    if base in (None, site_type.base):
                        family = offer.choices.families[site_type].at(row)
                        values: Any = family.values.astype(_TYPES[site_type.kind], copy=False)
                        lanes = None if family.is_present.all() else family.is_present.nonzero()[0]
                        piece = Piece(0, lanes, values if lanes is None else values[lanes])
                        found.setdefault(name, []).append(piece)
        return found

    def _spread(self, piece: Piece) -> SiteColumn:
        return self._own(piece)
