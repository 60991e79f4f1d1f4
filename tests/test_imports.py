import subprocess
import sys

SCRIPT = """
import sys
import ppl, ppl.checkpointing, ppl.distributions, ppl.ising, ppl.testing

@ppl.model
def one():
    yield ppl.observe(ppl.distributions.Normal(0.0, 1.0), 0.5)

ppl.SMC(one(), particles=2).run().summary()
print(*sys.modules)
"""


def test_no_optional_package_is_loaded(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    loaded = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True).split()
    optional = "arviz dask distributed h5py IPython jax matplotlib pandas scipy.stats xarray"
    assert "ppl.results" in loaded and not set(optional.split()) & set(loaded)
