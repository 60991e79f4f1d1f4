"""An edit that no digest can see is found by the densities of saved draws."""

import itertools
import random
import warnings

import numpy as np
import pytest

import ppl
from ppl import PMMH, SMC, SaveFileError, Stream, model, observe, sample
from ppl.distributions import Bernoulli, Normal, Uniform
from ppl.storage import _archive
from tests.resuming import COMPILED_ONLY, SAMPLERS, Y, assert_identical, every_sampler, make
from tests.speed import slow, slow_if


def read(path):
    return [float(word) for word in path.read_text().split()]


@model
def from_file(y, path, has_drift=True, has_states=True):
    prior, noise = read(path)
    x = drift = (yield sample("drift", Normal(0.0, prior))) if has_drift else 0.0
    for t, value in enumerate(y):
        if has_states:
            x = yield sample(("x", t), Normal(0.5 * x + drift, prior))
        yield observe(Normal(x, noise), value)


@pytest.fixture
def scales(tmp_path):
    (path := tmp_path / "scales.txt").write_text("0.5 0.5")
    return path


def check_that_edits_are_refused(path, m, scales, edits=("0.501 0.5", "0.5 0.501")):
    for edit in edits:
        scales.write_text(edit)
        with pytest.raises(SaveFileError, match="another density"):
            ppl.load(path, m)
    scales.write_text("0.5 0.5")


def without_trial(path):
    run, document = _archive.read(path)
    del document["trial"]
    _archive.write(path, run, document)


@every_sampler
@pytest.mark.parametrize("steps", [1, 5])
@slow_if(lambda name, steps: steps > 1 or name not in ("SMC-no-history", "BackwardSmoother"))
def test_a_number_from_a_file_counts_under_every_sampler(name, steps, scales, tmp_path):
    kind, _, options = SAMPLERS[name]
    options = options | ({"params": ["drift"]} if "params" in options else {})
    options |= {"warmup": 2, "draws": 4, "chains": 1} if "chains" in options else {}
    m = from_file(Y[:3], scales, "Smoother" not in name, "static" not in name)
    with warnings.catch_warnings(action="ignore", category=ppl.DiagnosticWarning):
        sampler = kind(m, seed=1, engine="auto" if name in COMPILED_ONLY else "tasks", **options)
        for _ in range(steps):
            sampler.step()
        sampler.save(path := tmp_path / "run.ppl")
        check_that_edits_are_refused(path, m, scales)
        assert_identical(ppl.load(path, m).run(), sampler.run())


def test_a_stream_with_no_history_is_checked_after_any_number_of_loads(scales, tmp_path):
    sampler = SMC(m := from_file(Stream(), scales), particles=5, engine="tasks", history=False)
    sampler.feed(Y)
    for _ in range(3):
        sampler.save(path := tmp_path / "run.ppl")
        check_that_edits_are_refused(path, m, scales)
        sampler = ppl.load(path, m)


@pytest.mark.parametrize(
    ("kind", "options", "has_states"),
    [
        (ppl.TemperedSMC, {}, True),
        (PMMH, {"params": ["drift"], "warmup": 5}, False),
        (PMMH, {"params": ["drift"], "warmup": 5}, True),
    ],
)
@slow_if(lambda kind, has_states: kind is PMMH and has_states)
def test_a_file_with_no_trial_is_checked_by_what_it_holds(
    kind, options, has_states, scales, tmp_path
):
    m = from_file(Y[:2], scales, has_states=has_states)
    (sampler := kind(m, particles=10, seed=1, engine="tasks", **options)).step()
    sampler.save(path := tmp_path / "run.ppl")
    without_trial(path)
    # The likelihood of a path with states is in no such file.
    edits = ["0.501 0.5"] + ["0.5 0.501"] * (kind is not PMMH or not has_states)
    check_that_edits_are_refused(path, m, scales, edits)
    assert ppl.load(path, m)._state.position == 1


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        *itertools.product(["PMMH", "TemperedSMC", "BackwardSmoother"], ["tasks", "compiled"]),
        ("SMC-no-history", "compiled"),
    ],
)
@slow
def test_a_trial_of_one_engine_passes_on_the_other(name, engine, tmp_path):
    sampler, m = make(name, "auto" if engine == "tasks" else engine)
    for _ in range(3):
        sampler.step()
    sampler.save(path := tmp_path / "run.ppl")
    run, document = _archive.read(path)
    document["engine"] = "compiled" if engine == "tasks" else "tasks"
    _archive.write(path, run, document)
    assert ppl.load(path, m)._state.engine.name == document["engine"]


@slow
def test_a_model_with_random_numbers_of_its_own_still_loads(tmp_path):
    @model
    def noisy():
        x = yield sample("x", Normal(0.0, 1.0))
        yield observe(Normal(x + 0.1 * random.random(), 1.0), 0.3)

    with warnings.catch_warnings(action="ignore", category=ppl.DiagnosticWarning):
        (sampler := PMMH(noisy(), params=["x"], particles=1, engine="tasks")).step()
        sampler.save(path := tmp_path / "run.ppl")
        assert ppl.load(path, noisy())._state.iteration == 1


def test_names_that_are_used_again_and_runs_that_die_make_a_trial(scales, tmp_path):
    @model
    def narrow(path):
        for _ in range(40):
            x = yield sample("x", Normal(0.0, read(path)[0]))
            yield observe(Bernoulli(read(path)[1]), 1)
            yield observe(Uniform(x - 0.3, x + 0.3), 0.0)

    sampler = SMC(m := narrow(scales), particles=20, seed=1, engine="tasks", history=False)
    for _ in range(20):
        sampler.step()
    sampler.save(path := tmp_path / "run.ppl")
    check_that_edits_are_refused(path, m, scales)
    assert np.isfinite(ppl.load(path, m).result().log_evidence)
