import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

from examples import endive
from ppl import (
    DegeneracyError,
    DiagnosticWarning,
    ModelError,
    PerformanceWarning,
    TemperedLikelihood,
    TemperedSMC,
    factor,
    model,
    observe,
    sample,
)
from ppl.compiler._staging.stage import CompilePlan
from ppl.distributions import (
    Bernoulli,
    Beta,
    Categorical,
    Cauchy,
    Dirichlet,
    DiscreteUniform,
    Distribution,
    Gamma,
    HalfNormal,
    InverseGamma,
    Multinomial,
    Normal,
    Poisson,
    Truncated,
    Uniform,
)
from ppl.engines._choice import choose_engine
from ppl.engines._engine import Order, Setup
from ppl.ising import Autologistic, ConditionalIsing, Graph
from ppl.modeling._offers import Offers
from ppl.moves import _mover
from ppl.moves._gradient import gradient_for
from ppl.moves._metropolis import ModelTarget, Rejections, Scored
from ppl.moves._space import Space
from tests.models import coin, location, regression, regression_posterior
from tests.smc.exact import CASES, Exact, matches, mixture
from tests.speed import slow, slow_if
from tests.statistics import agrees, evidence_agrees, mean_agrees, replicates

MOVES = ["random_walk", "mala", "hmc"]


def runs(m, count=12, particles=300, engine="compiled", **options):
    return replicates(TemperedSMC, m, count, particles, engine=engine, **options)


@pytest.mark.parametrize("move", MOVES)
def test_the_coin(move):
    results = runs(coin(), move=move, ess_threshold=0.8)
    assert evidence_agrees(results, -70.221009) and mean_agrees(results, "p", 0.5, ceiling=0.01)
    assert agrees([r.std("p") ** 2 for r in results], 0.25 / 121, ceiling=0.0005)
    first = results[0]
    assert first.temperatures[0] == 0 and first.temperatures[-1] == 1 and first.move == move
    assert np.all(np.diff(first.temperatures) > 0) and first.ess[0] == pytest.approx(240, abs=1)
    assert first.increments.sum() == pytest.approx(first.log_evidence)
    assert len(np.unique(first["p"])) > 280 and "temperatures" in first.summary()


@pytest.mark.parametrize("move", ["auto", "hmc"])
@slow
def test_the_regression(move):
    results = runs(regression(), 20, move=move)
    assert matches(results, Exact(None, [], *regression_posterior()))
    assert results[0].move == "hmc"


@pytest.mark.parametrize("move", ["auto", "mala", "random_walk"])
@slow_if(lambda move: move != "auto")
def test_the_endive_posterior(move, data_file):
    y = endive.read_field(data_file("besag_endive.tsv"))
    results = runs(endive.foot_rot(Autologistic(Graph.grid(14, 179)), y), 16, 1000, move=move)
    assert evidence_agrees(results, -1001.3561) and results[0].is_pseudo_evidence
    assert mean_agrees(results, "theta", [-2.36385, 0.84307], ceiling=0.013)
    assert agrees([r.std("theta") for r in results], [0.08435, 0.06511], ceiling=0.013)
    assert results[0].move == ("hmc" if move == "auto" else move)


@pytest.mark.parametrize("case", CASES)
@slow_if(lambda case: case != "change_times")
def test_exact_posteriors_with_states_and_sites_that_come_and_go(case):
    exact = CASES[case]()
    assert matches(runs(exact.model, 16), exact)


@slow
def test_gradient_moves_among_sites_that_come_and_go():
    exact = CASES["change_times"]()
    assert matches(runs(exact.model, 16, move="hmc"), exact)


def test_the_check_rejects_moves_that_leave_out_the_prior(monkeypatch):
    monkeypatch.setattr(
        _mover, "log_gain", lambda old, _, new, power: power * (new.log_weight - old.log_weight)
    )
    exact = CASES["running_total"]()
    assert not evidence_agrees(runs(exact.model, 8, move="random_walk"), exact.log_evidence)


@model
def bounded():
    s = yield sample("s", InverseGamma(2.0, 3.0))
    m = yield sample("m", Normal(0.0, math.sqrt(s)))
    shares = yield sample("shares", Dirichlet(np.array([0.5, 1.0, 2.0])))
    debt = yield sample("debt", Truncated(Normal(0.0, 1.0), high=0.0))
    top = yield sample("top", Uniform(0.0, 2.0))
    yield sample("under", Uniform(0.0, top))
    yield observe(Normal(m, math.sqrt(s)), np.array([1.5, 2.0]))
    yield observe(Multinomial(10, shares), np.array([7, 2, 1]))
    yield factor(2 * math.log(top) + debt)


@pytest.mark.parametrize("move", ["random_walk", "hmc"])
@slow
def test_every_kind_of_bound(move):
    results = runs(bounded(), 14, move=move)
    assert mean_agrees(results, "m", 7 / 6) and agrees(
        [np.mean(1 / r["s"]) for r in results], 36 / 49
    )
    assert mean_agrees(results, "shares", np.array([7.5, 3, 3]) / 13.5, ceiling=0.025)
    assert mean_agrees(results, "debt", stats.truncnorm(-np.inf, -1, 1).mean())
    assert mean_agrees(results, "top", 1.5) and mean_agrees(results, "under", 0.75)


@slow
def test_discrete_sites_move_far_from_their_prior():
    @model
    def counts():
        n = yield sample("n", DiscreteUniform(0, 100_000))
        flags = yield sample("flags", Bernoulli(np.full(8, 0.5)))
        yield observe(Normal(n, 2.0), 31_337.0)
        yield observe(Normal(flags, 0.4), np.linspace(0, 1, 8))

    results = runs(counts(), 16)
    assert mean_agrees(results, "n", 31_337, ceiling=0.4)
    assert agrees([r.std("n") for r in results], 2.0, ceiling=0.4)
    assert mean_agrees(results, "flags", special.expit((np.linspace(0, 1, 8) - 0.5) / 0.16))


class Word(Distribution):
    def draw(self, rng):
        return "near" if rng.uniform() < 0.5 else "far"

    def log_prob(self, x):
        return -math.log(2)


@slow
def test_sites_that_change_their_shape_and_sites_that_are_no_numbers():
    @model
    def sums():
        k = yield sample("k", DiscreteUniform(1, 3))
        terms = yield sample("terms", Normal(np.zeros(k), 1.0))
        word = yield sample("word", Word())
        yield observe(Normal(terms.sum() + (word == "far"), 0.5), 3.0)

    cases = list(itertools.product([1, 2, 3], [0, 1]))
    logs = [stats.norm.logpdf(3, far, math.sqrt(k + 0.25)) - math.log(6) for k, far in cases]
    log_evidence, means = mixture(logs, pair=cases)
    results = runs(sums(), 36, 60, "tasks")
    assert evidence_agrees(results, log_evidence)
    assert agrees([[r.mean("k"), np.mean(r["word"] == "far")] for r in results], means["pair"])


def test_a_proposal_a_hard_constraint_and_a_likelihood_plug_in():
    @model
    def guided():
        x = yield sample("x", Normal(0.0, 1.0), proposal=Cauchy(1.0, 1.0))
        yield factor(0.0 if x > 0 else -math.inf)
        yield observe(Normal(math.sqrt(x) ** 2, 0.5**0.5), 0.0)

    results = runs(guided(), accumulators=[TemperedLikelihood(0.5)])
    assert mean_agrees(results, "x", math.sqrt(1 / math.pi))
    assert evidence_agrees(results, math.log(0.5 * 0.5**0.5 * math.pi**-0.25))


@slow
def test_a_vague_prior_and_a_sharp_likelihood():
    @model
    def sharp():
        x = yield sample("x", Normal(0.0, 1e6))
        yield observe(Normal(x, 1e-4), 3.0)

    results = runs(sharp(), 30, particles=1000)
    assert evidence_agrees(results, stats.norm.logpdf(3, 0, 1e6))
    assert agrees([1e4 * r.std("x") for r in results], 1.0)


def test_a_model_with_no_draws_or_no_data():
    @model
    def bare():
        yield factor(-2.0)

    assert TemperedSMC(bare(), particles=5).run().log_evidence == pytest.approx(-2)
    result = TemperedSMC(location([]), particles=5, seed=0).run()
    assert result.temperatures.tolist() == [0, 1] and result.log_evidence == pytest.approx(0)


def gradient_of(m, is_asked=True):
    engine = choose_engine("tasks", Setup(m, (), None, CompilePlan(takes_offers=True)), 1)
    prior = engine.run(Order(8, 0, Offers(describes=True)))
    space = Space(prior.choices)
    particles = Scored(prior.choices, prior.log_weight)
    return gradient_for(
        ModelTarget(engine, Rejections()), particles, space, np.ones(space.size), is_asked, set()
    )


GRID = Graph.grid(3, 4)
FRAMES = np.random.default_rng(0).random((2, 12)) < 0.4
TIED = Autologistic(GRID, np.linspace(-1, 1, 12), covariates=1, spins=True)


class Counts(Distribution):
    def __init__(self, log_rate, exposure):
        self.log_rate, self.exposure = log_rate, exposure

    def log_prob(self, x):
        return x * self.log_rate - self.exposure * math.exp(self.log_rate)

    def grad_params(self, x):
        return x - self.exposure * math.exp(self.log_rate), -math.exp(self.log_rate)


@model
def whole(field, x, **options):
    theta = yield sample("theta", Normal(np.zeros(field.size), 0.3))
    yield observe(field(theta, x, **options), FRAMES)


@model
def in_pieces():
    bias = yield sample("bias", Cauchy(0.0, 0.1))
    coupling = yield sample("coupling", Beta(2.0, 3.0))
    for frame in FRAMES:
        yield observe(Autologistic(GRID)((bias, coupling)), frame)
    yield observe(Counts(bias, (yield sample("exposure", Gamma(2.0, 1.0)))), 3)


@model
def hierarchical():
    spread = yield sample("spread", HalfNormal(1.0))
    theta = yield sample("theta", Normal(np.zeros(2), spread))
    yield observe(Autologistic(GRID)(theta), FRAMES)


@model
def derived():
    theta = yield sample("theta", Normal(np.zeros(2), 1.0))
    yield observe(Autologistic(GRID)((theta[0], 2 * theta[1])), FRAMES)


@pytest.mark.parametrize(
    ("m", "differenced"),
    [
        (whole(TIED, [0.5, -1.0], where=FRAMES[0], offset=np.linspace(0, 1, 12)), []),
        (whole(ConditionalIsing(GRID, 0), None), []),
        (in_pieces(), []),
        (hierarchical(), [0]),
        (derived(), [0, 1]),
    ],
)
def test_hand_coded_gradients_are_used_where_they_are_whole(m, differenced):
    assert gradient_of(m).differenced.tolist() == differenced
    assert (gradient_of(m, is_asked=False) is None) == bool(differenced)


def test_the_gradient_of_each_transform():
    @model
    def priors():
        yield sample("shares", Dirichlet(np.array([[2.0, 3.0, 4.0], [1.0, 5.0, 2.0]])))
        yield sample("below", Truncated(Normal(1.0, 2.0), high=0.5))
        yield sample("between", Truncated(Normal(1.0, 2.0), -1.0, 4.0))
        yield sample("above", Gamma(3.0, 2.0))

    assert gradient_of(priors()).differenced.tolist() == []


def test_many_differences_give_a_warning():
    @model
    def wide():
        x = yield sample("x", Normal(np.zeros(11), 1.0))
        yield observe(Normal(x, 1.0), np.ones(11))

    with pytest.warns(PerformanceWarning, match="11 of the 11 coordinates"):
        gradient_of(wide())


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
@slow_if(lambda engine: engine == "tasks")
def test_errors(engine):
    @model
    def impossible():
        x = yield sample("x", Uniform(0.0, 1.0))
        yield observe(Poisson(1.0), 0)
        yield observe(Uniform(0.0, x), 5.0, name="far")

    @model
    def scaled(mean):
        scale = yield sample("scale", Normal(mean, 1.0))
        yield observe(Normal(0.0, scale), np.full(30, 0.05))

    @model
    def listed():
        x = yield sample("x", Normal(0.0, 1.0))
        yield observe(Categorical(np.array([[0.9, 0.1]])[int(x > 4)]), 0)
        yield observe(Normal(x, 0.1), 4.0)

    options = {"particles": 40, "seed": 0, "engine": engine}
    with pytest.raises(DegeneracyError, match=r'step 1, site "far"'):
        TemperedSMC(impossible(), **options).run()
    with pytest.raises(ModelError, match="scale > 0"):
        TemperedSMC(scaled(0.0), **options).run()
    with pytest.warns(DiagnosticWarning, match=r"rejected(.|\n)*scale > 0(.|\n)*line") as caught:
        assert TemperedSMC(scaled(4.0), **options).run().mean("scale") < 0.1
    assert len(caught) == 1
    with pytest.raises(IndexError):
        TemperedSMC(listed(), **options).run()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"move": "nuts"}, ValueError),
        ({"ess_threshold": 1}, ValueError),
        ({"ess_threshold": "a"}, TypeError),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(error, match=next(iter(options))):
        TemperedSMC(coin(), **options)


def test_a_misspelt_move_gives_the_near_one():
    with pytest.raises(ValueError, match='did you mean "hmc"'):
        TemperedSMC(coin(), move="HMC")
