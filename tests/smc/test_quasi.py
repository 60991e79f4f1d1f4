"""Sequential quasi-Monte Carlo: unbiased, far more precise, and like any other run."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats
from scipy.stats import qmc

from ppl import (
    PMMH,
    SMC,
    CompileError,
    DiagnosticWarning,
    ModelError,
    Stream,
    load,
    log_likelihood,
    model,
    observe,
    sample,
)
from ppl.distributions import Bernoulli, Gamma, Normal, Poisson
from ppl.filtering import Sweeper
from ppl.numerics import address_of, hilbert, sobol
from ppl.testing import hmm_posterior, kalman_posterior
from tests.models import HMM, hmm, linear, linear_posterior
from tests.resuming import assert_identical, drifting
from tests.smc.test_every_sampler import exact_drifting
from tests.speed import slow
from tests.statistics import FALSE_ALARM_RATE, agrees, evidence_agrees, mean_agrees, replicates

Y = np.round(0.4 + 0.5 * np.sin(np.arange(20.0)), 2)


def points(key, size, width):
    return np.array(
        [[sobol.QuasiDraws(key, 3, i, j).uniform() for j in range(width)] for i in range(size)]
    )


def test_the_points_are_scipys_scrambled():
    """Two points share as many leading digits as they did before."""
    own, theirs = points(0, 256, 32), qmc.Sobol(32, scramble=False).random(256)
    theirs = theirs[np.argsort(np.arange(256) ^ (np.arange(256) >> 1))]  # Out of Gray's order.
    for digits in (1, 3, 6, 8):
        cells = [(x * 2**digits).astype(int) for x in (own, theirs)]
        np.testing.assert_array_equal(*(x[:, None] == x for x in cells))


def test_each_particles_draws_are_independent_and_uniform():
    draws = np.array([points(key, 3, 34)[2] for key in range(1500)])
    assert stats.kstest(draws.ravel(), "uniform").pvalue > FALSE_ALARM_RATE
    assert np.abs(np.corrcoef(draws.T) - np.eye(34)).max() < 5.5 / math.sqrt(1500)


def test_the_normal_quantile():
    p = np.r_[np.linspace(0.001, 0.999, 200), np.logspace(-16, -1, 100), 1 - 2.0**-53]
    np.testing.assert_allclose([*map(sobol.normal_quantile, p)], special.ndtri(p), rtol=1e-14)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_hilberts_curve_goes_from_cell_to_neighbouring_cell(axes):
    """Two values on an axis lie in its two halves. Constant rows and ignored ones play no part."""
    corners = np.random.default_rng(0).permutation([*itertools.product([-1.0, 1.0], repeat=axes)])
    rows = np.vstack([np.ones(len(corners)), corners.T, np.arange(len(corners))])
    kinds, room = (
        np.r_[[hilbert.FLOATS] * (axes + 1), hilbert.IGNORED],
        hilbert.OrderRoom.of(*rows.shape[::-1]),
    )
    hilbert.hilbert_order(address_of(rows := np.ascontiguousarray(rows)), kinds, room)
    assert ((np.diff(corners[room.slots[0]], axis=0) != 0).sum(axis=1) == 1).all()


@pytest.mark.parametrize("size", [300, 70_000])
def test_neighbours_in_the_order_are_near(size):
    rows, room = np.random.default_rng(0).normal(size=(2, size)), hilbert.OrderRoom.of(size, 2)
    hilbert.hilbert_order(address_of(rows), np.full(2, hilbert.FLOATS), room)
    assert sorted(room.slots[0]) == [*range(size)]
    steps = np.linalg.norm(np.diff(special.ndtr(rows[:, room.slots[0]])), axis=0)
    assert steps.mean() < 1.3 / math.sqrt(size)


@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
def test_it_is_unbiased_and_far_more_precise():
    exact = linear_posterior(Y)
    few = replicates(SMC, linear(Y), runs=300, particles=13, quasi=True)
    assert evidence_agrees(few, exact.log_evidence)
    plain, quasi = (replicates(SMC, linear(Y), 40, 1000, quasi=own) for own in (False, True))
    assert evidence_agrees(quasi, exact.log_evidence, ceiling=0.01)
    assert mean_agrees(quasi, "x", exact.smoothed_mean, ceiling=0.03)
    assert np.var([r.log_evidence for r in plain]) > 30 * np.var([r.log_evidence for r in quasi])
    assert quasi[0].log_evidence_error is None and (quasi[0].ess < 1000).all()
    value, error = log_likelihood(linear(Y), quasi=True, seed=0)
    assert abs(value - exact.log_evidence) < 6 * error < 0.03


def test_steps_in_python_and_in_native_code_agree(tmp_path):
    m = drifting(Y)
    whole = SMC(m, particles=600, quasi=True, seed=0, threads=2).run()
    sampler = SMC(m, particles=600, quasi=True, seed=0, threads=1)
    for _ in range(7):
        sampler.step()
    assert_identical(sampler.copy().run(), whole)
    sampler.save(tmp_path / "run.ppl")
    assert_identical(load(tmp_path / "run.ppl", m).run(), whole)
    engine = PMMH(m, params=["drift"], quasi=True)._state.engine
    native, stepwise = (
        Sweeper(64, math.inf).sweep(engine, 5, (), advice=own) for own in (None, "?")
    )
    assert native.log_evidence == pytest.approx(stepwise.log_evidence, abs=1e-12)
    np.testing.assert_array_equal(native.slots, stepwise.slots)


@slow
def test_pmmh():
    means = exact_drifting(y := [0.6, 0.9])[1]
    results = replicates(PMMH, drifting(y), particles=8, params=["drift"], quasi=True)
    assert all(mean_agrees(results, *pair, ceiling=0.06) for pair in means.items())


@model
def plane(y):
    x = np.zeros(2)
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(0.8 * x[::-1], 0.5))
        yield observe(Normal(x[0], 0.5), y[t])


@model
def counted(y):
    """How many draws a step makes is random, and some have no quantile function."""
    for value in y:
        total = 0.0
        for _ in range(1 + (yield sample(None, Poisson(20.0)))):
            total += yield sample(None, Gamma(0.5, 4.0))
        yield observe(Poisson(total), value)


def exact_counted(y):
    n = np.arange(100)[:, None]
    return np.log(stats.poisson.pmf(n, 20).T @ stats.nbinom.pmf(y, 0.5 * (n + 1), 0.8)).sum()


@slow
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
def test_other_states_and_draws():
    start = {"initial_mean": [0, 0], "initial_cov": np.eye(2) / 4, "transition_cov": np.eye(2) / 4}
    turn = {"transition": 0.8 * np.eye(2)[::-1], "emission": [[1, 0]], "emission_cov": 0.25}
    for m, exact in [
        (plane(Y), kalman_posterior(Y, **start, **turn).log_evidence),
        (hmm([0, 0, 1, 2], **HMM), hmm_posterior([0, 0, 1, 2], **HMM).log_evidence),
        (counted([1, 6, 3]), exact_counted([1, 6, 3])),
    ]:
        assert evidence_agrees(replicates(SMC, m, 200, 50, quasi=True), exact, ceiling=0.15)


@slow
def test_a_stream_with_no_history_and_a_check_of_fit():
    @model
    def online(items):
        x = 0.0
        for t, value in enumerate(items):
            x = yield sample(("x", t), Normal(0.5 * x + 0.2 * (t > 0), 0.1**0.5 if t else 1.0))
            yield observe(Normal(x, 0.1**0.5), value)

    sampler = SMC(online(Stream()), particles=2048, quasi=True, history=False, seed=0)
    for part in np.split(Y, 4):
        sampler.feed(part)
    assert sampler.result().log_evidence == pytest.approx(
        linear_posterior(Y).log_evidence, abs=0.02
    )
    fits = replicates(SMC, linear(Y), quasi=True)
    ahead = [fit.one_step_ahead(seed=k).mean(("y", 1)) for k, fit in enumerate(fits)]
    assert agrees(ahead, 0.5 * linear_posterior(Y).filtered_mean[0] + 0.2, ceiling=0.03)


@slow
def test_an_error_in_one_particle_is_the_models_own():
    @model
    def risky(y):
        for value in y:
            yield observe(Normal(0.0, (yield sample(None, Normal(3.0, 1.0)))), value)

    with pytest.raises(ModelError, match="Normal needs scale"):
        SMC(risky(Y), quasi=True, seed=0).run()


@model
def forked(y):
    x = 0.0
    for value in y:
        if (yield sample(None, Bernoulli(0.5))):
            up = yield sample(None, Normal(x + 0.1, 0.5))
            yield observe(Normal(up, 0.5), value)
            x = 0.9 * up
        else:
            down = yield sample(None, Normal(x - 0.1, 0.5))
            yield observe(Normal(down, 0.5), value)
            x = down


@slow
def test_variables_that_are_dead_for_some_particles_do_not_count(tmp_path):
    sampler = SMC(m := forked(Y), particles=100, quasi=True, history=False, seed=1)
    for _ in range(7):
        sampler.step()
    sampler.save(tmp_path / "run.ppl")
    assert load(tmp_path / "run.ppl", m).run().log_evidence == sampler.run().log_evidence


SPREAD = 1.0


@slow
def test_a_check_of_fit_notices_a_global_that_has_changed(monkeypatch):
    @model
    def spread_out(y):
        for value in y:
            yield observe(Normal((yield sample(None, Normal(0.0, 1.0))), SPREAD), value)

    result = SMC(spread_out(Y), quasi=True, seed=0).run()
    monkeypatch.setitem(globals(), "SPREAD", 10.0)
    with pytest.warns(DiagnosticWarning, match="may have changed"):
        result.one_step_ahead()


def test_what_it_refuses():
    @model
    def listing(y):
        past = [0.0]
        for value in y:
            past.append((yield sample(None, Normal(past[-1], 1.0))))
            yield observe(Normal(sum(past), 1.0), value)

    with pytest.raises(CompileError, match="puts the particles in order by their numbers"):
        SMC(listing(Y), quasi=True)
    with pytest.raises(CompileError, match='no engine="tasks"'):
        SMC(linear(Y), quasi=True, engine="tasks")
    with pytest.raises(ValueError, match="leave out `resampler`"):
        SMC(linear(Y), quasi=True, resampler="residual")
