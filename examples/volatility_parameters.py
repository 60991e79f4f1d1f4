"""How persistent is the volatility of an exchange rate, and how much does it move?

    python examples/volatility_parameters.py [FILE] [--particles N] [--draws N] [--warmup N]

FILE is as for `volatility.py`. With no FILE the returns are simulated, from mu = -1.02,
rho = 0.9702 and sigma = 0.178.
"""

import math

import numpy as np
from volatility import read_arguments

from ppl import PMMH, model, observe, sample
from ppl.distributions import Beta, Gamma, Normal


@model
def volatility(y):
    mu = yield sample("mu", Normal(0.0, 2.0))
    rho = yield sample("rho", Beta(9.0, 1.0))
    sigma = yield sample("sigma", Gamma(2.0, 10.0))
    x = yield sample("x0", Normal(mu, sigma / math.sqrt(1 - rho**2)))
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(mu + rho * (x - mu), sigma))
        yield observe(Normal(0.0, math.exp(x / 2)), y[t])


def main() -> None:
    y, sizes = read_arguments(__doc__, particles=200, draws=3000, warmup=500)
    result = PMMH(volatility(y), params=["mu", "rho", "sigma"], chains=2, seed=1, **sizes).run()
    print(result.summary())
    half_life = math.log(0.5) / np.log(result.quantile("rho", [0.05, 0.95]))
    print(f"A shock to the volatility halves in {half_life[0]:.1f} to {half_life[1]:.1f} days.")


if __name__ == "__main__":
    main()
