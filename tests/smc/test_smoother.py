import dataclasses
import gc
import math
import pickle
import warnings

import numpy as np
import pytest

from ppl import (
    SMC,
    Accumulator,
    BackwardSmoother,
    DegeneracyError,
    DiagnosticWarning,
    LogLikelihood,
    ModelError,
    PerformanceWarning,
    factor,
    model,
    observe,
    record,
    sample,
)
from ppl.checkpointing import BinomialSchedule, PeriodicSchedule
from ppl.distributions import Bernoulli, Normal, Uniform
from ppl.filtering import _filter
from ppl.smc import _backward
from ppl.testing import hmm_posterior
from tests.models import HMM, hmm, linear, linear_posterior, locally_optimal
from tests.smc.exact import CASES, SERIES, matches, running_total
from tests.speed import slow, slow_if
from tests.statistics import agrees, mean_agrees, replicates

engines = pytest.mark.parametrize("engine", ["tasks", "compiled"])
SCHEDULES = [BinomialSchedule(1), BinomialSchedule(3), PeriodicSchedule(), PeriodicSchedule(2)]
Y = np.array(linear(np.zeros(40), noise=0.5).simulate(seed=0).observed)


def smoothed(m, engine, runs=12, **options):
    sizes = {"tasks": (200, 100), "compiled": (2000, 1000)}[engine]
    return replicates(BackwardSmoother, m, runs, sizes[0], paths=sizes[1], engine=engine, **options)


def small(m, engine, **options):
    return BackwardSmoother(m, particles=30, paths=20, seed=3, engine=engine, **options)


@engines
@pytest.mark.parametrize("propose", [None, locally_optimal])
@slow_if(lambda engine: engine == "tasks")
def test_the_small_linear_model(engine, propose):
    results = smoothed(linear([0.5, 0.1, 0.6], propose=propose), engine)
    assert mean_agrees(results, "x", [0.400955, 0.282578, 0.470644])
    assert all(result.engine == engine for result in results)


def agrees_with_kalman(y):
    results, exact = smoothed(linear(y, 0.5), "compiled", runs=20), linear_posterior(y, 0.5)
    variances = [result.std("x") ** 2 for result in results]
    return mean_agrees(results, "x", exact.smoothed_mean) and agrees(
        variances, exact.smoothed_cov, ceiling=0.03
    )


def test_a_long_series_with_gaps_matches_the_kalman_smoother():
    with pytest.warns(DiagnosticWarning, match="8 observed values are missing"):
        assert agrees_with_kalman(np.where(np.arange(40) % 9 > 6, np.nan, Y))


def test_that_check_rejects_a_smoother_that_takes_every_rival(monkeypatch):
    honest = _backward.keep_or_swap
    monkeypatch.setattr(
        _backward, "keep_or_swap", lambda a, b, gains, *rest: honest(a, b, 0 * gains, *rest)
    )
    assert not agrees_with_kalman(Y)


@engines
@slow_if(lambda engine: engine == "tasks")
def test_a_hidden_markov_model(engine):
    symbols = [0, 2, 2, 1, 0, 1]
    results = smoothed(hmm(symbols, **HMM), engine)
    shares = [(result["state"][..., None] == np.arange(3)).mean(0) for result in results]
    assert agrees(shares, hmm_posterior(symbols, **HMM).smoothed)
    assert results[0]["state"].dtype == np.int64


@engines
@pytest.mark.parametrize("case", CASES)
@slow_if(lambda case, engine: engine == "tasks" or case in ("running_total", "change_times"))
def test_models_that_remember_or_branch(case, engine):
    exact = CASES[case]()
    with warnings.catch_warnings(action="ignore", category=DiagnosticWarning):
        assert matches(smoothed(exact.model, engine, runs=60 if engine == "tasks" else 20), exact)


@model
def ends_at_random():
    """Runs differ in length, and a path that changes its past may outlast all particles."""
    is_long = yield sample("is_long", Bernoulli(0.3))
    yield factor(0.0)
    x = yield sample("x", Normal(is_long, 1.0))
    yield observe(Normal(x, 1.0), 0.5)
    if is_long and x > 0:
        yield factor(math.log(3.0))
        yield factor(math.log(2.0))
    yield record("done", 1.0)


def exact_ends_at_random():
    """The evidence, and the probability of `is_long`."""
    both = math.exp(-0.0625) / math.sqrt(4 * math.pi)
    positive = (1 + math.erf(0.75)) / 2
    long = 0.3 * both * (1 + 5 * positive)
    return 0.7 * both + long, long / (0.7 * both + long)


@engines
@slow_if(lambda engine: engine == "tasks")
def test_runs_of_different_lengths(engine):
    results = smoothed(ends_at_random(), engine)
    assert mean_agrees(results, "is_long", exact_ends_at_random()[1])
    assert all((result["done"] == 1).all() for result in results)


@slow
def test_even_three_particles_are_unbiased_when_weighted_by_their_evidence():
    exact = CASES["running_total"]()
    results = replicates(BackwardSmoother, exact.model, 2500, 3, paths=8, engine="compiled")
    shares = np.exp([result.log_evidence - exact.log_evidence for result in results])
    steps = [result["step"].mean(0) for result in results]
    assert agrees(shares[:, None] * (steps - exact.means["step"]), 0.0)


def test_the_engines_agree_on_every_choice():
    for seed in range(40):
        first, second = (
            BackwardSmoother(ends_at_random(), particles=3, paths=6, seed=seed, engine=engine).run()
            for engine in ("tasks", "compiled")
        )
        assert first["x"] == pytest.approx(second["x"], rel=1e-12)
        assert np.array_equal(first["is_long"], second["is_long"])
        assert (first["done"] == 1).all() and (second["done"] == 1).all()


def test_paths_stay_diverse_where_the_filter_has_collapsed():
    m = linear(np.tile(Y, 10), 0.5)
    options = {"particles": 300, "seed": 0, "engine": "compiled"}
    filtered, result = SMC(m, **options).run(), BackwardSmoother(m, paths=300, **options).run()
    assert len(set(filtered["x", 0])) < 10 and len(set(result["x", 0])) > 100
    assert result.log_evidence == filtered.log_evidence
    assert np.array_equal(result.ess, filtered.ess)


@engines
@pytest.mark.parametrize("schedule", SCHEDULES, ids=repr)
def test_a_schedule_gives_the_same_paths_bit_for_bit(schedule, engine):
    m = linear(Y[:14], 0.3)
    plain, scheduled = small(m, engine).run(), small(m, engine, schedule=schedule).run()
    assert plain["x"].tobytes() == scheduled["x"].tobytes()
    assert plain.log_evidence == scheduled.log_evidence


def test_threads_do_not_change_the_paths(eager_teams):
    options = {"particles": 20_000, "paths": 17_000, "seed": 0, "engine": "compiled"}
    one, two = (BackwardSmoother(linear(Y[:5], 0.5), threads=n, **options).run() for n in (1, 2))
    assert np.array_equal(one["x"], two["x"])


def test_no_more_frames_live_than_the_schedule_allows():
    sampler, most = small(linear(Y, 0.5), "compiled", schedule=BinomialSchedule(4)), 0
    gc.collect()
    gc.freeze()  # So that only new objects are searched.
    try:
        while not sampler.done:
            sampler.step()
            most = max(most, sum(type(item) is _filter.Filter for item in gc.get_objects()))
    finally:
        gc.unfreeze()
    assert most == 4


@engines
def test_a_markov_model_costs_the_same_at_every_step(engine):
    calls = []
    sampler = small(linear(Y, 0.5), engine)
    kind = type(sampler._state.forward.newest.population)
    with pytest.MonkeyPatch.context() as patch:
        advance = kind.advance
        patch.setattr(
            kind, "advance", lambda p, *a, **k: calls.append(len(p)) or advance(p, *a, **k)
        )
        sampler.run()
    # The filter, then a parent and a rival for each path, and then the path itself.
    assert sum(calls) <= (len(Y) + 1) * (30 + 3 * 20)


class Spy(Accumulator):
    name, calls = "spy", None

    def on_observe(self, site):
        Spy.calls.append(site.name)
        return self

    def result(self):
        return 0


@engines
def test_callbacks_and_progress_count_each_step_once(engine, capsys, monkeypatch):
    monkeypatch.setattr(Spy, "calls", calls := [])
    sampler = small(linear(Y[:9], 0.5), engine, accumulators=[Spy()], schedule=BinomialSchedule(2))
    sampler.run(progress=True).accumulated("spy")
    sampler.result().accumulated("spy")
    assert calls == [("y", t) for t in range(9) for _ in range(20)]
    assert "BackwardSmoother: 18 steps" in capsys.readouterr().err


@engines
@pytest.mark.parametrize("schedule", [None, BinomialSchedule(2)], ids=repr)
def test_copies_and_results_at_any_step_leave_the_run_as_it_is(schedule, engine):
    m = linear(Y[:4], 0.5)
    expected, sampler, steps = small(m, engine).run()["x"], small(m, engine, schedule=schedule), 0
    assert "x" not in sampler.result()
    while not sampler.done:
        assert np.array_equal(sampler.copy().run()["x"], expected)
        sampler.step()
        steps += 1
        assert sampler.result()["x"].shape == (20, min(steps, 4))
    assert np.array_equal(sampler.result()["x"], expected) and steps == 10


def test_a_result_midway_smooths_the_data_so_far():
    results = []
    for seed in range(12):
        sampler = BackwardSmoother(linear(Y, 0.5), particles=2000, seed=seed, engine="compiled")
        for _ in range(6):
            sampler.step()
        results.append(sampler.result())
    assert mean_agrees(results, "x", linear_posterior(Y[:6], 0.5).smoothed_mean)


@model
def walk(y):
    x = np.zeros(2)
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(x, 1.0))
        if (yield sample(("is_odd", t), Bernoulli(0.3))):
            yield sample(("extra", t), Normal(0.0, 1.0))
        yield record(("sum", t), x[0] + x[1])
        yield observe(Normal(x[0], 2.0), y[t])
    return x[1]


@engines
def test_all_that_a_result_holds_belongs_to_the_same_path(engine):
    result = small(walk(Y[:6]), engine).run()
    for own in (result, pickle.loads(pickle.dumps(result))):
        x = own["x"]
        assert np.array_equal(own["sum"], x.sum(2)) and np.array_equal(own.returned, x[:, -1, 1])
        assert np.array_equal(~np.isnan(own["extra", 2]), own["is_odd", 2])
        scores = -0.125 * (x[..., 0] - Y[:6]) ** 2 - math.log(2 * math.sqrt(2 * math.pi))
        assert own.accumulated("log_likelihood") == pytest.approx(scores.sum(1))
        assert "20 paths, 6 steps" in own.summary()
    assert result.predict(walk([*Y[:6], np.nan]), draws=5, seed=0)["x"].shape == (5, 7, 2)


@engines
@slow
def test_conditioned_values_stay_in_the_paths(engine):
    m = linear([0.5, 0.1, 0.6]).condition({("x", 1): 0.3})
    results = smoothed(m, engine)
    assert mean_agrees(results, ("x", 0), (5 + 0.5) / (1 + 10 + 2.5))
    assert ("x", 1) not in results[0]
    with pytest.raises(ModelError, match="z"):
        small(linear([0.5]).condition({"z": 0.3}), engine).run()


@engines
def test_a_lasting_variable_is_named_once(engine):
    with warnings.catch_warnings(record=True, action="always") as caught:
        small(running_total(np.tile(SERIES, 4)), engine).run()
    (warning,) = (w for w in caught if w.category is PerformanceWarning)
    assert "`total`" in str(warning.message) and warning.filename == __file__


@pytest.mark.filterwarnings("ignore:the effective sample size fell")
def test_paths_that_go_through_few_particles_are_reported():
    y = np.where(np.arange(10) == 4, 9.0, Y[:10])
    with pytest.warns(DiagnosticWarning, match="at step [34], the 1,000 paths go through"):
        BackwardSmoother(linear(y, 0.1), seed=0, engine="compiled").run()


@model
def fragile(y, limit):
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(0.5 * x, 1.0))
        yield observe(Normal(x, limit - t), y[t])


@engines
def test_errors_name_their_step_although_history_was_dropped(engine, suspended_greenlets):
    with pytest.raises(ModelError, match=r"(?s)scale > 0.*at step 7"):
        small(fragile(Y, 7), engine, schedule=BinomialSchedule(2)).run()

    @model
    def impossible():
        for t in range(9):
            x = yield sample(("x", t), Normal(0.0, 1.0))
            yield observe(Uniform(x - 1.5, x + 1.5), 100.0 * (t == 6))

    with pytest.raises(DegeneracyError, match="at step 6"):
        small(impossible(), engine).run()
    assert suspended_greenlets() == 0


@model
def overflows(y):
    """Only after a jump so long that no particle makes it, but a rival does."""
    x = 0.0
    for t in range(len(y)):
        old, x = x, (yield sample(("x", t), Normal(0.9 * x, 0.3)))
        yield record(("size", t), float((1 + int(abs(x - old) > 1.6)) * 2**62 > 0))
        yield observe(Normal(x, 2.0), y[t])


@pytest.mark.filterwarnings("ignore:.* runs on tasks")
@pytest.mark.parametrize("schedule", [None, BinomialSchedule(2)], ids=repr)
def test_a_run_that_outgrows_compiled_code_goes_on_with_tasks(schedule, monkeypatch):
    monkeypatch.setattr("ppl.engines._choice.TINY_JOB_STATEMENTS", 1)
    monkeypatch.setattr("ppl.engines._tasks.engine.LARGE_JOB_STEPS", 1)
    monkeypatch.setattr(Spy, "calls", calls := [])
    m = overflows(np.zeros(12))
    expected, sampler = small(m, "tasks").run(), small(m, "auto", schedule=schedule)
    assert sampler.copy().run().engine == "tasks" and sampler.result().engine == "compiled"
    for _ in range(12):
        sampler.step()
    assert sampler.result()["x"].shape == (20, 12)
    assert np.array_equal(sampler.run()["x"], expected["x"])
    small(m, "auto", schedule=schedule, accumulators=[Spy()]).run()
    assert len(calls) == 20 * 12


@model
def coins():
    for t in range(3):
        yield factor(-1e-9 * (yield sample(("x", t), Bernoulli(0.5))))


@dataclasses.dataclass(slots=True)
class StateInSlots(LogLikelihood):
    seen: tuple = ()

    def score(self, site):
        self.seen += (site.log_prob < 0,)
        return -4.0 * (len(self.seen) == 3 and self.seen[0] != self.seen[2])


class StateInTotal(LogLikelihood):
    def score(self, site):
        self.count = getattr(self, "count", 0) + 1
        is_first, is_last = self.count == 1, self.count == 3
        return is_first * site.log_prob - 4.0 * is_last * ((self.total < 0) != (site.log_prob < 0))


@pytest.mark.parametrize("plugin", [StateInSlots, StateInTotal])
@slow
def test_a_likelihood_plugin_is_part_of_the_state(plugin):
    results = smoothed(coins(), "tasks", accumulators=[plugin()])
    shares = [np.mean(result["x", 0] == result["x", 2]) for result in results]
    assert agrees(shares, 1 / (1 + math.exp(-4)), ceiling=0.05)


@engines
def test_a_name_that_is_drawn_twice_is_refused(engine):
    @model
    def repeats():
        for t in range(3):
            for _ in range(2):
                x = yield sample(("x", t), Normal(0.0, 1.0))
            yield observe(Normal(x, 1.0), 0.0)

    with pytest.raises(ModelError, match="used twice"):
        small(repeats(), engine).run()


@engines
def test_a_result_midway_does_not_miss_a_site_that_is_yet_to_come(engine):
    @model
    def rarely_long():
        is_long = yield sample("is_long", Bernoulli(0.05))
        for _ in range(2 + 3 * is_long):
            yield factor(0.0)
        if is_long:
            yield sample("z", Normal(0.0, 1.0))

    m = rarely_long().condition({"z": 0.3})
    sampler = BackwardSmoother(m, particles=200, paths=2, seed=0, engine=engine)
    for _ in range(4):
        sampler.step()
    assert sampler.result()["is_long"].shape == (2,)


def test_integers_that_floats_would_round_are_refused():
    class Huge(Bernoulli):
        def draw(self, rng):
            return 2**60 + 1

        def log_prob(self, value):
            return 0.0

    @model
    def huge():
        yield sample("k", Huge(0.5))

    with pytest.raises(ValueError, match=r"beyond 2\*\*53"):
        small(huge(), "tasks").run()


@engines
@slow_if(lambda engine: engine == "tasks")
def test_a_rival_that_raises_is_rejected(engine):
    @model
    def hazard():
        """A particle that starts high never takes a long step, but a rival is made to."""
        high = yield sample("high", Bernoulli(0.5))
        yield factor(0.0)
        step = yield sample("step", Normal(0.0, 0.01 if high else 10.0))
        yield factor(0.0 * math.log(1 - high * step))

    with pytest.warns(
        DiagnosticWarning,
        match="not joined to a past.* ValueError: (math domain|expected a positive)",
    ):
        results = smoothed(hazard(), engine, runs=14)
    assert mean_agrees(results, "high", 0.5)


@pytest.mark.filterwarnings("ignore:.* draws from `random`")
@pytest.mark.parametrize("schedule", [None, BinomialSchedule(2)], ids=repr)
def test_a_model_with_randomness_of_its_own_is_refused(schedule):
    rng = np.random.default_rng(0)

    @model
    def simulator(y):
        x = 0.0
        for value in y:
            x = rng.normal(x, 0.3)
            yield observe(Normal(x, 0.5), value)

    with pytest.raises(ModelError, match="randomness to come from `yield sample"):
        small(simulator(Y[:5]), "tasks", schedule=schedule).run()


@pytest.mark.filterwarnings("ignore::ppl.PerformanceWarning")
def test_particles_that_are_dropped_inside_errstate_leave_it_quietly():
    @model
    def guarded(y):
        with np.errstate(all="ignore"):
            yield from linear(y, 0.5)

    expected = small(linear(Y[:5], 0.5), "tasks").run()["x"]
    assert np.array_equal(small(guarded(Y[:5]), "tasks").run()["x"], expected)
    gc.collect()


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="paths must be between 1"):
        BackwardSmoother(linear(Y), paths=0)
    with pytest.raises(TypeError, match="schedule must be a BinomialSchedule"):
        BackwardSmoother(linear(Y), schedule=10)
