"""Track a volatility as the returns come in, in a process that may be stopped at any moment.

    python examples/online_filter.py [STATE]

Each call reads the days that are new to the file STATE, up to 250 of them, and saves it again. With
no STATE it makes three such calls on a temporary file, and compares them with one unbroken run.
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np

import ppl
from ppl import SMC, Stream, model, observe, sample
from ppl.distributions import Normal

DAYS_PER_CALL, DAYS_PER_SAVE = 250, 50
OPTIONS = {"particles": 2000, "seed": 1, "history": False, "engine": "compiled"}


@model
def volatility(returns, mu=-1.02, rho=0.9702, sigma=0.178):
    x = yield sample("x0", Normal(mu, sigma / math.sqrt(1 - rho**2)))
    for t, change in enumerate(returns):
        x = yield sample(("x", t), Normal(mu + rho * (x - mu), sigma))
        yield observe(Normal(0.0, math.exp(x / 2)), change)


def returns_of(days: range) -> list[float]:
    """Stands in for a live source, which can be asked for any day again."""
    return [(0.6 + 0.3 * math.sin(day / 60)) * np.random.default_rng(day).normal() for day in days]


def catch_up(state: Path) -> ppl.Result:
    m = volatility(Stream())
    sampler = ppl.load(state, m) if state.exists() else SMC(m, **OPTIONS)
    print(f"starting at day {sampler.items_fed}")
    for first in range(sampler.items_fed, sampler.items_fed + DAYS_PER_CALL, DAYS_PER_SAVE):
        result = sampler.feed(returns_of(range(first, first + DAYS_PER_SAVE)))
        sampler.save(state)
    low, high = np.exp(result.quantile("x", [0.05, 0.95]) / 2)
    print(
        f"  day {sampler.items_fed}: volatility {low:.2f} to {high:.2f}, log evidence "
        f"{result.log_evidence:.4f}, file of {state.stat().st_size:,} bytes"
    )
    return result


def main() -> None:
    if len(sys.argv) > 1:
        try:
            catch_up(Path(sys.argv[1]))
        except (OSError, ppl.SaveFileError) as error:
            sys.exit(str(error))
        return
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(3):
            result = catch_up(Path(folder) / "volatility.ppl")
    unbroken = SMC(volatility(returns_of(range(3 * DAYS_PER_CALL))), **OPTIONS).run()
    print("the same as an unbroken run:", result.log_evidence == unbroken.log_evidence)


if __name__ == "__main__":
    main()
