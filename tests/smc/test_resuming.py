"""Saving, loading, Ctrl-C and autosave: a broken run ends exactly as an unbroken one."""

import errno
import os
import signal
from types import SimpleNamespace

import numpy as np
import pytest

import ppl
from ppl import SMC, DiagnosticWarning, SaveFileError, factor, model, observe, record, sample
from ppl.distributions import Bernoulli, Distribution, MultivariateNormal, Normal, Poisson, Uniform
from ppl.engines._compiled import runner, tracing
from ppl.running import _autosave
from ppl.storage import _archive
from tests.models import HMM, hmm, linear, locally_optimal
from tests.resuming import (
    SAMPLERS,
    Y,
    assert_identical,
    drifting,
    engines,
    every_sampler,
    make,
    unbroken,
)
from tests.speed import slow_if


def reloaded(sampler, path, m, **code):
    sampler.save(path)
    return ppl.load(path, m, **code)


@engines
@every_sampler
@slow_if(lambda name, engine: engine == "tasks" and name not in ("SIS", "SMC", "SMC-no-history"))
def test_a_run_that_is_saved_and_loaded_at_every_step_ends_as_an_unbroken_one(name, engine, path):
    sampler, m = make(name, engine)
    whole = unbroken(name, engine)
    while not (sampler := reloaded(sampler, path, m)).done:
        sampler.step()
    assert type(sampler) is SAMPLERS[name][0] and whole.engine == engine
    assert_identical(sampler.result(), whole)


@engines
@every_sampler
@slow_if(lambda name, engine: engine == "tasks" and name in ("PMMH", "ParticleGibbs"))
def test_the_result_so_far_survives_and_saving_changes_nothing(name, engine, path):
    sampler, m = make(name, engine)
    for _ in range(3):
        sampler.step()
    assert_identical(reloaded(sampler, path, m).result(), sampler.result())
    assert_identical(sampler.run(), unbroken(name, engine))


@pytest.mark.parametrize("name", ["PMMH", "ParticleGibbs"])
def test_a_short_chain_on_tasks_is_saved_and_loaded_at_every_step(name, path):
    sampler, m = make(name, "tasks", Y[:2], warmup=3, draws=3, init={"drift": 0.0})
    whole = sampler.copy().run()
    while not (sampler := reloaded(sampler, path, m)).done:
        sampler.step()
    assert_identical(sampler.result(), whole)


NOISE = 0.5


@model
def measured(y):
    level = yield sample("level", Normal(0.0, 1.0))
    for value in y:
        yield observe(Normal(level, NOISE), value)


@pytest.mark.parametrize(
    "name", ["SIS", "SMC2", "TemperedSMC", "PMMH", "ParticleGibbs", "NUTS", "BackwardSmoother"]
)
def test_a_compiled_sampler_and_its_copies_keep_their_constants_and_threads(name, monkeypatch):
    kind, _, options = SAMPLERS[name]
    options = options | {"params": ["level"]} if "params" in options else options
    m = measured(Y[:3])
    expected, sampler = (kind(m, seed=0, engine="compiled", **options) for _ in range(2))
    expected = expected.run()
    monkeypatch.setitem(globals(), "NOISE", 5.0)
    twin = sampler.copy()
    assert twin._state.engine.setup.threads is None
    assert_identical(twin.run(), expected)
    assert_identical(sampler.run(), expected)


@model
def shapeshifter(y):
    """Sites that come and go, change their type, or are arrays; particles that end or die early."""
    s = np.zeros(2)
    for t in range(len(y)):
        s = yield sample(("s", t), MultivariateNormal(0.5 * s, np.eye(2)))
        if (yield sample(("jumps", t), Bernoulli(0.3))):
            size = yield sample(("size", t), Poisson(2.0))
        else:
            size = yield sample(("size", t), Uniform(0.0, 1.0))
        if s[1] > 2:
            return t
        yield factor(-np.inf if s[1] < -2 else 0.0)
        yield observe(Normal(s[0] + size, 2.0), y[t])
    return -1


@engines
@pytest.mark.parametrize("kind", [ppl.SIS, SMC])
@pytest.mark.parametrize(
    "m",
    [
        shapeshifter(Y),
        hmm([0, 2, 1, 1, 0, 2], **HMM),
        linear(Y, propose=locally_optimal),
        drifting(Y).condition({("x", 1): 0.3}).prefixed("left"),
    ],
    ids=repr,
)
@slow_if(lambda m, engine: engine == "compiled" and "shapeshifter" not in repr(m))
def test_models_of_every_kind_resume(m, kind, engine, path):
    sampler = kind(m, particles=60, seed=1, engine=engine)
    whole = sampler.copy().run()
    for _ in range(5):
        sampler.step()
    assert_identical(reloaded(sampler, path, m).run(), whole)


@model
def straggler(y):
    """Particles reach one name in different steps, and draw many times within a step."""
    x, t = 0.0, 0
    for value in y:
        for _ in range((yield sample(("turns", t), Poisson(3.0)))):
            t += 1
            x = yield sample(("x", t), Normal(0.5 * x, 1.0))
        t += 1
        x += yield sample(f"shift{t}", Normal(0.0, 0.1))
        yield observe(Normal(x, 1.0), value)
    return x


@pytest.mark.parametrize("cells", [1, 400, tracing._CELLS])
@pytest.mark.parametrize(("particles", "steps"), [(1, 200), (5, 200), (1200, 15)])
@slow_if(lambda cells, particles: (cells, particles) != (400, 1200))
def test_compiled_draws_are_saved_whole_however_their_tracing_is_split(
    cells, particles, steps, path, monkeypatch
):
    monkeypatch.setattr(tracing, "_CELLS", cells)
    m = straggler(np.resize(Y, 2 * steps + 3))
    sampler = resumed = SMC(m, particles=particles, seed=0, engine="compiled")
    for _ in range(2):
        resumed = reloaded(resumed, path, m)
        for _ in range(steps):
            resumed.step()
    assert_identical(reloaded(resumed, path, m).run(), sampler.run())


def test_tracing_goes_on_after_its_fuel_runs_out(path, monkeypatch):
    sampler = SMC(m := straggler(np.resize(Y, 403)), particles=5, seed=0, engine="compiled")
    for _ in range(400):
        sampler.step()
    with monkeypatch.context() as patch:
        patch.setattr(runner, "_FUEL", 100)
        sampler.save(path)
    assert_identical(ppl.load(path, m).run(), sampler.run())


class Word(Distribution):
    def __init__(self, make):
        self.make = make

    def draw(self, rng):
        return self.make(rng.uniform())

    def log_prob(self, x):
        return 0.0


@model
def wordy(make):
    word = yield sample("word", Word(make))
    yield record("anything", object)
    yield factor(0.0)
    yield factor(-len(repr(word)) / 10)
    return repr(word)


def awkward(u):
    return ("a" * int(5 * u), np.float32(u), [2**70, None], np.ones(int(3 * u), np.int8), {1: u})


def test_draws_keep_their_exact_types(path):
    (sampler := SMC(m := wordy(awkward), particles=20, seed=0)).step()
    assert list(reloaded(sampler, path, m).run().returned) == list(sampler.run().returned)


def test_a_draw_that_is_no_plain_value_is_refused_by_name(path):
    (sampler := SMC(wordy(lambda u: object()), particles=3)).step()
    with pytest.raises(SaveFileError, match=r'draw "word", which holds a value of type object'):
        sampler.save(path)
    assert not os.listdir(path.parent) and len(sampler.run().weights) == 3


def test_a_run_with_no_seed_resumes_too(path):
    (sampler := SMC(m := drifting(Y), particles=20)).step()
    assert_identical(reloaded(sampler, path, m).run(), sampler.run())


def by_chance(weights, rng):
    return rng.choice(len(weights), len(weights), p=weights)


@engines
def test_options_that_are_code_are_passed_again(engine, path):
    code = {"accumulators": [ppl.TemperedLikelihood(0.5), "site_counts"], "resampler": by_chance}
    sampler = SMC(m := drifting(Y), particles=20, seed=1, engine=engine, ess_threshold=1, **code)
    for _ in range(4):
        sampler.step()
    resumed = reloaded(sampler, path, m, threads=1, **code).run()
    assert_identical(resumed, sampler.run())
    assert resumed.accumulated("site_counts")[0] == {"sample": 13, "observe": 12}
    with pytest.raises(SaveFileError, match=r"by_chance to resample; pass it again"):
        ppl.load(path, m, accumulators=code["accumulators"])
    with pytest.raises(SaveFileError, match=r"by_chance to resample; pass it again"):
        ppl.load(path, m, **code | {"resampler": lambda weights, rng: by_chance(weights, rng)})
    with pytest.raises(SaveFileError, match=r"had the accumulators .*TemperedLikelihood"):
        ppl.load(path, m, resampler=by_chance)
    with pytest.raises(SaveFileError, match="other settings"):
        ppl.load(path, m, **code | {"accumulators": [ppl.TemperedLikelihood(1), "site_counts"]})
    with pytest.raises(TypeError, match="particles is in the file"):
        ppl.load(path, m, particles=5)
    with pytest.raises(TypeError, match='did you mean "accumulators"'):
        ppl.load(path, m, accumulator=[])


def test_the_file_decides_the_engine(path, monkeypatch):
    (sampler := SMC(m := drifting(Y), particles=20, seed=1)).step()
    monkeypatch.setattr("ppl.engines._choice.TINY_JOB_STATEMENTS", 1)
    monkeypatch.setattr("ppl.engines._tasks.engine.LARGE_JOB_STEPS", 1)
    assert reloaded(sampler, path, m).run().engine == "tasks"


class Huge(Distribution):
    def draw(self, rng):
        return 2**60 + int(10 * rng.uniform())

    def log_prob(self, x):
        return 0.0


@model
def counting(y):
    for t, value in enumerate(y):
        n = yield sample(("n", t), Huge())
        yield observe(Normal(n % 10, 5.0), value)


def test_what_compiled_code_cannot_take_back_goes_on_as_tasks(path):
    sampler = SMC(m := counting(Y), particles=20, seed=1, engine="compiled")
    sampler.step()
    with pytest.warns(ppl.PerformanceWarning, match="could not be loaded into compiled code"):
        resumed = reloaded(sampler, path, m).run()
    assert resumed.engine == "tasks" and np.array_equal(resumed["n"], sampler.run()["n"])


def interrupt_once(monkeypatch, owner, method, after):
    """Raises KeyboardInterrupt at the end of one call, when its damage has been done."""
    original, calls = getattr(owner, method), []

    def interrupted(*args, **kwargs):
        outcome = original(*args, **kwargs)
        calls.append(1)
        if len(calls) == after:
            raise KeyboardInterrupt
        return outcome

    monkeypatch.setattr(owner, method, interrupted)


@engines
@every_sampler
@slow_if(lambda name, engine: engine == "tasks" and name in ("SMC2", "ParticleGibbs", "PMMH"))
def test_ctrl_c_in_a_step_leaves_a_sampler_that_goes_on_and_is_saved(
    name, engine, path, monkeypatch
):
    sampler, m = make(name, engine)
    whole = unbroken(name, engine)
    sampler.step(), sampler.step()
    interrupt_once(monkeypatch, type(sampler), "_step", after=1)
    with pytest.raises(KeyboardInterrupt):
        sampler.run(autosave=path)
    assert not sampler.done
    assert_identical(ppl.load(path, m).run(), whole)
    assert_identical(sampler.run(), whole)


@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("how", ["raise", "signal", "two signals"])
@pytest.mark.filterwarnings("ignore:touchy changes the outer variable `turns`")
def test_ctrl_c_inside_the_model_loses_no_step(how, history):
    turns = []

    @model
    def touchy():
        x = 0.0
        for t in range(10):
            x = yield sample(("x", t), Normal(x, 1.0))
            turns.append(t)
            if len(turns) == 20 * 6 + 7 and how == "raise":
                raise KeyboardInterrupt
            for _ in range((len(turns) == 20 * 6 + 7) * len(how.split())):
                signal.raise_signal(signal.SIGINT)
            yield observe(Normal(x, 1.0), 0.0)

    sampler = SMC(touchy(), particles=20, seed=0, engine="tasks", history=history)
    twin, earlier = sampler.copy(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sampler.run()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert len(sampler.result().ess) == 6 + (how == "signal")
    assert_identical(sampler.run(), twin.run())


def test_autosave_overwrites_only_its_own_file(path):
    sampler, m = make("SMC", "tasks")
    twin = sampler.copy()
    result = sampler.run(autosave=path)
    assert ppl.load(path, m).done
    before = path.read_bytes()
    for other in (make("SMC", "tasks")[0], twin):
        with pytest.raises(SaveFileError, match=r"another run.*ppl\.load\(.*run\.ppl"):
            other.run(autosave=path)
    assert path.read_bytes() == before
    assert_identical(ppl.load(path, m).run(autosave=str(path)), result)
    path.write_text("my thesis")
    with pytest.raises(SaveFileError, match="will not overwrite"):
        sampler.run(autosave=path)
    assert path.read_text() == "my thesis"


@pytest.mark.parametrize(("seconds", "saves"), [(0, len(Y) + 1), (60, 2)])
def test_autosave_keeps_to_its_interval(seconds, saves, path, monkeypatch):
    written = []
    monkeypatch.setattr(_archive, "write", lambda *arguments: written.append(1))
    make("SMC", "tasks")[0].run(autosave=path, autosave_seconds=seconds)
    assert len(written) == saves


@pytest.mark.parametrize(("seconds", "cost", "wait"), [(60, 1, 60), (60, 10, 500), (5, 10, 5)])
def test_a_slow_save_stretches_a_long_interval(seconds, cost, wait, path, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(_autosave, "time", clock)
    autosaver = _autosave.Autosaver(path, seconds, "run", lambda _: setattr(clock, "now", cost))
    autosaver.save()
    clock.now += wait - 1
    assert not autosaver.is_due
    clock.now += 1
    assert autosaver.is_due


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"autosave": True}, TypeError),
        ({"autosave_seconds": -1}, ValueError),
        ({"autosave_seconds": float("nan")}, ValueError),
        ({"autosave_seconds": "60"}, TypeError),
        ({"autosave": "no/such/folder/run.ppl"}, FileNotFoundError),
        ({"autosave": "."}, SaveFileError),
        ({"executor": 4}, TypeError),
    ],
)
def test_bad_options_of_run_lose_nothing(options, error):
    sampler, _ = make("SMC", "tasks")
    with pytest.raises(error):
        sampler.run(**options)
    assert_identical(sampler.run(), unbroken("SMC", "tasks"))


def test_a_full_disk_leaves_the_last_file_whole_and_the_run_going(path, monkeypatch):
    sampler, m = make("SMC", "tasks")
    calls, write_array = [], np.lib.format.write_array

    def fills_up(*arguments, **options):
        calls.append(1)
        if path.exists() and len(calls) % 7 == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_array(*arguments, **options)

    monkeypatch.setattr(np.lib.format, "write_array", fills_up)
    with pytest.warns(DiagnosticWarning, match="autosave failed.*No space"):
        result = sampler.run(autosave=path, autosave_seconds=0)
    with pytest.raises(OSError, match="No space"):
        sampler.save(path)
    assert os.listdir(path.parent) == [path.name]
    resumed = ppl.load(path, m)
    assert len(resumed.result().ess) == 1
    assert_identical(resumed.run(), result)


@pytest.mark.parametrize("error", [1e-15, 1e-8])
def test_a_saved_backward_pass_survives_rounding_but_no_other_filter(error, tmp_path):
    sampler, m = make("BackwardSmoother", "tasks")
    for _ in range(len(Y) + 4):
        sampler.step()
    increments = sampler._state.figures.increments.values
    increments.flags.writeable = True
    increments[0] += error
    sampler.save(path := tmp_path / "run.ppl")
    if error < 1e-12:
        resumed = ppl.load(path, m)
        assert resumed._state.position == sampler._state.position
    else:
        with pytest.warns(DiagnosticWarning, match="backward pass starts anew"):
            resumed = ppl.load(path, m)
        assert resumed._state.position < sampler._state.position
    assert_identical(resumed.run(), unbroken("BackwardSmoother", "tasks"))
