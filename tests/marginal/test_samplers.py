"""A marginal model under each sampler, and all that can be done with its result."""

import concurrent.futures
import itertools
import multiprocessing
import pickle

import numpy as np
import pytest
from scipy import special

import ppl
from ppl import NUTS, SMC, CompileError, MaximumLikelihood, SaveFileError, Stream, load
from ppl.testing import kalman_posterior
from tests.marginal.models import switching
from tests.marginal.oracles import by_quadratic
from tests.resuming import SAMPLERS, drifting
from tests.speed import slow
from tests.statistics import agrees, evidence_agrees, mean_agrees, replicates

pytestmark = [
    slow,
    pytest.mark.filterwarnings("ignore:the model never forgets its past, because of `marginalize`"),
]
Y = [0.4, 2.6, 2.2, -0.9]
CHAIN = {"params": ["drift"], "warmup": 30}
OPTIONS = {
    ppl.SIS: {"particles": 1000},
    ppl.SMC: {"particles": 1000},
    ppl.IslandSMC: {"particles": 300, "islands": 4},
    ppl.TemperedSMC: {"particles": 300},
    ppl.SMC2: {"particles": 900, "params": ["drift"], "inner_particles": 8},
    ppl.PMMH: CHAIN | {"particles": 20, "draws": 1000},
    ppl.ParticleGibbs: CHAIN | {"particles": 6, "draws": 600},
}


def switching_posterior(m, steps=4):
    """The log evidence and the means, from each path of regimes."""
    paths = list(itertools.product([0, 1], repeat=steps))
    given = [by_quadratic(m.condition({"wild": np.array(path)})) for path in paths]
    logs = np.array([log for log, _, _ in given])
    shares = special.softmax(logs)
    means = {"wild": shares @ paths, "drift": shares @ [own["drift"] for _, own, _ in given]}
    means["x"] = shares @ [[own["x", t] for t in range(steps)] for _, own, _ in given]
    return special.logsumexp(logs), means


@pytest.mark.parametrize("sampler", OPTIONS)
def test_a_switching_model_against_enumeration(sampler):
    log_evidence, means = switching_posterior(switching(Y))
    results = replicates(sampler, switching(Y).marginalize("x"), 20, **OPTIONS[sampler])
    assert all(mean_agrees(results, *pair, ceiling=0.08) for pair in means.items())
    assert np.allclose(results[0]["size"], np.exp(results[0]["x"] / 2))
    assert np.array_equal(results[0].returned, results[0]["x"][:, -1])
    if sampler not in (ppl.PMMH, ppl.ParticleGibbs):
        assert evidence_agrees(results, log_evidence, ceiling=0.1)


@pytest.mark.parametrize("options", [{"quasi": True}, {"watch": ["x"]}])
def test_other_filters(options):
    log_evidence, means = switching_posterior(switching(Y))
    results = replicates(SMC, switching(Y).marginalize(["x", "drift"]), 20, **options)
    assert all(mean_agrees(results, *pair, ceiling=0.08) for pair in means.items())
    assert evidence_agrees(results, log_evidence, ceiling=0.1)
    if "watch" in options:
        filtered = [switching_posterior(switching(Y[:t]), t)[1]["x"][-1] for t in range(1, 5)]
        assert agrees([r.filtered("x").mean for r in results], filtered, 0.08)


def test_the_smoother():
    _, means = switching_posterior(switching(Y))
    m = switching(Y).marginalize(["x", "drift"])
    results = replicates(ppl.BackwardSmoother, m, 20, paths=200)
    assert all(mean_agrees(results, *pair, ceiling=0.08) for pair in means.items())


@pytest.mark.parametrize("sampler", [NUTS, ppl.TemperedSMC, ppl.PMMH, ppl.ParticleGibbs, ppl.SMC2])
def test_with_only_a_parameter_left(sampler):
    _, means, _ = by_quadratic(m := drifting(Y))
    options = {"draws": 200, "warmup": 100} if sampler is NUTS else OPTIONS[sampler]
    results = [sampler(m.marginalize("x"), seed=seed, **options).run() for seed in range(12)]
    for name in ("drift", ("x", 0), ("twice", 3)):
        assert mean_agrees(results, name, means[name], ceiling=0.12)


def level_posterior(y, drift):
    settings = {"transition": 0.5, "transition_cov": 0.25, "emission_cov": 0.25, "drift": drift}
    return kalman_posterior(y, initial_mean=drift, initial_cov=0.25, **settings)


def test_maximum_likelihood_is_exact():
    result = MaximumLikelihood(drifting(Y).marginalize("x"), params=["drift"], seed=0).run()
    best = level_posterior(Y, drift := result.estimate["drift"])
    assert result.log_likelihood == pytest.approx(best.log_evidence, abs=1e-9)
    assert result.standard_errors["drift"] > 0
    assert all(
        level_posterior(Y, drift + h).log_evidence < best.log_evidence for h in (-1e-3, 1e-3)
    )
    assert np.abs(result.mean("x") - best.smoothed_mean).max() < 0.06
    assert np.abs(result.std("x") - best.smoothed_cov**0.5).max() < 0.06


def test_maximum_likelihood_with_particles_too():
    m, grid = switching(Y), np.linspace(-0.5, 1.5, 21)
    logs = [switching_posterior_at(m, drift) for drift in grid]
    result = MaximumLikelihood(m.marginalize("x"), params=["drift"], particles=300, seed=0).run()
    assert switching_posterior_at(m, result.estimate["drift"]) > max(logs) - 0.05


def switching_posterior_at(m, drift):
    return switching_posterior(m.fix({"drift": drift}), len(Y))[0]


def test_a_forecast_and_a_check_of_fit():
    y, drift = np.r_[Y, np.nan, np.nan], {"drift": 0.3}
    result = SMC(drifting(Y).fix(drift).marginalize("x"), particles=4000, seed=0).run()
    exact = level_posterior(y, 0.3)
    for longer in (drifting(y).fix(drift), drifting(y).fix(drift).marginalize("x")):
        forecast = result.predict(longer, draws=4000, seed=0)
        assert np.abs(forecast.mean("x") - exact.smoothed_mean).max() < 0.04
        assert np.abs(forecast.std("x") - exact.smoothed_cov**0.5).max() < 0.04
    assert np.abs(result.replicate(seed=0).mean("observed") - exact.smoothed_mean[:4]).max() < 0.1
    ahead = result.one_step_ahead(draws=4000, seed=0)
    mean, cov = np.r_[0.0, exact.filtered_mean[:3]], np.r_[0.0, exact.filtered_cov[:3]]
    assert np.abs(ahead.mean("observed") - (0.5 * mean + 0.3)).max() < 0.05
    assert np.abs(ahead.std("observed") - (0.25 * cov + 0.5) ** 0.5).max() < 0.05
    assert ppl.simulate(drifting(Y).marginalize("x"), draws=5)["x"].shape == (5, 4)


@pytest.mark.parametrize("name", [name for name in SAMPLERS if "no-history" not in name])
def test_it_stops_saves_and_resumes(name, tmp_path):
    sampler, function, options = SAMPLERS[name]
    if function is not drifting:
        pytest.skip("its model has nothing else to draw")
    m = (drifting(Y) if sampler is NUTS else switching(Y)).marginalize("x")
    whole, own = sampler(m, seed=0, **options).run(), sampler(m, seed=0, **options)
    own.step()
    own.step()
    own.save(tmp_path / "run.ppl")
    for result in (load(tmp_path / "run.ppl", m).run(), own.copy().run()):
        assert np.allclose(result["x"], whole["x"])
    assert np.array_equal(pickle.loads(pickle.dumps(whole))["x"], whole["x"])
    with pytest.raises(SaveFileError):
        load(tmp_path / "run.ppl", m._whole())


def test_on_workers_and_threads():
    m, options = switching(Y).marginalize("x"), CHAIN | {"draws": 20, "chains": 2, "seed": 0}
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        remote = ppl.PMMH(m, **options).run(executor=pool)
    assert np.array_equal(remote["x"], ppl.PMMH(m, threads=2, **options).run()["x"])


def test_a_stream_and_a_result_so_far():
    sampler = SMC(drifting(Stream()).fix({"drift": 0.3}).marginalize("x"), particles=4000, seed=0)
    sampler.result()
    for count, value in enumerate(Y, 1):
        sampler.feed([value])
        result, exact = sampler.result(), level_posterior(Y[:count], 0.3)
        assert result.log_evidence == pytest.approx(exact.log_evidence)
        assert np.abs(result.mean("x") - exact.smoothed_mean).max() < 0.03


def test_before_the_first_step_nothing_is_drawn():
    result = SMC(drifting(Y).marginalize("x"), particles=10, seed=0).result()
    for name in ("drift", "x"):
        with pytest.raises(KeyError, match="no site"):
            result[name]


def test_exports():
    result = NUTS(drifting(Y).marginalize("x"), draws=50, warmup=50, seed=0).run()
    data = result.to_arviz()
    assert data.posterior["x"].shape == data.log_likelihood["observed"].shape == (4, 50, 4)
    assert "twice[3]" in result.to_dataframe()
    assert "x[3]" in result.summary()


def test_what_needs_python_is_refused():
    m = drifting(Y).marginalize("x")
    for call in (lambda: SMC(m, engine="tasks"), m.evaluate, m.task):
        with pytest.raises(CompileError, match="marginalize"):
            call()
    with pytest.raises(CompileError, match="history=False"):
        SMC(m, history=False)
