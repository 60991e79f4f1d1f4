"""Python's side of a call whose arguments depend on the draws: it gives the Jacobian too."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ppl.compiler import _arena as arena
from ppl.compiler._forms import site_forms
from ppl.compiler._gradients import boxes
from ppl.compiler._heap import tags
from ppl.compiler._heap.host import Answers, Call, HeapPlan, Host
from ppl.compiler._heap.objects import Beyond
from ppl.compiler._heap.reading import Memory, Reader
from ppl.compiler._standins import values
from ppl.distributions import has_grad_params
from ppl.numerics import Array, Ints

# A step is this share of its argument. Below `_SMALL`, it must change a result by the third figure.
_STEP, _SMALL, _LEAST_CHANGE = 6e-6, 0.1, 1e-7
# The relative error that a result may have.
_NOISE = 1e-10
MOST_SLOPES = 25_000_000


class _Caller(threading.local):
    table: Ints
    wants_slopes = False
    # The calls that have taken differences, each with what to tell the user.
    differenced: dict[Call, str]


class DifferencingHost(Host):
    """A thread sets the fields of `caller` before it runs a kernel."""

    def __init__(self, plan: HeapPlan, known: Sequence[Any]) -> None:
        super().__init__(plan, known)
        self.caller = _Caller()
        # Whether the hand-coded gradient of a call has passed its check.
        self._is_trusted: dict[Call, bool] = {}

    def recall(self, serial: int, make: Callable[[], Any]) -> Any:
        return make() if self.is_nudged else super().recall(serial, make)

    def answer(self, memory: Memory, call: Call, message: int, answers: Answers) -> int:
        cells, table = memory.array, self.caller.table
        inputs = _cells_within(memory, message)
        if not len(inputs := inputs[cells[inputs] & ~boxes.PLACE == boxes.MARK]):
            return super().answer(memory, call, message, answers)
        if call.is_question:
            raise Beyond("is given a frame or a mask that depends on the draws; pass those as data")
        bits, start = cells[inputs], memory.ints[arena.TOP]
        with self._lock:
            boxed = self._scoring(memory, call, message)
            cells[inputs], memory.ints[arena.KEY] = table[bits & boxes.PLACE], 0
            tag = super().answer(memory, call, message, answers)
            if self.caller.wants_slopes and len(outputs := self._floats_in(memory, tag, start)):
                real = boxed and self._scoring(memory, call, message)
                slopes = _by_hand(boxed, real, bits) if boxed and real else None
                if slopes is None or self._is_trusted.get(call) is not True:
                    with self._nudging(memory, call, message, start, tag, inputs, outputs) as at:
                        slopes = self._slopes(
                            call, at, cells[inputs].view(np.float64), bits, slopes
                        )
                tag = tag if _record(table, cells, bits, outputs, slopes) else arena.UNSET
        cells[inputs] = bits
        return tag

    def _scoring(self, memory: Memory, call: Call, message: int) -> tuple[Any, Any] | None:
        """The distribution and the value, if the call is for a density.

        A box is a NaN that keeps its bits, so those that are read with boxes show where each went.
        """
        function, *bound = self._parts[call]
        if not any(function is own for own in site_forms.DENSITIES):
            return None
        self.is_nudged = True  # So that nothing that is made from NaN is kept.
        try:
            sent = iter(Reader(memory, self).slots(message))
            dist, value = (next(sent) if part is call else part for part in bound)
        except Exception:  # A library has refused NaN.
            return None
        finally:
            self.is_nudged = False
        return dist, value

    @contextlib.contextmanager
    def _nudging(
        self, memory: Memory, call: Call, message: int, start: int, tag: int, *cells: Ints
    ) -> Iterator[Callable[[Array], Array]]:
        """Gives the call as a function from its inputs' cells to its outputs'; NaN if it fails."""
        (inputs, outputs) = cells
        floats = memory.array.view(np.float64)
        end = memory.ints[arena.TOP]
        if len(inputs) * len(outputs) > MOST_SLOPES:
            raise Beyond(
                f"has {len(outputs):,} results in {len(inputs):,} numbers, whose finite "
                f"differences are over the limit of {MOST_SLOPES:,}; write it with what compiles"
            )
        kept = np.r_[arena.TOP, arena.RESULT, start:end]
        result, self.is_nudged = memory.array[kept], True

        def at(x: Array) -> Array:
            floats[inputs], memory.ints[arena.TOP] = x, start
            is_alike = Host.answer(self, memory, call, message, {}) == tag
            return floats[outputs] * (1.0 if is_alike and memory.ints[arena.TOP] == end else np.nan)

        try:
            with np.errstate(all="ignore"):
                yield at
        finally:
            memory.array[kept], self.is_nudged = result, False

    def _slopes(
        self, call: Call, at: Callable[[Array], Array], x: Array, bits: Ints, given: Array | None
    ) -> Array:
        """A row for each output. Those that are `given` by hand serve if they pass a check."""
        middle = at(x)
        if given is not None and call not in self._is_trusted:
            # One box may be in several cells.
            steps = _STEP * np.where(x == 0, _SMALL, np.abs(x)) * np.cos(bits & boxes.PLACE)
            (change,), terms = _change(at, x, steps), given[0] * steps
            size = np.abs(terms).sum() + abs(change)
            if size > _NOISE * abs(middle[0]):  # Or else it is checked again at the next point.
                self._is_trusted[call] = bool(abs(change - terms.sum()) < 1e-3 * size)
        if given is not None and self._is_trusted.get(call, True):
            return given
        cause = (
            "has a gradient that does not match its log_prob"
            if given is not None
            else "runs in Python"
        )
        self.caller.differenced[call] = (
            f"{call.description or 'a call'} {cause}, so the gradient takes finite differences of "
            f"it: {2 * len(x) + 1:,} more calls each time"
        )
        return np.stack([_slope(at, x, k, middle) for k in range(len(x))], axis=1)

    def _floats_in(self, memory: Memory, tag: int, start: int) -> Ints:
        """The cells of the result's new floats."""
        cells, found, seen = memory.ints, list[int](), set[int]()
        pending = [(tag, arena.RESULT)]
        for number, cell in pending:
            meaning, handle = self.table.meanings.get(number), cells[cell]
            if isinstance(meaning, tags.NumberTag):
                found += [cell] * (values.widest(meaning.types) is float)
            elif number & 1 and handle >= start and handle not in seen:
                seen.add(handle)
                if not isinstance(meaning, tags.ArrayTag):
                    slots = range(handle + arena.HEADER, handle + cells[handle + 1], 2)
                    pending += [(cells[slot], slot + 1) for slot in slots]
                elif meaning.kind is float:
                    raw = cells[handle + arena.HEADER + 1]
                    found += range(raw + arena.HEADER, raw + cells[raw + 1])
        return np.array(found, np.int64)


def _slope(at: Callable[[Array], Array], x: Array, k: int, middle: Array) -> Array:
    """A small number may be a rate, which needs a small step, or only happen to lie near 0."""
    unit, step, wide_step = np.arange(len(x)) == k, _STEP * abs(x[k]), _STEP * _SMALL
    if not step:
        return _change(at, x, wide_step * unit, middle) / wide_step
    change = _change(at, x, step * unit, middle)
    is_clear = np.abs(change) > _LEAST_CHANGE * np.abs(middle)
    if step < wide_step and not is_clear.all():
        wide = _change(at, x, wide_step * unit, middle) * (step / wide_step)
        change = np.where(
            ~is_clear & (np.abs(wide - change) <= _NOISE * np.abs(middle)), wide, change
        )
    return np.asarray(change / step)


def _change(at: Callable[[Array], Array], x: Array, step: Array, middle: Any = np.nan) -> Array:
    """Over one step: by a central difference, or a one-sided one at the edge of the domain."""
    above, below = at(x + step), at(x - step)
    one_sided = np.where(np.isfinite(above), above - middle, middle - below)
    return np.where(np.isfinite(above - below), (above - below) / 2, one_sided)


def _cells_within(memory: Memory, message: int) -> Ints:
    """Those that hold no handle, in all that the message reaches."""
    cells, pending, seen = memory.ints, [message], {0, message}
    found, runs = list[int](), list[Ints]()
    for handle in pending:
        first, end = handle + arena.HEADER, handle + cells[handle + 1]
        if cells[handle] & arena.RAW:
            runs.append(np.arange(first, end))
            continue
        for slot in range(first, end, 2):
            if not cells[slot] & 1:
                found.append(slot + 1)
            elif (inner := cells[slot + 1]) not in seen:
                seen.add(inner)
                pending.append(inner)
    return np.concatenate([np.array(found, np.int64), *runs])


def _by_hand(boxed: tuple[Any, Any], real: tuple[Any, Any], bits: Ints) -> Array | None:
    """From `grad_params` and `grad_log_prob`, if those account for all the boxes."""
    if not has_grad_params(type(real[0])):
        return None
    (dist, value), pairs = real, []
    with contextlib.suppress(NotImplementedError, AttributeError, TypeError, ValueError):
        if np.isin(_bits_of(boxed[1]), bits).any():
            pairs.append((boxed[1], dist.grad_log_prob(value)))
        given = boxed[0]._arguments()
        if any(np.isin(_bits_of(own), bits).any() for own in given):
            pairs += zip(given, dist.grad_params(value), strict=True)
        totals, is_covered = np.zeros(len(bits)), np.zeros(len(bits), np.bool_)
        distinct, firsts = np.unique(bits, return_index=True)
        for argument, slope in pairs:
            if (is_box := np.isin(own := _bits_of(argument), bits)).any():
                terms = np.reshape(np.asarray(slope, float), own.shape)[is_box]
                np.add.at(totals, firsts[np.searchsorted(distinct, own[is_box])], terms)
                is_covered |= np.isin(bits, own)
        return totals[None] if is_covered.all() and np.isfinite(totals).all() else None
    return None


def _bits_of(value: Any) -> Ints:
    with contextlib.suppress(TypeError, ValueError):
        return np.asarray(value, float).ravel().view(np.int64)
    return np.empty(0, np.int64)


def _record(table: Ints, cells: Ints, bits: Ints, outputs: Ints, slopes: Array) -> bool:
    """Put the outputs in boxes, and the Jacobian after them. False if there is no room."""
    first = int(table[boxes.USED])
    places, at = first + 2 * np.arange(len(outputs)), first + 2 * len(outputs)
    jacobian = np.r_[len(bits), len(outputs), bits & boxes.PLACE, places]
    table[boxes.USED] = end = at + len(jacobian) + slopes.size
    if end > table[boxes.ROOM]:
        return False
    table[places], table[places + 1], table[boxes.JACOBIAN] = cells[outputs], 0, at
    table[at:end] = np.concatenate([jacobian, slopes.ravel().view(np.int64)])
    cells[outputs] = boxes.MARK | places
    return True
