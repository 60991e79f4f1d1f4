"""Indices that are strings. The same model with their positions for indices is the oracle."""

import concurrent.futures
import enum
import multiprocessing
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ppl
from ppl import SIS, SMC, Stream, model, observe, record, sample
from ppl.accumulators import LogLikelihood, _index_codes, code_of, index_of
from ppl.distributions import Bernoulli, Categorical, Normal
from ppl.errors import ModelError
from tests.compiler.agreement import assert_agree, assert_same
from tests.resuming import engines
from tests.smc.test_every_sampler import OPTIONS
from tests.speed import slow, slow_if
from tests.statistics import mean_agrees, replicates

# In the order of neither the alphabet nor their codes.
Y = {"London": 1.0, "1": -1.0, "York": 2.0, "Bath": 0.0}
TOWNS = list(Y)
SAMPLERS = OPTIONS | {ppl.BackwardSmoother: {"particles": 50, "paths": 30}}
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*too noisy", "ignore:.*quadratic", "ignore:.*are worth only", "ignore:.*collapsed"
)


@model
def towns(y):
    drift = yield sample("drift", Normal(0.0, 0.5))
    for town, value in y.items():
        beta = yield sample(("beta", town), Normal(drift, 1.0))
        yield record(("twice", town, 0), 2 * beta)
        yield observe(Normal(beta, 1.0), value, name=("y", town))


@pytest.fixture
def forget(monkeypatch):
    """Makes this process one that has met no string."""

    def clear():
        monkeypatch.setattr(_index_codes, "_codes", {})
        monkeypatch.setattr(_index_codes, "_texts", {})

    return clear


def test_a_code_is_the_same_in_any_process():
    assert code_of("abc") == -(2**52) - 1 - 0xBA7816BF8F01C  # From the standard of SHA-256.
    assert [index_of(code_of(text)) for text in ("", "1", "\udc80")] == ["", "1", "\udc80"]
    assert index_of(-(2**52) - 7) == -(2**52) - 7


@pytest.mark.parametrize("sampler", SAMPLERS)
@engines
@slow_if(lambda sampler, engine: sampler is not SMC)
def test_they_are_stacked_as_first_met_and_survive_a_file(sampler, engine, path):
    run = sampler(towns(Y), seed=1, engine=engine, **SAMPLERS[sampler])
    run.step()
    run.step()
    run.save(path)
    result = run.run()
    assert_array_equal(result["beta"].T, [result["beta", town] for town in TOWNS])
    assert_array_equal(result["twice"][..., 0], 2 * result["beta"])
    assert_same(result.mean("beta"), [result.mean(("beta", town)) for town in TOWNS])
    assert ("beta", "1") in result and ("beta", 1) not in result
    assert_same(ppl.load(path, towns(Y)).run()["beta"], result["beta"])
    assert_array_equal(pickle.loads(pickle.dumps(result))["beta"], result["beta"])


@pytest.mark.parametrize(
    ("sampler", "options"),
    [(SMC, {}), (SMC, {"history": False}), (ppl.TemperedSMC, {})],
    ids=["past", "present", "choices"],
)
def test_a_file_has_the_texts(sampler, options, path, forget):
    result = (run := sampler(towns(Y), particles=20, seed=1, engine="tasks", **options)).run()
    run.save(path)
    forget()
    assert_same(ppl.load(path, towns(Y)).result()["beta", "Bath"], result["beta", "Bath"])


@slow
@pytest.mark.parametrize("sampler", [ppl.IslandSMC, ppl.PMMH])
def test_they_go_to_workers_and_back(sampler, forget):
    options = OPTIONS[sampler] | {"seed": 1, "engine": "tasks"}
    expected = sampler(towns(Y), **options).run()["beta"]
    forget()
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = sampler(towns(Y), **options).run(executor=pool)
    assert_array_equal(result["beta"], expected)


@slow
@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (ppl.TemperedSMC, {"particles": 200}),
        (ppl.PMMH, {"params": [("beta", "York"), "drift"], "particles": 20, "draws": 400}),
        (
            ppl.SMC2,
            {"params": ["drift", ("beta", "London")], "particles": 200, "inner_particles": 10},
        ),
    ],
)
def test_moves_find_the_posterior(sampler, options):
    prior = 0.25 + np.eye(4)
    exact = prior @ np.linalg.solve(prior + np.eye(4), list(Y.values()))
    assert mean_agrees(
        replicates(sampler, towns(Y), 30, engine="compiled", **options), "beta", exact
    )


class Town(str, enum.Enum):  # noqa: UP042 (its `str` is not its value)
    HULL = "Hull"


@model
def every_kind(names, pairs, array):
    yield sample(("a", "constant"), Normal(0.0, 1.0))
    yield sample(("a", 0), Normal(0.0, 1.0))
    yield sample(("a", "0"), Normal(0.0, 1.0))
    yield sample(("a", Town.HULL), Normal(0.0, 1.0))
    for t in range(2):
        for name in array:
            x = yield sample(("x", t, name), Normal(0.0, 1.0))
        yield record(("formatted", f"day {t}"), x)
        pick = yield sample(None, Categorical([0.3, 0.3, 0.2, 0.2]))
        x += yield sample(("picked", names[pick], t), Normal(0.0, 1.0))
        yield observe(Normal(x, 3.0), 0.0)
    for k in range(len(pairs)):
        yield sample(("paired", pairs[k][0]), Normal(0.0, 1.0))
        yield sample(("paired", pairs[k][1]), Normal(0.0, 1.0))


@pytest.mark.parametrize("sampler", [SMC, ppl.TemperedSMC])
@slow_if(lambda sampler: sampler is not SMC)
def test_each_source_of_a_string_compiles(sampler):
    m = every_kind(TOWNS, [("d", "a"), ("c", "b")], np.array(TOWNS[::-1])).prefixed("m")
    tasks, compiled = assert_agree(m, sampler=sampler)
    assert list(tasks.to_dataframe()) == list(compiled.to_dataframe())
    assert_same(tasks["m.picked"], compiled["m.picked"])
    assert list(compiled.to_dataframe(["m.a", "m.formatted", "m.paired"]))[1:] == [
        *("m.a[constant]", "m.a[0]", 'm.a["0"]', "m.a[Hull]"),
        *("m.formatted[day 0]", "m.formatted[day 1]"),
        *(f"m.paired[{letter}]" for letter in "dacb"),
    ]
    assert_array_equal(compiled["m.x"][:, 1, 0], compiled["m.x", 1, "Bath"])


@engines
@slow_if(lambda engine: engine == "compiled")
def test_labels_that_no_run_has_together_keep_the_order_of_the_loop(engine):
    @model
    def selection(names):
        for name in names:
            if (yield sample(("is_in", name), Bernoulli(0.1))):
                yield sample(("beta", name), Normal(0.0, 1.0))

    for seed in range(3):
        result = SIS(selection(list("qwertyuiop")), particles=100, seed=seed, engine=engine).run()
        assert_array_equal(np.isfinite(result["beta"]), result["is_in"])


def test_a_table_of_pairs_has_its_diagonal_in_place():
    @model
    def flows():
        for a, b in ("ba", "bc", "ab", "ac", "cb", "ca"):
            yield record(("flow", a, b), 1.0)

    assert_array_equal(np.isnan(flows().evaluate()["flow"]), np.eye(3))


@engines
@slow_if(lambda engine: engine == "compiled")
@pytest.mark.parametrize(
    "values",
    [
        {("beta", "York"): 3.0, ("beta", "1"): 4.0},
        {"beta": {"York": 3.0, "1": 4.0}},
        {"beta": pd.Series({"York": 3.0, "1": 4.0, "Bath": np.nan})},
    ],
)
def test_values_are_given_by_label(values, engine):
    result = SIS(towns(Y).fix(values), particles=5, seed=0, engine=engine).run()
    assert_array_equal(result["twice"][:, 1:3, 0], [[8.0, 6.0]] * 5)
    assert list(result.to_dataframe("beta")) == ["weight", "beta[London]", "beta[Bath]"]


@engines
@slow_if(lambda engine: engine == "compiled")
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"beta": {"York": 0.0, "Londn": 0.0}}, r'\("beta", "Londn"\).*Did you mean "London"'),
        ({("beta", 1): 0.0}, r'\("beta", 1\).*Did you mean "1"'),
        ({"beta": np.zeros(4)}, "give a dict or a Series by label"),
    ],
)
def test_a_value_that_fits_no_label_is_refused(values, message, engine):
    with pytest.raises(ModelError, match=message):
        SIS(towns(Y).condition(values), particles=5, engine=engine).run()


@model
def series(y):
    for t, value in enumerate(y):
        for number, town in enumerate(TOWNS):
            x = yield sample(("x", town, t), Normal(10.0 * number, 0.1))
        yield observe(Normal(x, 30.0), value)


def test_an_array_may_follow_a_label():
    rows = {town: [number, -number] for number, town in enumerate(TOWNS)}
    by_base = series([0.0, 0.0]).evaluate({"x": rows})
    by_start = series([0.0, 0.0]).evaluate({("x", town): row for town, row in rows.items()})
    assert by_base["x"].tolist() == by_start["x"].tolist() == list(rows.values())


@engines
@pytest.mark.parametrize("history", [True, False])
@slow_if(lambda engine: engine == "compiled")
def test_they_are_watched(engine, history):
    run = SMC(series(Stream()), watch=["x"], history=history, engine=engine, particles=20)
    assert run.feed([0.0] * 3).filtered("x").mean.round().T.tolist() == [[0, 10, 20, 30]] * 3


class OnlyYork(LogLikelihood):
    def score(self, site):
        return site.log_prob if site.name[1] == "York" else 0.0


@slow
def test_a_compiled_plug_in_sees_the_text():
    _, compiled = assert_agree(towns(Y), accumulators=[OnlyYork()])
    assert (np.abs(compiled.increments) > 1e-9).tolist() == [False, False, True, False]


def test_tables_and_exports_show_them(tmp_path):
    result = SMC(towns(Y), particles=50, seed=0, engine="tasks").run()
    rows = [line.split()[0] for line in result.summary("beta").splitlines()[2:6]]
    assert rows == ["beta[London]", 'beta["1"]', "beta[York]", "beta[Bath]"]
    assert list(result.to_dataframe("beta")) == ["weight", *rows]
    tree = result.to_arviz()
    assert tree.posterior["beta_dim_0"].values.tolist() == TOWNS
    assert tree.posterior["twice"].sel(twice_dim_0="1").shape == (1, 50, 1)
    assert tree.observed_data["y"].to_series().to_dict() == Y
    forecast = result.predict(towns(Y | {"Hull": None}), draws=20, seed=0)
    assert list(forecast.to_dataframe("beta"))[-2:] == ["beta[Bath]", "beta[Hull]"]
    result.to_netcdf(tmp_path / "run.nc")
    with pytest.importorskip("xarray").open_datatree(tmp_path / "run.nc") as read:
        assert read.posterior["beta_dim_0"].values.tolist() == TOWNS
