"""`log_likelihood`."""

import contextlib
import math
from typing import Any

import numpy as np

from ppl._checks import check_count
from ppl.accumulators import UNNAMED, Plugins, base_of
from ppl.errors import DegeneracyError, DiagnosticWarning, _holding_warnings, _warn
from ppl.modeling import Model, require_model
from ppl.numerics import derive_key, key_from_seed
from ppl.particles import Paths, mean_of_logs
from ppl.smc._filters import SMC

_MOST_REPLICATES = 1_000_000
# With a wider spread, ten filters are too low by more than their standard error.
_MOST_SPREAD = 3.0


def log_likelihood(
    model: Model[Any],
    *,
    particles: int = 1000,
    replicates: int = 10,
    quasi: bool = False,
    seed: int | None = None,
    accumulators: Plugins = (),
    engine: str = "auto",
    threads: int | None = None,
) -> tuple[float, float]:
    """The log of the mean likelihood of replicate filters, and its standard error.

    All draws are integrated out, so `fix` the parameters first. If every particle of every filter
    dies, it is -inf.
    """
    data, key = require_model(model)._data, key_from_seed(seed)
    if data and data.streams:
        raise TypeError("log_likelihood needs all the data at once, in a list or an array")
    logs = np.full(check_count("replicates", replicates, _MOST_REPLICATES), -math.inf)
    options: dict[str, Any] = {"particles": particles, "accumulators": accumulators}
    options |= {"quasi": quasi, "engine": engine, "threads": threads}
    troubles: dict[str, str] = {}
    with _holding_warnings() as said:  # Each filter would give the same.
        for number in range(len(logs)):
            own = SMC(model, seed=derive_key(key, "replicate", number), **options)
            with contextlib.suppress(DegeneracyError):
                own._advance()
                result = own._on_either_engine(own._result)
                logs[number] = result.log_evidence
                troubles |= result._origin.troubles
                if model._integrated and not _has_draws(result._paths):
                    logs[:] = logs[number]
                    break
    for warning in dict.fromkeys(said):
        _warn(*warning)
    if len(alive := logs[logs > -math.inf]) > 2 and (spread := alive.std(ddof=1)) > _MOST_SPREAD:
        troubles["noise"] = (
            f"the filters' log likelihoods have a standard deviation of {spread:.1f}, so the value "
            "is likely too low by more than its standard error. Use more particles, and `fix` any "
            "parameters"
        )
    for trouble in troubles.values():
        _warn(trouble, DiagnosticWarning)
    return mean_of_logs(logs)


def _has_draws(paths: Paths) -> bool:
    names = [*paths.names(), *paths.names(UNNAMED)]
    return not all(map(paths.is_recorded, set(map(base_of, names))))
