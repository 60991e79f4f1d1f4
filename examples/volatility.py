"""Track the volatility of an exchange rate.

    python examples/volatility.py [FILE] [--column NAME] [--particles N]

FILE is a table with a row for each day, in any order. Its header names a column "date" or
"YYYY/MM/DD", whose dates begin with the year, and a column "rate", "close", "price" or like
"GBP/USD"; --column gives another. A title above and notes below are passed over. With no FILE the
returns are simulated.
"""

import argparse
import contextlib
import csv
import datetime
import itertools
import math
import re
import sys
from pathlib import Path

import numpy as np

from ppl import SMC, model, observe, sample
from ppl.distributions import Normal

DATE_NAME, RATE_NAME = r"(\w+_)?date|yyyy.mm.dd", r"rate|close|price|[a-z]{3}/[a-z]{3}"


@model
def volatility(y, mu=-1.02, rho=0.9702, sigma=0.178):
    x = yield sample("x0", Normal(mu, sigma / math.sqrt(1 - rho**2)))
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(mu + rho * (x - mu), sigma))
        yield observe(Normal(0.0, math.exp(x / 2)), y[t])
    return x


def read_returns(path: Path, column: str | None = None) -> np.ndarray:
    """Daily returns in percent, from the oldest on. A `ValueError` names the line at fault."""
    rates, note = {}, None
    for line, date, rate, fits_header in read_rows(path, column):
        day, value = as_date(date), as_number(rate)
        if day is None and (value is None or re.fullmatch(r"\D+", date)):
            note = note or (line if rates else None)
        elif note:
            raise ValueError(f"line {note} lies among the rates, but has no date like 1997-01-02")
        elif day is None:
            raise ValueError(f"line {line}: the date must be like 1997-01-02, got {date!r}")
        elif not fits_header:
            raise ValueError(f"line {line} does not have one cell for each name of the header")
        elif value is None or not 0 < value < math.inf:
            raise ValueError(f"line {line}: the rate must be a positive number, got {rate!r}")
        elif day in rates:
            raise ValueError(f"line {line}: {day} is also on line {rates[day][0]}")
        else:
            rates[day] = line, value
    if len(rates) < 2:
        raise ValueError("it has fewer than two rows with a date like 1997-01-02 and a rate")
    lines, values = zip(*(rates[day] for day in sorted(rates)), strict=True)
    changes = np.diff(np.log(values))
    if abs(changes[t := np.abs(changes).argmax()]) > math.log(5):
        raise ValueError(
            f"the rate jumps from {values[t]:g} on line {lines[t]} to {values[t + 1]:g} on line "
            f"{lines[t + 1]}; check their units"
        )
    return 100 * changes


def read_rows(path: Path, column: str | None):
    """Below the header: each line's number, date and rate, and whether it has as many cells."""
    lines = path.read_text("utf-8-sig", "replace").splitlines()
    for start, delimiter in itertools.product(range(min(len(lines), 100)), ";\t, "):
        rows = (split(line, delimiter) for line in lines[start:])
        names = next(rows)
        dates = [name for name in names if re.fullmatch(DATE_NAME, name, re.I)]
        wanted = re.escape(column) if column else RATE_NAME
        rates = [name for name in names if re.fullmatch(wanted, name, re.I)]
        if dates and rates:
            break
    else:
        raise ValueError(
            f"no line is a header with the columns date and {column or 'rate; see --column'}"
        )
    if len(dates) > 1 or len(rates) > 1:
        found = ", ".join(dates if len(dates) > 1 else rates)
        raise ValueError(f"line {start + 1}: there are several of {found}; see --column")
    for line, cells in enumerate(rows, start + 2):
        if cells:
            row = dict(zip(names, cells, strict=False))
            fits = len(cells) == len(names) or (len(cells) < len(names) and delimiter != " ")
            yield line, row.get(dates[0], ""), row.get(rates[0], ""), fits


def split(line: str, delimiter: str) -> list[str]:
    """Without the empty cells at its end."""
    line = line.rstrip(f"{delimiter} \t")
    line = " ".join(line.split()) if delimiter == " " else line
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def as_date(text: str) -> datetime.date | None:
    """The year comes first, as 01/02/1997 could be in either of two months."""
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(text.replace("/", "-")).date()


def as_number(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        return float(text.replace(",", "."))


def read_arguments(description: str, **sizes: int) -> tuple[np.ndarray, dict[str, int]]:
    """The returns, and the sampler's `sizes`, each of which has an option on the command line."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE")
    parser.add_argument("--column", metavar="NAME")
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N")
    sizes = vars(parser.parse_args())
    file, column = sizes.pop("file"), sizes.pop("column")
    for name, size in sizes.items():
        if size < 1:
            parser.error(f"--{name} must be at least 1")
    if file is None:
        return np.array(volatility(np.zeros(300)).simulate(seed=0).observed), sizes
    try:
        return read_returns(file, column), sizes
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"cannot read {file}: {error}")


def main() -> None:
    y, sizes = read_arguments(__doc__, particles=2000)
    result = SMC(volatility(y), seed=1, watch=["x"], **sizes).run()
    print(f"{len(y)} returns, log evidence {result.log_evidence:.2f}")
    print("day   return   volatility (90% interval)")
    low, middle, high = np.exp(result.filtered("x").quantile([0.05, 0.5, 0.95]) / 2)
    for t in np.unique(np.linspace(0, len(y) - 1, 10).astype(int)):
        print(f"{t:3} {y[t]:8.2f} {middle[t]:8.2f}     ({low[t]:.2f} to {high[t]:.2f})")


if __name__ == "__main__":
    main()
