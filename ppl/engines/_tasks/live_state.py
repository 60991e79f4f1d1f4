"""The `LiveState` of tasks."""

import functools
import itertools
import operator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import Link, links, reads_total
from ppl.modeling import (
    Position,
    Run,
    attributes_of,
    describe_location,
    label,
    position_of,
    suspended_line,
)
from ppl.numerics import Flags
from ppl.particles import Novelty, Slots
from ppl.tasks import differing_variables, same_state


class TaskLiveState(NamedTuple):
    runs: list[Run]
    is_running: Flags
    step: int
    # The described draws of each run before its last step.
    earlier_draws: list[Link]

    def same_as(self, other: Self, peers: Slots | None = None) -> Flags:
        others = other.runs if peers is None else [other.runs[slot] for slot in peers]
        pairs = zip(map(_live_state, self.runs), map(_live_state, others), strict=True)
        return np.array([same_state(*pair, when_unsure=False) for pair in pairs], np.bool_)

    def differences(self) -> list[str]:
        first, names = self.runs[0], set[str]()
        for run in self.runs[1:]:
            names.update(differing_variables(first.body, run.body))
            if not same_state(_live_state(first)[2], _live_state(run)[2], when_unsure=False):
                names.add(type(run.likelihood_plugin).__name__)
        return sorted(names)

    def signatures(self) -> NDArray[Any]:
        signatures = np.empty(len(self.runs), object)
        for slot, (run, start) in enumerate(zip(self.runs, self.earlier_draws, strict=True)):
            is_new = functools.partial(operator.is_not, start)
            newest = itertools.takewhile(is_new, links(run.draws))
            signatures[slot] = frozenset(link[1:3] for link in newest)
        return signatures

    def items_read(self) -> tuple[int, int] | None:
        counts = [run.items_read for run in itertools.compress(self.runs, self.is_running)]
        return (min(counts), max(counts)) if counts else None

    def novelty(self) -> Novelty:
        return Novelty(*np.array([(run.fresh, run.refused, run.log_drawn) for run in self.runs]).T)

    def positions(self, slots: Slots) -> list[Position | None]:
        runs = [self.runs[slot] for slot in slots.tolist()]
        return [None if run.body is None else position_of(run) for run in runs]

    def explain_zero(self, slots: Slots) -> str:
        causes = [cause for slot in slots.tolist() if (cause := self.runs[slot].impossible)]
        if not causes:
            return f"the likelihood is zero{self.describe_step(int(slots[0]))}"
        furthest = max(causes, key=lambda cause: cause.progress)
        return str(furthest.describe())

    def describe_step(self, slot: int) -> str:
        if (run := self.runs[slot]).body is None:
            return describe_location(self.step, None, "", 0)
        site = label(run.last_name, run.last_family)
        return describe_location(self.step - 1, site, *suspended_line(run))


def _live_state(run: Run) -> tuple[Any, ...]:
    plugin = run.likelihood_plugin
    scoring = None if plugin is None else attributes_of(plugin)
    if plugin is not None and scoring and not reads_total(plugin):
        scoring.pop("total", None)
    return run.body, run.reply, scoring
