"""What the four samplers of parameters have in common."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats

from ppl import (
    PMMH,
    SMC2,
    CompileError,
    DiagnosticWarning,
    ModelError,
    ParticleGibbs,
    PerformanceWarning,
    TemperedSMC,
    model,
    observe,
    sample,
)
from ppl.distributions import (
    Bernoulli,
    Dirichlet,
    Distribution,
    Multinomial,
    Normal,
    Poisson,
    Support,
    Uniform,
)
from ppl.engines._compiled import runner, whole_runs
from tests.compiler.agreement import assert_same, without_gradients
from tests.smc.exact import SERIES, autoregression, change_times, changes
from tests.speed import slow, slow_if
from tests.statistics import mean_agrees, replicates

pytestmark = pytest.mark.filterwarnings("ignore:.*(too noisy|quadratic|accepted a move)")

CHAIN = {"particles": 4, "draws": 12, "warmup": 25}
SAMPLERS = {
    "TemperedSMC": lambda m, params, **o: TemperedSMC(m, **{"particles": 12} | o),
    "SMC2": lambda m, params, **o: SMC2(
        m, params=params, **{"particles": 20, "inner_particles": 3} | o
    ),
    "PMMH": lambda m, params, **o: PMMH(m, params=params, **CHAIN | o),
    "ParticleGibbs": lambda m, params, **o: ParticleGibbs(m, params=params, **CHAIN | o),
}


@pytest.fixture(params=SAMPLERS)
def make(request):
    return lambda m, params, **options: SAMPLERS[request.param](m, params, **{"seed": 0} | options)


def assert_same_result(first, second):
    names = sorted(first._paths.names(), key=str)
    assert names == sorted(second._paths.names(), key=str)
    for figure in ("weights", "increments", "acceptance"):
        assert_same(getattr(first, figure), getattr(second, figure))
    for name in names:
        assert_same(first[name], second[name])


@model
def part(y):
    for t in range(len(y)):
        count = yield sample(("count", t), Poisson(0.7))
        shift = yield sample(
            ("shift", t), Normal(np.zeros(2), 1.0 + count), proposal=Normal(np.ones(2), 2.0)
        )
        yield observe(Normal(shift.sum(), 1.0), y[t])
        if count > 1:
            return


@model
def uneven(y):
    """Particles end at different steps, names have fields, and there are pins and proposals."""
    mu = yield sample("mu", Normal(0.0, 1.0))
    known = yield sample("known", Normal(mu, 1.0))
    for k in range(2):
        yield from part(y).prefixed(f"part{k}")
    yield sample("last", Normal(known, 1.0), proposal=Normal(0.0, 2.0))


@pytest.mark.parametrize(
    ("m", "params"),
    [
        (autoregression(SERIES), ["a"]),
        (changes(SERIES[:3]), ["rate"]),
        (change_times(SERIES[:3]), ["count"]),
        (uneven(SERIES[:2]).condition({"known": 0.5}), ["mu"]),
    ],
)
@slow_if(lambda params: params != ["a"])
@pytest.mark.filterwarnings("ignore:particles that were resampled together")
@without_gradients
def test_the_engines_agree(make, m, params):
    tasks, compiled = (make(m, params, engine=engine).run() for engine in ("tasks", "compiled"))
    assert (tasks.engine, compiled.engine) == ("tasks", "compiled")
    assert_same_result(tasks, compiled)


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
@slow_if(lambda engine: engine == "tasks")
def test_steps_copies_and_results_on_the_way_change_nothing(make, engine):
    whole = make(autoregression(SERIES), ["a"], engine=engine).run()
    sampler = make(autoregression(SERIES), ["a"], engine=engine)
    while not sampler.done:
        sampler.result()
        original, sampler = sampler, sampler.copy()
        original.step()
        sampler.step()
    assert_same_result(whole, sampler.result())
    assert_same_result(whole, pickle.loads(pickle.dumps(whole)))


def test_threads_fuel_and_room_change_nothing(make, monkeypatch, eager_teams):
    m, options = autoregression(SERIES), {"engine": "compiled", "particles": 600}
    plain = make(m, ["a"], threads=1, **options).run()
    monkeypatch.setattr(runner, "_FUEL", 100)
    assert_same_result(plain, make(m, ["a"], threads=3, **options).run())
    monkeypatch.setattr(whole_runs, "_MOST_ANCESTORS", 0)
    assert_same_result(plain, make(m, ["a"], threads=1, **options).run())


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
@slow_if(lambda engine: engine == "tasks")
def test_missing_data_and_a_misspelt_condition_are_reported(make, engine):
    with pytest.warns(DiagnosticWarning, match="1 observed value is missing") as caught:
        make(autoregression(np.array([0.5, np.nan, 1.0])), ["a"], engine=engine).run()
    assert sum("missing" in str(warning.message) for warning in caught) == 1
    with pytest.raises(ModelError, match='condition was given "z"'):
        make(autoregression(SERIES).condition({"z": 1.0}), ["a"], engine=engine).step()


def test_a_computed_nan_is_no_missing_value(make):
    @model
    def computed():
        a = yield sample("a", Normal(0.0, 1.0))
        x = yield sample("x", Normal(a, 1.0))
        yield observe(Normal(0.0, 1.0), x if x > 0 else math.nan)

    with pytest.raises(ModelError, match="NaN for only some particles"):
        make(computed(), ["a"], engine="compiled").run()


@slow_if(lambda make: make in ("PMMH", "ParticleGibbs"))
def test_a_model_that_outgrows_compiled_code_goes_on_with_tasks(make, monkeypatch):
    @model
    def growing():
        a = yield sample("a", Normal(0.0, 1.0))
        big = 1
        for t in range(2):
            big *= 10**10 + (yield sample(("b", t), Bernoulli(0.5)))
            yield observe(Normal(a + math.log(big) % 1, 1.0), 0.0)

    with pytest.raises(CompileError, match="beyond 64 bits"):
        make(growing(), ["a"], engine="compiled").run()
    monkeypatch.setattr("ppl.engines._choice.TINY_JOB_STATEMENTS", 100)
    monkeypatch.setattr("ppl.engines._tasks.engine.LARGE_JOB_STEPS", 1)
    with pytest.warns(PerformanceWarning, match="beyond 64 bits"):
        result = make(growing(), ["a"]).run()
    assert_same_result(result, make(growing(), ["a"], engine="tasks").run())


@slow_if(lambda make: make != "ParticleGibbs")
def test_an_error_in_the_model_keeps_its_type_and_leaves_nothing_suspended(
    make, suspended_greenlets
):
    @model
    def broken():
        a = yield sample("a", Normal(0.0, 1.0))
        yield observe(Normal((yield sample("x", Normal(a, 1.0))), 1.0), 0.0)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        make(broken(), ["a"], engine="tasks").run()
    assert suspended_greenlets() == 0


class Spike(Distribution):
    def draw(self, rng):
        return 0.0

    def log_prob(self, x):
        return 0.0 if x == 0 else -math.inf


class Flag(Distribution):
    support = Support(discrete=True)

    def draw(self, rng):
        return rng.uniform() < 0.5

    def log_prob(self, x):
        return -math.log(2)


class Times(Distribution):
    def draw(self, rng):
        return np.ones(1 + (rng.uniform() < 0.5))

    def log_prob(self, x):
        return -math.log(2)


@slow
def test_a_point_mass_keeps_its_value_to_itself_and_a_bool_steps_evenly():
    @model
    def spike_and_slab():
        is_on = yield sample("is_on", Flag())
        yield sample("x", Normal(0.0, 0.1) if is_on else Spike())

    results = replicates(TemperedSMC, spike_and_slab(), 8, engine="compiled")
    assert mean_agrees(results, "is_on", 0.5, ceiling=0.1)
    options = {"params": ["is_on"], "particles": 3, "warmup": 0, "draws": 200, "seed": 0}
    pair = [
        ParticleGibbs(spike_and_slab(), engine=e, **options).run() for e in ("tasks", "compiled")
    ]
    assert_same_result(*pair)
    assert 0.3 < pair[0].mean("is_on") < 0.7


@pytest.mark.parametrize("name", ["TemperedSMC", "ParticleGibbs"])
def test_draws_of_random_shape_are_refused_and_scipy_atoms_are_not(name):
    @model
    def single(dist):
        x = yield sample("x", dist)
        yield observe(Normal(np.sum(x), 0.01), 2.0)

    with pytest.raises(TypeError, match="varying shape or type"):
        SAMPLERS[name](single(Times()), [], seed=0, engine="tasks").run()
    atoms = stats.rv_discrete(values=([1.5, 2.0], [0.5, 0.5]))()
    assert SAMPLERS[name](single(atoms), [], seed=0, engine="tasks").run().mean(
        "x"
    ) == pytest.approx(2)


@slow_if(lambda make: make == "ParticleGibbs")
def test_empty_and_constant_parameters_pass_and_a_multinomial_is_refused(make):
    @model
    def odd():
        yield sample("none", Uniform(np.zeros(0), 1.0))
        yield sample("one", Dirichlet(np.ones(1)))
        counts = yield sample("counts", Multinomial(5, np.full(2, 0.5)))
        yield observe(Normal(counts[0], 1.0), 1.0)

    sampler = make(odd(), ["none", "one"], engine="tasks")
    assert sampler.run().mean("one") == pytest.approx([1])
    if not isinstance(sampler, TemperedSMC):
        with pytest.raises(ModelError, match='"counts" cannot be in params'):
            make(odd(), ["counts"], engine="tasks").run()
