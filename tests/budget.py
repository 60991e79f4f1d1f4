"""Keeps `make test` quick. The option `--budget` sets a run beside its two budgets.

Seconds depend on the machine, so they are only printed. The numbers of kernels do not, and each
costs about a third of a second, so a run that exceeds one fails.
"""

import time

import pytest

# From cold, on two cores. Aim at half, since some machines are twice as slow as others.
MOST_SECONDS = 360
# For particles, and for gradients. `NUTS` and `LogDensity` take three of the second kind.
MOST_KERNELS = {"model": 350, "density": 100}


class Budget:
    def __init__(self, kernel_cache):
        self.kernel_cache, self.start = kernel_cache, time.monotonic()

    def kernels(self, kind):
        return len(list(self.kernel_cache.glob(f"{kind}-*")))

    def is_exceeded(self):
        return any(self.kernels(kind) > most for kind, most in MOST_KERNELS.items())

    def pytest_sessionfinish(self, session):
        if self.is_exceeded() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        seconds = time.monotonic() - self.start
        terminalreporter.section("budget")
        terminalreporter.line(f"{seconds:.0f} s of {MOST_SECONDS}", yellow=seconds > MOST_SECONDS)
        for kind, most in MOST_KERNELS.items():
            terminalreporter.line(f"{self.kernels(kind)} {kind} kernels of {most}")
        if self.is_exceeded():
            terminalreporter.line(
                "FAILED: too many compiled models. Use one that another test compiles, as in "
                "tests/models.py, or mark some cases as slow: see tests/speed.py.",
                red=True,
            )
