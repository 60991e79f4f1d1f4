"""Python's side of a call whose arguments depend on the draws: it gives the Jacobian too."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ppl.compiler import _arena as arena
from ppl.compiler._forms import site_forms
from ppl.compiler._gradients import boxes
from ppl.compiler._gradients.jacobians import Jacobian, agrees, jacobian
from ppl.compiler._heap import tags
from ppl.compiler._heap.host import Answers, Call, HeapPlan, Host
from ppl.compiler._heap.objects import Beyond
from ppl.compiler._heap.reading import Memory, Reader
from ppl.compiler._standins import values
from ppl.distributions import has_grad_params
from ppl.numerics import Array, Ints

_WITH_PANDAS = (
    "With pandas that is hundreds of times as slow; call `.to_numpy()` on a Series before it "
    "meets a draw"
)


class _Caller(threading.local):
    table: Ints
    wants_slopes = False
    # The calls that have taken differences, each with what to tell the user.
    differenced: dict[Call, str]


class DifferencingHost(Host):
    """A thread sets the fields of `caller` before it runs a kernel."""

    def __init__(self, plan: HeapPlan, known: Sequence[Any]) -> None:
        super().__init__(plan, known)
        self.caller, self._is_varied = _Caller(), False
        # Whether the hand-coded gradient of a call has passed its check.
        self._is_trusted: dict[Call, bool] = {}
        # The first operator on a Series in each line.
        self._on_pandas = {
            call.location: call.description
            for call in reversed(plan.calls.values())
            if "` on " in call.description and "Series" in call.description
        }

    def recall(self, serial: int, make: Callable[[], Any]) -> Any:
        """A part of an object that was kept would pass for a constant."""
        return make() if self._is_varied else super().recall(serial, make)

    def answer(self, memory: Memory, call: Call, message: int, answers: Answers) -> int:
        cells, table = memory.array, self.caller.table
        inputs = _cells_within(memory, message)
        if not len(inputs := inputs[cells[inputs] & ~boxes.PLACE == boxes.MARK]):
            return super().answer(memory, call, message, answers)
        if call.is_question:
            raise Beyond("is given a frame or a mask that depends on the draws; pass those as data")
        bits, own = cells[inputs], _Request(self, memory, call, message, inputs)
        with self._lock:
            try:
                self._is_varied, self.is_nudged = True, True
                boxed, self.is_nudged = own.scoring(), False
                cells[inputs], memory.ints[arena.KEY] = table[bits & boxes.PLACE], 0
                tag, self.is_nudged = super().answer(memory, call, message, answers), True
                if self.caller.wants_slopes and (found := self._jacobian(own, tag, boxed, bits)):
                    tag = tag if _record(table, cells, bits, own.outputs, found) else arena.UNSET
            finally:
                self._is_varied = self.is_nudged = False
        cells[inputs] = bits
        return tag

    @np.errstate(all="ignore")
    def _jacobian(self, own: "_Request", tag: int, boxed: Any, bits: Ints) -> Jacobian | None:
        """A hand-coded one serves if it passes a check."""
        call, x = own.call, own.floats[own.inputs]
        with own.nudging(tag):
            own.require_no_hidden_number(x)
            if not len(own.outputs):
                return None
            own.floats[own.inputs] = x
            middle, real = own.middle, boxed and own.scoring()
            given = _by_hand(boxed, real, bits) if real else None
            if given is not None and call not in self._is_trusted:
                signs = np.cos(bits & boxes.PLACE)  # One box may be in several cells.
                if (verdict := agrees(own.results, x, middle[0], given, signs)) is not None:
                    self._is_trusted[call] = verdict
            if given is not None and self._is_trusted.get(call, True):
                return Jacobian(np.zeros(len(x), np.int64), np.arange(len(x)), given)
            arguments = np.split(np.arange(len(x)), 1 + np.flatnonzero(np.diff(own.inputs) != 1))
            terms = own.terms(x) if real else middle
            if terms.size > 1 and real and np.isclose(np.nansum(terms), middle[0], 1e-12):
                found = jacobian(own.terms, x, terms, arguments)
                found = found._replace(outputs=0 * found.outputs)
            else:
                found = jacobian(own.results, x, middle, arguments)
        cause = "has a gradient that does not match its log_prob"
        on_pandas = self._on_pandas.get(call.location)
        cure = "write it with arithmetic and the built-in distributions"
        self.caller.differenced[call] = (
            f"{call.description or on_pandas or 'a call'} "
            f"{'runs in Python' if given is None else cause}, so the gradient takes finite "
            f"differences of it: {own.count:,} more calls each time. "
            + (_WITH_PANDAS if on_pandas else f"If that is slow, {cure}")
        )
        return found


class _Request:
    """One call, as a function of the floats in its `inputs` cells."""

    def __init__(
        self, host: DifferencingHost, memory: Memory, call: Call, message: int, inputs: Ints
    ) -> None:
        self._host, self._memory, self._message = host, memory, message
        self.call, self.inputs, self.floats = call, inputs, memory.array.view(np.float64)
        self._start, self.count = memory.ints[arena.TOP], 0

    def scoring(self) -> tuple[Any, Any] | None:
        """The distribution and the value, if the call is for a density.

        A box is a NaN that keeps its bits, so those that are read with boxes show where each went.
        """
        function, *bound = self._host._parts[self.call]
        if not any(function is own for own in site_forms.DENSITIES):
            return None
        with contextlib.suppress(Exception):  # A library may refuse NaN.
            sent = iter(Reader(self._memory, self._host).slots(self._message))
            dist, value = (next(sent) if part is self.call else part for part in bound)
            return dist, value
        return None

    @contextlib.contextmanager
    def nudging(self, tag: int) -> Iterator[None]:
        """After the call itself, whose result is then put back."""
        self._tag, self._end = tag, self._memory.ints[arena.TOP]
        self.outputs, self._opaque = self._cells_of_result()
        kept = np.r_[arena.TOP, arena.RESULT, self._start : self._end]
        result, self.middle = self._memory.array[kept], self.floats[self.outputs]
        try:
            yield
        finally:
            self._memory.array[kept] = result

    def results(self, x: Array) -> Array:
        return self.floats[self.outputs] if self._is_alike_at(x) else self.middle * np.nan

    def terms(self, x: Array) -> Array:
        """Those that a density is the sum of. Each may depend on few of the inputs."""
        self.floats[self.inputs], self.count = x, self.count + 1
        with contextlib.suppress(Exception):
            dist, value = self.scoring()  # type: ignore[misc]
            return np.ravel(dist._log_prob_terms(value)).astype(float)
        return np.array([np.nan])

    def require_no_hidden_number(self, x: Array) -> None:
        """A label changes on one side at most, whereas a number as text changes on both."""
        before, step = self._memory.array[self._opaque], 1e-9 * (1e-3 + np.abs(x))
        if len(before) and all(
            self._is_alike_at(x + own) and (self._memory.array[self._opaque] != before).any()
            for own in (step, -step)
        ):
            raise Beyond("turns a draw into text or an object, which hides it from the gradient")

    def _is_alike_at(self, x: Array) -> bool:
        memory, self.count = self._memory, self.count + 1
        self.floats[self.inputs], memory.ints[arena.TOP] = x, self._start
        tag = Host.answer(self._host, memory, self.call, self._message, {})
        return bool(tag == self._tag and memory.ints[arena.TOP] == self._end)

    def _cells_of_result(self) -> tuple[Ints, Ints]:
        """Those of its new floats, and of what Python keeps for it."""
        cells, found, opaque, seen = self._memory.ints, list[int](), list[int](), set[int]()
        pending = [(self._tag, arena.RESULT)]
        for number, cell in pending:
            meaning, handle = self._host.table.meanings.get(number), cells[cell]
            if isinstance(meaning, tags.NumberTag):
                found += [cell] * (values.widest(meaning.types) is float)
            elif isinstance(meaning, tags.OpaqueTag):
                opaque.append(cell)
            elif number & 1 and handle >= self._start and handle not in seen:
                seen.add(handle)
                if not isinstance(meaning, tags.ArrayTag):
                    slots = range(handle + arena.HEADER, handle + cells[handle + 1], 2)
                    pending += [(cells[slot], slot + 1) for slot in slots]
                elif meaning.kind is float:
                    raw = cells[handle + arena.HEADER + 1]
                    found += range(raw + arena.HEADER, raw + cells[raw + 1])
        return np.array(found, np.int64), np.array(opaque, np.int64)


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
        return totals if is_covered.all() and np.isfinite(totals).all() else None
    return None


def _bits_of(value: Any) -> Ints:
    with contextlib.suppress(TypeError, ValueError):
        return np.asarray(value, float).ravel().view(np.int64)
    return np.empty(0, np.int64)


def _record(table: Ints, cells: Ints, bits: Ints, outputs: Ints, found: Jacobian) -> bool:
    """Put the outputs in boxes, and the Jacobian after them. False if there is no room."""
    first = int(table[boxes.USED])
    places, at = first + 2 * np.arange(len(outputs)), first + 2 * len(outputs)
    table[boxes.USED] = end = at + 1 + 3 * len(found.slopes)
    if end > table[boxes.ROOM]:
        return False
    table[places], table[places + 1], table[boxes.JACOBIAN] = cells[outputs], 0, at
    columns = places[found.outputs], bits[found.inputs] & boxes.PLACE, found.slopes.view(np.int64)
    table[at], table[at + 1 : end] = len(found.slopes), np.column_stack(columns).ravel()
    cells[outputs] = boxes.MARK | places
    return True
