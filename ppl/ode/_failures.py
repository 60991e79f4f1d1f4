"""The failures of `solve_ode`. Each gives its particle weight zero, and samplers count them."""

import contextlib
import threading
from collections.abc import Iterator

from ppl.errors import ModelError


class SolverFailure(ModelError):
    def __str__(self) -> str:
        return f"solve_ode failed: {super().__str__()}"


class Tally:
    count = 0


class _Counting(threading.local):
    tally: Tally | None = None


_counting = _Counting()


@contextlib.contextmanager
def counting_failures() -> Iterator[Tally]:
    """Those of this thread, in place of whoever counted them before."""
    outer, _counting.tally = _counting.tally, (tally := Tally())
    try:
        yield tally
    finally:
        _counting.tally = outer


def count_failures(count: int) -> None:
    if _counting.tally is not None:
        _counting.tally.count += count
