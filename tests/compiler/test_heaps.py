"""A model with a heap, or with calls into Python, under every sampler and in a save file."""

import concurrent.futures
import itertools
import math
import multiprocessing
import pickle
import sys

import numpy as np
import pytest
from scipy import optimize, stats

import ppl
from ppl import SMC, factor, model, observe, record, sample
from ppl.compiler import _arena as arena
from ppl.distributions import Bernoulli, Categorical, DiscreteUniform, Normal
from ppl.engines import EngineRecipe
from tests.compiler.agreement import assert_agree, assert_same, without_gradients
from tests.compiler.plain_python import MODELS
from tests.speed import slow, slow_if
from tests.statistics import agrees, evidence_agrees, mean_agrees, replicates

pytestmark = pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
Y = [2.4, 0.6, 2.0]


def undone(x):
    return optimize.brentq(lambda z: math.sinh(z) - math.sinh(x), -30, 30, xtol=1e-13)


@model
def clusters(y, through=float):
    """A Dirichlet-process mixture about an unknown centre."""
    centre, groups = (yield sample("centre", Normal(0.0, 0.5))), []
    for t, seen in enumerate(y):
        z = yield sample(("z", t), Categorical([n / (t + 1) for n in [*map(len, groups), 1]]))
        if z == len(groups):
            groups.append([(yield sample(("offset", z), Normal(0.0, 1.0)))])
        else:
            groups[z].append(groups[z][0])
        yield observe(Normal(through(centre + groups[z][-1]), 0.8), seen)
    yield record("count", len(groups))


def exact_clusters(y):
    """The log evidence, and the means of the centre and the count, by going through partitions."""
    terms = []
    for z in itertools.product(*(range(t + 1) for t in range(len(y)))):
        sizes = [z[:t].count(own) or (own == len(set(z[:t]))) for t, own in enumerate(z)]
        cov = 0.25 + np.equal.outer(z, z) + 0.64 * np.eye(len(y))
        weight = (
            math.prod(sizes) / math.factorial(len(y)) * stats.multivariate_normal.pdf(y, cov=cov)
        )
        terms.append(weight * np.array([1, 0.25 * np.linalg.solve(cov, y).sum(), len(set(z))]))
    evidence, centre, count = np.sum(terms, axis=0)
    return math.log(evidence), centre / evidence, count / evidence


CHAIN = {"params": ["centre"], "warmup": 20, "draws": 150}
OPTIONS = {
    ppl.SIS: {"particles": 500},
    ppl.SMC: {"particles": 500},
    ppl.IslandSMC: {"particles": 120, "islands": 4},
    ppl.TemperedSMC: {"particles": 300},
    ppl.SMC2: {"particles": 150, "params": ["centre"], "inner_particles": 4},
    ppl.PMMH: CHAIN | {"particles": 20},
    ppl.ParticleGibbs: CHAIN | {"particles": 8},
    ppl.BackwardSmoother: {"particles": 300, "paths": 100},
}


@pytest.mark.parametrize("sampler", OPTIONS)
@slow_if(lambda sampler: sampler is not ppl.SMC)
def test_each_sampler_gives_the_exact_answer(sampler):
    log_evidence, centre, count = exact_clusters(Y)
    results = replicates(sampler, clusters(Y), 16, engine="compiled", **OPTIONS[sampler])
    assert mean_agrees(results, "centre", centre) and mean_agrees(results, "count", count)
    assert not mean_agrees(results, "centre", 0.0)  # That of the prior.
    if sampler not in (ppl.PMMH, ppl.ParticleGibbs):
        assert evidence_agrees(results, log_evidence)


@pytest.mark.parametrize("sampler", OPTIONS)
@slow_if(lambda sampler: sampler is not ppl.SMC)
@without_gradients
def test_a_call_into_python_and_a_save_file_change_nothing(sampler, tmp_path):
    options = OPTIONS[sampler] | {"seed": 0, "engine": "compiled"}
    options |= {key: 12 for key in ("particles", "draws", "paths") if key in options}
    whole, stopped = sampler(clusters(Y), **options).run(), sampler(clusters(Y, undone), **options)
    stopped.step()
    stopped.save(tmp_path / "run.ppl")
    resumed = ppl.load(tmp_path / "run.ppl", clusters(Y, undone)).run()
    assert resumed.engine == "compiled"
    for name in ("centre", "z", "offset", "count"):
        assert_same(whole[name], pickle.loads(pickle.dumps(resumed))[name])


@pytest.mark.parametrize("name", ["objects", "library_calls", "a_rare_kind_of_result"])
@slow_if(lambda name: name != "objects")
def test_threads_change_nothing(name, monkeypatch, eager_teams):
    many, one = (
        SMC(MODELS[name](), particles=800, seed=0, engine="compiled", threads=n).run()
        for n in (3, 1)
    )
    assert_same(many.weights, one.weights)


@slow
def test_workers_change_nothing():
    sampler = ppl.IslandSMC(clusters(Y, undone), particles=50, islands=2, seed=0, engine="compiled")
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_same(sampler.copy().run(executor=pool)["count"], sampler.run()["count"])


@slow
def test_a_stream_changes_nothing():
    sampler = SMC(clusters(ppl.Stream()), particles=50, seed=0, engine="compiled")
    for seen in Y:
        sampler.feed([seen])
    sampler.finish()
    assert_same(sampler.result()["z"], SMC(clusters(Y), particles=50, seed=0).run()["z"])


def expression():
    kind = yield sample(None, Categorical([0.3, 0.3, 0.2, 0.2]))
    if kind > 1:
        return kind == 2, (yield from expression()), (yield from expression())
    return (yield sample(None, DiscreteUniform(1, 3))) if kind else None


def evaluate(tree, x):
    if not isinstance(tree, tuple):
        return x if tree is None else float(tree)
    left, right = evaluate(tree[1], x), evaluate(tree[2], x)
    return left + right if tree[0] else left * right


@slow
def test_program_induction():
    @model
    def induction(ys):
        tree = yield from expression()
        for x, y in enumerate(ys):
            yield observe(Normal(evaluate(tree, float(x)), 0.5), y)
        return evaluate(tree, 4.0) == 17

    results = replicates(SMC, induction([1.1, 1.8, 5.2, 9.9]), 12, 200_000, engine="compiled")
    assert agrees([r.weights @ r.returned for r in results], 0.9848, ceiling=0.02)


@slow
def test_garbage_is_collected_within_a_step():
    @model
    def wasteful():
        kept = [[(yield sample("x", Normal(0.0, 1.0)))]]
        for turn in range(arena.LIMIT // 100):
            kept = [[kept[0][0] + 1], *([turn] for _ in range(turn % 20))]
        return kept[0][0]

    result = SMC(wasteful(), particles=2, seed=0, engine="compiled").run()
    assert result.returned == pytest.approx(result["x"] + arena.LIMIT // 100)


def walk_down(depth):
    if depth and (yield sample(None, Bernoulli(1.0))):
        return 1 + (yield from walk_down(depth - 1))
    return 0


@model
def deep(depth):
    yield factor(0.0)
    return (yield from walk_down(depth))


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
def test_too_deep_a_recursion_is_an_error_on_its_line(engine):
    assert SMC(deep(100), particles=2, engine=engine).run().returned.tolist() == [100, 100]
    with pytest.raises(RecursionError) as caught:
        SMC(deep(-1), particles=2, engine=engine).run()
    line = walk_down.__code__.co_firstlineno
    message = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
    assert any(f"test_heaps.py line {line + n}" in message for n in (1, 2))


@slow
def test_the_limit_on_recursion_is_pythons():
    limit = sys.getrecursionlimit()
    assert not ppl.explain(deep(2 * limit)).compiles
    sys.setrecursionlimit(3 * limit)
    try:
        assert SMC(deep(2 * limit), particles=1, engine="compiled").run().returned[0] == 2 * limit
    finally:
        sys.setrecursionlimit(limit)


@slow
def test_too_large_a_heap_is_an_error_on_its_line():
    @model
    def hoarding():
        items = [(yield sample("x", Normal(0.0, 1.0)))]
        while items:
            items.append(items[-1])

    line = hoarding.__wrapped__.__code__.co_firstlineno + 4
    with pytest.raises(MemoryError, match=rf"128 MB(.|\n)*test_heaps.py line {line}"):
        SMC(hoarding(), particles=2, engine="compiled").run()


@slow
def test_a_heap_with_no_history_is_left_to_tasks():
    with pytest.raises(ppl.CompileError, match="history=False"):
        SMC(clusters(Y), history=False, engine="compiled")
    assert_agree(clusters(Y))


@pytest.mark.parametrize("order", [list, sorted])
@slow
def test_a_worker_must_not_reorder_a_set_of_strings(order):
    @model
    def towns(names):
        for _ in order(set(names)):
            yield sample(None, Normal(0.0, 1.0))

    recipe = EngineRecipe(SMC(towns(["Ely", "Rye"]), engine="compiled")._intact().engine)
    assert (recipe._hash is None) == (order is sorted) and recipe.engine().name == "compiled"
    recipe._hash = hash("ppl") + 1
    with pytest.raises(ppl.PPLError, match="Use `sorted`"):
        recipe.engine()
