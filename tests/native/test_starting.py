"""What a short script has to load."""

import subprocess
import sys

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
