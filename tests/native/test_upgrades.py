"""An upgrade replaces the sources, and leaves the caches of machine code where they are."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ppl
from tests.speed import slow

SCRIPT = """
import numpy as np
import ppl
from ppl.distributions import Normal, Poisson

@ppl.model
def walk():
    x = 0.0
    for t in range(20):
        x = yield ppl.sample(("x", t), Normal(x, 1.0))
        yield ppl.observe(Normal(x, 1.0), 0.5)

{}
for engine in ("tasks", "compiled"):
    print(round(ppl.SMC(walk(), particles=100, seed=0, engine=engine).run().log_evidence, 8))
print(Poisson(40.0).log_prob(np.array([30, 50])).hex())
"""
DIGESTS = """
from ppl.distributions import Poisson
from ppl.engines._compiled.filter_driver import run_filter
from ppl.modeling._choices import _place_figures
from ppl.native import digest_of
print(*map(digest_of, (run_filter.function, _place_figures.function, Poisson._log_density)))
"""


@pytest.fixture
def installed(tmp_path):
    shutil.copytree(
        Path(ppl.__file__).parent, tmp_path / "ppl", ignore=shutil.ignore_patterns("*.nb?")
    )
    return tmp_path


def run(folder, script, **settings):
    (folder / "script.py").write_text(script)
    env = os.environ | {"PYTHONPATH": "", "PPL_CACHE_DIR": str(folder / "kernels")} | settings
    command = [sys.executable, folder / "script.py"]
    return subprocess.run(command, env=env, check=True, text=True, capture_output=True).stdout


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@slow
def test_a_key_changes_with_what_the_kernel_contains_and_with_nothing_else(installed):
    def changed():
        return [a != b for a, b in zip(first, run(installed, DIGESTS).split(), strict=True)]

    first = run(installed, DIGESTS).split()
    edit(installed / "ppl/results/_summary.py", "def ", "def  ")
    assert changed() == [False, False, False]
    edit(installed / "ppl/numerics/_weights.py", "total * total / squares", "total / squares")
    assert changed() == [True, False, False]
    edit(
        installed / "ppl/modeling/_choices.py", "[-math.inf, math.inf, O", "[math.inf, math.inf, O"
    )
    assert changed() == [True, True, False]
    edit(installed / "ppl/distributions/_special.py", "LARGE_COUNT = 1e5", "LARGE_COUNT = 1e6")
    assert changed() == [True, True, True]


@slow
def test_an_upgrade_under_a_running_process_leaves_no_old_code(installed):
    source = installed / "ppl/numerics/_random.py"
    upgraded = source.read_text().replace("0xBF58476D1CE4E5B9", "0xBF58476D1CE4E5B7")
    before = run(installed, SCRIPT.format(f"open({str(source)!r}, 'w').write({upgraded!r})"))
    on_tasks, compiled, _ = run(installed, SCRIPT.format("")).split()
    assert on_tasks == compiled != before.split()[1]
    files = sorted((installed / "kernels").iterdir())
    run(installed, SCRIPT.format(""))
    assert sorted((installed / "kernels").iterdir()) == files
