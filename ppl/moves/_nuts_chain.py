"""One chain of NUTS: where it starts, its warm-up, and its draws."""

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from ppl.densities import PositionDensity, position_of
from ppl.errors import ModelError
from ppl.moves import _adaptation
from ppl.moves._adaptation import Window
from ppl.moves._no_u_turn import (
    CAUTION,
    FIGURES,
    LEAF,
    LOG_AVERAGE,
    LOG_DENSITY,
    MOST_DEPTH,
    ROWS,
    TUNING_CELLS,
    Batch,
    LowRankMetric,
    run_batch,
)
from ppl.numerics import Array, Flags, Ints, aligned_empty, derive_key
from ppl.storage import ReadContext, Saved, Section

# The first review of the warm-up, and by what factor each later one follows the last.
_FIRST_REVIEW, _GROWTH = 5, 1.35
# As shares of the warm-up: the last review, and the last change of form.
_LAST_REVIEW, _LAST_FORM = 0.85, 0.65
# The iterations before which no form is changed, there are no axes, and trees are kept small.
_FIRST_FORM, _FIRST_AXES, _EARLY, _EARLY_DEPTH = 20, 45, 40, 7
# The most draws in a window, and the most numbers.
_LONGEST_WINDOW, _LARGEST_WINDOW = 1000, 20_000_000
# The starting points that are compared, and the most rounds of so many.
_CANDIDATES, _MOST_ROUNDS = 6, 40
# How far from 0 they lie, in turn. A covariate on a large scale needs a tiny slope.
_SPREADS = 2.0, 0.5, 6.0, 0.1, 1e-2, 1e-4, 1e-6, 1e-9
# In logs, how far a mode's mass must fall short. Each coordinate adds a half, for its error.
_LOST = 12.0


def _rows(columns: Any = None) -> Saved:
    """For a table that grows by batches. A tuple, unlike a list, is shared by copies."""

    def read(section: Section, key: str, known: ReadContext) -> tuple[Array, ...]:
        return (section.floats(key, None, columns(known) if columns else None),)

    return Saved(read=read, write=lambda parts, _: np.concatenate(parts))


def _size(known: ReadContext) -> int:
    return len(known["position"])


class Settings(NamedTuple):
    warmup: int
    target_accept: float


@dataclass
class NutsChain:
    """Its random numbers follow from its key and the iteration, however those are batched."""

    key: Annotated[int, Saved(key="chain_key")]
    position: Annotated[Array, Saved(None)]
    log_density: float
    # 1 for each family of location-scale draws that is centred.
    centred: Annotated[Ints, Saved(None, most=1)]
    scales: Annotated[Array, Saved(_size)]
    axes: Annotated[Array, Saved(None, _size)]
    stretches: Annotated[Array, Saved(lambda k: min(len(k["axes"]), _size(k)))]
    tuning: Annotated[Array, Saved(TUNING_CELLS)]
    # The latest positions of the warm-up, and the gradients there.
    positions: Annotated[tuple[Array, ...], _rows(_size)]
    gradients: Annotated[tuple[Array, ...], _rows(_size)]
    # After warm-up: the draws as the model has them, and the figures of their iterations.
    values: Annotated[tuple[Array, ...], _rows()]
    figures: Annotated[tuple[Array, ...], _rows(lambda _: len(FIGURES))]

    @classmethod
    def begin(cls, density: PositionDensity, key: int, given: Array) -> Self:
        """`given` has the values to start from, and NaN for the others."""
        rng = np.random.default_rng(derive_key(key, "start"))
        centred, position, log_density, gradient = _starting_point(density, given, rng)
        metric = _adaptation.diagonal(_adaptation.first_scales(gradient))
        none = np.empty((0, density.size))
        tables = (
            (none,),
            (none,),
            (np.empty((0, density.sites.size)),),
            (np.empty((0, len(FIGURES))),),
        )
        tuning = _new_tuning(math.log(0.5) - 0.25 * math.log(density.size))
        return cls(key, position, log_density, centred.astype(np.int64), *metric, tuning, *tables)

    def advance(self, density: PositionDensity, settings: Settings, iterations: range) -> None:
        """They lie wholly within the warm-up, or after it."""
        at, reviews = iterations.start, _reviews(settings.warmup)
        while at < iterations.stop:
            ends = [
                end
                for end in (*reviews, _EARLY)
                if at < end <= min(iterations.stop, settings.warmup)
            ]
            self._run(density, settings, at, end := min(ends, default=iterations.stop))
            if (at := end) in reviews:
                self._review(density, at, settings.warmup)

    def present_values(self, density: PositionDensity) -> Array:
        """As one row."""
        return density.values(self.position[None], self.centred.astype(np.bool_))

    def log_mass(self) -> float:
        """Of the mode that it is in, roughly and up to a constant, as that of a normal law."""
        return self.log_density + float(np.log(self.scales).sum() + np.log1p(self.stretches).sum())

    def _run(self, density: PositionDensity, settings: Settings, first: int, end: int) -> None:
        is_early, size, count = first < settings.warmup, density.size, end - first
        is_recorded = first < max(_reviews(settings.warmup), default=0)
        batch = Batch(
            self.key,
            first,
            _EARLY_DEPTH if is_early and first < _EARLY else MOST_DEPTH,
            settings.target_accept * is_early,
            any(first >= count for count in meetings(settings.warmup)),
            np.empty((count, size)),
            np.empty((count * is_recorded, size)),
            np.empty((count, len(FIGURES))),
            np.empty(TUNING_CELLS),
        )
        room, centred = aligned_empty(ROWS, -(-size // 8) * 8), self.centred.astype(np.bool_)
        given = (
            self.position,
            self.tuning,
            LowRankMetric(self.scales, self.axes, self.stretches),
            batch,
        )
        errors = list[Exception]()

        def driver(areas: Ints) -> int:
            return run_batch(areas, *given, density.faults.harmless(), room)

        while status := density.drive(centred, driver):
            error = density.error_at(status, room[LEAF, :size], centred)
            if errors.count(error) > 1:  # It is met at the chain's own point.
                raise error
            errors.append(error)
        self.position, self.tuning = batch.positions[-1].copy(), batch.tuning
        self.log_density = float(batch.figures[-1, LOG_DENSITY])
        if is_recorded:
            self.positions += (batch.positions,)
            self.gradients += (batch.gradients,)
        elif not is_early:
            self.values += (density.values(batch.positions, centred),)
            self.figures += (batch.figures,)

    def _review(self, density: PositionDensity, count: int, warmup: int) -> None:
        most = min(_LONGEST_WINDOW, max(_LARGEST_WINDOW // density.size, 20))
        length = min(max(3 * count // 5, _FIRST_REVIEW), most)
        window = Window(
            *(np.concatenate(rows)[-length:] for rows in (self.positions, self.gradients))
        )
        old, rank = self.centred.astype(np.bool_), len(self.stretches)
        centred, scales = old, self.scales
        if _FIRST_FORM <= count <= _LAST_FORM * warmup and density.is_nested.any():
            centred, window = _adaptation.best_forms(density, window, old)
        if centred is not old:
            self.centred, self.position = centred.astype(np.int64), window.positions[-1].copy()
            self.log_density = float(density.evaluate(self.position[None], centred).logs[0])
            scales = _adaptation.first_scales(window.gradients[-1])
        metric = _adaptation.diagonal(scales := _adaptation.learnt_scales(window, scales))
        if count >= _FIRST_AXES and density.size > 1:
            metric = _adaptation.with_axes(
                window, scales, 3 * density.work + 3 * density.size + 200
            )
        self.scales, self.axes, self.stretches = metric
        if centred is not old or rank or len(metric.stretches) or count < _EARLY:
            self.tuning = _new_tuning(*self.tuning[[LOG_AVERAGE, CAUTION]])
        kept = length if count < _reviews(warmup)[-1] else 0
        self.positions, self.gradients = ((rows[len(rows) - kept :],) for rows in window)


def meetings(warmup: int) -> list[int]:
    """The iterations after which the chains learn from each other. They settle by the first."""
    reviews = _reviews(warmup)
    first = max((count for count in reviews if _FIRST_AXES <= count <= 0.4 * warmup), default=0)
    return [first, reviews[-1], warmup] if first else []


def after_meeting(chains: list[NutsChain], is_first: bool) -> list[NutsChain]:
    """Each becomes as cautious as any, since it has yet to meet what another has met."""
    if is_first:
        return _gathered(chains)
    caution, is_it = max(own.tuning[CAUTION] for own in chains), np.arange(TUNING_CELLS) == CAUTION
    return [replace(own, tuning=np.where(is_it, caution, own.tuning)) for own in chains]


def _gathered(chains: list[NutsChain]) -> list[NutsChain]:
    """A chain in a mode of no mass to speak of goes on from where one of the others is."""
    masses = [chain.log_mass() for chain in chains]
    least = max(masses) - _LOST - len(chains[0].position) / 2
    others = itertools.cycle(
        [own for own, mass in zip(chains, masses, strict=True) if mass >= least]
    )
    return [
        own if mass >= least else replace(next(others), key=own.key)
        for own, mass in zip(chains, masses, strict=True)
    ]


@functools.cache
def _reviews(warmup: int) -> list[int]:
    """The iterations after which the metric is learnt anew."""
    found, count = [], int(_LAST_REVIEW * warmup)
    while count >= _FIRST_REVIEW:
        found.append(count)
        count = min(int(count / _GROWTH), count - _FIRST_REVIEW)
    return found[::-1]


def _new_tuning(log_step: float, caution: float = 0.0) -> Array:
    return np.array([log_step, log_step, 0.0, 0.0, log_step + math.log(2.0), caution])


def _starting_point(
    density: PositionDensity, given: Array, rng: np.random.Generator
) -> tuple[Flags, Array, float, Array]:
    """The best of a few: near 0, as in Stan, or within the bulk of each location-scale prior."""
    everything, is_given = np.ones(len(density.families), np.bool_), ~np.isnan(given)
    # A draw with no spread has a density only when it is not centred.
    forms, error = [everything, ~density.is_nested, ~everything], None
    for turn in range(_MOST_ROUNDS):
        spread = _SPREADS[turn % len(_SPREADS)]
        near, within = rng.uniform(-spread, spread, (2, _CANDIDATES // 2, density.size))
        values = np.vstack(
            [density.values(near, everything), density.values(within / 2, ~everything)]
        )
        values[:, is_given] = given[is_given]
        for centred in forms:
            positions = density.positions(values, centred)
            positions = positions[np.isfinite(positions).all(axis=1)]
            logs, gradients, statuses = density.evaluate(positions, centred)
            logs[~np.isfinite(gradients).all(axis=1)] = -math.inf
            if logs.max(initial=-math.inf) > -math.inf:
                return centred, positions[best := logs.argmax()], float(logs[best]), gradients[best]
            for row in np.flatnonzero(statuses)[:1]:
                error = density.error_at(int(statuses[row]), positions[row], centred)
    if is_given.any():
        position_of(density, values[0], ~everything, "init", is_given)
    cause = density.faults.why_zero(density.sites.choices(values[:1])) or error
    tried = "with the values of init" if is_given.any() else "that was tried"
    raise ModelError(
        f"{density.name} has no finite density and gradient at any starting point {tried}. "
        + (f"At one of them, {cause}\n  " if cause else "")
        + "Check the data and the distribution; if other draws could explain the data, give init"
    )
