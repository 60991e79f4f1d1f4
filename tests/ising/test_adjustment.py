"""`ConditionalIsing.adjusted`."""

import functools
import pickle

import array_api_strict as strict
import numpy as np
import pytest
from scipy import linalg, optimize, sparse, stats
from scipy.special import softmax

from ppl import DiagnosticWarning
from ppl.ising import ConditionalIsing, Graph
from ppl.storage._digests import digest
from tests.ising.plain import ChangingCase, plain_conditional
from tests.ising.test_slopes import assert_slopes, differences
from tests.speed import slow
from tests.statistics import agrees

GRID = Graph.grid(3, 4)


@functools.cache
def detector(frames=90):
    """A case, the options of its data, a basis, and the adjusted field."""
    case = ChangingCase("conditional", GRID, frames, gaps=True)
    options = {"where": case.where, "offset": case.offset}
    field, shape = case.field, 0.2 * np.random.default_rng(1).normal(size=case.field.size)
    basis = np.c_[field.pack(1, 0, 0, 0, 0), field.pack(0.5, 0, 0, 1, 0), shape]
    adjusted = field.adjusted(case.y, case.x, basis=basis, base=case.theta, **options)
    return case, options, basis, adjusted


def jacobian(function, w):
    return np.array([function(w + step) - function(w - step) for step in 1e-5 * np.eye(3)]) / 2e-5


def test_the_curvature_is_that_of_the_sandwich_over_frames():
    case, options, basis, adjusted = detector()
    frames = list(zip(case.y, case.x, case.where, np.nan_to_num(case.offset), strict=True))

    def scores(w):
        theta = case.theta + basis @ w
        return np.array([plain_conditional(case.field, theta, *own)[1] for own in frames]) @ basis

    def score(w, field=adjusted):
        return field.value_and_grad(case.theta + basis @ w, case.y, case.x, **options)[1] @ basis

    estimate = optimize.root(lambda w: score(w, case.field), np.zeros(3), tol=1e-12).x
    each = -jacobian(scores, estimate).transpose(1, 0, 2)
    inverse = np.linalg.inv(each.sum(axis=0))
    restored = np.array(
        [
            np.linalg.solve(linalg.sqrtm(np.eye(3) - own @ inverse).real, u)
            for own, u in zip(each, scores(estimate), strict=True)
        ]
    )
    expected = inverse @ restored.T @ restored @ inverse
    np.testing.assert_allclose(score(estimate), 0, atol=1e-6)
    np.testing.assert_allclose(np.linalg.inv(-jacobian(score, estimate)), expected, rtol=1e-6)


def test_for_frames_that_are_alike_it_is_the_variance_of_a_mean():
    field, y = ConditionalIsing(GRID, 0), np.random.default_rng(0).random((40, 12)) < 0.3
    bias, rates = field.pack(1, 0, 0, 0, 0), y.mean(axis=1)
    adjusted, rate = field.adjusted(y, basis=bias), rates.mean()
    slope = differences(
        lambda w: adjusted.value_and_grad(w * bias, y)[1] @ bias, np.log(rate / (1 - rate))
    )
    assert -1 / slope == pytest.approx(rates.var(ddof=1) / 40 / (rate * (1 - rate)) ** 2)


def test_every_way_to_score_agrees():
    case, options, _, adjusted = detector()
    theta = case.theta + 0.1
    value, gradient = adjusted.value_and_grad(theta, case.y, case.x, **options)
    expected = differences(lambda t: adjusted.log_pl(t, case.y, case.x, **options), theta)
    np.testing.assert_allclose(gradient, expected, atol=1e-5)
    moved = {name: strict.asarray(part) for name, part in options.items()}
    there = adjusted.value_and_grad(*map(strict.asarray, (theta, case.y, case.x)), **moved)
    np.testing.assert_allclose(np.append(*there), np.append(value, gradient), atol=1e-9)
    again = pickle.loads(pickle.dumps(adjusted))
    each = [again.log_pl(theta, y, x) for y, x in zip(case.y, case.x, strict=True)]
    assert sum(each) == pytest.approx(adjusted.log_pl(theta, case.y, case.x))
    assert_slopes(adjusted, case.y[:17], case.where[:17], theta, case.x[:17], case.offset[:17])
    assert_slopes(adjusted, case.y[0], None, theta, case.x[0], 0.1)


def test_a_basis_that_touches_a_part_of_a_long_theta():
    case = ChangingCase("conditional", Graph.grid(20, 20), 30)
    basis = np.c_[case.field.pack(1, 0, 0, 0, 0), case.field.pack(0, 0, 0, 1, 0.1)]
    adjusted = case.field.adjusted(case.y, case.x, basis=basis)
    data = case.theta, case.y[0], case.x[0]
    there = adjusted.value_and_grad(*map(strict.asarray, data))
    np.testing.assert_allclose(
        np.append(*adjusted.value_and_grad(*data)), np.append(*there), 0, 1e-9
    )


def test_only_the_span_of_the_basis_counts():
    case, options, basis, adjusted = detector()
    mixed = sparse.csr_array(basis @ [[1e4, 1, 0], [0, 1, 0], [0, -2, 1e-3]])
    other = adjusted.adjusted(
        case.y, case.x, basis=mixed, base=case.theta + 50 * basis[:, 0], **options
    )
    for theta in (case.theta, case.theta + basis @ [0.1, 0.2, 0.3]):
        values = [field.log_pl(theta, case.y, case.x, **options) for field in (adjusted, other)]
        assert values[0] == pytest.approx(values[1], rel=1e-9)


def test_the_original_and_the_simulation_are_unchanged():
    case, _, _, adjusted = detector()
    assert case.computed()[0] == pytest.approx(case.expected()[0])
    frames = [field.simulate(case.theta, case.x[0], seed=0) for field in (case.field, adjusted)]
    np.testing.assert_array_equal(*frames)
    assert repr(adjusted) == f"{case.field!r}.adjusted(...)"


def test_a_save_file_tells_adjustments_apart():
    case, options, basis, adjusted = detector()
    again = functools.partial(case.field.adjusted, case.y, case.x, **options)
    assert case.field._definition() == (GRID, case.field.size, 2)
    assert digest(again(basis=basis, base=case.theta + 1e-13)) == digest(adjusted)
    others = case.field, adjusted, again(basis=basis), again(basis=basis[:, :2], base=case.theta)
    assert len(set(map(digest, others))) == 4


FIELD, RNG = ConditionalIsing(GRID, 1), np.random.default_rng(0)
Y, X = RNG.random((60, 12)) < 0.4, RNG.normal(size=60)
BASIS = np.c_[FIELD.pack(1, 0, 0, 0, 0), FIELD.pack(0, 1, 0, 0, 0)]


@pytest.mark.parametrize(
    ("y", "x", "message"),
    [
        (Y[:12], X[:12], "only 12 frames, where 20"),
        (np.where(np.arange(60)[:, None] < 12, Y, np.nan), X, "only 12 frames"),
        (Y, np.arange(60) < 8, r"column 1 of basis rests in effect on as few as \d+ frames"),
    ],
)
def test_few_frames_get_a_warning(y, x, message):
    with pytest.warns(DiagnosticWarning, match=f"too narrow: .*{message}"):
        FIELD.adjusted(y, x, basis=BASIS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": Y[0], "x": 1.0}, "too few frames .* more than 2 .* but has 1.*Autologistic"),
        ({"y": Y[:2], "x": X[:2]}, "too few frames"),
        ({"x": np.arange(60) == 0}, "a single one holds all that is known of column 1 "),
        ({"y": Y[[0] * 60], "basis": BASIS[:, 0]}, "frames are repeated"),
        ({"x": np.ones(60)}, "cannot identify columns 0 and 1 of basis"),
        ({"y": 0 * Y, "basis": BASIS[:, 0]}, "separation: a rule in column 0 "),
        ({"y": Y * (X > 0)[:, None], "x": X < 0}, "separation: a rule in column 1 "),
        ({"y": np.tile(X > 0, (12, 1)).T}, "separation"),
        ({"where": np.zeros(12)}, "nothing to fit"),
        ({"basis": BASIS.T}, "transposed"),
        ({"basis": BASIS[:, :0]}, "basis must have shape"),
        ({"basis": BASIS * np.nan}, "basis holds NaN"),
        ({"basis": BASIS[:, [0, 1, 0]]}, "independent columns, but see columns 0 and 2"),
        ({"basis": np.ones((FIELD.size, 1001))}, "at most 1,000 columns"),
        ({"base": np.zeros(2)}, "base must be a number or"),
        ({"base": np.inf}, "base holds NaN"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        FIELD.adjusted(**{"y": Y, "x": X, "basis": BASIS} | changes)


@pytest.mark.parametrize("frames", [30, 100])
@pytest.mark.filterwarnings("ignore:the adjusted posterior")
@slow
def test_intervals_cover_as_they_say(frames):
    """Under a flat prior, by importance sampling, so that no normal approximation is taken."""
    field, truth, hits = ConditionalIsing(Graph.grid(6, 6), 1), np.array([-2.0, 0.5, 0.9]), []
    base = field.pack(np.linspace(-0.5, 0.5, 36), 0, 0, 0, 0)
    basis = np.c_[*(field.pack(*np.eye(5)[k]) for k in (0, 1, 3))]
    proposal = stats.multivariate_t(np.zeros(3), df=7)
    cube = stats.qmc.Sobol(4, seed=0).random(256)
    points = stats.norm.ppf(cube[:, :3]) / np.sqrt(stats.chi2.ppf(cube[:, 3:], 7) / 7)

    def covers(model, y, x):
        def score(w):
            return model.value_and_grad(base + basis @ w, y, x)[1] @ basis

        mode = optimize.root(score, truth).x
        draws = mode + points @ np.linalg.cholesky(np.linalg.inv(-jacobian(score, mode))).T
        logs = [model.log_pl(base + basis @ w, y, x) for w in draws] - proposal.logpdf(points)
        below = np.average(draws < truth, axis=0, weights=softmax(logs))
        return (below > 0.025) & (below < 0.975)

    for seed in range(1000):
        x = np.random.default_rng(seed).uniform(-1, 1, frames)
        y = field.simulate(base + basis @ truth, x, seed=seed, sweeps=50)
        adjusted = field.adjusted(y, x, basis=basis, base=base)
        hits.append([covers(model, y, x) for model in (adjusted, field)])
    adjusted, raw = np.array(hits, float).transpose(1, 0, 2)
    print(f"{frames} frames: adjusted {adjusted.mean(axis=0)}, raw {raw.mean(axis=0)}")
    assert agrees(adjusted, [0.95] * 3, ceiling=0.035)
    assert not agrees(raw[:, 2], 0.95) and raw[:, 2].mean() < 0.9
