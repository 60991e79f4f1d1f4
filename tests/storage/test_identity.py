"""What tells one model from another. The digests are part of the file format."""

import array
import collections
import sys
import types

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl
from ppl import SMC, SaveFileError, distributions
from ppl.ising import Autologistic, Graph
from ppl.storage._digests import digest
from tests.resuming import Y, assert_identical

SOURCE = """
import argparse, collections, dataclasses, enum, functools, typing
import numba, numpy as np
from ppl import model, observe, sample
from ppl.distributions import Normal
{definitions}

@model
def level(y):
    x = 0.0
    for t, value in enumerate(y):
        x = yield sample(("x", t), Normal(x, 1.0))
        yield observe(Normal(x, {scale}), value)
"""


@pytest.fixture
def define(tmp_path, monkeypatch):
    def module_with(definitions, scale):
        path = tmp_path / f"version_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(source := SOURCE.format(definitions=definitions, scale=scale))
        monkeypatch.setitem(sys.modules, "mine", module := types.ModuleType("mine"))
        module.__file__ = str(path)
        exec(compile(source, str(path), "exec"), vars(module))
        return module

    return module_with


COUNTING = "class C:\n s, n = $, 0\n def f(self):\n  C.n += 1\n  return self.s"


@pytest.mark.parametrize(
    ("definitions", "scale"),
    [
        ("args = argparse.Namespace(s=$)", "args.s"),
        ("class C:\n s = $\nc = C()", "c.s"),
        (COUNTING, "C().f()"),
        ("@dataclasses.dataclass(slots=True)\nclass C:\n s: float = $", "C().s"),
        ("class C(typing.NamedTuple):\n s: float = $", "C().s"),
        ("class E(enum.Enum):\n A = $\ne = E.A", "e.value"),
        ("class C:\n @functools.cached_property\n def s(self): return $\nc = C()", "c.s"),
        ("@numba.njit\ndef f(): return $", "f()"),
        ("@functools.cache\ndef f(): return $", "f()"),
        ("f = np.vectorize(lambda z: z * $)", "float(f(1.0))"),
        ("def f(): return f.s\nf.s = $", "f()"),
        ("d = collections.defaultdict(lambda: $)", "d[t]"),
        ("p = np.poly1d([$])", "p(1.0)"),
    ],
)
@pytest.mark.filterwarnings("ignore:level changes the class attribute `C.n`")
def test_a_number_counts_wherever_it_is_kept(definitions, scale, define, tmp_path):
    def level(number):
        return define(definitions.replace("$", number), scale).level(Y)

    sampler = SMC(level("0.5"), particles=5, engine="tasks", history=False)
    sampler.step()
    sampler.save(path := tmp_path / "run.ppl")
    assert_identical(ppl.load(path, level("0.5")).run(), sampler.run())
    with pytest.raises(SaveFileError, match=r"another model|other data"):
        ppl.load(path, level("2.0"))


@pytest.mark.parametrize("history", [True, False])
def test_a_compiled_run_is_saved_with_the_constants_that_it_read(history, define, tmp_path):
    mine = define("K = {'s': 1.0}", "K['s']")
    sampler = SMC(m := mine.level(Y), particles=5, engine="compiled", history=history)
    mine.K["s"] = 3.0
    sampler.step()
    sampler.save(path := tmp_path / "run.ppl")
    with pytest.raises(SaveFileError, match="`K` in the model"):
        ppl.load(path, m)
    mine.K["s"] = 1.0
    assert_identical(ppl.load(path, m).run(), sampler.run())


@pytest.mark.parametrize(
    "make",
    [
        lambda x: array.array("d", [x]),
        lambda x: collections.UserList([x]),
        lambda x: types.MappingProxyType({"a": x}),
        lambda x: pd.Series([1.0], index=[x]),
    ],
)
def test_a_container_counts_by_its_content(make):
    assert digest(make(1.0)) == digest(make(1.0)) != digest(make(2.0))


d = distributions
VERSION_1 = [
    (None, "51708e0a5e24"),
    ([1, 2.5], "5c814dca3d64"),
    ({"a": ("b", True)}, "8ae5aea991b1"),
    (np.array([[np.nan, 1]], np.float32), "0aa84136ffb6"),
    (d.Normal(0.0, 2.0), "513fed287219"),
    (d.Gamma(2.0, 3.0), "9b3f74454593"),
    (d.Categorical([0.25, 0.75]), "c679423feadd"),
    (d.MultivariateNormal(np.zeros(2), 4 * np.eye(2)), "60007fa961fc"),
    (d.Truncated(d.Normal(0.0, 1.0), 0.0, 1.0), "b4a8f02590c8"),
    (stats.norm(1.0, scale=2.0), "f35ed25352d2"),
    (Autologistic(Graph.grid(2, 3)), "259b83c88349"),
]


@pytest.mark.parametrize(("value", "start"), VERSION_1)
def test_digests_are_those_of_version_1(value, start):
    assert digest(value)[:12] == start
