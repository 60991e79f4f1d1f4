"""Models with heaps, recursion and calls into Python agree with tasks."""

import pytest

from tests.compiler.agreement import assert_agree
from tests.compiler.plain_python import MODELS
from tests.speed import slow_if

QUICK = "objects", "library_calls", "recursion_that_diverges"


@pytest.mark.parametrize("name", MODELS)
@slow_if(lambda name: name not in QUICK)
def test_the_engines_agree(name):
    assert_agree(MODELS[name]())
