"""What a short script has to load."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ppl
from tests.speed import slow

SCRIPT = """
import sys
import ppl
from ppl.distributions import Binomial, Gamma, Poisson

@ppl.model
def counts(y):
    rate = yield ppl.sample("rate", Gamma(2.0, 1.0))
    for t in range(len(y)):
        yield ppl.observe(Binomial(5 + (yield ppl.sample(("n", t), Poisson(rate))), 0.5), y[t])

def loaded():
    slow = "llvmlite", "numba", "pandas", "scipy", "ppl.native._front_end"
    print(*(name for name in slow if name in sys.modules))

loaded()
print(ppl.SMC(counts([1, 2]), seed=0, engine="compiled").run().mean("rate"))
loaded()
"""


def test_a_cached_model_needs_no_front_end_and_no_model_needs_numba_or_scipy(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    first, second = (
        subprocess.check_output([sys.executable, script], text=True).splitlines() for _ in range(2)
    )
    assert first == ["", first[1], "llvmlite ppl.native._front_end"]
    assert second == ["", first[1], "llvmlite"]


@slow
def test_the_package_runs_from_a_zip_file(tmp_path):
    archive = shutil.make_archive(tmp_path / "package", "zip", Path(ppl.__file__).parents[1], "ppl")
    (script := tmp_path / "script.py").write_text(f"{SCRIPT}print(ppl.__file__)")
    env = os.environ | {"PYTHONPATH": archive, "PPL_CACHE_DIR": str(tmp_path / "kernels")}
    output = subprocess.check_output([sys.executable, script], text=True, env=env).splitlines()
    assert 0 < float(output[1]) < 5 and output[-1].startswith(archive)
