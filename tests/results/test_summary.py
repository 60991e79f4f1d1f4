import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

from ppl import (
    SIS,
    SMC,
    BackwardSmoother,
    DiagnosticWarning,
    LogLikelihood,
    TemperedSMC,
    factor,
    model,
    observe,
    record,
    sample,
)
from ppl.distributions import Bernoulli, Normal
from ppl.ising import Autologistic, Graph
from tests.models import linear, location
from tests.resuming import every_sampler, make
from tests.speed import slow_if


def row(summary, label):
    (line,) = [line for line in summary.splitlines() if line.startswith(f"{label}  ")]
    return line[len(label) :].split()


def prose(summary):
    return " ".join(summary.split())


@pytest.fixture(scope="module")
def long_run():
    return SMC(linear(np.sin(np.arange(750.0))), particles=300, seed=1, engine="compiled").run()


def test_750_states_fit_on_a_screen_and_their_collapse_is_named(long_run):
    with pytest.warns(DiagnosticWarning, match="collapsed"):
        summary = long_run.summary()
    lines = repr(summary).splitlines()
    assert len(lines) < 20 and max(map(len, lines)) <= 88 and "(742 more)" in summary
    assert row(summary, "x[0]")[-1] == "!" and row(summary, "x[749]")[-1] != "!"
    lowest = f"The lowest ESS was {long_run.ess.min():.0f}, at step {long_run.ess.argmin()}."
    assert lowest in prose(summary) and "Use BackwardSmoother" in prose(summary)
    assert len(long_run.summary("x").splitlines()) > 750


def test_a_row_has_the_weighted_figures_and_the_distinct_ancestors():
    result = SMC(linear(np.zeros(8)), particles=400, seed=0).run()
    name = ("x", 2)
    shares = np.bincount(np.unique(result[name], return_inverse=True)[1], result.weights)
    *figures, ancestors = map(float, row(result.summary(), "x[2]"))
    expected = [result.mean(name), result.std(name), *result.quantile(name, [0.05, 0.5, 0.95])]
    assert figures == pytest.approx(expected, rel=1e-3)
    assert ancestors == round(1 / (shares**2).sum())
    assert "No sign of trouble" in result.summary() and "x[2]" not in result.summary([("x", 3)])


@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
@pytest.mark.parametrize(
    ("sampler", "y", "particles", "advice"),
    [
        (SMC, [0.0, 0.0, 4.0, 1.0], 1000, "Few of them expected the observation of step 2"),
        (SMC, [0.0, 0.0], 50, "times as many particles. Some draws can be integrated out"),
        (SIS, [0.0] * 30, 1000, "use SMC for states"),
        (BackwardSmoother, [0.0, 0.0, 4.0, 1.0], 200, r"States near step [12] cannot be trusted"),
    ],
)
@slow_if(lambda sampler: sampler is BackwardSmoother)
def test_a_poor_run_is_told_what_to_change(sampler, y, particles, advice):
    summary = sampler(linear(y), particles=particles, seed=0).run().summary()
    assert re.search(advice, prose(summary)) and "No sign" not in summary


def test_a_collapsed_parameter_is_sent_to_another_sampler():
    y = np.random.default_rng(0).normal(size=100)
    result = SMC(location(y), particles=100, seed=0, ess_threshold=1, resampler="multinomial").run()
    with pytest.warns(DiagnosticWarning):
        assert "collapsed x. To learn a static parameter, use Temp" in prose(result.summary())


def test_a_record_with_two_values_is_no_collapse():
    @model
    def switch(y):
        for t, value in enumerate(y):
            is_on = yield sample(("on", t), Bernoulli(0.5))
            level = yield record(("level", t), 0.25 + is_on)
            yield observe(Normal(level, 1.0), value)

    summary = BackwardSmoother(switch([0.0, 1.0]), particles=300, paths=300, seed=0).run().summary()
    assert "!" not in summary and row(summary, "on[0]")[-1] == "-"


def test_a_value_recorded_at_the_end_rests_on_the_last_weights():
    @model
    def doubled():
        x = yield sample("x", Normal(0.0, 1.0))
        yield observe(Normal(x, 0.1), 1.0)
        yield record("twice", 2 * x)

    result = SMC(doubled(), particles=5000, seed=0).run()
    assert row(result.summary(), "twice")[-1] == f"{result.ess[-1]:,.0f}" and result.ess[-1] < 1000


def test_the_intervals_of_a_pseudo_likelihood_come_with_a_caveat():
    field = Autologistic(Graph.grid(3, 3))

    @model
    def survey():
        bias = yield sample("bias", Normal(0.0, 1.0))
        yield observe(field((bias, 0.5)), np.eye(3))

    assert "too narrow" in prose(SIS(survey(), particles=200, seed=0).run().summary())
    assert "too narrow" not in prose(SIS(linear([0.0]), particles=200, seed=0).run().summary())


@pytest.mark.parametrize("chance", [0.5, 1.0])
def test_tempering_gives_no_assurance_where_sites_come_and_go(chance):
    @model
    def maybe_shifted():
        shift = 0.0
        if (yield sample("shifted", Bernoulli(chance))):
            shift = yield sample("shift", Normal(0.0, 1.0))
        yield observe(Normal(shift, 1.0), 0.5)

    summary = prose(TemperedSMC(maybe_shifted(), particles=200, seed=0).run().summary())
    assert ("Only some particles have shift." in summary) == (chance < 1)
    assert ("No sign of trouble" in summary) == (chance == 1)


def test_many_names_stay_short():
    @model
    def many():
        for t in range(750):
            yield sample(f"x{t}", Normal(0.0, 1.0))
        for count in range(1, 60):
            yield record("y" * count, np.zeros(20))

    summary = SIS(many(), particles=2, seed=0).run().summary()
    assert len(summary.splitlines()) < 100 and "x749" in summary and "(30 more names)" in summary


def test_a_notebook_gets_a_table_with_names_escaped():
    @model
    def odd():
        yield sample("a<b&c", Normal(0.0, 1.0))
        yield record("top", np.inf)
        yield factor(0.0)

    summary = pickle.loads(pickle.dumps(SIS(odd(), particles=200, seed=0).run().summary()))
    shown = DisplayFormatter().format(summary)[0]
    page = ElementTree.fromstring(shown["text/html"])
    label, *cells = [cell.text for cell in page.find("table/tbody/tr")]
    assert label == "a<b&c" and cells[:6] == row(summary, label) and shown["text/plain"] == summary
    assert "No sign of trouble" in page[-1].text


@every_sampler
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
@slow_if(lambda name: name in ("PMMH", "ParticleGibbs"))
def test_every_sampler_says_that_a_tiny_run_is_too_small(name):
    sampler = make(name, "tasks")[0]
    assert sampler.result().summary()
    assert re.search("times as many particles|not mixed", prose(sampler.run().summary()))


@pytest.mark.parametrize("method", ["summary", "plot", "to_dataframe", "to_arviz", "filtered"])
def test_a_misspelt_name_gives_the_near_one(method):
    with pytest.raises(KeyError, match='did you mean "drift"'):
        getattr(make("SIS", "tasks")[0].run(), method)("dirft")


def test_an_accumulator_is_read_by_its_name_and_not_its_class():
    @model
    def single():
        yield sample("x", Normal(0.0, 1.0))

    with pytest.raises(TypeError, match="accumulator's name"):
        SIS(single(), particles=5, seed=0).run().accumulated(LogLikelihood)
