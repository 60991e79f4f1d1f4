"""How much a locally optimal proposal cuts the variance of the log evidence."""

import math
import warnings

import numpy as np
from timing import print_heading, report

from ppl import SMC, DiagnosticWarning, model, observe, sample
from ppl.distributions import Normal

NOISE, RUNS = 0.05, 200


@model
def precise(y, guided):
    x = 0.0
    spread = 1 / math.sqrt(1 + NOISE**-2)
    for t in range(len(y)):
        best = Normal(spread**2 * (0.9 * x + y[t] / NOISE**2), spread) if guided else None
        x = yield sample(("x", t), Normal(0.9 * x, 1.0), proposal=best)
        yield observe(Normal(x, NOISE), y[t])


def main() -> None:
    print_heading(f"Linear-Gaussian model, 20 steps, 200 particles, {RUNS} runs")
    # Without a proposal the weights collapse, which is the point.
    warnings.filterwarnings("ignore", "the effective sample size", DiagnosticWarning)
    y = precise(np.zeros(20), False).simulate(seed=0).observed
    variances = [
        np.var(
            [SMC(precise(y, guided), particles=200, seed=s).run().log_evidence for s in range(RUNS)]
        )
        for guided in (False, True)
    ]
    report(
        "variance without a proposal over variance with it",
        variances[0] / variances[1],
        "times",
        at_least=10,
    )


if __name__ == "__main__":
    main()
