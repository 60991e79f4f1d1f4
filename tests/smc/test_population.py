"""The parts of the population seam that SIS and SMC do not use."""

import numpy as np
import pytest
from scipy import stats

from ppl import model, observe, sample
from ppl.distributions import Normal
from ppl.results._paths import Column
from ppl.smc._engines import start_population
from tests.compiler.agreement import assert_same
from tests.compiler.test_language import Y, jumps, tracking
from tests.models import linear, locally_optimal


@pytest.fixture(params=["tasks", "compiled"])
def start(request):
    return lambda m, key=1: start_population(request.param, m, 3, key, (), None)


def given(name, **values):
    return {
        name: Column(np.array([int(slot[1:]) for slot in values]), np.array(list(values.values())))
    }


def test_given_values_replace_draws_and_the_increments_are_apart(start):
    population, free = (start(linear([0.5, 0.1], propose=locally_optimal)) for _ in range(2))
    step = population.advance(given(("x", 0), _1=0.25))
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
    population.advance()
    population.advance(given(("x", 1), _0=0.5, _1=0.5))
    same = population.same_state(np.array([0, 0, 2]), population.take(), np.array([1, 2, 2]))
    assert same.tolist() == [not keeps_total, False, True]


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


@pytest.mark.parametrize(
    ("m", "name", "values"),
    [
        (jumps(Y), "count", [2, 0]),
        (tracking(Y.reshape(3, 2), np.eye(4), np.eye(2, 4)), "s", np.arange(8.0).reshape(2, 4)),
    ],
)
def test_the_engines_agree_on_a_history_of_given_values_and_exchanges(m, name, values):
    def history(engine):
        home, away = (start_population(engine, m, 4, key, (), None) for key in (1, 2))
        steps = [home.advance({(name, 0): Column(np.array([1, 3]), np.array(values))})]
        away.advance()
        away.resample(np.array([3, 0, 0, 1]))
        steps += [
            home.advance(),
            away.advance({(name, 1): Column(np.array([0, 2]), np.array(values))}),
        ]
        home.resample(np.array([1, 1, 3, 2]))
        home.put(np.array([0, 3]), away.take(np.array([2, 1])))
        steps.append(home.advance())
        paths = home.paths()
        columns = [paths.column(site).spread(4) for site in sorted(paths.names())]
        return [*(step[:3] for step in steps), paths.accumulated("log_prior"), *columns]

    for pair in zip(history("tasks"), history("compiled"), strict=True):
        assert_same(*pair)
