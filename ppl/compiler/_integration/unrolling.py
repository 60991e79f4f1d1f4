"""The pass that turns the arrays of a small Kalman filter into plain variables.

Most slopes are then literal zeros and ones, so a step shrinks to the arithmetic that its model
needs. For a seasonal model of 13 states that is a tenth of the work.
"""

import dataclasses
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from ppl.compiler._gradients.folding import LARGEST_LITERAL, folded
from ppl.compiler._gradients.nodes import is_literal, op_of, operands_of
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.integrals import Reveal
from ppl.compiler._ir.jumps import simplify_jumps
from ppl.compiler._ir.sites import SiteNode
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins.values import Known

# Beyond these, the time to compile would outweigh the gain.
_MOST_WIDTH, _MOST_TURNS, _MOST_VISITS, _MOST_STATEMENTS = 32, 64, 400_000, 2500
# In loops, it is added to a slope that only happens to be 0, whose derivative must not be skipped.
TINY = ir.Var(float, "tiny")
# The value of each variable and element of the filter, and any literal that one of the model has.
Values = dict[Hashable, ir.Atom]
Arrival = tuple[ir.Body, Values]


class Original:
    """The program before the filter is added to it."""

    def __init__(self, body: ir.Body, dependent: Collection[ir.Var]) -> None:
        self.statements, self.variables = set(ir.walk(*body)), set(ir.variables(*body))
        self.variables.update(node.target for node in ir.find(Reveal, *body))
        self.writers = ir.write_counts(*body)
        products = [n for n in self.statements if op_of(n) in (ops.MUL, ops.MULTIPLY_ADD)]
        self.factors = {x for n in products for x in operands_of(n)[:2] if ir.kind_of(x) is float}
        # The loops that stay loops: those that use no array of dependent numbers, or have sites.
        self.loops = {
            loop
            for loop in ir.find(ir.Loop, *body)
            if any(isinstance(node, SiteNode | ir.Together) for node in ir.walk(loop))
            or not any(getattr(node, "array", None) in dependent for node in ir.walk(loop))
        }


class _TooDynamic(Exception):
    """An index is not known, or there is too much code."""


def unrolled(stage: Stage, model: Original, cov: ir.Var | None, width: int) -> ir.Body | None:
    """A new body, if that can be done and pays. The array `cov` is symmetric.

    row[0] = 1.0; row[1] = 0.0
    for k in range(2):              ->      total = total + cov_0
        total = total + row[k] * cov[k]
    """
    if width > _MOST_WIDTH or stage.plan.is_only_tried:
        return None
    unroller, body = _Unroller(stage, model, cov, width), ir.Body()
    try:
        unroller.run(stage.body, body, {TINY: 0.0})
    except _TooDynamic:
        return None
    _drop_unread(body, model)
    work = sum(
        own.target.kind is float for own in ir.find(ir.Assign, *body) if own not in model.statements
    )
    return simplify_jumps(body) if work <= _MOST_STATEMENTS else None


class _Unroller:
    def __init__(self, stage: Stage, model: Original, cov: ir.Var | None, width: int) -> None:
        self._stage, self._model, self._cov, self._width = stage, model, cov, width
        self._blocks: dict[ir.Block, tuple[ir.Block, list[Arrival]]] = {}
        # The variables that it has made for single values, and those for where paths meet.
        self._singles, self._homes = set[ir.Var](), dict[Hashable, ir.Var]()
        self._places: dict[ir.Var, tuple[Known, int]] = {}
        self._depth, self._visits = 0, 0

    def run(self, body: ir.Body, out: ir.Body, known: Values) -> Values | None:
        """It changes `known`. None if control does not reach the end."""
        for node in body:
            if (visits := self._visits + 1) > _MOST_VISITS:
                raise _TooDynamic
            self._visits = visits
            if (after := self._statement(node, out, known)) is None:
                return None
            known = after
        return known

    def _statement(self, node: ir.Statement, out: ir.Body, known: Values) -> Values | None:
        if node.BODIES and self._is_untouched(node):
            out.append(node)
            for var in ir.written(node):
                known.pop(var, None)
            return known
        match node:
            case ir.If():
                return self._branch(node, out, known)
            case ir.Block():
                new, arrivals = self._blocks[node] = ir.Block(), list[Arrival]()
                if (end := self.run(node.body, new.body, known)) is not None:
                    arrivals.append((new.body, end))
                out.append(new)
                return self._meet(arrivals, out)
            case ir.Jump():
                new, arrivals = self._blocks[node.block]
                out += [moves := ir.Block(), ir.Jump(new)]
                arrivals.append((moves.body, known))
                return None
            case ir.Loop():
                if node in self._model.loops:
                    self._keep(node, out, known)
                else:
                    self._unroll(node, out, known)
                return None
            case _ if node.BODIES:
                raise _TooDynamic
        self._plain(node, out, known)
        return known

    def _is_untouched(self, node: ir.Statement) -> bool:
        is_models = not self._depth and self._model.statements.issuperset(ir.walk(node))
        return is_models and not ir.escaping_jumps(node)

    def _plain(self, node: Any, out: ir.Body, known: Values) -> None:
        is_own, array = node not in self._model.statements, getattr(node, "array", None)

        def value_of(value: Any) -> Any:
            return self._value(value, known, is_own)

        if array and array not in self._model.variables:
            if isinstance(node, ir.Store):
                key = self._element(array, value_of(node.index))
                known[key] = self._single(value_of(node.value), out)
            elif isinstance(node, ir.Load):
                known[node.target] = known.get(self._element(array, value_of(node.index)), 0.0)
        elif isinstance(node, ir.Assign) and node.target not in self._model.variables:
            known[node.target] = self._single(value_of(node.value), out)
        else:
            operands = {name: value_of(getattr(node, name)) for name in node.OPERANDS}
            is_new = is_own or self._depth
            out.append(new := dataclasses.replace(node, **operands) if is_new else node)
            if array is None or isinstance(node, ir.Load):
                for var in ir.writes(new):
                    known.pop(var, None)
            if isinstance(node, ir.Assign) and isinstance(literal := operands["value"], int):
                known[node.target] = literal
            if self._depth and not is_own:
                self._follow_data(new, known)
            if is_own and isinstance(node, ir.Read):
                known[node.target] = self._single(node.target, out)

    def _follow_data(self, node: ir.Statement, known: Values) -> None:
        """The zeros of a small matrix of the data are literals, as in a transition matrix."""
        if isinstance(node, ir.Assign) and self._model.writers[node.target] == 1:
            start, step = operands_of(node) if op_of(node) is ops.ADD else (node.value, 0)
            self._places.pop(node.target, None)
            if isinstance(step, int) and (place := self._place(start)):
                self._places[node.target] = place[0], place[1] + step
        elif isinstance(node, ir.Read) and node.index == 0 and node.target in self._model.factors:
            place = self._place(node.address)
            if place and place[1] in self._stage.decide(_zeros_in, place[0]):
                known[node.target] = 0.0

    def _place(self, address: Any) -> tuple[Known, int] | None:
        """An array of the data, and the bytes from its start."""
        array = self._stage.data_at.get(getattr(address, "source", None))
        return (array, 0) if array else self._places.get(address)

    def _value(self, value: Any, known: Values, is_own: bool) -> Any:
        if isinstance(value, ir.Var):
            if value.source is not None and value.kind is not float and (is_own or self._depth):
                given = Known(self._stage.precomputation.values[value.source], value.source)
                is_small = abs(given.value) < LARGEST_LITERAL
                return value.kind(self._stage.rely_on(given)) if is_small else value
            return known.get(value, value)
        if not isinstance(value, ir.Apply):
            return value
        new = value.op(*(self._value(own, known, is_own) for own in value.operands))
        first, last = new.operands[0], new.operands[-1]
        if is_own and new.op is ops.MUL and (is_literal(first, 0) or is_literal(last, 0)):
            return new.kind(0)
        if is_own and new.op is ops.NE and new.variables and type(last) is float and last == 0:
            return True  # A slope that may be zero need not be skipped.
        is_nested = not new.variables and any(isinstance(own, ir.Apply) for own in new.operands)
        return folded(new, {}) if (is_own or new.kind is not float) and not is_nested else new

    def _single(self, value: ir.Expr, out: ir.Body) -> ir.Atom:
        """As a literal, or in a variable that is assigned only here."""
        if not isinstance(value, ir.Apply) and (is_literal(value) or value in self._singles):
            return value
        self._singles.add(var := ir.Var(ir.kind_of(value)))
        out.append(ir.Assign(var, value))
        return var

    def _element(self, array: ir.Var, index: ir.Expr) -> Hashable:
        if not isinstance(index, int):
            raise _TooDynamic
        return array, tuple(sorted(divmod(index, self._width))) if array is self._cov else index

    def _branch(self, node: ir.If, out: ir.Body, known: Values) -> Values | None:
        if is_literal(test := self._value(node.test, known, False)):
            return self.run(node.then if test else node.orelse, out, known)
        new, arrivals = ir.If(test, is_option=node.is_option), list[Arrival]()
        for arm, own in zip(ir.bodies(node), ir.bodies(new), strict=True):
            if (end := self.run(arm, own, dict(known))) is not None:
                arrivals.append((own, end))
        out.append(new)
        return self._meet(arrivals, out)

    def _unroll(self, loop: ir.Loop, out: ir.Body, known: Values | None) -> None:
        most = _MOST_TURNS if loop in self._model.statements else _MOST_VISITS
        self._depth += 1
        for _ in range(most + 1):
            if known is None:
                break
            known = self.run(loop.body, out, known)
        else:
            raise _TooDynamic
        self._depth -= 1

    def _keep(self, loop: ir.Loop, out: ir.Body, known: Values) -> None:
        """It takes each value to be the same in all turns, until a turn shows otherwise."""
        changing, counts = (
            dict[Hashable, type](),
            {b: len(own[1]) for b, own in self._blocks.items()},
        )
        while True:
            for block, count in counts.items():
                del self._blocks[block][1][count:]
            new = dataclasses.replace(loop, body=[])
            head = self._from_homes(changing, dict(known), new.body)
            end = self.run(loop.body, new.body, dict(head))
            found = self._differing([head, end]) if end is not None else {}
            if found.keys() <= changing.keys():
                break
            changing |= found
        self._to_homes(changing, known, out)
        if end is not None:
            self._to_homes(changing, end, new.body)
        out.append(new)

    def _meet(self, arrivals: list[Arrival], out: ir.Body) -> Values | None:
        if len(arrivals) < 2:
            return arrivals[0][1] if arrivals else None
        differing = self._differing([values for _, values in arrivals])
        for body, values in arrivals:
            self._to_homes(differing, values, body)
        return self._from_homes(differing, arrivals[0][1], out)

    def _differing(self, paths: list[Values]) -> dict[Hashable, type]:
        """Each with its type."""
        every = {key: own for values in paths for key, own in values.items()}
        return {
            key: ir.kind_of(own)
            for key, own in every.items()
            if any(key not in values or values[key] != own for values in paths)
        }

    def _to_homes(self, keys: dict[Hashable, type], known: Values, out: ir.Body) -> None:
        for key, kind in keys.items():
            if key not in self._model.variables:
                out.append(ir.Assign(self._home(key, kind), known.get(key, kind(0))))

    def _from_homes(self, keys: dict[Hashable, type], known: Values, out: ir.Body) -> Values:
        for key, kind in keys.items():
            if key in self._model.variables:
                known.pop(key, None)
            else:
                known[key] = self._single(self._home(key, kind), out)
        return known

    def _home(self, key: Hashable, kind: type) -> ir.Var:
        if key not in self._homes:
            self._homes[key] = ir.Var(kind, key[0].name if isinstance(key, tuple) else "")
        return self._homes[key]


def _zeros_in(array: Any) -> frozenset[int]:
    if array.size > _MOST_WIDTH**2 or not array.ndim:
        return frozenset()
    return frozenset((np.argwhere(np.asarray(array) == 0) @ array.strides).tolist())


def _drop_unread(body: ir.Body, model: Original) -> None:
    """The filter's own assignments, to a variable that nothing needs."""
    sources: dict[ir.Var, list[ir.Var]] = {}
    read = list[ir.Var]()
    for node in ir.walk(*body):
        if isinstance(node, ir.Assign) and node.target not in model.variables:
            sources.setdefault(node.target, []).extend(ir.reads(node))
        else:
            read += ir.reads(node)
    needed = ir.reached(read, sources)

    def kept(node: ir.Statement) -> ir.Body:
        if isinstance(node, ir.Assign) and node.target in sources:
            return [node] * (node.target in needed)
        return [node]

    ir.rewrite(body, kept)
