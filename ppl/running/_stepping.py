"""Steps that may be cut short: by Ctrl-C, by a stream that has run dry, or by compiled code.

That leaves a state in pieces. The sampler then goes back to a bookmark and forward again, which
gives the same state, since all its random numbers follow from its key.
"""

import abc
import sys
import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from ppl._collector import collecting_sparingly
from ppl.engines import BeyondCompiledCode, Engine
from ppl.errors import PPLError, _holding_warnings
from ppl.modeling import Fed, Waiting, reading
from ppl.ode import counting_failures
from ppl.running._autosave import Autosaver
from ppl.running._interrupts import interrupts_deferred
from ppl.running._state import SamplerState, bookmarked, close, restored

S = TypeVar("S", bound=SamplerState)
T = TypeVar("T")

# Bookmarks take at most the inverse of this as their share of the time.
_WORK_PER_BOOKMARK = 50


class Stepper(abc.ABC, Generic[S]):
    def __init__(self, fed: Fed | None, may_fall_back: bool) -> None:
        """`fed` is None if the model has no stream."""
        self._fed, self._may_fall_back = fed, may_fall_back
        self._state: S | None = None
        # The error that ended a step. Unlike Ctrl-C, it would only come again.
        self._failure: str | None = None
        # The position before the step that was cut short, if one was.
        self._cut_at: int | None = None
        # Whether it waits for its stream, and whether it looks for a step that compiled code fails.
        self._is_waiting = self._is_searching = False
        self._bookmark: S | None = None
        self._bookmark_due = 0.0

    @property
    def done(self) -> bool:
        """Whether the sampler has reached its end."""
        return self._state is not None and self._cut_at is None and self._is_done(self._state)

    @abc.abstractmethod
    def _begin(self, engine: Engine) -> S:
        """The state before the first step."""

    @abc.abstractmethod
    def _step(self, state: S, most_steps: int) -> int:
        """Change the state by one step, or more if that is quicker. Gives how many to count."""

    @abc.abstractmethod
    def _is_done(self, state: S) -> bool: ...

    @abc.abstractmethod
    def _new_engine(self) -> Engine: ...

    def _would_wait(self, state: S) -> bool:
        """Whether the next step is known to need an item that has yet to be fed."""
        return False

    def _advance(
        self, count_steps: Callable[[int], object] = int, autosaver: Autosaver | None = None
    ) -> None:
        """Until it is done, or waits for its stream."""

        def steps() -> Iterator[None]:
            while not self.done and not self._is_waiting:
                count_steps(self._go(most_steps=sys.maxsize))
                check_interrupts()
                if autosaver and autosaver.is_due and not self.done:
                    autosaver.save()
                yield None

        with interrupts_deferred() as check_interrupts:
            collecting_sparingly(steps())

    def _go(self, most_steps: int) -> int:
        """`_step`, with a way back. A wait for the stream sets `_is_waiting`, and gives 0."""
        state, most_steps = self._intact(), 1 if self._is_searching else most_steps
        with reading(self._fed):
            self._is_waiting = self._would_wait(state)
            if self._is_waiting:
                return 0
            if (began := time.monotonic()) >= self._bookmark_due or self._bookmark is None:
                self._bookmark = bookmarked(state)
                self._bookmark_due = began + _WORK_PER_BOOKMARK * (time.monotonic() - began)
            try:
                self._cut_at = state.position
                count, self._cut_at = self._take_step(state, most_steps), None
                return count
            except BaseException as error:
                close(state)
                if isinstance(error, Waiting):
                    self._is_waiting = True
                    return 0
                if not (isinstance(error, BeyondCompiledCode) and self._may_fall_back):
                    if isinstance(error, Exception):
                        self._failure = f"{type(error).__name__}: {error}"
                    raise
                beyond = error
            # The engines round differently, so the change must come at the very step that failed,
            # however many were taken together.
            if most_steps == 1:
                self._bookmark, self._state = None, self._on_fallback(self._intact(), beyond)
            self._is_searching = most_steps > 1
        return self._go(most_steps)

    def _take_step(self, state: S, most_steps: int) -> int:
        with counting_failures() as failures:
            count = self._step(state, most_steps)
        state.failures += failures.count
        state.position += max(count, 1)
        return count

    def _on_either_engine(self, action: Callable[[S], T]) -> T:
        """For work between steps, which may start the particles but leaves them as they are."""
        state = self._intact()
        with reading(self._fed):
            try:
                return action(state)
            except BeyondCompiledCode as error:
                state = self._on_fallback(state, error)
            if not state.position:  # The first step would come to the same.
                self._bookmark, self._state = None, state
            return action(state)

    def _on_fallback(self, state: S, error: BeyondCompiledCode) -> S:
        return restored(bookmarked(state), self._fallback(state.engine, error))

    def _fallback(self, engine: Engine, error: BeyondCompiledCode) -> Engine:
        if engine.fallback is None or not self._may_fall_back:
            raise error
        engine.fallback.warn_if_large(str(error))
        if self._fed:  # A stream may go on for ever.
            engine.setup.warn_of_tasks(str(error))
        return engine.fallback

    def _intact(self) -> S:
        """A sampler that has not begun does so now."""
        if (state := self._mended()) is None:
            with reading(self._fed):
                engine = self._new_engine()
                try:
                    state = self._begin(engine)
                except BeyondCompiledCode as error:
                    state = self._begin(self._fallback(engine, error))
            self._state = state
        return state

    def _mended(self) -> S | None:
        """None if it has not begun."""
        if self._failure is not None:
            raise PPLError(f"this sampler was stopped in the middle of a step, by {self._failure}")
        if self._cut_at is not None:
            assert self._bookmark is not None
            with reading(self._fed), _holding_warnings():  # They have been given.
                state = restored(self._bookmark, self._bookmark.engine)
                while state.position < self._cut_at:
                    self._take_step(state, self._cut_at - state.position)
            self._state, self._cut_at = state, None
        return self._state
