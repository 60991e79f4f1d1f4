import concurrent.futures
import math
import pickle

import numpy as np
import pytest

from ppl import LogDensity, ModelError, Stream, model, observe, sample
from ppl.distributions import Dirichlet, Exponential, Normal
from tests.gradients.oracle import assert_density
from tests.gradients.test_nuts import with_a_coin
from tests.speed import slow


@model
def mixed(y):
    scale = yield sample("scale", Exponential(1.0))
    shares = yield sample("shares", Dirichlet(np.ones(3)))
    shift = yield sample(None, Normal(0.0, 1.0))
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(shift, scale))
        yield observe(Normal(math.log(x + 5), shares[t]), y[t])


VALUES = {"scale": 2.0, "shares": [0.2, 0.3, 0.5], None: [0.1], "x": [0.5, -0.5]}


@pytest.fixture(scope="module")
def density():
    return LogDensity(mixed([1.0, 2.0]))


def test_values_and_vectors(density):
    z = density.to_vector(VALUES)
    assert density.size == len(z) == 6 and z[0] == pytest.approx(math.log(2))
    values = density.to_values(z)
    assert list(values) == ["scale", "shares", ("x", 0), ("x", 1), None]
    assert values["x", 1] == -0.5 and values["shares"] == pytest.approx(VALUES["shares"])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"scale": -1.0}, '"scale" the value -1.0, which is outside'),
        ({"shares": [0.2, 0.3, 0.6]}, '"shares" the value'),
        ({"shares": [0.5, 0.5]}, r"shape \(2,\), but its draw has shape \(3,\)"),
        ({"x": [0.5, math.nan]}, r'needs a value for \("x", 1\)'),
        ({"scales": 1.0}, "makes no such draw"),
    ],
)
def test_a_wrong_value_is_named(density, changes, words):
    with pytest.raises(ValueError, match=words):
        density.to_vector(VALUES | changes)


def test_a_wrong_vector(density):
    with pytest.raises(ValueError, match=r"shape \(6,\), got \(5,\)"):
        density.value_and_grad(np.zeros(5))


@pytest.mark.parametrize("last", [-6.0, math.nan, math.inf])
def test_a_point_with_no_density(density, last):
    value, gradient = density.value_and_grad([0, 0, 0, 0, 0, last])
    assert value == -math.inf and np.isnan(gradient).all()


def test_threads_and_pickles_give_the_same(density):
    points = np.random.default_rng(0).normal(size=(200, 6))
    expected = [*map(density.value_and_grad, points)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal([*pool.map(density.value_and_grad, points)], expected)
    twin = pickle.loads(pickle.dumps(density))
    np.testing.assert_equal(twin.value_and_grad(points[0]), expected[0])


@model
def chain(y):
    a = yield sample("a", Normal(0.0, 1.0))
    b = yield sample("b", Normal(a, 2.0))
    c = yield sample("c", Exponential(math.exp(b)))
    yield observe(Normal(a + c, 1.0), y)


@slow
@pytest.mark.parametrize("method", ["condition", "fix"])
def test_a_given_draw_has_no_place_in_the_vector(method):
    assert assert_density(getattr(chain(0.5), method)({"b": 0.3})).size == 2


def test_models_that_have_none():
    with pytest.raises(ModelError, match='"heads" is discrete'):
        LogDensity(with_a_coin())
    with pytest.raises(TypeError, match="all the data at once"):
        LogDensity(mixed(Stream()))
    with pytest.raises(TypeError, match="mixed"):
        LogDensity(mixed)
