"""The iterations of the no-U-turn sampler, in native code.

It is the multinomial form of Betancourt (2017), with Stan's further checks between subtrees. A tree
grows leaf by leaf, and its finished subtrees are merged as the digits of a binary counter carry.
"""

import math
from typing import NamedTuple

from ppl.compiler.gradients import evaluate, log_density_in
from ppl.moves._leapfrog import begin_leap, end_leap, row_of
from ppl.numerics import (
    Array,
    Flags,
    Ints,
    add_product,
    address_of,
    bits,
    elementary,
    intrinsics,
    kernel,
    vector_range,
)

MOST_DEPTH = 10
# The columns of an iteration's figures, by ArviZ's names.
FIGURES = "lp", "acceptance_rate", "step_size", "n_steps", "tree_depth", "diverging", "energy"
LOG_DENSITY, ACCEPTANCE, STEP, LEAPS, DEPTH, DIVERGED, ENERGY = range(len(FIGURES))
# The state of the dual averaging of the log step: its value, its average, the mean shortfall of the
# acceptance rate, the number of updates, and the value that it is drawn to. Then the *caution*.
LOG_STEP, LOG_AVERAGE, SHORTFALL, UPDATES, LOG_CENTRE, CAUTION, TUNING_CELLS = range(7)
# Caution, from 0 to 1, rises at each divergence and each poor acceptance rate, and fades otherwise.
# It raises the wanted rate towards the safe one. If it ends high, a share of the later iterations
# takes a shorter step, which frees a chain from a narrow place that the warm-up did not see.
_AT_DIVERGENCE, _AT_POOR_RATE, _POOR_RATE, _FADING, _SAFE_RATE = 0.35, 0.08, 0.3, 0.995, 0.98
_HIGH_CAUTION, _SHORT_SHARE, _SHORTER = 0.25, 0.25, 4.0
# The rows of the room: the leaf; the chosen point of the tree and of the new subtree, and the
# start, each with its gradient; the two ends, with offset, momentum and force; and then for each
# level a subtree's first and last momentum and their sum.
LEAF, CHOSEN, CANDIDATE, START, CARRY, SPARE, ENDS, LEVELS = 0, 2, 4, 6, 7, 8, 9, 15
ROWS = LEVELS + 3 * (MOST_DEPTH + 1)
_MOST_ENERGY_ERROR = 1000.0
# How a tree ends. No shorter step avoids a wall, beyond which there is no density.
_WHOLE, _DIVERGED, _AT_A_WALL = range(3)


class LowRankMetric(NamedTuple):
    """Stands for the matrix `diag(scales) @ (I + axes.T @ diag(stretches) @ axes)`."""

    scales: Array
    # Orthonormal rows.
    axes: Array
    stretches: Array


class Batch(NamedTuple):
    key: int
    # The number of its first iteration.
    first: int
    most_depth: int
    # The acceptance rate to tune the step for; 0 to keep it.
    wanted: float
    # Whether the chain has had time to find the posterior.
    is_settled: bool
    # Its results, with a row for each iteration. `gradients` may be empty.
    positions: Array
    gradients: Array
    figures: Array
    tuning: Array


class _Tree(NamedTuple):
    log_density: float
    energy: float
    acceptance: float
    leaps: int
    depth: int
    ending: int
    status: int


@kernel(releases_gil=True)
def run_batch(
    areas: Ints,
    start: Array,
    tuning: Array,
    metric: LowRankMetric,
    batch: Batch,
    is_harmless: Flags,
    room: Array,
) -> int:
    """The status. After a fault that is not known to be harmless, its point is the row `LEAF`."""
    size, state = len(start), batch.tuning
    _copy(TUNING_CELLS, state, tuning)
    _copy(size, row_of(room, LEAF), start)
    status = evaluate(areas, _address(room, LEAF), _address(room, CHOSEN + 1))
    log_density = log_density_in(areas)
    _copy(size, row_of(room, CHOSEN), start)
    for row in range(0 if status else len(batch.figures)):
        step = math.exp(state[LOG_STEP if batch.wanted else LOG_AVERAGE])
        stream = bits.branch(batch.key, batch.first + row)
        if not batch.wanted and state[CAUTION] > _HIGH_CAUTION:
            step /= _SHORTER if bits.uniform_from(bits.branch(stream, -2)) < _SHORT_SHARE else 1.0
        tree = _grow(areas, metric, room, is_harmless, stream, step, batch.most_depth, log_density)
        if tree.status:
            return tree.status
        log_density, figures = tree.log_density, row_of(batch.figures, row)
        _copy(size, row_of(batch.positions, row), row_of(room, CHOSEN))
        if len(batch.gradients):
            _copy(size, row_of(batch.gradients, row), row_of(room, CHOSEN + 1))
        figures[LOG_DENSITY], figures[ENERGY], figures[STEP] = log_density, tree.energy, step
        figures[ACCEPTANCE], figures[LEAPS] = tree.acceptance, tree.leaps
        figures[DEPTH], figures[DIVERGED] = tree.depth, tree.ending != _WHOLE
        if batch.wanted:
            _tune(state, batch, tree)
    return status


def _tune(state: Array, batch: Batch, tree: _Tree) -> None:
    """Hoffman and Gelman's dual averaging. It also tries long steps, which give no alarm."""
    alarm = _AT_DIVERGENCE * (tree.ending == _DIVERGED)
    alarm += _AT_POOR_RATE * (tree.ending == _WHOLE and tree.acceptance < _POOR_RATE)
    alarm *= batch.is_settled and state[LOG_STEP] < state[LOG_AVERAGE] + 0.2
    state[CAUTION] = caution = min(state[CAUTION] * _FADING + alarm, 1.0)
    shortfall = batch.wanted + caution * max(_SAFE_RATE - batch.wanted, 0.0) - tree.acceptance
    state[UPDATES] = count = state[UPDATES] + 1.0
    state[SHORTFALL] += (shortfall - state[SHORTFALL]) / (count + 10.0)
    state[LOG_STEP] = min(
        max(state[LOG_CENTRE] - math.sqrt(count) / 0.05 * state[SHORTFALL], -200.0), 2.0
    )
    state[LOG_AVERAGE] += (state[LOG_STEP] - state[LOG_AVERAGE]) / count**0.75


def _grow(
    areas: Ints,
    metric: LowRankMetric,
    room: Array,
    is_harmless: Flags,
    stream: int,
    step: float,
    most_depth: int,
    log_density: float,
) -> _Tree:
    """From the point in the row `CHOSEN`, which it replaces."""
    size, choices = len(metric.scales), bits.branch(stream, -1)
    first_energy = _begin_tree(metric, room, stream) - log_density
    energy, weight, accepted, leaps, depth = first_energy, 1.0, 0.0, 0, 0
    ending, has_turned = _WHOLE, False
    while depth < most_depth and not has_turned and ending == _WHOLE:
        side = bits.branch(choices, -1 - depth) & 1
        end, level = ENDS + 3 * side, LEVELS + 3 * depth
        _copy(size, row_of(room, level), row_of(room, ENDS + 3 * (1 - side) + 1))
        _copy(size, row_of(room, level + 1), row_of(room, end + 1))
        _copy(size, row_of(room, level + 2), row_of(room, CARRY if depth else end + 1))
        new_weight, new_log_density, new_energy, merged = 0.0, 0.0, 0.0, 0
        for leaf in range(1 << depth):
            status, kinetic = _leap(areas, metric, room, end, step if side else -step)
            if status and not (0 < status < len(is_harmless) and is_harmless[status]):
                return _Tree(0.0, 0.0, 0.0, 0, 0, _WHOLE, status)
            leaps, own = leaps + 1, kinetic - log_density_in(areas)
            if status or not -math.inf < own < first_energy + _MOST_ENERGY_ERROR:
                ending = _DIVERGED if not status and abs(own) < math.inf else _AT_A_WALL
                break
            share = elementary.exp(min(first_energy - own, 600.0))
            accepted, new_weight = accepted + min(share, 1.0), new_weight + share
            if bits.uniform_from(bits.branch(choices, 2 * leaps)) * new_weight <= share:
                _copy_point(size, room, CANDIDATE, LEAF)
                new_log_density, new_energy = log_density_in(areas), own
            merged, has_turned = _merge_upwards(size, room, end + 1, leaf + (1 << depth))
            if has_turned:
                break
        if merged > depth:  # The new subtree is whole, even if the tree has turned.
            if bits.uniform_from(bits.branch(choices, 2 * leaps + 1)) * weight < new_weight:
                _copy_point(size, room, CHOSEN, CANDIDATE)
                log_density, energy = new_log_density, new_energy
            weight += new_weight
        depth += 1
    return _Tree(log_density, energy, accepted / leaps, leaps, depth, ending, 0)


def _begin_tree(metric: LowRankMetric, room: Array, stream: int) -> float:
    """Gives the kinetic energy."""
    size, total = len(metric.scales), 0.0
    offset, momentum = row_of(room, ENDS), row_of(room, ENDS + 1)
    for i in range(size):
        offset[i], momentum[i] = 0.0, bits.normal_from(bits.branch(stream, i))
        total += momentum[i] * momentum[i]
    _set_force(metric, room, row_of(room, ENDS + 2), row_of(room, CHOSEN + 1))
    for k in range(3):
        _copy(size, row_of(room, ENDS + 3 + k), row_of(room, ENDS + k))
    _copy(size, row_of(room, START), row_of(room, CHOSEN))
    return 0.5 * total


def _leap(
    areas: Ints, metric: LowRankMetric, room: Array, end: int, step: float
) -> tuple[int, float]:
    """Move an end on to a new `LEAF`. Gives the status there, and the kinetic energy."""
    size, scales, start = len(metric.scales), metric.scales, row_of(room, START)
    offset, momentum, force = row_of(room, end), row_of(room, end + 1), row_of(room, end + 2)
    begin_leap(size, step, offset, momentum, force)
    position = row_of(room, LEAF)
    if len(metric.stretches):
        _copy(size, position, offset)
        _stretch(metric, room, position)
        offset = position
    for i in vector_range(size):
        position[i] = start[i] + scales[i] * offset[i]
    status = evaluate(areas, _address(room, LEAF), _address(room, LEAF + 1))
    _set_force(metric, room, force, row_of(room, LEAF + 1))
    return status, end_leap(size, step, momentum, force)


def _set_force(metric: LowRankMetric, room: Array, force: Array, gradient: Array) -> None:
    scales = metric.scales
    for i in vector_range(len(scales)):
        force[i] = scales[i] * gradient[i]
    if len(metric.stretches):
        _stretch(metric, room, force)


@kernel()
def _stretch(metric: LowRankMetric, room: Array, vector: Array) -> None:
    rank, size, parts = len(metric.stretches), len(metric.scales), row_of(room, SPARE)
    axes, apart = address_of(metric.axes), 8 * metric.axes.shape[1]
    for k in range(rank):
        parts[k] = 0.0
    add_product(address_of(parts), address_of(vector), axes, rank, size, apart, 8)
    for k in range(rank):
        parts[k] *= metric.stretches[k]
    add_product(address_of(vector), address_of(parts), axes, size, rank, 8, apart)


def _merge_upwards(size: int, room: Array, leaf: int, earlier: int) -> tuple[int, bool]:
    """With each subtree that this leaf completes, after so many `earlier` ones in the whole tree.

    `leaf` is the row of its momentum. Gives the levels merged, and whether the last has turned.
    """
    first, total, level = leaf, leaf, 0
    while earlier >> level & 1:
        left = LEVELS + 3 * level
        if _has_turned(size, room, left, first, leaf, total):
            return level + 1, True
        first, total, level = left, CARRY, level + 1
    if earlier >> level:  # Or else the whole tree is done, and its sum stays in `CARRY`.
        _copy(size, row_of(room, LEVELS + 3 * level), row_of(room, first))
        _copy(size, row_of(room, LEVELS + 3 * level + 1), row_of(room, leaf))
        _copy(size, row_of(room, LEVELS + 3 * level + 2), row_of(room, total))
    return level, False


def _has_turned(size: int, room: Array, left: int, first: int, last: int, total: int) -> bool:
    """The two together, or either with the nearest leaf of the other. `CARRY` gets their sum."""
    a, b, left_sum = row_of(room, left), row_of(room, left + 1), row_of(room, left + 2)
    c, d, right_sum = row_of(room, first), row_of(room, last), row_of(room, total)
    carry, p, q, r, s, t, u = row_of(room, CARRY), 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in vector_range(size):
        to_c, from_b, whole = left_sum[i] + c[i], b[i] + right_sum[i], left_sum[i] + right_sum[i]
        p = intrinsics.add_in_any_order(p, whole * a[i])
        q = intrinsics.add_in_any_order(q, whole * d[i])
        r = intrinsics.add_in_any_order(r, to_c * a[i])
        s = intrinsics.add_in_any_order(s, to_c * c[i])
        t = intrinsics.add_in_any_order(t, from_b * b[i])
        u = intrinsics.add_in_any_order(u, from_b * d[i])
        carry[i] = whole
    return min(p, q, r, s, t, u) <= 0.0


def _address(room: Array, row: int) -> int:
    return address_of(row_of(room, row))


def _copy_point(size: int, room: Array, target: int, source: int) -> None:
    _copy(size, row_of(room, target), row_of(room, source))
    _copy(size, row_of(room, target + 1), row_of(room, source + 1))


@kernel(is_linked=True)
def _copy(size: int, target: Array, source: Array) -> None:
    for i in vector_range(size):
        target[i] = source[i]
