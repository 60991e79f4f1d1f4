"""Runs snippets of NumPy in a compiled model, and compares each with what Python gives."""

import ast
import itertools
import runpy
import warnings

import pytest

from ppl import SIS, CompileError
from tests.compiler.agreement import assert_native, assert_same

HEAD = """
import bisect
import math

import numpy as np
import scipy.linalg
from scipy import special, stats

from ppl import model, record, sample
from ppl.distributions import DiscreteUniform, Normal

nan, inf = math.nan, math.inf
DATA, GRID = np.arange(12.0).reshape(3, 4) ** 1.5, np.array([-1.0, -0.5, 0.0, 0.0, 1.0, 2.5])
CODES, FLAGS = np.array([2, 0, 2, 1], np.int8), np.array([True, False, True])
FROZEN = stats.multivariate_normal([1, 0, 2], np.eye(3) + 0.4)
ODD = np.array([nan, inf, -inf, 0.0, 0.0, 1.0, 1.0, -1.0, 2.5, -0.5])

@model
def main():
    x = yield sample("x", Normal(0, 1))
    i = yield sample("i", DiscreteUniform(0, 2))
    v = yield sample("v", Normal(np.zeros(4), 1))
    k = yield sample("k", DiscreteUniform(np.full(4, -3), 2))
    A = yield sample("A", Normal(np.zeros((3, 4)), 1))
    T = yield sample("T", Normal(np.zeros((3, 4, 3)), 1))
    odd = ODD[(yield sample("odd", DiscreteUniform(np.zeros(4, int), 9)))]
    S = A[:, :3]
"""


def _lines(snippet):
    """Statements that each end in `; `, and then expressions with commas between them."""
    *statements, last = ast.parse(snippet).body
    results = last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]
    return [*map(ast.unparse, statements)], [*map(ast.unparse, results)]


def model_of(snippets, folder):
    lines, count = [], itertools.count()
    for statements, results in map(_lines, snippets):
        lines += statements + [f"yield record('r{next(count)}', {result})" for result in results]
    (path := folder / "formulas.py").write_text(HEAD + "".join(f"    {line}\n" for line in lines))
    return runpy.run_path(str(path))["main"]()


def run(m, engine, particles=60):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return SIS(m, particles=particles, seed=0, engine=engine).run()


def assert_like_python(snippets, folder):
    m = model_of(snippets, folder)
    tasks, compiled = run(m, "tasks"), run(m, "compiled")
    assert_native(m)
    results = [(snippet, result) for snippet in snippets for result in _lines(snippet)[1]]
    for number, (snippet, result) in enumerate(results):
        wanted, found = tasks[f"r{number}"], compiled[f"r{number}"]
        try:
            assert found.dtype == wanted.dtype
            assert_same(found, wanted)
        except AssertionError as error:
            error.add_note(f"`{result}` in: {snippet}")
            raise


def assert_raises_like_python(snippet, error, folder):
    m = model_of([snippet], folder)
    assert_native(m)
    for engine in "tasks", "compiled":
        with pytest.raises(error) as caught:
            run(m, engine)
        assert not isinstance(caught.value, CompileError)
