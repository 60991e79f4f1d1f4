"""Backward simulation: paths that grow from their ends, a step at a time, by Metropolis moves.

A path that has reached a particle goes back to that particle's parent, or to a rival that is drawn
by weight, according to the density that each gives to the path's future (Bunch and Godsill, 2013;
Dau and Chopin, 2023). The model itself gives that density, by running on the future's draws.
"""

import contextlib
import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np

from ppl.engines import NUMERICAL_ERRORS, describe_error
from ppl.errors import DiagnosticWarning, PerformanceWarning, _warn
from ppl.filtering import Filter, lasting_state
from ppl.modeling import Choices, Offer, Offers, require_room
from ppl.numerics import Array, Ints, bits, exp_of_minus, kernel
from ppl.particles import Ancestry, Generation, Population, Slots, Step, Weights
from ppl.results import are_few
from ppl.smc._forward import not_repeatable
from ppl.storage import Codec, ReadContext, Saved, Section, Unsaved, read_steps, write_steps

_DESCRIBING = Offers(describes=True)
# States that differ up to the end are reported once that is half the series, within these bounds.
_SHORT_MEMORY, _LONG_MEMORY = 10, 100
_CHECKED_PATHS = 64
# The numbers of a step's draws.
_OFFSET, _SHUFFLE, _ACCEPTANCE = 1, 2, 3
_RUN = 4


def _read_future(section: Section, key: str, known: ReadContext) -> list[Offers]:
    future = read_steps(section, key, known["steps"], known["paths"], known["codec"])
    return [Offers(Offer(draws), describes=True) for draws in future]


def _write_future(future: list[Offers], codec: Codec) -> Any:
    return write_steps([offers.offers[0].choices for offers in future], codec)


def _read_narrowest(section: Section, key: str, known: ReadContext) -> tuple[float, int]:
    count, step = section.get(key, list)
    return float(count), int(step)


@dataclass
class BackwardPass:
    steps: Annotated[int, Saved(most=lambda known: known["figures"].steps + 1)]
    # The draws of each step, the last step first.
    future: Annotated[list[Offers], Saved(key="draws", read=_read_future, write=_write_future)]
    # The particle that each path has reached in the last filter that it saw, and the weights there.
    reached: Annotated[Ints, Saved("paths", most=lambda known: known["particles"] - 1)]
    weights: Weights
    # For each move, last first, the share of the paths that took the rival.
    acceptance: list[float]
    warned: set[str]
    longest_run: Annotated[int, Saved(most=10**8)] = 0
    # The least effective number of particles that the paths went through, and its step.
    narrowest: Annotated[
        tuple[float, int], Saved(read=_read_narrowest, write=lambda pair, _: pair)
    ] = (math.inf, 0)
    # Unless the filter ran to the model's end, the future ends where it stopped.
    is_whole: Annotated[bool, Unsaved.KEPT] = True

    def __post_init__(self) -> None:
        self._size, self._particles = len(self.reached), len(self.weights.logs)
        self._numbers = sum(offers.offers[0].choices.numbers for offers in self.future)

    @classmethod
    def begin(cls, size: int, last: Filter, key: int) -> Self:
        reached = _draw(size, last.weights, key, 0)
        return cls(0, [], reached, last.weights, [], set(), is_whole=last.is_over)

    def step_back(self, k: int, past: Filter, key: int) -> None:
        """From the filter after k + 1 steps to this one, after k."""
        ancestors = past.next_ancestors()
        parents = self.reached if ancestors is None else ancestors[self.reached]
        with contextlib.closing(past.population.take(parents)) as own:
            # In the slots that their children had, the parents draw the same numbers again.
            own.steer(_DESCRIBING, self.reached)
            step = own.advance(describes=True)
            self._require_repeated(k, past.weights if ancestors is None else None, step)
            self.weights = past.weights
            self._note(k, step.draws or Choices(self._size, {}))
            if not k:  # Before the first step, all particles are alike.
                return
            chosen = _draw(self._size, past.weights, key, k)
            with contextlib.closing(past.population.take(chosen)) as rivals:
                gains, unsettled, count = self._compare(own, step, rivals)
        self.longest_run = max(self.longest_run, k + count)
        is_long = count >= min(max(k, _SHORT_MEMORY), _LONG_MEMORY)
        if "cost" not in self.warned and len(unsettled) and is_long:
            path = unsettled[0]
            pair = past.population.take(np.array([parents[path], chosen[path]]))
            self._warn_of_cost(pair, np.array([path, path]), count // 2)
        self.reached = np.empty(self._size, np.intp)
        swaps = keep_or_swap(parents, chosen, gains, key, k, self.reached)
        self.acceptance.append(swaps / self._size)

    def ancestry(self) -> Ancestry:
        """Of the paths, once they have reached the start."""
        steps = list(itertools.islice(self._offers(), max(self.longest_run, self.steps)))
        generations = [Generation(k, self._size, None, offers=o) for k, o in enumerate(steps)]
        return Ancestry([*generations, Generation(len(steps), self._size, None)], len(steps))

    def warn_of_collapse(self) -> None:
        count, step = self.narrowest
        if are_few(count, min(self._size, self._particles)):
            _warn(
                f"at step {step}, the {self._size:,} paths go through the equivalent of "
                f"{count:.0f} of the particles, so summaries of that time cannot be trusted. Use "
                "more particles, or a proposal. For static parameters use ParticleGibbs or SMC2",
                DiagnosticWarning,
            )

    def _require_repeated(self, k: int, earlier: Weights | None, step: Step) -> None:
        """`earlier` are the weights that the step began with, unless those were equal."""
        some, logs = self.reached[:_CHECKED_PATHS], self.weights.logs
        start = earlier.logs[some] - earlier.log_total if earlier else -math.log(len(logs))
        gains = step.log_likelihood[:_CHECKED_PATHS] + step.log_correction[:_CHECKED_PATHS]
        if (abs(start + gains - logs[some]) > 1e-6 + 1e-9 * abs(gains)).any():
            raise not_repeatable(k)

    def _note(self, k: int, draws: Choices) -> None:
        self.future.append(Offers(Offer(draws), describes=True))
        self.steps += 1
        if draws.families:
            self._numbers += draws.numbers
            require_room(self._numbers, "paths")
            distinct = self._size**2 / np.square(np.bincount(self.reached)).sum().item()
            self.narrowest = min(self.narrowest, (distinct, k))

    def _offers(self) -> Iterator[Offers]:
        # A path that has changed its past may observe for longer than any particle did.
        rest = itertools.repeat(_DESCRIBING) if self.is_whole else ()
        return itertools.chain(reversed(self.future), rest)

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
            errors = (other := rivals.advance(forgives=True)).errors
            own_state, rivals_state = own.live, rivals.live
            is_settled = own_state.same_as(rivals_state)
            is_possible = own_state.signatures() == rivals_state.signatures()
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
        if "errors" not in self.warned:
            self.warned.add("errors")
            _warn(
                "a path is not joined to a past from which the model then raises an error. That is "
                "harmless if the values are far-fetched; drawing a state itself, in place of its "
                f"noise, avoids it. One was {describe_error(next(iter(errors)))}",
                DiagnosticWarning,
            )

    def _warn_of_cost(self, pair: Population, slots: Slots, steps: int) -> None:
        self.warned.add("cost")
        reason = lasting_state(pair, itertools.islice(self._offers(), steps), slots)
        _warn(
            f"{reason} So each step back rescores the whole future, and smoothing is "
            "quadratic in the number of steps. Draw each state itself, in place of its noise or "
            "its increment; keep only the last items of a list or an array; fix a static draw, or "
            "use ParticleGibbs",
            PerformanceWarning,
        )


def _draw(size: int, weights: Weights, key: int, number: int) -> Ints:
    chosen = np.empty(size, np.intp)
    _draw_by_weight(np.append(weights.normalised, np.zeros(_RUN)), key, number, chosen)
    return chosen


@kernel()
def _draw_by_weight(weights: Array, key: int, step: int, chosen: Ints) -> None:
    """Systematic draws in random order. Each follows the weights, and none needs a search."""
    size, last = len(chosen), len(weights) - _RUN - 1
    while weights[last] == 0:  # Rounding may put a point past the end, which goes to this one.
        last -= 1
    offset, spacing = bits.uniform_at(key, step, 0, _OFFSET), 1 / size
    at, before = 0, 0.0
    for i in range(size):
        point = (i + offset) * spacing
        while True:  # Over four at a time, which shortens the chain of sums.
            one, two = weights[at], weights[at] + weights[at + 1]
            three, four = two + weights[at + 2], two + (weights[at + 2] + weights[at + 3])
            if before + four >= point or at + _RUN > last:
                break
            at, before = at + _RUN, before + four
        within = (before + one < point) + (before + two < point) + (before + three < point)
        other = min(int(bits.uniform_at(key, step, i, _SHUFFLE) * (i + 1)), i)
        chosen[i] = chosen[other]
        chosen[other] = min(at + within, last)


@kernel()
def keep_or_swap(own: Ints, rivals: Ints, gains: Array, key: int, step: int, chosen: Ints) -> int:
    """Take each rival with probability `exp(gain)`, and count those that were taken."""
    swaps = 0
    for i in range(len(own)):
        is_taken = bits.uniform_at(key, step, i, _ACCEPTANCE) < exp_of_minus(max(-gains[i], 0.0))
        chosen[i] = own[i] + is_taken * (rivals[i] - own[i])
        swaps += is_taken
    return swaps
