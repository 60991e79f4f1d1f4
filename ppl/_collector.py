"""Keeps Python's cyclic collector from taking a third of a run."""

import collections
import contextlib
import gc
import time
from collections.abc import Iterable, Iterator

# Python 3.12 freezes a few hundred objects of its own; many more are the program's doing.
_FROZEN_BY_PYTHON = 5000
_SECONDS_BETWEEN_COLLECTIONS = 0.25
_SHARE_OF_TIME = 0.03


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects and little garbage, such as one step of a population."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def making_what_lasts() -> Iterator[None]:
    """For imports. What they make goes straight to the oldest generation, unscanned."""
    with collector_paused():
        yield
        if gc.get_freeze_count() <= _FROZEN_BY_PYTHON:
            gc.freeze()
            gc.unfreeze()


def collecting_sparingly(steps: Iterable[object]) -> None:
    """Take all `steps`, and collect between them for at most a small share of the time."""
    if not gc.isenabled() or gc.get_freeze_count() > _FROZEN_BY_PYTHON:
        collections.deque(steps, maxlen=0)
        return
    is_frozen = False
    try:
        with collector_paused():
            due = time.monotonic() + _SECONDS_BETWEEN_COLLECTIONS
            for _ in steps:
                if (start := time.monotonic()) < due:
                    continue
                gc.collect(2 if is_frozen else 1)
                if not is_frozen:
                    # Or each collection would scan all of the libraries. Not in a short
                    # run: freezing resets the counts that trigger collections after it.
                    gc.freeze()
                    is_frozen = True
                spent = time.monotonic() - start
                due = start + max(spent / _SHARE_OF_TIME, _SECONDS_BETWEEN_COLLECTIONS)
    finally:
        if is_frozen:
            gc.unfreeze()
