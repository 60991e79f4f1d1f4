"""Work that is done for a block of particles at once gives what tasks give one by one."""

import math

import numpy as np
import pytest

from ppl import SIS, SMC, ModelError, explain, model, observe, record, sample
from ppl.distributions import Bernoulli, Beta, Binomial, Gamma, NegativeBinomial, Normal, Poisson
from tests.compiler.agreement import assert_agree_natively
from tests.speed import slow


def source_of(m):
    return SMC(m, particles=1, engine="compiled")._state.engine._compiled.program.source


@model
def outbreak(y, size):
    ill = 3
    for t in range(len(y)):
        rate = yield sample(("rate", t), Gamma(0.5 + ill, 0.1))
        if (yield sample(("spreads", t), Bernoulli(0.6))):
            chance = yield sample(("chance", t), Beta(0.7, 1.0 + ill))
            ill = yield sample(("ill", t), Binomial(size - ill, chance))
        elif ill > 5:
            ill = min((yield sample(("fewer", t), Poisson(rate))), size)
        yield observe(Binomial(ill + 200_000 * (ill % 2) + size, 0.5), y[t], step=False)
        yield observe(NegativeBinomial(rate, 0.5), y[t])


@pytest.mark.filterwarnings("ignore:the effective sample size")
@pytest.mark.parametrize("particles", [1, 273])
def test_counts_under_branches(particles):
    assert_agree_natively(m := outbreak([30, 45, 20], 60), particles)
    assert source_of(m).count("count_from") == 2
    assert all(
        "for all particles" in line for line in source_of(m).splitlines() if "count_from" in line
    )


@slow
def test_a_particle_with_bad_parameters_raises_and_does_not_hang():
    @model
    def careless(scale):
        x = yield sample("x", Normal(3.0, 1.0))
        yield sample("n", Poisson(scale * x))
        yield sample("g", Gamma(scale * x, 1.0))

    for scale in (100.0, math.inf, 1e300):
        with pytest.raises(ModelError):
            SIS(careless(scale), particles=5000, seed=0, engine="compiled").run()


@model
def products(X, panels):
    beta = yield sample("beta", Normal(np.zeros(2 * X.shape[1]), 1.0))
    yield record("strided", X @ beta[::-2])
    yield record("left", (X @ beta[1 : 1 + X.shape[1]]) @ X)
    for t in range(len(panels)):
        yield observe(Normal(panels[t] @ beta, 9.0), np.zeros(panels.shape[1]))
    if beta[0] > 0:
        yield record("some", X @ beta[::2])


@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (40, 19), (0, 2)])
def test_a_matrix_of_data_times_each_particles_vector(shape):
    rng = np.random.default_rng(0)
    X, panels = rng.normal(size=shape[::-1]).T, rng.normal(size=(2, 5, 2 * shape[1]))
    assert_agree_natively(m := products(X, panels), 270)
    assert source_of(m).count("multiply_block") == 4


def test_a_product_does_not_depend_on_the_other_particles():
    rng = np.random.default_rng(0)
    m = products(rng.normal(size=(40, 19)), rng.normal(size=(2, 5, 38)))
    few, many = (SIS(m, particles=n, seed=0, engine="compiled").run() for n in (3, 600))
    assert few["left"].tolist() == many["left"][:3].tolist()


def test_what_follows_from_fixed_values_alone_is_worked_out_once():
    @model
    def growth(y):
        rate = yield sample("rate", Normal(0.0, 1.0))
        for t in range(len(y)):
            yield observe(
                Normal((yield sample(("x", t), Normal(math.exp(rate * t), 1.0))), 1.0), y[t]
            )

    assert_agree_natively(m := growth([1.0, 2.0]).fix({"rate": 0.5}))
    assert "shared by all: rate" in str(explain(m))
    assert_agree_natively(growth([1.0, 2.0]).fix({"rate": math.nan}))
