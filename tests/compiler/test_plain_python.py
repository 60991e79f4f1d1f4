"""Models with heaps, recursion and calls into Python agree with tasks."""

import pytest

from tests.compiler.agreement import assert_agree, assert_native
from tests.compiler.plain_python import MODELS
from tests.speed import slow_if

QUICK = "objects", "library_calls", "recursion_that_diverges"


@pytest.mark.parametrize("name", MODELS)
@slow_if(lambda name: name not in QUICK)
def test_the_engines_agree(name):
    assert_agree(MODELS[name]())


@pytest.mark.parametrize("name", ["ragged_arrays", "arrays_in_containers"])
def test_arrays_of_changing_length_need_no_python(name):
    assert_native(MODELS[name]())
