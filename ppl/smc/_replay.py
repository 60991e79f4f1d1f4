"""Computes the paths of a compiled population again, compiled or as tasks."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ppl.accumulators._names import Name
from ppl.compiler._compiled import CompiledModel
from ppl.compiler._offer_table import table_of
from ppl.compiler._purposes.tracing import TracedSite
from ppl.compiler._runner import Outcome, Runner
from ppl.compiler._tracing import Tracer, Visit
from ppl.results._paths import Column, as_array, joined
from ppl.smc._genealogy import add_draws
from ppl.smc._lineage import Lineage
from ppl.smc._task_population import TaskPopulation, first_task


def replay(
    compiled: CompiledModel,
    lineage: Lineage,
    sites: Sequence[TracedSite],
    wants_gains: bool = False,
) -> Iterator[tuple[int, Outcome, list[Visit]]]:
    """For each step: the index of its epoch, its outcome, and the visits to `sites`."""
    runner = Runner(compiled, threads=1)
    tracer, state = Tracer(runner, sites), compiled.start(lineage.epochs[0].size)
    for index, (epoch, steps) in enumerate(lineage.spans()):
        state = state if epoch.parents is None else state.select(epoch.parents)
        options: dict[str, Any] = {
            "slots": epoch.slots,
            "offers": table_of(compiled, epoch.offers),
            "wants_gains": wants_gains,
        }
        keys = epoch.stretches()
        for step in steps:
            take_step = functools.partial(runner.step, state, keys, step, **options)
            outcome = tracer.fill(take_step, epoch.size)
            state = outcome.state
            yield index, outcome, tracer.visits()


def as_tasks(
    compiled: CompiledModel, lineage: Lineage, key: int, plugins: Sequence[Any]
) -> TaskPopulation:
    """Tasks that are given the compiled draws. An ancestor that they share runs once."""
    epochs, seated, is_steered = lineage.epochs, 0, False
    first = first_task(compiled.model, plugins, compiled.ledger)
    tasks = TaskPopulation(compiled.model, first, epochs[0].size, key)
    draws = [site for site in compiled.program.sites if site.is_draw]

    def seat(index: int) -> int:
        for epoch in epochs[seated + 1 : index + 1]:
            if epoch.parents is not None:
                tasks.resample(epoch.parents)
        return index

    for index, _, visits in replay(compiled, lineage, draws):
        seated = seat(index)
        if (epoch := epochs[index]).offers or is_steered:
            tasks.steer(epoch.offers, epoch.slots)
        is_steered = epoch.offers is not None
        draws_of_step: dict[Name, Column] = {}
        for name, column in _named_columns(visits):
            add_draws(draws_of_step, name, column)
        tasks.retrace(draws_of_step)
        tasks.advance()
    tasks.retrace({})
    if is_steered:
        tasks.steer(None)
    seat(len(epochs) - 1)
    return tasks


def _named_columns(visits: list[Visit]) -> list[tuple[Name, Column]]:
    return [(v.name, column_of(v)) for v in visits if v.name is not None and v.values is not None]


def column_of(visit: Visit) -> Column:
    assert visit.values is not None
    return Column(
        visit.slots, as_array(visit.values) if isinstance(visit.values, list) else visit.values
    )


def columns_of_visits(visits: list[Visit]) -> dict[Name, Column]:
    pieces: defaultdict[Name, list[Column]] = defaultdict(list)
    for name, column in _named_columns(visits):
        pieces[name].append(column)
    return {name: joined(columns) for name, columns in pieces.items()}
