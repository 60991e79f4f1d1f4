"""Sorted vectors, correlation matrices and angles under each sampler that moves them."""

import math

import numpy as np
import pytest
from scipy import special, stats

from ppl import PMMH, SMC2, ParticleGibbs, TemperedSMC, factor, load, model, observe, sample
from ppl import distributions as d
from ppl.distributions import HIGH, LOW
from ppl.moves._transform import Transform
from tests.speed import slow
from tests.statistics import agrees, evidence_agrees, replicates, weighted

COUNTS, ANGLES = np.array([1, 6, 0, 3]), np.array([3.0, -2.9, 3.3])
SHARES, RESULTANT = 1.0 + COUNTS, np.exp(2.5j) + 2 * np.exp(1j * ANGLES).sum()


@model
def three_kinds():
    """Each has a conjugate likelihood, and so has a state, to give the filters something to do."""
    cuts = yield sample("cuts", d.Ordered(d.Uniform(np.zeros(3), 1.0)))
    root = yield sample("root", d.LKJCholesky(3, 1.5))
    angle = yield sample("angle", d.VonMises(2.5, 1.0))
    gaps = np.array([cuts[0], cuts[1] - cuts[0], cuts[2] - cuts[1], 1 - cuts[2]])
    yield observe(d.Multinomial(10, gaps), COUNTS)
    yield factor(3 * math.log((1 + root[1, 0]) / 2) + 4 * math.log(root[2, 2]))
    yield observe(d.VonMises(angle, 2.0), ANGLES)
    state = yield sample("state", d.Normal(0.0, 1.0))
    yield observe(d.Normal(state, 2.0), 0.0)


LOG_EVIDENCE = (
    -math.log(math.comb(13, 3))
    # (1 + root[1, 0]) / 2 is Beta(2, 2), and root[2, 2] ** 2 is Beta(1.5, 1).
    + (special.betaln(5, 2) - special.betaln(2, 2) + math.log(1.5 / 3.5))
    + math.log(special.i0(abs(RESULTANT)) / special.i0(1) / (2 * math.pi * special.i0(2)) ** 3)
    + stats.norm.logpdf(0, 0, 5**0.5)
)
TURN = RESULTANT / abs(RESULTANT) * special.i1(abs(RESULTANT)) / special.i0(abs(RESULTANT))
EXACT = [*SHARES.cumsum()[:3] / 14, 3 / 7, 3.5 / 4.5, 0.5 / 4.5, 0, TURN.real, TURN.imag]


def figures(result):
    root, angle = result["root"], result["angle"]
    assert (np.diff(result["cuts"]) > 0).all() and np.abs(angle).max() <= math.pi
    own = root[:, 1, 0], root[:, 2, 2] ** 2, root[:, 2, 1] ** 2, root[:, 2, 0]
    return weighted(result, np.column_stack([result["cuts"], *own, np.cos(angle), np.sin(angle)]))


PARAMS = {"params": ["cuts", "root", "angle"]}
SAMPLERS = {
    "random_walk": (TemperedSMC, {"particles": 300}),
    "hmc": (TemperedSMC, {"particles": 300, "move": "hmc"}),
    "smc2": (SMC2, PARAMS | {"particles": 600, "inner_particles": 8}),
    "pmmh": (PMMH, PARAMS | {"particles": 4, "draws": 4000, "warmup": 1000}),
    "gibbs": (ParticleGibbs, PARAMS | {"particles": 4, "draws": 500, "warmup": 150}),
}


@slow
@pytest.mark.parametrize("case", SAMPLERS)
def test_the_posterior_is_exact(case):
    sampler, options = SAMPLERS[case]
    results = replicates(sampler, three_kinds(), 16, engine="compiled", **options)
    assert agrees([figures(result) for result in results], EXACT, 0.06)
    if sampler in (TemperedSMC, SMC2):
        assert evidence_agrees(results, LOG_EVIDENCE, 0.3)


@slow
@pytest.mark.parametrize("case", ["random_walk", "smc2", "pmmh"])
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
def test_a_saved_run_goes_on_alike(case, tmp_path):
    kind, options = SAMPLERS[case]
    small = {"draws": 30, "warmup": 30} if kind is PMMH else {"particles": 40}
    sampler = kind(m := three_kinds(), seed=0, engine="compiled", **options | small)
    sampler.step(), sampler.step()
    sampler.save(tmp_path / "run.ppl")
    assert (figures(load(tmp_path / "run.ppl", m).run()) == figures(sampler.run())).all()


@slow
def test_a_chain_may_start_at_a_tie():
    init = {"cuts": [0.2, 0.5, 0.5], "root": np.eye(3), "angle": math.pi}
    options = SAMPLERS["pmmh"][1] | {"draws": 3000, "engine": "compiled"}
    result = PMMH(three_kinds(), init=init, seed=0, **options).run()
    assert figures(result)[:3] == pytest.approx(EXACT[:3], abs=0.1)


@slow
def test_sorted_values_may_sit_at_an_edge():
    """Half of the prior's mass is below the last float, so some pairs are tied there."""

    @model
    def vague():
        x = yield sample("x", d.Ordered(d.Gamma(np.full(2, 0.001), 1.0)))
        yield observe(d.Normal(0.0, 1.0), float(x[1] > 1e-100))

    levels = stats.gamma(0.001).cdf([1e-305, 1e-100])
    total = levels[1] ** 2 + (1 - levels[1] ** 2) * math.exp(-0.5)
    options = {"particles": 1, "draws": 3000, "params": ["x"], "engine": "compiled"}
    results = replicates(PMMH, vague(), 10, **options)
    shares = [weighted(result, result["x"][:, 1] < 1e-305) for result in results]
    assert agrees(shares, levels[0] ** 2 / total, 0.06)


def test_the_jacobians_and_the_gradients_match_differences():
    support = np.zeros((19, 3))
    support[:, [LOW, HIGH]] = [[0, math.inf]] * 3 + [[-1, 1]] * 16
    transform = Transform(support, [], [], [range(3)], [range(3, 19)])
    rng, free = np.random.default_rng(0), [0, 1, 2, 7, 11, 12, 15, 16, 17]
    z, slopes, steps = rng.normal(size=(1, 9)), rng.normal(size=19), 1e-6 * np.eye(9)

    def log_jacobian(z):
        return transform.unconstrain(transform.constrain(z))[1].sum(1) + transform.rest_of_density(
            z
        )

    def differences(function):
        return (function(z + steps) - function(z - steps)) / 2e-6

    x = transform.constrain(z)
    assert transform.unconstrain(x)[0] == pytest.approx(z)
    matrix = differences(transform.constrain)[:, free]
    assert log_jacobian(z)[0] == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-6)
    expected = differences(lambda z: transform.constrain(z) @ slopes + log_jacobian(z))
    assert transform.pull_back(x, slopes[None])[0] == pytest.approx(expected, abs=1e-6)


def test_logistic_regression_on_an_unscaled_covariate():
    @model
    def uptake(x, z):
        b = yield sample("b", d.Normal(0.0, 1.0))
        yield observe(d.Bernoulli(logits=b * x), z)

    x = np.linspace(2e4, 9e4, 40)
    z = np.array([int(c) for c in "0001000010010010110101101110111101111111"])
    b = np.linspace(-1e-4, 1e-4, 2001)[:, None]
    joint = np.exp((z * b * x - np.logaddexp(0, b * x)).sum(axis=1)) * stats.norm.pdf(0)
    exact = math.log(joint.sum() * 1e-7)
    results = replicates(TemperedSMC, uptake(x, z), 10, 2000, engine="compiled")
    assert exact == pytest.approx(-37.45, abs=0.005) and evidence_agrees(results, exact)
    assert all(abs(result.log_evidence - exact) < 0.5 for result in results)
