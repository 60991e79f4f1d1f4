"""`step=False`, and the warnings that name it."""

import itertools
import math
import warnings

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import SMC, DiagnosticWarning, ModelError, Stream, factor, model, observe, record, sample
from ppl.accumulators import TemperedLikelihood
from ppl.distributions import Bernoulli, DiscreteUniform, Normal, Poisson
from tests.compiler.agreement import assert_agree, without_gradients
from tests.resuming import engines
from tests.speed import slow, slow_if
from tests.statistics import agrees, evidence_agrees, mean_agrees, replicates

Y = [0.3, -0.2, 0.8, 0.1, 0.1, -0.5]
drifts = pytest.warns(DiagnosticWarning, match="out of step.*step=False")
compiled_is_slow = slow_if(lambda engine: engine == "compiled")


@model
def doubling(turns, step=False):
    """E[2**n] = e, so each turn has the log evidence -2, and n is then Poisson(2)."""
    for t in range(turns):
        n = yield sample(("n", t), Poisson(1.0))
        for _ in range(n):
            yield factor(math.log(2), step=step)
        yield factor(-3.0)


@model
def two_gauges(first, second, joined=True):
    """Its last observation comes after its last step."""
    mu = yield sample("mu", Normal(0.0, 1.0))
    for t in range(len(first)):
        x = yield sample(("x", t), Normal(mu, 1.0))
        yield observe(Normal(x, 1.5), first[t], "first", step=not joined)
        yield observe(Normal(x, 1.0), second[t], "second")
    yield observe(Normal(mu, 1.5), 1.0, "last", step=False)


def exact_two_gauges(first, second):
    loadings = np.array([[1, 1, 0], [1, 0, 1], [1, 1, 0], [1, 0, 1], [1, 0, 0]])
    cov = loadings @ loadings.T + np.diag([2.25, 2.25, 1, 1, 2.25])
    data = [*first, *second, 1.0]
    return stats.multivariate_normal(cov=cov).logpdf(data), np.linalg.solve(cov, data).sum()


GAUGES = [0.5, -0.4], [0.9, 0.2]
CHAIN = {"params": ["mu"], "warmup": 100}
OPTIONS = {
    ppl.SIS: {"particles": 1000},
    ppl.SMC: {"particles": 500, "ess_threshold": 1},
    ppl.IslandSMC: {"particles": 200},
    ppl.BackwardSmoother: {"particles": 500, "paths": 200},
    ppl.TemperedSMC: {"particles": 150},
    ppl.SMC2: {"particles": 200, "params": ["mu"], "inner_particles": 5},
    ppl.PMMH: CHAIN | {"particles": 10, "draws": 300},
    ppl.ParticleGibbs: CHAIN | {"particles": 4, "draws": 150},
}


@engines
@pytest.mark.parametrize("sampler", OPTIONS)
@pytest.mark.filterwarnings("ignore::ppl.PerformanceWarning")
@slow_if(lambda sampler, engine: engine == "tasks" or sampler is not SMC)
def test_every_sampler_is_right(sampler, engine):
    log_evidence, mu = exact_two_gauges(*GAUGES)
    if engine == "tasks" and sampler in (ppl.TemperedSMC, ppl.PMMH, ppl.ParticleGibbs):
        few = OPTIONS[sampler] | ({"draws": 20} if "draws" in OPTIONS[sampler] else {})
        both = [sampler(two_gauges(*GAUGES), seed=0, engine=e, **few) for e in (engine, "compiled")]
        with without_gradients:
            assert both[0].run()["mu"] == pytest.approx(both[1].run()["mu"])
        return
    results = replicates(sampler, two_gauges(*GAUGES), engine=engine, **OPTIONS[sampler])
    assert mean_agrees(results, "mu", mu, ceiling=0.12)
    assert results[0].log_evidence is None or evidence_agrees(results, log_evidence)


@engines
@slow_if(lambda engine: engine == "tasks")
def test_a_random_number_of_factors(engine):
    turns, particles = (300, 10_000) if engine == "compiled" else (10, 1000)
    result = SMC(doubling(turns), particles=particles, seed=0, engine=engine, watch=["n"]).run()
    # Each turn adds (e - 1) / particles to the variance.
    assert abs(result.log_evidence + 2 * turns) < 5 * math.sqrt(turns * (math.e - 1) / particles)
    assert len(result.ess) == turns
    assert agrees(result.filtered("n").mean, 2.0, ceiling=0.4)


@pytest.mark.parametrize("options", [{}, {"accumulators": [TemperedLikelihood(0.5)]}])
@slow_if(lambda options: options)
@pytest.mark.filterwarnings("ignore:1 observed value is missing")
def test_the_engines_agree(options):
    tasks, _ = assert_agree(two_gauges([np.nan, 0.4], GAUGES[1]), ess_threshold=1, **options)
    assert len(tasks.ess) == 2


def test_single_runs_count_all_of_it():
    m = two_gauges(*GAUGES)
    increments, info = list(m.task(seed=0)), m.evaluate(seed=0, accumulators=["site_counts"])
    assert len(increments) == 3 and sum(increments) == pytest.approx(info.log_likelihood)
    assert info.accumulated("site_counts")["observe"] == len(m.simulate(seed=0).observed) == 5
    assert info.log_likelihood == two_gauges(*GAUGES, False).evaluate(info.values).log_likelihood
    with pytest.raises(TypeError, match="step must be True or False"):
        factor(0.0, step="no")


@engines
@pytest.mark.parametrize("history", [True, False])
@slow_if(lambda engine, history: engine == "compiled" or not history)
def test_it_is_saved_and_resumed(engine, history, path):
    m = two_gauges(*GAUGES)
    sampler = SMC(m, particles=50, seed=0, engine=engine, history=history)
    sampler.step()
    sampler.save(path)
    resumed, whole = ppl.load(path, m).run(), sampler.run()
    assert resumed.log_evidence == whole.log_evidence
    plain = SMC(m, particles=50, seed=0, engine="tasks").run()
    assert resumed.accumulated("log_likelihood") == pytest.approx(
        plain.accumulated("log_likelihood")
    )


@engines
@compiled_is_slow
def test_each_observation_is_a_point_of_the_export(engine):
    result = SMC(two_gauges(*GAUGES), particles=30, seed=0, engine=engine).run()
    data = result.to_arviz()
    expected = stats.norm.logpdf(GAUGES[0], data.posterior["x"].values, 1.5)
    assert data.log_likelihood["first"].values == pytest.approx(expected)
    assert set(data.log_likelihood.data_vars) == {"first", "second", "last"}


@model
def batches(stream):
    x = 0.0
    for t, rows in enumerate(stream):
        x = yield sample(("x", t), Normal(x, 1.0))
        for j, y in enumerate(rows):
            yield observe(Normal(x, 1.0), y, step=j == len(rows) - 1)


@engines
@compiled_is_slow
def test_the_model_may_work_it_out_and_be_fed(engine):
    rows = np.reshape(Y, (3, 2))
    fed = SMC(batches(Stream()), particles=50, seed=0, engine=engine).feed(rows)
    whole = SMC(batches(rows), particles=50, seed=0, engine="tasks").run()
    assert fed.increments == pytest.approx(whole.increments) and len(fed.ess) == 3


@model
def guarded():
    x = yield sample("x", Normal(0.0, 1.0))
    yield factor(0.0 if x > 0 else -math.inf, step=False)
    yield factor(math.log(x))


@slow
def test_a_weight_of_zero_guards_the_rest_of_its_step():
    for result in assert_agree(guarded(), 2000):
        assert result.log_evidence == pytest.approx(-0.5 * math.log(2 * math.pi), abs=0.15)


@model
def occupied(y, is_computed):
    for t in range(3):
        for j in range(len(y)):
            if (yield sample(("z", t, j), Bernoulli(0.5))):
                x = yield sample(("x", t, j), Normal(0.0, 1.0))
                yield observe(
                    Normal(0.0, 1.0), math.nan if is_computed and x > 0 else y[j], step=False
                )
        yield factor(0.0)


@engines
@compiled_is_slow
def test_a_computed_nan_is_told_from_missing_data(engine):
    with pytest.warns(DiagnosticWarning, match="missing"):
        SMC(occupied([0.1, math.nan], False), particles=100, seed=0, engine=engine).run()
    with pytest.raises(ModelError, match="NaN for only some particles"):
        SMC(occupied([0.1, 0.2], True), particles=100, seed=0, engine=engine).run()


# Models whose particles drift apart.


@model
def penalised(y):
    """Those that take the extra step outweigh all others, and are then in step again."""
    for t, value in enumerate(y):
        if (yield sample(("z", t), Bernoulli(0.05))):
            yield factor(-0.1)
        yield observe(Normal(9.0, 1.0), value)


@model
def late_start(y):
    for _ in range((yield sample("n", Poisson(2.0)))):
        yield factor(0.1)
    for t in range(len(y)):
        yield observe(Normal(0.0, 1.0), y[t])


@model
def counted_by_hand(y):
    t = 0
    while t < len(y):
        n = yield sample(("n", t), Poisson(1.0))
        while n:
            yield factor(0.2)
            n -= 1
        yield observe(Normal(0.0, 1.0), y[t])
        t += 1


@model
def only_events(y):
    for t in range(len(y)):
        for _ in range((yield sample(("n", t), Poisson(1.0)))):
            yield factor(y[t])


@model
def one_by_one_or_at_once(y):
    if (yield sample("z", Bernoulli(0.5))):
        yield observe(Normal(0.0, 1.0), y[:2])
    else:
        for value in y:
            yield observe(Normal(0.0, 1.0), value)


@model
def nothing_seen(y):
    for t in range(len(y)):
        for _ in range((yield sample(("n", t), Poisson(2.0)))):
            yield observe(Poisson(0.1), 0)
        yield observe(Poisson(4.0), 0)


@model
def outweighed_at_once(y):
    if (yield sample("z", Bernoulli(0.5))):
        yield observe(Normal(0.0, 100.0), y)
    else:
        for value in y:
            yield observe(Normal(0.0, 100.0), value)


def branch(depth, label):
    for _ in range((yield sample(("n", label), Poisson(0.5)))):
        yield factor(0.3)
    yield factor(-1.0)
    for side in (0, 1) if depth else ():
        yield from branch(depth - 1, 2 * label + side)


@model
def tree(y):
    yield from branch(2, 1)


DRIFTING = [penalised, late_start, counted_by_hand, only_events, one_by_one_or_at_once]
DRIFTING += [nothing_seen, outweighed_at_once]


@pytest.mark.parametrize(
    ("function", "engine"), [(tree, "tasks"), *itertools.product(DRIFTING, ["tasks", "compiled"])]
)
@slow_if(lambda engine, function: engine == "compiled" and function is not penalised)
@pytest.mark.filterwarnings("ignore:the effective sample size fell")
def test_drift_is_reported(function, engine):
    with drifts:
        result = SMC(function(Y), particles=200, seed=0, engine=engine, ess_threshold=1).run()
    with warnings.catch_warnings(action="ignore"):
        assert "step=False" in (text := result.summary()) and "No sign" not in text
    ppl.SIS(function(Y), particles=200, seed=0, engine=engine).run()  # It compares none.


@engines
@pytest.mark.parametrize(
    "sampler", [s for s in OPTIONS if s not in (ppl.SIS, SMC, ppl.TemperedSMC)]
)
@slow
def test_every_sampler_that_resamples_reports_it(sampler, engine):
    small = {"params": [("n", 0)], "particles": 30, "draws": 2, "warmup": 2}
    options = {key: small.get(key, value) for key, value in OPTIONS[sampler].items()}
    with warnings.catch_warnings(record=True, action="always") as caught:
        sampler(doubling(12, step=True), seed=0, engine=engine, **options).run()
    assert sum("out of step" in str(warning.message) for warning in caught) == 1


@model
def drifting_late(quiet):
    for t in range(quiet + 200):
        if (yield sample(("z", t), Bernoulli(0.3))) and t >= quiet:
            yield factor(0.5)
        yield factor(-1.0)


@engines
@slow
def test_it_is_noticed_late_in_a_run_and_remembered_in_a_file(engine, path):
    sampler = SMC(drifting_late(700), particles=100, seed=0, engine=engine)
    with drifts:
        sampler.run(autosave=path)
    with drifts:
        ppl.load(path, drifting_late(700)).run()


# Models whose particles take different routes, and stay in step.


@model
def either_way(y):
    for t in range(len(y)):
        if (z := (yield sample(("z", t), DiscreteUniform(0, 2)))) == 0:
            yield observe(Normal(0.0, 1.0), y[t])
        elif z == 1:
            yield observe(Normal(0.0, 2.0), y[t] - z)
        else:
            yield factor(-1.0)


@model
def segments(y):
    t = 0
    for k in range(len(y)):
        for _ in range(1 + (yield sample(("length", k), Poisson(1.0)))):
            if t < len(y):
                yield observe(Normal(0.1 * k, 1.0), y[t])
                t += 1


@model
def change_point(y):
    change = yield sample("change", DiscreteUniform(0, len(y)))
    for t in range(change):
        yield factor(-(y[t] ** 2))
    for t in range(change, len(y)):
        yield factor(-((y[t] - 1) ** 2))


@model
def sliced(y):
    change = yield sample("change", DiscreteUniform(0, len(y)))
    for value in y[:change]:
        yield factor(-(value**2))
    for value in y[change:]:
        yield factor(-((value - 1) ** 2))


@model
def until_it_stops(y):
    for t in itertools.count():
        if (yield sample(("stops", t), Bernoulli(0.3))):
            return
        yield observe(Normal(0.0, 1.0), y[t % len(y)])


@model
def rules_out(y):
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(0.0, 1.0))
        if x < -1:
            yield factor(-math.inf)
        yield observe(Normal(x, 1.0), y[t])


@model
def uncounted(y):
    left = len(y)
    while left:
        left -= 1
        if (yield sample(("z", left), Bernoulli(0.5))):
            yield factor(-1.0)
        else:
            yield observe(Normal(0.0, 1.0), 0.0)


@engines
@pytest.mark.parametrize(
    "function", [either_way, segments, change_point, sliced, until_it_stops, rules_out, uncounted]
)
@slow_if(lambda engine, function: engine == "compiled" and function is not either_way)
def test_other_routes_are_no_drift(function, engine):
    result = SMC(function(Y), particles=200, seed=0, engine=engine, ess_threshold=1).run()
    assert not result._origin.troubles


@model
def watched(first, second, order):
    for t in range(len(first)):
        x = yield sample(("x", t), Normal(0.0, 1.0))
        yield record(("twice", t), 2 * x)
        yield observe(Normal(x, 1.0), first[t], step=order[0])
        yield observe(Normal(x, 0.5), second[t], step=order[1])


@pytest.mark.parametrize("days", [1, 3])
@pytest.mark.parametrize("order", [(True, True), (True, False)])
def test_filtered_warns_of_a_second_observation(order, days):
    with pytest.warns(DiagnosticWarning, match=r'filtered\("x"\) leaves out.*step=False'):
        SMC(watched([0.0] * days, [1.0] * days, order), particles=100, seed=0, watch=["x"]).run()


@model
def mistimed(y, mistake):
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(x, 1.0))
        if mistake != "skips" or t != 1:
            yield observe(Normal(x, 1.0), y[t])
        if mistake == "repeats" and t == len(y) - 1:
            yield observe(Normal(x, 1.0), y[t])
        yield record(("v", t), x)


@pytest.mark.parametrize(
    ("name", "mistake", "advice"),
    [("v", "", "before the obs"), ("x", "skips", "place of skipping"), ("x", "repeats", "step=F")],
)
def test_filtered_warns_of_the_data_of_another_time(name, mistake, advice):
    with pytest.warns(DiagnosticWarning, match=advice):
        SMC(mistimed(Y, mistake), particles=30, seed=0, watch=[name]).run()


@model
def weekly(y):
    for t in range(len(y)):
        if t % 3 == 0:
            x = yield sample(("x", t), Normal(0.0, 1.0))
        yield observe(Normal(x, 1.0), y[t])


def test_filtered_is_right_and_quiet_otherwise():
    m = watched([0.0] * 2, [1.0] * 2, (False, True))
    results = replicates(SMC, m, 10, watch=["x"])
    assert agrees([result.filtered("x").mean for result in results], 4 / 6)
    SMC(weekly(Y), particles=100, seed=0, watch=["x"]).run()
    with pytest.warns(DiagnosticWarning, match="missing"):
        SMC(watched([0.0] * 2, [None] * 2, (True, True)), particles=100, watch=["x"]).run()
