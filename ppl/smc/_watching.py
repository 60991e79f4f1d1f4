"""Collects the filtering distributions of the names in `watch`."""

import copy
from collections.abc import Iterable, Mapping

from ppl.accumulators._names import Name, format_name
from ppl.errors import DiagnosticWarning, _warn
from ppl.numerics import Array
from ppl.results._filtered import Marginal
from ppl.results._paths import Column, Slots, joined
from ppl.results._statistics import Weighted


class Watcher:
    """`("x", t)` is summarised in the first step that sets it; a bare `"x"` at every step."""

    def __init__(self, names: Iterable[str]) -> None:
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise TypeError(f"watch must be a list of names, as in watch=[{format_name(names)}]")
        names = list(names)
        if not all(isinstance(name, str) for name in names):
            raise TypeError(
                f'watch takes names without their indices, as in watch=["x"]; got {names!r}'
            )
        self.marginals: dict[str, dict[Name, Marginal]] = {name: {} for name in names}
        self._warned: tuple[str, ...] = ()
        self._static: dict[str, Column] = {}

    def copy(self) -> "Watcher":
        twin = copy.copy(self)
        twin.marginals = {name: dict(found) for name, found in self.marginals.items()}
        twin._static = dict(self._static)
        return twin

    def observe(self, sites: Mapping[Name, Column], weights: Array, step: int) -> None:
        for name, column in sites.items():
            if isinstance(name, str):
                self._static[name] = (
                    joined([self._static[name], column]) if name in self._static else column
                )
            elif name not in self.marginals[name[0]]:
                self.marginals[name[0]][name] = Marginal(Weighted(column, weights))
            elif weights[column.slots].any() and name[0] not in self._warned:
                self._warned += (name[0],)
                _warn(
                    f"particles reach {format_name(name)} at different steps, so its filtering "
                    "distribution covers only the first to arrive; let every branch take the same "
                    "number of steps, with `yield factor(0.0)`",
                    DiagnosticWarning,
                )
        for name, column in self._static.items():
            if (name, step) not in self.marginals[name]:
                self.marginals[name][name, step] = Marginal(Weighted(column, weights))

    def resample(self, ancestors: Slots) -> None:
        for base, column in self._static.items():
            self._static[base] = column.select(ancestors, len(ancestors))
