"""Random models give the same results, or the same errors, on both engines."""

import os
import runpy

import numpy as np
import pytest

from ppl import SMC
from tests.compiler.agreement import assert_agree
from tests.compiler.random_models import write_model
from tests.speed import slow_if

MODELS = int(os.environ.get("PPL_TEST_MODELS", "30"))


@pytest.mark.parametrize("seed", range(MODELS))
@slow_if(lambda seed: seed >= 3)
def test_the_engines_agree(seed, tmp_path):
    path = tmp_path / f"model_{seed}.py"
    path.write_text(write_model(seed))
    rng = np.random.default_rng(seed)
    m = runpy.run_path(str(path))["main"](rng.normal(size=4), rng.normal(size=(3, 3)))
    try:
        SMC(m, particles=20, seed=seed, engine="tasks").run()
    except (ValueError, IndexError, ZeroDivisionError, NameError):
        # If particles fail in several ways in one step, the engines may report different ones.
        with pytest.raises((ValueError, IndexError, ZeroDivisionError, NameError)):
            SMC(m, particles=20, seed=seed, engine="compiled").run()
    else:
        assert_agree(m, particles=20, seed=seed)
