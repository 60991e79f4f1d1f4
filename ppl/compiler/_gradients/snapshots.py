"""Python's side of a loop under a schedule: it keeps and restores the loop's state."""

from collections.abc import Sequence

from ppl.checkpointing import Reversal, Schedule
from ppl.compiler._gradients import controls
from ppl.numerics import Array


class Snapshots:
    """For one run of the loop. `parts` are the arrays of its state."""

    def __init__(self, schedule: Schedule, parts: Sequence[Array]) -> None:
        self._parts = parts
        # A `Reversal` is taken through each pop ahead of the kernel, and leaves a list of work:
        # None to advance, or else whether to fill a snapshot or to restore it, and that snapshot.
        self._work: list[tuple[bool, list[Array]] | None] = []
        self._reversal = Reversal[list[Array] | None](schedule, self._duplicate)

    def offer(self) -> None:
        self._reversal.offer(None)
        self._catch_up()

    def next_move(self) -> int:
        """The state is then as that move needs it."""
        if not self._work:
            if not self._reversal.remaining:
                return controls.FINISH
            if (last := self._reversal.pop(lambda *_: self._work.append(None))) is not None:
                self._work.append((False, last))
            self._work.append((False, []))
        return self._catch_up()

    def _duplicate(self, state: list[Array] | None) -> list[Array] | None:
        """None stands for the state in the kernel's own memory."""
        snapshot = [] if state is None else state
        self._work.append((state is None, snapshot))
        return snapshot if state is None else None

    def _catch_up(self) -> int:
        while self._work:
            if (job := self._work.pop(0)) is None:
                return controls.ADVANCE
            is_kept, snapshot = job
            if is_kept:
                snapshot += [part.copy() for part in self._parts]
            else:
                for part, kept in zip(self._parts, snapshot, strict=False):
                    part[:] = kept
        return controls.REVERSE
