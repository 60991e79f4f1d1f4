import numpy as np
import pytest
from scipy import signal

from ppl import SIS, SMC, DiagnosticWarning, model, observe, sample
from ppl.distributions import Normal
from ppl.particles._paths import SiteColumn
from ppl.results._mixing import mixing
from tests.models import linear


def figures(draws):
    return mixing(SiteColumn(np.arange(draws.size), draws.ravel()), draws.size, len(draws))


@pytest.mark.parametrize("rho", [0.0, 0.8])
def test_the_effective_size_of_an_autoregression(rho):
    noises = np.random.default_rng(0).normal(size=(10, 4, 20_000))
    found = np.array([figures(np.exp(signal.lfilter([1], [1, -rho], own))) for own in noises])
    assert found[:, 0].max() < 1.002
    assert found[:, 1].mean() == pytest.approx(80_000 * (1 - rho) / (1 + rho), rel=0.03)


def test_rhat_sees_a_shift_a_trend_and_a_difference_in_spread():
    noise = np.random.default_rng(0).standard_cauchy((2, 1000))
    assert figures(noise)[0] < 1.01
    for wrong in (
        noise + np.array([[0], [3]]),
        noise[:1] + np.linspace(0, 6, 1000),
        noise * [[1], [9]],
    ):
        assert figures(wrong)[0] > 1.1
    assert np.isnan(figures(np.ones((2, 10)))).all() and figures(np.eye(2).repeat(9, 1))[0] > 2


def test_only_chains_have_an_rhat():
    with pytest.raises(TypeError, match="PMMH"):
        SMC(linear([0.0]), particles=5).run().rhat("x")


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
def test_collapsed_paths_give_one_warning_for_the_sites_that_are_summarised(engine):
    result = SMC(linear(np.sin(np.arange(150.0))), particles=200, seed=0, engine=engine).run()
    result.mean(("x", 149)), result["x"], result.probability("x")
    with pytest.warns(
        DiagnosticWarning, match=r'collapsed: \("x", 0\).*BackwardSmoother'
    ) as caught:
        result.std(("x", 0)), result.mean("x"), result.summary()
    assert len(caught) == 1 and caught[0].filename == __file__


def test_the_engines_count_ancestors_alike():
    tasks, compiled = (
        SMC(linear(np.zeros(8)), particles=50, seed=0, engine=engine).run()
        for engine in ("tasks", "compiled")
    )
    for t in range(8):
        values, inverse = np.unique(tasks["x", t], return_inverse=True)
        exact = 1 / np.sum(np.bincount(inverse, tasks.weights, len(values)) ** 2)
        for result in (tasks, compiled):
            assert result._paths.ancestors(("x", t), result.weights) == pytest.approx(exact)


@pytest.mark.filterwarnings("ignore:the effective sample size fell")
def test_a_static_parameter_collapses_but_not_without_resampling():
    @model
    def static(y):
        theta = yield sample("theta", Normal(np.zeros(3), 3.0))
        for value in y:
            yield observe(Normal(theta, 1.0), value)

    m = static(np.zeros((60, 3)))
    with pytest.warns(DiagnosticWarning, match='"theta".*TemperedSMC'):
        SMC(m, particles=500, seed=0, ess_threshold=1, engine="compiled").run().quantile(
            "theta", 0.5
        )
    assert SIS(m, particles=500, seed=0, engine="compiled").run().mean("theta").shape == (3,)
