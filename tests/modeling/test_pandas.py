"""In a model a pandas argument answers as pandas does, and also works as an array."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from ppl import factor, model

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
    return eval(f"lambda df, p: {text}", {"np": np, "pd": pd, "special": special, "stats": stats})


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
