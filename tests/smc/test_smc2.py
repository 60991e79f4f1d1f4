import numpy as np
import pytest

from ppl import SMC2, DegeneracyError, DiagnosticWarning, ModelError, factor, model, observe, sample
from ppl.distributions import Bernoulli, DiscreteUniform, Normal, Uniform
from ppl.smc import _smc2
from tests.models import coin, regression, regression_posterior
from tests.smc.exact import CASES, SERIES, Exact, autoregression, exact_autoregression, matches
from tests.speed import slow, slow_if
from tests.statistics import agrees, evidence_agrees, mean_agrees, replicates


def runs(m, params, count=16, particles=400, **options):
    return replicates(SMC2, m, count, particles, params=params, engine="compiled", **options)


@pytest.mark.parametrize("case", CASES)
@slow_if(lambda case: case != "autoregression")
def test_exact_posteriors(case):
    exact = CASES[case]()
    results = runs(exact.model, exact.params, inner_particles=5)
    assert matches(results, exact) and all(len(r.acceptance) for r in results)


def test_the_evidence_and_the_posterior_at_each_step():
    samplers = [
        SMC2(autoregression(SERIES), params=["a"], inner_particles=8, seed=seed)
        for seed in range(12)
    ]
    for steps in range(1, len(SERIES) + 1):
        for sampler in samplers:
            sampler.step()
        results = [sampler.result() for sampler in samplers]
        assert matches(results, exact_autoregression(steps))
        assert results[0]["x"].shape == (500, steps) and len(results[0].increments) == steps


@slow
def test_with_no_states_it_is_resample_move(monkeypatch):
    monkeypatch.delattr(_smc2, "FilterBank")
    results = runs(coin(), ["p"], 36, inner_particles=1_000_000)
    assert evidence_agrees(results, -70.221009) and mean_agrees(results, "p", 0.5, ceiling=0.01)
    assert len(np.unique(results[0]["p"])) > 350 and len(results[0].increments) == 100
    assert matches(runs(regression(), ["beta", "sigma"]), Exact(None, [], *regression_posterior()))


@model
def late(has_state):
    a = yield sample("a", Normal(0.0, 1.0))
    yield observe(Normal(a, 0.2), 1.0)
    b = yield sample("b", Normal(a, 1.0))
    noise = (yield sample("noise", Normal(0.0, 1.0))) if has_state else 0.0
    yield observe(Normal(b + noise, 0.2), 1.0)
    yield observe(Normal(0.0, 1.0), 0.0)


@slow
def test_a_late_parameter_is_moved_too_unless_there_are_states():
    exact = np.linalg.solve([[27, -1], [-1, 26]], [25, 25])
    assert agrees([[r.mean("a"), r.mean("b")] for r in runs(late(False), ["a", "b"])], exact)
    with pytest.raises(ModelError, match='"b" is drawn after the first observation'):
        SMC2(late(True), params=["a", "b"], particles=5, engine="tasks")


def test_errors():
    @model
    def nested(y):
        top = yield sample("top", Uniform(0.0, 1.0))
        under = yield sample("under", Uniform(0.0, top))
        yield observe(Uniform(0.0, under), y, name="y")

    options = {"particles": 20, "inner_particles": 3, "seed": 0, "engine": "tasks"}
    with pytest.raises(
        ModelError, match='prior of "under" depends on a draw that is not in params'
    ):
        SMC2(nested(0.1), params=["under"], **options)
    with pytest.raises(ModelError, match='did you mean "under"'):
        SMC2(nested(0.1), params=["undr"], **options)
    with pytest.raises(DegeneracyError, match='site "y"'):
        SMC2(nested(5.0), params=["top"], **options).run()
    with pytest.raises(ValueError, match="particles times inner_particles"):
        SMC2(autoregression(SERIES), params=["a"], particles=10**6, inner_particles=10**6)


def test_filters_that_are_too_noisy_give_a_warning():
    y = 3 * np.sin(np.arange(60.0) ** 2)
    with pytest.warns(DiagnosticWarning, match="more inner_particles"):
        SMC2(autoregression(y), params=["a"], particles=200, inner_particles=1, seed=0).run()


def test_a_prior_that_only_shifts_with_a_state_is_refused():
    @model
    def shifted():
        centre = yield sample("centre", Normal(0.0, 1.0))
        yield sample("a", Uniform(centre - 1, centre + 1))

    with pytest.raises(ModelError, match='prior of "a" depends'):
        SMC2(shifted(), params=["a"], particles=20, engine="tasks")


def test_a_proposal_on_which_the_model_fails_is_rejected():
    @model
    def scaled():
        scale = yield sample("scale", Normal(1.0, 0.25))
        for t in range(30):
            yield observe(Normal((yield sample(("x", t), Normal(0.0, 0.01))), scale), 0.02)

    with pytest.warns(DiagnosticWarning, match="rejected"):
        result = SMC2(scaled(), params=["scale"], particles=200, inner_particles=4, seed=0).run()
    assert result.mean("scale") < 0.1


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
@slow_if(lambda engine: engine == "compiled")
def test_so_is_one_on_which_only_some_particles_of_its_filter_fail(engine):
    @model
    def fragile():
        a = yield sample("a", Normal(0.0, 1.0))
        is_odd = yield sample("odd", Bernoulli(0.2))
        yield observe(Normal(a, 0.5 if a < 3.0 or not is_odd else -1.0), 3.0)
        yield observe(Normal(a, 0.5), 3.0)

    options = {"particles": 60, "inner_particles": 40, "seed": 0, "engine": engine}
    with pytest.warns(DiagnosticWarning) as caught:
        result = SMC2(fragile(), params=["a"], **options).run()
    assert any("rejected" in str(warning.message) for warning in caught)
    assert result.mean("a") > 2 and result["a"].max() < 3


@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
@slow
def test_so_is_one_that_fails_where_the_present_values_could_fail_too():
    @model
    def risky(y):
        mu = yield sample("mu", Normal(0.0, 0.3))
        for t in range(len(y)):
            x = yield sample(("x", t), Normal(mu, 1.0))
            yield observe(Normal(x, 6.0 - x if t == 1 else 1.0), y[t])

    result = SMC2(
        risky(np.full(60, 4.5)), params=["mu"], particles=200, inner_particles=50, seed=0
    ).run()
    assert result.mean("mu") > 2 and result["x"][:, 1].max() < 6


@pytest.mark.filterwarnings("ignore:.*accepted a move")
@slow
def test_filters_that_end_early_mix_with_those_that_go_on():
    @model
    def stopping():
        steps = yield sample("steps", DiscreteUniform(1, 6))
        for t in range(steps):
            yield observe(Normal((yield sample(("x", t), Normal(0.0, 1.0))), 0.1), 0.0)
            yield factor(3.0)

    for seed in range(10):
        options = {"params": ["steps"], "particles": 4, "inner_particles": 2, "seed": seed}
        tasks, compiled = (
            SMC2(stopping(), engine=e, **options).run() for e in ("tasks", "compiled")
        )
        assert tasks.mean("x") == pytest.approx(compiled.mean("x"), nan_ok=True)


@pytest.mark.parametrize("has_state", [False, True])
@slow
def test_a_sharp_observation_is_brought_in_by_powers(has_state):
    @model
    def sharp():
        a = yield sample("a", Normal(0.0, 1e4))
        b = yield sample("b", Normal(0.0, 1e4), proposal=Normal(0.0, 2e4))
        noise = (yield sample("noise", Normal(0.0, 0.6))) if has_state else 0.0
        yield observe(Normal(a + noise, 0.8 if has_state else 1.0), 3.0)
        yield observe(Normal(b, 1.0), 5.0)

    results = runs(sharp(), ["a", "b"], 50 if has_state else 120, inner_particles=8)
    assert evidence_agrees(results, -np.log(2 * np.pi * 1e8)) and results[0].ess.min() > 20
    assert np.std([r.log_evidence for r in results]) < 1 and len(results[0].increments) == 2
    assert agrees([[r.mean("a"), r.mean("b"), r.std("a")] for r in results], [3, 5, 1])
