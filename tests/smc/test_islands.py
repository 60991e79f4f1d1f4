"""`IslandSMC` against exact answers."""

import math

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import IslandSMC, factor, model, sample
from ppl.distributions import Bernoulli, Normal
from ppl.smc import _islands
from tests.compiler.agreement import assert_same
from tests.models import linear, linear_posterior, locally_optimal, location
from tests.resuming import Y, assert_identical, engines
from tests.smc.test_resuming import shapeshifter
from tests.speed import slow, slow_if
from tests.statistics import evidence_agrees, replicates

LONG = np.round(0.4 + 0.6 * np.sin(np.arange(20.0)), 2)


def evidence_is_unbiased():
    """Islands this small are resampled in most runs."""
    m, exact = location(LONG), stats.multivariate_normal.logpdf(LONG, cov=np.eye(len(LONG)) + 1)
    options = {"islands": 6, "particles": 2, "engine": "compiled"}
    return evidence_agrees(replicates(IslandSMC, m, runs=1000, **options), exact)


@slow
def test_the_evidence_is_unbiased():
    assert evidence_is_unbiased()


@slow
def test_keeping_only_the_best_island_is_rejected(monkeypatch):
    monkeypatch.setattr(_islands, "systematic", lambda w, rng: np.full(len(w), w.argmax()))
    assert not evidence_is_unbiased()


def test_the_last_state_has_its_exact_posterior():
    options = {"islands": 8, "particles": 100, "engine": "compiled"}
    results = [IslandSMC(linear(LONG), seed=seed, **options).run() for seed in range(40)]
    means = np.array([result.mean(("x", 19)) for result in results])
    exact = linear_posterior(LONG).filtered_mean[-1]
    assert abs(means.mean() - exact) < 4 * means.std() / math.sqrt(len(means)) < 0.05
    result = results[0]
    assert result["x"].shape == (800, 20) and result.weights.sum() == pytest.approx(1)
    assert result.ess[-1] > 100 and result.increments.sum() == pytest.approx(result.log_evidence)
    assert result.mean(("x", 19)) == pytest.approx(result.weights @ result["x", 19])


def test_an_island_is_resampled_and_its_copies_go_different_ways():
    sampler = IslandSMC(linear(LONG[:19]), islands=12, particles=1, seed=0, engine="compiled")
    x = sampler.run()["x"]
    assert len(np.unique(x[:, 0])) < 6 and len(np.unique(x[:, -1])) == 12


@pytest.mark.parametrize("m", [shapeshifter(Y), linear(Y, propose=locally_optimal)], ids=repr)
def test_the_engines_agree_and_steps_change_nothing(m):
    options = {"islands": 6, "particles": 3, "seed": 1}
    tasks, compiled = (IslandSMC(m, engine=e, **options) for e in ("tasks", "compiled"))
    whole, steps = compiled.copy().run(), 0
    while not compiled.done:
        compiled.step()
        steps += 1
    assert steps == len(whole.ess) + 1
    assert_identical(compiled.result(), whole)
    assert_same(tasks.run().increments, whole.increments)
    assert_same(tasks.result().weights, whole.weights)


@model
def perilous(steps, chance):
    for t in range(steps):
        yield factor(0.0 if (yield sample(("lives", t), Bernoulli(chance))) else -math.inf)


@engines
@slow_if(lambda engine: engine == "compiled")
def test_islands_may_die_unless_all_do(engine, tmp_path):
    sampler = IslandSMC(m := perilous(10, 0.8), islands=100, particles=1, seed=0, engine=engine)
    for _ in range(3):
        sampler.step()
    sampler.save(tmp_path / "run.ppl")
    result = sampler.run()
    assert result.log_evidence == pytest.approx(10 * math.log(0.8), abs=0.8)
    assert result["lives"][result.weights > 0].all()
    assert_identical(ppl.load(tmp_path / "run.ppl", m).run(), result)
    with pytest.raises(ppl.DegeneracyError, match="at step 0"):
        IslandSMC(perilous(3, 0.0), particles=5, engine=engine).run()


def test_a_collapse_across_islands_is_seen():
    @model
    def static():
        x = yield sample("x", Normal(0.0, 1.0))
        for _ in range(30):
            yield factor(-20 * x**2)

    result = IslandSMC(static(), islands=100, particles=2, seed=0).run()
    with pytest.warns(ppl.DiagnosticWarning, match="collapsed"):
        result.mean("x")


@pytest.mark.parametrize(
    "options", [{"islands": 0}, {"islands": 10**6}, {"islands": 10_000, "particles": 10**6}]
)
def test_absurd_sizes_are_refused(options):
    with pytest.raises(ValueError, match="islands"):
        IslandSMC(linear(Y), **options)
