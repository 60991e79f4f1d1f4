import gc
import os
import sys
import tempfile
from pathlib import Path

import greenlet
import pytest
from hypothesis import settings

from ppl.engines._compiled.team_size import TeamSize
from ppl.tasks._worker import idle
from tests.budget import Budget
from tests.speed import mark_slow_cases

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=20)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "Agg"
# With JAX, ArviZ and Dask loaded, a full collection takes half a second. Make them rare.
gc.set_threshold(5000, 10, 100)


def pytest_addoption(parser):
    parser.addoption("--budget", action="store_true", help="hold the run to tests/budget.py")


def pytest_configure(config):
    """A run compiles each model anew but only once, and leaves the user's cache alone.

    The workers and their children inherit the folder. They can share it, since a file in it is
    named by the hash of its source, and appears whole or not at all.
    """
    if hasattr(config, "workerinput"):
        return
    folder, patch = tempfile.TemporaryDirectory(prefix="ppl-kernels-"), pytest.MonkeyPatch()
    patch.setenv("PPL_CACHE_DIR", folder.name)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
    if config.getoption("budget"):
        config.pluginmanager.register(Budget(Path(folder.name)))


def pytest_itemcollected(item):
    mark_slow_cases(item)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def data_file():
    """Finds a public data set, which is not part of the repository."""
    folder = Path(
        os.environ.get("PPL_DATA", Path(__file__).resolve().parents[2] / "shared" / "data")
    )

    def find(name):
        if not (folder / name).exists():
            pytest.skip(f"{name} is not in the folder PPL_DATA")
        return folder / name

    return find


@pytest.fixture
def suspended_greenlets():
    """Counts the greenlets that have been left suspended since the test began."""

    def alive():
        found = [item for item in gc.get_objects() if type(item).__name__ == "Worker"]
        return {
            id(g) for g in found if isinstance(g, greenlet.greenlet) and g and g not in idle.workers
        }

    before = alive()
    return lambda: len(alive() - before)


@pytest.fixture
def eager_teams(monkeypatch):
    """However little work there is, it is shared among as many threads as are allowed."""
    monkeypatch.setattr(TeamSize, "for_work", _all_threads)


def _all_threads(own, size, steps, is_slow=False, for_work=TeamSize.for_work):
    return for_work(own, size, steps, is_slow=True)
