import numpy as np
import pytest

from ppl import SIS, SMC, factor, model, record, sample
from ppl.distributions import Bernoulli, Cauchy, Normal, Poisson
from tests.models import linear
from tests.resuming import make


def panels(figure):
    figure.canvas.draw()
    return {axes.get_title(): axes for axes in figure.axes}


def test_a_filter_shows_bands_and_its_ess():
    result = SMC(linear(np.zeros(20)), particles=1000, seed=0, watch=["x"]).run()
    paths, filtered, ess = panels(result.plot()).values()
    for axes, mean, limits in (
        (paths, result.mean("x"), result.quantile("x", [0.05, 0.95])),
        (filtered, result.filtered("x").mean, result.filtered("x").quantile([0.05, 0.95])),
    ):
        assert axes.lines[0].get_ydata() == pytest.approx(mean)
        assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == set(limits.ravel())
    assert ess.lines[0].get_ydata() == pytest.approx(result.ess)


def test_collapsed_states_are_marked():
    result = SMC(linear(np.sin(np.arange(60.0))), particles=300, seed=0).run()
    (axes,) = result.plot("x").axes
    start, width = axes.patches[0].get_x(), axes.patches[0].get_width()
    assert axes.patches[0].get_label() == "too few ancestors" and start == -0.5 and width < 59
    assert "too few ancestors" in result.plot(("x", 0)).axes[0].get_title()


def test_marginals_are_weighted_and_say_what_they_leave_out():
    @model
    def various():
        if (yield sample("on", Bernoulli(0.5))):
            yield sample("extra", Poisson(1000.0))
            yield factor(1.0)
        yield sample("heavy", Cauchy(0.0, 1.0))
        yield record("$\\fixed$", 2.5)
        yield record("nothing", np.nan)

    result = SIS(various(), particles=500, seed=0).run()
    found, share = panels(result.plot(kind="marginal")), result.mean("on")
    assert [bar.get_height() for bar in found["on"].patches] == pytest.approx([1 - share, share])
    bars = found[f"extra (probability {share:.2g})"].patches
    assert sum(bar.get_height() * bar.get_width() for bar in bars) == pytest.approx(1)
    assert any(title.startswith("heavy (") and "not shown" in title for title in found)


def test_each_shape_of_site_has_its_panel():
    @model
    def shapes():
        yield sample("pair", Normal(np.zeros(2), 1.0))
        yield sample("cube", Normal(np.zeros((2, 2, 2)), 1.0))
        for t in range(3):
            yield sample(("place", t), Normal(np.zeros(2), 1.0))
            yield sample(("field", t), Normal(np.zeros(5), 1.0))
            yield sample(("on", t), Bernoulli(0.5))

    result = SIS(shapes(), particles=50, seed=0).run()
    found = panels(result.plot())
    assert {"pair[0]", "pair[1]", "cube: mean, 50% and 90%", "on: probability of 1"} < set(found)
    assert np.array(found["field: mean"].images[0].get_array()) == pytest.approx(
        result.mean("field").T
    )
    lines = [line.get_ydata() for line in found["place: mean, 50% and 90%"].lines]
    assert np.transpose(lines) == pytest.approx(result.mean("place"))


def test_chains_have_a_trace_each():
    result = make("PMMH", "compiled")[0].run()
    lines = panels(result.plot())["drift: trace"].lines
    np.testing.assert_array_equal(
        [line.get_ydata() for line in lines], result["drift"].reshape(2, 8)
    )
    with pytest.raises(TypeError, match="no steps"):
        result.plot(kind="ess")


def test_a_figure_says_what_does_not_fit():
    @model
    def many():
        for t in range(30):
            yield sample(f"x{t}", Normal(0.0, 1.0))

    result = SIS(many(), particles=5, seed=0).run()
    assert "21 panels are left out" in result.plot().get_suptitle()
    for kind, error, message in (
        ("marginals", ValueError, 'did you mean "marginal"'),
        ("band", ValueError, "nothing to draw as a band"),
        ("trace", TypeError, "PMMH"),
    ):
        with pytest.raises(error, match=message):
            result.plot(kind=kind)
