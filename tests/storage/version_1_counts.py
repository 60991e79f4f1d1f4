"""A smoother that 32c3413 saved at its end. Counts and gamma draws had other numbers then."""

import json

import ppl
from ppl import model, observe, sample
from ppl.distributions import Gamma, Normal, Poisson

Y = [4.0, 6.0, 30.0, 25.0]


@model
def arrivals(y):
    rate = 1.0
    for t in range(len(y)):
        rate = yield sample(("rate", t), Gamma(2.0, 2.0 / (5.0 + rate)))
        count = yield sample(("count", t), Poisson(rate))
        yield observe(Normal(count, 5.0), y[t])


def figures(result):
    return [
        result.log_evidence,
        *result["rate"].ravel().tolist(),
        *result["count"].ravel().tolist(),
    ]


if __name__ == "__main__":
    sampler = ppl.BackwardSmoother(arrivals(Y), particles=200, paths=3, seed=1, engine="tasks")
    print(json.dumps(figures(sampler.run())))
    sampler.save("smoother_counts.ppl")
