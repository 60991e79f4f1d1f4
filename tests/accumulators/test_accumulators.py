import dataclasses
import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from ppl import (
    SMC,
    Accumulator,
    LogLikelihood,
    ModelError,
    PointwiseLogLikelihood,
    SiteCounts,
    TemperedLikelihood,
    consume,
    produce,
)
from ppl.accumulators._likelihood import LogPrior
from ppl.accumulators._values import Values
from ppl.tasks import _replay
from ppl.testing import check_accumulator
from tests.models import linear, location
from tests.statistics import evidence_agrees, mean_agrees, replicates

Y = [0.5, 0.1, 0.6]


class Worst(Accumulator):
    name = "worst"

    def __init__(self, low=0.0):
        self.low = low

    def on_observe(self, site):
        return Worst(min(self.low, site.log_prob))

    def combine(self, other):
        return Worst(min(self.low, other.low))

    def result(self):
        return self.low


class Path(Accumulator):
    name = "path"

    def __init__(self):
        self.values = []

    def on_sample(self, site):
        self.values.append(site.value)
        return self

    def result(self):
        return self.values


class Pausing(Path):
    def on_sample(self, site):
        produce(1e9)
        return super().on_sample(site)


class Half(LogLikelihood):
    def score(self, site):
        return 0.5 * site.log_prob


@dataclasses.dataclass(frozen=True, slots=True)
class Powered(LogLikelihood):
    power: float

    def score(self, site):
        return self.power * site.log_prob


class Fading(LogLikelihood):
    def __init__(self):
        self.seen = []

    def score(self, site):
        self.seen.append(site.value)
        return site.log_prob / len(self.seen)


@pytest.mark.parametrize("path", [Path, Pausing])
def test_watchers_follow_each_particle_through_resampling(path):
    given, options = path(), {"particles": 40, "seed": 1, "ess_threshold": 1}
    result = SMC(
        linear(Y),
        accumulators=[Worst(), given, "pointwise_log_likelihood", "site_counts"],
        **options,
    ).run()
    terms = stats.norm.logpdf(Y, result["x"], 0.1**0.5)
    assert result.log_evidence == SMC(linear(Y), **options).run().log_evidence
    assert np.array_equal(result.accumulated("path"), result["x"]) and given.values == []
    assert result.accumulated("worst") == pytest.approx(np.minimum(terms.min(1), 0))
    assert result.accumulated("pointwise_log_likelihood") == pytest.approx(terms)
    assert result.accumulated("log_likelihood") == pytest.approx(terms.sum(1))
    assert result.accumulated("site_counts")[0] == {"sample": 3, "observe": 3}


@pytest.mark.parametrize(
    ("plugin", "powers"),
    [
        (Half(), [0.5, 0.5]),
        (Powered(0.7), [0.7, 0.7]),
        (TemperedLikelihood(0.25), [0.25, 0.25]),
        (TemperedLikelihood(0), [0, 0]),
        (Fading(), [1, 0.5]),
    ],
)
def test_a_likelihood_plugin_sets_the_weights(plugin, powers):
    y, grid = [1.0, 3.0], np.linspace(-8, 8, 2001)
    density = stats.norm.pdf(grid) * np.exp(stats.norm.logpdf(y, grid[:, None]) @ powers)
    results = replicates(SMC, location(y), particles=150, accumulators=[plugin], ess_threshold=1)
    assert evidence_agrees(results, math.log(np.trapezoid(density, grid)))
    assert mean_agrees(results, "x", density @ grid / density.sum())


def test_a_hook_that_produces_pauses_a_task_and_is_copied_without_replay(monkeypatch):
    monkeypatch.setattr(_replay, "play", lambda _: pytest.fail("a copy needed the tape"))
    task = linear(Y).task(seed=1, accumulators=[Pausing()])
    assert consume(task) == 1e9
    paused, twin = task.varinfo, task.copy()
    assert (
        list(twin) == list(task) and twin.varinfo.accumulated("path") == task.varinfo["x"].tolist()
    )
    assert paused.accumulated("path") == [] and list(paused) == [("x", 0)]


def test_a_varinfo_never_changes():
    task = linear(Y).task(seed=1, accumulators=[Path()])
    consume(task)
    info = task.varinfo
    list(task)
    info.accumulated("path").append(0), info.values.clear()
    assert len(info.accumulated("path")) == len(info.values) == 1


def test_a_misspelt_accumulator_gives_the_near_ones():
    with pytest.raises(KeyError, match='did you mean "path"'):
        linear(Y).evaluate(seed=1, accumulators=[Path()]).accumulated("paths")


def test_the_built_in_accumulators_agree_with_their_hooks():
    plugins = [type("Twin", (kind,), {"name": kind.__name__})() for kind in (LogPrior, Values)]
    info = linear(Y).evaluate(seed=1, accumulators=[*plugins, LogLikelihood()])
    plain = linear(Y).evaluate(seed=1)
    assert (
        info.accumulated("LogPrior") == plain.log_prior
        and info.log_likelihood == plain.log_likelihood
    )
    assert info.accumulated("Values") == plain.values
    for plugin in plugins:
        check_accumulator(plugin)


@pytest.mark.parametrize(
    "plugin",
    [
        Worst(),
        Path(),
        Pausing(),
        Half(),
        TemperedLikelihood(0.3),
        SiteCounts(),
        PointwiseLogLikelihood(),
    ],
)
def test_sound_accumulators_pass_the_check(plugin):
    check_accumulator(plugin)
    check_accumulator(plugin, on=linear(Y))


class OnTheClass(Path):
    values = []  # noqa: RUF012

    def __init__(self):
        pass


class SharesItself(Path):
    def __deepcopy__(self, memo):
        twin = SharesItself()
        twin.values = self.values or []
        return twin


class Forgetful(Path):
    def on_sample(self, site):
        super().on_sample(site)


class Invalid(LogLikelihood):
    def score(self, site):
        return math.nan


@pytest.mark.parametrize(
    ("plugin", "complaint"),
    [
        (OnTheClass(), "outside itself"),
        (SharesItself(), "changed the original"),
        (Fading(), "combine"),
        (Forgetful(), "must return"),
    ],
)
def test_the_check_finds_each_broken_law(plugin, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_accumulator(plugin)


@pytest.mark.parametrize(
    ("plugins", "error", "message"),
    [
        ([Worst(), Worst()], ValueError, "two accumulators named 'worst'"),
        ([Half(), Fading()], ValueError, "log_likelihood"),
        ([Worst], TypeError, r"Worst\(\)"),
        (Worst(), TypeError, "must be a list"),
        ([Accumulator()], TypeError, "name"),
        (["site_count"], ValueError, 'did you mean "site_counts"'),
        ([Forgetful()], ModelError, "must return the accumulator"),
        ([Invalid()], ModelError, r'from Invalid is NaN.*\n  at step 0, site \("y", 0\)'),
    ],
)
def test_bad_plugins(plugins, error, message):
    with pytest.raises(error, match=message):
        linear(Y).evaluate(accumulators=plugins)


PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "tally"
version = "1"
[project.entry-points."ppl.accumulators"]
tally = "tally:Tally"
"""
PLUGIN = """
from ppl import Accumulator
class Tally(Accumulator):
    name, total = "tally", 0
    def on_observe(self, site):
        self.total += site.value
        return self
    def result(self): return self.total
"""


def test_an_installed_package_offers_an_accumulator_by_name(tmp_path, monkeypatch):
    (tmp_path / "tally").mkdir()
    (tmp_path / "tally" / "__init__.py").write_text(PLUGIN)
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    offline = ["--no-index", "--no-build-isolation", "--no-deps"]
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        *offline,
        "--target",
        tmp_path / "site",
        tmp_path,
    ]
    subprocess.run(install, check=True, capture_output=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert SMC(location([1, 2]), particles=2, accumulators=["tally"]).run().accumulated(
        "tally"
    ).tolist() == [3, 3]
    check_accumulator("tally")
