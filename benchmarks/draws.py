"""Draws and densities across particles, beside NumPy's and SciPy's on an array of them.

The parameters differ between particles, and our times include checking them.
"""

import numpy as np
from scipy import special
from timing import best_times, print_heading, report

from ppl import SIS, factor, model, sample
from ppl.distributions import Beta, Binomial, Categorical, Gamma, Poisson, Uniform

PARTICLES, TURNS = 4096, 500
lgamma, rng = special.gammaln, np.random.Generator(np.random.SFC64(0))
# Functions of a number near 1: ours, and NumPy's of an array.
FAMILIES = {
    "Binomial, mean 1": (lambda u: Binomial(100, 0.01 * u), lambda u: rng.binomial(100, 0.01 * u)),
    "Binomial, mean 5": (lambda u: Binomial(100, 0.05 * u), lambda u: rng.binomial(100, 0.05 * u)),
    "Binomial, mean 48": (lambda u: Binomial(480, 0.1 * u), lambda u: rng.binomial(480, 0.1 * u)),
    "Binomial, mean 300": (
        lambda u: Binomial(3000, 0.1 * u),
        lambda u: rng.binomial(3000, 0.1 * u),
    ),
    "Poisson, mean 1": (lambda u: Poisson(u), lambda u: rng.poisson(u)),
    "Poisson, mean 300": (lambda u: Poisson(300 * u), lambda u: rng.poisson(300 * u)),
    "Gamma, shape 3": (lambda u: Gamma(3 * u, 1.0), lambda u: rng.standard_gamma(3 * u)),
    "Beta(2, 3)": (lambda u: Beta(2 * u, 3.0), lambda u: rng.beta(2 * u, 3.0)),
    "Categorical of 3": (
        lambda u: Categorical(np.array([0.2 * u, 0.3, 0.7 - 0.2 * u])),
        lambda u: (rng.random(len(u)) > np.array([0.2 * u, 0.3 + 0.2 * u])).sum(axis=0),
    ),
}
DENSITIES = {
    "Binomial": (
        lambda u, x: Binomial(int(100 * u), 0.05 * u).log_prob(x),
        lambda u, x: binomial_density(x, np.floor(100 * u), 0.05 * u),
    ),
    "Poisson": (
        lambda u, x: Poisson(5 * u).log_prob(x),
        lambda u, x: x * np.log(5 * u) - 5 * u - lgamma(x + 1),
    ),
    "Gamma": (
        lambda u, x: Gamma(3 * u, 1.0).log_prob(x),
        lambda u, x: (3 * u - 1) * np.log(x) - x - lgamma(3 * u),
    ),
    "Beta": (
        lambda u, x: Beta(2 * u, 3.0).log_prob(x / 10),
        lambda u, x: (
            (2 * u - 1) * np.log(x / 10) + 2 * np.log1p(-x / 10) - special.betaln(2 * u, 3)
        ),
    ),
    "Categorical of 3": (
        lambda u, x: Categorical(np.array([0.2 * u, 0.3, 0.7 - 0.2 * u])).log_prob(int(x) % 3),
        lambda u, x: np.log(np.array([0.2 * u, np.full(len(u), 0.3), 0.7 - 0.2 * u])[int(x) % 3]),
    ),
}


def binomial_density(x, n, p):
    ways = lgamma(n + 1) - lgamma(x + 1) - lgamma(n - x + 1)
    return ways + x * np.log(p) + (n - x) * np.log1p(-p)


@model
def drawing(family, turns):
    u, total = (yield sample("u", Uniform(0.9, 1.1))), 0.0
    for _ in range(turns):
        total += yield sample(None, family(u))
    yield factor(-1e-9 * total)


@model
def scoring(density, values):
    u, total = (yield sample("u", Uniform(0.9, 1.1))), 0.0
    for x in values:
        total += density(u, x)
    yield factor(1e-9 * total)


def compare(name, m, peer):
    def ours():
        SIS(m, particles=PARTICLES, seed=0, engine="compiled", threads=1).step()

    times = best_times({"ppl": ours, "NumPy": peer}, rounds=5)
    each = 1e9 * times["ppl"] / PARTICLES / TURNS
    report(f"{name}: {each:.1f} ns; speed over NumPy", times["NumPy"] / times["ppl"], "x")


def main() -> None:
    u, values = rng.uniform(0.9, 1.1, PARTICLES), 1.0 + np.arange(TURNS) % 7
    print_heading("Draws")
    for name, (family, peer) in FAMILIES.items():
        compare(name, drawing(family, TURNS), lambda peer=peer: [peer(u).sum() for _ in values])
    print("Log densities")
    for name, (density, peer) in DENSITIES.items():
        compare(
            name, scoring(density, values), lambda peer=peer: [peer(u, x).sum() for x in values]
        )


if __name__ == "__main__":
    main()
