"""Runs a model on both engines from one seed, so that each tests the other."""

from unittest import mock

import numpy as np
from numpy.testing import assert_allclose

from ppl import SMC
from ppl.compiler import CompiledModel, CompilePlan
from ppl.densities import ValueGradient

TOLERANCE = {"rtol": 1e-8, "atol": 1e-9}


def assert_same(a, b):
    a, b = np.asarray(a), np.asarray(b)
    assert a.shape == b.shape
    if object in (a.dtype, b.dtype):
        np.testing.assert_equal(rounded(a.tolist()), rounded(b.tolist()))
    else:
        assert_allclose(a.astype(float), b.astype(float), **TOLERANCE)


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [rounded(item) for item in value]
    return round(value, 7) if isinstance(value, float) else value


# Tasks have no automatic gradient, so with one the moves would differ.
without_gradients = mock.patch.object(ValueGradient, "of", lambda setup: None)


@without_gradients
def assert_agree(m, particles=40, sampler=SMC, seed=0, **options):
    tasks, compiled = (
        sampler(m, particles=particles, seed=seed, engine=engine, **options).run()
        for engine in ("tasks", "compiled")
    )
    assert (tasks.engine, compiled.engine) == ("tasks", "compiled")
    for field in ("increments", "ess", "weights"):
        assert_same(getattr(tasks, field), getattr(compiled, field))
    alive = tasks.weights > 0
    assert_same(tasks.returned[alive], compiled.returned[alive])
    assert set(tasks._paths.names()) == set(compiled._paths.names())
    for name in tasks._paths.names():
        assert_same(tasks[name], compiled[name])
    for name in ("log_prior", "log_likelihood"):
        assert_same(tasks.accumulated(name)[alive], compiled.accumulated(name)[alive])
    assert tasks._paths.observations == compiled._paths.observations
    return tasks, compiled


def calls_into_python(m):
    heap = CompiledModel(m, [], CompilePlan()).program.heap
    return [call.description for call in heap.calls.values() if call.description] if heap else []


def assert_native(m):
    """Agreement alone says nothing of a form, since Python makes any call that has none."""
    assert calls_into_python(m) == []


def assert_agree_natively(m, *args, **options):
    results = assert_agree(m, *args, **options)
    assert_native(m)  # After the run, which may have had the model translated again.
    return results
