"""The partial derivatives of each operation on floats."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ppl.compiler._gradients import operations
from ppl.compiler._gradients.nodes import op_of
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.ops import ADD, DIV, EQ, EXP, GT, LOG, LT, MUL, NEG, SELECT, SUB, Op

# From the result and the operands, to one partial derivative or a tuple. None has no formula.
Rule = Callable[..., Any]
_DIGAMMA = operations.DIGAMMA
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


def _over(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """At the tip of a cone, as of a distance from a point to itself, the slope is 0."""
    return SELECT(EQ(b, 0.0), 0.0, DIV(a, b))


def _one_less_square(x: ir.Expr) -> ir.Expr:
    return MUL(SUB(1.0, x), ADD(1.0, x))


def _bell(x: ir.Expr, factor: float) -> ir.Expr:
    return MUL(factor / math.sqrt(math.pi), EXP(NEG(MUL(x, x))))


def _log_normal_density(x: ir.Expr) -> ir.Expr:
    return SUB(MUL(-0.5, MUL(x, x)), _LOG_ROOT_2PI)


def _power(y: ir.Expr, x: ir.Expr, p: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    at_zero = SELECT(EQ(p, 1.0), 1.0, 0.0)
    return SELECT(EQ(x, 0.0), at_zero, MUL(p, DIV(y, x))), SELECT(GT(x, 0.0), MUL(y, LOG(x)), 0.0)


def _angle(_: ir.Expr, a: ir.Expr, b: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """With an infinite side, as at the open end of a truncation, both are 0."""
    length = ops.HYPOT(a, b)
    a, b = (SELECT(LT(length, math.inf), _over(DIV(x, length), length), 0.0) for x in (a, b))
    return b, NEG(a)


def _gamma_density(a: ir.Expr, x: ir.Expr) -> ir.Expr:
    return SELECT(GT(x, 0.0), EXP(SUB(SUB(MUL(SUB(a, 1.0), LOG(x)), x), ops.LGAMMA(a))), 0.0)


def _beta_density(a: ir.Expr, b: ir.Expr, x: ir.Expr) -> ir.Expr:
    powers = ADD(MUL(SUB(a, 1.0), LOG(x)), MUL(SUB(b, 1.0), ops.LOG1P(NEG(x))))
    density = EXP(ADD(powers, SUB(ops.LGAMMA(ADD(a, b)), ADD(ops.LGAMMA(a), ops.LGAMMA(b)))))
    return SELECT(ops.AND(GT(x, 0.0), LT(x, 1.0)), density, 0.0)


def _log_beta(a: ir.Expr, b: ir.Expr, factor: ir.Expr) -> tuple[ir.Expr, ...]:
    return tuple(MUL(factor, SUB(_DIGAMMA(x), _DIGAMMA(ADD(a, b)))) for x in (a, b))


RULES: dict[Op, Rule] = {
    ADD: lambda y, a, b: (1.0, 1.0),
    operations.SUM: lambda y, a, b: (1.0, 1.0),
    SUB: lambda y, a, b: (1.0, -1.0),
    NEG: lambda y, x: -1.0,
    MUL: lambda y, a, b: (b, a),
    DIV: lambda y, a, b: (DIV(1.0, b), NEG(MUL(y, DIV(1.0, b)))),
    ops.MULTIPLY_ADD: lambda y, a, b, c: (b, a, 1.0),
    ops.MOD: lambda y, a, b: (1.0, NEG(ops.FLOOR_DIV(a, b))),
    ops.ABS: lambda y, x: ops.COPYSIGN(1.0, x),
    ops.FABS: lambda y, x: ops.COPYSIGN(1.0, x),
    ops.COPYSIGN: lambda y, a, b: (MUL(ops.COPYSIGN(1.0, a), ops.COPYSIGN(1.0, b)), 0.0),
    operations.WITH_SLOPE: lambda y, a, b: (0.0, 1.0),
    EXP: lambda y, x: y,
    ops.EXPM1: lambda y, x: EXP(x),
    LOG: lambda y, x: DIV(1.0, x),
    ops.LOG1P: lambda y, x: DIV(1.0, ADD(1.0, x)),
    ops.LOG2: lambda y, x: DIV(1 / math.log(2), x),
    ops.LOG10: lambda y, x: DIV(1 / math.log(10), x),
    ops.SQRT: lambda y, x: _over(0.5, y),
    ops.POW: _power,
    ops.HYPOT: lambda y, a, b: (_over(a, y), _over(b, y)),
    ops.ATAN2: _angle,
    ops.SIN: lambda y, x: ops.COS(x),
    ops.COS: lambda y, x: NEG(ops.SIN(x)),
    ops.TAN: lambda y, x: ADD(1.0, MUL(y, y)),
    ops.ASIN: lambda y, x: DIV(1.0, ops.SQRT(_one_less_square(x))),
    ops.ACOS: lambda y, x: DIV(-1.0, ops.SQRT(_one_less_square(x))),
    ops.ATAN: lambda y, x: DIV(1.0, ADD(1.0, MUL(x, x))),
    ops.SINH: lambda y, x: ops.COSH(x),
    ops.COSH: lambda y, x: ops.SINH(x),
    ops.TANH: lambda y, x: _one_less_square(y),
    ops.ASINH: lambda y, x: DIV(1.0, ops.HYPOT(1.0, x)),
    ops.ACOSH: lambda y, x: DIV(1.0, ops.SQRT(NEG(_one_less_square(x)))),
    ops.ATANH: lambda y, x: DIV(1.0, _one_less_square(x)),
    ops.ERF: lambda y, x: _bell(x, 2.0),
    ops.ERFC: lambda y, x: _bell(x, -2.0),
    ops.GAMMA: lambda y, x: MUL(y, _DIGAMMA(x)),
    ops.LGAMMA: lambda y, x: _DIGAMMA(x),
    operations.VECTOR_LGAMMA: lambda y, x: operations.VECTOR_DIGAMMA(x),
}
# For the functions of `scipy.special`, by name.
_SPECIAL_RULES: dict[str, Rule] = {
    "gammaln": RULES[ops.LGAMMA],
    "loggamma": RULES[ops.LGAMMA],
    "gamma": RULES[ops.GAMMA],
    "erf": RULES[ops.ERF],
    "erfc": RULES[ops.ERFC],
    "log1p": RULES[ops.LOG1P],
    "expm1": RULES[ops.EXPM1],
    "ndtr": lambda y, x: EXP(_log_normal_density(x)),
    "log_ndtr": lambda y, x: SELECT(
        LT(x, -1e4), SUB(NEG(x), DIV(1.0, x)), EXP(SUB(_log_normal_density(x), y))
    ),
    "ndtri": lambda y, p: EXP(NEG(_log_normal_density(y))),
    "logit": lambda y, p: DIV(1.0, MUL(p, SUB(1.0, p))),
    "log_expit": lambda y, x: DIV(1.0, ADD(1.0, EXP(x))),
    "xlogy": lambda y, a, x: (LOG(x), SELECT(EQ(a, 0.0), 0.0, DIV(a, x))),
    "xlog1py": lambda y, a, x: (ops.LOG1P(x), SELECT(EQ(a, 0.0), 0.0, DIV(a, ADD(1.0, x)))),
    "betaln": lambda y, a, b: _log_beta(a, b, 1.0),
    "beta": lambda y, a, b: _log_beta(a, b, y),
    "gammainc": lambda y, a, x: (None, _gamma_density(a, x)),
    "gammaincc": lambda y, a, x: (None, NEG(_gamma_density(a, x))),
    "betainc": lambda y, a, b, x: (None, None, _beta_density(a, b, x)),
    "betaincc": lambda y, a, b, x: (None, None, NEG(_beta_density(a, b, x))),
}
MOST_SPECIAL_ARGUMENTS = 4


# They are constant in pieces.
STEPWISE = ops.FLOOR_DIV, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT


def has_derivative(value: ir.Expr) -> bool:
    return op_of(value) in (SELECT, ops.SPECIAL) or op_of(value) in RULES


def lacks_derivative(value: ir.Apply) -> bool:
    """Whether a gradient would wrongly take it for a constant."""
    if value.op is ops.SPECIAL:
        return len(value.operands) > 1 + MOST_SPECIAL_ARGUMENTS
    is_real = value.kind is float and float in map(ir.kind_of, value.operands)
    is_real |= value.op is ops.FLOAT_OF
    return is_real and not has_derivative(value) and value.op not in STEPWISE


def partials(
    result: ir.Var, value: ir.Apply, specials: Mapping[ir.Atom, str]
) -> list[tuple[Any, ir.Expr]]:
    """Each operand of any operation but a selection, with the derivative in it."""
    operands: tuple[Any, ...] = value.operands
    if value.op is not ops.SPECIAL:
        return list(zip(operands, _as_tuple(RULES[value.op](result, *operands)), strict=True))
    address, *given = operands
    rule = _SPECIAL_RULES.get(specials[address], lambda y, *own: (None,) * len(own))
    padded = (*given, 0.0, 0.0, 0.0)[:MOST_SPECIAL_ARGUMENTS]
    return [
        (x, operations.SPECIAL_SLOPE(address, len(given), at, *padded) if own is None else own)
        for at, (x, own) in enumerate(zip(given, _as_tuple(rule(result, *given)), strict=True))
    ]


def _as_tuple(found: Any) -> tuple[Any, ...]:
    return found if isinstance(found, tuple) else (found,)
