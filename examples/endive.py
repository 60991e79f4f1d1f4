"""Does foot rot pass between neighbouring endives? The posterior, raw and adjusted.

    python examples/endive.py [FILE]

FILE is a table with a header and a row for each plant: `col` and `row`, counted from 1, and
`disease`, which is Y or N. With no FILE the field is simulated.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from ppl import TemperedSMC, model, observe, sample
from ppl.distributions import Normal
from ppl.ising import Autologistic, Graph

COLUMNS = ("col", "row", "disease")


@model
def foot_rot(field, y):
    theta = yield sample("theta", Normal(np.zeros(field.size), 5.0))
    yield observe(field(theta), y)


def read_field(path: Path) -> np.ndarray:
    """Raises `ValueError` unless the table has each plant of a grid once."""
    raw = path.read_bytes()
    text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    lines = [line for line in text.splitlines() if line.strip(" \t,;")] or [""]
    delimiter = next((mark for mark in "\t;," if mark in lines[0]), " ")
    table = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    header, *rows = [[cell.strip().lower() for cell in row] for row in table]
    if not set(COLUMNS) <= set(header):
        raise ValueError(f"its first line must name the columns {', '.join(COLUMNS)}")
    plants = {}
    for number, cells in enumerate(rows, 1):
        col, row, disease = (dict(zip(header, cells, strict=False)).get(n, "") for n in COLUMNS)
        if not (col.isdecimal() and row.isdecimal() and int(col) and int(row)):
            raise ValueError(f"plant {number} needs a whole col and row, counted from 1")
        if disease not in ("y", "n"):
            raise ValueError(f"the disease of plant {number} is {disease!r}, not Y or N")
        if (int(row), int(col)) in plants:
            raise ValueError(f"plant {number} is listed twice")
        plants[int(row), int(col)] = disease == "y"
    height, width = map(max, zip((1, 1), *plants, strict=True))
    if len(plants) != height * width:
        raise ValueError(f"it has {len(plants)} of the {height} x {width} plants of its grid")
    return np.reshape([plants[place] for place in sorted(plants)], (height, width))


def main() -> None:
    if len(sys.argv) > 1:
        try:
            y = read_field(Path(sys.argv[1]))
        except (OSError, ValueError, csv.Error) as error:
            sys.exit(f"cannot read {sys.argv[1]}: {error}")
    else:
        y = Autologistic(Graph.grid(14, 179)).simulate([-2.36, 0.84], seed=0)
    raw = Autologistic(Graph.grid(*y.shape))
    print(f"{y.sum()} of {y.size} plants have the disease.")
    for label, field in (("raw", raw), ("adjusted", raw.adjusted(y))):
        result = TemperedSMC(foot_rot(field, y), particles=4000, seed=1).run()
        print(f"\n{label}: log pseudo-evidence {result.log_evidence:.2f}, by {result.move}")
        figures = result.mean("theta"), result.std("theta"), *result.quantile("theta", [0.05, 0.95])
        for name, mean, sd, low, high in zip(("bias", "coupling"), *figures, strict=True):
            print(f"  {name:9}{mean:7.3f} +- {sd:.3f}   90% interval {low:.3f} to {high:.3f}")
    print("\nThe raw intervals treat neighbours as independent; quote the adjusted ones.")


if __name__ == "__main__":
    main()
