"""Puts the random bits through dieharder, along each of the four axes that a draw depends on.

    python benchmarks/random_streams.py [axis ...]

One of key, step, draw number and slot counts up from 0, while the others stay at small values, as
they do in a run. All 64 bits of each draw are tested. It needs the program `dieharder`.
"""

import collections
import contextlib
import itertools
import subprocess
import sys

import numpy as np

from ppl.numerics import Ints, kernel
from ppl.numerics._random import branch

AXES = ["key", "step", "number", "slot"]
# The Diehard tests that dieharder rates as good, its GCD test, and its three from NIST's suite.
TESTS = [0, 1, 2, 3, 4, 8, 9, 10, 11, 12, 13, 15, 16, 17, 100, 101, 102]
CHUNK = 2**16


def bits_along(axis, first):
    fill(np.array([1, 0, 1, 0]), axis, first, bits := np.empty(CHUNK, np.int64))
    return bits


@kernel()
def fill(at: Ints, axis: int, first: int, bits: Ints) -> None:
    for i in range(CHUNK):
        at[axis] = first + i
        bits[i] = branch(branch(branch(at[0], at[1]), at[2]), at[3])


def verdicts(axis: int, test: int) -> list[str]:
    """A weak result is tried again with more samples, until it passes or fails."""
    command = ["dieharder", "-g", "200", "-d", str(test), "-k", "2", "-Y", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as run:
        with contextlib.suppress(BrokenPipeError):
            for first in itertools.count(0, CHUNK):
                run.stdin.write(bits_along(axis, first).data)
        rows = [line.split("|") for line in run.stdout.read().decode().splitlines()]
    rows = [row for row in rows if row[-1].strip() in ("PASSED", "WEAK", "FAILED")]
    return [row[-1].strip() for row in rows if row[3] == rows[-1][3]]


def main() -> None:
    for axis in sys.argv[1:] or AXES:
        counts = collections.Counter(v for test in TESTS for v in verdicts(AXES.index(axis), test))
        print(f"{axis}: {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()
