"""The parts of the population seam that SIS and SMC do not use."""

import functools
import math

import numpy as np
import pytest
from scipy import stats

from ppl import model, observe, sample
from ppl.compiler._staging.stage import CompilePlan
from ppl.distributions import Bernoulli, Normal, Uniform
from ppl.engines._choice import choose_engine
from ppl.engines._engine import Order, Setup
from ppl.modeling._choices import choices_of, site_type_of
from ppl.modeling._offers import EVERY_SLOT, Offer, Offers
from tests.compiler.agreement import assert_same
from tests.compiler.test_language import Y, jumps, tracking
from tests.models import linear, locally_optimal


def engine_for(name, m):
    return choose_engine(name, Setup(m, (), None, CompilePlan(takes_offers=True)), 1)


@pytest.fixture(params=["tasks", "compiled"])
def start(request):
    engine = functools.cache(functools.partial(engine_for, request.param))
    return lambda m, key=1: engine(m).start(3, key)


def offer(name, *values, **options):
    """To each slot whose value is not None."""
    draws = [(name, site_type_of(name, value, Normal(0, 1)), value, (0.0,) * 4) for value in values]
    runs = [[] if draw[2] is None else [draw] for draw in draws]
    return Offer(choices_of(runs), **options)


def test_offered_values_replace_draws_and_the_increments_are_apart(start):
    population, free = (start(linear([0.5, 0.1], propose=locally_optimal)) for _ in range(2))
    population.steer(Offers(offer(("x", 0), None, 0.25)))
    step = population.advance()
    free.advance()
    x, drawn = (p.paths().column(("x", 0)).values for p in (population, free))
    assert x.tolist() == [drawn[0], 0.25, drawn[2]] and step.observed
    assert step.log_prior == pytest.approx(stats.norm.logpdf(x))
    assert step.log_likelihood == pytest.approx(stats.norm.logpdf(0.5, x, 0.1**0.5))
    assert step.log_likelihood + step.log_correction == pytest.approx(
        [stats.norm.logpdf(0.5, 0, 1.1**0.5)] * 3
    )
    assert population.advance().log_prior == pytest.approx(
        stats.norm.logpdf(population.paths().column(("x", 1)).values, 0.5 * x + 0.2, 0.1**0.5)
    )
    last = population.advance()
    assert not last.observed and not last.log_likelihood.any()


def test_the_first_offer_counts_and_a_pinned_one_is_weighed(start):
    population = start(linear([0.5]))
    everywhere = offer(("x", 0), 2.0, is_pinned=True, group=EVERY_SLOT)
    population.steer(Offers(offer(("x", 0), 1.0, first=11), everywhere), np.arange(10, 13))
    step = population.advance()
    assert population.paths().column(("x", 0)).values.tolist() == [2, 1, 2]
    assert step.log_correction == pytest.approx(np.array([1, 0, 1]) * stats.norm.logpdf(2))


def test_an_impossible_offer_rules_out_and_one_of_another_kind_is_passed_over(start):
    @model
    def root():
        x = yield sample("x", Uniform(0, 1))
        yield observe(Normal(math.sqrt(x), 1), 0.0)

    population = start(root())
    population.steer(Offers(offer("x", -1.0, 1, np.ones(2))))
    assert population.advance().log_correction.tolist() == [-math.inf, 0, 0]
    free = start(root())
    free.advance()
    assert_same(population.paths().column("x").values, free.paths().column("x").values)


def test_signatures_tell_which_sites_a_step_drew(start):
    @model
    def branching():
        k = yield sample("k", Bernoulli(0.5))
        yield sample(("x", k), Normal(0, 1))
        yield observe(Normal(0, 1), 0.0)

    population = start(branching())
    population.steer(Offers(offer("k", 1, 0, 1), describes=True))
    population.advance()
    first, second, third = population.live.signatures()
    assert first == third != second


@pytest.mark.parametrize("keeps_total", [False, True])
def test_live_states_coincide_only_when_the_past_is_forgotten(keeps_total, start):
    @model
    def markov():
        x = 0.0
        for t in range(3):
            x = yield sample(("x", t), Normal(x, 1))
            yield observe(Normal(x, 1), 0.0)

    @model
    def running_total():
        total = 0.0
        for t in range(3):
            total += yield sample(("x", t), Normal(0, 1))
            yield observe(Normal(total, 1), 0.0)

    population = start(running_total() if keeps_total else markov())
    population.steer(Offers(offer(("x", 1), 0.5, 0.5)))
    population.advance()
    population.advance()
    same = population.take(np.array([0, 0, 2])).live.same_as(population.live, np.array([1, 2, 2]))
    assert same.tolist() == [not keeps_total, False, True]
    assert population.take(np.array([0, 1])).live.differences() == ["total"] * keeps_total


def test_particles_move_between_populations_and_draw_by_their_new_slot(start):
    m = linear([0.5, 0.1])
    home, away = start(m), start(m, key=2)
    home.advance(), away.advance()
    visitor = away.paths().column(("x", 0)).values[2]
    unchanged = home.take()
    home.put(np.array([0]), away.take(np.array([2])))
    noises = []
    for population in (home, unchanged):
        population.advance()
        column = population.paths().column
        noises.append(column(("x", 1)).values - 0.5 * column(("x", 0)).values)
    assert home.paths().column(("x", 0)).values[0] == visitor
    assert noises[0] == pytest.approx(noises[1])
    with pytest.raises(ValueError, match="steps"):
        home.put(np.array([0]), away.take(np.array([2])))


CASES = [
    (jumps(Y), "count", [2, 0]),
    (tracking(Y.reshape(3, 2), np.eye(4), np.eye(2, 4)), "s", np.arange(8.0).reshape(2, 4)),
]


@pytest.mark.parametrize(("m", "name", "values"), CASES)
def test_the_engines_agree_on_a_history_of_offers_and_exchanges(m, name, values):
    def history(engine):
        home, away = map(functools.partial(engine_for(engine, m).start, 4), (1, 2))
        home.steer(Offers(offer((name, 0), None, values[0], None, values[1])))
        away.steer(Offers(offer((name, 1), values[0], None, values[1], first=4)), np.arange(4, 8))
        steps = [home.advance()]
        away.advance()
        away.resample(np.array([3, 0, 0, 1]))
        steps += [home.advance(), away.advance()]
        home.resample(np.array([1, 1, 3, 2]))
        home.put(np.array([0, 3]), away.take(np.array([2, 1])))
        steps.append(home.advance())
        paths = home.paths()
        columns = [paths.column(site).spread(4) for site in sorted(paths.names())]
        return [*(step[:3] for step in steps), paths.accumulated("log_prior"), *columns]

    for pair in zip(history("tasks"), history("compiled"), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize(("m", "name", "values"), CASES)
def test_the_engines_describe_whole_runs_alike(m, name, values):
    order = Order(300, 1, Offers(offer((name, 1), *values), describes=True))
    tasks, compiled = (engine_for(engine, m).run(order) for engine in ("tasks", "compiled"))
    assert list(tasks.choices.families) == list(compiled.choices.families)
    for site_type, family in tasks.choices.families.items():
        for pair in zip(family, compiled.choices.families[site_type], strict=True):
            assert_same(*pair)
    assert_same(tasks.log_weight, compiled.log_weight)
    densities = sum(np.nansum(f.log_density, axis=0) for f in tasks.choices.families.values())
    assert densities == pytest.approx(compiled.log_base)
