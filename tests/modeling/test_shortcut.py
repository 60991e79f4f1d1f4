"""A site that is spelled out in place does just what one with a ready-made distribution does."""

import math

import numpy as np
import pytest

from ppl import Accumulator, ModelError, model, observe, sample
from ppl.distributions import Binomial, HalfNormal, Normal, Poisson, Uniform
from ppl.modeling import _interpreter
from ppl.modeling._shortcut import FORMULAS

# Each test binds these to a family before the model runs.
One, Two = Poisson, Normal


@model
def short_one(y, a):
    x = yield sample("x", One(a))
    z = yield sample(None, One(a))
    return x, z, (yield observe(One(a), x if y is None else y))


@model
def short_two(y, a, b):
    x = yield sample("x", Two(a, b))
    z = yield sample(None, Two(a, b))
    return x, z, (yield observe(Two(a, b), x if y is None else y))


@model
def general(y, *parameters):
    family = One if len(parameters) == 1 else Two
    x = yield sample("x", family(*parameters))
    z = yield sample(None, family(*parameters))
    return x, z, (yield observe(family(*parameters), x if y is None else y))


class Sites(Accumulator):
    name = "sites"
    seen = ()

    def on_sample(self, site):
        self.seen += (repr((site, vars(site.dist))),)
        return self

    on_observe = on_sample

    def result(self):
        return self.seen


def outcome(bound, watched):
    try:
        info = bound.evaluate(seed=1, accumulators=[Sites()] * watched)
    except ModelError as error:
        return str(error).partition(", test_shortcut.py line")[:2]
    sites = info.accumulated("sites") if watched else None
    return repr((info.returned, info.log_prior, info.log_likelihood, info["x"])), sites


@pytest.fixture
def both(monkeypatch):
    """They are lowered while their globals name built-in families."""
    short_one(None, 1).evaluate(seed=0), short_two(None, 0, 1).evaluate(seed=0)

    def bound(family, parameters, y=None):
        monkeypatch.setitem(globals(), "One" if len(parameters) == 1 else "Two", family)
        short = short_one if len(parameters) == 1 else short_two
        return short(y, *parameters), general(y, *parameters)

    return bound


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("family", FORMULAS, ids=lambda family: family.__name__)
def test_each_family_is_answered_in_line_and_alike(family, watched, both, monkeypatch):
    whole = {"Binomial": (7, 0.4), "DiscreteUniform": (np.int64(2), 9)}
    parameters = whole.get(family.__name__, (np.float64(0.25), 1)[: len(family._ranges)])
    short, reference = both(family, parameters)
    expected = outcome(reference, watched)
    monkeypatch.setattr(_interpreter, "_answer", lambda *_: pytest.fail("it took the long way"))
    assert outcome(short, watched) == expected


class Shifted(Poisson):
    def draw(self, rng):
        return super().draw(rng) + 100


@pytest.mark.parametrize(
    ("family", "parameters", "y"),
    [
        (Poisson, (-1,), None),
        (Poisson, (math.nan,), None),
        (Poisson, (1e300,), None),
        (Poisson, ("2",), None),
        (Poisson, (np.array([1.0, 2.0]),), None),
        (Poisson, (2,), 1.5),
        (Poisson, (2,), math.inf),
        (Shifted, (2,), None),
        (HalfNormal, (1.0,), -1.0),
        (Binomial, (2.5, 0.5), None),
        (Binomial, (3, None), None),
        (Uniform, (1.0, 1.0), None),
        (Uniform, (0.0, 1.0), math.inf),
        (Normal, (0.0, 0), None),
    ],
)
def test_what_is_amiss_has_the_same_outcome(family, parameters, y, both):
    short, reference = both(family, parameters, y)
    assert outcome(short, True) == outcome(reference, True)
