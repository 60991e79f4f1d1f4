import os

import pytest

from ppl import SMC, load
from tests.models import location


@pytest.mark.parametrize("letter", ["a", "é", "雪", "🎲", "["])
def test_the_longest_file_name_is_saved(letter, tmp_path):
    size = len(os.fsencode(letter))
    path, m = tmp_path / (letter * (255 // size) + "a" * (255 % size)), location([1.0])
    result = (sampler := SMC(m, particles=200, seed=0, engine="tasks")).run(autosave=path)
    sampler.save(path)
    assert load(path, m).result().log_evidence == result.log_evidence
    assert list(tmp_path.iterdir()) == [path]
