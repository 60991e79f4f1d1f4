"""How strongly does a plant disease spread between neighbours?

    python examples/outbreak.py [FILE]

FILE is a table with one row for each plant and date: its place `x`, `y` in the grid, the time `t`,
and `i`, which is 1 if it is infected. With no FILE the survey is simulated, and the true values
are printed beside the estimates.
"""

import argparse
import csv
import datetime
import io
import itertools
import re
import sys
from pathlib import Path

import numpy as np

from ppl import SMC, model, observe, sample
from ppl.distributions import Normal
from ppl.ising import Autologistic, Graph

COLUMNS = ("x", "y", "t", "i")
LARGEST_FILE = 200_000_000
TRUE_COUPLING, TRUE_BIASES = 0.3, (-2.2, -1.8, -1.4)


@model
def outbreak(field, frames, at_risk):
    coupling = yield sample("coupling", Normal(0.0, 0.5))
    bias = -2.0
    for t in range(len(frames)):
        bias = yield sample(("bias", t), Normal(bias, 0.7))
        yield observe(field((bias, coupling), where=at_risk[t]), frames[t])


class TableError(Exception):
    """The table cannot be read; the message says where and why."""


def read_frames(path: Path) -> np.ndarray:
    """The survey as booleans, indexed by time, x and y."""
    plants = {}
    for line, cells in read_rows(path):
        x, y, t, infected = (parse(line, name, cells[name]) for name in COLUMNS)
        if (t, x, y) in plants:
            raise TableError(
                f"line {line}: x={cells['x']}, y={cells['y']}, t={cells['t']} is also on line "
                f"{plants[t, x, y][0]}; if the file holds several plots, keep one"
            )
        plants[t, x, y] = line, infected, cells["t"]
    if not plants:
        raise TableError("there are no rows below the header")
    times = {t: text for (t, _, _), (_, _, text) in plants.items()}
    xs, ys = (range(min(axis), max(axis) + 1) for axis in list(zip(*plants, strict=True))[1:])
    infected = []
    for key in ((t, x, y) for t in sorted(times) for x in xs for y in ys):
        if key not in plants:
            raise TableError(
                f"there is no row for x={key[1]}, y={key[2]}, t={times[key[0]]}; every place from "
                f"x={xs[0]} to {xs[-1]} and y={ys[0]} to {ys[-1]} needs one at every time"
            )
        infected.append(plants[key][1])
    return np.array(infected, bool).reshape(len(times), len(xs), len(ys))


def read_rows(path: Path):
    """The line number and the named cells of each row below the header."""
    lines = read_text(path).readlines()
    start, delimiter, names = find_header(lines)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            line, cells = start + 1 + reader.line_num, [cell.strip() for cell in row]
            if not any(cells) or cells[0].startswith("# "):
                continue
            if any(cells[len(names) :]) or len(cells) <= max(map(names.index, COLUMNS)):
                raise TableError(
                    f"line {line}: {len(cells)} cells, but the header has {len(names)}"
                )
            yield line, {name: cells[names.index(name)] for name in COLUMNS}
    except csv.Error as error:
        raise TableError(f"line {start + 1 + reader.line_num}: {error}") from None


def read_text(path: Path) -> io.StringIO:
    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise TableError(f"the file is larger than {LARGEST_FILE // 10**6} MB")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise TableError("this is a workbook; save it as CSV")
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    # The cells that matter are ASCII, so text in another encoding can do no harm.
    return io.StringIO(data.decode(encoding, errors="replace").rstrip("\x1a"), newline=None)


def find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names all the columns; a title may stand above it."""
    closest, lacking = 0, COLUMNS
    for (index, text), delimiter in itertools.product(enumerate(lines[:100]), ",;\t"):
        cells = next(csv.reader([text[:100_000]], delimiter=delimiter, skipinitialspace=True))
        names = [cell.strip().lower() for cell in cells]
        absent = [name for name in COLUMNS if name not in names]
        if not absent:
            if repeated := [name for name in COLUMNS if names.count(name) > 1]:
                raise TableError(f"line {index + 1}: the column {repeated[0]} appears twice")
            return index, delimiter, names
        if len(absent) < len(lacking):
            closest, lacking = index, absent
    raise TableError(
        f"line {closest + 1}: expected a header with the columns x, y, t and i, separated by "
        f"commas, semicolons or tabs; it lacks {', '.join(lacking)}"
    )


def parse(line: int, column: str, text: str) -> float:
    try:
        if column == "i" and text.lower() in ("true", "false"):
            return text.lower() == "true"
        if column == "t" and text.count("-") == 2:
            return datetime.date.fromisoformat(text).toordinal()
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        # "1,000" could be one or a thousand.
        is_ambiguous = re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text)
        if column == "t" and np.isfinite(number) and not is_ambiguous:
            return number
        if number in (0, 1) if column == "i" else number.is_integer() and not is_ambiguous:
            return int(number)
    except ValueError:
        pass
    need = {"t": "a number or a date such as 1929-12-18", "i": "0 or 1"}.get(
        column, "a whole number"
    )
    raise TableError(f"line {line}: {column} must be {need}, got {text!r}")


def simulate_frames(rng: np.random.Generator, rows: int = 40, cols: int = 60) -> np.ndarray:
    """At each time, Gibbs sweeps over the healthy plants, half a chessboard at once."""
    colour = np.indices((rows, cols)).sum(axis=0) % 2
    frames = [np.zeros((rows, cols), bool)]
    for bias in TRUE_BIASES:
        frame = frames[-1].copy()
        for sweep in range(100):
            padded = np.pad(frame, 1).astype(int)
            sick = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
            drawn = rng.logistic(size=frame.shape) < bias + TRUE_COUPLING * sick
            frame = np.where((colour == sweep % 2) & ~frames[-1], drawn, frame)
        frames.append(frame)
    return np.array(frames[1:])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE")
    parser.add_argument("--particles", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    try:
        simulated = options.file is None
        frames = (
            simulate_frames(np.random.default_rng(options.seed))
            if simulated
            else read_frames(options.file)
        )
        times, rows, cols = frames.shape
        at_risk = np.concatenate([np.ones((1, rows, cols), bool), ~frames[:-1]])
        survey = outbreak(Autologistic(Graph.grid(rows, cols)), frames, at_risk)
        sampler = SMC(survey, particles=options.particles, seed=options.seed)
    except (OSError, TableError) as error:
        sys.exit(f"cannot read {options.file}: {error}")
    except ValueError as error:
        parser.error(str(error))

    infected = ", ".join(str(count) for count in frames.sum(axis=(1, 2)))
    print(
        f"{rows} x {cols} {'simulated ' * simulated}plants at {times} times; infected: {infected}"
    )
    result = sampler.run()
    print(f"log evidence {result.log_evidence:.3f} (of a pseudo-likelihood)")
    sites = {"coupling": "coupling"} | {f"bias[{t}]": ("bias", t) for t in range(times)}
    truths = dict(zip(sites, (TRUE_COUPLING, *TRUE_BIASES), strict=False)) if simulated else {}
    print(f"{'':10}{'mean':>9}{'sd':>9}{'5%':>9}{'95%':>9}" + f"{'true':>9}" * simulated)
    for label, name in sites.items():
        figures = [result.mean(name), result.std(name), *result.quantile(name, [0.05, 0.95])]
        figures += [truths[label]] if simulated else []
        print(f"{label:10}" + "".join(f"{figure:9.4f}" for figure in figures))
    print(f"lowest effective sample size {result.ess.min():,.0f} of {options.particles:,}")


if __name__ == "__main__":
    main()
