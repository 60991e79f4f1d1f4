"""The analysis that bounds the rows of the table of finite draws.

Each live variable is a function of some *factors*. A factor is what a draw or a variable was so
many draws ago, and has a number of values. The rows are at most the product of those numbers.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from ppl.compiler._integration.building import Mark, size_of
from ppl.compiler._integration.dependence import Dependence
from ppl.compiler._integration.stretches import ForRows, power, times, ways_through
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.integrals import Choose, FiniteDraw
from ppl.compiler._limits import MOST_ELEMENTS, MOST_ROWS
from ppl.compiler._staging.stage import Stage

# Of each row, beside its variables: its weights, and its part of the hash table.
_OWN_CELLS = 9
# Among the values of a counter, which are few as a rule; and of what is read from memory.
_COUNTED, _READ = object(), object()
# With more factors than this, a variable is over that limit.
_MOST_FACTORS = MOST_ROWS.bit_length()
Factor = tuple[ir.Var | ForRows, int]
# By variable.
State = dict[Any, frozenset[Factor]]


class TableSize:
    def __init__(
        self, stage: Stage, dependence: Dependence, live: Mapping[Mark, list[ir.Var]]
    ) -> None:
        self._stage, self._dependence, self._live = stage, dependence, live
        draws = ir.find(FiniteDraw, *stage.body)
        self._paths = times(*(power(draw.count, draw.turns) for draw in draws))
        self._writers = defaultdict[ir.Expr, list[ir.Statement]](list)
        for node in ir.walk(*stage.body):
            for var in ir.writes(node):
                self._writers[var].append(node)
        self._most = functools.cache(self._most_values)
        # For each draw: the most rows, and the same if each counter had only one value.
        self._rows, self._certain = dict[ForRows, float](), dict[ForRows, float]()
        self._counters = set[ir.Var | ForRows]()

    def bound(self) -> int:
        """Raises `Refusal`. What a counter comes to is known only in the run, which checks it."""
        self._run(self._stage.body, {}, {})
        widest = max(self._certain, key=self._certain.__getitem__)
        columns = dict.fromkeys(var for own in self._live.values() for var in own)
        kept = {var for node in self._rows for var in self._live[node.body[-1]]}  # type: ignore[index]
        width = _OWN_CELLS + sum(size_of(self._stage, v) * (1 + (v in kept)) for v in columns)
        most = min(MOST_ROWS, int(0.9 * MOST_ELEMENTS) // width)
        if (rows := self._certain[widest]) <= most:
            return int(min(max(self._rows.values()), most))
        names = dict.fromkeys(f"`{var.name}`" for var in self._live[widest.body[-1]] if var.name)  # type: ignore[index]
        size = (
            f"{rows:,}"
            if rows < 1e15
            else "no end of"
            if rows == math.inf
            else f"{Decimal(rows):.1e}"
        )
        is_held = names and self._most(widest) < rows
        held = f", since later steps use {', '.join(names)}" if is_held else ""
        wide = f" for rows of {width:,} numbers" if rows <= MOST_ROWS else ""
        self._dependence.refuse(
            ir.find(Choose, widest)[0],
            f"its table would have {size} rows{held}. The limit is {most if wide else MOST_ROWS:,}"
            f"{wide}. Draw and observe the values one at a time in a loop, and keep only those "
            "that later turns need",
        )

    def _run(self, body: ir.Body, state: State, left: dict[ir.Block, State]) -> State:
        """The state after `body`. `left` has those at jumps."""
        for node in body:
            if isinstance(node, ForRows):
                state = self._after(node, state)
            elif isinstance(node, ir.Jump):
                left[node.block], state = _joined(left.get(node.block, {}), state), {}
            elif isinstance(node, ir.Loop):
                while state != (state := _joined(state, self._run(node.body, state, left))):
                    pass
                state = {}
            elif ir.bodies(node):
                ends = [self._run(inner, state, left) for inner in ir.bodies(node)]
                state = _joined(*ends, left.get(node, {}))  # type: ignore[call-overload]
        return state

    def _after(self, node: ForRows, state: State) -> State:
        before, after = (self._live[mark] for mark in (node.body[0], node.body[-1]))  # type: ignore[index]
        given: State = {var: state.get(var, frozenset()) for var in before}
        if node.merges:
            given = _aged(given, node)
            given[node] = frozenset([(node, 0)])
        sources = _sources_in(node)
        state = {
            var: frozenset().union(*(given.get(own, ()) for own in ir.reached([var], sources)))
            for var in after
        }
        for var in after:  # An integer often has far fewer values than its past has.
            if len(state[var]) > _MOST_FACTORS or self._product(state[var]) > self._most(var):
                state = _aged(state, var) | {var: frozenset([(var, 0)])}
        if node.merges:
            every = frozenset().union(*state.values())
            certain = [factor for factor in every if factor[0] not in self._counters]
            for found, factors in ((self._rows, every), (self._certain, certain)):
                rows = min(self._product(factors), self._paths)
                found[node] = max(found.get(node, 1), rows, self._most(node))
        return state

    def _product(self, factors: Iterable[Factor]) -> float:
        return times(*(self._most(source) for source, _ in factors))

    def _most_values(self, source: ir.Var | ForRows) -> float:
        if isinstance(source, ForRows):
            return ways_through(source.body, self._stage.precomputation.values)
        listed = self._values_of(source, set())
        # What an array reads from the data is as a rule its start, which is the same in all rows.
        is_counter = listed and (_COUNTED in listed or (_READ in listed and source.size is None))
        self._counters.update([source] * bool(is_counter))
        each = math.inf if listed is None else MOST_ROWS if is_counter else len(listed)
        return min(power(max(each, 1), size_of(self._stage, source)), self._paths)

    def _values_of(self, value: Any, seen: set[ir.Var]) -> set[object] | None:
        """None unless it is made of draws, literals and data by copying and adding."""
        if value is _COUNTED or value is _READ:
            return {value}
        if ir.kind_of(value) is bool:
            return {0, 1}
        parts: list[Any]
        if isinstance(value, ir.Apply):
            first, *others = value.operands
            chosen = self._writers[first][0] if first in self._writers else None
            if value.op is ops.ADD and isinstance(chosen, Choose) and isinstance(others[0], int):
                return {*range(others[0], others[0] + min(chosen.count, MOST_ROWS + 1))}
            if value.op in (ops.TO_INT, ops.TO_FLOAT, ops.SELECT):
                parts = others or [first]
            elif value.kind is int or value.op in (ops.ADD, ops.SUB):
                parts = [_COUNTED, *value.operands * (value.kind is float)]
            else:
                return None
        elif not isinstance(value, ir.Var) or value.is_input:
            return {value}
        elif value in seen:
            return set()
        else:
            seen.add(value)
            writers = (node for node in self._writers[value] if not isinstance(node, ir.Fresh))
            parts = [
                n.array if isinstance(n, ir.Load) else getattr(n, "value", _READ) for n in writers
            ]
        found = [self._values_of(part, seen) for part in parts]
        if None in found:
            return {_COUNTED} if ir.kind_of(value) is int else None
        return set().union(*found)  # type: ignore[arg-type]


def _joined(*states: State) -> State:
    names = {var for state in states for var in state}
    return {var: frozenset().union(*(state.get(var, ()) for state in states)) for var in names}


def _aged(state: State, source: ir.Var | ForRows) -> State:
    def older(factor: Factor) -> Factor:
        return (source, min(factor[1] + 1, 2 * _MOST_FACTORS)) if factor[0] is source else factor

    return {var: frozenset(map(older, factors)) for var, factors in state.items()}


def _sources_in(stretch: ForRows) -> dict[object, set[object]]:
    """What each variable that it assigns is worked out from, with the tests around that."""
    sources = defaultdict[object, set[object]](set)
    for whole in stretch.body:
        tests = [var for node in ir.find(ir.If, whole) for var in ir.reads(node)]
        is_call = any(type(node) is ir.Together for node in ir.walk(whole))
        for node in ir.walk(whole):
            given = (
                [stretch] if isinstance(node, Choose) else ir.variables(whole if is_call else node)
            )
            for var in ir.writes(node):
                sources[var].update(given, tests)
    return sources
