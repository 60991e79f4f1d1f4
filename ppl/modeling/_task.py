"""A run of a model as a copyable task."""

import dataclasses
from collections.abc import Iterable
from types import FrameType
from typing import Any

from ppl.accumulators import VarInfo
from ppl.modeling._interpreter import interpret
from ppl.modeling._run import Run
from ppl.modeling._sites import refuse_unused
from ppl.numerics import key_from_seed
from ppl.tasks import Shared, TapedTask
from ppl.tasks._copier import SharedObjects
from ppl.tasks._lowering.scope import Options
from ppl.tasks._program import delegation_chain
from ppl.tasks._runtime import runtime_for

_BODY_OPTIONS = Options(on_discard=refuse_unused)


class ModelTask(TapedTask):
    """Made by `Model.task`. Each `consume` gives the log-likelihood increment of one step."""

    __slots__ = ()
    _attachment: Run

    def __init__(self, run: Run, shared: Iterable[Any]) -> None:
        super().__init__(interpret, Shared(run))
        self._attachment, self._shared = run, SharedObjects(shared)
        # A replay is checked against the run itself, which holds the sum of all that was produced.
        self._digest = None
        self._lower_body(_BODY_OPTIONS)

    @property
    def varinfo(self) -> VarInfo:
        """The most recent `VarInfo`. It includes the increment that was last consumed."""
        return self._attachment.varinfo()

    def reseed(self, seed: int | None) -> None:
        """Draw other numbers from here on. Until then, a copy draws the same as its original."""
        self._edit(_set_key, key_from_seed(seed))

    def track(self, kind: type) -> None:
        super().track(kind)
        self._lower_body(dataclasses.replace(_BODY_OPTIONS, tracks_bindings=True))

    def _lower_body(self, options: Options) -> None:
        run = self._attachment
        if frame := runtime_for(options).unstarted_frame(run.body):
            run.body = frame.program.generator(frame)

    def _frames(self) -> list[FrameType]:
        body = [g.gi_frame for g in reversed(delegation_chain(self._attachment.body)) if g.gi_frame]
        return super()._frames() + body


def _set_key(task: ModelTask, key: int) -> None:
    task._attachment.rng.key = key
