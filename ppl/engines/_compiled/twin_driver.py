"""The gradient of a filter's log likelihood, in native code.

Each particle has *twins*, whose parameters are nudged. They draw the same random numbers and are
resampled with it, so the difference of their weights is a derivative along its path.
"""

import math
from typing import NamedTuple

from ppl.compiler import abi
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import Source, StepJob
from ppl.numerics import (
    Array,
    Ints,
    address_of,
    bits,
    copy_cells,
    intrinsics,
    kernel,
    normalise,
    resample_systematically,
    sum_weights,
    vector_range,
)

# The columns of `figures`. The scores of the twins follow.
INCREMENT, LEVEL, FIRST_SCORE = range(3)
# The cells of `progress`.
IS_RESAMPLED, IS_OVER = range(2)
_DEEPEST = 1000


class Twins(NamedTuple):
    """The particles themselves come first, in the arrays that have an axis for the twins."""

    # For the two sides that steps write in turn, one after the other.
    rows: Array
    cells: Array
    gains: Array
    # For each twin and particle, its discounted difference in log weight so far.
    carried: Array
    # The log weights, the weights before and after the step, and a spare row.
    weights: Array
    sums: Array
    ancestors: Ints
    progress: Ints


class TwinRule(NamedTuple):
    # The keys of the particles and of the resamplings.
    keys: tuple[int, int]
    # The address of the first header of a `ParameterTable`, and the row of the state's signature.
    table: int
    signature: int
    # What a resampling leaves of the carried differences.
    discount: float
    # A larger difference is a jump. If it is infinite, a score only says whether there was any.
    tolerance: float


@kernel(releases_gil=True)
def run_twins(
    team: Ints, members: Ints, twins: Twins, rule: TwinRule, figures: Array, step: int
) -> tuple[int, int]:
    """A step that is cut short leaves the twins as they were."""
    control = intrinsics.ints_at(blocks.areas_of(members, 0).control)
    for taken in range(len(figures)):
        blocks.begin_all(members, rule.keys[0], step + taken, taken % 2)
        control[abi.LOOP_LEVEL] = _DEEPEST
        for twin in range(len(twins.carried)):
            status = _step(team, members, twins, rule.table, twin, (step + taken) % 2)
            if status:
                return status, taken
        blocks.gather_counts(members)
        own = intrinsics.part_of(figures, taken * figures.shape[1], figures.shape[1])
        own[LEVEL] = control[abi.LOOP_LEVEL]
        _weigh(twins, rule, own, step + taken)
        twins.progress[IS_OVER] = own[INCREMENT] == -math.inf or not control[abi.RUNNING]
        if twins.progress[IS_OVER] or blocks.is_low_on_fuel(members, taken + 1):
            return abi.DONE, taken + 1
    return abi.DONE, len(figures)


def _source(twins: Twins, twin: int, side: int, order: int) -> Source:
    at, size = side * len(twins.carried) + twin, twins.rows.shape[2]
    rows = address_of(twins.rows) + 8 * at * twins.rows.shape[1] * size
    return Source(rows, size, order, address_of(twins.cells) + 8 * at * twins.cells.shape[1])


@kernel()
def _step(team: Ints, members: Ints, twins: Twins, table: int, twin: int, side: int) -> int:
    for member in range(len(members)):
        control = intrinsics.ints_at(blocks.areas_of(members, member).control)
        control[abi.OFFERS] = table + 8 * abi.TABLE_CELLS * twin
    order = address_of(twins.ancestors) if twins.progress[IS_RESAMPLED] else 0
    old, new = _source(twins, twin, 1 - side, order), _source(twins, twin, side, 0)
    gains = address_of(twins.gains) + 24 * twin * new.width
    return blocks.step_blocks(team, StepJob(members, old, new, 0, gains, 0, 0.0, 0, 0))


def _row(matrix: Array, row: int) -> Array:
    return intrinsics.part_of(matrix, row * matrix.shape[1], matrix.shape[1])


@kernel()
def _weigh(twins: Twins, rule: TwinRule, figures: Array, step: int) -> None:
    logs, before, after = _row(twins.weights, 0), _row(twins.weights, 1), _row(twins.weights, 2)
    size, gains, spare = len(logs), twins.gains, _row(twins.weights, 3)
    for i in vector_range(size):
        logs[i] += gains[0, i] + gains[1, i]
    figures[INCREMENT], ess = sum_weights(logs, twins.sums)
    if ess == 0:
        return
    normalise(logs, figures[INCREMENT], after)
    for twin in range(1, len(twins.carried)):
        figures[FIRST_SCORE + twin - 1] = _score(twins, rule, twin, step % 2)
    twins.progress[IS_RESAMPLED] = is_due = ess < size / 2
    for i in vector_range(size):
        logs[i] = -math.log(size) if is_due else logs[i] - figures[INCREMENT]
        before[i] = 1.0 / size if is_due else after[i]
    if is_due:
        resample_systematically(after, bits.uniform_at(rule.keys[1], step, 0, 1), twins.ancestors)
        for twin in range(1, len(twins.carried)):
            carried = _row(twins.carried, twin)
            for i in range(size):
                spare[i] = rule.discount * carried[twins.ancestors[i]]
            copy_cells(address_of(carried), address_of(spare), size)


@kernel()
def _score(twins: Twins, rule: TwinRule, twin: int, side: int) -> float:
    """How much more this step adds to the log likelihood for one twin.

    A twin that has jumped, as by drawing another count, starts again from its particle.
    """
    before, after, is_lost = _row(twins.weights, 1), _row(twins.weights, 2), _row(twins.weights, 3)
    size, gains, carried = len(before), twins.gains, _row(twins.carried, twin)
    own, other = _source(twins, 0, side, 0).rows, _source(twins, twin, side, 0).rows
    signatures = intrinsics.ints_at(own + 8 * size * max(rule.signature, 0))
    others = (
        intrinsics.ints_at(other + 8 * size * rule.signature) if rule.signature >= 0 else signatures
    )
    is_probe, first = rule.tolerance == math.inf, 3 * twin
    old, new, lost, differs = 0.0, 0.0, 0, 0
    for i in vector_range(size):
        gain, drawn = gains[0, i] + gains[1, i], gains[first + 2, i] - gains[2, i]
        whole = (gains[first, i] + gains[first + 1, i]) - gain + drawn
        is_near = abs(whole) + abs(drawn) < rule.tolerance * (1.0 + abs(gain))
        is_near &= is_probe | (signatures[i] == others[i])
        is_lost[i], lost = 0.0 if is_near else 1.0, lost + (not is_near)
        differs += (whole != 0.0) & (after[i] > 0.0)
        old = intrinsics.add_in_any_order(
            old, before[i] * (carried[i] + (drawn if is_near else 0.0))
        )
        carried[i] += whole if is_near else 0.0
        new = intrinsics.add_in_any_order(new, after[i] * carried[i])
    for i in vector_range(size):
        carried[i] -= new
    for i in range(size if lost else 0):
        for row in range(twins.rows.shape[1] if is_lost[i] else 0):
            intrinsics.ints_at(other)[row * size + i] = intrinsics.ints_at(own)[row * size + i]
    return float(differs) if is_probe else new - old
