"""The ways in which people run a model: in notebooks, from a zip, and with newer syntax."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import ppl
from tests.speed import slow

IMPORTS = """
import math

from ppl import SMC, explain, model, observe, sample
from ppl.distributions import Normal
"""
MODEL = """
def _pull(x):
    return {pull} * math.sin(x)


class Link:
    def of(self, x):
        # A comment and a blank line, which a notebook may drop.

        return x + {shift}


@model
def walk(y):
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(_pull(x), {scale}))
        yield observe(Normal(Link().of(x), 1.0), y[t])
"""
# Tasks that had to replay would warn.
CHECK = """
import warnings

with warnings.catch_warnings(action="error"):
    _m = walk([0.5] * 30)
    _runs = [SMC(_m, particles=20, seed=0, engine=e).run() for e in ("tasks", "compiled")]
    _logs = [own.log_evidence for own in _runs]
    assert abs(_logs[0] - _logs[1]) < 1e-9 and "Python" not in repr(explain(_m))
print("evidence", round(_logs[0], 6))
"""
FIRST = {"pull": 0.5, "shift": 0.0, "scale": 1.0}
EDITED = dict.fromkeys(FIRST, 0.7)


def run(folder, *arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(Path(ppl.__file__).parents[1])} | variables
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_script(folder, source, **variables):
    (folder / "script.py").write_text(source)
    return run(folder, "script.py", **variables)


def in_ipython(folder, *cells):
    return as_script(
        folder,
        f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in {cells!r}:
    shell.run_cell(cell, store_history=True).raise_error()
""",
        IPYTHONDIR=str(folder),
    )


def saving(text, number):
    """A cell that edits `mine.py`, at a later time for each number."""
    return f"pathlib.Path('mine.py').write_text({text!r}); os.utime('mine.py', (0, 2e9 + {number}))"


def evidences(output):
    return [line for line in output.splitlines() if line.startswith("evidence")]


def test_edits_under_autoreload(tmp_path):
    edits = [FIRST, EDITED]
    cells = ["%load_ext autoreload\n%autoreload 2\nimport os, pathlib", IMPORTS]
    for number, edit in enumerate(edits):
        text = "\n" * number + IMPORTS + MODEL.format(**edit)
        cells.append(saving(text, number))
        cells += ["from mine import walk"] * (not number) + [CHECK]
    cells += ["\n".join([MODEL.format(**edits[-1]), CHECK])]
    *edited, afresh = evidences(in_ipython(tmp_path, *cells))
    assert len(set(edited)) == 2
    assert edited[-1] == afresh


@slow
def test_an_error_after_an_edit_has_its_line(tmp_path):
    texts = [IMPORTS + MODEL.format(**FIRST | {"scale": scale}) for scale in (1.0, -1.0)]
    cells = ["%load_ext autoreload\n%autoreload 2\nimport os, pathlib", IMPORTS]
    for number, text in enumerate(texts):
        cells.append(saving(text, number))
        cells += ["from mine import walk; print(explain(walk([0.0])))"]
    line = next(at for at, own in enumerate(texts[1].splitlines(), 1) if "-1.0" in own)
    assert f"mine.py line {line}" in in_ipython(tmp_path, *cells)


def test_a_cell_that_is_timed(tmp_path):
    first, second = (f"%%time\n{IMPORTS}{MODEL.format(**own)}" for own in (FIRST, EDITED))
    assert len(set(evidences(in_ipython(tmp_path, first + CHECK, second, CHECK)))) == 2


@pytest.mark.parametrize("way", ["a script", pytest.param("its kernel", marks=slow)])
def test_marimo(way, tmp_path):
    cells = IMPORTS, MODEL.format(**FIRST), CHECK
    body = "".join(f"\n@app.cell\ndef _():{textwrap.indent(c, '    ')}    return\n" for c in cells)
    ending = '\nif __name__ == "__main__":\n    app.run()\n'
    (tmp_path / "book.py").write_text(f"import marimo\n\napp = marimo.App()\n{body}{ending}")
    if way == "a script":
        assert evidences(run(tmp_path, "book.py"))
        return
    run(tmp_path, "-m", "marimo", "export", "session", "book.py", MARIMO_SKIP_UPDATE_CHECK="1")
    session = json.loads((tmp_path / "__marimo__" / "session" / "book.py.json").read_text())
    assert evidences(session["cells"][-1]["console"][0]["text"])


@slow
def test_from_zip_files(tmp_path):
    (package := tmp_path / "source" / "mine").mkdir(parents=True)
    (package / "__init__.py").write_text(IMPORTS + MODEL.format(**FIRST))
    shutil.copytree(
        Path(ppl.__file__).parent,
        package.parent / "ppl",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    archive = shutil.make_archive(tmp_path / "both", "zip", package.parent)
    source = f"from mine import *\nimport ppl\nassert '.zip' in ppl.__file__\n{CHECK}"
    assert evidences(as_script(tmp_path, source, PYTHONPATH=archive))


@slow
def test_with_numbas_compiler_switched_off(tmp_path):
    ising = """
from ppl import CompileError, ising
try:
    ising.Autologistic(ising.Graph.grid(2, 2), [[1.0]] * 4).log_pl([0.0] * 3, [0, 1, 1, 0])
except CompileError as error:
    print(error)
"""
    source = IMPORTS + MODEL.format(**FIRST) + CHECK + ising
    output = as_script(tmp_path, source, NUMBA_DISABLE_JIT="1")
    assert evidences(output)
    assert "NUMBA_DISABLE_JIT" in output


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are not deferred")
def test_annotations_that_name_what_is_not_defined(tmp_path):
    source = """
import concurrent.futures
import dataclasses
from ppl import PMMH, load
from ppl.distributions import Distribution


@dataclasses.dataclass
class Link:
    shift: Number

    def of(self, x: Number) -> Number:
        return x + self.shift


class Own(Distribution):
    def __init__(self, loc: Number):
        self.loc = loc

    def log_prob(self, x: Number) -> Number:
        return -abs(x - self.loc)


@model
def walk(y: Series) -> Never:
    def half(x: Number) -> Number:
        return x / 2

    x: Number = yield sample("start", Normal(0.0, 1.0))
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(half(x), 1.0))
        yield observe(Own(Link(0.5).of(x)), y[t])


if __name__ == "__main__":
    exec(CHECK)
    repr(Own(1.0))
    sampler = PMMH(walk([0.5]), params=["start"], draws=5, warmup=5, chains=2, seed=0)
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        sampler.run(executor=pool, autosave="run.ppl")
    assert load("run.ppl", walk([0.5])).done
"""
    assert evidences(as_script(tmp_path, f"{IMPORTS}CHECK = {CHECK!r}{source}"))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="there are no lazy imports")
def test_lazy_imports(tmp_path):
    (tmp_path / "helpers.py").write_text("lazy from math import sin\nlazy import math\n")
    imports = "\n".join(f"lazy {line}" for line in IMPORTS.splitlines() if line)
    model = MODEL.format(**FIRST).replace(
        "math.sin(x)", "helpers.sin(x) + helpers.math.cos(x) * math.e"
    )
    model = model.replace("    x = 0.0", "    x = 0.0 if len(y) else absent.start")
    source = f"{imports}\nlazy import helpers, absent\n{model}"
    saving = "SMC(walk([0.5]), engine='compiled').save('run.ppl')\n"
    loading = "from ppl import load\nload('run.ppl', walk([0.5])).run()"
    assert evidences(as_script(tmp_path, source + saving + CHECK))
    assert evidences(as_script(tmp_path, source + CHECK + loading))
