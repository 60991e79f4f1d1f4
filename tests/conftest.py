import gc
import os
import sys
from pathlib import Path

import greenlet
import pytest
from hypothesis import settings

from ppl.tasks._worker import idle

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests compile everything anew, and leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PPL_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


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
