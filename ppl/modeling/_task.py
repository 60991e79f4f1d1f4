"""A run of a model as a copyable task."""

from collections.abc import Iterable
from types import FrameType
from typing import Any

from ppl.accumulators import VarInfo
from ppl.modeling._given import Given, Retraced
from ppl.modeling._interpreter import interpret
from ppl.modeling._offers import Offers
from ppl.modeling._run import Run
from ppl.numerics import key_from_seed
from ppl.tasks import NO_STACK, SharedObjects, TapedTask, delegation_chain


class ModelTask(TapedTask):
    """Made by `Model.task`. Each `consume` gives the log-likelihood increment of one step."""

    __slots__ = ()
    _attachment: Run

    def __init__(self, run: Run, shared: Iterable[Any]) -> None:
        super().__init__(interpret)
        self._stack, self._driver = NO_STACK, interpret
        self._attachment, self._shared = run, SharedObjects(shared)
        # A replay is checked against the run itself, which holds the sum of all that was produced.
        self._digest = None

    @property
    def varinfo(self) -> VarInfo:
        """The most recent `VarInfo`. It includes the increment that was last consumed."""
        return self._attachment.varinfo()

    def reseed(self, seed: int | None) -> None:
        """Draw other numbers from here on. Until then, a copy draws the same as its original."""
        run = self._attachment
        self._move(run.common.purpose.key(key_from_seed(seed)), run.rng.slot)

    def close(self) -> None:
        """Unwind the model now: its `finally` blocks run, and the task is done."""
        context, run = self._context, self._attachment
        super().close()
        body, run.body, run.unstarted = run.body, None, None
        if body is not None:
            context.run(body.close)  # Only there can `np.errstate` undo its setting.

    def __del__(self) -> None:
        if self._context and self._worker is None and self._own_settings():
            self.close()
        TapedTask.__del__(self)

    def _move(self, key: int, slot: int) -> None:
        """Draw the numbers of this key and slot from here on."""
        self._edit(_set_stream, (key, slot))

    def _give(self, given: Given | Retraced | None) -> None:
        self._edit(_set_given, given)

    def _offer(self, offers: Offers | None) -> None:
        self._edit(_set_offers, offers)

    def _require(self, given: Given) -> None:
        """Like `_give`, and a value that no site takes is an error."""
        self._give(given)
        self._attachment.common.note(given.claims(), used=False)

    def _frames(self) -> list[FrameType]:
        body = [g.gi_frame for g in reversed(delegation_chain(self._attachment.body)) if g.gi_frame]
        return super()._frames() + body


def _set_stream(task: ModelTask, stream: tuple[int, int]) -> None:
    rng = task._attachment.rng
    rng.key, rng.slot = stream


def _set_given(task: ModelTask, given: Given | Retraced | None) -> None:
    task._attachment.give(given)


def _set_offers(task: ModelTask, offers: Offers | None) -> None:
    task._attachment.offers = offers
