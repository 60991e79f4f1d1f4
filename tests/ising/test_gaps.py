import itertools
import math

import array_api_strict as strict
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import sparse

from ppl import (
    SMC,
    DiagnosticWarning,
    ModelError,
    Stream,
    TemperedSMC,
    factor,
    load,
    model,
    observe,
    sample,
)
from ppl.distributions import Normal
from ppl.ising import Autologistic, ConditionalIsing, Graph
from tests.compiler.agreement import assert_agree
from tests.ising.plain import KINDS, Case, ragged
from tests.speed import slow, slow_if
from tests.statistics import agrees

GRID = Graph.grid(4, 5)
quiet_about_gaps = pytest.mark.filterwarnings("ignore:.*observed values are missing")


def clear_of(graph, gaps):
    """The nodes that are no gap and have none as a neighbour, in each frame."""
    clear = ~gaps
    for frame, (i, j) in itertools.product(range(len(gaps)), graph.edges.tolist()):
        if gaps[frame, i] or gaps[frame, j]:
            clear[frame, i] = clear[frame, j] = False
    return clear


def with_gaps(kind, graph, frames, covariates=2):
    """A case whose `where` allows for the gaps, the frames with NaN, and the user's `where`."""
    case = Case(kind, graph, frames, covariates)
    gaps, where = np.random.default_rng(1).random(case.y.shape) < 0.1, case.where
    gaps[1:2] = False
    case.where = where & clear_of(graph, gaps)
    return case, np.where(gaps, np.nan, case.y), where


def assert_right(computed, case, tolerance=1e-10):
    for part, expected in zip(computed, case.expected(), strict=True):
        np.testing.assert_allclose(part, expected, tolerance, tolerance)


@pytest.mark.parametrize("graph", [GRID, ragged(40, np.random.default_rng(0))], ids=repr)
@pytest.mark.parametrize("frames", [1, 3, 1100])
@pytest.mark.parametrize("kind", KINDS)
@slow_if(lambda frames, kind, graph: frames > 3 and (kind, graph) != ("conditional", GRID))
def test_a_gap_and_its_neighbours_are_not_scored(kind, frames, graph):
    case, y, where = with_gaps(kind, graph, frames)
    assert_right(case.computed(y, where=where), case)


def masked(y, dtype=bool):
    return np.ma.array(np.nan_to_num(y, nan=-9).astype(dtype), mask=np.isnan(y))


FORMS = {
    "float32": lambda y: y.astype(np.float32),
    "float16": lambda y: y.astype(np.float16),
    "Fortran": lambda y: np.asfortranarray(y.reshape(-1, 4, 5)),
    "masked": masked,
    "masked over nonsense": lambda y: masked(y, np.int8).reshape(-1, 4, 5),
    "masked objects": lambda y: masked(y, object),
    "masked frames": lambda y: list(masked(y)),
    "masked rows": lambda y: [list(frame) for frame in masked(y).reshape(-1, 4, 5)],
    "masked cells": lambda y: [list(frame) for frame in masked(y)],
    "None": lambda y: masked(y).tolist(),
    "None in an array": lambda y: np.array(masked(y).tolist()),
    "NA": lambda y: pd.DataFrame(y).astype("boolean"),
    "NA in rows": lambda y: [pd.Series(frame).astype("Int8") for frame in y],
    "polars": lambda y: pl.DataFrame(masked(y).tolist(), orient="row"),
    "polars rows": lambda y: [pl.Series(frame) for frame in masked(y).tolist()],
    "xarray": lambda y: xr.DataArray(y.reshape(-1, 4, 5)),
    "sparse": sparse.csr_array,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_mark_a_gap(form):
    case, y, where = with_gaps("conditional", GRID, 17)
    assert_right(case.computed(FORMS[form](y), where=where), case)


def test_a_whole_frame_may_be_missing():
    field, y = Autologistic(GRID), np.eye(4, 5)
    assert field.log_pl((1, 1), [y, y * np.nan]) == field.log_pl((1, 1), y)
    with pytest.raises(ValueError, match="an array of NaN"):
        field.log_pl((1, 1), [y, None])


@pytest.mark.parametrize("kind", KINDS)
def test_gaps_on_a_device(kind):
    case, y, where = with_gaps(kind, GRID, 3)
    theta, x, where, offset = map(strict.asarray, (case.theta, case.x, where, case.offset))
    for frames in (strict.asarray(y), masked(y).tolist()):
        assert_right(case.field.value_and_grad(theta, frames, x, where=where, offset=offset), case)
    with pytest.raises(ValueError, match=r"`where` .* NaN"):
        case.field.log_pl(theta, strict.asarray(y), x, where=strict.asarray(y))


@pytest.mark.parametrize("kind", KINDS)
@slow
def test_gaps_under_jit_and_grad(kind):
    case, y, where = with_gaps(kind, GRID, 3)
    x, where, offset = map(jnp.asarray, (case.x, where, case.offset))
    both = jax.value_and_grad(lambda t, y: case.field.log_pl(t, y, x, where=where, offset=offset))
    assert_right(jax.jit(both)(case.theta, y), case, 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_uses_only_what_is_scored(kind):
    case, y, where = with_gaps(kind, GRID, 40, covariates=1)
    own = case.field.fit(y, case.x, where=where, prior_scale=1.0)
    expected = case.field.fit(case.y, case.x, where=case.where, prior_scale=1.0)
    for part, other in zip(own, expected, strict=True):
        np.testing.assert_allclose(part, other, atol=1e-9)
    if kind != "conditional":
        own = case.field.adjusted(y, case.x, where=where)
        expected = case.field.adjusted(case.y, case.x, where=case.where)
        assert own.log_pl(case.theta, y, case.x, where=where) == pytest.approx(
            expected.log_pl(case.theta, case.y, case.x, where=case.where)
        )


@slow
def test_intervals_cover_on_a_map_with_gaps():
    field, truth, hits = Autologistic(Graph.grid(50, 50)), (-2.0, 0.8), []
    for seed in range(1000):
        gaps = np.random.default_rng(seed).random((50, 50)) < 0.2
        fit = field.fit(np.ma.array(field.simulate(truth, seed=seed), mask=gaps))
        hits.append(np.abs(fit.theta - truth) < 1.645 * fit.stderr)
    print(np.mean(hits, axis=0))
    assert agrees(np.array(hits, float), [0.9, 0.9], ceiling=0.05)


@model
def drifting(field, theta, frames):
    for t, frame in enumerate(frames):
        drift = yield sample(("drift", t), Normal(0.0, 0.3))
        yield observe(field(theta, offset=drift), frame, name="map")


def assert_scored_as_by_hand(result, case, y):
    clear, expected = clear_of(GRID, np.isnan(y)), []
    for drifts in result["drift"]:
        frames = zip(case.y, clear, drifts, strict=True)
        expected.append(
            [case.field.log_pl(case.theta, y, where=own, offset=d) for y, own, d in frames]
        )
    assert result.accumulated("log_likelihood") == pytest.approx(np.sum(expected, axis=1))
    return np.array(expected)


@pytest.mark.parametrize("form", ["masked", "None", "masked frames", "xarray"])
@pytest.mark.parametrize("kind", KINDS[:2])
@slow_if(lambda kind, form: (kind, form) != ("tied", "masked"))
def test_both_engines_observe_frames_with_gaps(kind, form):
    case, y, _ = with_gaps(kind, GRID, 3, covariates=0)
    with pytest.warns(DiagnosticWarning, match=f"{np.isnan(y).sum()} observed values are missing"):
        results = assert_agree(drifting(case.field, case.theta, FORMS[form](y)), particles=400)
    assert_scored_as_by_hand(results[1], case, y)


@quiet_about_gaps
@pytest.mark.parametrize("kind", KINDS)
@slow
def test_both_engines_score_a_batch_with_gaps(kind):
    @model
    def survey(field, y, x, where):
        theta = yield sample("theta", Normal(np.zeros(field.size), 0.02))
        yield observe(field(theta, x, where=where), y)
        yield factor(field.log_pl(theta, y[0], x[0]))

    case, y, where = with_gaps(kind, GRID, 3)
    assert_agree(survey(case.field, masked(y), case.x, where), particles=400)


@quiet_about_gaps
@pytest.mark.parametrize("form", ["float32", "masked", "masked frames", "None", "xarray"])
@pytest.mark.parametrize("engine", ["tasks", "compiled"])
@slow
def test_a_stream_of_frames_with_gaps_is_saved_and_exported(engine, form, tmp_path):
    case, y, _ = with_gaps("tied", GRID, 4, covariates=0)
    m = drifting(case.field, case.theta, Stream())
    sampler = SMC(m, particles=200, seed=0, engine=engine)
    sampler.feed(FORMS[form](y[:2]))
    sampler.save(tmp_path / "run.ppl")
    result = load(tmp_path / "run.ppl", m).feed(FORMS[form](y[2:]))
    assert result.engine == engine
    terms = assert_scored_as_by_hand(result, case, y)
    data = result.to_arviz()
    first = data.posterior["drift"].values[0, 0]
    row = (result["drift"] == first).all(axis=1).argmax()
    assert data.log_likelihood["map"].values[0, 0] == pytest.approx(terms[row])
    np.testing.assert_array_equal(data.observed_data["map"].values.reshape(y.shape), y)


@quiet_about_gaps
@slow
def test_the_adjusted_posterior_of_a_map_with_gaps_has_the_sandwich_spread():
    @model
    def survey(field, y):
        yield observe(field((yield sample("theta", Normal(np.zeros(2), 10.0)))), y)

    field = Autologistic(Graph.grid(60, 60))
    gaps = np.random.default_rng(0).random((60, 60)) < 0.1
    y = np.ma.array(field.simulate((-2.0, 0.8), seed=0), mask=gaps)
    fit, result = field.fit(y), TemperedSMC(survey(field.adjusted(y), y), particles=4000, seed=0)
    result = result.run()
    assert result.move == "hmc"
    assert (np.abs(result.mean("theta") - fit.theta) < 0.2 * fit.stderr).all()
    assert result.std("theta") == pytest.approx(fit.stderr, rel=0.08)


@quiet_about_gaps
@pytest.mark.parametrize("spins", [False, True])
@slow_if(lambda spins: spins)
def test_a_forecast_draws_the_gaps_given_their_neighbours(spins):
    @model
    def known(field, y):
        yield observe(field((-1.0, 1.2)), y, name="map")

    def weight(frame):
        coded = [2 * v - 1 if spins else v for v in frame]
        return math.exp(-sum(coded) + 1.2 * sum(a * b for a, b in itertools.pairwise(coded)))

    m = known(Autologistic(Graph.grid(1, 5), spins=spins), [1, None, None, 1, 0])
    maps = SMC(m, particles=1, engine="tasks").run().predict(m, draws=600, seed=0)["map"]
    frames = [(1, a, b, 1, 0) for a in (0, 1) for b in (0, 1)]
    exact = np.average(frames, axis=0, weights=list(map(weight, frames)))
    assert (maps[:, [0, 3, 4]] == [1, 1, 0]).all()
    assert agrees(maps[:, 1:3], exact[1:3], ceiling=0.1)


def test_a_node_that_no_frame_scores_is_named():
    y = (np.random.default_rng(0).random((200, 1, 4)) < 0.5) * [np.nan, 1, 1, 1]
    with pytest.raises(ValueError, match="nodes 0 and 1, which no frame scores"):
        ConditionalIsing(Graph.grid(1, 4), 0).fit(y)


def test_the_neighbours_of_a_dead_pixel_are_not_lost_in_silence():
    detector = ConditionalIsing(GRID, covariates=0)
    frames = 1.0 * detector.simulate(detector.pack(-2, 0, 0, 0, 0), np.empty((400, 0)), seed=0)
    is_dead = np.arange(20).reshape(4, 5) == 0
    with pytest.warns(DiagnosticWarning, match="no frame scores nodes 1 and 5, for a gap"):
        detector.fit(np.where(is_dead, np.nan, frames), prior_scale=2.0)
    theta = detector.fit(frames * ~is_dead, where=~is_dead, prior_scale=2.0).theta
    assert detector.unpack(theta).field_bias[[1, 5]] == pytest.approx(-2, abs=0.7)


@pytest.mark.filterwarnings("ignore:the sandwich")
def test_a_fit_says_when_gaps_leave_few_nodes_scored():
    field = Autologistic(Graph.grid(40, 40))
    is_gap = np.random.default_rng(0).random((40, 40)) < 0.6
    scored = clear_of(field.graph, is_gap.reshape(1, -1)).sum()
    with pytest.warns(DiagnosticWarning, match=f"only {scored} of the {(~is_gap).sum()} surveyed"):
        field.fit(np.where(is_gap, np.nan, field.simulate((-1, 0.4), seed=0)), prior_scale=2.0)


@model
def partly_scored(field, y, where):
    yield observe(field((-1.0, 1.0, 0.5), where=where), y, name="map")


@pytest.mark.filterwarnings("ignore:1 observed value is missing")
def test_gaps_are_drawn_under_a_where_that_picks_them():
    feature, y = np.array([np.nan, 0.5, 0.0]), np.array([1.0, np.nan, 1.0])
    field = Autologistic(Graph.grid(1, 3), feature)
    m = partly_scored(field, y, ~np.isnan(feature))
    maps = SMC(m, particles=1).run().predict(m, draws=400, seed=0)["map"]
    assert (maps[:, [0, 2]] == 1).all()
    assert agrees(maps[:, 1], 1 / (1 + math.exp(-0.5)))
    other = partly_scored(field, y, np.array([False, False, True]))
    with pytest.raises(ModelError, match="if `where` picks them all"):
        SMC(other, particles=1).run().predict(other, draws=1)
