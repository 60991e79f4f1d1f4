"""Feeding a stream gives the result of the batch run, however the items are shared among feeds."""

import collections
import gc
import itertools
import math
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import SMC, DiagnosticWarning, ModelError, PPLError, Stream, model, observe, sample
from ppl.distributions import Bernoulli, Normal, Poisson
from ppl.ising import Autologistic, Graph
from tests.resuming import Y, assert_identical, drifting, engines, forgetting, make, unbroken
from tests.speed import slow, slow_if

histories = pytest.mark.parametrize("history", [True, False])
ONLINE = ["SIS", "SMC", "SMC-residual", "SMC2", "SMC2-static"]


def fed(function, feeds, path=None, **options):
    """With a `path`, it is saved and loaded after each feed."""
    options = {"particles": 30, "seed": 1} | options
    sampler, ess = SMC(function(Stream()), **options), []
    for items in feeds:
        result = sampler.feed(items)
        ess = [*ess, *result.ess] if options.get("history") is False else list(result.ess)
        if path:
            sampler.save(path)
            sampler = ppl.load(path, function(Stream()))
    result = sampler.finish()
    batch = SMC(function([item for items in feeds for item in items]), **options).run()
    assert sampler.done and result.log_evidence == batch.log_evidence
    assert ess == list(batch.ess[: len(ess)]) and result.engine == batch.engine
    np.testing.assert_equal(result.returned, batch.returned)
    for name in batch._paths.names():
        np.testing.assert_equal(result[name], batch[name])
    return result


@engines
@pytest.mark.parametrize("name", ONLINE)
def test_a_stream_gives_the_batch_result_across_saves(name, engine, path):
    sampler, m = make(name, engine, Stream())
    for items in (Y[:1], [], Y[1:6], iter(Y[6:7]), np.array(Y[7:])):
        sampler.save(path)
        result = (sampler := ppl.load(path, m)).feed(items)
        assert len(result.ess) == sampler.items_fed and not sampler.done
    assert_identical(sampler.finish(), unbroken(name, engine))
    sampler.save(path)
    assert_identical(ppl.load(path, m).finish(), sampler.result())


@engines
@pytest.mark.parametrize("name", ONLINE)
def test_a_feed_gives_the_result_of_the_steps_so_far_for_good(name, engine):
    sampler, batch = make(name, engine, Stream())[0], make(name, engine)[0]
    early = sampler.feed(Y[:5])
    sampler.feed(Y[5:])
    for _ in range(5):
        batch.step()
    assert_identical(early, batch.result())


@engines
@histories
def test_samplers_and_copies_have_items_of_their_own(engine, history):
    options = {"particles": 30, "seed": 1, "engine": engine, "history": history}
    first, second = (SMC(m, **options) for m in [forgetting(Stream())] * 2)
    first.feed(Y[:4])
    twin = first.copy()
    first.feed([1.0, 2.0]), twin.feed([-1.0, -2.0]), second.feed([5.0])
    outcomes = first.finish(), twin.finish(), second.finish()
    for outcome, y in zip(outcomes, ([*Y[:4], 1.0, 2.0], [*Y[:4], -1.0, -2.0], [5.0]), strict=True):
        batch = SMC(forgetting(y), **options).run()
        assert outcome.log_evidence == batch.log_evidence
        assert np.array_equal(outcome["x"], batch["x"])


FIELD = Autologistic(Graph.grid(4, 4), covariates=1)


@model
def frames(items):
    level, before = 0.0, None
    for t, (frame, covariates) in enumerate(items):
        level = yield sample(("level", t), Normal(level, 0.3))
        echo = 0.0 if before is None else 0.1 * before.sum()
        yield observe(FIELD(np.array([level, 0.5, 0.1]), covariates, offset=echo), frame)
        before = frame


@engines
@histories
@slow_if(lambda engine, history: engine == "compiled" and history)
def test_items_may_be_frames_with_covariates(engine, history, path):
    rng = np.random.default_rng(0)
    items = [(rng.random(16) < 0.4, rng.normal(size=1)) for _ in range(9)]
    fed(frames, [items[:1], items[1:2], items[2:6], items[6:]], engine=engine, history=history)
    fed(frames, [items[:2], items[2:]], path, engine=engine, history=history)


@model
def counts(items):
    level = 0.0
    for t, count in zip(itertools.count(), items):
        level = yield sample(("level", t), Normal(level, 0.3))
        yield observe(Poisson(math.exp(level)), count)


@engines
@histories
@slow_if(lambda engine, history: engine == "compiled" and not history)
def test_later_items_may_be_of_other_types(engine, history, path):
    for saves in (None, path):
        with pytest.warns(DiagnosticWarning, match="2 observed values are missing"):
            feeds = [[1, 2], [math.nan, 3.0], [None], [np.int32(2), True]]
            fed(counts, feeds, saves, engine=engine, history=history)


@model
def picky(items):
    """It has a step before the loop, passes over some items, takes two steps for others, stops."""
    x = yield sample("x", Normal(0.0, 1.0))
    yield observe(Normal(x, 1.0), 0.1)
    for value in items:
        if value > 0.9:
            continue
        if value < -0.99:
            break
        yield observe(Normal(x, 2.0), value)
        if value < 0:
            yield observe(Normal(x, 3.0), value)
    return x


@model
def wayward(items):
    """Particles read the stream at their own pace."""
    total = 0.0
    for t, value in enumerate(items):
        if (yield sample(("seen", t), Bernoulli(0.7))):
            total += value
            yield observe(Normal(total, 3.0), value)
    return total


@engines
@histories
@pytest.mark.parametrize("function", [picky, wayward])
@slow_if(lambda function, history: history == (function is picky))
@pytest.mark.filterwarnings("ignore:particles that were resampled together")
def test_steps_need_not_match_items(function, engine, history, path):
    feeds = [[], *([value] for value in Y), [0.5]]
    fed(function, feeds, engine=engine, history=history)
    fed(function, feeds, path, engine=engine, history=history)


@model
def rows(items):
    x = yield sample("x", Normal(0.0, 1.0))
    for row in items:
        yield observe(Normal(x * row.dose, 1.0), row.response)


@engines
def test_the_rows_of_tables_are_items(engine, path):
    table = pd.DataFrame({"dose": [1, 2, 3, 4], "response": [0.5, 0.9, 1.7, 2.0]})
    table["day"] = pd.date_range("2020-03-28", periods=4, tz="Europe/Paris")
    items = list(table.itertuples(index=False))
    fed(rows, [items[:2], items[2:]], path, engine=engine)
    with pytest.raises(TypeError, match="itertuples"):
        SMC(rows(Stream())).feed(table)


@engines
def test_a_source_may_reuse_its_array(engine):
    def source(buffer):
        for value in Y:
            buffer[:] = value
            yield buffer

    options = {"particles": 20, "seed": 1, "engine": engine}
    result = SMC(forgetting(Stream()), **options).feed(source(np.zeros(2)))
    batch = SMC(forgetting([np.full(2, value) for value in Y]), **options).run()
    assert result.log_evidence == batch.log_evidence


def test_items_that_do_not_compile_go_to_tasks_or_are_refused():
    ragged = [np.zeros(2), np.zeros(2), np.zeros(3)]
    sampler = SMC(forgetting(Stream()), particles=20, seed=1)
    assert sampler.feed(ragged[:2]).engine == "compiled"
    result = sampler.feed(ragged[2:])
    batch = SMC(forgetting(ragged), particles=20, seed=1, engine="tasks").run()
    assert result.engine == "tasks" and result.log_evidence == pytest.approx(batch.log_evidence)
    (sampler := SMC(forgetting(Stream()), engine="compiled")).feed(ragged[:2])
    with pytest.raises(ppl.CompileError, match="arrays of one shape"):
        sampler.feed(ragged[2:])
    assert len(sampler.feed(ragged[:1]).ess) == 3


@model
def multiplying(items):
    x, product = 0.0, 1
    for t, count in enumerate(items):
        x = yield sample(("x", t), Normal(x, 1.0))
        product *= count
        yield observe(Normal(x, 1.0), math.log(product))


@histories
def test_items_of_a_new_type_are_taken_after_a_copy_has_changed_to_tasks(history):
    options = {"particles": 20, "seed": 1, "history": history}
    (sampler := SMC(multiplying(Stream()), **options)).feed([2, 3])
    with pytest.warns(ppl.PerformanceWarning, match="beyond 64 bits"):
        assert sampler.copy().feed([2**40, 2**40]).engine == "tasks"
    batch = SMC(multiplying([2, 3, 2.5]), **options).run()
    assert sampler.feed([2.5]).log_evidence == pytest.approx(batch.log_evidence)


@model
def rooted(items):
    x = 0.0
    for t, value in enumerate(items):
        x = yield sample(("x", t), Normal(x, 1.0))
        yield observe(Normal(x, 1.0), math.sqrt(value))


def failing(items):
    yield from items
    raise ConnectionError


@engines
@histories
def test_the_items_of_a_source_that_fails_are_kept(engine, history):
    options = {"particles": 20, "seed": 1, "engine": engine, "history": history}
    sampler = SMC(rooted(Stream()), **options)
    with pytest.raises(ConnectionError, match="keeps the 2 items"):
        sampler.feed(failing([1.0, 2.0]))
    assert len(sampler.result().ess) == sampler.items_fed == 2
    sampler.feed([3.0])
    batch = SMC(rooted([1.0, 2.0, 3.0]), **options).run()
    assert sampler.finish().log_evidence == batch.log_evidence


def test_a_forecast_from_a_copy_leaves_nothing_behind():
    (sampler := SMC(rooted(Stream()), particles=5, engine="tasks")).feed([1.0])
    buffer = sampler._fed.buffer
    sampler.copy().feed([2.0])
    sampler.feed([3.0])
    assert sampler._fed.buffer is buffer and buffer.items == [1.0, 3.0]


@engines
@histories
def test_a_feed_that_raises_changes_nothing(engine, history):
    options = {"particles": 20, "seed": 1, "engine": engine, "history": history}
    sampler = SMC(rooted(Stream()), **options)
    for good in ([1.0, 2.0], [3.0]):
        with pytest.raises(ValueError, match=r"math domain|nonnegative input") as caught:
            sampler.feed([0.5, 0.7, -1.0, 0.2])
        assert any(entry.name == "rooted" for entry in caught.traceback)
        with pytest.raises(ppl.DegeneracyError, match=r"test_streams\.py line"):
            sampler.feed([math.inf])
        sampler.feed(good)
    batch = SMC(rooted([1.0, 2.0, 3.0]), **options).run()
    assert sampler.items_fed == 3 and sampler.finish().log_evidence == batch.log_evidence


@engines
def test_ctrl_c_in_a_feed_keeps_the_items_that_were_taken(engine):
    def interrupted():
        yield from Y[:5]
        raise KeyboardInterrupt

    sampler = make("SMC", engine, Stream())[0]
    with pytest.raises(KeyboardInterrupt):
        sampler.feed(interrupted())
    assert sampler.items_fed == len(sampler.run().ess) == 5
    sampler.feed(Y[5:])
    assert_identical(sampler.finish(), unbroken("SMC", engine))


@model
def measuring(items):
    for t in range(len(items)):
        yield observe(Normal(0, 1), items[t])


@engines
def test_misuse_is_explained(engine):
    sampler = SMC(drifting(Stream()), particles=10, engine=engine)
    for items in (0.5, "abc", {"y": 1.0}, np.array(1.0)):
        with pytest.raises(TypeError, match=r"iterable of items; for one, write feed\(\["):
            sampler.feed(items)
    sampler.feed([0.5])
    with pytest.raises(PPLError, match="waits for its stream"):
        sampler.step()
    sampler.finish()
    with pytest.raises(PPLError, match="has been finished"):
        sampler.feed([0.5])
    with pytest.raises(TypeError, match=r"drifting\(Stream\(\)\)"):
        SMC(drifting(Y)).feed([0.5])
    with pytest.raises(TypeError, match="no length and no indices"):
        SMC(measuring(Stream()), engine=engine).feed([0.5])
    with pytest.raises(TypeError, match="only SIS, SMC and SMC2"):
        ppl.TemperedSMC(drifting(Stream()))
    with pytest.raises(ModelError, match="a list or an array"):
        drifting(Stream()).evaluate()
    with pytest.raises(ValueError, match="one Stream"):
        SMC(drifting((Stream(), Stream())))


@engines
def test_a_stream_with_no_items_runs_the_rest_of_the_model(engine):
    sampler = SMC(drifting(Stream()), particles=10, seed=1, engine=engine)
    assert sampler.result().log_evidence == 0 and sampler.finish()["drift"].shape == (10,)


def lines_run(action):
    """A measure of work that does not depend on the machine."""
    counts = collections.Counter()

    def count(frame, event, argument):
        counts[event] += 1
        return count

    sys.settrace(count)
    try:
        action()
    finally:
        sys.settrace(None)
    return counts["line"]


@engines
@histories
@pytest.mark.parametrize("kind", [ppl.SIS, SMC])
@slow_if(lambda kind, engine: kind is ppl.SIS or engine == "tasks")
def test_the_cost_of_a_feed_does_not_grow(kind, engine, history):
    options = {"watch": ["x"], "ess_threshold": 1} if kind is SMC else {}
    sampler = kind(forgetting(Stream()), particles=4, engine=engine, history=history, **options)
    costs = []
    for length in (20, 2000):
        sampler.feed([0.1] * length)
        lines, peaks = [], []
        for _ in range(5):
            tracemalloc.start()
            lines.append(lines_run(lambda: sampler.feed([0.1])))
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        costs.append((min(lines), min(peaks)))
    assert costs[1][0] < 1.3 * costs[0][0] and costs[1][1] < costs[0][1] + 8000


@pytest.mark.parametrize(("engine", "length"), [("compiled", 20_000), ("tasks", 200)])
@slow
def test_memory_and_the_file_stay_flat_with_no_history(engine, length, path):
    sampler = SMC(drifting(Stream()), particles=8, seed=1, engine=engine, history=False)
    sampler.feed([0.0])
    memory, sizes = [], []
    tracemalloc.start()
    for turn in range(10):
        sampler.feed(np.sin(np.arange(length)))
        sampler.feed([0.0])
        sampler.save(path)
        sizes.append(path.stat().st_size)
        if turn in (1, 9):
            gc.collect()
            memory.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sampler.items_fed > 10 * length
    assert memory[1] - memory[0] < 50_000 and max(sizes) < sizes[0] + 1000
