"""A particle is copied and saved in the middle of a loop over a table, and with parts of one."""

import itertools
import pickle
import warnings

import cloudpickle
import numpy as np
import pandas as pd
import pytest

from ppl import (
    SMC,
    DiagnosticWarning,
    PerformanceWarning,
    SaveFileError,
    factor,
    load,
    model,
    observe,
    sample,
)
from ppl.distributions import Normal
from ppl.modeling import Inventory
from ppl.storage import Codec, Section
from ppl.storage._digests import digest
from tests.modeling.test_pandas import DAYS, asks, frame, parameters, plain

pytestmark = pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")

LOOPS = """
df.index[1:]
df.x.items()
df.date.items()
df.items()
df.iterrows()
df.itertuples()
df[1:].iterrows()
df.town[1:]
df.groupby("town")
enumerate(df.x.groupby([df.size_class, df.n], observed=True))
df.set_index("date").resample("2D")
df.town.unique()
df.size_class.unique()
df.date
df.date[1:]
df.groupby("n").groups.items()
zip(df.index, df.local.array)
df.set_index("date").index[1:]
df.set_index("date").to_period("D").x.items()
df.set_index(["town", "n"]).index
df.set_index("n").index
df.reset_index().index
df.groupby("town").x.mean().items()
df.copy().items()
df.copy().iterrows()
df.sort_values("n").itertuples()
df.columns
""".strip().splitlines()


@model
def walks(df, loop):
    x, seen = 0.0, []
    scaled, own = 2 * df.x, df.copy()
    for item in items(df, loop):
        x = yield sample(("x", len(seen)), Normal(x, 1.0))
        yield observe(Normal(x, 0.1), 1.0)
        seen.append(str(plain([item, scaled["x"], own.x[0]])))
    return seen


def items(df, loop):
    return eval(loop)


@pytest.mark.parametrize("loop", LOOPS)
def test_a_task_is_copied_in_the_middle_of_a_loop_with_no_replay(loop):
    m = walks(frame(), loop)
    whole = m.evaluate().returned
    next(task := m.task())
    for twin in (task.copy(), pickle.loads(cloudpickle.dumps(task)), task):
        next(twin)
        list(last := twin.copy())
        assert last.varinfo.returned == whole


@pytest.mark.parametrize("loop", LOOPS)
def test_a_run_is_saved_in_the_middle_of_a_loop(loop, tmp_path):
    m = walks(frame(), loop)
    sampler = SMC(m, particles=2, seed=0, engine="tasks", history=False)
    for _ in range(2):
        sampler.step()
        sampler.save(path := tmp_path / "run.ppl")
        sampler = load(path, m)
    assert sampler.run().returned.tolist() == [m.evaluate().returned] * 2


def saved_and_read(value):
    codec = Codec(Inventory(asks(None)))
    return codec.unpack(Section({"values": codec.pack([value])}, "a test"), "values", 1)[0]


def test_an_index_keeps_its_dates_in_a_save_file(tmp_path):
    @model
    def gaps(days):
        later, seen = days[1:], []
        for day in later:
            yield factor(0.0)
            seen.append(((day - days[0]).days, day.day, later.day_of_week[0]))
        return seen

    (sampler := SMC(gaps(DAYS), particles=2, engine="tasks", history=False)).step()
    sampler.save(path := tmp_path / "run.ppl")
    assert load(path, gaps(DAYS)).run().returned[0].tolist() == [[1, 2, 5], [4, 5, 5], [11, 12, 5]]


def test_a_loop_that_needs_a_replay_says_how_to_avoid_it():
    @model
    def pairs(df):
        for _ in itertools.islice(df.local.array, 300):
            yield factor(0.0)

    task = pairs(pd.DataFrame({"local": pd.date_range("2024", periods=300, tz="UTC")})).task()
    with pytest.warns(PerformanceWarning, match=r"iterator of pandas.*list\(\.\.\.\)"):
        for _ in task:
            task.copy()


@pytest.mark.parametrize(
    "value",
    [
        frame(pd.date_range("2024", periods=4, freq="W", name="week")),
        frame(None).set_index(["town", "size_class"]).astype({"x": object}),
        frame(None).assign(bin=pd.cut([1, 2, 3, 4], 2), month=DAYS.to_period("M"))[:3],
        pd.DataFrame([[1.0, 2.0]], columns=["a", "a"]).astype("float32"),
        pd.DataFrame({"a": ["u", None, "v\0"], "b": pd.array([True, None, False])}, [1, 1, 0]),
        pd.Series([1, "a", pd.NA], name=("a", 1)),
        frame()[:0],
        frame()[[]],
    ],
)
def test_a_pandas_object_comes_back_from_a_file_as_it_was(value):
    same = pd.testing.assert_frame_equal if value.ndim == 2 else pd.testing.assert_series_equal
    same(saved_and_read(value), value, check_index_type=True, check_exact=True)


@pytest.mark.parametrize(
    "groups",
    [
        frame()[["town", "x"]].groupby("town", as_index=False),
        frame().groupby("town", sort=False)[["x", "n"]],
        frame().groupby(["size_class", "n"], observed=False).x,
        frame().x.groupby(frame().town),
        frame().set_index("n").x.groupby(level=0),
    ],
)
def test_a_groupby_comes_back_from_a_file_as_it_was(groups):
    back = saved_and_read(groups)
    assert plain([back, back.sum()]) == plain([groups, groups.sum()])


def test_the_copies_of_a_task_have_rows_of_their_own():
    @model
    def adds(df):
        own, total = df.copy(), 0.0
        for _, row in own.iterrows():
            row["x"] += 1.0
            own["x"] = 0.0
            total += row["x"]
            yield factor(0.0)
        return total

    next(task := adds(frame()[["x", "town"]]).task())
    for twin in (task.copy(), task.copy(), task):
        list(twin)
        assert twin.varinfo.returned == 19.0


@model
def by_day(data):
    x = 0.0
    for day in data["days"].index:
        x = yield sample(("x", day.day), Normal(x, 1.0))
        first = data["days"].date[0]
        yield observe(Normal(x, 1.0), data["days"].x[day])
        x += (day - first).days + first.astype("datetime64[D]").astype(int) % 2


@pytest.mark.parametrize("history", [True, False])
def test_a_save_file_knows_the_labels(history, tmp_path):
    sampler = SMC(by_day({"days": frame(DAYS)}), particles=3, seed=0, history=history)
    sampler.step()
    sampler.save(path := tmp_path / "run.ppl")
    with warnings.catch_warnings(action="ignore", category=DiagnosticWarning):
        resumed = load(path, by_day({"days": frame(DAYS.as_unit("s"))})).run()
        assert resumed.log_evidence == sampler.run().log_evidence
    reordered = frame(DAYS).astype({"size_class": pd.CategoricalDtype(list("lms"), ordered=True)})
    for other in (frame(DAYS[::-1]), frame(DAYS.rename("day")), reordered):
        with pytest.raises(
            SaveFileError, match="index, names or categories of the argument `data`"
        ):
            load(path, by_day({"days": other}))


def test_the_digest_of_the_values_is_that_of_older_files():
    table, series = asks(None, frame()[["x", "n"]], parameters())._args[1:]
    assert digest(series) == digest(np.array([0.5, 2.0, 0.25]))
    assert digest(table) == digest([("x", np.array([1.0, 2, 4, 8])), ("n", np.array([3, 1, 2, 1]))])
