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

from timing import print_heading, report


def job(particles: int, mode: str) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
    import numpy as np
    from volatility import volatility

    from ppl import SMC

    y, figures = np.array(json.load(sys.stdin)), {}
    sampler = SMC(volatility(y), particles=particles, seed=0)
    start = time.perf_counter()
    if mode == "stop":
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


def main() -> None:
    print_heading("Costs of the compiled engine, on the volatility model")
    # From a process of its own: a child's peak memory starts from its parent's.
    fetch = [sys.executable, "-c", "import compiled_engine as c; print(c.returns().tolist())"]
    y = subprocess.check_output(fetch, cwd=Path(__file__).parent, text=True).splitlines()[-1]
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "PPL_CACHE_DIR": f"{folder}/first"}
        report(
            "first run after installing, with imports", measure(y, 1000, "", **caches)["whole"], "s"
        )
        caches["PPL_CACHE_DIR"] = f"{folder}/second"
        report("a new model", measure(y, 1000, "", **caches)["whole"], "s", at_most=6)
        warm = min(measure(y, 1000, "", **caches)["whole"] for _ in range(3))
        report("a cached model", warm, "s", at_most=1.5)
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
