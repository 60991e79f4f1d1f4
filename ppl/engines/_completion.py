"""Gives the paths of a marginal model the draws that it has integrated out."""

import functools
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.accumulators import Index, Name, base_of
from ppl.compiler import CompilePlan, Integration, tapes
from ppl.engines._choice import choose_engine
from ppl.engines._compiled.backward import conditional_draws
from ppl.engines._compiled.engine import CompiledEngine
from ppl.engines._engine import Engine, Order, Setup, follow
from ppl.errors import PPLError
from ppl.modeling import Choices, Offer, Offers, current, reading, require_room
from ppl.numerics import Array, derive_key
from ppl.particles import DeferredPaths, Paths, SiteColumn, choices_in, draws_in, effective_number

# The cells of tape for one batch of rows, and the most for one row.
_BATCH, _MOST_CELLS = 2**22, 2**28


class CompletedPaths(DeferredPaths):
    """The others' values come from the sampler's own paths, and all else from a later run.

    See `Paths` for the meaning of each method.
    """

    def __init__(self, paths: Paths, size: int, setup: Setup, steps: int | None, key: int) -> None:
        """`steps` is None if the paths go to the model's end."""
        self._own, self._size, self._key = paths, size, key
        self._setup, self._fed = setup, current.fed
        self._steps = sys.maxsize if steps is None else steps
        self.pinned, self.pseudo = paths.pinned, paths.pseudo
        self._lock, self._completed = threading.Lock(), list[Paths]()

    @property
    def observations(self) -> int:
        return self._own.observations

    def column(self, name: Name) -> SiteColumn:
        return self._source(base_of(name)).column(name)

    def weighted(self, name: Name, weights: Array) -> tuple[SiteColumn, Array]:
        return self._source(base_of(name)).weighted(name, weights)

    def ancestors(self, name: Name, weights: Array) -> float:
        """An integrated draw is worth no more than the other draws with its indices."""
        if self._source(base_of(name)) is self._own:
            return self._own.ancestors(name, weights)
        peers = self._by_indices.get(() if isinstance(name, str) else name[1:], ())
        counts = [self._own.ancestors(peer, weights) for peer in peers]
        return min([effective_number(weights[self.column(name).slots]), *counts])

    def __getstate__(self) -> dict[str, Any]:
        self._whole()
        return vars(self) | dict.fromkeys(["_setup", "_fed", "_lock"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @functools.cached_property
    def _by_indices(self) -> dict[tuple[Index, ...], list[Name]]:
        found: dict[tuple[Index, ...], list[Name]] = {}
        for name in self._own.names():
            found.setdefault(() if isinstance(name, str) else name[1:], []).append(name)
        return found

    def _source(self, base: str | None) -> Paths:
        is_own = base is not None and not self._own.is_recorded(base) and self._own.names(base)
        return self._own if is_own else self._whole()

    def _whole(self) -> Paths:
        with self._lock, reading(self._fed):
            if not self._completed:
                choices = choices_in(draws_in(self._own, np.arange(self._size), None))
                noise, chosen = self._drawn(choices)
                engine, tape = self._engine(Integration.COMPLETED)
                tape.use(np.hstack([noise, chosen, np.zeros((self._size, 1))]), noise.shape[1])
                self._completed.append(
                    follow(engine, choices, derive_key(self._key, "rest"), self._steps).paths()
                )
        return self._completed[0]

    def _drawn(self, choices: Choices) -> list[Array]:
        """The noise and the choices, with a row for each path."""
        (engine, tape), first, width = self._engine(Integration.TAPED), 0, 4
        if isinstance(engine, CompiledEngine) and engine.merges_steps and self._steps < sys.maxsize:
            raise PPLError(
                "the draws that are integrated out decide how many steps the model takes, so they "
                "can be given only once the run is over"
            )
        parts: list[tuple[Array, Array]] = []
        while first < self._size:
            count = min(max(_BATCH // width, 1) if parts else 1, self._size - first)
            if tape.rows.shape != (count, width):
                tape.use(np.empty((count, width)))
            tape.rows[:, 0] = 0.0
            offers = Offers(Offer(choices.select(np.arange(first, first + count))))
            engine.run(Order(count, 0, offers, self._steps))
            if (used := int(tape.rows.view(np.int64)[:, 0].max())) >= width:
                _require_length(width := used + used // 8 + 1)
                continue
            parts.append(conditional_draws(tape.rows, self._key, first))
            require_room(self._size * sum(own.shape[1] for own in parts[-1]))
            first += count
        return [_stacked(own) for own in zip(*parts, strict=True)]

    def _engine(self, integration: Integration) -> tuple[Engine, tapes.Tape]:
        old, item_type = self._setup, self._fed.item_type if self._fed else None
        plan = CompilePlan(takes_offers=True, item_type=item_type, integration=integration)
        setup = Setup(old.model, old.plugins, old.threads, plan)
        setup.common.tape, setup.common.is_quiet = tapes.Tape(), True
        if changed := old.changed_constant():
            raise PPLError(
                f"{changed} has changed since the fit, so the integrated draws cannot be worked "
                "out. Make it an argument of the model"
            )
        return choose_engine("compiled", setup, 1), setup.common.tape


def _require_length(cells: int) -> None:
    if cells > _MOST_CELLS:
        raise ValueError(
            f"drawing what was integrated out takes {cells:,} numbers for each path, which is over "
            f"the limit of {_MOST_CELLS:,}; read only the other names"
        )


def _stacked(parts: Sequence[Array]) -> Array:
    width = max(part.shape[1] for part in parts)
    return np.vstack([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts])
