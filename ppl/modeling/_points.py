"""Draws observations on tasks, and shows them. The compiler's is `_staging/points.py`."""

import math
from typing import Any

import numpy as np

from ppl.accumulators import DATA, TERMS, VALUE, base_of, canonical_name, indices_of
from ppl.distributions import Distribution, Rng
from ppl.modeling._missing import find_missing
from ppl.modeling._requests import Factor, Request
from ppl.modeling._run import Run
from ppl.tasks import ATOMS, deep_copy


def filled(dist: Distribution[Any], rng: Rng, value: Any, missing: Any) -> Any:
    """A draw in the shape of `value`; with a mask, of the `missing` elements alone."""
    if missing is not None and not missing.all():
        return dist._draw_missing(rng, value, missing)
    has_shape = isinstance(value, list | tuple) or hasattr(value, "shape")
    return dist._draw_like(rng, np.shape(value) if has_shape else ())


def terms_of(dist: Distribution[Any] | None, value: Any, log_prob: float | None) -> Any:
    """One number, or one for each of the value's independent parts. A missing part gets any."""
    if log_prob is None:
        return math.nan
    if dist is None or dist._is_singular or not isinstance(value, np.ndarray | tuple):
        return log_prob
    with np.errstate(all="ignore"):
        terms = np.asarray(dist._log_prob_terms(value), float)
    return terms if terms.ndim else log_prob


def show_point(run: Run, request: Request[Any], value: Any, log_prob: float | None) -> None:
    """Add the hidden records of an observation that went on with `value`, or of a factor."""
    step, turn = run.point
    run.point = run.rng.step, turn + 1 if step == run.rng.step else 0
    name = "" if request.name is None else canonical_name(request.name)
    indices = *run.point, base_of(name).replace("{", "{{").replace("}", "}}"), *indices_of(name)
    parts = {TERMS: terms_of(request.dist, value, log_prob)}
    if type(request) is not Factor:
        parts |= {VALUE: value, DATA: find_missing(request.value)[0]}
    for base, part in parts.items():
        is_fixed = type(part) in ATOMS or (
            isinstance(part, np.ndarray) and not part.flags.writeable
        )
        kept = part if is_fixed else deep_copy(part)
        run.trace = (run.trace, (base, *indices), kept, run.highest, None)
