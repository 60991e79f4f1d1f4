"""Keeps `make test` quick. The option `--budget` sets a run beside its two budgets.

Seconds depend on the machine, so they are only printed. The number of compiled models does not, and
each costs about a third of a second, so a run that exceeds it fails.
"""

import time

import pytest

# From cold, on two cores. Aim at half, since some machines are twice as slow as others.
MOST_SECONDS = 360
MOST_KERNELS = 330


class Budget:
    def __init__(self, kernel_cache):
        self.kernel_cache, self.start = kernel_cache, time.monotonic()

    def kernels(self):
        return len(list(self.kernel_cache.glob("model-*")))

    def pytest_sessionfinish(self, session):
        if self.kernels() > MOST_KERNELS and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        seconds, kernels = time.monotonic() - self.start, self.kernels()
        terminalreporter.section("budget")
        terminalreporter.line(f"{seconds:.0f} s of {MOST_SECONDS}", yellow=seconds > MOST_SECONDS)
        terminalreporter.line(f"{kernels} compiled models of {MOST_KERNELS}")
        if kernels > MOST_KERNELS:
            terminalreporter.line(
                "FAILED: too many compiled models. Use one that another test compiles, as in "
                "tests/models.py, or mark some cases as slow: see tests/speed.py.",
                red=True,
            )
