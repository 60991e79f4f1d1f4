"""The Ising models inside larger ones."""

import numpy as np
import pytest

from ppl import NUTS, LogDensity, TemperedSMC, model, observe, sample
from ppl.distributions import HalfNormal, Normal
from ppl.ising import Autologistic, ConditionalIsing, Graph
from tests.gradients.oracle import assert_density
from tests.speed import slow, slow_if

GRAPH, RNG = Graph.grid(3, 4), np.random.default_rng(0)
FRAMES = RNG.random((20, 12)) < 0.4
X, MAPS = RNG.normal(size=(20, 2)), RNG.normal(size=(20, 12))
FIELDS = {
    "conditional": ConditionalIsing(GRAPH, 2),
    "autologistic": Autologistic(GRAPH, MAPS[:2].T, covariates=2, spins=True),
}


def basis_for(field, columns=3):
    return np.random.default_rng(1).normal(0, 0.3, (field.size, columns))


@model
def in_one_batch(field, basis, y, x, maps):
    w = yield sample("w", Normal(np.zeros(3), 1.0))
    a = yield sample("a", Normal(np.zeros(2), 1.0))
    yield observe(field(basis @ w, x * np.exp(a[0]) + a[1], offset=a[1] * maps), y)


@model
def frame_by_frame(field, basis, y, x):
    w = yield sample("w", Normal(np.zeros(3), 1.0))
    shift = yield sample("shift", Normal(0.0, 1.0))
    for t in range(len(y)):
        yield observe(field(basis @ w * (1 + t / 9), x[t] + shift, offset=shift * t / 9), y[t])


@pytest.mark.parametrize("name", FIELDS)
@slow_if(lambda name: name != "conditional")
def test_theta_x_and_the_offset(name):
    assert_density(in_one_batch(field := FIELDS[name], basis_for(field), FRAMES, X, MAPS))


@slow
@pytest.mark.parametrize("name", FIELDS)
def test_a_frame_at_a_time(name):
    assert_density(frame_by_frame(field := FIELDS[name], basis_for(field), FRAMES[:6], X))


@slow
@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.filterwarnings("ignore:.* missing")
def test_gaps_in_the_frames_and_in_the_offset(name):
    y, maps = FRAMES.astype(float), MAPS.copy()
    y[3, 5] = maps[3, 5] = np.nan
    assert_density(in_one_batch(field := FIELDS[name], basis_for(field), y, X, maps))


@model
def on_a_basis(field, basis, y, x):
    w = yield sample("w", Normal(np.zeros(basis.shape[1]), 1.0))
    yield observe(field(basis @ w, x), y)


@slow
def test_a_large_detector_is_the_chain_rule_by_hand():
    field = ConditionalIsing(Graph.grid(100, 100), 4)
    basis, x, y = basis_for(field, 5) / 9, RNG.normal(size=4), RNG.random((100, 100)) < 0.1
    w = np.linspace(-1, 1, 5)
    value, slopes = field.value_and_grad(basis @ w, y, x)
    found, gradient = LogDensity(on_a_basis(field, basis, y, x)).value_and_grad(w)
    assert found == pytest.approx(value + Normal(0.0, 1.0).log_prob(w), rel=1e-12)
    np.testing.assert_allclose(gradient, slopes @ basis - w, rtol=1e-9)
    result = NUTS(on_a_basis(field, basis, y, x), draws=5, warmup=5, chains=1, seed=1).run()
    assert result["w"].shape == (5, 5)


@model
def pixels(field, y):
    mean = yield sample("mean", Normal(0.0, 2.0))
    spread = yield sample("spread", HalfNormal(1.0))
    bias = yield sample("bias", Normal(np.full(y.shape[1], mean), spread))
    coupling = yield sample("coupling", Normal(0.0, 1.0))
    yield observe(field(field.pack(bias, 0, 0, coupling, 0)), y)


@slow
def test_nuts_and_tempering_agree_on_a_prior_over_sixty_pixels():
    field = ConditionalIsing(Graph.grid(6, 10), 0)
    theta = field.pack(np.random.default_rng(2).normal(-1, 0.5, 60), 0, 0, 0.3, 0)
    y = np.array([field.simulate(theta, seed=seed).ravel() for seed in range(60)])
    chains = NUTS(m := pixels(field, y), seed=1).run()
    particles = TemperedSMC(m, particles=400, seed=1).run()
    assert particles.move == "hmc"
    assert "pseudo-likelihood" in str(chains.summary())
    for name in ("mean", "spread", "coupling"):
        assert abs(particles.mean(name) - chains.mean(name)) < 0.35 * chains.std(name)


@model
def with_features(field, y, factor):
    w = yield sample("w", Normal(np.zeros(field.size), 1.0))
    yield observe(field(factor * w), y)


@slow
@pytest.mark.parametrize("kinds", [2, 36])
def test_features_that_many_nodes_share_or_none(kinds):
    features = np.random.default_rng(0).normal(size=(kinds, 5))[np.arange(36) % kinds]
    field = Autologistic(Graph.grid(6, 6), features)
    assert_density(m := with_features(field, field.simulate(np.zeros(7), seed=0), 0.5))
    assert TemperedSMC(m, particles=200, seed=0).run().move == "hmc"
