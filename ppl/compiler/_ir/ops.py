"""The table of operations. `ops.EXP(x)` is an expression of the IR."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.compiler import _arena as arena
from ppl.compiler._backend import support
from ppl.compiler._ir.nodes import Apply, Assign, Cost, Expr, Var, cost_of, kind_of, variables_in
from ppl.distributions import count_variates, log_large_binomial, log_large_poisson, variates
from ppl.numerics import bits, elementary, intrinsics, kernel, multiply_block

# From the types of the operands to the type of the result.
Types = dict[tuple[type, ...], type]


@dataclass(frozen=True, eq=False)
class Op:
    # In dumps. A sign is written between its operands.
    name: str
    types: Types
    cost: Cost
    # A kernel, or any other function that one can call.
    lowering: Callable[..., Any]
    # For a function of floats: those of `math` and NumPy that it stands for in a model.
    stands_for: tuple[Any, ...] = ()
    # A kernel that gives the same for a block of particles, and is quicker; see `over_blocks`.
    over_block: Callable[..., None] | None = None

    def __call__(self, *operands: Expr) -> Apply:
        """Operands are widened, from bool to int to float, to the first types that they fit."""
        kinds = tuple(map(kind_of, operands))
        if kinds not in self.types:
            wider = next((types for types in self.types if _fit(kinds, types)), None)
            if wider is None:
                raise TypeError(f"the operation {self.name} does not take {kinds}")
            return self(*map(convert, operands, wider))
        kind, cost = self.types[kinds], max(self.cost, *map(cost_of, operands))
        return Apply(self, operands, kind, cost, sum(map(variables_in, operands), ()))


def convert(value: Expr, kind: type) -> Expr:
    if kind_of(value) is kind:
        return value
    if not isinstance(value, Var | Apply):
        literal: Expr = kind(value)
        return literal
    return NE(value, 0) if kind is bool else TO_INT(value) if kind is int else TO_FLOAT(value)


def move(target: Var, value: Expr) -> Assign:
    """An assignment that converts the value to the target's type."""
    return Assign(target, convert(value, target.kind))


def _fit(kinds: tuple[type, ...], types: tuple[type, ...]) -> bool:
    rank = (bool, int, float).index
    return len(kinds) == len(types) and all(map(operator.le, map(rank, kinds), map(rank, types)))


_REAL: Types = {(float,): float}
_TWO_REALS: Types = {(float, float): float}
_TWO_INTS: Types = {(int, int): int}
_NUMBER: Types = {(int,): int, (float,): float}
_TWO_NUMBERS: Types = _TWO_INTS | _TWO_REALS
_BITWISE: Types = {(bool, bool): bool, (int, int): int}
_COMPARISON: Types = {(int, int): bool, (float, float): bool}
_SELECTION: Types = {(bool, kind, kind): kind for kind in (bool, int, float)}

# As in any kernel, integers wrap, and nothing raises. The stager adds the checks.
ADD = Op("+", _TWO_NUMBERS, Cost.VECTOR, operator.add)
SUB = Op("-", _TWO_NUMBERS, Cost.VECTOR, operator.sub)
MUL = Op("*", _TWO_NUMBERS, Cost.VECTOR, operator.mul)
DIV = Op("/", _TWO_REALS, Cost.VECTOR, operator.truediv)
MULTIPLY_ADD = Op("multiply_add", {(float,) * 3: float}, Cost.VECTOR, intrinsics.multiply_add)
FLOOR_DIV = Op("//", _TWO_NUMBERS, Cost.SCALAR, operator.floordiv)
MOD = Op("%", _TWO_NUMBERS, Cost.SCALAR, operator.mod)
INT_POW = Op("**", _TWO_INTS, Cost.UNSAFE, operator.pow)
NEG = Op("-", _NUMBER, Cost.VECTOR, operator.neg)
ABS = Op("abs", _NUMBER, Cost.VECTOR, abs)

AND = Op("&", _BITWISE, Cost.VECTOR, operator.and_)
OR = Op("|", _BITWISE, Cost.VECTOR, operator.or_)
XOR = Op("^", _BITWISE, Cost.VECTOR, operator.xor)
NOT = Op("not", {(bool,): bool}, Cost.VECTOR, operator.not_)
INVERT = Op("~", {(int,): int}, Cost.VECTOR, operator.invert)
SHIFT_LEFT = Op("<<", _TWO_INTS, Cost.VECTOR, operator.lshift)
SHIFT_RIGHT = Op(">>", _TWO_INTS, Cost.VECTOR, operator.rshift)

LT = Op("<", _COMPARISON, Cost.VECTOR, operator.lt)
LE = Op("<=", _COMPARISON, Cost.VECTOR, operator.le)
GT = Op(">", _COMPARISON, Cost.VECTOR, operator.gt)
GE = Op(">=", _COMPARISON, Cost.VECTOR, operator.ge)
EQ = Op("==", _COMPARISON, Cost.VECTOR, operator.eq)
NE = Op("!=", _COMPARISON, Cost.VECTOR, operator.ne)
COMPARISONS = LT, LE, GT, GE, EQ, NE
# `SELECT(test, a, b)` works out both `a` and `b`.
SELECT = Op("select", _SELECTION, Cost.VECTOR, intrinsics.select)

TO_INT = Op("int", {(bool,): int, (float,): int}, Cost.VECTOR, int)
TO_FLOAT = Op("float", {(int,): float}, Cost.VECTOR, float)
BITS_OF = Op("bits_of", {(float,): int}, Cost.VECTOR, intrinsics.bits_of)
FLOAT_OF = Op("float_of", {(int,): float}, Cost.VECTOR, intrinsics.float_of)
FLOOR = Op("floor", _REAL, Cost.VECTOR, np.floor)
CEIL = Op("ceil", _REAL, Cost.VECTOR, np.ceil)
TRUNC = Op("trunc", _REAL, Cost.VECTOR, np.trunc)
RINT = Op("rint", _REAL, Cost.VECTOR, np.rint)

EXP = Op("exp", _REAL, Cost.POLYNOMIAL, elementary.exp, (math.exp, np.exp))
LOG = Op("log", _REAL, Cost.POLYNOMIAL, elementary.log, (math.log, np.log))
EXPM1 = Op("expm1", _REAL, Cost.POLYNOMIAL, elementary.expm1, (math.expm1, np.expm1))
LOG1P = Op("log1p", _REAL, Cost.POLYNOMIAL, elementary.log1p, (math.log1p, np.log1p))
LGAMMA = Op(
    "lgamma", _REAL, Cost.SCALAR, elementary.lgamma, (math.lgamma,), elementary.lgamma_of_block
)
SQRT = Op("sqrt", _REAL, Cost.VECTOR, math.sqrt, (math.sqrt, np.sqrt))
FABS = Op("fabs", _REAL, Cost.VECTOR, abs, (math.fabs, np.fabs))
COPYSIGN = Op("copysign", _TWO_REALS, Cost.VECTOR, math.copysign, (math.copysign, np.copysign))
# Each of these is a call into the C library.
POW = Op("pow", _TWO_REALS, Cost.SCALAR, math.pow, (math.pow,))
HYPOT = Op("hypot", _TWO_REALS, Cost.SCALAR, math.hypot, (math.hypot, np.hypot))
ATAN2 = Op("atan2", _TWO_REALS, Cost.SCALAR, math.atan2, (math.atan2, np.atan2))
LOG2 = Op("log2", _REAL, Cost.SCALAR, math.log2, (math.log2, np.log2))
LOG10 = Op("log10", _REAL, Cost.SCALAR, math.log10, (math.log10, np.log10))
SIN = Op("sin", _REAL, Cost.SCALAR, math.sin, (math.sin, np.sin))
COS = Op("cos", _REAL, Cost.SCALAR, math.cos, (math.cos, np.cos))
TAN = Op("tan", _REAL, Cost.SCALAR, math.tan, (math.tan, np.tan))
ASIN = Op("asin", _REAL, Cost.SCALAR, math.asin, (math.asin, np.asin))
ACOS = Op("acos", _REAL, Cost.SCALAR, math.acos, (math.acos, np.acos))
ATAN = Op("atan", _REAL, Cost.SCALAR, math.atan, (math.atan, np.atan))
SINH = Op("sinh", _REAL, Cost.SCALAR, math.sinh, (math.sinh, np.sinh))
COSH = Op("cosh", _REAL, Cost.SCALAR, math.cosh, (math.cosh, np.cosh))
TANH = Op("tanh", _REAL, Cost.SCALAR, math.tanh, (math.tanh, np.tanh))
ASINH = Op("asinh", _REAL, Cost.SCALAR, math.asinh, (math.asinh, np.asinh))
ACOSH = Op("acosh", _REAL, Cost.SCALAR, math.acosh, (math.acosh, np.acosh))
ATANH = Op("atanh", _REAL, Cost.SCALAR, math.atanh, (math.atanh, np.atanh))
ERF = Op("erf", _REAL, Cost.SCALAR, math.erf, (math.erf,))
ERFC = Op("erfc", _REAL, Cost.SCALAR, math.erfc, (math.erfc,))
GAMMA = Op("gamma", _REAL, Cost.SCALAR, math.gamma, (math.gamma,))
# A function of `scipy.special`, by its address.
_ADDRESS_AND_REALS: Types = {(int, *[float] * count): float for count in range(1, 8)}
SPECIAL = Op("special", _ADDRESS_AND_REALS, Cost.UNSAFE, intrinsics.call_special)

BRANCH = Op("branch", _TWO_INTS, Cost.VECTOR, bits.branch)
LEAF = Op("leaf", _TWO_INTS, Cost.VECTOR, bits.leaf)
UNIFORM = Op("uniform_from", {(int,): float}, Cost.VECTOR, bits.uniform_from)
NORMAL = Op(
    "normal_from", {(int,): float}, Cost.SCALAR, bits.normal_from, (), bits.normals_of_block
)

# Parts of the distributions that are compiled once for all models. Inlined, they would slow each.
LOG_GAMMA = Op(
    "log_gamma_from",
    _TWO_REALS,
    Cost.UNSAFE,
    variates.log_gamma_from,
    (),
    variates.log_gammas_of_block,
)
COUNT = Op(
    "count_from",
    {(float,) * 4: int},
    Cost.UNSAFE,
    count_variates.count_from,
    (),
    count_variates.counts_of_block,
)
_LINKED = kernel(is_linked=True)
LARGE_POISSON = Op("log_large_poisson", _TWO_REALS, Cost.SCALAR, _LINKED(log_large_poisson))
LARGE_BINOMIAL = Op(
    "log_large_binomial", {(float,) * 3: float}, Cost.SCALAR, _LINKED(log_large_binomial)
)

PRODUCT = Op("multiply_block", {(int,) * 10: int}, Cost.EFFECT, multiply_block)
FIND = Op("find", _TWO_INTS, Cost.UNSAFE, support.find)
OFFERED = Op("offered", {(int, int, int): int}, Cost.UNSAFE, support.offered)
NEW_ROW = Op("new_row", {(int, int, int): int}, Cost.EFFECT, support.new_row)
SPEND = Op("spend", {(int, int, int): int}, Cost.UNSAFE, support.spend)

# These begin with the address of the arena.
_INTS: list[Types] = [{(int,) * count: int} for count in range(5)]
ALLOCATE = Op("allocate", _INTS[3], Cost.UNSAFE, arena.allocate)
INSERT_ROW = Op("insert_row", _INTS[4], Cost.EFFECT, arena.insert_row)
REMOVE_ROW = Op("remove_row", _INTS[4], Cost.EFFECT, arena.remove_row)
FIND_ROW = Op("find_row", _INTS[4], Cost.UNSAFE, arena.find_row)
CALL_PYTHON = Op("call_python", _INTS[4], Cost.EFFECT, arena.call_python)
HAS_GARBAGE = Op("has_much_garbage", {(int,): bool}, Cost.UNSAFE, arena.has_much_garbage)
BEGIN_SEGMENT = Op("begin_segment", {(int, int, int): bool}, Cost.EFFECT, arena.begin_segment)
KEEP = Op("keep", _INTS[2], Cost.EFFECT, arena.keep)
END_SEGMENT = Op("end_segment", _INTS[2], Cost.EFFECT, arena.end_segment)
UNPACK_SEGMENT = Op("unpack_segment", _INTS[2], Cost.EFFECT, arena.unpack_segment)
SEGMENT_DIGEST = Op("segment_digest", _INTS[1], Cost.UNSAFE, arena.segment_digest)

TABLE = [op for op in globals().values() if isinstance(op, Op)]


def is_nan(x: Expr) -> Expr:
    return NE(x, x)


def is_inf(x: Expr) -> Expr:
    return EQ(ABS(x), math.inf)


def is_finite(x: Expr) -> Expr:
    return LT(ABS(x), math.inf)
