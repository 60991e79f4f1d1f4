"""Random models give the same results, or the same errors, on both engines."""

import os
import re
import runpy

import numpy as np
import pandas as pd
import pytest

from ppl import SMC, CompileError
from tests.compiler.agreement import assert_agree
from tests.compiler.random_heaps import HeapWriter
from tests.compiler.random_models import WideWriter, Writer, write_model
from tests.speed import slow_if

MODELS = int(os.environ.get("PPL_TEST_MODELS", "30"))
FIRST = int(os.environ.get("PPL_FIRST_MODEL", "0"))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + MODELS))
@pytest.mark.parametrize("kind", [Writer, WideWriter, HeapWriter])
@pytest.mark.filterwarnings("ignore:particles that were resampled together")
@slow_if(lambda kind, seed: seed >= 2 - (kind is HeapWriter))
def test_the_engines_agree(kind, seed, tmp_path):
    path, writer = tmp_path / f"model_{seed}.py", kind(seed)
    path.write_text(write_model(writer))
    rng = np.random.default_rng(seed)
    data = rng.normal(size=4), rng.normal(size=(3, 3))
    m = runpy.run_path(str(path))["main"](*data, pd.DataFrame(rng.random((3, 2)), columns=[*"pq"]))
    try:
        compare(m, seed)
    except CompileError as error:
        # A Series that depends on no draw is no variable, so a loop cannot change it.
        if not (writer.may_be_declined or re.search("too large|`s` changes", str(error))):
            raise
        assert "report" not in str(error)  # That would be a failure of the compiler's own.
        pytest.skip("the compiler declines it")


def compare(m, seed):
    try:
        SMC(m, particles=20, seed=seed, engine="tasks").run()
    except (ValueError, IndexError, ZeroDivisionError, NameError):
        # If particles fail in several ways in one step, the engines may report different ones.
        with pytest.raises((ValueError, IndexError, ZeroDivisionError, NameError)):
            SMC(m, particles=20, seed=seed, engine="compiled").run()
    else:
        assert_agree(m, particles=20, seed=seed)
