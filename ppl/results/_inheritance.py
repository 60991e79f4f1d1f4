"""Finds the records that rest on collapsed draws, though many particles have set them.

A filter's late draws are sound because the model forgets its early ones. A record of a total, a
count or a static parameter does not forget, and is only as good as the draws behind it.
"""

import collections
import contextlib
import itertools
from collections.abc import Collection
from typing import Any, Self

import numpy as np

from ppl.accumulators import Accumulator, Name, Site, base_of
from ppl.modeling import Purpose, Retraced, attributes_of, reading
from ppl.numerics import Array
from ppl.particles import distinct_draws, values_by_slot
from ppl.results._origin import Origin
from ppl.results._sites import SiteView

# The sites at the end of a run whose distributions show whether it remembers.
_LAST_SITES = 8
# A discrete draw may come out as it was, so each is drawn again up to this often.
_TRIES = 6
# The most of a record's variance that may lie between the families of the particles.
_MOST_INHERITED = 0.25


class _LastLaws(Accumulator):
    """The densities of the last sites, and the numbers in their distributions."""

    name = "ppl.last_laws"
    sites: tuple[Site, ...] = ()

    def on_sample(self, site: Site) -> Self:
        self.sites = (*self.sites[1 - _LAST_SITES :], site)
        return self

    on_observe = on_sample

    def figures(self) -> Array:
        parts = [site.log_prob for site in self.sites]
        for value in (v for site in self.sites for v in attributes_of(site.dist).values()):
            parts += value if type(value) is tuple else [value]
        numbers = [p for p in parts if isinstance(p, float | np.ndarray)]
        return np.concatenate(
            [[], *(np.ravel(p) for p in numbers if np.result_type(p).kind == "f")]
        )


def inherited(
    sites: SiteView, origin: Origin, steps: int, records: list[Name], few: Collection[Name]
) -> dict[Name, Name]:
    """For each of the `records` that depends on one of the draws with `few` ancestors, that draw.

    One path is run again with such a draw changed, and all others as they were.
    """
    families: collections.defaultdict[str, list[Name]] = collections.defaultdict(list)
    for name in few:
        families[base_of(name)].append(name)
    found: dict[Name, Name] = {}
    reruns = _Reruns(sites, origin, steps, records)
    for base, family in families.items():
        # Noise drives a state for good, yet later noise corrects it.
        is_noise = len(family) < len(sites.paths.names(base))
        suspects = [r for r in records if not (is_noise and _is_renewed(sites, r, family[-1]))]
        if suspects := [record for record in suspects if record not in found]:
            changed = reruns.changed_by(
                family[: len(family) // 2 + 1][:: max(len(family) // 16, 1)]
            )
            found |= {record: family[0] for record in suspects if record in changed}
    return found


def _is_renewed(sites: SiteView, record: Name, draw: Name) -> bool:
    """Whether a continuous record varies about as much among the heirs of one `draw` as overall."""
    size, weights = len(sites.weights), sites.weights
    own, other = sites.paths.column(record), sites.paths.column(draw)
    if len(own.slots) < size or len(other.slots) < size or distinct_draws(other, weights) is None:
        return False
    if own.values.dtype.kind != "f" or distinct_draws(own, weights) is None:
        return False
    values = np.where(weights[:, None] > 0, own.values.reshape(size, -1), 0.0)
    members = np.unique(other.values.reshape(size, -1)[:, 0], return_inverse=True)[1]
    with np.errstate(all="ignore"):
        centred = values - weights @ values
        sums = np.array([np.bincount(members, weights * column) for column in centred.T])
        between = np.nansum(sums**2 / np.bincount(members, weights), axis=1)
        return bool(np.all(between <= _MOST_INHERITED * (weights @ centred**2)))


class _Reruns:
    def __init__(self, sites: SiteView, origin: Origin, steps: int, records: list[Name]) -> None:
        self._sites, self._origin, self._records = sites, origin, records
        self._steps = None if origin.is_whole else steps
        self._path: dict[Name, Any] = {}
        self._first: tuple[Array, dict[Name, Any]] | None = None

    def changed_by(self, draws: list[Name]) -> list[Name]:
        """All of the records, if the model's last sites notice the change, or it cannot tell."""
        if self._origin.model is None:
            return self._records
        if not self._path:
            slot = int(self._sites.weights.argmax())
            self._path = values_by_slot(self._sites.paths, [slot])[slot]
            self._first = self._run(self._path, 0)
        kept = {name: value for name, value in self._path.items() if name not in draws}
        for key in range(_TRIES if len(kept) < len(self._path) else 0):
            if self._first is None or (second := self._run(kept, key)) is None:
                return self._records
            if not _is_close(self._first[0], second[0]):
                return self._records
            before, after = self._first[1], second[1]
            if not all(_is_close(before.get(name), after.get(name)) for name in draws):
                return [r for r in self._records if not _is_close(before.get(r), after.get(r))]
        return []

    def _run(self, draws: dict[Name, Any], key: int) -> tuple[Array, dict[Name, Any]] | None:
        """The figures of the last sites, and all the values; None if the model fails."""
        assert self._origin.model is not None
        task = self._origin.model._start(Purpose.EVALUATE, key, [_LastLaws()])
        with (
            task,
            reading(self._origin.fed),
            contextlib.suppress(Exception),
            np.errstate(all="ignore"),
        ):
            task._attachment.common.is_quiet = True
            task._give(Retraced(draws))
            collections.deque(itertools.islice(task, self._steps), maxlen=0)
            info = task.varinfo
            return info.accumulated(_LastLaws.name).figures(), dict(info.values)
        return None


def _is_close(a: Any, b: Any) -> bool:
    try:
        return np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-6, 1e-9, equal_nan=True)
    except (TypeError, ValueError):  # They are no numbers.
        return repr(a) == repr(b)
