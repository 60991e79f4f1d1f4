import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from ppl.ising import Graph
from tests.ising.plain import Case, ragged

GRID = Graph.grid(3, 4)


def differences(function, point):
    point = np.asarray(point, float)
    steps = 1e-6 * np.eye(point.size).reshape(point.size, *point.shape)
    slopes = [function(point + step) - function(point - step) for step in steps]
    return np.reshape(slopes, point.shape) / 2e-6


def assert_slopes(field, y, where, theta, x, offset):
    """Of all three at once, and of each alone."""
    given = {"theta": theta, "x": x, "offset": offset}
    value, expected = field.log_pl(y=y, where=where, **given), {}
    for name in (name for name in given if given[name] is not None):

        def moved(point, name=name):
            return field.log_pl(y=y, where=where, **given | {name: point})

        is_large = name == "theta"
        expected[name] = (
            field.value_and_grad(y=y, where=where, **given)[1]
            if is_large
            else differences(moved, given[name])
        )
    for wanted in (list(expected), [], *([name] for name in expected)):
        outs = {name: np.full(np.shape(given[name]), np.nan) for name in wanted}
        assert field._score_with_slopes(y, where, *given.values(), *map(outs.get, given)) == value
        for name in wanted:
            np.testing.assert_allclose(outs[name], expected[name], rtol=1e-6, atol=1e-6)


X_FORMS = {
    "none": (0, lambda x: None),
    "empty": (0, lambda x: x),
    "number": (1, lambda x: float(x[0, 0])),
    "0-d": (1, lambda x: np.array(x[0, 0])),
    "one for each frame": (1, lambda x: x[:, 0]),
    "row": (3, lambda x: x[0]),
    "rows": (2, lambda x: x),
}
OFFSET_FORMS = {
    "zero": lambda offset, frames: 0,
    "number": lambda offset, frames: 0.3,
    "0-d": lambda offset, frames: np.array(0.3),
    "flat": lambda offset, frames: offset,
    "grid": lambda offset, frames: offset.reshape(3, 4),
    "batch of one": lambda offset, frames: offset[None],
    "batch": lambda offset, frames: np.outer(np.cos(np.arange(frames)), offset),
    "batch of grids": lambda offset, frames: np.sin(np.arange(12.0 * frames)).reshape(-1, 3, 4),
}


@pytest.mark.parametrize("form", X_FORMS)
@pytest.mark.parametrize("frames", [1, 3, 70])
def test_each_shape_of_x(form, frames):
    covariates, convert = X_FORMS[form]
    case = Case("conditional", GRID, frames, covariates)
    assert_slopes(case.field, case.y, case.where, case.theta, convert(case.x), 0.1)


@pytest.mark.parametrize("form", OFFSET_FORMS)
@pytest.mark.parametrize("frames", [1, 3, 17])
def test_each_shape_of_offset(form, frames):
    case = Case("conditional", GRID, frames)
    offset = OFFSET_FORMS[form](case.offset, frames)
    assert_slopes(case.field, case.y, case.where, case.theta, case.x, offset)
    if frames == 1:
        assert_slopes(case.field, case.y[0], None, case.theta, case.x[0], offset)


@pytest.mark.parametrize("rate", [0.0, 0.03, 1.0])
def test_sparse_frames_and_gaps_on_a_ragged_graph(rate):
    case = Case("conditional", ragged(70, np.random.default_rng(0)), 17, rate=rate)
    gappy = np.where(np.eye(17, 70), np.nan, case.y)
    for y in (case.y[0], gappy[3], gappy, sparse.csr_array(case.y)):
        assert_slopes(case.field, y, None, case.theta, case.x[0], 0.2)


def test_several_chunks_are_the_sum_of_their_frames():
    case = Case("conditional", GRID, 1025)
    field, of_x, of_offset = case.field, np.empty_like(case.x), np.empty(12)
    field._score_with_slopes(case.y, None, case.theta, case.x, case.offset, None, of_x, of_offset)
    for y, x, expected in zip(case.y, case.x, of_x, strict=True):
        own = np.empty(2), np.empty(12)
        field._score_with_slopes(y, None, case.theta, x, case.offset, None, *own)
        assert np.abs(own[0] - expected).max() < 1e-12
        of_offset -= own[1]
    assert np.abs(of_offset).max() < 1e-10


@pytest.mark.parametrize("frames", [1, 3, 20])
def test_nothing_as_long_as_theta_is_made(frames):
    case = Case("conditional", Graph.grid(50, 50), frames, 4)
    given = case.theta, case.x, case.offset
    arguments = case.y, case.where, *given, *map(np.empty_like, given)
    case.field._score_with_slopes(*arguments)
    tracemalloc.start()
    case.field._score_with_slopes(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < case.theta.nbytes / 10


def test_bad_input_is_named():
    case = Case("conditional", GRID, 1)
    score, y, x = case.field._score_with_slopes, case.y[0], case.x[0]
    with pytest.raises(ValueError, match="theta holds NaN"):
        score(y, None, case.theta * np.nan, x, 0, None, None, None)
    with pytest.raises(ValueError, match="x is not finite"):
        score(y, None, case.theta, x * np.inf, 0, None, None, None)
    with pytest.raises(ValueError, match="of_theta must be"):
        score(y, None, case.theta, x, 0, np.empty(3), None, None)
