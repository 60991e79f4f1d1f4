"""The error in the log evidence of `TemperedSMC`, with gradient moves and with a random walk.

The model is an `Autologistic` with 50 features on a 20 x 20 grid. The gradient moves get as many
particles as fit in the time that the random walk takes. It runs for about a quarter of an hour.
"""

import time
import warnings

import numpy as np
from scipy import special, stats
from timing import print_heading, report

from ppl import TemperedSMC, model, observe, sample
from ppl.distributions import Normal
from ppl.ising import Autologistic, Graph

FEATURES, SIDE, RUNS, WALKERS = 50, 20, 16, 200


@model
def posterior(field, y):
    theta = yield sample("theta", Normal(np.zeros(field.size), 1.0))
    yield observe(field(theta), y)


def by_importance_sampling(field, y, draws=100_000):
    """The log evidence and its standard error, from a Student t around the maximum."""
    with warnings.catch_warnings(action="ignore"):  # Of the standard errors, which are not used.
        peak, steps = field.fit(y, prior_scale=1.0).theta, 1e-5 * np.eye(field.size)
    slopes = [
        field.value_and_grad(peak - h, y)[1] - field.value_and_grad(peak + h, y)[1] for h in steps
    ]
    covariance = np.linalg.inv(np.array(slopes) / 2e-5 + np.eye(field.size))
    proposal = stats.multivariate_t(peak, (covariance + covariance.T) / 2, df=30, seed=0)
    thetas = proposal.rvs(draws)
    logs = np.array([field.log_pl(theta, y) for theta in thetas])
    logs += stats.norm.logpdf(thetas).sum(axis=1) - proposal.logpdf(thetas)
    log_evidence = special.logsumexp(logs) - np.log(draws)
    return log_evidence, np.exp(logs - log_evidence).std() / np.sqrt(draws)


def estimates(m, move, particles, runs):
    """The log evidences, and the seconds for each."""
    start = time.perf_counter()
    samplers = (TemperedSMC(m, particles=particles, move=move, seed=seed) for seed in range(runs))
    found = np.array([sampler.run().log_evidence for sampler in samplers])
    return found, (time.perf_counter() - start) / runs


def main() -> None:
    print_heading("Gradient moves")
    rng = np.random.default_rng(0)
    field = Autologistic(Graph.grid(SIDE, SIDE), rng.normal(size=(SIDE**2, FEATURES)))
    y = field.simulate([-1.0, *rng.normal(0, 0.2, FEATURES), 0.4], seed=0)
    m, (exact, error) = posterior(field, y), by_importance_sampling(field, y)
    print(f"  the log evidence is {exact:.3f} +- {error:.3f}, by importance sampling")
    estimates(m, "hmc", WALKERS, 1)  # Compiles.
    found, budget = estimates(m, "random_walk", WALKERS, RUNS)
    walk = np.mean((found - exact) ** 2)
    report(f"random_walk: {WALKERS} particles, {budget:.1f} s", walk**0.5, "RMS error")
    for move in ("mala", "hmc"):
        particles = WALKERS
        for _ in range(2):
            particles = int(0.95 * particles * budget / estimates(m, move, particles, 1)[1])
        found, seconds = estimates(m, move, particles, RUNS)
        squared = np.mean((found - exact) ** 2)
        report(f"{move}: {particles} particles, {seconds:.1f} s", squared**0.5, "RMS error")
        report("  the random walk's squared error over that", walk / squared, "x", at_least=10)


if __name__ == "__main__":
    main()
