"""Runs loops backwards in bounded memory, by keeping a few states and computing the rest again."""

from ppl.checkpointing._loops import loop_gradient, reverse_states, reverse_task
from ppl.checkpointing._schedules import BinomialSchedule, PeriodicSchedule

__all__ = [
    "BinomialSchedule",
    "PeriodicSchedule",
    "loop_gradient",
    "reverse_states",
    "reverse_task",
]
