"""What every sampler gets from the one walk through its state."""

import concurrent.futures
import pickle
import warnings
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

import ppl
from ppl import SMC, SaveFileError, Stream, factor, model, observe, sample
from ppl.distributions import Bernoulli, Normal
from ppl.numerics import Array, Ints
from ppl.running._documents import document_of, read_record
from ppl.running._state import bookmarked, copied
from ppl.storage._fields import ReadContext, Saved, Unsaved
from ppl.storage._section import Section
from tests.compiler.agreement import without_gradients
from tests.resuming import (
    COMPILED_ONLY,
    SAMPLERS,
    Y,
    assert_identical,
    engines,
    every_sampler,
    make,
    unbroken,
)
from tests.speed import slow_if


@dataclass(frozen=True)
class Inner:
    values: Annotated[Array, Saved("size")]


@dataclass
class Other:
    label: str


@dataclass
class Outer:
    size: Annotated[int, Saved(least=1, most="particles", key="count")]
    parts: Annotated[list[Inner], Saved(2)]
    either: Other | Inner | None
    slots: Annotated[Ints, Saved("size", most=lambda known: known["size"] - 1)]
    share: Annotated[float, Saved(holds=lambda share: 0 <= share <= 1)]
    rng: np.random.Generator
    cache: Annotated[list[int] | None, Unsaved.RECOMPUTED] = None


def outer(either=None):
    parts, rng = [Inner(np.zeros(3)), Inner(np.ones(3))], np.random.default_rng(0)
    return Outer(3, parts, either, np.array([2, 0, 0]), 0.5, rng, [1])


def read(document):
    return read_record(Outer, Section(document), ReadContext({"particles": 5}))


def test_a_copy_shares_nothing_that_changes_and_a_bookmark_drops_what_is_recomputed():
    twin = copied(state := outer())
    twin.parts[0].values[:] = twin.slots[:] = 7
    twin.parts.clear(), twin.cache.clear()
    assert twin.rng.random() == state.rng.random()
    assert state.parts[0].values.tolist() == [0, 0, 0] and state.slots.tolist() == [2, 0, 0]
    assert state.cache == [1] and bookmarked(state).cache is None


@pytest.mark.parametrize("either", [None, Other("a"), Inner(np.arange(3.0))], ids=repr)
def test_a_state_is_written_and_read_by_the_types_of_its_fields(either):
    document = document_of(outer(either), None)
    assert list(document) == ["count", "parts", "either", "slots", "share", "rng"]
    loaded = read(document)
    np.testing.assert_equal(document_of(loaded, None), document)
    assert type(loaded.either) is type(either) and loaded.cache is None
    assert loaded.rng.random() == outer().rng.random()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("count", 0),
        ("count", 6),
        ("parts", [{"values": np.zeros(3)}]),
        ("parts", [{"values": np.zeros(2)}] * 2),
        ("slots", np.array([3, 0, 0])),
        ("share", 1.5),
        ("share", None),
    ],
)
def test_each_declared_size_and_bound_is_checked(key, value):
    with pytest.raises(SaveFileError, match=f"`{key}`"):
        read(document_of(outer(), None) | {key: value})


def test_a_field_with_no_format_is_refused():
    @dataclass
    class Odd:
        pair: tuple[int, int]

    with pytest.raises(TypeError, match="has no format"):
        document_of(Odd((1, 2)), None)


@pytest.mark.parametrize("name", ["PMMH", "ParticleGibbs"])
def test_chains_that_are_saved_before_their_first_step_keep_their_init(name, path):
    sampler, m = make(name, "compiled", init={"drift": 0.125}, warmup=0)
    sampler.save(path)
    assert ppl.load(path, m).result()["drift"].tolist() == [0.125] * 2
    assert_identical(ppl.load(path, m).run(), sampler.run())


@engines
@every_sampler
@slow_if(lambda name, engine: engine == "tasks" and name not in ("SMC", "SMC2"))
def test_a_sampler_pickles(name, engine):
    (sampler := make(name, engine)[0]).step()
    if name == "SMC-no-history":
        with pytest.raises(TypeError, match="pickle"):
            pickle.dumps(sampler)
    else:
        assert_identical(pickle.loads(pickle.dumps(sampler)).run(), unbroken(name, engine))


@model
def outgrowing(y):
    """Its integer passes 64 bits in the seventh step."""
    drift, big = (yield sample("drift", Normal(0.0, 0.5))), 1
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(drift, 0.5))
        big *= 1000 + int(x > 0)
        yield observe(Normal(x + big % 2, 2.0), y[t])


@pytest.mark.parametrize(
    "name", [name for name in SAMPLERS if name not in ("SMC2-static", *COMPILED_ONLY)]
)
@slow_if(lambda name: name not in ("SMC", "SMC2", "IslandSMC"))
@without_gradients
def test_the_fallback_gives_what_tasks_give_and_warns_once(name, monkeypatch):
    monkeypatch.setattr("ppl.engines._choice.TINY_JOB_STATEMENTS", 1)
    monkeypatch.setattr("ppl.engines._tasks.engine.LARGE_JOB_STEPS", 1)
    kind, _, options = SAMPLERS[name]
    m, options = outgrowing(Y[:9]), options | {"seed": 0}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        expected, sampler = kind(m, engine="tasks", **options).run(), kind(m, **options)
        sampler.result(), sampler.result()
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            twin = sampler.copy().run(executor=pool if sampler._step_on else None)
        result = sampler.run()
    assert sum("runs on tasks" in str(warning.message) for warning in caught) == 1
    assert result.engine == "tasks"
    assert_identical(result, twin)
    np.testing.assert_allclose(result.weights, expected.weights, rtol=1e-9)
    np.testing.assert_allclose(result["x"], expected["x"], rtol=1e-9)


@model
def irregular(items):
    mu = yield sample("mu", Normal(0.0, 1.0))
    for t, y in enumerate(items):
        yield sample(f"a{t}", Normal(0.0, 1.0))
        if (yield sample(f"b{t}", Bernoulli(0.5))):
            yield factor(0.0)
        yield observe(Normal(mu, 1.0), y)


def test_names_come_in_the_order_of_a_run():
    @model
    def late_start(y):
        for t in range(len(y)):
            if t > 0:
                yield sample(("noise", t), Normal(0.0, 1.0))
            yield sample(f"a{t}", Normal(0.0, 1.0))
            yield sample(f"b{t}", Normal(0.0, 1.0))
            yield observe(Normal(0.0, 1.0), y[t])

    tasks, compiled = (
        list(ppl.SIS(late_start(Y[:3]), particles=3, engine=engine).run().to_dataframe())
        for engine in ("tasks", "compiled")
    )
    assert compiled == tasks


@pytest.mark.filterwarnings("ignore:particles that were resampled together")
def test_particles_that_are_out_of_step_move_on_to_items_of_a_new_type():
    ints, floats = [1, 0, 1, 2], [0.5, -0.5]
    online = SMC(irregular(Stream()), particles=15, seed=1, watch=["mu"])
    online.feed(ints), online.feed(floats)
    whole = SMC(irregular(ints + floats), particles=15, seed=1, engine="tasks").run()
    assert online.finish().log_evidence == pytest.approx(whole.log_evidence, rel=1e-9)
