import math
import pickle
import random

import numpy as np
import pytest
from scipy import stats

from ppl import (
    DONE,
    SMC,
    DiagnosticWarning,
    ModelError,
    consume,
    factor,
    model,
    observe,
    record,
    sample,
)
from ppl.distributions import (
    Bernoulli,
    Categorical,
    Dirichlet,
    Distribution,
    MultivariateNormal,
    Normal,
    Poisson,
    Truncated,
)
from tests.models import linear, locally_optimal, location
from tests.statistics import agrees, mean_agrees, replicates

log_normal = stats.norm.logpdf


@model
def pair(y):
    m = yield sample("m", Normal(0, 1))
    x = yield sample("x", Normal(m, 2))
    yield record("sum", m + x)
    yield observe(Normal(x, 3), y, name="y")
    return x


def test_evaluate():
    info = pair(1.0).evaluate({"m": 0.5, "x": 2})
    assert info.values == {"m": 0.5, "x": 2, "sum": 2.5} and info.returned == info["x"] == 2
    assert info.log_prior == pytest.approx(log_normal(0.5) + log_normal(2, 0.5, 2))
    assert info.log_likelihood == pytest.approx(log_normal(1, 2, 3))
    assert (
        info.log_joint
        == info.log_prior + info.log_likelihood
        == pair(1.0).evaluate(info.values).log_joint
    )
    assert (
        pair(1.0).evaluate({"m": 0.5}, seed=3).values
        == pair(1.0).evaluate({"m": 0.5}, seed=3).values
    )
    with pytest.raises(KeyError, match='did you mean "sum"'):
        info["sun"]


def test_a_task_produces_increments_and_its_varinfo_is_current():
    task = location([0.0, 1.0]).fix({"x": 0.0}).task()
    assert task.varinfo.log_likelihood == 0
    assert consume(task) == task.varinfo.log_likelihood == pytest.approx(-0.918939, abs=1e-6)
    held = task.varinfo
    assert (consume(task), consume(task)) == (pytest.approx(-1.418939, abs=1e-6), DONE)
    assert (
        held.log_likelihood > task.varinfo.log_likelihood
        and task.result == task.varinfo.returned == 0
    )


@pytest.mark.parametrize(
    "fork", [lambda task: task.copy(), lambda task: pickle.loads(pickle.dumps(task))]
)
def test_a_copy_draws_the_same_until_it_is_reseeded(fork):
    task = linear(np.zeros(3000)).prefixed("a").task(seed=1)
    for _ in range(2990):
        consume(task)
    twin, other = fork(task), fork(task)
    other.reseed(2)
    assert list(twin) == list(task) != list(other)
    assert np.array_equal(twin.varinfo["a.x"], task.varinfo["a.x"])
    assert (other.varinfo["a.x"] == task.varinfo["a.x"]).sum() == 2990


def test_a_single_run_ignores_proposals():
    assert (
        linear([0.5], propose=locally_optimal).evaluate(seed=1).values
        == linear([0.5]).evaluate(seed=1).values
    )


def test_latest_sees_the_variables_of_the_model():
    task = pair(1.0).task(seed=1)
    task.track(float)
    consume(task)
    assert task.copy().latest(float) == task.varinfo["x"]


def test_condition_and_fix():
    conditioned, fixed = (
        how({"x": 2.0}).evaluate({"m": 0.5}) for how in (pair(1.0).condition, pair(1.0).fix)
    )
    assert conditioned.log_prior == fixed.log_prior == pytest.approx(log_normal(0.5))
    assert fixed.log_likelihood == pytest.approx(log_normal(1, 2, 3))
    assert conditioned.log_likelihood == pytest.approx(fixed.log_likelihood + log_normal(2, 0.5, 2))
    assert conditioned.values == fixed.values == {"m": 0.5, "sum": 2.5}
    assert mean_agrees(replicates(SMC, pair(1.0).condition({"x": 2.0}), particles=200), "m", 0.4)


def test_an_array_gives_indexed_sites_and_nan_leaves_one_free():
    info = linear([0.5, 0.1, 0.6]).condition({"x": [1.0, math.nan, 2.0]}).evaluate(seed=0)
    assert list(info) == [("x", 1)]
    with pytest.raises(
        ModelError, match=r'shape \(2,\), which has no element for the site \("x", 2\)'
    ):
        linear([0.5, 0.1, 0.6]).evaluate({"x": np.zeros(2)})


@pytest.mark.parametrize(
    "run",
    [
        lambda m: m.condition({"mm": 1.0}).evaluate(),
        lambda m: m.evaluate({"mm": 1.0}),
        lambda m: m.simulate({"mm": 1.0}),
        lambda m: list(m.fix({"mm": 1.0}).task()),
        lambda m: SMC(m.condition({"mm": 1.0}), particles=3).run(),
        lambda m: SMC(m.fix({"mm": 1.0}), particles=3, history=False).run(),
    ],
)
def test_an_unused_name_is_an_error(run):
    with pytest.raises(ModelError, match=r'"mm", but pair made no such draw; did you mean "m"'):
        run(pair(1.0))


def test_a_name_is_near_its_prefixed_forms():
    @model
    def both():
        yield from pair(1.0).prefixed("left")
        yield from pair(1.0).prefixed("right")

    hint = 'did you mean "left.m" or "right.m"'
    with pytest.raises(KeyError, match=hint):
        both().evaluate()["m"]
    with pytest.raises(ModelError, match=hint):
        both().condition({"m": 1.0}).evaluate()


def test_a_name_that_only_some_particles_reach_can_be_conditioned():
    @model
    def branch():
        if (yield sample("heads", Bernoulli(0.5))):
            yield sample("y", Normal(0, 1))

    assert mean_agrees(
        replicates(SMC, branch().condition({"y": 0}), particles=200), "heads", 0.285174, ceiling=0.1
    )


def test_prefixes_nest_and_compose_with_condition():
    @model
    def both():
        left = yield from pair(1.0).fix({"m": 0.0}).prefixed("left")
        right = yield from linear([1.0]).prefixed("right")
        return left, right

    info = both().prefixed("top").condition({"top.left.x": 3.0}).evaluate()
    assert list(info) == ["top.left.sum", ("top.right.x", 0)] and info.returned == (3.0, None)


def test_simulate_draws_the_observations_in_their_shapes():
    @model
    def mixed(y):
        previous = yield observe(Normal(100, 1), None)
        yield observe(Normal(previous, 0.001), y)
        yield factor(-1.0)
        yield observe(Poisson(np.ones(2)), None)
        yield observe(Dirichlet([1, 1]), np.full((3, 2), 0.5))

    first, second, counts, shares = mixed(np.zeros(4)).simulate(seed=0).observed
    assert second == pytest.approx([first] * 4, abs=0.01) and len(set(second)) == 4
    assert (counts.shape, shares.shape) == ((2,), (3, 2))
    draws = [pair(0.0).simulate({"x": 5.0}, seed=seed).observed[0] for seed in range(1600)]
    assert agrees(draws, 5.0, ceiling=0.6) and agrees((np.array(draws) - 5) ** 2, 9.0, ceiling=1.8)


@pytest.mark.parametrize(
    "y", [[1.0, None, 3.0], np.array([1, np.nan, 3]), np.ma.array([1, 99, 3], mask=[0, 1, 0])]
)
def test_single_elements_may_be_missing(y):
    @model
    def vector(dist):
        yield observe(dist, y)

    for dist in (Normal(np.arange(3.0), 1), stats.norm(np.arange(3.0))):
        with pytest.warns(DiagnosticWarning, match="1 observed value"):
            assert vector(dist).evaluate().log_likelihood == pytest.approx(2 * log_normal(1))
    with pytest.raises(ModelError, match="not elementwise"):
        vector(MultivariateNormal(np.zeros(3), np.eye(3))).evaluate()


def test_whole_rows_of_a_multivariate_observation_may_be_missing():
    @model
    def rows(y):
        yield observe(MultivariateNormal(np.zeros(2), np.eye(2)), y)

    with pytest.warns(DiagnosticWarning, match="2 observed values"):
        assert rows([[0, 0], [None, None]]).evaluate().log_likelihood == pytest.approx(
            2 * log_normal(0)
        )


class Logistic(Distribution):
    def __init__(self, loc):
        self.loc = loc

    def log_prob(self, x):
        return self.loc - x - 2 * np.log1p(np.exp(self.loc - x))

    def draw(self, rng):
        u = rng.uniform()
        return self.loc + math.log(u / (1 - u))


def test_a_users_own_distribution():
    @model
    def own(y):
        x = yield sample("x", Logistic(0.0))
        yield observe(Logistic(x), y)

    info = own(np.array([1.0, 2.0])).evaluate(seed=0)
    assert info.log_joint == pytest.approx(stats.logistic.logpdf([0, 1, 2], info["x"]).sum())
    assert mean_agrees(replicates(SMC, own(2.0), particles=200), "x", 1.0)


def test_the_trace_keeps_a_value_that_the_model_changes_afterwards():
    @model
    def in_place():
        x = yield sample("x", Normal(np.zeros(2), 1))
        items = yield record("items", [1])
        x += 100
        items.append(2)

    for values in (None, {"x": [0.5, 0.5]}):
        info = in_place().evaluate(values, seed=0)
        info["items"].append(3)
        assert info["x"].max() < 10 and info["items"] == [1]


def test_a_given_count_can_be_an_index():
    @model
    def picks():
        return "ab"[(yield sample("k", Categorical([0.5, 0.5])))]

    assert picks().evaluate({"k": np.float64(1)}).returned == "b"


def test_a_repeated_name_is_found_in_any_order_of_names():
    @model
    def visits(orders):
        for k in orders[
            (yield sample("which", Categorical(np.full(len(orders), 1 / len(orders)))))
        ]:
            yield sample(("x", k), Normal(0, 1))
            yield factor(0.0)

    shuffler = random.Random(0)
    orders = [shuffler.sample(range(30), 30) for _ in range(4)]
    assert SMC(visits(orders), particles=30, seed=0, ess_threshold=1).run()["x"].shape == (30, 30)
    orders[2].append(orders[2][3])
    with pytest.raises(ModelError, match=rf'\("x", {orders[2][3]}\) is used twice'):
        SMC(visits(orders), particles=30, seed=0, ess_threshold=1).run()


def test_models_may_recurse_and_be_methods():
    class Tree:
        depth = 3

        @model
        def grow(self, node=1):
            if node >= 2**self.depth:
                return (yield sample(("leaf", node), Bernoulli(1)))
            left = yield from self.grow(2 * node)
            yield factor(0.0)
            return left + (yield from self.grow(2 * node + 1))

    assert (
        SMC(Tree().grow(), particles=5, resampler="multinomial", ess_threshold=1)
        .run()
        .returned.tolist()
        == [8] * 5
    )


def test_data_simulated_with_a_seed_are_unknown_to_a_sampler_with_that_seed():
    m = location([])
    draws = [
        m.simulate(seed=1)["x"],
        m.evaluate(seed=1)["x"],
        *SMC(m, particles=3, seed=1).run()["x"],
    ]
    assert len(set(draws)) == 5


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (
            lambda: pair(1.0).evaluate({"m": [0.0, 0.0]}),
            r"shape \(2,\), but Normal draws shape \(\)",
        ),
        (lambda: pair(1.0).fix({"m": [0.0, math.nan]}).evaluate(), "partly NaN"),
        (lambda: linear([1.0]).condition({"x": [1.0, 2.0]}).evaluate(), r'given \("x", 1\)'),
    ],
)
def test_a_supplied_value_must_fit_its_site(run, message):
    with pytest.raises(ModelError, match=message):
        run()


def test_a_submodel_that_is_kept_across_resampling_stays_with_its_particle():
    @model
    def calls(functions):
        yield factor(0.0)
        return functions[0]()

    @model
    def outer():
        @model
        def nested():
            return (yield record("seen", x))

        kept = [calls([lambda: x]), nested()]
        yield factor(0.0)
        x = yield sample("x", Normal(0, 1))
        return (yield from kept[0]), (yield from kept[1])

    result = SMC(outer(), particles=30, seed=1, resampler="multinomial", ess_threshold=1).run()
    assert np.array_equal(result.returned, np.c_[result["x"], result["x"]])


def test_inference_inside_a_model():
    @model
    def outer():
        yield factor(location([1.0]).fix({"x": 0.0}).evaluate().log_likelihood)
        yield from [observe(Normal(0, 1), y) for y in (0.0, 0.0)]

    assert outer().evaluate().log_likelihood == pytest.approx(log_normal([1, 0, 0]).sum())


class Folded(Normal):
    def log_prob(self, x):
        return np.logaddexp(log_normal(x, self.loc), log_normal(-x, self.loc))

    def draw(self, rng):
        return abs(super().draw(rng))


def test_the_methods_of_a_subclass_are_never_bypassed():
    @model
    def folded(y):
        yield observe(Folded(0.0, 1.0), y)

    with pytest.warns(DiagnosticWarning, match="missing"):
        assert folded([1.0, None]).evaluate().log_likelihood == pytest.approx(
            stats.halfnorm.logpdf(1)
        )
    assert folded(np.zeros(50)).simulate(seed=0).observed[0].min() >= 0
    with pytest.raises(ModelError, match="built-in"):
        Truncated(Folded(0.0, 1.0), high=1)


def test_a_draw_that_its_own_density_rules_out_is_an_error():
    class Mismatched(Logistic):
        def log_prob(self, x):
            return -math.inf

    @model
    def draws():
        yield sample("x", Mismatched(0.0))

    with pytest.raises(ModelError, match="rules out"):
        SMC(draws(), particles=2).run()


def test_particles_that_are_out_of_step():
    @model
    def uneven(y):
        if (yield sample("detour", Bernoulli(0.5))):
            yield factor(0.0)
        for t, value in enumerate(y):
            yield observe(Normal((yield sample(("x", t), Normal(0, 1))), 1), value)

    with pytest.warns(DiagnosticWarning) as caught:
        SMC(uneven(np.array([1.0, np.nan, 2.0])), particles=20, seed=1, watch=["x"]).run()
    expected = "different steps", "missing", "out of step"
    assert all(words in str(w.message) for words, w in zip(expected, caught, strict=True))
