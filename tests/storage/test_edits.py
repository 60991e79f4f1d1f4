"""The digests see an edit wherever the number is kept, and nothing else."""

import os
import subprocess
import sys
import types
import warnings

import pytest

import ppl
from ppl import SMC, SaveFileError
from tests.resuming import assert_identical
from tests.speed import slow, slow_if

SOURCE = """
import abc, collections, contextlib, dataclasses, enum, functools, itertools, logging, operator, re
import heapq, threading, types, typing
import numpy as np, pandas as pd
from ppl import Shared, model, observe, sample
from ppl.distributions import Normal
{}

@model
def f(D):
    for t in range(3):
        x = yield sample(("x", t), Normal(0.0, 1.0))
        yield observe(Normal(x, 1.0), float({}))

m = f({})
"""
H = "def h(*_): return $\n"
G = "class K:\n def g(self): return $\n"
# The definitions, the value that is observed, and the argument.
EDITS = [
    ("class K:\n def __init__(k): k.read()\n def read(self): self.a = $\nk = K()", "k.a", "0"),
    ("k = types.SimpleNamespace(a=$)\nclass K:\n def g(self): self.a += 1", "k.a + bool(K)", "0"),
    ("A = {(0, 1): $}", "A[0, 1]", "0"),
    ("class K:\n lambda_ = $", "D.lambda_", "K()"),
    ("class K:\n _a_ = $", "D._a_", "K()"),
    ("class K:\n __a = [$]\n def g(self): return self.__a[0]", "D.g()", "K()"),
    ("class K:\n rates = {'a': $}", "D.rates['a']", "K()"),
    ("class K:\n prior = Normal($, 1.0)", "D.prior.loc", "K()"),
    ("class K:\n class Config:\n  a = $", "D.Config.a", "K()"),
    ("class B:\n a = [$]\nclass K(B): pass", "D.a[0]", "K"),
    ("class M(type):\n a = $\nclass K(metaclass=M): pass", "K.a", "0"),
    ("class K:\n a = $\n def g(self):\n  self.a += 1\n  return self.a", "K().g()", "0"),
    ("class K:\n def __init__(self, a): self.a = a\nk = K($)", "k.a", "0"),
    (H + "class K:\n g = staticmethod(h)", "D.g()", "K()"),
    (H + "class K:\n g = classmethod(h)", "D.g()", "K()"),
    (H + "class K:\n g = property(h)", "D.g", "K()"),
    (H + "class K:\n __call__ = h", "D()", "K()"),
    ("class K:\n g = lambda self: $", "D.g()", "K()"),
    ("class K:\n def h(self, a): return a\n g = functools.partialmethod(h, $)", "D.g()", "K()"),
    ("class K:\n @functools.singledispatchmethod\n def g(self, a): return $", "D.g(1)", "K()"),
    ("class K:\n @property\n def g(s): return s.a\n @g.setter\n def g(s, _): s.a = $", "0", "K"),
    ("class G:\n def __get__(self, *_): return $\nclass K:\n a = G()", "D.a", "K()"),
    (G + "class L(K):\n def g(self): return super().g()", "D.g()", "L()"),
    ("class K:\n def g(s): return 1.0\nclass L(K):\n if $ > 1:\n  def g(s): return 5", "0", "L()"),
    ("@dataclasses.dataclass\nclass K:\n a: int = dataclasses.field(default_factory=lambda: $)",
     "K().a", "0"),
    (H, "D.g()", "types.SimpleNamespace(g=h)"),
    (H, "D[0]()", "collections.deque([h])"),
    (H, "next(iter(D))()", "{h}"),
    (H, "next(iter(D))()", "{h: 1}"),
    (H, "D[1, 2]()", "{(1, 2): h}"),
    (H, "D[70]()", "dict.fromkeys(range(100), h)"),
    (H, "D['g'][0]()", "pd.DataFrame({'g': [h]})"),
    (H + "A = pd.Series([h])", "A[0]()", "0"),
    (H + "A = types.MappingProxyType({1: h})", "A[1]()", "0"),
    (H + "A = np.frompyfunc(h, 1, 1)", "A(1)", "0"),
    (H + "A = collections.defaultdict(lambda: h())", "A[1]", "0"),
    (G, "D[0].g()", "[K() for _ in range(100)]"),
    (G, "D[0].g()", "np.array([K()])"),
    (G + "A = np.array([(1, K())], 'i8,O')", "A[0][1].g()", "0"),
    (G + "g = functools.cache(K().g)", "g()", "0"),
    ("class K(dict):\n def g(self): return $", "D.g()", "K()"),
    ("class K(list): pass\nA = K()\nA.a = $", "A.a", "0"),
    ("class K(float): pass\nA = K($)", "A", "0"),
    ("A = pd.Series([$])", "A.add(0.0)[0]", "0"),
    ("A = pd.DataFrame({'a': [1.0]}, index=[$])", "A.index[0]", "0"),
    ("A = pd.Series(pd.date_range('2020', periods=2, freq='$D', tz='UTC'))", "A[1].day", "0"),
    ("A = {'a': $}", "A.copy().pop('a')", "0"),
    ("get = {'a': $}.get", "get('a')", "0"),
    ("A = [$]\ndef g():\n a = A\n a = list(a)\n a[0] += 1\n return a[0]", "g()", "0"),
    ("A = np.ma.array([1.0, 9.0], mask=[0, $ < 2])", "A.mean()", "0"),
    ("class E(enum.Enum):\n A = 1\n def g(self): return $", "D.g()", "E.A"),
    ("class E(enum.Enum):\n A = 1\n B = $ + 1", "len(list(E))", "0"),
    ("A = $\ndef g(a=A): return a", "g()", "0"),
    ("A = $\ndef g(*, a=A): return a", "g()", "0"),
    ("def make(a): return lambda: a", "D[99]()", "[make(0.0)] * 99 + [make($)]"),
    ("a, b = lambda: 1, lambda: 2\nA = [a, b, a if $ < 2 else b]", "A[2]()", "0"),
    ("def by(a): return lambda g: lambda: a\ndef g():\n @by($)\n def h(): pass\n return h()",
     "g()", "0"),
    ("@contextlib.contextmanager\ndef g(): yield $", "g().__enter__()", "0"),
    ("g = operator.itemgetter(int($))", "g(range(9))", "0"),
    ("exec('def g(): return $')", "g()", "0"),
    ("C = types.ModuleType('config')\nC.a = $", "D.a", "C"),
    ("@model\ndef s(): yield sample('a', Normal(0, 1))\nS = s().fix({'a': $})", "bool(S)", "0"),
]  # fmt: skip
# These change as the model runs, or differ from one process to the next.
NO_EDITS = [
    ("A = {'a', 'b', 'c', 'd'}\nB = {k: 1.0 for k in A}", "len(A) + B['a']", "frozenset(A)"),
    ("A = {lambda: 1,\n lambda: 2,\n lambda: 3}", "len(A)", "0"),
    ("class K: pass\nA = {K(): 1, K(): 2}\nB = set(A)\nC = object()", "len([A, B, C])", "0"),
    ("class K: pass\nA = [K() for _ in range(50)]\nfor a in A: a.near = set(A)", "len(A)", "0"),
    ("class K:\n log, lock = logging.getLogger('k'), threading.Lock()", "bool(K.log)", "0"),
    ("class K(abc.ABC):\n @functools.cache\n def g(self, t): return t\nk = K()", "k.g(t)", "0"),
    ("class K:\n @functools.cached_property\n def a(self): return 1\nk = K()", "k.a + D.a", "K()"),
    ("class K:\n n = 0\n def g(self):\n  type(self).n += 1\n  return 1", "D.g()", "K()"),
    ("class K:\n n = 0\n @classmethod\n def g(cls):\n  cls.n += 1\n  return 1", "K.g()", "0"),
    ("class K:\n all = []\n def __init__(self): self.all.append(self)", "bool(K())", "0"),
    ("class K:\n memo = {}\n def g(self, t): return self.memo.setdefault(t, 1)", "D.g(t)", "K()"),
    ("class K:\n def g(self):\n  self.last = 1\n  return 1\nk = K()", "k.g()", "0"),
    ("A = {}\ndef g(t):\n a = A\n a[t] = 1\n return 1", "g(t)", "0"),
    ("A = None\ndef g():\n global A\n A = A or [1]\n return 1", "g()", "0"),
    ("def g(t, memo={}): return memo.setdefault(t, 1)", "g(t)", "0"),
    ("def g():\n g.n += 1\n return 1\ng.n = 0", "g()", "0"),
    ("def memo(g):\n a = {}\n return lambda t: a.setdefault(t, g(t))\ng = memo(abs)", "g(t)", "0"),
    ("A = []", "heapq.heappush(A, x) or 1", "0"),
    ("A = collections.defaultdict(float)", "A[t]", "0"),
    ("A = itertools.count()", "next(A) >= 0", "0"),
    ("class E(enum.Flag):\n A = 1\n B = 2", "(E.A | E.B).value", "0"),
    ("A = []", "D.append(x) or len(A) >= 0", "Shared(A)"),
]  # fmt: skip


@pytest.fixture
def define(tmp_path, monkeypatch):
    def model_of(case, number="1.0", heading=""):
        path = tmp_path / f"version_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(source := heading + SOURCE.format(*case).replace("$", number))
        monkeypatch.setitem(sys.modules, "mine", module := types.ModuleType("mine"))
        module.__file__ = str(path)
        exec(compile(source, str(path), "exec"), vars(module))
        return module.m

    return model_of


@pytest.mark.parametrize("case", EDITS, ids=" ".join)
@slow_if(lambda case: EDITS.index(case) % 6)
def test_an_edit_is_seen_before_any_draw(case, define, tmp_path):
    SMC(define(case), particles=2, engine="tasks").save(path := tmp_path / "run.ppl")
    ppl.load(path, define(case, heading="# Moved down.\n\n"))
    with pytest.raises(SaveFileError, match=r"another model|other data"):
        ppl.load(path, define(case, "5.0"))


@pytest.mark.parametrize("case", NO_EDITS, ids=" ".join)
@slow_if(lambda case: NO_EDITS.index(case) % 4 != 1)
def test_what_the_model_changes_is_no_edit(case, define, tmp_path):
    with warnings.catch_warnings(action="ignore", category=ppl.DiagnosticWarning):
        (sampler := SMC(define(case), particles=2, engine="tasks")).step()
        sampler.save(path := tmp_path / "run.ppl")
        result = sampler.run()
        assert_identical(ppl.load(path, define(case)).run(), result)


SCRIPT = """
import pathlib, runpy, sys, warnings, ppl
warnings.simplefilter("ignore")
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.py")):
    m = runpy.run_path(str(path), run_name="mine")["m"]
    if (file := path.with_suffix(".ppl")).exists():
        ppl.load(file, m).run()
    else:
        ppl.SMC(m, particles=2, engine="tasks").run(autosave=file)
"""


@slow
def test_no_model_is_refused_in_a_process_with_other_hashes(define, tmp_path):
    for case in EDITS + NO_EDITS:
        define(case)
    for seed in "123":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], env=environment, check=True)
