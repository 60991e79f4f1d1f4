"""Backward simulation: paths that grow from their ends, a step at a time, by Metropolis moves.

A path that has reached a particle goes back to that particle's parent, or to a rival that is drawn
by weight, according to the density that each gives to the path's future (Bunch and Godsill, 2013;
Dau and Chopin, 2023). The model itself gives that density, by running on the future's draws.
"""

import contextlib
import copy
import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any, Self

import numpy as np

from ppl.engines._runs import NUMERICAL_ERRORS, describe_error
from ppl.errors import DiagnosticWarning, PerformanceWarning, _warn
from ppl.filtering._filter import Filter
from ppl.filtering._sweep import lasting_state
from ppl.modeling._choices import Choices, require_room
from ppl.modeling._offers import Offer, Offers
from ppl.numerics import Array, Ints, derive_key
from ppl.numerics._rivals import draw_by_weight, effective_distinct, keep_or_swap
from ppl.particles._paths import Slots
from ppl.particles._population import Population, Step
from ppl.particles._weights import Weights
from ppl.results._collapse import are_few
from ppl.smc._refilter import not_repeatable
from ppl.storage._draws import read_steps, write_steps
from ppl.storage._section import Section, narrow
from ppl.storage._values import Codec

_DESCRIBING = Offers(describes=True)
# States that differ up to the end are reported once that is half the series, within these bounds.
_SHORT_MEMORY, _LONG_MEMORY = 10, 100
_CHECKED_PATHS = 64


class BackwardPass:
    def __init__(self, size: int, key: int, weights: Weights, is_whole: bool) -> None:
        """`weights` are the last frame's. Unless the run `is_whole`, the future ends there."""
        self._size, self._key, self._is_whole = size, derive_key(key, "smoothing"), is_whole
        # The particle that each path has reached, in the frame that it saw last.
        self._reached, self._weights = self._draw(weights, 0), weights
        # The draws of each step, the last step first.
        self._future: list[Offers] = []
        self._numbers = self._longest_run = 0
        self._warned: tuple[str, ...] = ()
        # The least effective number of particles that the paths went through, and its step.
        self.narrowest, self._particles = (math.inf, 0), len(weights.logs)
        # For each move, last first, the share of the paths that took the rival.
        self.acceptance: list[float] = []

    def step_back(self, k: int, frame: Filter) -> None:
        """From frame k + 1 to frame k, which is the filter after k steps."""
        ancestors = frame.next_ancestors()
        parents = self._reached if ancestors is None else ancestors[self._reached]
        with contextlib.closing(frame.population.take(parents)) as own:
            # In the slots that their children had, the parents draw the same numbers again.
            own.steer(_DESCRIBING, self._reached)
            step, draws = own.advance_describing()
            if own.engine == "tasks":  # Compiled code has no other source of randomness.
                self._require_repeated(k, frame.weights if ancestors is None else None, step)
            self._weights = frame.weights
            self._note(k, draws)
            if not k:  # Before the first step, all particles are alike.
                return
            chosen = self._draw(frame.weights, k)
            with contextlib.closing(frame.population.take(chosen)) as rivals:
                gains, unsettled, count = self._compare(own, step, rivals)
        self._longest_run = max(self._longest_run, k + count)
        is_long = count >= min(max(k, _SHORT_MEMORY), _LONG_MEMORY)
        if "cost" not in self._warned and len(unsettled) and is_long:
            path = unsettled[0]
            pair = frame.population.take(np.array([parents[path], chosen[path]]))
            self._warn_of_cost(pair, np.array([path, path]), count // 2)
        self._reached = np.empty(self._size, np.intp)
        swaps = keep_or_swap(parents, chosen, gains, self._key, k, self._reached)
        self.acceptance.append(swaps / self._size)

    def draws(self) -> list[Offers]:
        """For each step of the paths, once they have reached the start."""
        return list(itertools.islice(self._offers(), max(self._longest_run, len(self._future))))

    def warn_of_collapse(self) -> None:
        count, step = self.narrowest
        if are_few(count, min(self._size, self._particles)):
            _warn(
                f"at step {step}, the {self._size:,} paths go through the equivalent of "
                f"{count:.0f} of the particles, so summaries of that time cannot be trusted. Use "
                "more particles, or a proposal. For static parameters use ParticleGibbs or SMC2",
                DiagnosticWarning,
            )

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._future, twin.acceptance = list(self._future), list(self.acceptance)
        return twin

    def document(self, codec: Codec) -> dict[str, Any]:
        future = [offers.offers[0].choices for offers in self._future]
        return {
            "steps": len(future),
            "draws": write_steps(future, self._size, codec),
            "reached": narrow(self._reached),
            "weights": self._weights.document(),
            "acceptance": np.array(self.acceptance, float),
            "longest_run": self._longest_run,
            "narrowest": [float(self.narrowest[0]), self.narrowest[1]],
            "warned": self._warned,
        }

    @classmethod
    def read(
        cls, section: Section, codec: Codec, size: int, particles: int, key: int, most_steps: int
    ) -> Self:
        backward = cls(size, key, Weights.read(section["weights"], particles), is_whole=True)
        backward._reached = section.ints("reached", size, below=particles)
        future = read_steps(section, "draws", section.count("steps", most_steps), size, codec)
        backward._future = [Offers(Offer(draws), describes=True) for draws in future]
        backward._numbers = sum(f.values.size for own in future for f in own.families.values())
        backward.acceptance = section.floats("acceptance", None).tolist()
        backward._longest_run = section.count("longest_run", 10**8)
        count, step = section.get("narrowest", list)
        backward.narrowest = float(count), int(step)
        backward._warned = tuple(section.texts("warned"))
        return backward

    @property
    def steps(self) -> int:
        return len(self._future)

    def _draw(self, weights: Weights, number: int) -> Ints:
        chosen = np.empty(self._size, np.intp)
        draw_by_weight(weights.logs, weights.log_total, self._key, number, chosen)
        return chosen

    def _require_repeated(self, k: int, earlier: Weights | None, step: Step) -> None:
        """`earlier` are the weights that the step began with, unless those were equal."""
        some, logs = self._reached[:_CHECKED_PATHS], self._weights.logs
        start = earlier.logs[some] - earlier.log_total if earlier else -math.log(len(logs))
        gains = step.log_likelihood[:_CHECKED_PATHS] + step.log_correction[:_CHECKED_PATHS]
        if (abs(start + gains - logs[some]) > 1e-6 + 1e-9 * abs(gains)).any():
            raise not_repeatable(k)

    def _note(self, k: int, draws: Choices) -> None:
        self._future.append(Offers(Offer(draws), describes=True))
        if draws.families:
            self._numbers += sum(family.values.size for family in draws.families.values())
            require_room(self._numbers, "paths")
            distinct = effective_distinct(self._reached, self._particles)
            self.narrowest = min(self.narrowest, (distinct, k))

    def _offers(self) -> Iterator[Offers]:
        # A path that has changed its past may observe for longer than any particle did.
        rest = itertools.repeat(_DESCRIBING) if self._is_whole else ()
        return itertools.chain(reversed(self._future), rest)

    def _compare(self, own: Population, step: Step, rivals: Population) -> tuple[Array, Slots, int]:
        """For each path, the log density of its future from the rival, less that from its `own`.

        Those have taken the first `step` of it. Once the live states of a pair coincide, the rest
        is the same for both. It also gives the paths for which they never did, and the steps taken.
        """
        gains, paths = np.zeros(self._size), np.arange(self._size)
        for count, offers in enumerate(self._offers(), 1):
            if count > 1:
                own.steer(offers, paths)
                step = own.advance()
            rivals.steer(offers, paths)
            other, errors = rivals.advance_forgiving()
            is_settled = own.same_state(rivals)
            is_possible = own.signatures() == rivals.signatures()
            is_possible &= other.log_correction > -math.inf
            if errors:
                is_possible[list(errors)] = False
                self._note_errors(errors.values())
            gain = other.log_prior + other.log_likelihood - (step.log_prior + step.log_likelihood)
            gain[~is_possible] = -math.inf
            gains[paths if count > 1 else slice(None)] += gain
            if not (step.observed or other.observed):
                break
            kept = (~is_settled & (gain > -math.inf)).nonzero()[0]
            if not len(paths := paths[kept]):
                break
            if len(kept) < len(own):
                own.resample(kept)
                rivals.resample(kept)
        return gains, paths, count

    def _note_errors(self, errors: Collection[Exception]) -> None:
        """Another path's future can drive a rival to where no particle of the filter went."""
        for error in errors:
            if not isinstance(error, NUMERICAL_ERRORS):
                raise error
        if "errors" not in self._warned:
            self._warned += ("errors",)
            _warn(
                "a path is not joined to a past from which the model then raises an error. That is "
                "harmless if the values are far-fetched; drawing a state itself, in place of its "
                f"noise, avoids it. One was {describe_error(next(iter(errors)))}",
                DiagnosticWarning,
            )

    def _warn_of_cost(self, pair: Population, slots: Slots, steps: int) -> None:
        self._warned += ("cost",)
        for offers in itertools.islice(self._offers(), steps):
            pair.steer(offers, slots)
            pair.advance()
        _warn(
            f"{lasting_state(pair)} So each step back rescores the whole future, and smoothing is "
            "quadratic in the number of steps. Draw each state itself, in place of its noise or "
            "its increment; keep only the last items of a list or an array; fix a static draw, or "
            "use ParticleGibbs",
            PerformanceWarning,
        )
