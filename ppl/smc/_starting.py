"""Where a chain starts: at `init`, or at the best of a few draws from the prior."""

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from ppl.accumulators import UNNAMED, Chain, format_name
from ppl.distributions import CIRCLE, CORRELATION_FACTOR
from ppl.engines import NUMERICAL_ERRORS, Engine, Order, Runs
from ppl.errors import ModelError
from ppl.filtering import Sweep, Sweeper
from ppl.modeling import (
    EVERY_SLOT,
    Choices,
    Given,
    Model,
    Offer,
    Offers,
    Purpose,
    aligned,
    choices_of,
    side_by_side,
)
from ppl.moves import ParameterVector, RandomWalk, WalkTuning, require_sites
from ppl.numerics import Array, derive_key, draw_key

Init = Mapping[Any, Any] | Sequence[Mapping[Any, Any]] | None

_PRIOR_RUNS, _RUNS_AT_ONCE = 128, 4
# The starting points to compare, and the particles that a first path gets at least.
_CANDIDATES, _LEAST_PARTICLES = 12, 50
# For each parameter: the most tries, and the most in a row that gain no more than `_MUCH` in logs.
_MOST_CLIMBS, _PATIENCE, _MUCH = 150, 20, 2.0
_MOST_PASSES, _FAR = 5, 20.0


def check_init(init: Init, chains: int, unit: str = "chains") -> list[Mapping[Any, Any]]:
    """One for each chain."""
    if getattr(init, "ndim", 0) and hasattr(table := cast(Any, init), "to_dict"):  # From pandas.
        init = table.to_dict(*["records"] * (table.ndim - 1))
    inits: Any = init if isinstance(init, list | tuple) else [{} if init is None else init] * chains
    for own in inits:
        Given(own, "init", "")
    if len(inits) != chains:
        raise ValueError(
            f"init has {len(inits)} starting points, for {chains} {unit}; pass {unit}={len(inits)}"
        )
    return [dict(own) for own in inits]


def prior_runs(engine: Engine, key: int, has_init: bool) -> Choices:
    """Those that reach their end. A vague prior may overflow in a few, and with `init` in most."""
    return survivors_of(runs_from_prior(engine, key), has_init)


def survivors_of(runs: Runs, has_init: bool) -> Choices:
    if runs.error and len(runs.errors) > (_PRIOR_RUNS - 2 if has_init else _PRIOR_RUNS // 5):
        runs.error.add_note(f"  in {len(runs.errors)} of {_PRIOR_RUNS} runs from the prior")
        raise runs.error
    possible = np.flatnonzero(runs.log_weight > -math.inf)
    # One of weight zero may have stopped early, and then lacks sites that all others have.
    chosen = possible if len(possible) > 8 else np.delete(np.arange(_PRIOR_RUNS), list(runs.errors))
    return runs.choices.select(chosen)


def runs_from_prior(engine: Engine, key: int) -> Runs:
    """Of the draws with no name it keeps only a few, which show that there are some.

    Under a vague prior one run of a recursion may make a million, and each is a row for all the
    runs that are made at once. So where their number is random, those are few.
    """

    def some(size: int, key: int) -> Runs:
        return engine.run(Order(size, key, Offers(describes=True)))

    def thinned(runs: Runs) -> Runs:
        kept = runs.choices.only(lambda t, f: (np.arange(len(f.indices)) < 1) | (t.base != UNNAMED))
        return runs._replace(choices=kept)

    first = some(_RUNS_AT_ONCE, key)
    if all(f.is_present.all() for t, f in first.choices.families.items() if t.base == UNNAMED):
        return thinned(some(_PRIOR_RUNS, key))
    starts = range(0, _PRIOR_RUNS, _RUNS_AT_ONCE)
    others = (some(_RUNS_AT_ONCE, derive_key(key, "runs", start)) for start in starts[1:])
    parts = map(thinned, itertools.chain([first], others))
    bases, weights, choices, errors = zip(*parts, strict=True)
    numbered = {s + n: e for s, own in zip(starts, errors, strict=True) for n, e in own.items()}
    return Runs(np.concatenate(bases), np.concatenate(weights), side_by_side(choices), numbered)


def starting_point(
    engine: Engine,
    particles: int,
    parameters: ParameterVector,
    draws: Array,
    init: Mapping[Any, Any],
    may_give_states: bool,
    rng: np.random.Generator,
) -> tuple[Array, Sweep]:
    """The parameters, and a sweep for them in which some particle has survived."""
    given = _choices_from(engine.setup.model, init, draw_key(rng))
    if not may_give_states:
        _require_parameters(given, parameters)
    wanted = parameters.choices(np.zeros(draws.shape[1]))
    own = parameters.read(
        Choices(1, {site_type: pair[0] for site_type, pair in aligned([given, wanted])})
    )[0]
    is_free, extra = np.isnan(own), Offer(given, True, EVERY_SLOT)
    sweeper = Sweeper(size := max(particles, _LEAST_PARTICLES), size / 2)
    found: list[tuple[Array, Sweep]] = []
    rare = _survivors(engine, parameters, lambda: not found and is_free.any(), rng)
    for draw in itertools.chain(rng.permutation(draws), rare):
        vector = np.where(is_free, draw, own)
        pinned, key = (*parameters.pinned(vector), extra), draw_key(rng)
        try:
            sweep = sweeper.sweep(engine, key, pinned)
        except NUMERICAL_ERRORS:
            if not is_free.any():
                raise
            continue
        found += [(vector, sweep)] * (sweep.log_evidence > -math.inf)
        if len(found) == (_CANDIDATES if is_free.any() else 1):
            break
    if not found:  # The last sweep again, for its error.
        advice = "use more particles, or start the chain where the data are possible, with `init`"
        sweeper.sweep(engine, key, pinned, advice=advice)
    best = max(found, key=lambda pair: pair[1].log_evidence)
    # The long steps that bring a far start in are too long for the rest, so it climbs anew.
    for _ in range(0 if init else _MOST_PASSES):
        before = best[1].log_evidence
        walk = RandomWalk(parameters, WalkTuning.begin(parameters, draws), 1.0)
        best = _climbed(engine, sweeper, walk, *best, rng)
        if best[1].log_evidence < before + _FAR:
            break
    return best


def _survivors(
    engine: Engine,
    parameters: ParameterVector,
    is_needed: Callable[[], Any],
    rng: np.random.Generator,
) -> Iterator[Array]:
    """From further runs of the prior, the few that meet a tight constraint."""
    for _ in range(_LEAST_PARTICLES):
        if not is_needed():
            return
        runs = runs_from_prior(engine, draw_key(rng))
        if len(alive := np.flatnonzero(runs.log_weight > -math.inf)):
            with contextlib.suppress(ModelError):
                yield from parameters.read(
                    require_sites(parameters.sites, runs.choices.select(alive))
                )


def _climbed(
    engine: Engine,
    sweeper: Sweeper,
    walk: RandomWalk,
    vector: Array,
    sweep: Sweep,
    rng: np.random.Generator,
) -> tuple[Array, Sweep]:
    """Uphill while that gains much. A vague prior's best draw may be 1e100 from the posterior."""
    idle = 0
    for turn in range(_MOST_CLIMBS * walk.size):
        candidate, gain = walk.propose(vector, turn % walk.size, rng), -math.inf
        with contextlib.suppress(*NUMERICAL_ERRORS):
            if candidate.log_jacobian > -math.inf:
                pinned = walk.parameters.pinned(candidate.vector)
                new = sweeper.sweep(engine, draw_key(rng), pinned)
                gain = new.log_evidence - sweep.log_evidence + candidate.log_jacobian
        walk.learn(turn % walk.size, 0.0 if gain > 0 else -math.inf)
        if gain > 0:
            vector, sweep = candidate.vector, new
        if (idle := 0 if gain > _MUCH else idle + 1) == _PATIENCE * walk.size:
            break
    return vector, sweep


def _choices_from(model: Model[Any], init: Mapping[Any, Any], key: int) -> Choices:
    """One run reads the values as `evaluate` would, and finds their sites."""
    if not init:
        return Choices(1, {})
    given = Given(init, "init", model.__name__)
    with model._start(Purpose.EVALUATE, key, ()) as task:
        run = task._attachment
        run.common.warned_of_missing = True
        task._require(given)
        task._offer(Offers(describes=True))
        try:
            collections.deque(task, maxlen=0)
        finally:
            draws = [row for row in Chain(run.draws).rows() if given.look_up(row[0])[1] is not None]
            draws = [_on_its_turn(*row) for row in draws]
            for name, _, value, (log_density, low, high, sort) in draws:
                is_real = np.asarray(value).dtype.kind == "f"
                is_inside = not is_real or np.all((low < value) & (value < high))
                if sort in (CIRCLE, CORRELATION_FACTOR):  # Their bounds are no edges.
                    is_inside = log_density > -math.inf
                # A value of density zero may be so only for this run's other draws.
                if not is_inside or (log_density == -math.inf and not is_real):
                    raise ValueError(
                        f"init gives {format_name(name)} the value {value!r}, which is outside the "
                        "support of its distribution, or on its edge"
                    )
    return choices_of([draws])


def _on_its_turn(
    name: Any, site_type: Any, value: Any, figures: tuple[float, ...]
) -> tuple[Any, ...]:
    """A described draw, with an angle brought between its bounds."""
    _, low, high, sort = figures
    if sort == CIRCLE:
        value, figures = low + (value - low) % (high - low), (0.0, low, high, sort)
    return name, site_type, value, figures


def _require_parameters(given: Choices, parameters: ParameterVector) -> None:
    for name, site_type, _ in given.sites():
        if (name, site_type) not in parameters.real.sites | parameters.whole.sites:
            raise ValueError(f"init gives {format_name(name)}, which is not among the params")
