"""Filters that run apart, and are resampled now and then by their evidence (Vergé et al., 2015)."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ppl.errors import DegeneracyError
from ppl.filtering._figures import Figures, Progress
from ppl.filtering._filter import Filter
from ppl.numerics import Array, derive_key
from ppl.particles._resampling import choose_ancestors, systematic
from ppl.particles._weights import Weights
from ppl.storage._section import Section

# The steps between exchanges. They double while the islands' log evidence over them has a variance
# below the first figure, and halve above the second.
_SHORTEST, _LONGEST, _CALM, _ROUGH = 4, 4096, 0.25, 1.0


class Logbook(NamedTuple):
    """An island's figures for each step of one trip, the stretch after its last included."""

    increments: Array
    ess: Array
    observations: int
    # Why it has no weight left.
    death: str | None


def sail(island: Filter, steps: int) -> Logbook:
    """One that has ended adds nothing, and one that has died adds -inf."""
    increments, ess, taken, death = np.zeros(steps), np.ones(steps), 0, None
    while taken < steps and not island.is_over:
        try:
            progress = island.advance(steps - taken)
        except DegeneracyError as error:
            if not island.has_died:
                raise
            increments[taken:], death = -math.inf, str(error)
            island.close()
            break
        own = slice(taken, taken + len(progress.ess))
        increments[own], ess[own] = progress.increments, progress.ess
        taken += len(progress.ess) * progress.observed
    ess[taken:] = island.weights.ess
    return Logbook(increments, ess, taken + (death is not None), death)


# Given the islands, the ancestor of each slot (None if it is empty) and the steps to take: the new
# islands and their logbooks.
Fleet = Callable[[Sequence[Any], list[int | None], int], tuple[list[Any], list[Logbook | None]]]


@dataclass(frozen=True)
class Archipelago:
    """An island is a `Filter`, or whatever stands for one on a worker; None before its start."""

    islands: Sequence[Any]
    key: int
    # The log evidence of each since they were last resampled, and that at the last exchange.
    logs: Array
    logs_at_exchange: Array
    figures: Figures
    interval: int = _SHORTEST
    next_exchange: int = _SHORTEST
    is_over: bool = False

    @classmethod
    def begin(cls, count: int, key: int) -> Self:
        return cls([None] * count, key, np.zeros(count), np.zeros(count), Figures.begin())

    def advanced(self, most_steps: int, fleet: Fleet) -> "Archipelago":
        """The outcome does not depend on how the steps are shared among calls."""
        before, ancestors = self, list(range(len(self.islands)))
        if self.figures.steps == self.next_exchange:
            before, ancestors = self._exchanged()
        steps = min(most_steps, before.next_exchange - self.figures.steps)
        living = [a if before.logs[slot] > -math.inf else None for slot, a in enumerate(ancestors)]
        islands, logbooks = fleet(self.islands, living, steps)
        return replace(before._after(logbooks, steps), islands=islands)

    def document(self) -> dict[str, Any]:
        return {
            "log_weights": self.logs,
            "log_weights_at_exchange": self.logs_at_exchange,
            "figures": self.figures.document(),
            "interval": self.interval,
            "next_exchange": self.next_exchange,
            "is_over": self.is_over,
        }

    @classmethod
    def read(cls, section: Section, count: int, key: int) -> Self:
        figures = Figures.read(section["figures"])
        return cls(
            [None] * count,
            key,
            section.floats("log_weights", count),
            section.floats("log_weights_at_exchange", count),
            figures,
            section.count("interval", _LONGEST, _SHORTEST),
            section.count("next_exchange", figures.steps + _LONGEST, figures.steps),
            section.get("is_over", bool),
        )

    def _exchanged(self) -> tuple["Archipelago", list[int]]:
        count, step, logs = len(self.logs), self.figures.steps, self.logs
        has_deaths = bool((logs == -math.inf).any())
        variance = math.inf if has_deaths else np.var(logs - self.logs_at_exchange)
        factor = 2 if variance < _CALM else 0.5 if variance > _ROUGH else 1
        interval = min(max(int(self.interval * factor), _SHORTEST), _LONGEST)
        ancestors, weights = list(range(count)), Weights(logs)
        if has_deaths or weights.ess <= 0.6 * count:
            key = derive_key(self.key, "exchange")
            chosen = choose_ancestors(systematic, weights.normalised, key, step).tolist()
            # Each that survives keeps its slot, and so stays on its worker.
            survivors = set(chosen)
            spares = [b for a, b in itertools.pairwise(chosen) if a == b]
            ancestors = [slot if slot in survivors else spares.pop() for slot in range(count)]
            logs = np.zeros(count)
        exchanged = replace(
            self, logs=logs, logs_at_exchange=logs, interval=interval, next_exchange=step + interval
        )
        return exchanged, ancestors

    def _after(self, logbooks: list[Logbook | None], steps: int) -> "Archipelago":
        absent = Logbook(np.full(steps, -math.inf), np.ones(steps), 0, None)
        increments, ess, counts, deaths = zip(*(own or absent for own in logbooks), strict=True)
        observed = max(counts)
        # A row for each step, after one for the start.
        evidence = np.cumsum(np.vstack([self.logs, np.transpose(increments)]), axis=0)
        evidence = np.ascontiguousarray(evidence[: observed + 2])
        if (tops := evidence.max(axis=1, keepdims=True))[-1] == -math.inf:
            last = max((n, death) for n, death in zip(counts, deaths, strict=True) if death)
            raise DegeneracyError(last[1])
        shares = np.exp(evidence - tops)
        sums = shares.sum(axis=1)
        gains = np.diff(tops[:, 0] + np.log(sums))
        squares = np.ascontiguousarray(shares[1:] ** 2 / np.transpose(ess)[: len(gains)])
        sizes = sums[1:] ** 2 / squares.sum(axis=1)
        figures = self.figures.after(Progress(gains[:observed], sizes[:observed], True))
        if gains[observed:].any():
            figures = figures.after(Progress(gains[observed:], sizes[observed:], False))
        return replace(self, logs=evidence[-1], figures=figures, is_over=observed < steps)
