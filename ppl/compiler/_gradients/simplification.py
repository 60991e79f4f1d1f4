"""The pass that puts a program with no jumps in single form, and does no work twice."""

import dataclasses
import itertools
from collections.abc import Hashable, Mapping
from typing import Any

from ppl.compiler._gradients import nodes
from ppl.compiler._gradients.folding import folded
from ppl.compiler._gradients.integers import Integers, combined, expression_of
from ppl.compiler._gradients.nodes import For, Repeat, is_literal, op_of, operands_of
from ppl.compiler._gradients.pruning import pruned
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

# A loop is written out if it has so few turns, and so few statements in all of them.
_FEW_TURNS, _FEW_STATEMENTS = 4, 60
# The most statements in both arms of a branch that becomes selections.
_MOST_SELECTED = 500


def simplified(body: ir.Body, literals: Mapping[ir.Var, ir.Atom]) -> ir.Body:
    """A new body, with `literals` in place of those inputs.

                                            b = log(s)
    for j in range(n):                      for j in range(n):
        check j < n                             a = x[j]
        a = x[j]                    ->          c = a > 0.0
        if a > 0.0: a = a - log(s)              d = a - b
        y[j] = a                                y[j] = select(c, d, a)
    """
    for turn in itertools.count():
        (simplifier := _Simplifier(literals, _temporaries(body))).add(body)
        body = pruned(simplifier.scopes[0].body)
        if turn and not simplifier.has_patched:
            break
    return body


@dataclasses.dataclass
class _Scope:
    """A body that is being written."""

    loop: nodes.Loop | None = None
    # For a loop: the arrays that it changes, and whether it is certain to take a turn.
    stored: set[ir.Var] = dataclasses.field(default_factory=set)
    runs: bool = False
    body: ir.Body = dataclasses.field(default_factory=list)
    results: dict[Hashable, ir.Atom] = dataclasses.field(default_factory=dict)
    # The integers that its checks so far depend on.
    guarded: set[ir.Var] = dataclasses.field(default_factory=set)


class _Simplifier:
    def __init__(self, literals: Mapping[ir.Var, ir.Atom], temporaries: set[ir.Var]) -> None:
        self.scopes, self._temporaries = [_Scope()], temporaries
        # What each old variable now holds, and the elements of arrays that are known.
        self._values = dict(literals)
        self._elements: dict[ir.Var, dict[ir.Atom, ir.Atom]] = {}
        # For each new variable: the position of its scope, and its expression.
        self._depths: dict[ir.Var, int] = {}
        self._sources: dict[ir.Var, ir.Expr] = {}
        self._integers = Integers()
        # Whether it has learnt of a variable only after the loop that uses it.
        self.has_patched = False

    def add(self, body: ir.Body) -> None:
        for node in body:
            self._statement(node)

    def _statement(self, node: Any) -> None:
        atom, body = self._atom, self.scopes[-1].body
        match node:
            case ir.Assign():
                self._values[node.target] = atom(node.value, node.target.name)
            case ir.Load():
                self._values[node.target] = self._load(node, atom(node.index))
            case ir.Store():
                self._store(node.array, atom(node.index), atom(node.value))
            case ir.Read():
                self._values[node.target] = self._read(node)
            case ir.Check():
                self._check(atom(node.holds), node.number)
            case ir.If():
                self._branch(node, atom(node.test))
            case For():
                self._for(node, atom(node.count))
            case Repeat():
                self._loop(node, Repeat([], False))
            case _:
                fields = {name: getattr(node, name) for name in node.OPERANDS}
                changes = {
                    name: own if isinstance(own, ir.Area) or _is_array(own) else atom(own)
                    for name, own in fields.items()
                }
                if isinstance(node, ir.Expose):
                    self._values[node.target] = changes["target"] = self._new(int)
                body.append(dataclasses.replace(node, **changes))
                self._forget(nodes.stored(node))

    def _atom(self, value: ir.Expr, name: str = "") -> ir.Atom:
        if isinstance(value, ir.Var):
            is_new = value.is_input or value in self._depths
            return self._values.get(value, value if is_new else value.kind())
        if not isinstance(value, ir.Apply):
            return value
        return self._applied(value.op(*map(self._atom, value.operands)), name)

    def _applied(self, value: ir.Apply, name: str) -> ir.Atom:
        op, operands, form = value.op, value.operands, None
        if (simpler := folded(value, self._sources)) is not value:
            return self._atom(simpler, name)
        if (count := self._clamped(value)) is not None and self._is_count(count):
            return count
        if op in ops.COMPARISONS and ir.kind_of(operands[0]) is int:
            if (truth := self._integers.compared(op, *operands)) is not None:
                return truth
        elif value.kind is int:
            form = self._integers.applied(op, operands)
            if form is not None and not isinstance(plain := expression_of(form), ir.Apply):
                return plain
        key = frozenset(form.items()) if form else (op, *map(_key, operands))
        is_pure = value.cost <= ir.Cost.SCALAR or op is ops.SPECIAL
        if is_pure and (known := self._known(key)) is not None:
            return known
        depth = self._outermost(value.variables) if is_pure else len(self.scopes) - 1
        result = self._new(value.kind, name, depth)
        self.scopes[depth].body.append(ir.Assign(result, value))
        self.scopes[depth].results[key] = result
        self._sources[result] = value
        if form:
            self._integers.forms[result] = form
        return result

    def _load(self, node: ir.Load, index: ir.Atom) -> ir.Atom:
        known = self._elements.setdefault(node.array, {})
        if index not in known:
            depth = self._outermost_certain(ir.variables_in(index), index, node.array)
            known[index] = result = self._new(node.target.kind, node.target.name, depth)
            self.scopes[depth].body.append(ir.Load(result, node.array, index))
        return known[index]

    def _store(self, array: ir.Var, index: ir.Atom, value: ir.Atom) -> None:
        self.scopes[-1].body.append(ir.Store(array, index, value))
        others = {
            other: own
            for other, own in self._elements.get(array, {}).items()
            if self._integers.compared(ops.NE, index, other)
        }
        self._elements[array] = others | {index: value}

    def _read(self, node: ir.Read) -> ir.Atom:
        """Only the arena changes. Other addresses get an index, which LLVM can follow."""
        address: Any = self._atom(node.address)  # type: ignore[arg-type]
        index, key, depth = self._atom(node.index), None, len(self.scopes) - 1
        if node.address is not ir.ARENA:
            size, form = 1 if node.is_byte else 8, self._integers.form
            whole = combined(form(address), form(index), size)
            steps = {var: n // size for var, n in whole.items() if n % size == 0}
            steps = {v: n for v, n in steps.items() if size > 1 or v in self._integers.counts}
            address = self._atom(expression_of(combined(whole, steps, -size)))
            index = self._atom(expression_of(steps))
            if (known := self._known(key := (node.target.kind, size, address, index))) is not None:
                return known
            place = ops.ADD(address, index)
            depth = self._outermost_certain(place.variables, place)
        result = self._new(node.target.kind, node.target.name, depth)
        self.scopes[depth].body.append(ir.Read(result, address, index, node.is_byte))
        self.scopes[depth].results[key] = result
        return result

    def _check(self, holds: ir.Atom, number: int) -> None:
        self.scopes[-1].runs &= holds is not False
        if holds is not True and self._known(key := (ir.Check, holds)) is None:
            scope = self.scopes[self._outermost_certain(ir.variables_in(holds))]
            scope.body.append(ir.Check(holds, number))
            scope.results[key] = True
            scope.guarded |= self._integers_behind(holds)

    def _branch(self, node: ir.If, test: ir.Atom) -> None:
        if is_literal(test):
            return self.add(node.then if test else node.orelse)
        changed = [var for var in nodes.assigned(node) if var not in self._temporaries]
        before, elements = {var: self._atom(var) for var in changed}, self._elements
        arms, ends = list[ir.Body](), list[list[ir.Atom]]()
        for body in ir.bodies(node):
            self._elements = {array: dict(known) for array, known in elements.items()}
            self.scopes.append(_Scope())
            self.add(body)
            ends.append([*map(self._atom, changed)])
            arms.append(self.scopes.pop().body)
            self._values |= before
        self._elements = elements
        self._forget(nodes.stored(*arms[0], *arms[1]))
        if len(both := arms[0] + arms[1]) <= _MOST_SELECTED and all(map(_is_harmless, both)):
            for arm, is_other in zip(arms, (ops.NOT(test), test), strict=True):
                for own in arm:
                    is_check = isinstance(own, ir.Check)
                    self._statement(
                        ir.Check(ops.OR(is_other, own.holds), own.number) if is_check else own  # type: ignore[attr-defined]
                    )
            selected = [self._atom(ops.SELECT(test, a, b)) for a, b in zip(*ends, strict=True)]
            return self._values.update(zip(changed, selected, strict=True))
        self.scopes[-1].body.append(ir.If(test, arms[0], arms[1]))
        for var, a, b in zip(changed, *ends, strict=True):
            if _key(a) == _key(b):
                self._values[var] = a
                continue
            joined = ir.Var(var.kind, var.name)
            arms[0].append(ir.Assign(joined, a))
            arms[1].append(ir.Assign(joined, b))
            self._values[var] = self._copy_of(joined)
        return None

    def _for(self, node: For, count: ir.Atom) -> None:
        size = sum(1 for _ in ir.walk(node)) if is_literal(count) and count <= _FEW_TURNS else None  # type: ignore[operator]
        if isinstance(count, int) and size and (count <= 1 or count * size <= _FEW_STATEMENTS):
            for turn in range(count):
                self._values[node.index] = turn
                self.add(node.body)
            return
        if not self._is_count(count):
            count = self._atom(ops.SELECT(ops.GT(count, 0), count, 0))
        self._values[node.index] = index = self._new(int, node.index.name, len(self.scopes))
        self._integers.counts[index] = count
        self._loop(node, For(index, count))

    def _is_count(self, value: ir.Atom) -> bool:
        """Whether it is certain not to be negative."""
        source = self._sources.get(value) if isinstance(value, ir.Var) else None
        return bool(self._integers.compared(ops.GE, value, 0)) or self._clamped(source) is not None

    def _clamped(self, value: ir.Expr | None) -> ir.Atom | None:
        """The `n` of `select(n > 0, n, 0)`."""
        if op_of(value) is not ops.SELECT:
            return None
        test, own, other = operands_of(value)
        source = self._sources.get(test)
        is_clamp = (
            op_of(source) is ops.GT and operands_of(source) == (own, 0) and is_literal(other, 0)
        )
        return own if is_clamp and ir.kind_of(own) is int else None

    def _loop(self, old: nodes.Loop, new: nodes.Loop) -> None:
        changed = [var for var in nodes.assigned(*old.body) if var not in self._temporaries]
        firsts, stored = [*map(self._atom, changed)], nodes.stored(old)
        runs = isinstance(new, Repeat) or is_literal(new.count)
        self._forget(stored)
        elements = {array: dict(known) for array, known in self._elements.items()}
        self.scopes.append(_Scope(new, stored, runs, new.body))
        carriers = [ir.Var(var.kind, var.name) for var in changed]
        starts = [*map(self._copy_of, carriers)]
        self._values.update(zip(changed, starts, strict=True))
        self.add(old.body)
        if isinstance(new, Repeat):
            new.test = self._atom(old.test)  # type: ignore[union-attr]
        lasts = [*map(self._atom, changed)]
        self.scopes.pop()
        self._elements, carried = elements, []
        for at, (var, first, last) in enumerate(zip(changed, firsts, lasts, strict=True)):
            step = self._step(starts[at], last) if isinstance(new, For) else None
            if last is starts[at]:
                new.body[at], self._values[var] = ir.Assign(starts[at], first), first
            elif step is not None and isinstance(new, For):
                new.body[at] = ir.Assign(starts[at], ops.ADD(first, ops.MUL(step, new.index)))
                self._values[var] = self._atom(ops.ADD(first, ops.MUL(step, new.count)))
            else:
                self.scopes[-1].body.append(ir.Assign(carriers[at], first))
                new.body.append(ir.Assign(carriers[at], last))
                carried.append(at)
        self.scopes[-1].body.append(new)
        self.has_patched |= len(carried) < len(changed)
        self._values |= {changed[at]: self._copy_of(carriers[at]) for at in carried}

    def _step(self, start: ir.Var, last: ir.Atom) -> ir.Expr | None:
        """What each turn of the loop just ended adds to an integer, if that is always the same."""
        if start.kind is not int:
            return None
        gain = combined(self._integers.form(last), {start: 1}, -1)
        is_steady = all(self._depths.get(var, 0) < len(self.scopes) for var in gain if var)
        return expression_of(gain) if is_steady else None

    def _outermost(self, variables: tuple[ir.Var, ...]) -> int:
        """The scope just outside the loops that do not change these."""
        least = max((self._depths.get(var, 0) for var in variables), default=0)
        loops = (at for at in range(least + 1, len(self.scopes)) if self.scopes[at].loop)
        return next(loops, len(self.scopes)) - 1

    def _outermost_certain(
        self, variables: tuple[ir.Var, ...], index: ir.Expr = 0, array: ir.Var | None = None
    ) -> int:
        """The same, for what may be done only if the program would come to it.

        A read of an element stays behind the checks of its `index`.
        """
        least = max((self._depths.get(var, 0) for var in variables), default=0)
        depth = len(self.scopes) - 1
        while depth > least and (own := self.scopes[depth]).runs and array not in own.stored:
            if own.guarded and not own.guarded.isdisjoint(self._integers_behind(index)):
                break
            depth -= 1
        return depth

    def _integers_behind(self, value: ir.Expr) -> set[ir.Var]:
        found, pending = set[ir.Var](), [*ir.variables_in(value)]
        while pending:
            if (var := pending.pop()).kind is not float and var not in found:
                found.add(var)
                pending += ir.variables_in(self._sources.get(var, 0))
        return found

    def _known(self, key: Hashable) -> ir.Atom | None:
        return next((scope.results[key] for scope in self.scopes if key in scope.results), None)

    def _new(self, kind: type, name: str = "", depth: int | None = None) -> ir.Var:
        self._depths[var := ir.Var(kind, name)] = len(self.scopes) - 1 if depth is None else depth
        return var

    def _copy_of(self, joined: ir.Var) -> ir.Var:
        self.scopes[-1].body.append(ir.Assign(copy := self._new(joined.kind, joined.name), joined))
        return copy

    def _forget(self, arrays: set[ir.Var]) -> None:
        for array in arrays:
            self._elements.pop(array, None)


def _key(value: ir.Expr) -> Hashable:
    return value if isinstance(value, ir.Var) else repr(value)


def _is_array(value: object) -> bool:
    return isinstance(value, ir.Var) and value.size is not None


def _is_harmless(node: ir.Statement) -> bool:
    """Whether it is safe and cheap to run in an arm that is not taken."""
    if isinstance(node, ir.Assign) and isinstance(node.value, ir.Apply):
        return node.value.cost <= ir.Cost.POLYNOMIAL or op_of(node) is ops.LGAMMA
    return isinstance(node, ir.Check)


def _temporaries(body: ir.Body) -> set[ir.Var]:
    """The variables that one statement assigns, and that only the rest of its body reads."""
    seen, others = set[ir.Var](), set[ir.Var]()

    def visit(own: ir.Body, visible: set[ir.Var], test: ir.Atom = False) -> None:
        for node in own:
            if not isinstance(node, Repeat):
                others.update(var for var in ir.reads(node) if var not in visible)
            others.update(seen.intersection(written := ir.writes(node)))
            seen.update(written)
            visible.update(written)
            for inner in ir.bodies(node):
                visit(inner, visible, node.test if isinstance(node, Repeat) else False)
        others.update(var for var in ir.variables_in(test) if var not in visible)
        visible.difference_update(var for node in own for var in ir.writes(node))

    visit(body, set())
    return seen - others
