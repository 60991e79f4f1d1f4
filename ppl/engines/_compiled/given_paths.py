"""Compiled paths whose draws are given. The model runs only for what those do not tell."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators._names import Name
from ppl.compiler._compiled import CompiledModel
from ppl.engines._compiled.paths import Piece, ReplayedPaths
from ppl.modeling._offers import Offers
from ppl.particles._ancestry import Epoch, Lineage
from ppl.particles._paths import Column

_TYPES = {"f": np.float64, "i": np.int64, "b": np.bool_}


class RetracedPaths(ReplayedPaths):
    def __init__(self, compiled: CompiledModel, steps: Sequence[Offers], size: int) -> None:
        """The offers of each step hold all its draws."""
        epochs = [Epoch(k, size, None, None, 0, offers) for k, offers in enumerate([*steps, None])]
        super().__init__(compiled, Lineage(epochs, len(steps)), None)
        if not compiled.program.has_distinct_names:
            self.names()  # Two sites of one name would have taken one offer; this refuses them.

    def _trace(self, base: str | None) -> dict[Name, list[Piece]]:
        sites, program = self._sites_of(base), self._compiled.program
        if not (program.has_distinct_names and all(site.is_draw for site in sites)):
            return super()._trace(base)
        found: dict[Name, list[Piece]] = {}
        for index, epoch in enumerate(self._lineage.epochs):
            for offer in epoch.offers.offers if epoch.offers else ():
                for name, form, row in offer.choices.sites():
                    if base in (None, form.base):
                        family = offer.choices.families[form].at(row)
                        values: NDArray[Any] = family.values.astype(_TYPES[form.kind], copy=False)
                        lanes = None if family.is_present.all() else family.is_present.nonzero()[0]
                        piece = Piece(index, lanes, values if lanes is None else values[lanes])
                        found.setdefault(name, []).append(piece)
        return found

    def _spread(self, piece: Piece) -> Column:
        return self._own(piece)
