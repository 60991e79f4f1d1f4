"""What `marginalize` costs beside hand-written filters, and what it gains over particles.

The data are taken from PPL_DATA. Everything runs on one thread.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.tsa.api import MarkovRegression, UnobservedComponents
from timing import best_times, data_file, print_heading, report

from ppl import NUTS, SMC, DiagnosticWarning, LogDensity, log_likelihood, model, observe, sample
from ppl.distributions import Bernoulli, HalfNormal, Normal

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.estimation.models import regimes
from tests.marginal.models import SEASONAL_STATES, seasonal

SD = np.sqrt([0.03, 0.04, 4e-6, 1e-5])
MEAN, SPREAD = np.r_[319.0, 0.1, np.zeros(11)], np.r_[1.0, 0.1, np.full(11, 2.0)]


@model
def seasonal_by_matrix(ppm, transition):
    sd = yield sample("sd", HalfNormal(np.array([0.5, 0.5, 0.02, 0.05])))
    x = yield sample("start", Normal(MEAN, SPREAD))
    for t in range(len(ppm)):
        yield observe(Normal(x[0] + x[2], sd[0]), ppm[t])
        x = transition @ x
        x[:3] += yield sample(("shock", t), Normal(np.zeros(3), sd[1:]))


@model
def switching(y):
    x, is_wild = 0.0, 0
    for t in range(len(y)):
        is_wild = yield sample(("wild", t), Bernoulli(0.7 if is_wild else 0.05))
        x = yield sample(("x", t), Normal(0.9 * x, 2.0 if is_wild else 0.3))
        yield observe(Normal(x, 0.2), y[t])


def against(name, m, values, peer, at_most=None):
    """Ours gives the gradient too."""
    density = LogDensity(m)
    z = density.to_vector(values)
    assert np.isclose(log_likelihood(m.fix(values))[0], peer(), atol=1e-5)
    times = best_times({"ppl": lambda: density.value_and_grad(z), "peer": peer}, 200)
    label = f"{name}: {times['ppl'] * 1e3:.3f} ms, over statsmodels"
    report(label, times["ppl"] / times["peer"], "x", at_most=at_most)


def carbon(ppm):
    peer = UnobservedComponents(ppm, "lltrend", seasonal=12, loglikelihood_burn=0)
    peer.ssm.initialize_known(MEAN, np.diag(SPREAD**2))
    peer.update(SD**2)
    m = seasonal(ppm).marginalize(SEASONAL_STATES)
    began = time.perf_counter()
    NUTS(m, seed=0, threads=1).run()
    report("13 states: NUTS, with any compilation", time.perf_counter() - began, "s", at_most=60)
    against("13 states", m, {"sd": SD}, peer.ssm.loglike, at_most=1)
    by_matrix = seasonal_by_matrix(ppm, peer.ssm["transition"]).marginalize(["start", "shock"])
    against("13 states, by a matrix", by_matrix, {"sd": SD}, peer.ssm.loglike)
    fixed = m.fix({"sd": SD})
    times = best_times({"whole": lambda: log_likelihood(fixed, threads=1)}, 50)
    report("13 states: a whole call of log_likelihood", times["whole"] * 1e3, "ms")


def two_regimes(rate):
    peer, point = MarkovRegression(rate, 2), np.array([0.98, 0.05, 3.7, 9.6, 4.0])
    values = {"leaving": [0.02, 0.05], "means": [3.7, 9.6], "sd": 2.0}
    against("2 regimes", regimes(rate).marginalize("high"), values, lambda: peer.loglike(point))


def rao_blackwellised():
    m, costs = switching(switching(np.zeros(200)).simulate(seed=0).observed), []
    for own in (m, m.marginalize("x")):
        SMC(own, particles=10_000, seed=0, threads=1).run()
        began = time.perf_counter()
        logs = [SMC(own, particles=10_000, seed=k, threads=1).run().log_evidence for k in range(40)]
        costs.append(np.var(logs) * (time.perf_counter() - began))
    report("A switching model: variance times seconds, plain over it", costs[0] / costs[1], "x")


if __name__ == "__main__":
    warnings.simplefilter("ignore", DiagnosticWarning)
    files = data_file("co2_monthly.csv"), data_file("fedfunds.csv")
    if None in files:
        print("co2_monthly.csv and fedfunds.csv are not in the folder PPL_DATA.")
        sys.exit()
    print_heading("Integrating out, one thread")
    carbon(pd.read_csv(files[0]).co2.to_numpy())
    two_regimes(pd.read_csv(files[1]).rate.to_numpy())
    rao_blackwellised()
