"""Public data sets, with the draws of their models integrated out."""

import numpy as np
import pandas as pd
import pytest

from ppl import NUTS, SMC, MaximumLikelihood, log_likelihood, profile
from ppl.testing import kalman_posterior
from tests.estimation.models import level, regimes
from tests.gradients.posteriors import POSTERIORS
from tests.marginal.checks import is_near
from tests.marginal.models import (
    SEASONAL_SD,
    SEASONAL_STATES,
    labelled_mixture,
    seasonal,
    seasonal_matrices,
)
from tests.speed import slow

pytestmark = slow


def test_carbon_dioxide_at_mauna_loa(data_file):
    ppm = pd.read_csv(data_file("co2_monthly.csv")).co2
    m = seasonal(ppm).fix({"sd": SEASONAL_SD}).marginalize(SEASONAL_STATES)
    assert log_likelihood(m) == pytest.approx((-90.0531, 0.0), abs=5e-5)
    result = SMC(m, seed=0).run()
    exact = kalman_posterior(ppm.to_numpy()[:, None], **seasonal_matrices(SEASONAL_SD))
    first = np.column_stack([result[name] for name in SEASONAL_STATES[:3]])
    assert is_near(first, exact.smoothed_mean[0], np.diag(exact.smoothed_cov[0]) ** 0.5)
    slope = result["slope"] + result["shock"][:, :100, 1].sum(1)
    assert is_near(slope, exact.smoothed_mean[100, 1], exact.smoothed_cov[100, 1, 1] ** 0.5)
    ranks = result.one_step_ahead(draws=4000, seed=0).pit("ppm")
    assert abs(ranks.mean() - 0.5) < 0.06
    assert abs(ranks.std() - 12**-0.5) < 0.04


def test_the_nile(data_file):
    flow = pd.read_csv(data_file("nile.csv")).volume
    m = level(flow).marginalize("level")
    result = SMC(m.fix({"noise": 15099**0.5, "drift": 1469.1**0.5}), seed=0).run()
    assert result.log_evidence == pytest.approx(-639.7117, abs=5e-5)
    settings = {"transition": 1.0, "transition_cov": 1469.1, "emission_cov": 15099.0}
    exact = kalman_posterior(flow, initial_mean=1000.0, initial_cov=500.0**2, **settings)
    assert is_near(result["level"], exact.smoothed_mean, exact.smoothed_cov**0.5)
    best = MaximumLikelihood(m, params=["noise", "drift"], seed=0).run()
    assert best.estimate == pytest.approx({"noise": 122.90, "drift": 38.26}, abs=0.005)
    assert best.log_likelihood == pytest.approx(-639.7117, abs=5e-5)
    logs = profile(m, "drift", [15, 40, 80], params=["noise"], seed=0).log_likelihood
    assert logs[::2] == pytest.approx([-641.904, -641.869], abs=5e-4)


def test_regimes_of_the_federal_funds_rate(data_file):
    m = regimes(pd.read_csv(data_file("fedfunds.csv")).rate).marginalize("high")
    values = {"leaving": [0.0179038, 0.0503650], "means": [3.708775, 9.556763], "sd": 4.441819**0.5}
    assert log_likelihood(m.fix(values))[0] == pytest.approx(-508.636, abs=5e-4)
    best = MaximumLikelihood(m, params=list(values), seed=0).run()
    assert best.log_likelihood == pytest.approx(-508.636, abs=5e-4)


def test_a_mixture_with_a_label_for_each_point():
    posterior = POSTERIORS["low_dim_gauss_mix"]
    result = NUTS(labelled_mixture(**posterior.data()).marginalize("label"), seed=0).run()
    for site, (mean, sd) in posterior.reference().items():
        assert np.all(np.abs(result.mean(site) - mean) < 0.15 * sd)
        assert np.all(np.abs(result.std(site) / sd - 1) < 0.15)
    assert result.mean("label").mean() == pytest.approx(1 - result.mean("theta"), abs=0.01)
