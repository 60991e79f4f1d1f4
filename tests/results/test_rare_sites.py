"""Sites that only some particles have, and labels, in summaries and plots."""

import json
import math
import re

import numpy as np
import pytest
from scipy import stats

from ppl import SIS, SMC, ParticleGibbs, TemperedSMC, factor, load, model, observe, record, sample
from ppl.distributions import Bernoulli, Categorical, Geometric, InverseGamma, Normal, Poisson
from ppl.errors import DiagnosticWarning
from ppl.particles import SiteColumn
from ppl.results._mixing import mixing
from tests.results.test_plot import panels
from tests.speed import slow


@model
def crowd():
    n = yield sample("n", Poisson(2.0))
    for k in range(n):
        yield sample(("size", k), Normal(k, 1.0))
    if n > 7:
        yield sample("doomed", Normal(0.0, 1.0))
    yield factor(-math.inf if n > 7 else 0.0)


@pytest.fixture(scope="module")
def result():
    result = SMC(crowd(), particles=4000, seed=0, engine="tasks", watch=["size"]).run()
    assert "doomed" in result and 0 < result.probability(("size", 6)) < 0.008
    return result


def test_rare_sites_share_a_line_and_do_not_spoil_the_verdict(result):
    text = result.summary()
    assert "nan" not in text and "!" not in text and "No sign of trouble" in text
    assert re.search(r"^size\[5\] .* \(probability 0\.01\d*\)$", text, re.M)
    assert re.search(r"^\(size\[6\] and \d more: probability at most 0\.00\d+\)$", text, re.M)
    assert "(doomed: probability 0)" in text and "rare sites of size are not judged" in text


def test_a_rare_site_that_is_asked_for_has_its_row(result):
    assert re.search(r"^size\[6\] .* ! \(probability", text := result.summary("size"), re.M)
    assert "nan" not in text and "nan" not in result.summary("doomed")
    assert "use more particles" in result.summary(("size", 6))


def test_a_family_of_unlikely_sites_has_no_rare_ones():
    @model
    def one_of_many():
        yield record(("at", (yield sample(None, Categorical(np.full(200, 0.005))))), 1.0)

    assert "at[0]" in (text := SIS(one_of_many(), particles=2000, seed=0).run().summary())
    assert "rare" not in text


def test_a_band_shows_the_probability_of_each_site(result):
    found = panels(result.plot())
    assert not any("doomed" in title for title in found)
    bands = [axes for title, axes in found.items() if title.startswith("size")]
    assert len(bands) == 2 and all("rare sites left out" in axes.get_title() for axes in bands)
    for axes in bands:
        *_, means, outline = axes.collections
        heights = [path.vertices[:, 1].max() for path in outline.get_paths()]
        assert heights == pytest.approx(result.probability("size")[:6])
        assert means.get_offsets()[:, 1].tolist() == pytest.approx(result.mean("size")[:6])
        assert (np.diff(means.get_alpha()) < 0).all()


def test_a_file_keeps_the_probability_of_a_watched_site(tmp_path):
    (run := SMC(crowd(), particles=50, seed=0, engine="tasks", watch=["size"])).run()
    run.save(path := tmp_path / "run.ppl")
    loaded = load(path, crowd()).result()
    assert loaded._watched["size"]["size", 2].probability == loaded.probability(("size", 2)) < 1


def test_a_map_fades_where_a_site_is_unlikely():
    @model
    def lives():
        for k in range(6):
            for t in range(min((yield sample(None, Geometric(0.3))), 4)):
                yield record(("x", t, k), 1.0)

    result = SIS(lives(), particles=200, seed=0).run()
    (image,) = result.plot("x").axes[0].images
    assert np.corrcoef(image.get_alpha().ravel(), result.probability("x").T.ravel())[0, 1] > 0.999


def test_plots_show_labels_as_text():
    towns = ["London", "$a_$", "_x", "1", "Bath"]

    @model
    def labelled():
        for number, town in enumerate(towns):
            yield record(("one", town), number)
            for t in range(20):
                yield record(("map", town, t), number)
                if number in (1, 2):
                    yield record(("bands", t, town), number)
            yield record(("cube", town, "f", 0), number)

    shown = ["London", "$a_$", "_x", '"1"', "Bath"]
    one, chart, cube, bands = map(
        {
            t.split(":")[0]: a
            for t, a in panels(SIS(labelled(), particles=30).run().plot()).items()
        }.get,
        ["one", "map", "cube", "bands"],
    )
    assert [tick.get_text() for tick in one.get_xticklabels()] == shown
    assert one.lines[0].get_ydata().tolist() == pytest.approx(range(5))
    assert [tick.get_text() for tick in chart.get_yticklabels()] == shown
    assert chart.images[0].get_array()[:, 0].tolist() == pytest.approx(range(5))
    assert cube.get_xticklabels()[0].get_text() == "London, f, 0"
    assert [text.get_text() for text in bands.get_legend().get_texts()] == ["[:, $a_$]", "[:, _x]"]


def test_the_intervals_of_several_labels_stand_side_by_side():
    @model
    def short():
        for town in ("York", "Bath"):
            yield sample(("x", town), Normal(np.zeros(2), 1.0))

    york, bath = SIS(short(), particles=30, seed=0).run().plot("x", kind="band").axes[0].lines
    assert (york.get_xdata() < [0, 1]).all() and (bath.get_xdata() > [0, 1]).all()


@pytest.mark.parametrize("repeats", [1, 10])
def test_the_size_of_an_optional_site_counts_its_distinct_draws(repeats):
    rng = np.random.default_rng(0)
    has_it, values = (rng.random(4000) < 0.25).repeat(repeats), rng.normal(size=4000)
    column = SiteColumn(np.flatnonzero(has_it), values.repeat(repeats)[has_it])
    rhat, size = mixing(column, len(has_it), 4)
    assert rhat < 1.01 and size == pytest.approx(1000, rel=0.2)
    shifted = column._replace(values=column.values + 4 * (column.slots < len(has_it) // 2))
    assert mixing(shifted, len(has_it), 4)[0] > 1.05


def test_chains_mark_a_site_that_few_draws_have():
    @model
    def seldom():
        if (yield sample("on", Bernoulli(0.04))):
            yield sample("extra", Normal(0.0, 1.0))
        yield factor(0.0)

    result = ParticleGibbs(seldom(), particles=4, draws=400, warmup=0, seed=0, engine="tasks").run()
    assert re.search(r"^extra .* \d+  ! \(probability", text := result.summary(), re.M)
    assert "Only some draws have extra, too few" in text and "Only these sites" not in text
    assert "Only these sites were judged" in result.summary("on")
    (axes,) = result.plot("extra", kind="trace").axes
    assert "probability" in axes.get_title() and axes.lines[0].get_marker() == "."


@pytest.mark.parametrize(("name", "shown"), [("extra", "extra"), (None, "draws with no name")])
def test_tempering_doubts_what_rests_on_sites_that_come_and_go(name, shown):
    @model
    def sometimes():
        on = yield sample("on", Bernoulli(0.5))
        yield observe(Normal((yield sample(name, Normal(0.0, 1.0))) if on else 0.0, 1.0), 0.5)

    result = TemperedSMC(sometimes(), particles=200, seed=0, engine="tasks").run()
    text = " ".join(result.summary("on").split())
    assert f"{shown}. Moves add and drop sites slowly" in text and "No sign" not in text


@model
def mixture(y):
    """A Dirichlet process."""
    sizes, means, sds, count = np.zeros(25), np.zeros(25), np.zeros(25), 0
    for i in range(len(y)):
        shares = sizes.copy()
        shares[count] = 1.0
        z = yield sample(None, Categorical(shares / (i + 1)))
        if z == count:
            sds[z] = math.sqrt((yield sample(None, InverseGamma(2.0, 1.0))))
            means[z] = yield sample(None, Normal(0.0, 3 * sds[z]))
            count += 1
        sizes[z] += 1
        yield observe(Normal(means[z], sds[z]), y[i])
    yield record("clusters", count)


@slow
def test_a_count_behind_collapsed_draws_is_not_called_sound_though_the_weights_are():
    m = mixture(stats.norm.ppf(np.linspace(0.05, 0.95, 150)) * 3)  # With no outlier at the end.
    result = SMC(m, particles=10_000, seed=0, engine="compiled").run()
    with pytest.warns(DiagnosticWarning, match='"clusters" depends on draws such as unnamed draw'):
        text = " ".join(result.summary().split())
    assert result.ess.min() > 100 and "No sign" not in text and "Sites with under" not in text
    assert "but from draws with no name that resampling has collapsed" in text
    forgetful = SMC(m, particles=10_000, seed=0, engine="compiled", history=False).run()
    assert "no telling whether a total or a count" in " ".join(forgetful.summary().split())


@model
def restaurant(y):
    sizes, clusters = [], []
    for i, value in enumerate(y):
        z = yield sample(("z", i), Categorical(np.array([*sizes, 1.0]) / (i + 1)))
        if z == len(sizes):
            sd = math.sqrt((yield sample(("variance", z), InverseGamma(2.0, 1.0))))
            clusters.append(((yield sample(("mean", z), Normal(20.0, 10 * sd))), sd))
            sizes.append(0)
        sizes[z] += 1
        yield observe(Normal(*clusters[z]), value)
    yield record("clusters", len(sizes))


@slow
@pytest.mark.filterwarnings("ignore:the effective sample size fell")
def test_a_filter_on_the_sorted_galaxies_is_not_called_sound(data_file):
    """A long Gibbs run gives 7.4 clusters, with an sd of 1.5. A filter is often sure of 9 or 10."""
    velocities = np.array(json.loads(data_file("galaxies.json").read_text())) / 1000
    result = SMC(restaurant(velocities), particles=1000, seed=0).run()
    with pytest.warns(DiagnosticWarning, match='"clusters" depends on draws'):
        text = result.summary("clusters")
    assert re.search(r"^clusters .* !$", text, re.M) and "No sign" not in text
