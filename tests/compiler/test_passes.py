"""Each pass on the example in its docstring."""

import textwrap

import pytest

from ppl import model, observe, sample
from ppl.compiler import _library  # noqa: F401 (it registers)
from ppl.compiler._backend.generate import lower_checks, place_in_memory, spend_fuel
from ppl.compiler._backend.storage import assign_storage
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.block_calls import call_on_blocks
from ppl.compiler._ir.hoisting import hoist_from_steps
from ppl.compiler._ir.jumps import simplify_jumps
from ppl.compiler._ir.liveness import remove_dead_code
from ppl.compiler._ir.nesting import nest_expressions
from ppl.compiler._ir.particle_loops import group_into_particle_loops
from ppl.compiler._ir.printing import show
from ppl.compiler._ir.refreshing import add_refreshes
from ppl.compiler._ir.sites import ObserveSite, RecordSite, SampleSite, SiteNode
from ppl.compiler._ir.steps import split_into_steps
from ppl.compiler._ir.variation import Variation
from ppl.compiler._ir.work import total_of, work_in
from ppl.compiler._purposes.history import keep_latest
from ppl.compiler._purposes.offers import take_offers
from ppl.compiler._purposes.tracing import trace_sites
from ppl.compiler._purposes.weights import Tallies, weigh_sites
from ppl.compiler._staging.interpreter import Interpreter
from ppl.compiler._staging.plans import CompilePlan, Learned
from ppl.compiler._staging.stage import Stage
from ppl.distributions import Normal

a, b, c, x = (ir.Var(float, name) for name in "abcx")
t, slot, health = (ir.Var(int, name) for name in ("t", "slot", "health"))
ok = ir.Var(bool, "ok")


def assert_shown(body, lines):
    assert show(body) == textwrap.dedent(lines).lstrip("\n")


@model
def walk(y):
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(x, 1.0))
        yield observe(Normal(x, 0.5), y[t])


def test_hoisting():
    body = [ir.Assign(b, ops.LOG(a)), ir.Assign(c, ops.EXP(x)), ir.Assign(x, ops.ADD(c, b))]
    hoist_from_steps(body := [ir.Loop([*body, ir.Suspend()])], ())
    assert_shown(
        body,
        """
        b = log(a)
        loop:
            c = exp(x)
            x = c + b
            suspend
        """,
    )


def test_refreshes():
    reads, once, is_due = (ir.Var(bool, name) for name in ("reads", "once", "is_due"))
    loop = ir.Loop([ir.Assign(x, ops.MUL(x, b)), end := ir.Suspend()])
    body = [ir.If(reads, [ir.Assign(a, ops.SIN(c))]), ir.Assign(b, ops.EXP(a))]
    body += [ir.Assign(x, ops.LOG(a)), loop]
    followed = add_refreshes(body, {end: {x, b}}, [reads], once, set(), lambda: ([], is_due))
    assert followed == {reads}
    assert_shown(
        loop.body[2:],
        """
        if is_due:
            a = sin(c)
            b = exp(a)
        """,
    )


def staged(**plan):
    stage = Stage(Learned((walk([0.1, 0.2]), None, None)), CompilePlan(**plan))
    Interpreter(stage).run()
    return stage


def the(kind, stage):
    (site,) = [node for node in ir.walk(*stage.body) if isinstance(node, kind)]
    return site


def test_the_staged_program_shows_its_sites_and_no_purpose():
    text = show(staged().body)
    assert "sample ('x', t): x_1 ~ Normal" in text and "observe: " in text
    assert not any(word in text for word in ("log_prior", "health", "sites", "offers"))
    assert show(staged(takes_offers=True).body) == text


def test_tracing():
    traced = trace_sites(stage := staged())
    draw, returned = traced[the(SampleSite, stage)], traced[the(RecordSite, stage)]
    assert draw.is_draw and draw.is_counted and draw.pattern.name([3]) == ("x", 3)
    assert returned.pattern is None and returned.number != draw.number
    site = the(SampleSite, stage)
    written = [node.value for node in ir.walk(*site.after) if isinstance(node, ir.Write)]
    assert written == [site.name.numbers[0].var, site.value.var]


def test_offers():
    stage, tallies = staged(), Tallies()
    site, traced = the(SampleSite, stage), trace_sites(stage)
    length = len(site.draw)
    take_offers(stage, tallies, traced)
    written = {var for node in ir.walk(*site.draw[length:]) for var in ir.writes(node)}
    assert {site.value.var, tallies.correction, tallies.signature} <= written
    assert traced[site].description not in [other.number for other in traced.values()]


def test_history():
    stage = staged(forgets=True)
    state = keep_latest(stage, Tallies()).state
    draw, observation = the(SampleSite, stage), the(ObserveSite, stage)
    assert {latest.name for latest in state.latest} == {"x", None}
    assert show(draw.after).endswith("visits = visits + 1\nstamp = visits\n")
    assert not draw.may_skip_density and state.log_prior in ir.variables(*draw.density)
    assert {var.name for var in observation.suspension.keeps} == {"x", "t"}


def test_weights():
    stage = staged()
    draw, observation = the(SampleSite, stage), the(ObserveSite, stage)
    weigh_sites(stage.body, tallies := Tallies())
    nodes = list(ir.walk(*stage.body))
    assert observation.suspension in nodes and not any(isinstance(n, SiteNode) for n in nodes)
    (option,) = [node for node in nodes if isinstance(node, ir.If) and node.is_option]
    assert option.then[:-1] == draw.density and option.then[-1].target is tallies.prior


def test_jumps_become_branches():
    block = ir.Block()
    block.body = [ops.move(a, x), ir.If(ok, [ops.move(b, 1), ir.Jump(block)]), ops.move(b, 2)]
    assert_shown(simplify_jumps([block]), "a = x\nif ok:\n    b = 1.0\nelse:\n    b = 2.0\n")


def test_dead_code_goes_even_round_a_loop():
    pause = ir.Suspend()
    body = [ops.move(ok, 1), ir.Loop([ir.Assign(b, ops.ADD(b, 1)), pause, ir.Check(ok, 1)])]
    assert remove_dead_code(body, ()) == {pause: {ok}}
    assert_shown(body, "ok = True\nloop:\n    suspend\n    check ok\n")


def test_a_write_to_memory_is_never_dead():
    body = [ir.Read(a, t, 0), ir.Read(b, t, 1), ir.Write(t, 2, b)]
    remove_dead_code(body, ())
    assert_shown(body, "b = floats(t)[1]\nfloats(t)[2] = b\n")


def test_steps():
    pause = ir.Suspend()
    step, places = split_into_steps([ops.move(a, 1), pause, ops.move(b, 2)], ir.Var(int, "place"))
    assert places == {pause: 1}
    lines = """
        block:
            loop:
                block_1:
                    here = place == 0
                    if here:
                        a = 1.0
                        place = 1
                        leave block
                    here_1 = place == 1
                    if here_1:
                        b = 2.0
                        place = -1
                        leave block
                    leave block
    """
    assert_shown([step], lines)


def test_variation_spreads_through_tests_and_jumps():
    block = ir.Block()
    block.body = [ir.If(ok, [ir.Jump(block)]), ops.move(b, a)]
    variation = Variation([ops.move(a, 1), ops.move(ok, slot), block, ops.move(c, a)], [slot])
    assert variation.variables == {slot, ok, b}


def test_particle_loops():
    body = [
        ir.Assign(a, ops.NORMAL(slot)),
        ir.Assign(x, ops.ADD(1, a)),
        ir.Assign(b, ops.LOG(2)),
        ir.Assign(c, ops.SUB(x, b)),
    ]
    lines = """
        b = log(2.0)
        for particles:
            a = normal_from(slot)
        for particles, vectorised:
            x = 1.0 + a
            c = x - b
    """
    assert_shown(group_into_particle_loops(body, Variation(body, [slot]), health), lines)


def test_nesting_stops_where_an_operand_changes():
    first, second = ir.Var(float), ir.Var(float)
    body = [
        ir.Assign(first, ops.SUB(a, 1)),
        ir.Assign(second, ops.ADD(b, 1)),
        ir.Assign(b, ops.MUL(2, first)),
        ir.Assign(c, second),
    ]
    nest_expressions(body, ())
    assert_shown(body, "v_1 = b + 1.0\nb = 2.0 * (a - 1.0)\nc = v_1\n")


def test_checks():
    body = [ir.Check(ok, 1), ir.ParticleLoop(False, [ir.Check(ok, 2), ir.Read(x, t, 0)])]
    lower_checks(body, health)
    lines = """
        if not(ok):
            return 1
        for particles:
            v_1 = ok
            health = select(health < 2, health | select(v_1, 0, 4), health)
            if health < 2:
                x = floats(t)[0]
            else:
                x = 0.0
    """
    assert_shown(body, lines)


def test_checks_in_a_row_mark_the_health_once_and_the_first_that_fails_counts():
    checks = [ir.Check(ok, 1), ops.move(ok, False), ir.Check(ok, 2), ops.move(t, health)]
    lower_checks(body := [ir.ParticleLoop(True, checks)], health)
    lines = """
        for particles, vectorised:
            v_1 = ok
            ok = False
            v_2 = ok
            health = select(health < 2, health | select(v_1, select(v_2, 0, 4), 2), health)
            t = health
    """
    assert_shown(body, lines)


def test_fuel():
    spend_fuel(body := [ir.Loop([ops.move(a, b)])])
    lines = """
        loop:
            fuel = spend(fuel, 1, refill)
            if fuel < 0:
                return -2
            a = b
    """
    assert_shown(body, lines)


def test_memory():
    body = [ir.Assign(t, ops.ADD(t, 1)), ir.ParticleLoop(False, [ir.Assign(x, ops.MUL(x, t))])]
    storage = assign_storage(body, {x}, [t, x], {}, False)
    lines = """
        t = ints(shared)[0]
        t = t + 1
        for i in range(count):
            x = floats(work)[1056 + i]
            x = x * float(t)
            floats(out)[1056 + i] = x
        ints(shared)[0] = t
    """
    assert textwrap.dedent(lines) in show(place_in_memory(body, storage))


def test_the_types_of_a_statement_must_fit():
    with pytest.raises(TypeError, match="does not take"):
        ops.AND(a, t)
    with pytest.raises(TypeError, match="assigned"):
        ir.Assign(t, ops.ADD(t, a))


def test_a_branch_around_a_block_call_is_flattened():
    varying, y = [slot, health, ok, x], ir.Var(float, "y")
    branch = [ir.Assign(a, ops.LGAMMA(c)), ir.Assign(b, ops.ADD(x, a)), ir.Check(ops.GT(b, 0.0), 1)]
    body = [ir.If(ok, [*branch, ir.Assign(y, ops.LGAMMA(b))])]
    rows = call_on_blocks(body, Variation(body, varying), health, [y])
    assert a not in Variation(body, varying + rows).variables
    assert_shown(
        body,
        """
        v_1 = ok
        a = lgamma(c)
        b = x + a
        check select(v_1, b > 0.0, True)
        v_2 = select(v_1, b, 0.5)
        v_3 = lgamma(v_2) for all particles
        y = select(v_1, v_3, y)
        """,
    )


def test_work_is_counted_over_the_turns_of_loops():
    n, some = ir.Var(int, source=0), [ir.Assign(a, 1.0), ir.Assign(b, 2.0)]
    body = [ir.If(ok, some * 50, is_option=True), ir.Loop([ir.Loop(some, 3)], n)]
    assert total_of(work_in(body), [10]) == 2 + 10 * (1 + 3 * 2)
    assert total_of(work_in([ir.Loop([ir.Loop(some)], n)]), [0]) == 1
    assert total_of(work_in([ir.Loop([ir.Loop(some)], n)]), [1]) == float("inf")
