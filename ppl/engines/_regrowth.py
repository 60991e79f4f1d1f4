"""Takes a population back through its genealogy."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.accumulators._names import Name
from ppl.compiler._compiled import CompiledModel
from ppl.modeling._choices import Choices, Family, Form
from ppl.modeling._offers import Offer, Offers
from ppl.numerics import Array
from ppl.particles._past import Genealogy, Generation, lanes_and_values
from ppl.particles._paths import Column
from ppl.particles._population import Population
from ppl.storage._present import Misfit


def regrow(
    population: Population, genealogy: Genealogy, supply: Callable[[Generation | None], object]
) -> None:
    """`supply` has the particles take a generation's draws, or go free. Raises `Misfit`."""
    totals: Array = np.zeros(len(population))
    for generation in genealogy.generations:
        if generation.parents is not None:
            population.resample(generation.parents)
            totals = totals[generation.parents]
        supply(generation)
        for _ in range(generation.steps):
            step = population.advance()
            with np.errstate(all="ignore"):
                totals += step.log_prior + step.log_likelihood
    supply(None)
    known = np.isfinite(genealogy.log_joint)
    # Another engine, or another processor, may round otherwise.
    if not np.allclose(totals[known], genealogy.log_joint[known], 1e-8, 1e-6):
        raise Misfit("the saved draws have another density than they had")


def offers_of(compiled: CompiledModel, generation: Generation) -> Offers:
    found: defaultdict[Form, list[tuple[Any, Column]]] = defaultdict(list)
    for name, whole in generation.draws.items():
        base, *index = (name,) if isinstance(name, str) else name
        for column in _by_type(name, whole):
            shape, kind = column.values.shape[1:], column.values.dtype.kind
            for law in compiled.laws:
                found[Form(str(base), len(index), shape, kind, law)].append((index, column))
    families = {}
    for form, sites in found.items():
        indices, columns = zip(*sites, strict=True)
        table = np.array(indices, np.int64).reshape(len(sites), form.rank)
        families[form] = family = Family.blank(table, generation.size, columns[0].values)
        for row, (lanes, values) in enumerate(columns):
            family.values[row, lanes], family.log_density[row, lanes] = values, 0.0
    return Offers(Offer(Choices(generation.size, families)))


def _by_type(name: Name, column: Column) -> list[Column]:
    columns = [column]
    if column.values.dtype == object:
        found: defaultdict[Any, list[tuple[int, Any]]] = defaultdict(list)
        for lane, value in lanes_and_values(column):
            found[np.asarray(value).dtype, np.shape(value)].append((lane, value))
        columns = [Column(*map(np.array, zip(*pairs, strict=True))) for pairs in found.values()]
    for _, values in columns:
        if values.dtype.kind == "i" and np.abs(values).max(initial=0) > 2**53:
            raise Misfit(f"{name} has drawn an integer beyond 2**53")
    return columns
