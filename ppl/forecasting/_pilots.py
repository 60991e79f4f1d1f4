"""A few particles that run a model from its start, for a forecast that has no history."""

import collections
from collections.abc import Collection

import numpy as np

from ppl.accumulators import VALUE, Name, indices_of
from ppl.engines import Engine
from ppl.errors import ModelError
from ppl.forecasting._points import own_name
from ppl.modeling import Drawn, Offer, Offers
from ppl.numerics import Array
from ppl.particles import (
    Population,
    Snapshot,
    Taken,
    Weights,
    choices_in,
    choose_ancestors,
    systematic,
)

_SIZES = {"compiled": 256, "tasks": 16}
# The steps at each end of the data in which they are a filter. Weighing them costs far more.
_WEIGHED = 500


def run_pilots(
    old: Engine, new: Engine, key: int, steps: int, parameters: Taken
) -> tuple[Snapshot, Snapshot]:
    """Both on the same random numbers.

    The fit's `parameters`, and the weights of the old, lead both to where the fit is.
    """
    size, (generation,) = _SIZES[new.name], parameters.ancestry.generations
    offer = Offer(choices_in(generation), runs=np.arange(size) * generation.size // size)
    first, second = (_start(engine, size, key, offer) for engine in (old, new))
    weights, taken = Weights.equal(size), 0
    while taken < steps:
        count = steps - _WEIGHED - taken if taken >= _WEIGHED else 0
        if count > 0:
            _coast(old, first, taken, count, steps)
            _coast(new, second, taken, count, steps)
            taken += count
            continue
        if weights.ess < size / 2:
            ancestors = choose_ancestors(systematic, weights.normalised, key, taken)
            first.resample(ancestors)
            second.resample(ancestors)
            weights = Weights.equal(size)
        weights = weights.updated(_advance(old, first, taken, steps)) or weights
        _advance(new, second, taken, steps)
        taken += 1
    return first.snapshot(), second.snapshot()


def count_earlier(
    engine: Engine, key: int, steps: int, future: Collection[Name]
) -> dict[Name, int]:
    """The observations of so many steps, by name, if any of the `future` may need its number."""
    names = [own_name(indices_of(record)) for record in future]
    if all(isinstance(name, tuple) for name in names) and len(set(names)) == len(names):
        return {}
    wanted, counts = {name or "observed" for name in names}, collections.Counter[Name]()
    pilot = _start(engine, 1, key)
    for _ in range(steps):
        met = (
            own_name(indices_of(record)) for record in pilot.advance([VALUE], False, True).watched
        )
        counts.update(name for own in met if (name := own or "observed") in wanted)
    return counts


def _start(engine: Engine, size: int, key: int, *offers: Offer) -> Population:
    pilots = engine.start(1, key, False).take(np.zeros(size, np.intp))
    pilots.steer(Offers(*offers, drawn=Drawn.MISSING))
    return pilots


def _coast(engine: Engine, pilots: Population, taken: int, count: int, steps: int) -> None:
    end = taken + count
    while taken < end:
        if not (quick := pilots.coast(end - taken)):
            _advance(engine, pilots, taken, steps)
        taken += quick or 1


def _advance(engine: Engine, pilots: Population, taken: int, steps: int) -> Array:
    """Gives the log weights. One that meets an error ends."""
    if not (step := pilots.advance(forgives=True)).observed:
        raise next(iter(step.errors.values()), None) or ModelError(
            f"{engine.setup.model.__name__} ends after {taken:,} of the {steps:,} steps that the "
            "fit has taken; give it all the data so far, and then the missing ones"
        )
    logs = np.array(step.log_likelihood)
    logs[list(step.errors)] = -np.inf
    return logs
