"""In a model a pandas argument answers as pandas does, and also works as an array."""

import pickle
import warnings

import cloudpickle
import numba
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from ppl import DiagnosticWarning, ModelError, factor, model
from tests.speed import slow

DAYS = pd.to_datetime(["2024-03-01", "2024-03-02", "2024-03-05", "2024-03-12"])


def frame(index=tuple("wxyz")):
    columns = {
        "x": [1.0, 2.0, 4.0, 8.0],
        "y": [0.5, np.nan, -1.0, 2.0],
        "n": [3, 1, 2, 1],
        "town": ["Ely", "Bath", "Ely", "York"],
        "size_class": pd.Categorical(["s", "l", "m", "s"], ["s", "m", "l"], ordered=True),
        "count": pd.array([1, None, 3, 4], "Int64"),
        "date": DAYS,
        "local": DAYS.tz_localize("Europe/Paris"),
    }
    return pd.DataFrame(columns, index=index if index is None else pd.Index(index))


def parameters():
    return pd.Series({"rho": 0.5, "mu": 2.0, "S_0": 0.25}, name="London")


@model
def asks(read, *data):
    yield factor(0.0)
    return plain(read(*data))


def answer(read, *data):
    return asks(read, *data).evaluate().returned


def plain(value):
    """Something that `==` compares, with the labels of what has them."""
    if isinstance(value, pd.DataFrame):
        return {name: plain(value[name]) for name in value}
    if isinstance(value, pd.Series):
        return [(plain(label), plain(v)) for label, v in zip(value.index, value, strict=True)]
    if isinstance(value, dict):
        return plain(list(value.items()))
    if pd.api.types.is_list_like(value):
        return [plain(item) for item in value]
    if pd.isna(value):
        return None
    return round(value, 10) if isinstance(value, float) else value


def reader(text):
    return eval(
        f"lambda df, p=None: {text}", {"np": np, "pd": pd, "special": special, "stats": stats}
    )


AS_IN_PANDAS = """
df.loc["x", "x"], df.at["y", "n"], df.iat[2, 0], df.loc["x"], df.loc["x":"y", ["x", "n"]]
df.x["y"], df.x.loc["y"], df.x.at["y"], df.x.iloc[-1], df.x.iat[1], df.x["x":"y"], df.x.z
df.loc[df.x > 1, "n"], df[df.town == "Ely"], df.x[df.n == 1], df[1:3], df["x":"y"], df.iloc[[2, 0]]
df[(df.x > 1) & ~df.y.isna()].x, df.query("n == 1").x, df.loc[lambda d: d.x > 2].n
p["mu"], p.rho, p[["S_0", "rho"]], p[["S_0", "rho"]].sum(), p.get("nu", 7), p.name, dict(p)
"mu" in p, "nu" in p, "x" in df, list(p.items()), list(p.keys()), p.to_dict(), {**p}, p.idxmax()
df.index, df.index[1], df.x.index.get_loc("y"), df.columns, df.columns.get_loc("n"), df.shape
df.columns.tolist(), df.columns[df.columns != "x"], df[df.columns[:2]], df.size, df.empty, df.ndim
df.y.mean(), df.y.std(), df.y.var(), df.y.sum(), df.y.max(), df.y.argmin(), df.y.cumsum()
df.x.std(), df.x.var(ddof=0), df.x[1:].std(), df.x.iloc[:1].std(), df.y.sum(skipna=False)
np.mean(df.y), np.std(df.y), np.std(df.x), np.max(df.y), np.cumsum(df.y), np.round(df.x / 3, 1)
(2 * df.y).mean(), (df.x - df.n).std(), np.log(df.x).diff(), special.expit(df.y), -df.x, abs(df.y)
df.x.median(), df.x.quantile(0.3), df.y.count(), df.x.corr(df.n), df.x.clip(lower=2), df.y.fillna(0)
df.x.shift(1) - df.x, df.x.rolling(2).mean(), df.x - df.x.iloc[:2], df.x.where(df.n > 1, 0.0)
df[["x", "y"]].mean(), df[["x", "y"]].std(), df[["x", "n"]].sum(axis=1), df[["x", "n"]] * 2
df[["x", "n"]] - df[["x", "n"]].mean(), df[["x", "n"]] @ np.ones(2), df[["x", "n"]].T, df.x @ df.n
df.groupby("town").x.mean(), df.x.groupby(df.town).sum(), df.groupby("n").x.sum()[1]
[(town, rows.x.sum()) for town, rows in df.groupby("town")], df.n.value_counts()[1]
df.x - df.groupby("town").x.transform("mean"), df.set_index("n").x[3], df.sort_values("n").x
df.town.unique(), df.town.str.len(), df.town.map({"Ely": 1}), df.town.isin(["Ely"]), df.town + "!"
df.size_class.cat.codes, df.size_class > "s", df.size_class[1:].max(), df.size_class.cat.categories
df["count"].sum(), df["count"].isna(), df["count"].iloc[2], df.n.astype(str), df.n.astype(float)
df.date.dt.day, df.date.iloc[2].weekday(), (df.date.iloc[3] - df.date.iloc[0]).total_seconds()
df.date >= "2024-03-05", df.date < pd.Timestamp("2024-03-05"), df.date.diff().dt.days, df.date.max()
(df.date - df.date.iloc[0]).dt.days, (df.date - df.date.min()) / pd.Timedelta(days=1), list(df.date)
(pd.Timestamp("2024-04-01") - df.date).dt.days, (df.date + pd.Timedelta(days=1)).dt.day
df.local.dt.hour, df.local.iloc[1].tzname(), df.local.diff().dt.days, df.date.tolist()
df.set_index("date").x["2024-03-05"], df.set_index("date").x.resample("W").sum()
[row.date.day for row in df.itertuples()], [row["date"].day for _, row in df.iterrows()]
df.iloc[1].name, df.iloc[1][["x", "n"]], df[["x", "y"]].iloc[1].sum(), df[["x", "y"]].iloc[0] * 2
df.iloc[1].to_dict(), "x" in df.iloc[1], list(df[["x", "n"]].itertuples(False, None))
df.iloc[:, 0], df.iloc[1:, :2].values, df.iloc[0, :2]
df.iloc[1:, :2].y, np.exp(df[["x"]]).x, df.copy(), p.copy()
isinstance(df, pd.DataFrame), isinstance(p, pd.Series), isinstance(df.iloc[0], pd.Series)
isinstance(df.date.iloc[0], pd.Timestamp), isinstance(df.x + 1, pd.Series), pd.isna(df.y)
pd.concat([df.x, df.n]), pd.concat([df.x, df.n], axis=1), pd.DataFrame({"a": df.x})
pd.DataFrame(df), pd.get_dummies(df.town), pd.cut(df.x, 2, labels=False), pd.to_numeric(df.n)
pd.crosstab(df.town, df.n), pd.merge(df, df, on="town").x_y, pd.factorize(df.town)[0]
df.assign(z=df.x + 1).z, df.dropna().x, df.apply(lambda row: row.x * row.n, axis=1), df.x.describe()
np.diff(df.x), np.interp(3.0, df.x, df.n), np.where(df.x > 2, df.x, df.n), stats.sem(df.x)
f"{p}", str(df.x), [(name, column.iloc[0]) for name, column in df.items()], df.to_dict("records")
"""


@pytest.mark.parametrize("text", AS_IN_PANDAS.strip().splitlines())
def test_answers_are_those_of_pandas(text):
    read = reader(f"({text})")
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "`iterrows`"
        )  # With no source, any use may be made of it.
        assert answer(read, frame(), parameters()) == plain(read(frame(), parameters()))


@pytest.mark.parametrize(
    ("vector", "text"),
    [
        (DAYS, "df[1].day, df.day_of_week, df[1:].day, df.get_loc('2024-03-05'), df.max().day"),
        (DAYS.tz_localize("UTC"), "df[1].tzname(), df.hour, [day.day for day in df[1:]]"),
        (
            pd.Index(["a", "b"], name="k"),
            "df.name, df.get_loc('b'), df.str.upper()",
        ),
        (pd.Index([2, 5]), "df[1], df * 2, df.get_indexer([5]), df.min(), df.to_numpy().sum()"),
        (frame().size_class.array, "df.codes, df.categories, df[1], df.max()"),
    ],
)
def test_an_index_has_its_methods(vector, text):
    assert answer(reader(f"({text})"), vector) == plain(reader(f"({text})")(vector))


AS_AN_ARRAY = """
x[0], x[-1], x[::-1], x[:, None], x[[0, 2]], x[n], x[np.array([[0, 1], [1, 2]])], x[x > 1][0]
x.reshape(2, 2), x.flatten(), x.argsort(), x.dot(x), x.sum(keepdims=True), x.clip(min=2)[0]
x * np.ones((2, 4)), x * [1, 2, 3, 4], divmod(x, 3), np.add.outer(x, x), np.maximum.accumulate(x)
(x * n)[1], x.cumsum()[1], np.exp(x)[0], np.diff(x), np.sort(x).std(), stats.zscore(x)
np.ma.array(x, mask=[0, 1, 0, 0]).std(), isinstance(x, np.ndarray), np.arange(9)[n], sorted(x)
date[0].astype("datetime64[D]"), (date[2] - date[0]).astype("timedelta64[D]").astype(int)
(date - date[0]).astype("timedelta64[D]").astype(float), date.astype("datetime64[M]").astype(int)
(date[1] - date[0]) / np.timedelta64(1, "h"), np.isnat(date[0]), np.asarray(date) - date[0]
(date.max() - date.min()).astype("timedelta64[D]").astype(int), date.min().astype("datetime64[M]")
"""


@pytest.mark.parametrize("text", AS_AN_ARRAY.strip().splitlines())
def test_a_series_works_as_an_array(text):
    read = eval(f"lambda x, n, date: ({text})", {"np": np, "stats": stats})
    columns = [frame()[name] for name in ("x", "n", "date")]
    got = answer(lambda *own: [np.asarray(part).tolist() for part in read(*own)], *columns)
    assert got == plain([np.asarray(part).tolist() for part in read(*map(np.asarray, columns))])


@slow
def test_numba_takes_a_series():
    assert answer(numba.njit(lambda x: x.sum() + x[0]), frame().x) == 16.0


@pytest.mark.parametrize("index", [list("wxyz"), DAYS, [10, 11, 13, 14]], ids=str)
def test_whatever_has_the_same_rows_takes_a_position(index):
    read = reader(
        "[df.y.fillna(7)[1], df.date.dt.day[2], df.x.rolling(2).sum()[1], df.town.str.upper()[0],"
        "df.copy().x[3], df.assign(z=df.n * 2).z[0], df[df.n == 1].x[0], df.iloc[1:, :2][0][0]]"
    )
    assert answer(read, frame(index)) == [7, 5, 3, "ELY", 8, 6, 2, 2]


@pytest.mark.parametrize(
    ("text", "expected", "message"),
    [
        ("df.x[0]", 1.0, "the Series 'x' goes by position"),
        ("(2 * df.x)[df.n].sum()", 32.0, "goes by position"),
        ("df.copy().x[0]", 1.0, "goes by position"),
        ("df.reset_index(drop=True).x.iloc[0] + df.x[1:][1]", 5.0, None),
        ("df.x[3] + df.x[-1] + df.x.iloc[0] + df.x.loc[0]", 19.0, None),
        ("(df.x[1:] - df.x[:-1]).sum()", 7.0, "paired by position"),
        ("(df.x * pd.Series([1, 0, 0, 0])).sum()", 1.0, "paired by position"),
        ("df.x.mul(pd.Series([1, 0, 0, 0])).sum()", 2.0, None),
        ("8.0 in df.x", True, "among the values"),
        ("3 in df.n", True, None),
        ("next(df.itertuples()).Index", 0, "count rows from 0"),
        ("np.log2(df[['x']]).sum()", 6.0, "are arrays in a model"),
        ("np.log2(df[['x']]).sum(axis=0)[0]", 6.0, None),
        ("np.mean(df[['x', 'y']], axis=0)[1]", None, "are arrays in a model"),
        ("np.sum(df[['x', 'y']].iloc[1])", None, "are arrays in a model"),
        ("np.max(np.abs(df[['x', 'y']]))", None, "are arrays in a model"),
        ("np.sum(df[['x', 'n']], axis=0)[1]", 7, None),
    ],
)
def test_an_answer_that_differs_from_that_of_pandas_is_warned_of(text, expected, message):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert answer(reader(text), frame([2, 0, 1, 3])) == expected
    assert [message in str(own.message) for own in caught] == [True] * bool(message)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(df @ p).iloc[0]", 13.0),
        ("(np.abs(df) @ p)[0]", 13.0),
        ("(df * p).values[0, 0]", 10.0),
        ("(p - df).values[0, 0]", 9.0),
        ("df.iloc[0] @ p", 13.0),
        ("(p * df.iloc[0]).iloc[0]", 10.0),
    ],
)
def test_a_series_in_another_order_than_the_columns_is_warned_of(text, expected):
    df, p = frame()[["x", "n"]], pd.Series({"x": 10.0, "n": 1.0})
    assert answer(reader(text), df, p) == expected
    with pytest.warns(DiagnosticWarning, match="by position with a table"):
        assert answer(reader(text), df, p.set_axis(["n", "x"])) == expected


def test_a_series_on_the_left_of_a_product_goes_with_the_rows():
    df, read = frame()[["x", "n"]], reader("np.asarray(p @ df)")
    assert answer(read, df, df.n) == [21, 15]
    with pytest.warns(DiagnosticWarning, match="by position with a table"):
        assert answer(read, df, df.n.set_axis(df.index[::-1])) == [21, 15]


def test_a_column_hides_an_attribute_of_its_name():
    with pytest.warns(DiagnosticWarning, match="by the name 'size'"):
        assert answer(reader("df.size[0]"), pd.DataFrame({"size": [5]})) == 5
    assert answer(reader("df.pop[0]"), pd.DataFrame({"pop": [5]})) == 5


def test_a_label_beyond_the_positions_is_refused_if_others_are_among_them():
    with pytest.raises(IndexError, match=r"write `\.loc"):
        answer(reader("df.x[4]"), frame([1, 2, 3, 4]))


def only_cells(df):
    return [r.x for _, r in df.iterrows()], [t * r.x for t, r in enumerate(df.itertuples())]


def counts(df):
    return [t * r.x for t, r in df.iterrows()]


def first_field(df):
    return [r[0] for r in df.itertuples()]


def test_the_count_of_rows_is_warned_of_only_where_it_may_be_read():
    assert answer(only_cells, frame()) == [[1, 2, 4, 8], [0, 2, 8, 24]]
    assert answer(counts, frame(None)) == [0, 2, 8, 24]
    for read, expected in ((counts, [0, 2, 8, 24]), (first_field, [0, 1, 2, 3])):
        with pytest.warns(DiagnosticWarning, match="count rows from 0"):
            assert answer(read, frame()) == expected


def run(statements):
    def read(df, p):
        exec(statements, space := {"df": df, "p": p, "np": np, "pd": pd})
        return space.get("out")

    return read


@pytest.mark.parametrize(
    "write",
    [
        "df.loc['w', 'x'] = 0",
        "df.at['w', 'x'] = 0",
        "df.iat[0, 0] = 0",
        "df.x['w'] = 0",
        "df.x.loc['w'] = 0",
        "df.x += 1",
        "x = df.x; x += 1",
        "df.x.values[0] = 0",
        "df.x[1:][0] = 0",
        "df.iloc[0]['x'] = 0",
        "df.fillna({'y': 0}, inplace=True)",
        "df.y.fillna(0, inplace=True)",
        "df.pop('x')",
        "del df['x']",
        "df.index = range(4)",
        "p.rho = 0",
        "p['new'] = 0",
        "p.update({'rho': 0})",
    ],
)
def test_a_write_is_an_error(write):
    with pytest.raises(ModelError, match="copy it first"):
        answer(run(write), frame(), parameters())


@pytest.mark.filterwarnings("ignore:(?s).*(on a copy|[cC]hained)")
def test_what_pandas_gives_can_be_changed_and_the_data_stay():
    changes = """
own = df.loc["w":"x"]; own.iloc[0, 0] = 9.0
own = df.head(); own.iloc[0, 0] = 9.0
own = df.copy(); own["z"] = 1; own.loc["w", "x"] = 9.0
df.town.array[0] = "Rye"; df.index.name = "other"; df.columns.append("z")
df.pipe(lambda own: own.insert(0, "z", 1))
q = p.copy(); q["rho"] = 1.0; q.loc["mu"] += 1; q.S_0 = 0.0; q *= 2
y = df.y * 2; y.fillna(0, inplace=True); y[y < 0] = 5
out = df.loc[:], df, p, df.index.name, q.tolist(), y.tolist()
"""
    expected = [frame(), frame(), parameters(), None, [2, 6, 0], [1, 0, 5, 4]]
    assert answer(run(changes), frame(), parameters()) == plain(expected)


def test_the_callers_table_is_not_followed_and_survives_a_pickle():
    df = frame()
    m = asks(reader("(df.loc['w'], df.size_class.max(), df.local.dt.hour, df.index.name)"), df)
    before = m.evaluate().returned
    df.iloc[0, 0], df.index.name = 9.0, "other"
    assert m.evaluate().returned == before == pickle.loads(cloudpickle.dumps(m)).evaluate().returned
