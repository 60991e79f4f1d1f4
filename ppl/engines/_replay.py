"""Takes new particles along a known ancestry: to load them, undo a step, or change their engine."""

from collections.abc import Callable

import numpy as np

from ppl.numerics import Array
from ppl.particles import Generation, Past, Population
from ppl.storage import Misfit


def replay(population: Population, past: Past, supply: Callable[[Generation], object]) -> None:
    """`supply` has the particles take a generation's values. Raises `Misfit`."""
    totals: Array = np.zeros(len(population))
    for generation, steps in past.ancestry.spans():
        if generation.parents is not None:
            population.resample(generation.parents)
            totals = totals[generation.parents]
        supply(generation)
        for _ in steps:
            step = population.advance()
            with np.errstate(all="ignore"):
                totals += step.log_prior + step.log_likelihood
    supply(Generation(past.ancestry.end, len(population), None))
    require_densities(totals, past.log_joint)


def require_densities(found: Array, saved: Array) -> None:
    """Raises `Misfit`. A saved log density that is not finite is not checked."""
    known = np.isfinite(saved)
    # Another engine, or another processor, may round otherwise.
    if not np.allclose(found[known], saved[known], 1e-8, 1e-6):
        raise Misfit("the saved draws have another density than they had")
