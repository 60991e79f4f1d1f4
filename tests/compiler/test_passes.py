"""Each pass on the example in its docstring, and the kernel as plain Numba code."""

import textwrap

import numba
import numpy as np

from ppl import SMC, model, observe, sample
from ppl.compiler import _translation
from ppl.compiler._backend import machine_code, support
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.jumps import simplify_jumps
from ppl.compiler._ir.liveness import remove_dead_code
from ppl.compiler._ir.nesting import nest_expressions
from ppl.compiler._ir.particle_loops import group_into_particle_loops
from ppl.compiler._ir.printing import show
from ppl.compiler._ir.steps import split_into_steps
from ppl.compiler._ir.variation import Variation
from ppl.distributions import Normal

a, b, c, x, slot = (ir.Var(float, name) for name in ("a", "b", "c", "x", "slot"))


def let(target, text, *operands, cost=ir.Cost.VECTOR):
    return ir.Assign((target,), text, operands, cost)


def text(lines):
    return textwrap.dedent(lines).lstrip("\n")


def test_jumps_become_branches():
    block = ir.Block()
    block.body = [let(a, "f()"), ir.If(a, [let(b, "1"), ir.Jump(block)]), let(b, "2")]
    assert show(simplify_jumps([block])) == "a = f()\nif a:\n    b = 1\nelse:\n    b = 2\n"


def test_dead_code_goes_even_round_a_loop():
    pause = ir.Suspend()
    body = [let(a, "f()"), ir.Loop([let(b, "{0} + 1", b), pause, ir.Check(a, 1)])]
    assert remove_dead_code(body, ()) == {pause: {a}}
    assert show(body) == "a = f()\nloop:\n    suspend\n    check a\n"


def test_steps():
    pause = ir.Suspend()
    step, places = split_into_steps([let(a, "f()"), pause, let(b, "g()")], ir.Var(int, "place"))
    assert places == {pause: 1}
    assert show([step]) == text("""
        block:
            loop:
                block_1:
                    here = place == 0
                    if here:
                        a = f()
                        place = 1
                        leave block
                    here_1 = place == 1
                    if here_1:
                        b = g()
                        place = (-1)
                        leave block
                    leave block
    """)


def test_variation_spreads_through_tests_and_jumps():
    block = ir.Block()
    block.body = [ir.If(x, [ir.Jump(block)]), let(b, "{0}", a)]
    variation = Variation([let(a, "1"), let(x, "f({0})", slot), block, let(c, "{0}", a)], [slot])
    assert variation.variables == {slot, x, b}


def test_particle_loops():
    body = [
        let(a, "normal({0})", slot, cost=ir.Cost.SCALAR),
        let(x, "1 + {0}", a),
        let(b, "log(2)"),
        let(c, "{0} - {1}", x, b),
    ]
    grouped = group_into_particle_loops(body, Variation(body, [slot]), ir.Var(int))
    assert [getattr(node, "body", node) for node in grouped] == [body[2], body[:1], body[1::2]]
    assert [loop.vectorises for loop in grouped[1:]] == [False, True]


def test_nesting_stops_where_an_operand_changes():
    first, second = ir.Var(float), ir.Var(float)
    body = [
        let(first, "{0} - 1", a),
        let(second, "{0} + 1", b),
        let(b, "2 * {0}", first),
        let(c, "{0}", second),
    ]
    nest_expressions(body, ())
    assert show(body) == "v_1 = b + 1\nb = 2 * (a - 1)\nc = v_1\n"


def test_numbas_own_front_end_makes_the_same_of_a_kernel(monkeypatch):
    @model
    def small(y):
        for t in range(len(y)):
            x = yield sample(("x", t), Normal(0, 1))
            yield observe(Normal(x // 0.3, np.exp(x)), y[t])

    def evidence():
        monkeypatch.setattr(_translation, "_remembered", {})
        monkeypatch.setattr(machine_code, "_loaded", {})
        return SMC(small([0.1, 0.5]), seed=0, engine="compiled").run().log_evidence

    def by_numba(source):
        exec(source, namespace := dict(support.NAMESPACE))
        used.append(source)
        return numba.njit(error_model="numpy")(namespace["kernel"])

    direct, used = evidence(), []
    monkeypatch.setattr(machine_code, "as_intrinsic", by_numba)
    monkeypatch.setattr(machine_code.cache, "read", lambda key: None)
    monkeypatch.setattr(machine_code.cache, "write", lambda key, code: None)
    assert evidence() == direct and used
