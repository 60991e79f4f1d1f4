"""Lets a step that is nearly done finish before Ctrl-C takes effect."""

import _thread
import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_SECONDS_OF_GRACE = 0.25


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[Callable[[], None]]:
    """Gives a function to call between steps, which raises any Ctrl-C that has come.

    A second one is raised at once, and so is the first after a short while. That costs the step.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield lambda: None
        return
    lock, has_come, is_open = threading.Lock(), False, True
    earlier_hook = sys.unraisablehook

    def insist() -> None:
        time.sleep(_SECONDS_OF_GRACE)
        with lock:
            if is_open:
                _thread.interrupt_main()

    def handle(*_: object) -> None:
        nonlocal has_come
        if has_come and is_open:
            raise KeyboardInterrupt
        has_come = True
        _thread.start_new_thread(insist, ())  # `threading` takes locks that this may have cut into.

    def insist_again(dropped: Any) -> None:
        """Python drops an error that lands in a finalizer, and the step may never end."""
        if dropped.exc_type is KeyboardInterrupt and has_come:
            _thread.start_new_thread(insist, ())
        else:
            earlier_hook(dropped)

    def check() -> None:
        if has_come:
            raise KeyboardInterrupt

    sys.unraisablehook = insist_again
    signal.signal(signal.SIGINT, handle)
    try:
        yield check
    finally:
        is_open, sys.unraisablehook = False, earlier_hook
        with lock:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    check()
