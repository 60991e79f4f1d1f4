"""The pass that lets a program write the values of its sites to buffers that Python can read."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from ppl.compiler import _abi as abi
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.sites import RecordSite, SampleSite, SiteNode
from ppl.compiler._names import Pattern
from ppl.compiler._row_layouts import Constant, RowLayout
from ppl.compiler._staging import exports, slots
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Scalar, Value
from ppl.distributions import MultivariateNormal, Normal
from ppl.modeling import law_of

_SITES = ir.Var(int, "sites", control_cell=abi.SITES)


@dataclass(eq=False)
class TracedSite:
    """A row of its trace holds the particle, the integers of its name, and then its value."""

    number: int
    # None for the value that the model returns.
    pattern: Pattern | None
    # None for a conditioned or fixed draw, which has only a name.
    layout: RowLayout | None
    is_draw: bool
    # Whether its name holds the counter of each loop around it, and so never repeats.
    is_counted: bool
    law: str
    # Whether it is a normal or a discrete draw; and whether it is in a loop.
    may_be_integrated: bool
    is_repeated: bool
    # The number of a second trace, whose rows end in the draw's log density and support.
    description: int | None = None


def trace_sites(stage: Stage) -> dict[SiteNode, TracedSite]:
    """Number the draws and the records, and write a row for each if it has a buffer.

    sample ("x", t): x    ->    sample ("x", t): x
                                  after: if ints(sites)[BUFFER] != 0:
                                      row = new_row(sites, lane, 2)
                                      ints(row)[1] = t; floats(row)[2] = x
    """
    traced: dict[SiteNode, TracedSite] = {}
    sites = [node for node in ir.walk(*stage.body) if isinstance(node, SampleSite | RecordSite)]
    for number, site in enumerate(sites):
        pattern, numbers, _ = site.name or (None, (), ())
        leaves, turns = list(numbers), site.surroundings.turns
        with stage.at(site.surroundings, site.after), new_row(stage, number, leaves):
            layout = exports.row_layout(stage, site.value, leaves) if site.value else None
        used = [stage.counters.get(stage.atom(n), n) for n in numbers]
        is_counted = all(counter in used for _, counter in turns)
        law = max(map(law_of, values.types_of(site.source))) if isinstance(site, SampleSite) else ""
        is_draw = isinstance(site, SampleSite)
        figures = is_counted, law, _may_be_integrated(site), bool(turns)
        traced[site] = TracedSite(number, pattern, layout, is_draw, *figures)
    return traced


def _may_be_integrated(site: SiteNode) -> bool:
    return isinstance(site, SampleSite) and (
        values.kind_of(site.value) is not float
        or values.types_of(site.dist) <= {Normal, MultivariateNormal}
    )


def lengths_around(site: SiteNode) -> tuple[Constant, ...]:
    """Of the loops that it is in."""
    return tuple(slots.constant(length) for length, _ in site.surroundings.turns)


def is_traced(stage: Stage, number: int) -> Scalar:
    return stage.read(bool, stage.compute(ops.ADD, _SITES, 8 * abi.SITE_CELLS * number), abi.BUFFER)


@contextlib.contextmanager
def new_row(stage: Stage, number: int, leaves: list[Value]) -> Iterator[None]:
    """A branch for when the trace is wanted, which ends by writing `leaves` to it."""
    cells = stage.compute(ops.ADD, _SITES, 8 * abi.SITE_CELLS * number)
    with stage.option(stage.read(bool, cells, abi.BUFFER)):
        yield
        row = stage.compute(ops.NEW_ROW, cells, ir.LANE, exports.width(stage, leaves))
        exports.write_cells(stage, row.var, 1, leaves)
