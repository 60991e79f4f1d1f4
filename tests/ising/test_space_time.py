"""Features and offsets that differ from frame to frame."""

import tracemalloc

import array_api_strict as strict
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import sparse
from scipy.special import expit

from ppl import model, observe
from ppl.ising import Autologistic, ConditionalIsing, Graph, _device
from ppl.storage._digests import digest
from tests.ising.plain import KINDS, Case, ChangingCase, adjacency, ragged, tied_design
from tests.ising.test_fit import curvature
from tests.speed import slow, slow_if
from tests.statistics import agrees

GRID = Graph.grid(4, 5)


def assert_right(computed, case, tolerance=1e-10):
    for part, expected in zip(computed, case.expected(), strict=True):
        np.testing.assert_allclose(part, expected, tolerance, tolerance)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("frames", [0, 1, 3, 70, 1025])
@pytest.mark.parametrize("kind", KINDS)
@slow_if(lambda frames: frames > 100)
def test_against_numpy(kind, frames, gaps):
    case = ChangingCase(kind, ragged(9, np.random.default_rng(0)), frames, gaps=gaps)
    assert_right(case.computed(), case)
    dist = case.field(case.theta, case.x, where=case.where, offset=case.offset)
    by_row = dist._grad_params_by_row(case.y)(case.theta[None])[0][0]
    assert_right((dist.log_prob(case.y), by_row), case)


def masked(values):
    return np.ma.array(np.nan_to_num(values, nan=1e99), mask=np.isnan(values))


FORMS = {
    "grids": lambda a: a.reshape(-1, 4, 5),
    "Fortran": lambda a: np.asfortranarray(a.reshape(-1, 4, 5)),
    "float32": lambda a: a.astype(np.float32),
    "lists with None": lambda a: masked(a).tolist(),
    "masked": masked,
    "masked frames": lambda a: list(masked(a)),
    "csr": sparse.csr_array,
    "coo": sparse.coo_matrix,
    "sparse grids": lambda a: [sparse.csr_array(frame) for frame in a.reshape(-1, 4, 5)],
    "pandas": pd.DataFrame,
    "NA": lambda a: pd.DataFrame(a).astype("Float64"),
    "polars": lambda a: pl.DataFrame(masked(a).tolist(), orient="row"),
    "xarray": lambda a: xr.DataArray(a.reshape(-1, 4, 5)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("frames", [1, 3, 17])
@pytest.mark.parametrize("kind", KINDS[:2])
@slow_if(lambda kind, frames: (kind, frames) not in [("tied", 3), ("conditional", 17)])
def test_each_form_of_offset(kind, frames, form):
    case = ChangingCase(kind, GRID, frames, gaps=True)
    assert_right(case.computed(offset=FORMS[form](case.offset)), case)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_one_frame_of_offsets_serves_all(kind):
    case = Case(kind, GRID, 20)
    own, case.where = case.offset, np.tile(case.where[0], (20, 1))
    gappy = np.where(case.where[0], own, np.nan)
    for offset in (own[None], sparse.csr_array(own.reshape(4, 5)), pd.Series(own), masked(gappy)):
        assert_right(case.computed(offset=offset), case)
    case.offset = case.y[0]
    assert_right(case.computed(offset=np.tile(case.offset, (20, 1))), case)


@pytest.mark.parametrize("kind", KINDS[:2])
@slow
def test_a_sparse_offset_is_never_made_dense(kind):
    case, peaks = Case(kind, Graph.grid(20, 20), 1024, covariates=0, rate=0.001), []
    for repeats in (1, 2, 8):
        y = sparse.csr_array(np.tile(case.y, (repeats, 1)), dtype=float)
        tracemalloc.start()
        case.field.log_pl(case.theta, y, offset=y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_each_form_of_features():
    case = ChangingCase("tied", GRID, 3, gaps=True)
    given = np.where(case.where[..., None], case.features, np.nan)
    for features in (given.reshape(3, 4, 5, 2), masked(given), masked(given).tolist(), list(given)):
        case.field = Autologistic(GRID, features, covariates=2)
        assert_right(case.computed(), case)
    assert "frames=3" in repr(case.field)


def test_shared_features_may_have_gaps_too():
    case = Case("tied", GRID, 3)
    case.where[:, 7], features = False, pd.DataFrame(case.features, columns=["a", "a"])
    features.iloc[7, 1] = np.nan
    case.field = Autologistic(GRID, features, covariates=2)
    assert_right(case.computed(), case)


def test_a_shape_that_fits_one_frame_keeps_that_meaning():
    cube = np.random.default_rng(0).random((3, 3, 3))
    assert Autologistic(Graph.grid(3, 3), cube).size == 2 + 3
    assert Autologistic(Graph.grid(3, 3), cube[..., None]).size == 2 + 1
    row = Autologistic(Graph.grid(1, 3), cube[:1])
    assert np.isfinite(row.log_pl(np.ones(5), cube[0] > 0.5))
    case = Case("tied", Graph.grid(2, 2), 4)
    assert_right(case.computed(), case)  # Four offsets, for four frames of four nodes.


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("frames", [1, 7])
@pytest.mark.parametrize("kind", KINDS)
def test_on_a_device(kind, frames, gaps, monkeypatch):
    monkeypatch.setattr(_device, "_MOST_AT_ONCE", 300)
    case = ChangingCase(kind, GRID, frames, gaps=gaps)
    theta, y, x, where = map(strict.asarray, (case.theta, case.y, case.x, case.where))
    for offset in (strict.asarray(case.offset.reshape(-1, 4, 5)), list(masked(case.offset))):
        assert_right(case.field.value_and_grad(theta, y, x, where=where, offset=offset), case)
    assert np.isnan(float(case.field.log_pl(theta, y, x, offset=offset))) == gaps
    assert np.isnan(float(case.field.log_pl(theta, y, x))) == (gaps and kind != "conditional")
    with pytest.raises(ValueError, match="offset is a batch of 2 frames"):
        case.field.log_pl(theta, y, x, offset=strict.zeros((2, 20)))


@pytest.mark.parametrize("kind", KINDS[:2])
@slow
def test_gaps_under_jit_and_grad(kind):
    case = ChangingCase(kind, GRID, 3, gaps=True)
    y, x, where = map(jnp.asarray, (case.y, case.x, case.where))
    both = jax.value_and_grad(lambda t, o: case.field.log_pl(t, y, x, where=where, offset=o))
    assert_right(jax.jit(both)(case.theta, case.offset), case, 1e-4)


@pytest.mark.parametrize("varying", ["offset", "features", "both", "neither"])
@pytest.mark.parametrize("covariates", [0, 1])
@pytest.mark.parametrize("kind", KINDS[1:])
@slow_if(lambda kind, varying: kind == "spins" and varying != "both")
def test_the_fit_and_the_adjustment_of_autologistic(kind, covariates, varying):
    graph, spins = Graph.grid(9, 9), kind == "spins"
    case = ChangingCase(kind, graph, 6, covariates)
    features = case.features if varying in ("features", "both") else case.features[0]
    offset = np.sign(case.offset if varying in ("offset", "both") else case.offset[0]) / 4
    field = Autologistic(graph, features, covariates=covariates, spins=spins)
    data, options = (case.y, case.x), {"where": case.where, "offset": offset}
    fit, total, covariance = field.fit(*data, **options), 0, 0
    for t, y in enumerate(case.y):
        design = tied_design(graph, np.broadcast_to(features, (6, 81, 2))[t], spins, y, case.x[t])
        eta = design @ fit.theta + (1 + spins) * np.broadcast_to(offset, (6, 81))[t]
        scores = design * (case.where[t] * (y - expit(eta)))[:, None]
        total += scores.sum(axis=0)
        covariance += scores.T @ (np.eye(81) + adjacency(graph)) @ scores
    assert np.abs(total).max() < 1e-8 and fit.log_pl == field.log_pl(fit.theta, *data, **options)
    inverse = np.linalg.inv(curvature(field, fit.theta, *data, **options))
    np.testing.assert_allclose(fit.covariance, inverse @ covariance @ inverse, atol=1e-8)
    adjusted = field.adjusted(*data, **options)
    spread = np.linalg.inv(curvature(adjusted, fit.theta, *data, **options))
    np.testing.assert_allclose(spread, fit.covariance, atol=1e-8)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_fit_with_gaps_and_a_large_offset(kind):
    case = ChangingCase(kind, Graph.grid(2, 3), 300, covariates=0, gaps=True)
    near, far = (
        case.field.fit(case.y, where=case.where, offset=case.offset + shift) for shift in (0, 60)
    )
    case.theta = near.theta
    assert np.abs(case.expected()[1]).max() < 1e-4
    biases = np.arange(case.field.size) < (6 if kind == "conditional" else 1)
    np.testing.assert_allclose(far.theta + 60 * biases, near.theta, atol=1e-4)


def test_a_fit_counts_alike_nodes_of_all_frames_together():
    maps = np.random.default_rng(0).random((9, 30, 30)) < 0.5
    field = Autologistic(Graph.grid(30, 30), maps[:-1, ..., None])
    assert len(field._distinct_rows(maps[1:], None, False, False)) == 1 + 2 * 5
    assert len(field._regression(*field._as_data(maps[1:], None, None, maps[:-1])).design) == 2 * 5


@slow
def test_intervals_cover_in_a_survey_over_years_with_gaps():
    graph, truth, hits = Graph.grid(25, 25), np.array([-2.0, 1.5, 0.5]), []
    for seed in range(500):
        maps = [np.random.default_rng(seed).random((25, 25)) < 0.2]
        for year in range(5):
            options = {"offset": truth[1] * maps[-1], "seed": 5 * seed + year, "sweeps": 50}
            maps.append(Autologistic(graph).simulate(truth[::2], **options))
        maps = np.where(np.random.default_rng([seed, 1]).random((6, 25, 25)) < 0.1, np.nan, maps)
        fit = Autologistic(graph, maps[:-1, ..., None]).fit(maps[1:], where=~np.isnan(maps[:-1]))
        hits.append(np.abs(fit.theta - truth) < 1.96 * fit.stderr)
    print(np.mean(hits, axis=0))
    assert agrees(np.array(hits, float), [0.95] * 3, ceiling=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_each_frame_is_simulated_as_its_own_model_would(kind):
    case = ChangingCase(kind, GRID, 3)
    frames = case.field.simulate(case.theta, case.x[0], offset=case.offset, seed=0)
    for t in range(3):
        own = case.field
        if kind != "conditional":
            own = Autologistic(GRID, case.features[t], covariates=2, spins=kind == "spins")
        expected = own.simulate(case.theta, case.x[[0, 0, 0]], offset=case.offset[t], seed=0)
        np.testing.assert_array_equal(frames[t], expected[t])
    assert frames.shape == (3, 4, 5)


def test_features_or_an_offset_make_a_batch():
    @model
    def survey(dist, frames):
        yield observe(dist, frames)

    last = np.random.default_rng(0).random((3, 4, 5)) < 0.5
    by_feature, by_offset = Autologistic(GRID, last[..., None]), Autologistic(GRID)
    offset = sparse.csr_array(200 * last.reshape(3, 20))
    np.testing.assert_array_equal(by_feature.simulate((-99, 200, 0)), last)
    np.testing.assert_array_equal(by_offset.simulate((-99, 0), offset=offset), last)
    assert by_offset.simulate((0, 0), offset=last[:1]).shape == (1, 4, 5)
    for dist in (by_feature((-99, 200, 0)), by_offset((-99, 0), offset=offset)):
        for frames in (None, np.zeros((3, 4, 5))):
            np.testing.assert_array_equal(survey(dist, frames).simulate(seed=0).observed[0], last)


def test_a_node_that_is_held_needs_no_offset():
    given, offset = np.eye(4, 5), np.where(np.eye(4, 5), np.nan, 99.0)
    given[0, 1] = np.nan
    frame = Autologistic(GRID)._draw((0, 0), None, 0, 1, offset, given)
    np.testing.assert_array_equal(frame, np.nan_to_num(given, nan=1))


def test_a_save_file_tells_the_features_apart():
    first = np.arange(20.0)[:, None]
    gappy = np.where(first, first, np.nan)
    given = first, gappy, first[None], [first, first], [first, gappy]
    assert len({digest(Autologistic(GRID, features)) for features in given}) == len(given)


Y, GAPPY = np.zeros((3, 20)), np.where(np.arange(60).reshape(3, 20) == 47, np.nan, 1)
TIED, OWN, YEARS = (
    Autologistic(GRID),
    ConditionalIsing(GRID, 0),
    Autologistic(GRID, GAPPY[..., None]),
)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Autologistic(GRID, Y), r"pass features\[..., None\]"),
        (lambda: Autologistic(GRID, Y.reshape(3, 4, 5)), r"pass features\[..., None\]"),
        (lambda: Autologistic(GRID, np.ones((3, 2, 20))), r"\(frames, 20, F\).*transposed"),
        (lambda: Autologistic(GRID, Y[..., None] + np.inf), "inf or enormous at node 0 of frame 0"),
        (lambda: YEARS.log_pl((0, 0, 0), Y[0]), "those of 3 frames, but are used for 1"),
        (lambda: YEARS.log_pl(strict.zeros(3), strict.zeros(20)), "those of 3 frames"),
        (lambda: YEARS.fit(Y[:2]), "those of 3 frames, but are used for 2"),
        (lambda: YEARS.simulate((0, 0, 0), np.empty((2, 0))), "those of 3 frames"),
        (lambda: YEARS.simulate((0, 0, 0), offset=Y[:2]), "batch of 2 frames, but is used for 3"),
        (lambda: YEARS.log_pl((0, 0, 0), Y), "a feature is NaN .* node 7 of frame 2.*where="),
        (lambda: YEARS.adjusted(Y), "a feature is NaN .* node 7 of frame 2"),
        (lambda: YEARS.simulate((0, 0, 0)), "node 7 of frame 2 cannot be drawn, as a feature"),
        (lambda: TIED.simulate((0, 0), offset=GAPPY), "node 7 of frame 2 cannot be drawn, as off"),
        (lambda: TIED.log_pl((0, 0), Y, offset=GAPPY), "offset is NaN .* node 7 of frame 2"),
        (lambda: OWN.fit(Y, offset=GAPPY[2]), "offset is NaN .* node 7 of frame 0"),
        (lambda: TIED.log_pl((0, 0), Y[0], offset=Y), "batch of 3 frames, but is used for 1"),
        (lambda: TIED.log_pl((0, 0), Y, offset=Y.T), "transposed"),
        (lambda: TIED.log_pl((0, 0), Y, offset=[1, 2, 3]), r"repeat .* to \(3, 20\)"),
        (lambda: TIED.log_pl((0, 0), Y, offset=Y - np.inf), "offset holds inf"),
        (lambda: TIED.log_pl((0, 0), Y, offset=None), "offset holds NaN"),
        (lambda: TIED.log_pl((0, 0), Y, offset=["a"] * 20), "offset must be an array of numbers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
