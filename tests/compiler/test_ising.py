import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ppl import SMC, SaveFileError, TemperedSMC, factor, load, model, observe, record, sample
from ppl.distributions import Normal
from ppl.ising import Autologistic, ConditionalIsing, Graph
from tests.compiler.agreement import assert_agree_natively
from tests.ising.plain import KINDS, Case, ChangingCase
from tests.speed import slow, slow_if

GRAPH = Graph.grid(4, 5)
FRAMES = np.random.default_rng(0).random((4, 4, 5)) < 0.4


@pytest.mark.parametrize("dtype", [bool, float])
@slow_if(lambda dtype: dtype is float)
def test_autologistic(dtype):
    @model
    def outbreak(field, frames, at_risk):
        coupling, bias = (yield sample("coupling", Normal(0.0, 0.5))), -1.0
        for t in range(len(frames)):
            bias = yield sample(("bias", t), Normal(bias, 0.7))
            yield observe(field((bias, coupling), where=at_risk[t]), frames[t])
            yield observe(field((coupling, bias), where=~frames[t - 1].astype(bool)), frames[t])
        yield factor(0.1 * field.log_pl([bias, 30 * coupling], frames))

    assert_agree_natively(outbreak(Autologistic(GRAPH), FRAMES.astype(dtype), ~FRAMES[::-1]))


@slow
def test_conditional_ising():
    @model
    def detector(field, frames, x):
        theta = yield sample("theta", Normal(np.zeros(field.size), 0.2))
        for t, frame in enumerate(frames):
            yield observe(field(theta, x[t], where=frames[0]), frame)
        yield observe(field(theta, x), frames)

    assert_agree_natively(
        detector(ConditionalIsing(GRAPH, 2), FRAMES, np.arange(8.0).reshape(4, 2) / 8)
    )


@pytest.mark.parametrize("kind", KINDS)
@slow_if(lambda kind: kind != "tied")
def test_features_covariates_and_offsets(kind):
    @model
    def survey(field, y, x, where, offsets, batch):
        theta = yield sample("theta", Normal(np.zeros(field.size), 0.1))
        for t in range(len(y)):
            drift = yield sample(("drift", t), Normal(0.0, 0.2))
            yield observe(field(theta, x[t] + drift, where=where[t], offset=drift), y[t])
        yield observe(field(theta, x, where=where, offset=drift * offsets), y)
        yield factor(field.log_pl(theta, batch, x[0], offset=offsets.reshape(4, 5)))

    case = Case(kind, GRAPH, 3)
    assert_agree_natively(
        survey(case.field, case.y, case.x, case.where, case.offset, sparse.csr_array(case.y))
    )


@pytest.mark.parametrize("kind", KINDS[:2])
@slow
def test_one_covariate_as_a_number_or_a_vector(kind):
    @model
    def survey(field, theta, y, x):
        drift = yield sample("drift", Normal(0.0, 0.2))
        yield observe(field(theta, x[0], offset=drift), y)
        yield observe(field(theta, x, offset=drift), y)

    case = Case(kind, GRAPH, 9, covariates=1)
    field = case.field.adjusted(case.y, case.x) if kind == "tied" else case.field
    assert_agree_natively(survey(field, case.theta, case.y, case.x[:, 0]))


def test_a_particle_scores_only_distinct_rows():
    y = np.random.default_rng(0).random((3, 100, 100)) < 0.5
    field = Autologistic(Graph.grid(100, 100), np.arange(10_000) % 2)
    assert len(field._distinct_rows(y, None, False, False)) == 1 + 2 * 5


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
@pytest.mark.parametrize("use", ["observe", "factor", "neither"])
def test_a_pseudo_evidence_is_labelled(use, engine):
    @model
    def survey(field, y, observes, factors):
        bias = yield sample("bias", Normal(0.0, 1.0))
        yield observe(Normal(bias, 1.0), 0.0)
        if observes:
            yield observe(field((bias, 0.1)), y)
        if factors:
            yield factor(0.5 * field.log_pl((bias, 0.1), y))

    m = survey(Autologistic(GRAPH), np.eye(4, 5), use == "observe", use == "factor")
    result = pickle.loads(pickle.dumps(SMC(m, particles=9, seed=0, engine=engine).run()))
    labels = ["log pseudo-evidence" in text for text in (repr(result), result.summary())]
    assert [result.is_pseudo_evidence, *labels] == [use != "neither"] * 3


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
@pytest.mark.parametrize("field", [Autologistic(GRAPH), ConditionalIsing(GRAPH, 0)], ids=repr)
@slow_if(lambda engine: engine == "compiled")
def test_a_summary_points_to_adjusted(field, engine, tmp_path):
    @model
    def survey(field, y):
        drift = yield sample("drift", Normal(0.0, 0.1))
        yield observe(field(np.zeros(field.size), offset=drift), y)

    m = survey(field, FRAMES[0])
    result = (sampler := SMC(m, particles=500, seed=0, engine=engine)).run()
    sampler.save(tmp_path / "run.ppl")
    for summary in (result.summary(), load(tmp_path / "run.ppl", m).result().summary()):
        assert "too narrow" in summary and "adjusted" in summary


@slow
def test_pack_and_unpack():
    @model
    def detector(field, frame, x):
        level = yield sample("level", Normal(0.0, 1.0))
        curve = yield sample("curve", Normal(np.zeros((20, 2, 2)), 0.1))
        theta = field.pack(level, curve[:, 0], curve, coupling_bias=1, coupling_linear=0.1 * level)
        yield observe(field(theta + field.pack(0, 0.1, 0, 0, 0), x), frame)
        for k, part in enumerate(field.unpack(theta)):
            yield record(f"part{k}", part)
        return theta

    assert_agree_natively(detector(ConditionalIsing(GRAPH, 2), FRAMES[0], np.array([0.3, -1.0])))


@pytest.mark.parametrize("covariates", [0, 1])
@slow_if(lambda covariates: covariates == 0)
def test_pack_in_a_loop_with_a_heap(covariates):
    @model
    def drifting(field, frames, x):
        levels = []
        for t, frame in enumerate(frames):
            levels.append((yield sample(("level", t), Normal(np.zeros(20), 0.3))))
            theta = field.pack(np.mean(levels, axis=0), levels[0][0], 0, 0.1 * t, 0)
            yield observe(field(theta, x[t]), frame)

    x = np.linspace(-1, 1, 4)[:, None][:, :covariates]
    assert_agree_natively(drifting(ConditionalIsing(GRAPH, covariates), FRAMES, x))


@pytest.mark.parametrize("covariates", [0, 2])
@pytest.mark.parametrize("kind", KINDS)
@slow
def test_features_and_offsets_for_each_frame_with_gaps(kind, covariates):
    @model
    def survey(field, y, x, where, offsets):
        theta = yield sample("theta", Normal(np.zeros(field.size), 0.05))
        memory = yield sample("memory", Normal(0.0, 0.1))
        yield observe(field(theta, x, where=where), y)
        yield observe(field(theta, x[0], where=where, offset=memory), y)
        yield observe(field(theta, x[0], where=where, offset=memory * offsets), y)
        yield observe(field(theta, x, where=where, offset=offsets.reshape(3, 4, 5) + memory), y)
        yield factor(field.log_pl(theta, y, x[0], where=where, offset=memory * y[0]))
        yield factor(field.log_pl(theta, y, x[0], where=where, offset=memory * y[:1]))

    case = ChangingCase(kind, GRAPH, 3, covariates, gaps=True)
    assert_agree_natively(survey(case.field, case.y, case.x, case.where, case.offset))


@model
def with_offset(field, y, where, offset):
    theta = yield sample("theta", Normal(np.zeros(field.size), 0.1))
    yield observe(field(theta, where=where, offset=offset), y)


OFFSET_FORMS = {
    "sparse": sparse.csr_array,
    "sparse grids": lambda a: [sparse.csr_array(frame) for frame in a.reshape(-1, 4, 5)],
    "table": pd.DataFrame,
    "masked": np.ma.masked_invalid,
    "lists": lambda a: np.ma.masked_invalid(a).tolist(),
    "bool": lambda a: a > 0,
}


@pytest.mark.parametrize("form", OFFSET_FORMS)
@pytest.mark.parametrize("kind", KINDS[:2])
@slow
def test_each_form_of_offset(kind, form):
    case = ChangingCase(kind, GRAPH, 3, 0, gaps=True)
    offset = OFFSET_FORMS[form](case.offset)
    assert_agree_natively(with_offset(case.field, case.y, case.where, offset))


@pytest.mark.parametrize("kind", KINDS[:2])
@slow
def test_offsets_that_are_more_than_a_particle_may_hold(kind):
    case = ChangingCase(kind, Graph.grid(20, 20), 300, 0)
    assert_agree_natively(with_offset(case.field, case.y, case.where, case.offset), particles=3)


@pytest.mark.parametrize("kind", KINDS[:2])
@slow
def test_offsets_that_the_run_picks_or_makes(kind):
    @model
    def survey(field, y, table):
        theta = yield sample("theta", Normal(np.zeros(field.size), 0.1))
        for t in range(1, len(y)):
            memory = yield sample(("memory", t), Normal(0.0, 0.3))
            yield observe(field(theta, offset=y[t - 1]), y[t])
            yield observe(field(theta, offset=memory * y[t - 1]), y[t])
            yield observe(field(theta, offset=memory * table["a"]), y[t])
        yield observe(field(theta, offset=theta[0] * y[:-1]), y[1:])

    table = pd.DataFrame({"a": np.arange(20) / 20})
    assert_agree_natively(survey(Case(kind, GRAPH, 1, 0).field, FRAMES, table))


@pytest.mark.parametrize(
    ("frames", "is_masked", "offsets", "message"),
    [
        (3, False, 3, "is NaN or masked at node"),
        (3, True, 2, "offset is a batch of 2 frames"),
        (2, True, 3, "used for 2"),
    ],
)
@pytest.mark.parametrize("kind", KINDS[:2])
@slow
def test_compiled_code_finds_what_python_refuses(kind, frames, is_masked, offsets, message):
    case = ChangingCase(kind, GRAPH, 3, 0, gaps=True)
    where = case.where[:frames] if is_masked else None
    m = with_offset(case.field, case.y[:frames], where, case.offset[:offsets])
    with pytest.raises(ValueError, match=message):
        SMC(m, particles=4, seed=0, engine="compiled").run()


@slow
def test_an_adjusted_conditional_ising_is_sampled_and_saved(tmp_path):
    @model
    def detector(field, basis, base, y, x):
        w = yield sample("w", Normal(np.zeros(2), 3.0))
        yield observe(field(base + basis @ w, x), y)

    field, x = ConditionalIsing(GRAPH, 1), np.linspace(-1, 1, 60)
    basis = np.c_[field.pack(1, 0, 0, 0, 0), field.pack(0, 0, 0, 1, 0)]
    base = field.pack(0, 0.5, 0, 0, 0)
    y = field.simulate(base + basis @ [-2.0, 0.9], x, seed=0)
    adjusted = field.adjusted(y, x, basis=basis, base=base)
    assert_agree_natively(m := detector(adjusted, basis, base, y, x))
    result = (sampler := TemperedSMC(m, particles=2000, seed=0)).run()

    grid = np.mgrid[-3:-1:61j, 0.3:1.5:61j].reshape(2, -1).T
    logs = np.array([adjusted.log_pl(base + basis @ w, y, x) - w @ w / 18 for w in grid])
    spread = np.cov(grid.T, aweights=np.exp(logs - logs.max()), ddof=0).diagonal() ** 0.5
    assert result.std("w") == pytest.approx(spread, rel=0.1)
    sampler.save(tmp_path / "run.ppl")
    again = detector(field.adjusted(y, x, basis=basis, base=base), basis, base, y, x)
    assert "`adjusted`" in load(tmp_path / "run.ppl", again).result().summary()
    with pytest.raises(SaveFileError, match="the argument `field`"):
        load(tmp_path / "run.ppl", detector(field, basis, base, y, x))
