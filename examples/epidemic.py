"""From dated case counts to a filter, a check of fit, a forecast and a counterfactual.

    python examples/epidemic.py [FILE] [--population N] [--lockdown DATE] [--figure PATH]

FILE is a CSV table with the columns `date` and `cases`: the new cases of each day, or of each week.
With no FILE it reads epidemic.csv beside this script, whose cases are simulated. It needs pandas
and Matplotlib.
"""

import argparse
import csv
import math
import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

from ppl import SMC, DegeneracyError, model, observe, record, sample
from ppl.distributions import Binomial, LogNormal, NegativeBinomial, Normal, Poisson

LATENT_DAYS, INFECTIOUS_DAYS, REPORTED, DISPERSION = 3.0, 5.0, 0.4, 20.0
LONGEST_SPAN, LEVELS = pd.Timedelta(days=3660), [0.05, 0.25, 0.5, 0.75, 0.95]


@model
def epidemic(cases, days, population, lockdown=10**9):
    """An SEIR model whose reproduction number drifts. Each report covers so many `days`.

    From the report number `lockdown` on, people have half as many contacts.
    """
    e = i = round((yield sample("first", LogNormal(2.5, 1.0))))
    s, log_r = max(population - e - i, 0), (yield sample("log_r0", Normal(0.7, 0.3)))
    for t, count in enumerate(cases):
        log_r += yield sample(None, Normal(0.0, 0.03 * math.sqrt(days)))
        r = yield record(("R", t), math.exp(log_r) * (0.5 if t >= lockdown else 1.0))
        onsets = 0
        for _ in range(days):
            force = r / INFECTIOUS_DAYS * (i + (yield sample(None, Poisson(0.2)))) / population
            infected = yield sample(None, Binomial(s, -math.expm1(-force)))
            ill = yield sample(None, Binomial(e, 1 / LATENT_DAYS))
            recovered = yield sample(None, Binomial(i, 1 / INFECTIOUS_DAYS))
            s, e, i, onsets = s - infected, e + infected - ill, i + ill - recovered, onsets + ill
        reports = NegativeBinomial(DISPERSION, mean=REPORTED * onsets + 0.1)
        yield observe(reports, count, name=("cases", t))


def read_cases(path: Path, date_format: str = "ISO8601") -> pd.Series:
    """At even intervals, with NaN where there is no report. Raises `ValueError`."""
    options = {"sep": None, "engine": "python", "dtype": str, "skip_blank_lines": False}
    try:
        table = pd.read_csv(path, encoding="utf-8-sig", nrows=10 * LONGEST_SPAN.days, **options)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{error}; save it as UTF-8 CSV, with the header on line 1") from None
    table = table.rename(columns=lambda name: name.strip().lower())
    if sorted(name for name in table if name in ("date", "cases")) != ["cases", "date"]:
        raise ValueError(f"line 1 must name the columns date and cases, but has {list(table)}")
    if not isinstance(table.index, pd.RangeIndex):
        raise ValueError("line 2 has more cells than the header on line 1")
    table = table[["date", "cases"]].apply(lambda column: column.str.strip().replace("", None))
    table = table.dropna(how="all")
    dates = pd.to_datetime(table["date"], format=date_format, errors="coerce")
    # Not `to_numeric` alone, which would take a thousand that is written "1.000" for 1.
    counts = pd.to_numeric(table["cases"], errors="coerce")
    is_plain = table["cases"].str.fullmatch(r"\d+(\.0{1,2})?|[\d.]+[eE]\+?\d+")
    is_count = table["cases"].isna() | (is_plain & (counts % 1 == 0))
    for is_bad, column, problem in [
        (dates.isna(), "date", f"is not in the format {date_format}; see --date-format"),
        (dates.dt.normalize().duplicated(), "date", "is on an earlier line too"),
        (~is_count, "cases", "is no whole number; write only digits, or leave it empty"),
    ]:
        for row, cell in table[column][is_bad].fillna("").items():
            raise ValueError(f"line {row + 2}: {column} {cell!r} {problem}")
    days = pd.DatetimeIndex(dates.dt.tz_localize(None).dt.normalize())
    cases = pd.Series(counts.to_numpy(float, na_value=np.nan), days).sort_index()
    if cases.count() < 2 or days.max() - days.min() > LONGEST_SPAN:
        raise ValueError("it needs at least two counts, all within ten years")
    gaps = (cases.index[1:] - cases.index[:-1]).days
    usual = int(pd.Series(gaps).mode()[0])
    for date in cases.index[1:][gaps % usual > 0]:
        raise ValueError(f"most dates are {usual} days apart, but {date:%Y-%m-%d} is out of step")
    return cases.asfreq(f"{usual}D")


def draw_fan(axes, dates, result, title, colour):
    """Over the last `dates` of the result."""
    low, lower, median, upper, high = result.quantile("cases", LEVELS)[:, -len(dates) :]
    axes.fill_between(dates, low, high, color=colour, alpha=0.2, lw=0)
    axes.fill_between(dates, lower, upper, color=colour, alpha=0.3, lw=0)
    axes.plot(dates, median, color=colour, label=title)


def interval(totals: np.ndarray) -> str:
    return "{1:,.0f} (90% interval {0:,.0f} to {2:,.0f})".format(*np.quantile(totals, LEVELS[::2]))


def analyse(cases: pd.Series, options: argparse.Namespace) -> None:
    days, draws = (cases.index[1] - cases.index[0]).days, {"draws": 1000, "seed": options.seed}
    settings = {"days": days, "population": options.population}
    print(f"{cases.count()} reports of {cases.sum():,.0f} cases, up to {cases.index[-1]:%Y-%m-%d}")

    m = epidemic(cases, **settings)
    fit = SMC(m, particles=options.particles, seed=options.seed, watch=["R"]).run()
    low, high = fit.filtered("R").quantile([0.05, 0.95])[:, -1]
    print(f"log evidence {fit.log_evidence:.1f}")
    print(f"R is now between {low:.2f} and {high:.2f}, before allowing for those who are immune")

    ahead = fit.one_step_ahead(**draws)
    ranks = ahead.pit("cases")[cases.notna()]
    print(
        f"check: {np.mean(abs(ranks - 0.5) < 0.45):.0%} of the reports lie in their 90% intervals; "
        f"for uniform PIT values, p = {stats.kstest(ranks, 'uniform').pvalue:.2f}"
    )
    ahead.plot().savefig(options.figure.with_stem(f"{options.figure.stem}_check"))

    future = -(-28 // days)
    dates = pd.date_range(cases.index[0], periods=len(cases) + future, freq=f"{days}D")
    forecast = fit.predict(epidemic(cases.reindex(dates), **settings), **draws)
    print(f"next {future * days} days: {interval(forecast['cases'][:, -future:].sum(axis=1))}")

    # Both draw the time after that date anew, so that only the lockdown sets them apart.
    step = int(cases.index.searchsorted(options.lockdown))
    taken = {"redraw_from": step} if step else {"keep": ["first", "log_r0"]}
    without, under = (
        fit.predict(epidemic(cases, **settings, lockdown=start), **taken, **draws)
        for start in (len(cases), step)
    )
    print(f"cases from {cases.index[step]:%Y-%m-%d} on: {cases.iloc[step:].sum():,.0f} reported")
    is_counted = cases.notna().to_numpy() & (np.arange(len(cases)) >= step)
    more, fewer = (runs["cases"][:, is_counted].sum(axis=1) for runs in (without, under))
    print(f"  without a lockdown: {interval(more)}\n  under a lockdown: {interval(fewer)}")
    print(f"  averted: {interval(more - fewer)}")  # With one seed, their rows are paired.

    figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(9, 6), layout="constrained")
    draw_fan(top, dates[-future:], forecast, "forecast", "C0")
    draw_fan(bottom, cases.index[step:], without, "run again without a lockdown", "C1")
    draw_fan(bottom, cases.index[step:], under, "run again under a lockdown", "C2")
    for axes in top, bottom:
        axes.plot(cases, "k.", ms=4, label="reported")
        axes.set(ylabel="cases: median, 50% and 90%", ylim=(0, None))
        axes.legend(loc="upper left")
    figure.savefig(options.figure)
    print(f"The pictures are in {options.figure} and beside it.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, default=Path(__file__).with_suffix(".csv"))
    parser.add_argument("--date-format", default="ISO8601", help="such as %%d/%%m/%%Y")
    parser.add_argument("--population", type=int, default=200_000)
    parser.add_argument("--lockdown", type=np.datetime64, help="as 2024-03-01; by default, halfway")
    parser.add_argument("--figure", type=Path, default=Path("epidemic.png"))
    parser.add_argument("--particles", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.particles < 1:
        parser.error("--particles must be at least 1")
    try:
        cases = read_cases(options.file, options.date_format)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read {options.file}: {error}")
    if options.population * REPORTED < cases.sum():
        parser.error(f"{cases.sum():,.0f} cases need a larger --population")
    options.lockdown = (
        cases.index[len(cases) // 2] if options.lockdown is None else options.lockdown
    )
    if not cases.index[0] <= options.lockdown <= cases.index[-1]:
        parser.error("--lockdown must lie within the dates of the file")
    warnings.filterwarnings("ignore", ".* missing, and left out")
    try:
        analyse(cases, options)
    except (DegeneracyError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
