"""A plug-in likelihood rescues a filter from outliers, with no change to the model."""

import math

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
    truth = tracker(np.zeros(100)).simulate(seed=0)
    y = np.array(truth.observed)
    y[10::15] += 8.0
    for label, plugins in {"plain": [], "robust": [Contaminated(rate=0.05, width=40.0)]}.items():
        result = SMC(tracker(y), particles=1000, seed=1, watch=["x"], accumulators=plugins).run()
        error = np.sqrt(np.mean((result.filtered("x").mean - truth["x"]) ** 2))
        print(
            f"{label:7} error {error:.3f}, lowest ESS {result.ess.min():4.0f}, log evidence "
            f"{result.log_evidence:.1f}"
        )


if __name__ == "__main__":
    main()
