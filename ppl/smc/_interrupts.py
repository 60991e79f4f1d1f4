"""Lets a step that is nearly done finish before Ctrl-C takes effect."""

import _thread
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

_SECONDS_OF_GRACE = 0.25


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[Callable[[], None]]:
    """Gives a function to call between steps, which raises any Ctrl-C that has come.

    A second one is raised at once, and so is the first after a short while. That costs the step,
    and Python drops it if it lands in a finalizer; so it is raised between steps all the same.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield lambda: None
        return
    lock, has_come, is_open = threading.Lock(), False, True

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

    def check() -> None:
        if has_come:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle)
    try:
        yield check
    finally:
        is_open = False
        with lock:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    check()
