"""The threads that run kernels, which release the GIL."""

import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ppl._checks import MOST_THREADS

T = TypeVar("T")


class _ThreadBudget(threading.local):
    """Of a thread that runs one of several jobs side by side."""

    # Its share of them all.
    threads: int | None = None
    # Set when the user has pressed Ctrl-C, which only the main thread sees.
    stop: threading.Event | None = None

    def check(self) -> None:
        if self.stop is not None and self.stop.is_set():
            raise concurrent.futures.CancelledError


thread_budget = _ThreadBudget()


def submit(function: Callable[..., T], *arguments: Any) -> concurrent.futures.Future[T]:
    """It is called here and now once the main thread has ended, since pools then take no work."""
    try:
        return pool().submit(function, *arguments)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
    future = concurrent.futures.Future[T]()
    future.set_result(function(*arguments))
    return future


def pool() -> concurrent.futures.ThreadPoolExecutor:
    return _pool_of(os.getpid())


@functools.cache
def _pool_of(process: int) -> concurrent.futures.ThreadPoolExecutor:
    """One for each process: a forked child has none of its parent's threads."""
    return concurrent.futures.ThreadPoolExecutor(MOST_THREADS, "ppl")
