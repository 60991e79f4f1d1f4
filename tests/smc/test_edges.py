"""Priors with much of their mass on the last float before an edge, against conjugate answers."""

import math

import numpy as np
import pytest
from scipy import stats

from ppl import (
    PMMH,
    SMC,
    SMC2,
    BackwardSmoother,
    ParticleGibbs,
    TemperedSMC,
    factor,
    load,
    model,
    observe,
    sample,
)
from ppl.distributions import (
    Bernoulli,
    Beta,
    Binomial,
    Dirichlet,
    Gamma,
    InverseGamma,
    LogNormal,
    Multinomial,
    Normal,
    Poisson,
    StudentT,
    Truncated,
    Uniform,
)
from ppl.distributions._edges import NEAR, edge_at
from ppl.distributions._scipy import adapted
from ppl.numerics import Draws, key_from_seed
from tests.compiler.agreement import assert_agree
from tests.speed import slow, slow_if
from tests.statistics import FALSE_ALARM_RATE, agrees, evidence_agrees, replicates

TINY, HUGE = np.finfo(float).tiny, np.finfo(float).max


@model
def coin(prior, hits, low=0.0, width=1.0):
    x = yield sample("x", prior)
    yield observe(Binomial(10, (x - low) / width), hits)


@model
def count(prior, k, power=1.0, low=0.0):
    x = yield sample("x", prior)
    yield observe(Poisson((x - low) ** power), k)


@model
def shares(prior, counts):
    x = yield sample("x", prior)
    yield observe(Multinomial(counts.sum(), x), counts)


@model
def drawn_shape(k):
    a = yield sample("a", LogNormal(-6.0, 1.5))
    x = yield sample("x", Gamma(a, 1.0))
    yield observe(Poisson(x), k)


def log_gamma_poisson(k, shape, rate):
    return stats.nbinom.logpmf(k, shape, rate / (1 + rate))


def over_shapes(function):
    return stats.norm(-6.0, 1.5).expect(lambda u: function(math.exp(u)), lb=-16, ub=4)


def coin_case(prior, hits, low=0.0, width=1.0):
    """The model, its log evidence, a test of a draw, and the posterior probability of that."""
    log_evidence = stats.betabinom.logpmf(hits, 10, 0.01, 0.01)
    gap = 1e-12 if hits == 10 else 0.1
    exact = stats.beta.cdf(gap, 10.01 - hits, 0.01 + hits)
    return coin(prior, hits, low, width), log_evidence, lambda x: x > low + width * (1 - gap), exact


def count_case(prior, k, power=1.0, low=0.0):
    cut = 3.0 if k else 1e-12 if low else 1e-300
    exact = stats.gamma.cdf(cut * 1.001, k + 0.001)
    m = count(prior, k, power, low)
    return m, log_gamma_poisson(k, 0.001, 0.001), lambda x: (x - low) ** power < cut, exact


def shares_case(family):
    alpha, counts = np.full(4, 0.002), np.array([0, 7, 2, 0])
    log_evidence = stats.dirichlet_multinomial.logpmf(counts, alpha, 9)
    exact = stats.beta.cdf(1e-300, 0.002, 9.006)
    return shares(family(alpha), counts), log_evidence, lambda x: x[:, 3] < 1e-300, exact


def truncated_case(prior):
    m, log_evidence, test, exact = coin_case(Truncated(prior, low=0.5), 9)
    kept = stats.beta.sf(0.5, 9.01, 1.01)
    return m, log_evidence + math.log(2 * kept), test, exact / kept


def drawn_shape_case():
    evidence = over_shapes(lambda a: 0.5**a)
    exact = over_shapes(lambda a: 0.5**a * stats.gamma.cdf(2e-300, a)) / evidence
    return drawn_shape(0), math.log(evidence), lambda x: x < 1e-300, exact


BUILT_IN = {
    "nine of ten": lambda: coin_case(Beta(0.01, 0.01), 9),
    "ten of ten": lambda: coin_case(Beta(0.01, 0.01), 10),
    "no count": lambda: count_case(Gamma(0.001, 0.001), 0),
    "a count": lambda: count_case(Gamma(0.001, 0.001), 3),
    "overflow": lambda: count_case(InverseGamma(0.001, 0.001), 0, -1.0),
    "sparse shares": lambda: shares_case(Dirichlet),
    "truncated": lambda: truncated_case(Beta(0.01, 0.01)),
    "drawn shape": drawn_shape_case,
}
FROM_SCIPY = {
    "shifted beta": lambda: coin_case(stats.beta(0.01, 0.01, -1, 3), 10, -1.0, 3.0),
    "beta up to 0": lambda: coin_case(stats.beta(0.01, 0.01, -1), 10, -1.0),
    "shifted gamma": lambda: count_case(stats.gamma(0.001, 5, 1000), 0, low=5.0),
    "invgamma": lambda: count_case(adapted(stats.invgamma(0.001, scale=0.001)), 0, -1.0),
}
CASES = BUILT_IN | FROM_SCIPY


def is_right(results, case):
    _, log_evidence, test, exact = case
    found = [result.weights @ test(result["x"]) for result in results]
    has_evidence = results[0].log_evidence is not None
    return agrees(found, exact, 0.1) and (
        not has_evidence or evidence_agrees(results, log_evidence)
    )


def names_in(case):
    return ["a", "x"] if case == "drawn shape" else ["x"]


# HMC on the sparse shares takes minutes for each run, as its gradient is by differences.
PAIRS = [(case, move) for case in BUILT_IN for move in ("random_walk", "mala", "hmc")]
PAIRS.remove(("sparse shares", "hmc"))


@pytest.mark.parametrize(("case", "move"), PAIRS)
@slow_if(lambda case, move: (case, move) != ("nine of ten", "random_walk"))
def test_tempering(case, move):
    exact = CASES[case]()
    size = 2000 if case == "sparse shares" else 600
    results = replicates(TemperedSMC, exact[0], 14, size, engine="compiled", move=move)
    assert is_right(results, exact)


@slow
def test_the_check_rejects_moves_that_take_the_edge_for_a_point(monkeypatch):
    monkeypatch.setattr(Beta, "_excess", None)
    exact = CASES["ten of ten"]()
    assert not is_right(replicates(TemperedSMC, exact[0], 8, 100, engine="tasks"), exact)


@pytest.mark.parametrize("case", BUILT_IN)
@slow
def test_smc2(case):
    exact = CASES[case]()
    results = replicates(SMC2, exact[0], 12, 3000, params=names_in(case), engine="compiled")
    assert is_right(results, exact)


@pytest.mark.parametrize("sampler", [PMMH, ParticleGibbs])
@pytest.mark.parametrize("case", BUILT_IN)
@slow
def test_chains(case, sampler):
    exact, draws = CASES[case](), 3000 if sampler is PMMH else 600
    options = {"params": names_in(case), "draws": draws, "engine": "compiled"}
    assert is_right(replicates(sampler, exact[0], 12, 1, **options), exact)


@pytest.mark.parametrize("case", [*FROM_SCIPY, "ten of ten", "overflow"])
@slow
def test_on_tasks(case):
    exact = CASES[case]()
    assert is_right(replicates(TemperedSMC, exact[0], 14, 100, engine="tasks"), exact)


@slow
def test_scipys_dirichlet_moves_as_ours_does():
    ours, theirs = (
        TemperedSMC(shares_case(family)[0], particles=60, seed=0, engine="tasks").run()
        for family in (Dirichlet, stats.dirichlet)
    )
    assert theirs.log_evidence == pytest.approx(ours.log_evidence)


@model
def everything():
    a = yield sample("a", Gamma(0.001, 0.001))
    yield sample("below", Beta(np.array([a, 0.01]), 0.002))
    yield sample("shares", Dirichlet(np.array([a, 0.001, 0.002])))
    yield sample("beyond", Truncated(InverseGamma(0.001, 0.001), low=1.0))
    yield sample("guided", Gamma(0.001, 1.0), proposal=Gamma(0.002, 1.0))
    yield observe(Poisson(a), 0)


@slow
def test_the_engines_agree():
    assert_agree(everything())
    tasks, compiled = (
        TemperedSMC(everything(), particles=40, seed=0, engine=engine).run()
        for engine in ("tasks", "compiled")
    )
    assert tasks.log_evidence == pytest.approx(compiled.log_evidence)
    assert np.log(tasks["a"]) == pytest.approx(np.log(compiled["a"]))


def test_a_bound_that_is_drawn_at_an_edge():
    dist = Uniform(0.0, TINY)
    assert math.exp(dist.log_prob(TINY) + dist._edge_excess(TINY)) * NEAR == pytest.approx(1)


@model
def guided():
    x = yield sample("x", Gamma(0.001, 0.001), proposal=Gamma(0.003, 0.001))
    yield observe(Poisson(x), 0)


@slow
def test_a_proposal_is_weighed_by_the_masses():
    results = replicates(SMC, guided(), 12, 2000, engine="compiled")
    assert is_right(results, count_case(None, 0))


@model
def switching():
    is_wide = yield sample("is_wide", Bernoulli(0.5))
    yield factor(0.0)
    x = yield sample("x", Gamma(1e-5 if is_wide else 1e-3, 1.0))
    yield factor(0.0 if x < 1e-300 else -2.0)


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
@pytest.mark.parametrize("sampler", [ParticleGibbs, BackwardSmoother])
@slow
def test_a_path_changes_its_past_by_the_masses(sampler, engine):
    wide, narrow = (math.exp(-2) + (1 - math.exp(-2)) * 1e-300**a for a in (1e-5, 1e-3))
    options = {"draws": 400, "warmup": 20} if sampler is ParticleGibbs else {"paths": 300}
    size = 4 if sampler is ParticleGibbs else 300
    results = replicates(sampler, switching(), 12, size, engine=engine, **options)
    assert agrees([r.mean("is_wide") for r in results], wide / (wide + narrow), 0.1)


@model
def with_states(y):
    a = yield sample("a", LogNormal(-6.0, 1.5))
    x = yield sample("x", Gamma(a, 1.0))
    for t, value in enumerate(y):
        state = yield sample(("state", t), Normal(0.0, 1.0))
        yield observe(Normal(state + 2.0 * (x < 1e-300), 1.0), value)


@slow
def test_smc2_with_inner_filters():
    y, prior = np.array([1.8, 0.9, 2.4]), over_shapes(lambda a: stats.gamma.cdf(1e-300, a))
    on, off = (stats.norm.pdf(y, mean, math.sqrt(2)).prod() for mean in (2, 0))
    evidence = prior * on + (1 - prior) * off
    options = {"params": ["a", "x"], "inner_particles": 20, "engine": "compiled"}
    results = replicates(SMC2, with_states(y), 12, 500, **options)
    assert is_right(
        results, (None, math.log(evidence), lambda x: x < 1e-300, prior * on / evidence)
    )


@pytest.mark.parametrize("sampler", [TemperedSMC, PMMH, ParticleGibbs, SMC2])
@slow
def test_a_saved_run_goes_on_as_it_would_have(sampler, tmp_path):
    m, options = CASES["sparse shares"]()[0], {"particles": 50}
    if sampler is not TemperedSMC:
        options["params"] = ["x"]
    if sampler in (PMMH, ParticleGibbs):
        options |= {"warmup": 60, "draws": 20}
    whole = sampler(m, seed=0, engine="compiled", **options)
    for _ in range(40 if "warmup" in options else 1):
        whole.step()
    whole.save(tmp_path / "run.ppl")
    resumed = load(tmp_path / "run.ppl", m).run()
    assert (resumed["x"] == whole.run()["x"]).all() and (resumed["x"] == TINY).any()


@pytest.mark.parametrize(
    ("dist", "last"),
    [
        (Gamma(0.001, 1e-30), TINY),
        (Gamma(2.0, TINY), HUGE),
        (InverseGamma(0.001, 1e-30), HUGE),
        (LogNormal(0.0, 1000.0), TINY),
        (Beta(0.002, 0.001), TINY),
        (Beta(0.002, 0.001), 1 - 2**-53),
        (Beta(TINY, TINY), TINY),
        (StudentT(0.002, 1.0, 0.1), -HUGE),
        (Truncated(Beta(0.0001, 0.01), low=0.5), 1 - 2**-53),
        (Truncated(Gamma(0.001, 1.0), high=1e-100), TINY),
        (stats.invgamma(0.001, scale=0.001), HUGE),
        (stats.weibull_max(0.01, loc=3), np.nextafter(3, 0)),
        (stats.lomax(0.001), HUGE),
    ],
)
def test_the_weight_at_an_edge_is_the_share_of_draws_there(dist, last):
    dist, rng = adapted(dist), Draws(key_from_seed(0))
    bound = dist.support.low if last in (TINY, -HUGE) else dist.support.high
    edge = edge_at(float(bound), outward := 1.0 if bound > last else -1.0)
    hits = sum(outward * dist.draw(rng) >= outward * edge.first for _ in range(300))
    mass = math.exp(dist.log_prob(last) + dist._edge_excess(last) + math.log(edge.width))
    assert edge.last == last and stats.binomtest(hits, 300, mass).pvalue > FALSE_ALARM_RATE


def test_a_density_is_the_same_at_an_edge_as_elsewhere():
    assert Beta(0.01, 0.01).log_prob(1 - 2**-53) == pytest.approx(
        stats.beta.logpdf(1 - 2**-53, 0.01, 0.01)
    )
