"""One regression model: stepped by hand and forked, then under SIS and SMC.

python examples/regression.py [--particles N]
"""

import argparse

import numpy as np

from ppl import SIS, SMC, consume, model, observe, sample
from ppl.distributions import Cauchy, Normal, Truncated

X = np.array([-1.5, -1.0, -0.4, 0.1, 0.5, 0.9, 1.4, 2.0])
Y = np.array([-1.9, -0.6, -0.9, 0.6, 0.2, 1.5, 1.1, 2.4])


@model
def regression(x, y):
    beta = yield sample("beta", Normal(0.0, 1.0))
    sigma = yield sample("sigma", Truncated(Cauchy(0.0, 3.0), low=0.0))
    for t in range(len(y)):
        yield observe(Normal(beta * x[t], sigma), y[t])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--particles", type=int, default=20_000, metavar="N")
    particles = parser.parse_args().particles
    if particles < 1:
        parser.error("--particles must be at least 1")

    task = regression(X, Y).task(seed=1)
    for _ in range(3):
        increment = consume(task)
        print(f"increment {increment:7.3f}, log likelihood {task.varinfo.log_likelihood:7.3f}")
    twin = task.copy()
    print("the rest of the task:", np.round(list(task), 3))
    print("the rest of its copy:", np.round(list(twin), 3))
    print(f"beta {twin.varinfo['beta']:.3f}, sigma {twin.varinfo['sigma']:.3f}")

    for sampler in (SIS, SMC):
        print(
            f"\n{sampler.__name__}:",
            sampler(regression(X, Y), particles=particles, seed=1).run().summary(),
        )


if __name__ == "__main__":
    main()
