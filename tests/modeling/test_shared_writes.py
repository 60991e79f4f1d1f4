"""A model that changes what its particles share gets one warning, which names the thing."""

import sys
import types
import warnings

import pytest

from ppl import SMC, DiagnosticWarning, Shared, model, observe, sample
from ppl.distributions import Normal
from tests.resuming import COMPILED_ONLY, SAMPLERS
from tests.speed import slow_if

SOURCE = """import collections, functools, heapq, itertools, logging, types, numpy as np
import pandas as pd; from ppl import model, observe, sample; from ppl.distributions import Normal
@model
def f():
    x = yield sample("x", Normal(0.0, 1.0))
    for t in range(7):
        {1}
        yield observe(Normal(x, 1.0), 0.0)
{0}
"""
K = "class K:\n n, items = 0, []\n"
# The definitions, from line 9 on; the model's line 7; and what the warning names.
WRITES = [
    (K, "K.n += 1", "the class attribute `K.n` (mine.py line 7)"),
    (K, "K.new = x", "the class attribute `K.new` (mine.py line 7)"),
    (K, "setattr(K, 'n', x)", "the class attribute `K.n`."),
    (K + " def g(self): type(self).n += 1", "K().g()", "`K.n` (mine.py line 11)"),
    (K + " @classmethod\n def g(cls): cls.n += 1", "K.g()", "`K.n` (mine.py line 12)"),
    (K + " def __init__(self): self.items.append(1)", "K()", "`K.items` (mine.py line 11)"),
    (K + " def g(self): self.n += 1\nk = K()", "k.g()", "`n` in the global `k` (mine.py line 11)"),
    ("n = 0\ndef g():\n global n\n n += 1", "g()", "the global `n` (mine.py line 12)"),
    ("def g():\n global n\n n = 1", "g()", "the global `n` (mine.py line 11)"),
    ("A = {}", "A[t] = x", "the global `A` (mine.py line 7)"),
    ("A = {'a': [0]}", "row = A['a']; row[0] = x", "the global `A`."),
    ("A = []", "A.append(x)", "the global `A` (mine.py line 7)"),
    ("A = []", "t == 6 and A.append(x)", "the global `A` (mine.py line 7)"),
    ("A = []", "heapq.heappush(A, x)", "the global `A`."),
    ("A = set()", "A.add(x)", "the global `A` (mine.py line 7)"),
    ("A = collections.defaultdict(int)", "A[t] += 1", "the global `A` (mine.py line 7)"),
    ("A = np.zeros(3)", "np.add(A, x, out=A)", "the global `A`."),
    ("A = pd.DataFrame({'a': [0.0]})", "A.loc[0, 'a'] = x", "the global `A`"),
    ("A = types.SimpleNamespace()", "A.x = x", "`x` in the global `A` (mine.py line 7)"),
    ("A = types.ModuleType('config')\nA.x = 0", "A.x = x", "`config.x` (mine.py line 7)"),
    ("A = itertools.count()", "next(A)", "the global `A`."),
    ("A = iter(range(999))", "next(A)", "the global `A`."),
    ("def g(): g.n += 1\ng.n = 0", "g()", "the attribute `g.n` (mine.py line 9)"),
    ("def g(a=[]): a.append(1)", "g()", "the default of `a` in g (mine.py line 9)"),
    ("g = (lambda a: lambda: a.append(len(a)))([])", "g()", "the outer variable `a` in <lambda>"),
    ("def h(n):\n def g():\n  nonlocal n\n  n += 1\n return g\ng = h(0)", "g()", "`n` in g (mine"),
]
HARMLESS = [
    ("@functools.lru_cache\ndef g(t): return [t]", "g(t)"),
    ("class K:\n @functools.cache\n def g(self, t): return t\nk = K()", "k.g(t)"),
    ("class K:\n @functools.cached_property\n def a(self): return 1\nk = K()", "k.a"),
    ("log = logging.getLogger('mine')", "log.debug('%s', x)"),
    ("A, verbose = [], False", "verbose and A.append(x)"),
    ("A = collections.defaultdict(list)", "A[t]"),
    ("A = {'a': 1}", "B = dict(A); B['a'] = x"),
    ("A = pd.DataFrame({'a': [1.0], 'b': ['b'], 'c': [[]]})", "A.add(A).loc[0, 'a']"),
    ("A = np.ma.array([1.0, 2.0], mask=[0, 1])", "A.mean()"),
    (K, "k = K(); k.n += 1"),
    ("g = (lambda a: lambda: a.append(1))([])", "g()"),
    ("g = np.vectorize(lambda t: t)", "g(t)"),
    ("from scipy import stats\nclass D(stats.rv_continuous):\n def _pdf(self, x): return 1.0\n"
     "d = D(a=0, b=1)", "d.logpdf(0.5), t or d.mean()"),
]  # fmt: skip


@pytest.fixture
def define(tmp_path, monkeypatch):
    def model_of(definitions, statement):
        (path := tmp_path / "mine.py").write_text(source := SOURCE.format(definitions, statement))
        monkeypatch.setitem(sys.modules, "mine", module := types.ModuleType("mine"))
        module.__file__ = str(path)
        exec(compile(source, str(path), "exec"), vars(module))
        return module.f()

    return model_of


def warnings_of(sampler, steps):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(steps):
            sampler.step()
    own = [str(w.message) for w in caught if w.category is DiagnosticWarning]
    return [message for message in own if "All particles share" in message]


@pytest.mark.parametrize(("definitions", "statement", "name"), WRITES)
@slow_if(lambda definitions: not definitions.startswith(K))
def test_a_write_is_named(definitions, statement, name, define):
    (message,) = warnings_of(SMC(define(definitions, statement), particles=3, engine="tasks"), 8)
    assert name in message


@pytest.mark.parametrize(("definitions", "statement"), HARMLESS)
@slow_if(lambda definitions: "functools" not in definitions)
def test_what_is_harmless_is_quiet(definitions, statement, define):
    assert not warnings_of(SMC(define(definitions, statement), particles=3, engine="tasks"), 8)


@pytest.mark.parametrize("name", [name for name in SAMPLERS if name not in COMPILED_ONLY])
@slow_if(lambda name: name != "TemperedSMC")
def test_every_sampler_warns_once(name, define):
    kind, _, options = SAMPLERS[name]
    options = options | {"particles": 3} | ({"params": ["x"]} if "params" in options else {})
    options |= {"init": {"x": 0.0}} if "chains" in options else {}
    with warnings.catch_warnings(record=True, action="always") as early:
        sampler = kind(define(K, "K.n += 1"), seed=1, engine="tasks", **options)
    assert sum("`K.n`" in str(w.message) for w in early) + len(warnings_of(sampler, 2)) == 1


def test_the_user_may_change_a_global_between_steps_and_the_model_what_is_shared():
    settings, log = {"scale": 1.0}, {}

    @model
    def logging(own):
        for t in range(3):
            own[t] = x = yield sample(("x", t), Normal(0.0, settings["scale"]))
            yield observe(Normal(x, 1.0), len(log))

    sampler = SMC(logging(Shared(log)), particles=3, engine="tasks")
    assert not warnings_of(sampler, 1)
    settings["scale"] = 2.0
    assert not warnings_of(sampler, 3) and len(log) == 3
