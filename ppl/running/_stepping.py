"""Steps that may be cut short, by Ctrl-C or by a stream that has run dry.

That leaves a sampler in pieces. It then goes back to a bookmark and forward again, which gives the
same state, since all its random numbers follow from its key.
"""

import abc
import sys
import time
from collections.abc import Callable, Iterator
from typing import Self

from ppl.engines._collector import collecting_sparingly
from ppl.errors import PPLError
from ppl.modeling._stream import Fed, Waiting, reading
from ppl.running._autosave import Autosaver
from ppl.running._interrupts import interrupts_deferred

# Bookmarks take at most the inverse of this as their share of the time.
_WORK_PER_BOOKMARK = 50


class Stepper(abc.ABC):
    def __init__(self, fed: Fed | None) -> None:
        """`fed` is None if the model has no stream."""
        self._fed = fed
        # The error that ended a step. Unlike Ctrl-C, it would only come again.
        self._failure: str | None = None
        self._has_begun = self._is_cut = self._is_waiting = False
        # The steps so far; a way back to an earlier one; and when to make a new one.
        self._position = 0
        self._bookmark: Callable[[], Stepper] | None = None
        self._bookmark_due = 0.0

    @property
    def done(self) -> bool:
        """Whether the sampler has reached its end."""
        return self._has_begun and not self._is_cut and self._is_done

    @property
    @abc.abstractmethod
    def _is_done(self) -> bool: ...

    @abc.abstractmethod
    def _start(self) -> None:
        """Set up all that the first step needs."""

    @abc.abstractmethod
    def _step(self, most_steps: int) -> int:
        """Take one step, or more if that is quicker; gives the number to show as progress."""

    @abc.abstractmethod
    def _copy(self) -> Self: ...

    def _close(self) -> None:  # noqa: B027
        """Unwind the particles that are suspended between steps, if there are any."""

    def _way_back(self) -> Callable[[], Self]:
        """It makes a twin of the sampler as it is now."""
        return self._copy()._copy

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
        self._require_intact()
        with reading(self._fed):
            if (began := time.monotonic()) >= self._bookmark_due or self._bookmark is None:
                self._bookmark = self._way_back()
                self._bookmark_due = began + _WORK_PER_BOOKMARK * (time.monotonic() - began)
            try:
                self._is_cut = True
                count = self._step(most_steps)
                self._position, self._is_cut = self._position + max(count, 1), False
            except BaseException as error:
                self._is_waiting = isinstance(error, Waiting)
                if self._is_waiting and not self._is_cut:  # It saw that coming.
                    return 0
                if isinstance(error, Exception):
                    self._failure = f"{type(error).__name__}: {error}"
                if self._is_cut:
                    self._close()
                if not self._is_waiting:
                    raise
                return 0
        return count

    def _require_intact(self, may_wait: bool = False) -> None:
        """Unless it `may_wait`, a sampler that has not begun does so now."""
        if self._failure is not None:
            raise PPLError(f"this sampler was stopped in the middle of a step, by {self._failure}")
        if self._is_cut:
            self._recover()
        elif not (self._has_begun or may_wait):
            with reading(self._fed):
                self._start()
            self._has_begun = True

    def _recover(self) -> None:
        assert self._bookmark is not None
        with reading(self._fed):
            twin = self._bookmark()
            twin._is_cut = False
            while twin._position < self._position:
                twin._position += max(twin._step(self._position - twin._position), 1)
        twin._is_waiting = self._is_waiting
        vars(self).update(vars(twin))

    def _shallow_copy(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _bookmark=None)
        return twin
