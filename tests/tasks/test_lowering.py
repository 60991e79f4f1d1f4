"""Each pass on its own. `test_differential` checks them together."""

import ast
import textwrap

import pytest

from ppl.tasks._lowering.desugar import Desugar
from ppl.tasks._lowering.hoist import Hoist
from ppl.tasks._lowering.instrument import AdoptGenerators, CheckDiscards, NoteBindings
from ppl.tasks._lowering.jumps import ExplicitJumps
from ppl.tasks._lowering.prepare import Simplify, mangle_private_names
from ppl.tasks._lowering.reentry import Reentry
from ppl.tasks._lowering.scope import Callee, LoweringOptions, NotLowerableError, Scope


def after(make_pass, source, *arguments):
    scope = Scope(LoweringOptions(), frozenset("abcx"), lambda _: Callee.UNKNOWN, frozenset())
    body = make_pass(scope).block(ast.parse(textwrap.dedent(source)).body, *arguments)
    text = ast.unparse(ast.fix_missing_locations(ast.Module(body, [])))
    return text.replace("'<ppl runtime>'", "RT").replace("_ppl_", "_").splitlines()


def test_simplify():
    assert after(lambda _: Simplify("self"), "global g\nx: int = super().f") == [
        "pass",
        "x = super(__class__, self).f",
    ]


def test_mangling():
    tree = ast.parse("def f(__a): return __a + __b__ + g(__c=1)")
    mangle_private_names(tree, "_Owner")
    assert ast.unparse(tree) == "def f(_Owner__a):\n    return _Owner__a + __b__ + g(__c=1)"


def test_desugar_names_the_iterator_of_a_loop_that_suspends():
    assert after(Desugar, "for x in a: b") == ["for x in a:", "    b"]
    assert after(Desugar, "for x in range(3): yield")[:3] == [
        "_0 = RT.iterate(range(3))",
        "for _1 in _0:",
        "    x = _1",
    ]


def test_hoist_keeps_the_order_of_evaluation():
    lines = after(Hoist, "x = a[0] + (yield b) + c")
    assert lines == ["_0 = a[0]", "_1 = (yield b)", "x = _0 + _1 + c", "_0 = _1 = None"]


def test_hoist_refuses_a_yield_that_it_cannot_reach():
    scope = Scope(LoweringOptions(), frozenset(), lambda _: Callee.UNKNOWN, frozenset())
    with pytest.raises(NotLowerableError, match="line 1"):
        Hoist(scope).function(ast.parse("def f(a=(yield)): pass").body)


def test_a_finally_block_finishes_the_jump_that_it_interrupted():
    lines = after(ExplicitJumps, "try: return a\nfinally: yield")
    assert lines[-3:] == ["    yield", "    if _0 == 'return RESULT':", "        return _1"]


def test_reentry_guards():
    assert after(Reentry, "a = 1\nwhile a:\n a = yield a", frozenset()) == [
        "if not _seek:",
        "    a = 1",
        "while _seek <= 1 if _seek else a:",
        "    _point = 1",
        "    a = (yield ((_seek := 0) if _seek else a))",
    ]


def test_instrumenting_passes():
    assert after(AdoptGenerators, "a = f()") == ["a = RT.adopt(f())"]
    assert after(lambda s: CheckDiscards(s, {"a"}), "a = f()\nb = f()") == [
        "a = f()",
        "b = RT.discard(f())",
    ]
    assert after(NoteBindings, "a, b = c")[1:] == [
        "_bindings.note('a', a)",
        "_bindings.note('b', b)",
    ]
