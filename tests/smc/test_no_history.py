"""`history=False`: the same filter, whose particles are no more than their live variables."""

import collections
import itertools
import json
import math
import pickle
import zipfile

import numpy as np
import pytest

import ppl
from ppl import SMC, SaveFileError, Stream, factor, model, observe, record, sample
from ppl.distributions import Bernoulli, Categorical, Normal
from tests.compiler.agreement import assert_same
from tests.models import HMM, hmm, linear, locally_optimal
from tests.resuming import Y, assert_identical, drifting, engines
from tests.smc.test_resuming import shapeshifter
from tests.smc.test_streams import picky
from tests.speed import slow_if

TABLE = np.array([[0.7, 0.3], [0.2, 0.8]])
Pair = collections.namedtuple("Pair", "level slope")


def small(m, engine, **options):
    return SMC(m, **{"particles": 30, "seed": 1, "engine": engine, "history": False} | options)


def measure(s, value, scale):
    yield from observe(Normal(s[0], scale), value)
    s[1] += 0.1 * value
    return s[1]


@model
def piece(y, s):
    for t, value in enumerate(y):
        s[0] = yield sample(("s", t), Normal(0.5 * s[0], 1.0))
        total = yield from measure(s, value, 2.0)
    return total


@model
def nested(y):
    """Submodels and helpers, which write to an array of their caller's."""
    s = np.zeros(2)
    left = yield from piece(y[:3], s).prefixed("left")
    right = yield from piece(y[3:6], s).prefixed("right")
    return {"sum": left + right, "s": s}


@model
def loopy(y, table):
    """Loops of every kind; containers; a row of the data; a name that may have no value."""
    scale = math.exp((yield sample("log_scale", Normal(0.0, 0.1))))
    state, last, lags = Pair(0.0, 0.0), None, {"a": [0.0, 0.0]}
    for k, (value, row) in enumerate(zip(reversed(y[:3]), table, strict=False), 5):
        z = yield sample(("z", k), Categorical(row))
        chosen = TABLE[z]
        for weight in (1.0, 2.0):
            for j in range(z + 1):
                seen = yield observe(Normal(state.level + chosen[j], scale * weight), value)
                state = Pair(state.level + 0.1 * seen, state.slope + row[j])
        if z:
            last, late = state.slope, k
        lags = {"a": [lags["a"][1], state.level]}
    for n in itertools.count(2):
        yield factor(-0.1 * n * lags["a"][0] ** 2)
        if n > 3:
            break
    while state.slope > 0:
        yield factor(0.0)
        state = Pair(state.level, state.slope - 2.0)
    return (0.0 if last is None else last + late), state.level


MODELS = [
    drifting(Y),
    drifting(Y).condition({("x", 1): 0.3, "drift": 0.1}).prefixed("left"),
    hmm([0, 2, 1, 1, 0, 2], **HMM),
    linear(Y, propose=locally_optimal),
    shapeshifter(Y),
    nested(np.array(Y)),
    loopy(Y, TABLE),
]


@engines
@pytest.mark.parametrize("m", MODELS, ids=repr)
@slow_if(lambda m: m not in (MODELS[0], MODELS[-1]))
@pytest.mark.filterwarnings("ignore:particles that were resampled together")
def test_it_filters_as_with_history_and_resumes_at_every_step(m, engine, path):
    sampler, full = small(m, engine), small(m, engine, history=True).run()
    whole = sampler.copy().run()
    assert_same(whole.increments, full.increments)
    alive = whole.weights > 0
    assert_same(whole.returned[alive], full.returned[alive])
    for name in ("log_prior", "log_likelihood"):
        assert_same(whole.accumulated(name)[alive], full.accumulated(name)[alive])
    while not sampler.done:
        sampler.step()
        sampler.save(path)
        sampler = ppl.load(path, m)
    assert_identical(sampler.result(), whole)


@pytest.mark.parametrize("m", MODELS, ids=repr)
@slow_if(lambda m: m not in (MODELS[0], MODELS[-1]))
@pytest.mark.filterwarnings("ignore:particles that were resampled together")
def test_a_compiled_file_needs_no_compiler(m, path, monkeypatch):
    """As when a later release does not compile the model, or compiles it otherwise."""
    sampler = small(m, "compiled")
    whole, files = sampler.copy().run(), []
    while not sampler.done:
        sampler.step()
        sampler.save(path)
        files.append(path.read_bytes())
    monkeypatch.setattr("ppl.compiler._compiled.MOST_ELEMENTS", -1)
    for content in files:
        path.write_bytes(content)
        with pytest.warns(ppl.PerformanceWarning, match="runs on tasks"):
            resumed = ppl.load(path, m).run()
        alive = whole.weights > 0
        assert resumed.engine == "tasks"
        assert_same(resumed.increments, whole.increments)
        assert_same(resumed.returned[alive], whole.returned[alive])


@engines
def test_a_result_has_the_latest_value_under_each_name(engine):
    y = Y * 4
    result, full = (small(drifting(y), engine, history=flag).run() for flag in (False, True))
    assert np.array_equal(result["x"], full["x"][:, -1])
    assert np.array_equal(result["twice", 47], full["twice", 47])
    assert np.array_equal(result["drift"], full["drift"])
    assert result.mean("x") == pytest.approx(full.mean(("x", 47))) and ("x", 3) not in result
    with pytest.warns(ppl.DiagnosticWarning, match='collapsed: "drift"'):
        assert [line.split()[0] for line in result.summary().splitlines()[2:5]] == [
            "drift",
            "x",
            "twice",
        ]
    assert np.array_equal(pickle.loads(pickle.dumps(result))["x"], result["x"])
    with pytest.raises(TypeError, match="no paths to replicate"):
        result.replicate()


@engines
def test_the_figures_are_those_since_the_last_feed(engine):
    options = {"watch": ["x", "drift"]}
    full = small(drifting(Y), engine, history=True, **options).run()
    (sampler := small(drifting(Stream()), engine, **options)).feed(Y[:8])
    for result in (sampler.feed(Y[8:]), sampler.finish()):
        assert result.log_evidence == full.log_evidence
        assert np.array_equal(result.increments, full.increments[8:])
        for name in ("x", "drift"):
            assert np.array_equal(result.filtered(name).mean, full.filtered(name).mean[8:])


@engines
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_step_before_the_loop_is_reported_once(engine, is_reloaded, path):
    full = small(picky(Y[:2]), engine, watch=["x"]).run()
    first = (sampler := small(m := picky(Stream()), engine, watch=["x"])).feed([])
    if is_reloaded:
        sampler.save(path)
        sampler = ppl.load(path, m)
    second = sampler.feed(Y[:2])
    assert len(first.ess) == 1 and second.log_evidence == full.log_evidence
    assert np.array_equal(second.increments, full.increments[1:])
    assert np.array_equal(second.filtered("x").mean, full.filtered("x").mean[1:])


@engines
def test_the_file_names_the_variables_and_the_place(engine, path):
    (sampler := small(drifting(Y), engine)).step()
    sampler.save(path)
    with zipfile.ZipFile(path) as archive:
        particles = json.loads(archive.read("manifest.json"))["state"]["filter"]["particles"]
    ((call,),) = (group["value"]["parts"]["calls"]["parts"] for group in particles["places"])
    assert call["parts"]["yield"] == 3
    assert call["parts"]["variables"]["parts"].keys() - {"y"} == {"drift", "x"}


class Tracker:
    level = 0.0


@model
def keeping(make):
    kept = make()
    yield factor(0.0)
    yield factor(0.0)
    return kept is not None


def overlapping():
    return (whole := np.zeros(3)), whole[:2]


def cyclic():
    (items := []).append(items)
    return items


@pytest.mark.parametrize(
    ("make", "what"),
    [
        (Tracker, "type Tracker"),
        (lambda: {"inner": [Normal(0, 1)]}, "type Normal"),
        (lambda: (x for x in Y), "type generator"),
        (lambda: lambda: 1, "type function"),
        (overlapping, "shares its memory"),
        (lambda: (np.broadcast_to(own := np.zeros(1), 3), own), "shares its memory"),
    ],
)
def test_other_state_is_refused_by_name_and_nothing_is_lost(make, what, path):
    (sampler := small(keeping(make), "tasks")).step()
    with pytest.raises(SaveFileError, match=f"the variable `kept`, which holds .*{what}"):
        sampler.save(path)
    assert not path.exists() and sampler.run().returned.all()


def test_a_container_that_holds_itself_is_refused(path):
    (sampler := small(keeping(cyclic), "tasks")).step()
    with pytest.raises(SaveFileError, match="holds itself"):
        sampler.save(path)


@engines
def test_autosave_finds_that_out_at_the_first_step(engine, path):
    @model
    def noisy(y):
        noise = Normal(0.0, 1.0)
        for value in y:
            yield observe(noise, value)

    sampler = small(noisy(Y * 200), engine, particles=2)
    with pytest.raises(SaveFileError, match="the variable `noise`"):
        sampler.run(autosave=path)
    assert not sampler.done and len(sampler.run().ess) == 200 * len(Y)


@model
def halfway(y):
    total = 0.0
    for value in y:
        total += yield observe(Normal(0.0, 1.0), value)


def test_a_yield_inside_an_expression_is_refused(path):
    with pytest.raises(ppl.CompileError, match="a statement of its own"):
        small(halfway(Y), "compiled")
    (sampler := small(halfway(Y), "tasks")).step()
    with pytest.raises(SaveFileError, match=r"total.*line \d+.*a statement of its own"):
        sampler.save(path)


@model
def hoarding(y):
    """What only tasks can hold."""
    window, seen, names = collections.deque(maxlen=3), set(), {(1, 2): "a"}
    alias, offsets, items = window, [0.5 * k for k in range(2)], iter(y)
    first = next(items)
    for t, value in enumerate(items):
        window.append((yield sample(("x", t), Normal(first, 1.0))))
        seen.add((yield sample(("flag", t), Bernoulli(0.5))))
        yield record("window", list(alias))
        yield observe(Normal(sum(x + offsets[1] * first for x in alias), 3.0), value)
    return len(seen), names[1, 2]


def test_containers_aliases_and_accumulators_resume_on_tasks(path):
    code = {"accumulators": [ppl.TemperedLikelihood(0.5), "site_counts"]}
    sampler = small(m := hoarding(Y), "tasks", **code)
    whole = sampler.copy().run()
    while not sampler.done:
        sampler.step()
        sampler.save(path)
        sampler = ppl.load(path, m, **code)
    assert_identical(result := sampler.result(), whole)
    assert result.accumulated("site_counts")[0] == {"sample": 22, "observe": 11}


def test_compiled_particles_change_to_tasks_from_their_present_state(monkeypatch):
    @model
    def doubling(y):
        n, x = 1, 0.0
        for t in range(70):
            x = yield sample(("x", t), Normal(0.5 * x, 1.0))
            n *= 2
            yield observe(Normal(x, 1.0), y[t % 12])
        return n

    monkeypatch.setattr("ppl.engines._choice.TINY_JOB_STATEMENTS", 20_000)
    monkeypatch.setattr("ppl.engines._tasks.engine.LARGE_JOB_STEPS", 1)
    with pytest.warns(ppl.PerformanceWarning, match="(?s)runs on tasks.*beyond 64 bits"):
        result = small(doubling(Y), "auto", particles=300).run()
    tasks = small(doubling(Y), "tasks", particles=300).run()
    assert result.returned[0] == 2**70 and result.log_evidence == pytest.approx(tasks.log_evidence)


@engines
def test_a_nan_for_only_some_particles_is_an_error(engine):
    @model
    def spoiled():
        x = yield sample("x", Normal(0.0, 1.0))
        yield factor(0.0)
        yield observe(Normal(0.0, 1.0), math.nan if x > 0 else 0.0)

    with pytest.raises(ppl.ModelError, match="NaN for only some"):
        small(spoiled(), engine).run()


@model
def sensors(y, entries):
    x = 0.0
    for t, value in enumerate(y):
        x = yield sample(("x", t), Normal(x, 1.0))
        for entry in entries({"near": value, "far": 2 * value}):
            yield observe(Normal(x, 1.0), len(repr(entry)) / 10)


@pytest.mark.parametrize("entries", [iter, reversed, dict.items, lambda d: enumerate(d.values())])
def test_a_loop_over_a_dict_resumes(entries, path):
    sampler = small(m := sensors(Y[:3], entries), "tasks")
    whole = sampler.copy().run()
    while not sampler.done:
        sampler.step()
        sampler.save(path)
        sampler = ppl.load(path, m)
    assert_identical(sampler.result(), whole)


@model
def paired(y):
    for t, (before, value) in enumerate(itertools.pairwise(y)):
        x = yield sample(("x", t), Normal(before, 1.0))
        yield observe(Normal(x, 0.1), value)


@pytest.mark.filterwarnings("ignore::ppl.PerformanceWarning")
def test_particles_that_are_copied_by_running_them_again():
    results = [small(paired(Y), "tasks", history=history).run() for history in (True, False)]
    assert results[0].log_evidence == results[1].log_evidence


@engines
def test_a_misspelt_fix_gets_the_near_name(engine):
    @model
    def scaled(y):
        scale = yield sample("scale", Normal(0.0, 1.0))
        for value in y:
            yield observe(Normal(scale, 1.0), value)

    with pytest.raises(ppl.ModelError, match='did you mean "scale"'):
        small(scaled([0.5, 1.0]).fix({"scal": 1.0}), engine).run()
