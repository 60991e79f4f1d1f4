import contextlib

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.optimize import linprog
from scipy.special import expit, logsumexp

from ppl import DiagnosticWarning
from ppl.ising import Autologistic, ConditionalIsing, Graph
from tests.ising.plain import KINDS, Case, adjacency, tied_design
from tests.speed import slow

GRID = Graph.grid(12, 12)
FRAME = np.random.default_rng(0).random(144) < 0.4


@pytest.fixture
def endive(data_file):
    table = np.loadtxt(data_file("besag_endive.tsv"), str, skiprows=1)
    y = np.zeros((14, 179), bool)
    y[table[:, 1].astype(int) - 1, table[:, 0].astype(int) - 1] = table[:, 2] == "Y"
    return y


def curvature(field, theta, *data, **options):
    def slope(step):
        return field.value_and_grad(theta + step, *data, **options)[1]

    return np.array([slope(-step) - slope(step) for step in 1e-5 * np.eye(field.size)]) / 2e-5


def test_the_endive_fit(endive):
    field = Autologistic(Graph.grid(14, 179))
    fit = field.fit(endive)
    assert [*fit.theta, fit.log_pl] == pytest.approx([-2.361900, 0.842437, -992.426239], abs=1e-6)
    assert fit.stderr[1] == pytest.approx(0.0878, abs=5e-5)
    for model, stderr in ((field, 0.0650), (field.adjusted(endive), 0.0878)):
        variance = np.linalg.inv(curvature(model, fit.theta, endive))[1, 1]
        assert variance**0.5 == pytest.approx(stderr, abs=5e-5)
    torus = Autologistic(Graph.grid(14, 179, periodic=True))
    assert torus.fit(endive).theta == pytest.approx([-2.351855, 0.821281], abs=1e-6)


def test_the_endive_posterior_by_quadrature(endive):
    field, step = Autologistic(Graph.grid(14, 179)), 0.03
    grid = step * np.mgrid[-20:21, -20:21].reshape(2, -1).T + [-2.36, 0.84]
    logs = [field.log_pl(theta, endive) for theta in grid] + stats.norm(0, 5).logpdf(grid).sum(1)
    weights = np.exp(logs - logsumexp(logs))
    assert logsumexp(logs) + 2 * np.log(step) == pytest.approx(-1001.3561, abs=1e-4)
    assert weights @ grid == pytest.approx([-2.36385, 0.84307], abs=1e-5)
    sds = np.sqrt(weights @ (grid - weights @ grid) ** 2)
    assert sds == pytest.approx([0.08435, 0.06511], abs=1e-5)


@pytest.mark.parametrize("prior", ["none", "number", "array"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_is_where_the_gradient_vanishes(kind, prior):
    case = Case(kind, Graph.grid(3, 4), 600)
    case.x = case.x * [30, 0.1] + [5, 0]
    scale = {"none": None, "number": 0.3, "array": np.exp(3 * case.theta)}[prior]
    fit = case.field.fit(sparse.csr_array(case.y), case.x, where=case.where, prior_scale=scale)
    value, gradient = case.field.value_and_grad(fit.theta, case.y, case.x, where=case.where)
    precision = np.broadcast_to(0.0 if scale is None else scale**-2.0, fit.theta.shape)
    hessian = curvature(case.field, fit.theta, case.y, case.x, where=case.where)
    slope = (gradient - precision * fit.theta) / np.sqrt(np.diag(hessian) + precision)
    assert value == fit.log_pl and np.abs(slope).max() < 1e-4


@pytest.mark.parametrize("kind", KINDS[1:])
def test_the_sandwich_and_the_adjustment(kind):
    case = Case(kind, GRID, 9)
    field, data, where = case.field, (case.y, case.x), case.where
    fit, covariance = field.fit(*data, where=where), 0
    for y, x, scored in zip(*data, where, strict=True):
        design = tied_design(GRID, case.features, kind == "spins", y, x)
        scores = design * (scored * (y - expit(design @ fit.theta)))[:, None]
        covariance += scores.T @ (np.eye(144) + adjacency(GRID)) @ scores
    inverse = np.linalg.inv(curvature(field, fit.theta, *data, where=where))
    expected = inverse @ covariance @ inverse
    np.testing.assert_allclose(fit.stderr**2, np.diag(expected), rtol=1e-6)

    adjusted = field.adjusted(case.y[:4], case.x[:4]).adjusted(*data, where=where)
    spread = np.linalg.inv(curvature(adjusted, fit.theta, *data, where=where))
    np.testing.assert_allclose(spread, expected, atol=1e-9)
    np.testing.assert_allclose(fit.covariance, expected, atol=1e-9)
    for again, part in zip(adjusted.fit(*data, where=where), fit, strict=True):
        np.testing.assert_allclose(again, part)
    frames = [model.simulate(case.theta, case.x[0], seed=0) for model in (field, adjusted)]
    np.testing.assert_array_equal(*frames)


def test_the_units_of_a_feature_change_nothing():
    feature = np.random.default_rng(1).normal(size=144)
    plain, scaled = Autologistic(GRID, feature), Autologistic(GRID, 1e9 + 1e6 * feature)
    a, b = plain.fit(FRAME), scaled.fit(FRAME)
    np.testing.assert_allclose(
        [a.theta[1:], a.stderr[1:]], np.array([b.theta, b.stderr])[:, 1:] * [1e6, 1], 1e-6
    )
    assert plain.adjusted(FRAME).log_pl((0, 1, 0.2), FRAME) == pytest.approx(
        scaled.adjusted(FRAME).log_pl((-1e3, 1e-6, 0.2), FRAME)
    )


@slow
def test_intervals_for_the_coupling_cover_as_they_say():
    field, truth, z = Autologistic(Graph.grid(40, 40)), (-2.0, 0.8), stats.norm.ppf(0.95)
    (points, widths), hits = np.polynomial.legendre.leggauss(8), []

    def posterior_below_truth(model, y, fit):
        """Under a flat prior, along the ridge of the bias, on each side of the true coupling."""
        (_, coupling), (_, sd), masses = fit.theta, fit.stderr, []
        (own, across), _ = curvature(model, fit.theta, y)
        for end in (coupling - 4.5 * sd, coupling + 4.5 * sd):
            half = (end - truth[1]) / 2
            couplings = truth[1] + half * (1 + points)
            ridge = fit.theta[0] - across / own * (couplings - coupling)
            logs = [
                [model.log_pl((bias + 1.2 * k / own**0.5, w), y) for k in range(-3, 4)]
                for bias, w in zip(ridge, couplings, strict=True)
            ]
            masses.append(abs(half) * widths @ np.exp(np.array(logs) - fit.log_pl).sum(axis=1))
        return masses[0] / sum(masses)

    for seed in range(1000):
        y = field.simulate(truth, seed=seed)
        fit = field.fit(y)
        shares = [posterior_below_truth(model, y, fit) for model in (field.adjusted(y), field)]
        hits.append(
            [abs(fit.theta[1] - truth[1]) < z * fit.stderr[1], *(0.05 < s < 0.95 for s in shares)]
        )
    sandwich, adjusted, raw = np.mean(hits, axis=0)
    print(f"coverage: sandwich {sandwich}, adjusted posterior {adjusted}, raw posterior {raw}")
    assert 0.87 <= sandwich <= 0.93 and 0.87 <= adjusted <= 0.93 and raw < 0.87


def pair(*frames):
    """Two joined nodes, with the given frames ten times over."""
    return ConditionalIsing(Graph.grid(1, 2), 0), np.tile(frames, (10, 1))


RARE = (np.arange(144) < 30) & FRAME
X = np.random.default_rng(2).normal(size=144)
HOPELESS = [
    (Autologistic(GRID), np.zeros(144), {}, "both a 0 and a 1"),
    (Autologistic(GRID), np.indices((12, 12)).sum(0) % 2, {}, "separation.*coupling"),
    (Autologistic(GRID, X), X > 0.3, {}, "separation.*feature 0"),
    (Autologistic(GRID, np.c_[X, RARE]), FRAME, {}, "separation: a rule in feature 1 separates"),
    (Autologistic(GRID, np.c_[X, X**2, 3 * X]), FRAME, {}, "identify feature 0 and feature 2,"),
    (Autologistic(GRID, covariates=1), FRAME, {"x": 2}, "identify the bias and covariate 0,"),
    (Autologistic(Graph.from_edges(144, [])), FRAME, {}, "identify the coupling .*no edges"),
    (ConditionalIsing(GRID, 0), [FRAME] * 2, {}, "separation at nodes 0, 1, 2, 3, 4 and 139 more"),
    (*pair([0, 1], [1, 0], [0, 0]), {}, r"separation at edge \(0, 1\)"),
    (*pair([0, 1], [1, 0]), {"where": [1, 0]}, "identify the field of node 1,"),
    (ConditionalIsing(GRID, 1), [FRAME, ~FRAME], {"x": [0, 1]}, "identify the terms in x"),
]


@pytest.mark.filterwarnings("ignore:.*sandwich")
@pytest.mark.parametrize(("field", "y", "options", "message"), HOPELESS)
def test_data_with_no_maximum_need_a_prior(field, y, options, message):
    with pytest.raises(ValueError, match=f"{message}.*prior_scale"):
        field.fit(y, **options)
    theta = field.fit(y, **options, prior_scale=10).theta
    assert field.value_and_grad(theta, y, **options)[1] == pytest.approx(theta / 100, abs=1e-5)


def test_separation_by_a_covariate_is_noticed_at_its_node():
    case = Case("conditional", Graph.from_edges(4, [(0, 1)]), 300, covariates=1)
    case.y[:, 2] = case.x[:, 0] > 0.5
    with pytest.warns(DiagnosticWarning, match="do not determine the parameters of node 2:"):
        case.field.fit(case.y, case.x)


def test_a_node_that_sees_one_value_of_x_is_noticed():
    case = Case("conditional", Graph.from_edges(4, [(0, 1)]), 600, covariates=1)
    x, where = np.arange(600) % 3, np.ones((600, 4))
    where[:, 3] = x == 1
    with pytest.warns(DiagnosticWarning, match="do not determine the parameters of node 3:"):
        case.field.fit(case.y, x, where=where)


def test_covariates_on_a_huge_scale_or_far_from_zero():
    case = Case("conditional", Graph.grid(3, 3), 1000)
    fits = [case.field.fit(case.y, case.x * [s, 1], prior_scale=2) for s in (1e3, 1e9)]
    assert fits[0].log_pl == pytest.approx(fits[1].log_pl, abs=1e-3)
    with pytest.raises(ValueError, match="centring"):
        case.field.fit(case.y, case.x + np.array([1.7e9, 0]), prior_scale=2)


@pytest.mark.parametrize("prior_scale", [None, 10])
@pytest.mark.parametrize("outlier", [1e4, 1e8, 3e38])
def test_an_outlying_feature_that_agrees_with_its_node_changes_nothing(outlier, prior_scale):
    y = Autologistic(GRID, X).simulate((-1, 1, 0.2), seed=0).ravel()
    others = np.arange(144) != y.argmax()
    field = Autologistic(GRID, np.where(others, X, outlier))
    fits = [field.fit(y, where=where, prior_scale=prior_scale) for where in (None, others)]
    np.testing.assert_allclose(*([fit.theta, fit.stderr] for fit in fits), rtol=1e-6)


def test_what_the_data_do_not_determine_keeps_the_spread_of_the_prior():
    stderr = Autologistic(GRID, np.c_[X, X, 0 * X]).fit(FRAME, prior_scale=10).stderr
    assert stderr[1:4] == pytest.approx([10 / 2**0.5, 10 / 2**0.5, 10], rel=1e-3)


def test_a_map_whose_scores_cancel_gets_warnings(data_file):
    col, row, *features, y = np.loadtxt(
        data_file("hydrocotyle.csv"), delimiter=",", skiprows=1, encoding="utf-8-sig"
    ).T
    field = Autologistic(Graph.from_coordinates(row, col), np.transpose(features))
    for method in (field.fit, field.adjusted):
        with pytest.warns(DiagnosticWarning, match="the model does not fit"):
            method(y)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_no_convergence_and_the_progress_bar(kind, capsys):
    case = Case(kind, Graph.grid(3, 4), 300)
    with pytest.warns(DiagnosticWarning, match="did not converge in 2 steps.*max_steps"):
        fit = case.field.fit(case.y, case.x, max_steps=2, progress=True)
    assert "fit: 2 steps" in capsys.readouterr().err
    assert fit.log_pl < case.field.fit(case.y, case.x).log_pl


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_scale": 0}, "positive"),
        ({"prior_scale": np.nan}, "positive"),
        ({"prior_scale": [1, 2]}, "shape of theta"),
        ({"max_steps": 0}, "max_steps"),
        ({"x": [1, np.nan]}, "covariate 1 of frame 0 is NaN"),
        ({"where": np.zeros(144)}, "nothing to fit"),
    ],
)
@pytest.mark.parametrize("kind", KINDS[:2])
def test_bad_options(kind, options, message):
    case = Case(kind, GRID, 3)
    with pytest.raises(ValueError, match=message):
        case.field.fit(case.y, **({"x": case.x} | options))


def test_too_little_data_for_a_sandwich():
    field, y = Autologistic(Graph.grid(2, 4)), [1] * 7 + [0]
    with pytest.warns(DiagnosticWarning, match="too few or too small"):
        assert np.isnan(field.fit(y).stderr).any()
    with pytest.raises(ValueError, match="too few or too small"):
        field.adjusted(y)


@pytest.mark.filterwarnings("ignore:.*sandwich")
def test_a_fit_is_refused_just_when_a_linear_program_finds_no_single_maximum():
    refusals = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        graph, spins = Graph.grid(*rng.integers(2, 7, 2)), seed % 3 == 0
        features = rng.normal(size=(graph.n_nodes, seed % 4)).round(seed % 2)
        y = rng.random(graph.n_nodes) < rng.random()
        margins = tied_design(graph, features, spins, y, []) * (2 * y - 1)[:, None]
        is_separated = linprog(-margins.sum(0), -margins, 0 * y, bounds=(-1, 1)).fun < -1e-7
        refusals.append(is_separated or np.linalg.matrix_rank(margins) < margins.shape[1])
        with pytest.raises(ValueError) if refusals[-1] else contextlib.nullcontext():
            Autologistic(graph, features, spins=spins).fit(y)
    assert 0 < sum(refusals) < len(refusals)
