import itertools

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import softmax

from ppl import CompileError, DiagnosticWarning, ModelError, model, observe, simulate
from ppl.ising import Autologistic, Graph
from tests.ising.plain import KINDS, Case

GRAPH = Graph.from_edges(5, [(0, 1), (1, 2), (2, 0), (2, 3)])
STATES = np.array([*itertools.product([0, 1], repeat=5)])
DRAWS, FALSE_ALARM = 8000, 1e-4


def joint(case):
    """From the energy, which shares no code with the conditional probabilities."""
    x, states = case.x[0], 2 * STATES - 1 if case.kind == "spins" else STATES
    if case.kind == "conditional":
        bias, linear, quadratic, link_bias, link_linear = case.field.unpack(case.theta)
        fields, couplings = bias + linear @ x + quadratic @ x @ x / 2, link_bias + link_linear @ x
    else:
        bias, *slopes, couplings = case.theta
        fields = bias + case.features @ slopes[:2] + x @ slopes[2:]
    pairs = states[:, GRAPH.edges].prod(axis=2)
    return softmax(states @ (fields + case.offset) + (pairs * couplings).sum(axis=1))


def fit_to(probabilities, frames):
    """Rare states are pooled."""
    bins = np.where(DRAWS * probabilities < 10, probabilities.argmax(), np.arange(32))
    seen = np.bincount(bins[frames @ 2 ** np.arange(5)[::-1]], minlength=32)
    expected = DRAWS * np.bincount(bins, probabilities, 32)
    return stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue


@pytest.mark.parametrize("kind", KINDS)
def test_against_enumeration(kind):
    case = Case(kind, GRAPH, 1)
    case.theta[-1] = 0.4
    x = np.tile(case.x, (DRAWS, 1))
    frames = case.field.simulate(case.theta, x, seed=0, offset=case.offset)
    assert fit_to(joint(case), frames) > FALSE_ALARM
    case.theta[-1] = 0.0 if kind != "conditional" else 3.0
    assert fit_to(joint(case), frames) < FALSE_ALARM


def test_seeds_and_shapes():
    field = Autologistic(Graph.grid(8, 9), covariates=1)
    a, b, c = (field.simulate((0, 1, 0.1), 0.3, seed=seed) for seed in (1, 1, 2))
    assert (a.shape, a.dtype) == ((8, 9), bool) and (a == b).all() and (a != c).any()
    assert field.simulate((0, 1, 0), [-99, 99]).mean(axis=(1, 2)).tolist() == [0, 1]


def test_a_model_simulates_its_frames():
    @model
    def survey(frames, where=None):
        field = Autologistic(Graph.grid(8, 9))
        yield observe(field((-99, 0), offset=200 * np.eye(8, 9), where=where), frames)

    for form in (np.array, sparse.csr_array):
        (frames,) = survey(form(np.zeros((3, 72)))).simulate(seed=0).observed
        np.testing.assert_array_equal(frames, np.tile(np.eye(8, 9).ravel(), (3, 1)))
    with pytest.raises(ModelError, match="`where`"):
        survey(np.zeros(72), np.ones(72)).simulate(seed=0)


@model
def one_frame(field, theta, **options):
    yield observe(field(theta, **options), None, name="frame")


def test_a_frame_that_depends_on_its_start_is_warned_of():
    field, theta = Autologistic(Graph.grid(12, 12, periodic=True)), (-3.9, 2.0)
    with pytest.warns(DiagnosticWarning, match="still depends on its start"):
        assert field.simulate(theta, seed=0, sweeps=5).mean() < 0.3
    with pytest.warns(DiagnosticWarning, match="after 5 sweeps"):
        simulate(one_frame(field, theta, sweeps=5), draws=1, seed=0)
    # The odds favour the ones, by a factor of exp(14).
    assert simulate(one_frame(field, theta, sweeps=100_000), draws=1, seed=0)["frame"].mean() > 0.7
    # The ones are a lasting phase here too, but no favoured one.
    assert field.simulate((-7.0, 3.0), seed=0).mean() < 0.1


def test_the_compiler_says_that_it_draws_no_frames():
    with pytest.raises(CompileError, match="draws an Ising frame"):
        simulate(one_frame(Autologistic(GRAPH), (0.0, 0.0)), engine="compiled")
