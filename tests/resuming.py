"""A small run of every sampler, and what it means for two results to be the same."""

import functools
import warnings

import numpy as np
import pytest

import ppl
from ppl import model, observe, record, sample
from ppl.checkpointing import BinomialSchedule
from ppl.distributions import Normal
from tests.models import location

Y = np.round(np.sin(np.arange(12.0)), 3).tolist()
engines = pytest.mark.parametrize("engine", ["tasks", "compiled"])


@model
def drifting(y):
    drift = yield sample("drift", Normal(0.0, 0.5))
    x = 0.0
    for t, value in enumerate(y):
        x = yield sample(("x", t), Normal(0.5 * x + drift, 0.5))
        yield record(("twice", t), 2 * x)
        yield observe(Normal(x, 0.5), value)
    return x


@model
def forgetting(y):
    x = 0.0
    for t, value in enumerate(y):
        x = yield sample(("x", t), Normal(0.5 * x, 0.5))
        yield observe(Normal(x, 0.5), value)
    return x


CHAINS = {"params": ["drift"], "particles": 20, "draws": 8, "warmup": 24, "chains": 2}
SAMPLERS = {
    "SIS": (ppl.SIS, drifting, {"particles": 30}),
    "SMC": (ppl.SMC, drifting, {"particles": 30, "watch": ["x", "drift"]}),
    "SMC-residual": (ppl.SMC, drifting, {"particles": 30, "resampler": "residual"}),
    "SMC-no-history": (ppl.SMC, drifting, {"particles": 30, "history": False}),
    "SMC2": (ppl.SMC2, drifting, {"params": ["drift"], "particles": 16, "inner_particles": 6}),
    "SMC2-static": (ppl.SMC2, location, {"params": ["x"], "particles": 30}),
    "TemperedSMC": (ppl.TemperedSMC, location, {"particles": 30, "ess_threshold": 0.8}),
    "PMMH": (ppl.PMMH, drifting, CHAINS),
    "ParticleGibbs": (ppl.ParticleGibbs, drifting, CHAINS | {"particles": 5}),
    "NUTS": (ppl.NUTS, drifting, {"draws": 8, "warmup": 24, "chains": 2}),
    "MaximumLikelihood": (
        ppl.MaximumLikelihood,
        drifting,
        {"params": ["drift"], "particles": 30, "iterations": 64, "gradient_steps": 7, "starts": 2},
    ),
    "BackwardSmoother": (ppl.BackwardSmoother, forgetting, {"particles": 40, "paths": 10}),
    "BackwardSmoother-scheduled": (
        ppl.BackwardSmoother,
        forgetting,
        {"particles": 40, "paths": 10, "schedule": BinomialSchedule(3)},
    ),
    "IslandSMC": (ppl.IslandSMC, drifting, {"particles": 3, "islands": 5}),
}
COMPILED_ONLY = "NUTS", "MaximumLikelihood"
every_sampler = pytest.mark.parametrize("name", SAMPLERS)


def make(name, engine, y=Y, **changes):
    """The sampler and its model."""
    kind, function, options = SAMPLERS[name]
    if name in COMPILED_ONLY and engine == "tasks":
        pytest.skip(f"{name} has no task engine")
    m = function(y)
    return kind(m, **({"seed": 3, "engine": engine} | options | changes)), m


@functools.cache
def unbroken(name, engine, steps=None):
    """The result of a run that nothing disturbs, on that many values from `Y`, repeated."""
    return make(name, engine, np.resize(Y, steps or len(Y)).tolist())[0].run()


def contents(result):
    fields = "engine", "log_evidence", "weights", "ess", "increments", "temperatures", "acceptance"
    found = {field: getattr(result, field) for field in fields}
    found |= {name: result[name] for name in result._paths.names()}
    found["error"] = result.log_evidence_error
    found["starts"] = getattr(result, "starts", None)
    found["returned"] = result.returned.tolist()
    for name, marginals in result._watched.items():
        if marginals:
            found["filtered", name] = result.filtered(name).quantile([0.1, 0.5, 0.9])
    return found


def assert_identical(first, second):
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_equal(contents(first), contents(second))
