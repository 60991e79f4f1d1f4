"""A job that could never fit in memory is refused before it takes any."""

import numpy as np
import pytest

import ppl
from ppl import model, observe, sample
from ppl.distributions import Normal
from tests.speed import slow_if


@model
def wide(size):
    field = np.zeros(size)
    for t in range(3):
        field[t] = yield sample(("x", t), Normal(0.0, 1.0))
        yield observe(Normal(field[t], 1.0), 0.0)


@model
def long(steps):
    for t in range(steps):
        x = yield sample(("x", t), Normal(0.0, 1.0))
        yield observe(Normal(x, 1.0), 0.0)


@pytest.mark.parametrize(
    ("sampler", "m", "options"),
    [
        (ppl.SMC, wide(10**6), {"particles": 5_000_000}),
        (ppl.SMC, wide(10**8), {"particles": 100}),
        (ppl.IslandSMC, wide(10**6), {"particles": 50, "islands": 10_000}),
        (ppl.PMMH, wide(10**6), {"particles": 10**6, "params": [("x", 0)]}),
        (ppl.SIS, long(10**6), {"particles": 5_000_000, "engine": "tasks"}),
        (ppl.BackwardSmoother, long(10**6), {"particles": 10**6, "engine": "tasks"}),
        (ppl.BackwardSmoother, long(10**6), {"particles": 10**6, "engine": "compiled"}),
        (ppl.TemperedSMC, long(10**3), {"particles": 10**6, "engine": "tasks"}),
        (ppl.SMC2, long(10**3), {"particles": 10**6, "params": ["x"], "engine": "compiled"}),
    ],
)
@slow_if(lambda options: options.get("engine") == "compiled")
def test_it_names_the_limit(sampler, m, options):
    with pytest.raises(ValueError, match=r"over the limit of [\d,]+ numbers; use fewer particles"):
        sampler(m, seed=0, **options).step()
