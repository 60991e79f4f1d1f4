"""Finds the records that rest on collapsed draws, though many particles have set them.

A filter's late draws are sound because the model forgets its early ones. A record of a total, a
count or a static parameter does not forget, and is only as good as the draws behind it.
"""

import collections
import contextlib
import itertools
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np

from ppl.accumulators import Accumulator, Name, Site, base_of
from ppl.errors import _holding_warnings
from ppl.modeling import ModelTask, Purpose, Retraced, attributes_of, reading
from ppl.numerics import Array
from ppl.particles import distinct_draws, values_along
from ppl.results._origin import Origin
from ppl.results._sites import SiteView
from ppl.tasks import differing_variables

# The sites at the end of a run whose distributions show whether it remembers.
_LAST_SITES = 8
# A discrete draw, or a maximum, may come out as it was.
_TRIES = 3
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

    One path is run again with those of one name changed, and all others as they were.
    """
    families: collections.defaultdict[str, list[Name]] = collections.defaultdict(list)
    for name in few:
        families[base_of(name)].append(name)
    reruns = _Reruns(sites, origin, steps)
    effects = {base: reruns.effect_of(family, records) for base, family in families.items()}
    # Noise drives a state for good, yet later noise corrects it. So it does the state's start.
    lasting = [base for base in families if effects[base].is_remembered]
    noises = [base for base in lasting if len(families[base]) < len(sites.paths.names(base))]
    found: dict[Name, Name] = {}
    for base, (changed, variables, _) in effects.items():
        like = [own for own in noises if own == base or variables <= effects[own].variables]
        for record in changed:
            if not any(_is_renewed(sites, record, families[own][-1]) for own in like):
                found.setdefault(record, families[base][0])
    for base in noises:
        for record in reruns.effect_of_order(families[base], records):
            found.setdefault(record, families[base][0])
    constant = reruns.constant(list(found))
    return {record: draw for record, draw in found.items() if record not in constant}


def _is_renewed(sites: SiteView, record: Name, draw: Name) -> bool:
    """Whether a state, or a test of it, varies as much among the heirs of a `draw` as overall."""
    size, weights = len(sites.weights), sites.weights
    own, other = sites.paths.column(record), sites.paths.column(draw)
    if len(own.slots) < size or len(other.slots) < size or distinct_draws(other, weights) is None:
        return False
    if own.values.dtype.kind != "b" and distinct_draws(own, weights) is None:
        return False
    values = np.where(weights[:, None] > 0, own.values.reshape(size, -1), 0.0)
    members = np.unique(other.values.reshape(size, -1)[:, 0], return_inverse=True)[1]
    with np.errstate(all="ignore"):
        centred = values - weights @ values
        sums = np.array([np.bincount(members, weights * column) for column in centred.T])
        between = np.nansum(sums**2 / np.bincount(members, weights), axis=1)
        return bool(np.all(between < _MOST_INHERITED * (weights @ centred**2)))


class _Effect(NamedTuple):
    records: list[Name]
    # Those of the model that differ at its last step.
    variables: set[str]
    # Whether the last sites notice.
    is_remembered: bool = False


class _Run(NamedTuple):
    last_laws: Array
    values: dict[Name, Any]
    # At the last step.
    task: ModelTask


class _Reruns:
    def __init__(self, sites: SiteView, origin: Origin, steps: int) -> None:
        self._origin, self._steps, slot = origin, steps, int(sites.weights.argmax())
        (self._path,) = values_along(sites.paths, np.array([slot]))
        self._first = self._run(self._path, 0)

    def effect_of(self, draws: list[Name], records: list[Name]) -> _Effect:
        """On all the records, if the model's last sites notice the change, or it cannot tell."""
        kept, changed = dict(self._path), set[Name]()
        if not [kept.pop(name) for name in draws if name in kept]:
            return _Effect([], set())
        variables: set[str] = set()
        for key in range(_TRIES):
            if (first := self._first) is None or (second := self._run(kept, key)) is None:
                return _Effect(records, {"all"})
            variables |= differing_variables(
                *(run.task._attachment.body for run in (first, second))
            )
            if not _is_close(first.last_laws, second.last_laws):
                return _Effect(records, variables, is_remembered=True)
            changed.update(
                r for r in records if not _is_close(first.values.get(r), second.values.get(r))
            )
        return _Effect([record for record in records if record in changed], variables)

    def effect_of_order(self, draws: list[Name], records: list[Name]) -> list[Name]:
        """The records that tell a walk from another that ends at the same state."""
        own = [name for name in draws if name in self._path]
        swapped = dict(zip(own, map(self._path.get, own[::-1]), strict=True))
        first, second = self._first, self._run(self._path | swapped, 0)
        if first is None or second is None or not _is_close(first.last_laws, second.last_laws):
            return []
        return [r for r in records if not _is_close(first.values.get(r), second.values.get(r))]

    def constant(self, records: list[Name]) -> list[Name]:
        """Those that runs from the prior give the same value, so that they depend on no draw."""
        for key in range(2 * _TRIES):
            if not records or self._first is None or (run := self._run({}, key)) is None:
                return []
            records = [
                r for r in records if _is_close(self._first.values.get(r), run.values.get(r))
            ]
        return records

    def _run(self, draws: dict[Name, Any], key: int) -> _Run | None:
        """None if there is no model, or it fails."""
        if self._origin.model is None:
            return None
        task = self._origin.model._start(Purpose.EVALUATE, key, [_LastLaws()])
        quietly = contextlib.suppress(Exception)
        with (
            task,
            reading(self._origin.fed),
            quietly,
            np.errstate(all="ignore"),
            _holding_warnings(),
        ):
            task._attachment.common.is_quiet = True
            task._give(Retraced(draws))
            collections.deque(itertools.islice(task, self._steps), maxlen=0)
            twin = task.copy()
            collections.deque(task if self._origin.is_whole else (), maxlen=0)
            info = task.varinfo
            return _Run(info.accumulated(_LastLaws.name).figures(), dict(info.values), twin)
        return None


def _is_close(a: Any, b: Any) -> bool:
    try:
        return np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-6, 1e-9, equal_nan=True)
    except (TypeError, ValueError):  # They are no numbers.
        return repr(a) == repr(b)
