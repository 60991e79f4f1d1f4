"""Posteriors of posteriordb, each as a model and as a log joint in JAX.

The data and the reference moments are read from the folder `PPL_DATA`, and a test that asks for
them is skipped if they are absent. Every site has a plain string for its name.
"""

import dataclasses
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import logsumexp

from ppl import factor, model, observe, record, sample, solve_ode
from ppl.distributions import (
    Beta,
    Dirichlet,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Mixture,
    Normal,
    Ordered,
    Poisson,
    StudentT,
    Truncated,
    Uniform,
)

WIDE = 1e4  # The scale of a prior that stands for a flat one.


def _jax():
    import jax
    import jax.scipy.stats

    return jax, jax.numpy, jax.scipy.stats


def _normal(x, loc, scale):
    return _jax()[2].norm.logpdf(x, loc, scale).sum()


def _half_normal(x, scale):
    return math.log(2) * np.size(x) + _normal(x, 0.0, scale)


def _half_cauchy(x, scale):
    return math.log(2) + _jax()[2].cauchy.logpdf(x, 0.0, scale)


def _student(x, loc, scale):
    return _jax()[2].t.logpdf(x, 3.0, loc, scale)


def _normal_above(x, loc, scale, low):
    return _normal(x, loc, scale) - _jax()[2].norm.logcdf((loc - low) / scale).sum()


def _log_normal(x, loc, scale):
    logs = _jax()[1].log(x)
    return _normal(logs, loc, scale) - logs.sum()


@model
def centred_schools(y, sigma):
    mu = yield sample("mu", Normal(0.0, 5.0))
    tau = yield sample("tau", HalfCauchy(5.0))
    theta = yield sample("theta", Normal(np.full(len(y), mu), tau))
    yield observe(Normal(theta, sigma), y)


def centred_schools_in_jax(v, y, sigma):
    prior = _normal(v["mu"], 0.0, 5.0) + _half_cauchy(v["tau"], 5.0)
    return prior + _normal(v["theta"], v["mu"], v["tau"]) + _normal(y, v["theta"], sigma)


@model
def noncentred_schools(y, sigma):
    mu = yield sample("mu", Normal(0.0, 5.0))
    tau = yield sample("tau", HalfCauchy(5.0))
    z = yield sample("z", Normal(np.zeros(len(y)), 1.0))
    theta = yield record("theta", mu + tau * z)
    yield observe(Normal(theta, sigma), y)


def noncentred_schools_in_jax(v, y, sigma):
    prior = _normal(v["mu"], 0.0, 5.0) + _half_cauchy(v["tau"], 5.0) + _normal(v["z"], 0.0, 1.0)
    return prior + _normal(y, v["mu"] + v["tau"] * v["z"], sigma)


@model
def kidscore(kid_score, mom_iq):
    beta = yield sample("beta", Normal(np.zeros(2), WIDE))
    sigma = yield sample("sigma", HalfCauchy(2.5))
    yield observe(Normal(beta[0] + beta[1] * mom_iq, sigma), kid_score)


def kidscore_in_jax(v, kid_score, mom_iq):
    prior = _normal(v["beta"], 0.0, WIDE) + _half_cauchy(v["sigma"], 2.5)
    return prior + _normal(kid_score, v["beta"][0] + v["beta"][1] * mom_iq, v["sigma"])


@model
def garch(y, sigma1):
    mu = yield sample("mu", Normal(0.0, WIDE))
    alpha0 = yield sample("alpha0", HalfNormal(WIDE))
    # Together these two are flat on the triangle where the process is stationary.
    alpha1 = yield sample("alpha1", Beta(1.0, 2.0))
    beta1 = yield sample("beta1", Uniform(0.0, 1 - alpha1))
    sigma = sigma1
    for t in range(len(y)):
        yield observe(Normal(mu, sigma), y[t])
        sigma = math.sqrt(alpha0 + alpha1 * (y[t] - mu) ** 2 + beta1 * sigma**2)


def garch_in_jax(v, y, sigma1):
    jax, jnp, _ = _jax()

    def advance(variance, seen):
        return v["alpha0"] + v["alpha1"] * (seen - v["mu"]) ** 2 + v["beta1"] * variance, variance

    variances = jax.lax.scan(advance, sigma1**2, y)[1]
    prior = _normal(v["mu"], 0.0, WIDE) + _half_normal(v["alpha0"], WIDE) + math.log(2)
    return prior + _normal(y, v["mu"], jnp.sqrt(variances))


@model
def poisson_gp(x, k):
    rho = yield sample("rho", Gamma(25.0, 4.0))
    alpha = yield sample("alpha", HalfNormal(2.0))
    f_tilde = yield sample("f_tilde", Normal(np.zeros(len(x)), 1.0))
    distances = x[:, None] - x[None, :]
    cov = alpha**2 * np.exp(-0.5 * (distances / rho) ** 2) + 1e-10 * np.eye(len(x))
    f = yield record("f", np.linalg.cholesky(cov) @ f_tilde)
    yield observe(Poisson(log_rate=f), k)


def poisson_gp_in_jax(v, x, k):
    _, jnp, stats = _jax()
    cov = v["alpha"] ** 2 * jnp.exp(-(np.subtract.outer(x, x) ** 2) / (2 * v["rho"] ** 2))
    f = jnp.linalg.cholesky(cov + 1e-10 * np.eye(len(x))) @ v["f_tilde"]
    prior = stats.gamma.logpdf(v["rho"], 25.0, scale=0.25) + _half_normal(v["alpha"], 2.0)
    return prior + _normal(v["f_tilde"], 0.0, 1.0) + stats.poisson.logpmf(k, jnp.exp(f)).sum()


@model
def hidden_markov(y):
    theta1 = yield sample("theta1", Dirichlet(np.ones(2)))
    theta2 = yield sample("theta2", Dirichlet(np.ones(2)))
    # The truncation of `high` divides the density by 1 - 1e-10 or so, where the posterior lies.
    low = yield sample("low", Truncated(Normal(3.0, 1.0), low=0.0))
    high = yield sample("high", Truncated(Normal(10.0, 1.0), low=low))
    mu = yield record("mu", np.array([low, high]))
    log_moves = np.log(np.stack([theta1, theta2]))
    forward = np.zeros(2)
    for t in range(len(y)):
        if t > 0:
            forward = np.array([logsumexp(forward + log_moves[:, k]) for k in range(2)])
        forward = forward - 0.5 * (y[t] - mu) ** 2 - 0.5 * math.log(2 * math.pi)
    yield factor(logsumexp(forward))


def hidden_markov_in_jax(v, y):
    jax, jnp, stats = _jax()
    log_moves = jnp.log(jnp.array([v["theta1"], v["theta2"]]))
    scores = stats.norm.logpdf(y[:, None], jnp.array([v["low"], v["high"]]))

    def advance(forward, score):
        return jax.nn.logsumexp(forward[:, None] + log_moves, axis=0) + score, None

    prior = _normal_above(v["low"], 3.0, 1.0, 0.0) + _normal_above(v["high"], 10.0, 1.0, v["low"])
    return prior + jax.nn.logsumexp(jax.lax.scan(advance, scores[0], scores[1:])[0])


@model
def gaussian_mixture(y):
    mu = yield sample("mu", Ordered(Normal(np.zeros(2), 2.0)))
    sigma = yield sample("sigma", HalfNormal(np.full(2, 2.0)))
    theta = yield sample("theta", Beta(5.0, 5.0))
    components = [Normal(mu[0], sigma[0]), Normal(mu[1], sigma[1])]
    yield observe(Mixture([theta, 1 - theta], components), y)


def gaussian_mixture_in_jax(v, y):
    jax, jnp, stats = _jax()
    prior = math.log(2) + _normal(v["mu"], 0.0, 2.0) + _half_normal(v["sigma"], 2.0)
    prior += stats.beta.logpdf(v["theta"], 5.0, 5.0)
    log_weights = jnp.log(jnp.array([v["theta"], 1 - v["theta"]]))
    scores = log_weights + stats.norm.logpdf(y[:, None], v["mu"], v["sigma"])
    return prior + jax.nn.logsumexp(scores, axis=1).sum()


RATE_MEANS, RATE_SCALES = np.array([1.0, 0.05, 1.0, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])


@model
def lotka_volterra(times, pelts):
    theta = yield sample("theta", Truncated(Normal(RATE_MEANS, RATE_SCALES), low=0.0))
    start = yield sample("z_init", LogNormal(np.full(2, math.log(10)), 1.0))
    sigma = yield sample("sigma", LogNormal(np.full(2, -1.0), 1.0))

    def change(t, z):
        hares, lynx = z
        return [(theta[0] - theta[1] * lynx) * hares, (theta[3] * hares - theta[2]) * lynx]

    z = solve_ode(change, start, times, atol=0.0)
    yield observe(LogNormal(np.log(z), sigma), pelts)


def lotka_volterra_in_jax(v, times, pelts, steps=500):
    """Solves for the logs, by the classical Runge-Kutta method with `steps` to an interval."""
    jax, jnp, _ = _jax()
    theta = v["theta"]

    def slope(logs):
        hares, lynx = jnp.exp(logs)
        return jnp.array([theta[0] - theta[1] * lynx, theta[3] * hares - theta[2]])

    def advance(logs, h):
        a = slope(logs)
        b = slope(logs + h / 2 * a)
        c = slope(logs + h / 2 * b)
        return logs + h / 6 * (a + 2 * b + 2 * c + slope(logs + h * c)), logs

    widths = np.append(np.repeat(np.diff(times) / steps, steps), 0.0)
    logs = jax.lax.scan(advance, jnp.log(v["z_init"]), widths)[1][::steps]
    prior = _normal_above(theta, RATE_MEANS, RATE_SCALES, 0.0)
    prior += _log_normal(v["z_init"], math.log(10), 1.0) + _log_normal(v["sigma"], -1.0, 1.0)
    return prior + _log_normal(pelts, logs, v["sigma"])


@model
def diamonds(X, Y):
    b = yield sample("b", Normal(np.zeros(X.shape[1]), 1.0))
    intercept = yield sample("Intercept", StudentT(3.0, 8.0, 10.0))
    sigma = yield sample("sigma", Truncated(StudentT(3.0, 0.0, 10.0), low=0.0))
    yield observe(Normal(intercept + X @ b, sigma), Y)


def diamonds_in_jax(v, X, Y):
    prior = _normal(v["b"], 0.0, 1.0) + _student(v["Intercept"], 8.0, 10.0)
    prior += math.log(2) + _student(v["sigma"], 0.0, 10.0)
    return prior + _normal(Y, v["Intercept"] + X @ v["b"], v["sigma"])


@model
def autoregression(y, K):
    alpha = yield sample("alpha", Normal(0.0, 10.0))
    beta = yield sample("beta", Normal(np.zeros(K), 10.0))
    sigma = yield sample("sigma", HalfCauchy(2.5))
    for t in range(K, len(y)):
        mean = alpha
        for k in range(K):
            mean += beta[k] * y[t - 1 - k]
        yield observe(Normal(mean, sigma), y[t])


def autoregression_in_jax(v, y, K):
    lags = np.stack([y[K - lag : -lag] for lag in range(1, K + 1)], axis=1)
    prior = _normal(v["alpha"], 0.0, 10.0) + _normal(v["beta"], 0.0, 10.0)
    prior += _half_cauchy(v["sigma"], 2.5)
    return prior + _normal(y[K:], v["alpha"] + lags @ v["beta"], v["sigma"])


@model
def arma(y):
    mu = yield sample("mu", Normal(0.0, 10.0))
    phi = yield sample("phi", Normal(0.0, 2.0))
    theta = yield sample("theta", Normal(0.0, 2.0))
    sigma = yield sample("sigma", HalfCauchy(2.5))
    last, error = mu, 0.0
    for seen in y:
        expected = mu + phi * last + theta * error
        yield observe(Normal(expected, sigma), seen)
        last, error = seen, seen - expected


def arma_in_jax(v, y):
    jax, jnp, _ = _jax()
    residuals = y - v["mu"] - v["phi"] * jnp.append(v["mu"], y[:-1])
    errors = jax.lax.scan(lambda error, r: (r - v["theta"] * error,) * 2, 0.0, residuals)[1]
    prior = _normal(v["mu"], 0.0, 10.0) + _half_cauchy(v["sigma"], 2.5)
    prior += _normal(v["phi"], 0.0, 2.0) + _normal(v["theta"], 0.0, 2.0)
    return prior + _normal(errors, 0.0, v["sigma"])


@model
def warming(x, y, pmualpha, psalpha, pmubeta, psbeta):
    alpha = yield sample("alpha", Normal(pmualpha, psalpha))
    beta = yield sample("beta", Normal(pmubeta, psbeta))
    sigma = yield sample("sigma", HalfNormal(WIDE))
    yield observe(Normal(alpha + beta * x, sigma), y)


def warming_in_jax(v, x, y, pmualpha, psalpha, pmubeta, psbeta):
    prior = _normal(v["alpha"], pmualpha, psalpha) + _normal(v["beta"], pmubeta, psbeta)
    prior += _half_normal(v["sigma"], WIDE)
    return prior + _normal(y, v["alpha"] + v["beta"] * x, v["sigma"])


@model
def regression(X, y):
    beta = yield sample("beta", Normal(np.zeros(X.shape[1]), 10.0))
    sigma = yield sample("sigma", HalfNormal(10.0))
    yield observe(Normal(X @ beta, sigma), y)


def regression_in_jax(v, X, y):
    prior = _normal(v["beta"], 0.0, 10.0) + _half_normal(v["sigma"], 10.0)
    return prior + _normal(y, X @ v["beta"], v["sigma"])


def smooth_curve(suffix, basis, frequencies):
    """A Gaussian process with a squared exponential kernel, in a basis of sines."""
    sd = yield sample("sdgp" + suffix, Truncated(StudentT(3.0, 0.0, 36.0), low=0.0))
    length = yield sample("lscale" + suffix, InverseGamma(1.124909, 0.0177))
    z = yield sample("zgp" + suffix, Normal(np.zeros(len(frequencies)), 1.0))
    height = sd * math.sqrt(math.sqrt(2 * math.pi) * length)
    return basis @ (height * np.exp(-0.25 * (length * frequencies) ** 2) * z)


@model
def motorcycle(Y, Xgp_1, slambda_1, Xgp_sigma_1, slambda_sigma_1):
    mean = yield sample("Intercept", StudentT(3.0, -13.0, 36.0))
    curve = yield from smooth_curve("_1", Xgp_1, slambda_1[:, 0])
    log_sigma = yield sample("Intercept_sigma", StudentT(3.0, 0.0, 10.0))
    spread = yield from smooth_curve("_sigma_1", Xgp_sigma_1, slambda_sigma_1[:, 0])
    yield observe(Normal(mean + curve, np.exp(log_sigma + spread)), Y)


def motorcycle_in_jax(v, Y, **data):
    _, jnp, stats = _jax()
    prior = _student(v["Intercept"], -13.0, 36.0) + _student(v["Intercept_sigma"], 0.0, 10.0)
    curves = []
    for suffix in ("_1", "_sigma_1"):
        sd, length, z = (v[name + suffix] for name in ("sdgp", "lscale", "zgp"))
        prior += math.log(2) + _student(sd, 0.0, 36.0) + _normal(z, 0.0, 1.0)
        prior += stats.gamma.logpdf(1 / length, 1.124909, scale=1 / 0.0177) - 2 * jnp.log(length)
        log_spectrum = jnp.log(sd**2 * math.sqrt(2 * math.pi) * length)
        log_spectrum -= 0.5 * length**2 * data["slambda" + suffix].ravel() ** 2
        curves.append(data["Xgp" + suffix] @ (jnp.exp(log_spectrum / 2) * z))
    return prior + _normal(Y, v["Intercept"] + curves[0], jnp.exp(v["Intercept_sigma"] + curves[1]))


class Moments(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray


def _read(name):
    folder = os.environ.get("PPL_DATA", "")
    if not (path := Path(folder, "posteriordb", name)).exists():
        pytest.skip(f"posteriordb/{name} is not in the folder PPL_DATA")
    return json.loads(path.read_text())


def _fields(*names):
    def pick(data):
        return {n: np.array(data[n]) if isinstance(data[n], list) else data[n] for n in names}

    return pick


def _pelts(data):
    pelts = np.array([data["y_init"], *data["y"]], float)
    return {"times": np.array([0.0, *data["ts"]]), "pelts": pelts}


def _centred_design(data):
    columns = np.array(data["X"])[:, 1:]
    return {"X": columns - columns.mean(axis=0), "Y": np.array(data["Y"])}


@dataclasses.dataclass(frozen=True)
class Posterior:
    data_set: str
    function: Callable
    twin: Callable
    prepare: Callable[[dict], dict]
    tolerance: float = 1e-9
    """The relative difference that rounding, or the ODE solver, may leave from the twin."""

    def data(self):
        return self.prepare(_read(f"{self.data_set}.json"))

    def model(self):
        return self.function(**self.data())

    def reference(self):
        """The `Moments` of each name, in the shape of `result.mean(name)`."""
        rows = {}
        for label, row in _read(f"{self.data_set}.reference.json").items():
            name, is_element, _ = label.partition("[")
            pair = row["mean"], row["sd"]
            rows[name] = [*rows.get(name, []), pair] if is_element else pair
        return {name: Moments(*np.transpose(pairs)) for name, pairs in rows.items()}

    def jax_log_joint(self, values):
        """At a dict of the sites' constrained values, with all constants and no Jacobian."""
        jnp = _jax()[1]
        return self.twin({name: jnp.asarray(x) for name, x in values.items()}, **self.data())


POSTERIORS = {
    "eight_schools_centered": Posterior(
        "eight_schools", centred_schools, centred_schools_in_jax, _fields("y", "sigma")
    ),
    "eight_schools_noncentered": Posterior(
        "eight_schools", noncentred_schools, noncentred_schools_in_jax, _fields("y", "sigma")
    ),
    "kidscore_momiq": Posterior("kidiq", kidscore, kidscore_in_jax, _fields("kid_score", "mom_iq")),
    "garch11": Posterior("garch", garch, garch_in_jax, _fields("y", "sigma1")),
    "gp_pois_regr": Posterior(
        "gp_pois_regr", poisson_gp, poisson_gp_in_jax, _fields("x", "k"), tolerance=1e-5
    ),
    "hmm_example": Posterior("hmm_example", hidden_markov, hidden_markov_in_jax, _fields("y")),
    "low_dim_gauss_mix": Posterior(
        "low_dim_gauss_mix", gaussian_mixture, gaussian_mixture_in_jax, _fields("y")
    ),
    "lotka_volterra": Posterior(
        "hudson_lynx_hare", lotka_volterra, lotka_volterra_in_jax, _pelts, tolerance=1e-3
    ),
    "diamonds": Posterior("diamonds", diamonds, diamonds_in_jax, _centred_design),
    "arK": Posterior("arK", autoregression, autoregression_in_jax, _fields("y", "K")),
    "arma11": Posterior("arma", arma, arma_in_jax, _fields("y")),
    "kilpisjarvi": Posterior(
        "kilpisjarvi_mod",
        warming,
        warming_in_jax,
        _fields("x", "y", "pmualpha", "psalpha", "pmubeta", "psbeta"),
    ),
    "sblrc": Posterior("sblrc", regression, regression_in_jax, _fields("X", "y")),
    "mcycle_gp": Posterior(
        "mcycle_gp",
        motorcycle,
        motorcycle_in_jax,
        _fields("Y", "Xgp_1", "slambda_1", "Xgp_sigma_1", "slambda_sigma_1"),
    ),
}
