"""A few runs in a save file, which the model must score as it did.

That finds the edits that no digest can see. Particles with history need none, since loading them
is a replay of their draws.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from ppl.engines import Engine, Order, Runs, require_densities
from ppl.modeling import Choices, Data, Fed, Offer, Offers, aligned, current, reading, side_by_side
from ppl.numerics import Array
from ppl.particles import Population
from ppl.running._documents import saved_fields
from ppl.running._state import SamplerState
from ppl.storage import Misfit, ReadContext, Saved, Section, identity

# Of the state's own. Tasks take fewer if those would have more than so many sites together.
_MOST_RUNS, _MOST_SITES = 16, 500
# Of runs from the prior. The last two are for a file with no history, which must stay small.
_PRIOR_RUNS, _MOST_STEPS, _MOST_ITEMS = 4, 32, 4


def _read_items(section: Section, key: str, known: ReadContext) -> list[Any]:
    return [Data().freeze(item) for item in known["codec"].unpack_list(section, key)]


@dataclass(frozen=True)
class PriorRuns:
    """For a state that holds no draws of whole runs. The `items` stand for the stream."""

    size: Annotated[int, Saved(least=1, most=1000)]
    steps: Annotated[int, Saved(least=1, most="steps")]
    draws: Annotated[Choices, Saved("size")]
    items: Annotated[list[Any], Saved(read=_read_items, write=lambda x, c: c.pack_list(x))]


@dataclass(frozen=True)
class Trial:
    # None for runs of the state's own, which are evenly spaced among those that it holds.
    prior: PriorRuns | None
    log_joint: Annotated[Array, Saved(None, holds=lambda logs: 0 < len(logs) <= 1000)]


def trial_of(state: SamplerState, key: int, earlier: Trial | None) -> Trial | None:
    """None if the state holds enough by itself, or if no run gets through."""
    engine, setup = state.engine, state.engine.setup
    with _looking_on(engine):
        if own := _own_runs(state):
            draws, known = own
            if (is_known := np.isfinite(known)).all():
                return None
            return Trial(None, np.where(is_known, known, _log_joint(_scored(engine, draws))))
        if not setup.plan.forgets:
            is_replayed = any(field.kind is Population for _, field in saved_fields(state))
            return None if is_replayed else _from_prior(engine, key, state.position)
        if earlier and earlier.prior and earlier.prior.steps == _MOST_STEPS:
            return earlier
        # These runs are tasks, which see a constant as it is now, and not as it was compiled.
        if engine.fallback and setup.constants != identity.constants_of(setup.model):
            return earlier
        # A stream may have no items left.
        return _from_prior(engine, key, min(state.position, _MOST_STEPS)) or earlier


def check_trial(state: SamplerState, trial: Trial | None) -> None:
    """Raises `Misfit`. With no `trial`, it goes by the densities that the state holds."""
    prior = trial.prior if trial else None
    size = len(trial.log_joint) if trial else None
    if not (own := (prior.draws, None) if prior else _own_runs(state, size)):
        return
    draws, log_joint = own[0], trial.log_joint if trial else own[1]
    with _looking_on(state.engine):
        runs = _scored(state.engine, draws, prior)
        try:
            _require_same(runs, draws, log_joint)
        except Misfit:
            # A model with random numbers of its own never gives the same twice, edited or not.
            again = _log_joint(_scored(state.engine, draws, prior))
            if np.array_equal(_log_joint(runs), again, equal_nan=True):
                raise


def _require_same(runs: Runs, draws: Choices, log_joint: Any) -> None:
    for site_type, (now, then) in aligned([runs.choices, draws]):
        saved = then.log_density.copy()
        # Earlier releases weighed a draw at an edge as a point, and let an angle leave its turn.
        differs = ~np.isclose(now.log_density, saved, 0.0, 1e-7, equal_nan=True)
        for row in np.flatnonzero(differs.any(axis=1)) if site_type.kind == "f" else ():
            is_older = now.is_at_edge(int(row)) & differs[row]
            saved[row, is_older], log_joint = np.nan, np.where(is_older, np.nan, log_joint)
        require_densities(now.log_density, saved)
    require_densities(_log_joint(runs), log_joint)


def _own_runs(state: SamplerState, count: int | None = None) -> tuple[Choices, Array] | None:
    """Some of them, and the log joint of each where the state has it."""
    parts = []
    for record, field in saved_fields(state):
        if field.saved.log_joint:
            value, known = getattr(record, field.name), field.saved.log_joint(record)
            parts += [(own, known) for own in (value if type(value) is list else [value])]
    if not (total := sum(choices.size for choices, _ in parts)):
        return None
    sites = 1 + sum(len(family.indices) for family in parts[0][0].families.values())
    most = max(_MOST_SITES // sites, 2) if state.engine.name == "tasks" else _MOST_RUNS
    count = count or min(most, _MOST_RUNS, total)
    chosen, draws, logs = np.arange(count) * total // count, [], []
    for choices, log_joint in parts:
        if len(own := chosen[(chosen >= 0) & (chosen < choices.size)]):
            draws.append(choices.select(own))
            logs.append(np.broadcast_to(log_joint, choices.size)[own])
        chosen -= choices.size
    return side_by_side(draws), np.concatenate(logs)


def _from_prior(engine: Engine, key: int, steps: int) -> Trial | None:
    items = current.fed.items[:_MOST_ITEMS] if current.fed else []
    while steps and (items or not current.fed):
        blank = PriorRuns(_PRIOR_RUNS, steps, Choices(_PRIOR_RUNS, {}), items)
        # Offered once more, since a name that is used again has room for only one of its draws.
        runs = _scored(engine, _scored(engine, blank.draws, blank, key).choices, blank)
        if len(alive := np.flatnonzero(np.isfinite(logs := _log_joint(runs)))):
            prior = PriorRuns(len(alive), steps, runs.choices.select(alive), items)
            return Trial(prior, logs[alive])
        steps //= 2
    return None


def _scored(engine: Engine, draws: Choices, prior: PriorRuns | None = None, key: int = 0) -> Runs:
    order = Order(draws.size, key, Offers(Offer(draws), describes=True))
    if prior is None:
        return engine.run(order)
    with reading(current.fed and replace(Fed().extended(prior.items), is_finished=True)):
        runner = engine if engine.setup.plan.takes_offers else engine.fallback or engine
        return runner.run(order._replace(most_steps=prior.steps))


def _log_joint(runs: Runs) -> Array:
    with np.errstate(all="ignore"):
        return runs.log_base + runs.log_weight


@contextlib.contextmanager
def _looking_on(engine: Engine) -> Iterator[None]:
    """The checks at the end of a run are left to the sampler's own runs."""
    common = engine.setup.common
    was_quiet, common.is_quiet = common.is_quiet, True
    try:
        yield
    finally:
        common.is_quiet = was_quiet
