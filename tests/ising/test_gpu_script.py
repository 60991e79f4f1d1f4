import importlib
import subprocess
import sys
from pathlib import Path

import array_api_strict as strict
import pytest

from ppl.ising._device import Device
from tests.ising.test_devices import back, there
from tests.speed import slow

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def gpu(monkeypatch):
    """With array-api-strict as its only library, and one small case to time."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    script = importlib.import_module("gpu")
    library = script.Library("a test device", there, back, lambda results: None)
    monkeypatch.setattr(script, "LOADERS", {strict.__name__: lambda on_cpu: library})
    monkeypatch.setattr(script, "TIMED", [(3, 4, 2)])
    return script


def test_it_checks_and_times(gpu, capsys):
    assert gpu.main([]) == 0
    printed = capsys.readouterr().out
    assert "15 of 15 cases agree" in printed and printed.count(" ms") == 3


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda residuals: residuals * (1 + 1e-8), "float64: result 1 is off by 1.0e-08"),
        (lambda residuals: residuals * strict.nan, "off by nan"),
        (lambda residuals: strict.astype(residuals, strict.float64), "float32: result 1 is ("),
        (lambda residuals: 1 / 0, "float64: ZeroDivisionError"),
    ],
)
def test_a_mismatch_fails(gpu, spoil, message, monkeypatch, capsys):
    def spoiled(*arguments, score=Device.score):
        value, residuals = score(*arguments)
        return value, spoil(residuals)

    monkeypatch.setattr(Device, "score", spoiled)
    monkeypatch.setattr(gpu, "small_cases", list)
    assert gpu.main([]) == 1
    printed = capsys.readouterr().out
    assert message in printed and " ms" not in printed


def test_it_says_when_there_is_no_gpu(gpu, monkeypatch, capsys):
    def load(on_cpu):
        raise gpu.Unavailable("it finds no GPU")

    monkeypatch.setattr(gpu, "LOADERS", {strict.__name__: load, "no_such_library": None})
    assert gpu.main([]) == 2
    printed = capsys.readouterr().out
    assert "No GPU was found" in printed and "it is not installed" in printed


@slow
def test_the_command_on_the_cpu_of_jax():
    command = [sys.executable, BENCHMARKS / "gpu.py", "--cpu", "--quick", "--library", "jax"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "14 of 14 cases agree" in printed
