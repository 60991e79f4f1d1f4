"""Compiled code treats the Series of the data as tasks do."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ppl import (
    SMC,
    DiagnosticWarning,
    LogDensity,
    PerformanceWarning,
    Stream,
    explain,
    load,
    model,
    observe,
    record,
    sample,
)
from ppl.distributions import Normal
from tests.compiler.agreement import assert_agree
from tests.speed import slow, slow_if

ENGINES = pytest.mark.parametrize("engine", ["tasks", "compiled"])
DAYS = pd.to_datetime(["2024-03-01", "2024-03-02", "2024-03-05", "2024-03-12"])
COLUMNS = {"x": [1.0, 2.0, 4.0, 8.0], "y": [0.5, 1.5, -1.0, 2.0], "g": [1, 0, 1, 0]}
P = pd.Series({"rho": 0.5, "mu": 2.0})


@model
def reads(df, p, parts):
    b = yield sample("b", Normal(p["rho"], p.mu))
    effects = yield sample("effects", Normal(np.zeros(2), 1.0))
    mean = b * df.x + effects[df.g]
    fitted = df[["x", "y"]] @ effects
    yield record("spread", [mean.std(), np.std(mean), fitted.var(), mean.to_numpy().std()])
    yield record("known", [df.x.std(), (df.y - df.y.mean()).var(), df.x[1:].sum()])
    yield record("plain", [np.asarray(mean).std(), np.sort(mean).std(), mean.values.var()])
    yield record("kept", [np.exp(-abs(mean)).std(), mean.cumsum().std(), mean[1:].copy().std()])
    yield record("labels", [(b * p)["mu"], (b * p).iloc[0], df.x.dot(mean)])
    total = df.x * 0.0
    for t, row in enumerate(df.itertuples()):
        total = total + b
        cells = df.x[t] + df["y"].iloc[t] + df.x.values[t] + df.y.to_numpy()[t] + df.x.iat[t]
        yield record(("cells", t), [cells, row.x, mean[t], mean.iloc[t], total.std()])
        yield record(("parts", t), [parts[t % 2].std(), df.x[t // 2 : t // 2 + 2].std()])
        yield observe(Normal(b, 9.0), row.y)
    own = df.y.copy()
    own[0] = b
    own += 1.0
    yield observe(Normal(own.std() + sum(value for value in df.g[:2]), 9.0), df.y)


def test_the_engines_agree():
    df = pd.DataFrame(COLUMNS, index=list("wxyz"))
    _, result = assert_agree(reads(df, P, [df.x, df.y]))
    mean = result["b"][0] * df.x + result["effects"][0][df.g]
    assert result["spread"][0][:2] == pytest.approx([mean.std(), np.std(mean)])


@model
def readings(y, station, noise):
    for t in range(len(y)):
        yield observe(Normal(0.0, noise[station[t]]), y[t])


@ENGINES
def test_each_run_warns_once_where_a_position_is_another_rows_label(engine):
    y, station = [0.5, -1.0, 3.0], [1, 1, 2]
    m = readings(y, station, pd.Series([1.0, 2.0, 4.0], [1, 2, 3], name="noise"))
    for _ in range(2):
        with pytest.warns(DiagnosticWarning, match="Series 'noise' goes by position") as caught:
            result = SMC(m, particles=5, engine=engine).run()
        assert len(caught) == 1
    assert result.log_evidence == pytest.approx(stats.norm.logpdf(y, 0, [2, 2, 4]).sum())
    # The same program serves these, with nothing to warn of.
    for index in (range(3), list("abc"), DAYS[:3], [7, 8, 9]):
        quiet = readings(y, station, pd.Series([1.0, 2.0, 4.0], index))
        assert SMC(quiet, particles=5, engine=engine).run().log_evidence == result.log_evidence


@ENGINES
@slow_if(lambda engine: engine == "compiled")
def test_a_subscript_that_is_no_position_is_a_label(engine):
    noise = pd.Series([1.0, 2.0, 4.0], [1990, 2010, 2000])
    result = SMC(readings([0.5, 3.0], [2000, 1990], noise), particles=5, engine=engine).run()
    assert result.log_evidence == pytest.approx(stats.norm.logpdf([0.5, 3.0], 0, [4, 1]).sum())
    with pytest.raises(IndexError):
        SMC(readings([0.5], [1991], noise), particles=5, engine=engine).run()


@model
def changes(y):
    b = yield sample("b", Normal(0.0, 1.0))
    scaled = b * y
    yield observe(Normal(0.0, 9.0), scaled[1:] - scaled[:-1])


@model
def counts_rows(df):
    for row in df.itertuples():
        yield observe(Normal(row.Index, 1.0), row.y)


@model
def of_a_global():
    yield from readings([0.5], [1], NOISE)


@model
def scales_coefficients(table, beta):
    scale = yield sample("scale", Normal(0, 1))
    yield observe(Normal(table @ (scale * beta), 1), np.ones(1))


def in_another_order():
    return scales_coefficients(pd.DataFrame({"u": [1.0], "v": [2.0]}), pd.Series({"v": 1, "u": 3}))


NOISE = pd.Series([1.0, 2.0], [1, 0])


@ENGINES
@slow_if(lambda engine: engine == "compiled")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: changes(pd.Series(COLUMNS["y"])), "paired by position"),
        (lambda: counts_rows(pd.DataFrame(COLUMNS, [4, 5, 6, 7])), "count rows from 0"),
        (of_a_global, "goes by position"),
        (in_another_order, "by position with a table"),
    ],
)
def test_other_differences_are_warned_of(engine, make, message):
    with pytest.warns(DiagnosticWarning, match=message) as caught:
        SMC(make(), particles=5, engine=engine).run()
    assert len(caught) == 1


@slow
def test_what_may_be_a_series_or_an_array_is_not_guessed_at():
    @model
    def drifts(y):
        x = np.zeros(len(y))
        for t in range(2):
            yield observe(Normal(x.std(), 1.0), 0.0)
            x = x + y * (yield sample(("b", t), Normal(0.0, 1.0)))

    assert "array or a Series" in explain(drifts(pd.Series(COLUMNS["y"]))).reason


@slow
def test_a_nan_is_skipped_on_either_engine():
    @model
    def total(y):
        b = yield sample("b", Normal(0.0, 1.0))
        yield observe(Normal((b * y).sum() + np.mean(b * y), 1.0), 2.0)
        yield record("rest", [(b * y).std(), (b * y).max(), np.var(b * y), (b * y).min()])

    gappy = pd.Series([1.0, np.nan, 3.0])
    _, result = assert_agree(total(gappy))
    scaled = result["b"][0] * gappy
    expected = [scaled.std(), scaled.max(), np.var(scaled), scaled.min()]
    assert result["rest"][0] == pytest.approx(expected)


@model
def carries(df, rows):
    b = yield sample("b", Normal(0.0, 1.0))
    mean, tail = b * df.x, df.y[1:]
    for row in rows:
        yield observe(Normal(mean["x"] + mean.std() + tail.std(), 9.0), row.std())


@ENGINES
@slow_if(lambda engine: engine == "compiled")
@pytest.mark.parametrize("history", [True, False])
def test_a_save_file_keeps_a_series_a_series(engine, history, tmp_path):
    df = pd.DataFrame(COLUMNS, index=list("wxyz"))
    rows = [df.iloc[t] for t in range(4)]
    m = carries(df, Stream())
    sampler = SMC(m, particles=20, seed=0, engine=engine, history=history)
    sampler.feed(rows[:2])
    sampler.save(tmp_path / "run.ppl")
    resumed = load(tmp_path / "run.ppl", m).feed(rows[2:])
    whole = SMC(carries(df, rows), particles=20, seed=0, engine="tasks").run()
    assert resumed.engine == engine and resumed.log_evidence == pytest.approx(whole.log_evidence)


@model
def by_group(df):
    x = df.y.diff().dropna().mean()
    for key, rows in df.groupby("g"):
        x = yield sample(("x", key), Normal(x, 1.0))
        yield observe(Normal(x, 1.0), rows.y.mean())


def test_the_methods_of_pandas_compile_and_follow_the_data():
    df = pd.DataFrame(COLUMNS, index=DAYS)
    assert_agree(by_group(df))
    assert_agree(by_group(df.assign(y=df.x, g=[0, 1, 2, 2])))


@slow
def test_compiled_code_is_saved_in_a_loop_over_groups(tmp_path):
    m = by_group(pd.DataFrame(COLUMNS, index=DAYS))
    (sampler := SMC(m, particles=20, seed=0, engine="compiled", history=False)).step()
    sampler.save(tmp_path / "run.ppl")
    assert load(tmp_path / "run.ppl", m).run().log_evidence == sampler.run().log_evidence


@model
def loops_over_what_python_keeps(df):
    b = yield sample("b", Normal(0, 1))
    count = 0
    for _ in pd.Series([b, 1.0, 2.0], DAYS[:3]).items():
        count += 1
    yield record("count", count)
    for row in df.assign(mean=b * df.x).itertuples():
        yield observe(Normal(row.mean, 1), row.y)


@slow
@pytest.mark.filterwarnings("ignore:`iterrows` and `itertuples` count")
def test_an_iterator_of_dated_rows_that_depend_on_a_draw():
    _, compiled = assert_agree(loops_over_what_python_keeps(pd.DataFrame(COLUMNS, DAYS)))
    assert (compiled["count"] == 3).all()


@model
def compares_dates(df):
    for date, row in df.iterrows():
        yield observe(Normal(date > DAYS[1], 1), row["y"])


def test_an_error_names_a_difference_that_may_be_its_cause():
    with pytest.raises(TypeError, match="count rows from 0"):
        SMC(compares_dates(pd.DataFrame(COLUMNS, DAYS)), particles=2).run()


@model
def names_by_date(y):
    for date, value in y.items():
        yield observe(Normal(0, 1), value, name=("y", date))


def test_a_date_in_a_name_is_explained():
    assert "a name has a date" in explain(names_by_date(pd.Series(COLUMNS["y"], DAYS))).reason


@model
def by_mask(df):
    b = yield sample("b", Normal(0, 1))
    for name in df.g.unique():
        rows = df[df.g == name]
        yield observe(Normal(b * rows["x"], 1), rows["y"])


@slow
def test_a_gradient_through_pandas_names_the_cure():
    df = pd.DataFrame({"g": np.arange(40) // 2, "x": 1.0, "y": 2.0})
    with pytest.warns(PerformanceWarning, match="`mul` on float and Series .*to_numpy"):
        _, slope = LogDensity(by_mask(df)).value_and_grad([0.5])
    assert slope == pytest.approx([40 * 1.5 - 0.5], rel=1e-5)
