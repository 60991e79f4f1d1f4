"""Runs on pandas data. The first release wrote their files, by running this module.

Neither these models nor those files may change.
"""

import json
import warnings

import numpy as np
import pandas as pd

import ppl
from ppl import Stream, model, observe, sample
from ppl.distributions import Normal
from tests.storage.version_1 import FOLDER

DAYS = pd.to_datetime(["2024-03-01", "2024-03-02", "2024-03-05", "2024-03-12", "2024-03-13"])
COLUMNS = {
    "y": [0.3, np.nan, 0.8, 1.1, 0.4],
    "n": pd.array([1, 0, 2, None, 1], "Int64"),
    "town": ["Ely", "Bath", "Ely", "York", None],
    "kind": pd.Categorical(list("ababa")),
    "date": DAYS.as_unit("us"),
    "local": DAYS.tz_localize("Europe/Paris"),
    "month": DAYS.to_period("M"),
}
TABLE = pd.DataFrame(COLUMNS, DAYS)
RATES = pd.Series({"decay": 0.5, "noise": 0.7})


@model
def numbers(data, rates):
    x, later = 0.0, data["table"].y[1:]
    for t, value in enumerate(data["table"].y):
        x = yield sample(("x", t), Normal(rates[0] * x + 0.1 * later[-1], 1.0))
        yield observe(Normal(x, rates.iloc[1]), value)


@model
def dates(df, days):
    x, last = 0.0, df.date[0]
    for t, day in enumerate(df.date):
        gap = (day - last).astype("timedelta64[D]").astype(int) + (days[t] > days[0])
        x, last = (yield sample(("x", t), Normal(x, 1.0 + gap))), day
        yield observe(Normal(x + (df.town[t] == "Ely"), 0.5), df.y[t])


@model
def rows(items):
    x = 0.0
    for t, row in enumerate(items):
        x = yield sample(("x", t), Normal(x, 1.0 + (row.town == "Ely")))
        yield observe(Normal(x, 0.5), row.y)


NUMBERS = numbers({"table": TABLE}, RATES)
RUNS = {
    "tables_compiled": (NUMBERS, {"engine": "compiled"}),
    "tables_no_history_compiled": (NUMBERS, {"engine": "compiled", "history": False}),
    "tables_no_history_tasks": (NUMBERS, {"engine": "tasks", "history": False}),
    "tables_dates": (
        dates(TABLE, TABLE.index.as_unit("us")),
        {"engine": "tasks", "history": False},
    ),
    "tables_stream": (rows(Stream()), {"engine": "tasks"}),
}
ROWS = list(TABLE[["y", "town", "date"]].itertuples(index=False))


def figures_at_the_end(sampler):
    with warnings.catch_warnings(action="ignore", category=ppl.DiagnosticWarning):
        result = sampler.feed(ROWS[2:]) if sampler._fed else sampler.run()
    return [result.log_evidence, *(result.weights @ result["x"].reshape(12, -1))]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    expected = {}
    for name, (m, options) in RUNS.items():
        sampler = ppl.SMC(m, particles=12, seed=1, **options)
        sampler.feed(ROWS[:2]) if sampler._fed else [sampler.step() for _ in range(2)]
        sampler.save(FOLDER / f"{name}.ppl")
        expected[name] = figures_at_the_end(sampler)
    (FOLDER / "tables.json").write_text(json.dumps(expected, indent=1) + "\n")
