"""What cannot be integrated out is refused at its line, and what can is pointed out."""

import inspect
import math

import numpy as np
import pytest
from scipy import optimize, stats

from ppl import NUTS, SMC, CompileError, ModelError, explain, factor, model, observe, sample
from ppl.distributions import Bernoulli, Gamma, LogNormal, Normal, Poisson, StudentT
from tests.marginal.models import SEASONAL_SD, seasonal, switching
from tests.speed import slow


def walk(use):
    @model
    def walking(y):
        x = 0.0
        for t in range(len(y)):
            x = yield sample(("x", t), Normal(x, 1.0))
            yield from use(x, y[t])

    return walking(np.ones(5))


def exponential(x, y):
    yield observe(Normal(math.exp(x), 1.0), y)  # Here.


def square(x, y):
    mean = 2 * x + 1
    mean = mean * x  # Here.
    yield observe(Normal(mean, 1.0), y)


def ratio(x, y):
    yield observe(Normal(1 / x, 1.0), y)  # Here.


def scale(x, y):
    yield observe(Normal(0.0, x), y)  # Here.


def threshold(x, y):
    mean = 0.0
    if x > 0:  # Here.
        mean = 1.0
    yield observe(Normal(mean, 1.0), y)


def optional(x, y):
    if x > 0:  # Here.
        yield observe(Normal(x, 1.0), y)


def heavy(x, y):
    yield observe(StudentT(3.0, x, 1.0), y)  # Here.


def weighed(x, y):
    yield factor(-x)  # Here.


def child(x, y):
    yield observe(Normal((yield sample(None, Normal(x, 1.0))), 1.0), y)  # Here.


def solved(x, y):
    root = optimize.brentq(lambda r: r**3 + r - x, -99.0, 99.0)  # Here.
    yield observe(Normal(root, 1.0), y)


@model
def stopped(y):
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(x, 1.0))
        yield observe(Normal(x, 1.0), y[t])
        if x > 3:  # Here.
            break


@model
def listed(y):
    xs = [0.0]
    for t in range(len(y)):
        xs.append((yield sample(("x", t), Normal(xs[-1], 1.0))))  # Here.
        yield observe(Normal(xs[-1], 1.0), y[t])


@model
def drawn(dist, y):
    x = yield sample("x", dist)  # Here.
    yield observe(Normal(x, 1.0), y)


@model
def remembered(y):
    z = np.zeros(len(y), int)
    for t in range(len(y)):
        z[t] = yield sample(("x", t), Bernoulli(0.5))  # Here.
    yield observe(Normal(z, 1.0), y)


@model
def summed(y):
    level = 0.0
    for t in range(len(y)):
        level = 0.9 * level + (yield sample(("x", t), Bernoulli(0.5)))  # Here.
        yield observe(Normal(level, 1.0), y[t])


USES = {
    exponential: "applies `exp` to it",
    square: "multiplies it",
    ratio: "divides by it",
    scale: "the scale of an observation",
    threshold: "branches on it",
    optional: "branches on it",
    heavy: "an observation from `StudentT`",
    weighed: "a `factor`",
    child: "a draw with no name depends on it",
    solved: "runs in Python",
}
CASES = [(use, walk(use), reason) for use, reason in USES.items()] + [
    (stopped, stopped(np.ones(5)), "branches on it"),
    (listed, listed(np.ones(5)), "that grows"),
    (drawn, drawn(Gamma(2.0, 1.0), 1.0), "is no `Normal`"),
    (drawn, drawn(LogNormal(0.0, 1.0), 1.0), "is no `Normal`"),
    (drawn, drawn(stats.skewnorm(2), 1.0), "is no `Normal`"),
    (drawn, drawn(stats.rv_discrete(values=([0, 0.5], [0.5, 0.5])), 1.0), "whole numbers"),
    (drawn, drawn(Poisson(2.0), 1.0), "no bounds"),
    (drawn, drawn(Normal(np.zeros(500), 1.0), np.ones(500)), "holds 500 such numbers"),
    (drawn, drawn(Bernoulli(np.full(1000, 0.5)), np.ones(1000)), r"1.1e\+301 rows"),
    (remembered, remembered(np.ones(30)), "1,073,741,824 rows, since later steps use `z`"),
    (summed, summed(np.ones(20)), "1,048,576 rows"),
]


@pytest.mark.parametrize(("source", "m", "reason"), CASES)
def test_it_is_refused_at_its_line(source, m, reason):
    lines, first = inspect.getsourcelines(source)
    line = first + next(at for at, text in enumerate(lines) if "# Here." in text)
    message = rf'"x" cannot be integrated out, .*{reason}.*\n  at test_refusals.py line {line}$'
    with pytest.raises(CompileError, match=message):
        SMC(m.marginalize("x"))


def test_other_samplers_and_explain_say_the_same():
    m = walk(exponential).marginalize("x")
    assert "applies `exp`" in explain(m).reason
    with pytest.raises(CompileError, match="applies `exp`") as caught:
        NUTS(m)
    assert "TemperedSMC" not in str(caught.value)


def test_names():
    m = switching([0.1, 0.2])
    with pytest.raises(CompileError, match=r'no draw "wilde".*"wild"'):
        SMC(m.marginalize(["x", "wilde"]))
    with pytest.raises(CompileError, match='no draw "size"'):
        SMC(m.marginalize("size"))
    with pytest.raises(CompileError, match='the draw "x" depends on it'):
        SMC(m.marginalize("wild"))
    with pytest.raises(CompileError, match="each of its paths would need a filter"):
        SMC(m.marginalize(["wild", "x"]))
    for wrong in (("x", 3), [("x", 3)], [None], 3):
        with pytest.raises(TypeError, match="without their indices"):
            m.marginalize(wrong)
    assert m.marginalize(("x", "drift")).prefixed("a")._integrated == ("a.drift", "a.x")


def test_a_submodel_cannot_integrate():
    @model
    def outer(y):
        yield from switching(y).marginalize("x")

    with pytest.raises(ModelError, match="only the outermost model"):
        SMC(outer([0.1]), particles=5).run()


@slow
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
def test_explain_and_the_summary_name_what_could_be_integrated_out():
    m = seasonal(np.linspace(319, 330, 60)).fix({"sd": SEASONAL_SD})
    call = 'm.marginalize(["level", "slope", "months", "shock"])'
    assert call in repr(explain(m))
    assert call in " ".join(SMC(m, seed=0).run().summary().split())
    assert repr(explain(switching([0.1]))).endswith('m.marginalize(["drift", "x"])')
    assert repr(explain(switching([0.1]).marginalize("x"))).endswith('m.marginalize(["drift"])')
    assert "marginalize" not in repr(explain(walk(exponential)))
