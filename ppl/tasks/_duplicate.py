"""Runs a copy from start to finish, however deeply the state is nested."""

from collections.abc import Callable
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from ppl.errors import TaskError
from ppl.tasks._copier import Copier
from ppl.tasks._copy_errors import CopyError
from ppl.tasks._sharing import ATOMS

T = TypeVar("T")


class _DeepCopier(Copier):
    """Copies structures of any depth, by going on in a new greenlet before the stack is full."""

    _LEVELS_PER_GREENLET = 20

    def run(self, job: Callable[[Copier], Any]) -> Any:
        # Each greenlet is started from here, as it inherits the recursion depth of its starter.
        self._depth, self._main = 0, getcurrent()
        outcome = greenlet(job).switch(self)
        while isinstance(outcome, _CopyRequest):
            outcome = greenlet(super().copy, outcome.parent).switch(outcome.value)
        return outcome

    def copy(self, value: Any) -> Any:
        self._depth += 1
        deep = self._depth % self._LEVELS_PER_GREENLET == 0 and type(value) not in ATOMS
        twin = self._main.switch(_CopyRequest(getcurrent(), value)) if deep else super().copy(value)
        self._depth -= 1
        return twin


class _CopyRequest:
    def __init__(self, parent: greenlet, value: Any) -> None:
        self.parent, self.value = parent, value


def duplicate(job: Callable[[Copier], T], shared: dict[int, Any], inert: bool) -> T:
    """Run `job`, which copies things through the copier that it is given."""
    copier = Copier(shared, inert)
    try:
        twin = job(copier)
    except RecursionError:
        copier = _DeepCopier(shared, inert)
        twin = copier.run(job)
    copier.finish()
    return twin


def deep_copy(value: Any, what: str = "a value") -> Any:
    """A copy of `value` by the rules for a task's variables; `what` names it in an error."""
    if type(value) in ATOMS:
        return value
    try:
        return duplicate(lambda copier: copier.copy(value), {}, inert=False)
    except CopyError as error:
        raise TaskError(f"cannot copy {what}: {error}") from error.__cause__
