"""The disk cache, as seen by new processes."""

import os
import subprocess
import sys

import pytest

from ppl.native import _cache as cache
from tests.speed import slow

SCRIPT = """
import ppl
from ppl.distributions import Normal

@ppl.model
def shifted(y):
    x = yield ppl.sample("x", Normal(0, 1))
    yield ppl.observe(Normal(x + 1, 1), y)

print(ppl.SMC(shifted(0.5), seed=0, engine="compiled").run().log_evidence)
"""


def run(script, folder, copies=1):
    """What each process printed, and whether it compiled."""
    env = os.environ | {"PPL_CACHE_DIR": str(folder), "PPL_DEBUG": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    children = [subprocess.Popen([sys.executable, script], env=env, **pipes) for _ in range(copies)]
    outputs = [child.communicate() for child in children]
    assert not any(child.returncode for child in children), outputs
    return [(float(out), "llvm in" in err) for out, err in outputs]


@slow
def test_processes_share_it_and_survive_damage_and_edits(tmp_path):
    script, folder = tmp_path / "script.py", tmp_path / "cache"
    script.write_text(SCRIPT)
    (value,) = {value for value, _ in run(script, folder, copies=3)}
    (file,) = folder.glob("model-*")
    assert run(script, folder) == [(value, False)]
    content = file.read_bytes()
    file.write_bytes(content[:500] + bytes([content[500] ^ 1]) + content[501:])
    assert run(script, folder) == [(value, True)]
    script.write_text(SCRIPT.replace("x + 1", "x + 2"))
    assert run(script, folder)[0][0] < value


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PPL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_truncated_or_misplaced_file_is_ignored(folder):
    cache.write("a", b"code")
    (file,) = folder.iterdir()
    file.with_stem("b").write_bytes(file.read_bytes())
    assert (cache.read("a"), cache.read("b")) == (b"code", None)
    file.write_bytes(b"")
    assert cache.read("a") is None


def test_it_does_without_a_folder_that_it_cannot_use(folder):
    folder.write_text("a file in its place")
    cache.write("a", b"code")
    assert cache.read("a") is None


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_code_that_others_could_have_written_is_not_loaded(folder):
    cache.write("a", b"code")
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert cache.read("a") is None


def test_it_does_not_grow_without_end(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_FILES", 8)
    for number in range(30):
        cache.write(str(number), b"code")
    assert len(list(folder.iterdir())) <= 8
