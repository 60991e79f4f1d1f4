"""Runs loops backwards in bounded memory, by keeping a few states and computing the rest again."""

from ppl.checkpointing._loops import loop_gradient, reverse_states, reverse_task
from ppl.checkpointing._reversal import Reversal
from ppl.checkpointing._schedules import (
    KEEP_ALL,
    BinomialSchedule,
    PeriodicSchedule,
    Schedule,
    check_schedule,
    schedule_from,
    schedule_options,
)

__all__ = [
    "BinomialSchedule",
    "PeriodicSchedule",
    "loop_gradient",
    "reverse_states",
    "reverse_task",
]
# The other names are for the rest of `ppl`, and are left out of tab completion.
__dir__ = __all__.copy
