"""Runs the IR for one particle, slowly, so that a program can be tried before it is compiled."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ppl.compiler._backend import support
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops


class Stopped(Exception):
    """The particle has met the fault with this number; with 0, it has used up its turns."""


def _in_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    """As in machine code, integers wrap and nothing raises."""
    return lambda *operands: function(*map(np.array, operands)).item()


def _or_nan(function: Callable[..., float]) -> Callable[..., float]:
    def safe(*operands: float) -> float:
        try:
            return function(*operands)
        except OverflowError:
            return math.inf
        except ValueError:
            return math.nan

    return safe


_MEANINGS: dict[ops.Op, Callable[..., Any]] = {
    ops.TO_INT: lambda x: int(x) if math.isfinite(x) else 0,
    ops.SPECIAL: support.call_special_from_python,
    ops.EXP: _in_numpy(np.exp),
    ops.LOG: _in_numpy(np.log),
    ops.EXPM1: _in_numpy(np.expm1),
    ops.LOG1P: _in_numpy(np.log1p),
}
_MEANINGS |= {
    op: _in_numpy(op.lowering)
    for op in (ops.DIV, ops.FLOOR_DIV, ops.MOD, ops.INT_POW, ops.SHIFT_LEFT, ops.SHIFT_RIGHT)
}


def _meaning(op: ops.Op) -> Callable[..., Any]:
    if op not in _MEANINGS:
        function: Any = op.lowering
        _MEANINGS[op] = _or_nan(function) if function.__module__ == "math" else function
    return _MEANINGS[op]


def value_of(op: ops.Op, operands: Iterable[Any], kind: type) -> ir.Atom:
    result = _meaning(op)(*operands)
    return (int(result) + 2**63) % 2**64 - 2**63 if kind is int else kind(result)


class Evaluation:
    def __init__(self, inputs: dict[ir.Var, Any], turns: int) -> None:
        """`turns` is the most statements to run."""
        self.values, self.turns = dict(inputs), turns
        self._arrays = defaultdict[ir.Var, dict[int, Any]](dict)

    def steps(self, body: ir.Body) -> Iterator[None]:
        """It yields after each. Raises `Stopped`."""
        yield from self._body(body)

    def _body(self, body: ir.Body) -> Any:
        """Gives the block that a jump is leaving, if any."""
        values, evaluate = self.values, self._evaluate
        self.turns -= len(body) + 1
        if self.turns < 0:
            raise Stopped(0)
        for node in body:
            left = None
            match node:
                case ir.Assign():
                    values[node.target] = evaluate(node.value)
                case ir.If():
                    left = yield from self._body(node.then if evaluate(node.test) else node.orelse)
                case ir.Block() | ir.Together():
                    left = yield from self._body(node.body)
                case ir.Loop():
                    while left is None:
                        left = yield from self._body(node.body)
                case ir.Jump():
                    return node.block
                case ir.Suspend():
                    yield
                case _:
                    self._access(node)
            if left not in (None, node):
                return left
        return None

    def _access(self, node: ir.Statement) -> None:
        values, evaluate = self.values, self._evaluate
        match node:
            case ir.Check() if not evaluate(node.holds):
                raise Stopped(node.number)
            case ir.Load():
                values[node.target] = self._arrays[node.array].get(
                    evaluate(node.index), node.target.kind()
                )
            case ir.Store():
                self._arrays[node.array][evaluate(node.index)] = evaluate(node.value)
            case ir.Read():
                cell = self._cell(node, node.target.kind, 1 if node.is_byte else 8)
                values[node.target] = node.target.kind(cell.value)
            case ir.Write():
                self._cell(node, ir.kind_of(node.value), 8).value = evaluate(node.value)

    def _cell(self, node: ir.Read | ir.Write, kind: type, size: int) -> Any:
        assert not isinstance(node.address, ir.Area)
        cell = ctypes.c_int8 if size == 1 else ctypes.c_double if kind is float else ctypes.c_int64
        return cell.from_address(self._evaluate(node.address) + size * self._evaluate(node.index))

    def _evaluate(self, value: ir.Expr) -> Any:
        if isinstance(value, ir.Var):
            return self.values[value] if value in self.values else value.kind()
        if not isinstance(value, ir.Apply):
            return value
        return value_of(value.op, map(self._evaluate, value.operands), value.kind)
