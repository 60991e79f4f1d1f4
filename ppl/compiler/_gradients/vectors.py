"""The pass that lets the loops of one run vectorise."""

from collections import Counter, defaultdict
from typing import Any

from ppl.compiler._gradients import nodes, operations
from ppl.compiler._gradients.nodes import For, op_of, operands_of
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

_LEAST_TURNS, _LEAST_TO_SPLIT = 8, 16


def vectorised(body: ir.Body, most_to_split: float) -> ir.Body:
    """A new body. What must go turn by turn gets a loop of its own, and the rest follows it.

                                    for j in range(n):
    for j in range(n):                  x = a * x + z[j]; xs[j] = x
        x = a * x + z[j]    ->      for j in range(n), vectorised:
        s = s + exp(x)                  s = sum(s, exp(xs[j]))
    """

    def split(node: ir.Statement) -> ir.Body:
        if not isinstance(node, For) or (isinstance(node.count, int) and node.count < _LEAST_TURNS):
            return [node]
        turn = Turn(node)
        if not (serial := turn.serial()):
            return turn.first_checks() + turn.in_vectors(node.body) if turn.is_bounded() else [node]
        rest = [own for own in node.body if own not in serial]
        is_costly = any(op_of(own) in (ops.DIV, ops.LGAMMA) or _is_long(own) for own in rest)
        if (
            is_costly
            and isinstance(node.count, int)
            and _LEAST_TO_SPLIT <= node.count <= most_to_split
        ):
            return turn.first_checks() + turn.split(serial, rest)
        return [node]

    return nodes.rebuilt(body, split)


class Turn:
    """How the statements directly in a loop in single form depend on each other."""

    def __init__(self, loop: For) -> None:
        self._loop = loop
        self._sources = {var: node for node in loop.body for var in nodes.assigned(node)}
        self._readers = defaultdict[ir.Var, list[ir.Statement]](list)
        for node in loop.body:
            for var in (var for own in ir.walk(node) for var in ir.reads(own)):
                self._readers[var].append(node)
        # The additions of each variable that only adds up terms, with the copies at their ends.
        self._sums = {own for node in loop.body for own in self._sum_from(node)}

    def stride(self, index: ir.Expr) -> int | None:
        """By how much it grows from turn to turn, if that is a literal."""
        if not isinstance(index, ir.Var) or index not in self._sources:
            return int(index is self._loop.index)
        op, operands = op_of(self._sources[index]), operands_of(self._sources[index])
        if op not in (ops.ADD, ops.SUB, ops.MUL):
            return None
        a, b = map(self.stride, operands)
        if a is None or b is None:
            return None
        if op is ops.MUL:
            factors = [own for own in operands if isinstance(own, int)]
            return factors[0] * (a + b) if factors else None
        return a + b if op is ops.ADD else a - b

    def has_own_elements(self, array: ir.Var) -> bool:
        """Whether each turn touches just one, which no other turn does."""
        users = [n for n in ir.walk(*self._loop.body) if array in ir.reads(n) + ir.writes(n)]
        indices: set[Any] = {getattr(node, "index", None) for node in users}
        return len(indices) == 1 and None not in indices and bool(self.stride(*indices))

    def first_checks(self) -> ir.Body:
        """Those that are the same in all turns, for before the loop. They may guard an index."""
        checks = (node for node in self._loop.body if isinstance(node, ir.Check))
        is_empty = ops.LE(self._loop.count, 0)
        steady = (own for own in checks if own.holds not in self._sources)
        return [ir.Check(ops.OR(is_empty, own.holds), own.number) for own in steady]

    def is_bounded(self) -> bool:
        """Whether the data or an array limit its turns. A loop in vectors does not see Ctrl-C."""
        users = ir.find(ir.Load | ir.Store | ir.Read, *self._loop.body)  # type: ignore[arg-type]
        return isinstance(self._loop.count, int) or any(self.stride(own.index) for own in users)

    def serial(self) -> set[ir.Statement]:
        """The statements that cannot be vectorised, and all that they depend on."""
        body, changed, found = self._loop.body, nodes.stored(self._loop), set[ir.Statement]()
        pending = [node for node in body if not self._is_parallel(node, changed)]
        # A check may be all that keeps a later index or loop within its bounds.
        for last in [*filter(_is_risky, pending)][-1:]:
            pending += [node for node in body[: body.index(last)] if isinstance(node, ir.Check)]
        # A variable that is carried, or an array that changes, goes with all that touch it.
        touching = defaultdict[ir.Var, list[ir.Statement]](list)
        for node in self._loop.body:
            for var in (*nodes.assigned(node), *changed.intersection(ir.variables(node))):
                touching[var].append(node)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += [own for var in ir.variables(node) for own in touching.pop(var, ())]
        return found

    def split(self, serial: set[ir.Statement], rest: ir.Body) -> ir.Body:
        loop = self._loop
        first, loads = [node for node in loop.body if node in serial], ir.Body()
        passed = [var for var in ir.variables(*rest) if self._sources.get(var) in serial]
        index, renamed = ir.Var(int, loop.index.name), dict[ir.Var, ir.Var]()
        renamed[loop.index] = index

        def hand_over(var: ir.Var) -> None:
            if var not in self._sources or var in renamed:
                return
            renamed[var], source = ir.Var(var.kind, var.name), self._sources[var]
            if var.kind is int and self.stride(var) is not None:
                for operand in ir.reads(source):
                    hand_over(operand)
                loads.append(ir.renamed(source, renamed))
            else:
                array = ir.Var(var.kind, var.name, size=loop.count)
                first.append(ir.Store(array, loop.index, var))
                loads.append(ir.Load(renamed[var], array, index))

        for var in passed:
            hand_over(var)
        second = For(index, loop.count, loads + [ir.renamed(node, renamed) for node in rest])
        return [For(loop.index, loop.count, first), *Turn(second).in_vectors(second.body)]

    def in_vectors(self, body: ir.Body) -> ir.Body:
        """A check would branch, so the number of a fault is kept until the loop has ended."""
        turn = ir.Body()
        flags = {own.number: ir.Var(int, "fault") for own in ir.find(ir.Check, *body)}
        for node in body:
            if isinstance(node, ir.Check):
                fault = flags[node.number]
                turn.append(ir.Assign(fault, ops.OR(fault, ops.convert(ops.NOT(node.holds), int))))
            elif isinstance(node, ir.Assign) and node in self._sums and op_of(node):
                turn += _in_any_order(node)
            elif isinstance(node, ir.Assign) and op_of(node) is ops.LGAMMA:
                turn.append(ir.Assign(node.target, operations.VECTOR_LGAMMA(*operands_of(node))))
            else:
                turn.append(node)
        return [
            *(ir.Assign(fault, 0) for fault in flags.values()),
            For(self._loop.index, self._loop.count, turn, vectorises=True),
            *(ir.Check(ops.EQ(fault, 0), number) for number, fault in flags.items()),
        ]

    def _is_parallel(self, node: ir.Statement, changed: set[ir.Var]) -> bool:
        match node:
            case ir.Assign(value=ir.Apply() as value):
                return value.cost <= ir.Cost.POLYNOMIAL or value.op is ops.LGAMMA
            case ir.Assign():
                return node in self._sums
            case ir.Load() | ir.Store() if node.array in changed:
                return self.has_own_elements(node.array)
            case ir.Load():
                return self.stride(node.index) is not None
            case ir.Read() if node.address is not ir.ARENA:
                return self.stride(node.index) is not None and self.stride(node.address) == 0  # type: ignore[arg-type]
            case ir.Check():
                return not self._may_guard_an_index(node.holds)
        return False

    def _may_guard_an_index(self, holds: ir.Expr) -> bool:
        """An index that is linear in the loop's own is guarded only by comparing such integers."""
        if ir.kind_of(holds) is not bool:
            return ir.kind_of(holds) is int and self.stride(holds) is not None
        operands = operands_of(self._sources.get(holds))  # type: ignore[arg-type]
        is_comparison = bool(operands) and ir.kind_of(operands[0]) is int
        return (all if is_comparison else any)(map(self._may_guard_an_index, operands))

    def _sum_from(self, first: ir.Statement) -> ir.Body:
        """If it copies a variable that the turn only adds to: it, those additions, and the end."""
        if not (isinstance(first, ir.Assign) and isinstance(total := first.value, ir.Var)):
            return []
        chain, signs = [first], Counter[ops.Op | None]()
        while len(readers := self._readers[chain[-1].target]) == 1:
            if not isinstance(node := readers[0], ir.Assign):
                break
            if node.target is total:
                is_alone = self._readers[total] == [first] and len(signs) <= 1
                return [*chain, node] if is_alone else []
            op = op_of(node)
            if op is ops.SUB and operands_of(node)[0] is chain[-1].target:
                op = ops.ADD
            if op not in (ops.ADD, ops.AND, ops.OR):
                break
            signs[op] += 1
            chain.append(node)
        return []


def _in_any_order(addition: ir.Assign) -> ir.Body:
    if addition.target.kind is not float:
        return [addition]
    (a, b), own = operands_of(addition), ir.Body()
    if op_of(addition) is ops.SUB:
        own.append(ir.Assign(negated := ir.Var(float), ops.NEG(b)))
        b = negated
    return [*own, ir.Assign(addition.target, operations.SUM(a, b))]


def _is_risky(node: ir.Statement) -> bool:
    is_plain = isinstance(node, ir.Assign) and ir.cost_of(node) < ir.Cost.UNSAFE
    return not (is_plain or isinstance(node, ir.Check))


def _is_long(node: ir.Statement) -> bool:
    return ir.cost_of(node) is ir.Cost.POLYNOMIAL
