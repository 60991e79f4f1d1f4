"""Collects the filtering distributions of the names in `watch`."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ppl.accumulators import Name, format_name, indices_of
from ppl.errors import DiagnosticWarning, _warn
from ppl.filtering._timing import Timing
from ppl.numerics import Array
from ppl.particles import SiteColumn, Slots, Step, joined
from ppl.results import Marginal, Weighted
from ppl.storage import Codec, ReadContext, Section, group, narrow

_lock = threading.Lock()


class _Marginals(Mapping[Name, Marginal]):
    """It never changes: it is the first entries of a dict that its successors add to."""

    def __init__(self, entries: dict[Name, tuple[int, Marginal]] | None = None) -> None:
        self._entries = entries or {}
        self._length = len(self._entries)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Name]:
        with _lock:
            return iter(list(itertools.islice(self._entries, self._length)))

    def __getitem__(self, name: Name) -> Marginal:
        position, marginal = self._entries[name]
        if position >= self._length:
            raise KeyError(name)
        return marginal

    def added(self, name: Name, marginal: Marginal) -> "_Marginals":
        with _lock:
            entries = self._entries
            if len(entries) != self._length:  # A twin has added its own.
                entries = dict(itertools.islice(entries.items(), self._length))
            entries[name] = self._length, marginal
            return _Marginals(entries)


def check_watch(names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"watch must be a list of names, as in watch=[{format_name(names)}]")
    names = list(names)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            f'watch takes names without their indices, as in watch=["x"]; got {names!r}'
        )
    return tuple(dict.fromkeys(names))


@dataclass
class Watcher:
    """`("x", t)` is summarised in the first step that sets it; a bare `"x"` at every step."""

    names: tuple[str, ...]
    _marginals: dict[str, _Marginals]
    _static: dict[str, SiteColumn]
    _warned: tuple[str, ...] = ()
    # The names that had marginals when those were cleared.
    _seen: tuple[str, ...] = ()
    _timings: dict[str, Timing] = field(default_factory=dict)

    @classmethod
    def begin(cls, names: tuple[str, ...]) -> Self:
        return cls(names, {name: _Marginals() for name in names}, {})

    def observe(self, taken: Step, weights: Array, step: int) -> None:
        self._check_timing(taken, step)
        for name, column in taken.watched.items():
            if isinstance(name, str):
                known = self._static.get(name)
                self._static[name] = column if known is None else _overlaid(known, column)
            elif name not in self._marginals[name[0]]:
                self._add(name, Marginal.of(Weighted(column, weights)))
            elif weights[column.slots].any():
                self._warn_once(
                    name[0],
                    f"particles reach {format_name(name)} at different steps, so its filtering "
                    "distribution covers only the first to arrive; let every branch take the same "
                    "number of steps, by passing step=False to the extra observations and factors",
                )
        for name, column in self._static.items():
            if (name, step) not in self._marginals[name]:
                self._add((name, step), Marginal.of(Weighted(column, weights)))

    def resample(self, ancestors: Slots) -> None:
        for base, column in self._static.items():
            self._static[base] = column.select(ancestors, len(ancestors))

    def unseen(self) -> list[str]:
        return [name for name, own in self._marginals.items() if not (own or name in self._seen)]

    def clear(self) -> None:
        self._seen = tuple(name for name in self.names if name not in self.unseen())
        self._marginals = {name: _Marginals() for name in self.names}

    def report(self, counts_from_zero: bool) -> dict[str, Mapping[Name, Marginal]]:
        if not counts_from_zero:
            return dict(self._marginals)
        return {base: _from_zero(own) for base, own in self._marginals.items()}

    def document(self, codec: Codec) -> dict[str, Any]:
        groups, start = [], 0
        for own in self._marginals.values():  # Apart, so that a base is written only once.
            rows = [{"name": name, **it._asdict()} for name, it in own.items()]
            groups += [
                group(start + g["rows"].astype(int), g["value"]) for g in codec.pack_list(rows)
            ]
            start += len(rows)
        static = [
            {"name": name, "slots": narrow(column.slots), "values": column.values}
            for name, column in self._static.items()
        ]
        return {"marginals": groups, "static": static, "seen": self._seen}

    @classmethod
    def read(cls, section: Section, known: ReadContext) -> Self:
        watcher = cls.begin(known.get("watch", ()))
        watcher._seen = tuple(section.texts("seen"))
        for row in known["codec"].unpack_list(section, "marginals"):
            figures = row["mean"], row["std"], row["quantiles"], row.get("probability", 1.0)
            watcher._add(row["name"], Marginal(*figures))
        for part in section.sections("static"):
            values = part.entries["values"]
            slots = part.ints("slots", len(values), below=known["particles"])
            watcher._static[part.get("name", str)] = SiteColumn(slots, values)
        return watcher

    def _check_timing(self, taken: Step, step: int) -> None:
        indices: defaultdict[str, set[int]] = defaultdict(set)
        for name in (name for name in taken.watched if isinstance(name, tuple)):
            indices[name[0]].update(_time_of(name))
        for base in self.names:
            timing = self._timings.get(base, Timing())
            self._timings[base], problem = timing.after(taken, step, indices.get(base, set()))
            if problem and (timing.time is not None or base in self._static or base in indices):
                self._warn_once(base, f"filtered({format_name(base)}) {problem}")

    def _warn_once(self, base: str, message: str) -> None:
        if base not in self._warned:
            self._warned += (base,)
            _warn(message, DiagnosticWarning)

    def _add(self, name: Any, marginal: Marginal) -> None:
        self._marginals[name[0]] = self._marginals[name[0]].added(name, marginal)


def _overlaid(old: SiteColumn, new: SiteColumn) -> SiteColumn:
    """With no history, a particle may give one name a value again."""
    is_kept = ~np.isin(old.slots, new.slots)
    return (
        joined([SiteColumn(old.slots[is_kept], old.values[is_kept]), new]) if is_kept.any() else new
    )


def _from_zero(marginals: Mapping[Any, Marginal]) -> dict[Name, Marginal]:
    first = min((time for name in marginals for time in _time_of(name)), default=0)

    def shifted(name: Any) -> Any:
        for time in _time_of(name):
            at = name.index(time)
            return (*name[:at], time - first, *name[at + 1 :])
        return name

    return {shifted(name): own for name, own in marginals.items()}


def _time_of(name: Name) -> list[int]:
    """Its first index that is no string, if it has one."""
    return [index for index in indices_of(name) if isinstance(index, int)][:1]
