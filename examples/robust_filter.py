"""A plug-in likelihood rescues a filter from outliers, with no change to the model.

python examples/robust_filter.py [--particles N]
"""

import argparse
import math
import warnings

import numpy as np

from ppl import SMC, LogLikelihood, model, observe, sample
from ppl.distributions import Normal


@model
def tracker(y):
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(x, 0.3))
        yield observe(Normal(x, 0.2), y[t])


class Contaminated(LogLikelihood):
    """A reading is, with probability `rate`, junk from anywhere in an interval of this `width`."""

    def __init__(self, rate: float, width: float) -> None:
        self.log_genuine, self.log_junk = math.log1p(-rate), math.log(rate / width)

    def score(self, site):
        if site.dist is None:  # A factor is no reading.
            return site.log_prob
        return np.logaddexp(self.log_genuine + site.log_prob, self.log_junk)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--particles", type=int, default=1000, metavar="N")
    particles = parser.parse_args().particles
    if particles < 1:
        parser.error("--particles must be at least 1")

    truth = tracker(np.zeros(100)).simulate(seed=0)
    y = np.array(truth.observed)
    y[10::15] += 8.0
    for label, plugins in {"plain": [], "robust": [Contaminated(rate=0.05, width=40.0)]}.items():
        sampler = SMC(tracker(y), particles=particles, seed=1, watch=["x"], accumulators=plugins)
        with warnings.catch_warnings():
            if not plugins:  # At the first outlier one particle takes all the weight, as is shown.
                warnings.filterwarnings("ignore", "the effective sample size fell")
            result = sampler.run()
        error = np.sqrt(np.mean((result.filtered("x").mean - truth["x"]) ** 2))
        print(
            f"{label:7} error {error:.3f}, lowest ESS {result.ess.min():4.0f}, log evidence "
            f"{result.log_evidence:.1f}"
        )


if __name__ == "__main__":
    main()
