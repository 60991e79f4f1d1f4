"""What the compiled engine costs beside its steps: starting, reading a result, memory, stopping.

Each figure comes from a new process.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from timing import best_times, print_heading, report

SCRIPT = """
import math
import numpy as np
from ppl import SMC, model, observe, sample
from ppl.distributions import Normal

@model
def volatility(y, mu=-1.02, rho=0.9702, sigma=0.178):
    x = yield sample("x0", Normal(mu, sigma / math.sqrt(1 - rho**2)))
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(mu + rho * (x - mu), sigma))
        yield observe(Normal(0.0, math.exp(x / 2)), y[t])

assert SMC(volatility(np.sin(np.arange(750))), particles=1000, seed=0).run().engine == "compiled"
"""


def job(particles: int, mode: str) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
    import numpy as np
    from volatility import volatility

    from ppl import SMC

    y, figures = np.array(json.load(sys.stdin)), {}
    sampler = SMC(volatility(y), particles=particles, seed=0)
    start = time.perf_counter()
    if mode == "stop":
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        threading.Timer(1.0, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        result = sampler.run()
        figures["run"] = time.perf_counter() - start
    except KeyboardInterrupt:
        figures["stop"] = time.perf_counter() - start - 1.0
    if mode == "read":
        result.mean("x")
        figures["read"] = time.perf_counter() - start - figures["run"]
    unit = 1 if sys.platform == "darwin" else 1024
    print(json.dumps(figures | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}))


def measure(y: str, particles: int, mode: str, **folders: str) -> dict[str, float]:
    command, start = [sys.executable, __file__, str(particles), mode], time.perf_counter()
    output = subprocess.check_output(command, input=y, text=True, env=os.environ | folders)
    return json.loads(output) | {"whole": time.perf_counter() - start}


def report_starts(folder: Path) -> None:
    """Of whole scripts, which take turns."""
    script, own = folder / "script.py", folder / "own"
    script.write_text(SCRIPT)

    def start(*arguments: object, cache: object = own) -> None:
        env = os.environ | {"PPL_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
        subprocess.check_call([sys.executable, *arguments], env=env)

    def with_a_new_model() -> None:
        for file in own.glob("model-*"):
            file.unlink()
        start(script)

    programs = {
        "import numpy": lambda: start("-c", "import numpy"),
        "import ppl": lambda: start("-c", "import ppl"),
        "the first run after installing": lambda: start(script, cache=tempfile.mkdtemp(dir=folder)),
        "a new model": with_a_new_model,
        "a cached model": lambda: start(script),
    }
    for name, seconds in (times := best_times(programs, rounds=8)).items():
        report(name, seconds, "s")
    cached, first = times["a cached model"], times["the first run after installing"]
    report("a cached model, over `import numpy`", cached / times["import numpy"], "x", at_most=6)
    report("the first run, over a cached one", first / cached, "x", at_most=3)


def main() -> None:
    print_heading("Costs of the compiled engine, on the volatility model")
    # From a process of its own: a child's peak memory starts from its parent's.
    fetch = [sys.executable, "-c", "import compiled_engine as c; print(c.returns().tolist())"]
    y = subprocess.check_output(fetch, cwd=Path(__file__).parent, text=True).splitlines()[-1]
    with tempfile.TemporaryDirectory() as folder:
        caches = {"PPL_CACHE_DIR": folder}
        report_starts(Path(folder))
        measure(y, 1000, "read", **caches)  # This fills the cache.
        read = measure(y, 100_000, "read", **caches)
        report("100,000 particles: the run", read["run"], "s")
        report('  mean("x"), as a share of that', read["read"] / read["run"], "", at_most=1)
        report("  peak memory", read["peak"] / 1e6, "MB", at_most=400)
        large = measure(y, 1_000_000, "read", **caches)
        report("1,000,000 particles: the run", large["run"], "s")
        report('  peak memory, with mean("x")', large["peak"] / 1e6, "MB")
        report(
            "  from Ctrl-C to the stop",
            measure(y, 1_000_000, "stop", **caches)["stop"],
            "s",
            at_most=1,
        )


if __name__ == "__main__":
    job(int(sys.argv[1]), sys.argv[2]) if sys.argv[1:] else main()
