"""The threads that run kernels, which release the GIL."""

import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ppl._checks import MOST_THREADS

T = TypeVar("T")


class _Allotment(threading.local):
    """Of a thread that runs one of several jobs side by side."""

    # Its share of them all.
    threads: int | None = None
    # Set when the user has pressed Ctrl-C, which only the main thread sees.
    stop: threading.Event | None = None

    def check(self) -> None:
        if self.stop is not None and self.stop.is_set():
            raise concurrent.futures.CancelledError


allotment = _Allotment()


def submit(
    function: Callable[..., T], *arguments: Any, or_here: bool = True
) -> concurrent.futures.Future[T]:
    try:
        return _pool_of(os.getpid()).submit(function, *arguments)
    except RuntimeError:
        if threading.main_thread().is_alive():
            raise
    # Pools take no work once the main thread has ended, though other threads may go on.
    future = concurrent.futures.Future[T]()
    if or_here:
        future.set_result(function(*arguments))
    return future


@functools.cache
def _pool_of(process: int) -> concurrent.futures.ThreadPoolExecutor:
    """One for each process: a forked child has none of its parent's threads."""
    return concurrent.futures.ThreadPoolExecutor(MOST_THREADS, "ppl")


def run_as_team(function: Callable[..., T], team: int, *arguments: Any) -> list[T]:
    """`function(member, team, *arguments)` for each member at once. The caller is member 0."""
    if team == 1:
        return [function(0, 1, *arguments)]
    futures = [submit(function, member, team, *arguments) for member in range(1, team)]
    try:
        return [function(0, team, *arguments), *(future.result() for future in futures)]
    except BaseException:
        concurrent.futures.wait(futures)  # They write to memory that the caller may use again.
        raise


def share(member: int, team: int, size: int, block: int) -> tuple[int, int]:
    """A member's part of `range(size)`, in whole blocks, so that sums do not depend on the team."""
    blocks = (size + block - 1) // block
    return blocks * member // team * block, min(blocks * (member + 1) // team * block, size)
