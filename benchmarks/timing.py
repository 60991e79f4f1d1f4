"""Times programs side by side, so that a noisy machine slows them all alike."""

import os
import platform
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import greenlet


def best_times(programs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The best time of each program, over rounds in which all take turns. One round warms up."""
    best = dict.fromkeys(programs, float("inf"))
    for number in range(rounds + 1):
        for name, program in programs.items():
            start = time.perf_counter()
            program()
            if number:
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def round_trips(count: int) -> Callable[[], None]:
    """The unit of the task runtime: `count` switches into a greenlet and back."""

    def bounce() -> None:
        leave = home.switch
        while True:
            leave(0)

    home, enter = greenlet.getcurrent(), greenlet.greenlet(bounce).switch

    def program() -> None:
        for _ in range(count):
            enter()

    return program


def report(
    name: str, value: float, unit: str, at_most: float | None = None, at_least: float | None = None
) -> None:
    target = ""
    if at_most is not None:
        target = f"target at most {at_most:g}: {'met' if value <= at_most else 'MISSED'}"
    if at_least is not None:
        target = f"target at least {at_least:g}: {'met' if value >= at_least else 'MISSED'}"
    print(f"  {name:<54}{value:>9.2f} {unit:<16}{target}")


def print_heading(title: str) -> None:
    print(
        f"{title} (Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} "
        "cores)"
    )


def data_file(name: str) -> Path | None:
    """A public data set from the folder `PPL_DATA`, if it is there."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    path = Path(os.environ.get("PPL_DATA", default)) / name
    return path if path.exists() else None
