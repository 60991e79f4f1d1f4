"""`solve_ode` against exact solutions and SciPy's, and its failures under each sampler."""

import concurrent.futures
import json
import math
import re

import numpy as np
import pytest
from scipy import integrate, interpolate, linalg, stats

import ppl
from ppl import SIS, SMC, DegeneracyError, ModelError, model, observe, record, sample, solve_ode
from ppl.distributions import LogNormal, Normal, Truncated, Uniform
from ppl.ode import _solver
from tests.compiler.agreement import assert_agree, assert_native
from tests.resuming import engines
from tests.speed import slow, slow_if
from tests.statistics import evidence_agrees, mean_agrees, replicates

ROTATION = np.array([[-0.1, 2.0], [-2.0, -0.1]])


@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-11])
@pytest.mark.parametrize("times", [[0, 0.5, 0.5, 7], [3.0, 1.0, -2.0], [4.0], [0, 1e-12, 2]])
def test_a_linear_system_is_solved_to_its_tolerance(rtol, times):
    found = solve_ode(lambda t, y: ROTATION @ y, (1, 0), times, rtol=rtol, atol=rtol / 1000)
    exact = [linalg.expm(ROTATION * (t - times[0]))[:, 0] for t in times]
    assert found == pytest.approx(np.array(exact), abs=10 * rtol)


def test_one_number_gives_a_vector_and_time_may_force_it():
    times = np.linspace(0, 9, 5)
    assert solve_ode(lambda t, y: math.cos(t), 0, times) == pytest.approx(np.sin(times), abs=1e-5)
    assert solve_ode(lambda t, y: -y, 1e-30, [0, 1], atol=0)[1] * 1e30 == pytest.approx(1 / math.e)


def test_a_pulse_between_two_of_the_times_is_not_stepped_over():
    found = solve_ode(lambda t, y: [float(500 <= t < 501)], [0.0], [0, 500, 501, 2000])
    assert found[:, 0] == pytest.approx([0, 0, 1, 1], abs=1e-5)


def test_a_step_that_leaves_the_domain_is_tried_again():
    found = solve_ode(lambda t, y: -math.sqrt(y), 1.0, [0.0, 1.999], rtol=1e-3)
    assert found[1] == pytest.approx(0.0005**2, abs=1e-5)


def test_f_may_change_or_keep_its_argument():
    def f(t, y):
        y *= -1
        return y

    assert solve_ode(f, [1.0], [0, 1])[1] == pytest.approx([1 / math.e])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"times": [0, 2, 1]}, r"in order, got 1 at \[2\]"),
        ({"times": [0, math.nan]}, "finite"),
        ({"times": 3.0}, "times must be a vector"),
        ({"start": np.eye(2)}, "a number or a vector"),
        ({"f": lambda t, y: [1.0]}, "must give 2 numbers"),
        ({"f": lambda t, y: np.ones(3) + y}, "broadcast"),
        ({"rtol": 0}, "rtol must be"),
        ({"atol": [1.0] * 3}, "one for each"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        solve_ode(**{"f": lambda t, y: y, "start": [1.0, 2.0], "times": [0, 1]} | changes)


def test_a_failure_outside_a_sampler_says_where(monkeypatch):
    with pytest.raises(ModelError, match=r"solve_ode failed.*blows up.*t = 1\b"):
        solve_ode(lambda t, y: y * y, 1.0, [0, 2])
    with pytest.raises(ModelError, match="blows up"):
        solve_ode(lambda t, y: math.exp(y), 1000.0, [0, 2])
    monkeypatch.setattr(_solver, "MOST_STEPS", 200)
    with pytest.raises(ModelError, match="may be stiff"):
        solve_ode(lambda t, y: -1e6 * (y - math.cos(t)), 1.0, [0, 1])


@model
def explosion(y, lowest=-1.0):
    """It blows up before the end if the rate is 1 or more."""
    rate = yield sample("rate", Uniform(lowest, 2.0))
    x = 1.0
    for t in range(len(y)):
        x = solve_ode(lambda t, x: rate * x * x, x, (t / 2, t / 2 + 0.5), rtol=1e-5)[-1]
        yield observe(Normal(x, 1.0), y[t])


DATA = np.array([1.2, 1.9])


def exact_explosion():
    def density(rate):
        return stats.norm.pdf(DATA, 1 / (1 - rate * np.array([0.5, 1.0]))).prod() / 3

    evidence = integrate.quad(density, -1, 1)[0]
    return math.log(evidence), integrate.quad(lambda r: r * density(r), -1, 1)[0] / evidence


def failures_in(result):
    return int(re.search(r"failed in\s+([\d,]+)", result.summary())[1].replace(",", ""))


def test_a_failure_has_weight_zero_and_is_counted(tmp_path):
    for result in assert_agree(explosion(DATA), particles=12, sampler=SIS):
        is_failed = result["rate"] >= 1
        assert failures_in(result) == is_failed.sum() > 0 and not result.weights[is_failed].any()
    assert_native(explosion(DATA))
    sampler = SIS(explosion(DATA), particles=12, seed=0, engine="compiled")
    sampler.run(autosave=tmp_path / "run.ppl")
    assert failures_in(ppl.load(tmp_path / "run.ppl", explosion(DATA)).result()) == is_failed.sum()


CHAINS = {"params": ["rate"], "draws": 500, "warmup": 100, "chains": 2}


@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (SMC, {}),
        (ppl.TemperedSMC, {}),
        (ppl.IslandSMC, {}),
        (ppl.SMC2, {"params": ["rate"], "inner_particles": 2}),
        (ppl.PMMH, CHAINS | {"particles": 2}),
        (ppl.ParticleGibbs, CHAINS | {"particles": 2}),
    ],
)
@slow_if(lambda sampler: sampler is not SMC)
def test_each_sampler_leaves_the_failures_out(sampler, options):
    results = replicates(sampler, explosion(DATA), engine="compiled", **options)
    evidence, mean = exact_explosion()
    assert mean_agrees(results, "rate", mean, 0.08) and failures_in(results[0]) > 10
    assert results[0].log_evidence is None or evidence_agrees(results, evidence)


@slow
def test_the_count_is_the_same_on_threads_and_workers():
    def run(executor=None, **options):
        sampler = ppl.IslandSMC(explosion(DATA), particles=300, seed=0, **options)
        return failures_in(sampler.run(executor=executor))

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert run(threads=1) == run(threads=2) == run(pool)


@engines
@slow_if(lambda engine: engine == "compiled")
def test_a_forecast_says_how_many_failed(engine):
    with pytest.warns(ppl.DiagnosticWarning, match="solve_ode failed in"):
        runs = ppl.simulate(explosion(DATA), draws=9, seed=0, engine=engine)
    assert ((runs.weights == 0) == (runs["rate"] >= 1)).all() and runs.quantile("rate", 1) < 1
    with pytest.raises(DegeneracyError, match=r"(?s)solve_ode failed.*blows up.*test_ode.py line"):
        SMC(explosion(DATA, 1.5), particles=2, engine=engine).run()


FORCING = interpolate.CubicSpline([0, 1, 2], [1.0, 0.0, 2.0])


@model
def left_to_python():
    rate = yield sample("rate", Uniform(0.0, 2.0))
    yield record("forced", solve_ode(lambda t, y: rate * FORCING(t), 0.0, [0.0, 2.0])[1])
    yield observe(
        Normal(
            np.vectorize(lambda r: solve_ode(lambda t, y: r * y * y, 1.0, [0, 1])[1])(rate), 9.0
        ),
        1.0,
    )


@slow
def test_it_may_call_python_and_be_called_from_there():
    tasks, compiled = (
        SIS(left_to_python(), particles=12, seed=0, engine=e).run() for e in ("tasks", "compiled")
    )
    assert compiled.weights == pytest.approx(tasks.weights)
    assert failures_in(compiled) == failures_in(tasks) == (tasks["rate"] > 1).sum()
    assert compiled["forced"] == pytest.approx(compiled["rate"] * FORCING.integrate(0, 2))


@model
def predation(times, pelts):
    means, scales = np.array([1.0, 0.05, 1.0, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])
    theta = yield sample("theta", Truncated(Normal(means, scales), 0.0))
    start = yield sample("z_init", LogNormal(np.full(2, math.log(10)), 1.0))
    sigma = yield sample("sigma", LogNormal(np.full(2, -1.0), 1.0))

    def change(t, z):
        hares, lynx = z
        return [(theta[0] - theta[1] * lynx) * hares, (theta[3] * hares - theta[2]) * lynx]

    z = solve_ode(change, start, times, rtol=1e-5, atol=1e-9)
    yield observe(LogNormal(np.log(np.maximum(z, 1e-300)), sigma), pelts)


@slow
def test_the_posterior_of_lotka_and_volterras_model(data_file):
    data, reference = (
        json.loads(data_file(f"posteriordb/hudson_lynx_hare{ending}.json").read_text())
        for ending in ("", ".reference")
    )
    m = predation(np.array([0.0, *data["ts"]]), np.array([data["y_init"], *data["y"]], float))
    result = ppl.TemperedSMC(m, particles=4000, seed=0).run()
    assert_native(m)
    for name, exact in reference.items():
        base, index = name[:-3], int(name[-2]) - 1
        assert result.mean(base)[index] == pytest.approx(exact["mean"], abs=0.15 * exact["sd"])
        assert result.std(base)[index] == pytest.approx(exact["sd"], rel=0.15)


@pytest.mark.parametrize("times", [[0.0, 10.0, 11.0, 24.0], [0.0, 10.5, 24.0]])
def test_a_large_jump_in_the_slope_is_passed(times):
    y = solve_ode(lambda t, y: 1e4 * (10 <= t < 11), 0.0, times)
    assert y[-1] == pytest.approx(1e4, rel=1e-3)


def test_with_no_atol_a_decay_stays_above_zero():
    times = np.linspace(0, 240, 60)
    y = solve_ode(lambda t, y: [-1.2 * y[0], 1.2 * y[0] - 0.15 * y[1]], [100.0, 0.0], times, atol=0)
    exact = 120 / 1.05 * (np.exp(-0.15 * times) - np.exp(-1.2 * times))
    assert np.allclose(y[:, 1], exact, rtol=1e-4, atol=0)


def test_dates_a_missing_slope_and_a_failing_slope_are_named():
    with pytest.raises(ValueError, match="for dates, pass"):
        solve_ode(lambda t, y: -y, 1.0, np.array(["2024-01-01", "2024-02-01"], "M8[D]"))
    with pytest.raises(ValueError, match="returned None"):
        solve_ode(lambda t, y: None, 1.0, [0, 1])
    with pytest.raises(ModelError, match="fails there with ValueError"):
        solve_ode(lambda t, y: math.sqrt(0.5 - t), 1.0, [0, 1])
