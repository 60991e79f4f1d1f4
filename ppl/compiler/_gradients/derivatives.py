"""The partial derivatives of each operation on floats."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ppl.compiler._gradients import operations
from ppl.compiler._gradients.nodes import is_literal, op_of, operands_of
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.ops import (
    ABS,
    ACOS,
    ACOSH,
    ADD,
    AND,
    ASIN,
    ASINH,
    ATAN,
    ATAN2,
    ATANH,
    COPYSIGN,
    COS,
    COSH,
    DIV,
    EQ,
    ERF,
    ERFC,
    EXP,
    EXPM1,
    FABS,
    FLOOR_DIV,
    GAMMA,
    GE,
    GT,
    HYPOT,
    LE,
    LGAMMA,
    LOG,
    LOG1P,
    LOG2,
    LOG10,
    LT,
    MOD,
    MUL,
    MULTIPLY_ADD,
    NE,
    NEG,
    POW,
    SELECT,
    SIN,
    SINH,
    SPECIAL,
    SQRT,
    SUB,
    TAN,
    TANH,
    Op,
)  # fmt: skip

# From the result and the operands, to one partial derivative or a tuple. None has no formula.
Rule = Callable[..., Any]
_DIGAMMA = operations.DIGAMMA
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
# No draw ties with a larger number, which is there to catch an overflow.
_FAR = 1e100
# The share of a selection's first arm at a tie: that of the usual case, or else half.
_SHARES = {EQ: 0.0, NE: 1.0, LT: 0.5, LE: 0.5, GT: 0.5, GE: 0.5}


def _over(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """At the tip of a cone, as of a distance from a point to itself, the slope is 0."""
    return SELECT(EQ(b, 0.0), 0.0, DIV(a, b))


def _sign(x: ir.Expr) -> ir.Expr:
    return SELECT(EQ(x, 0.0), 0.0, COPYSIGN(1.0, x))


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
    length = HYPOT(a, b)
    a, b = (SELECT(LT(length, math.inf), _over(DIV(x, length), length), 0.0) for x in (a, b))
    return b, NEG(a)


def _gamma_density(a: ir.Expr, x: ir.Expr) -> ir.Expr:
    return SELECT(GT(x, 0.0), EXP(SUB(SUB(MUL(SUB(a, 1.0), LOG(x)), x), LGAMMA(a))), 0.0)


def _beta_density(a: ir.Expr, b: ir.Expr, x: ir.Expr) -> ir.Expr:
    powers = ADD(MUL(SUB(a, 1.0), LOG(x)), MUL(SUB(b, 1.0), LOG1P(NEG(x))))
    density = EXP(ADD(powers, SUB(LGAMMA(ADD(a, b)), ADD(LGAMMA(a), LGAMMA(b)))))
    return SELECT(AND(GT(x, 0.0), LT(x, 1.0)), density, 0.0)


def _log_beta(a: ir.Expr, b: ir.Expr, factor: ir.Expr) -> tuple[ir.Expr, ...]:
    return tuple(MUL(factor, SUB(_DIGAMMA(x), _DIGAMMA(ADD(a, b)))) for x in (a, b))


RULES: dict[Op, Rule] = {
    ADD: lambda y, a, b: (1.0, 1.0),
    operations.SUM: lambda y, a, b: (1.0, 1.0),
    SUB: lambda y, a, b: (1.0, -1.0),
    NEG: lambda y, x: -1.0,
    MUL: lambda y, a, b: (b, a),
    DIV: lambda y, a, b: (DIV(1.0, b), NEG(MUL(y, DIV(1.0, b)))),
    MULTIPLY_ADD: lambda y, a, b, c: (b, a, 1.0),
    MOD: lambda y, a, b: (1.0, NEG(FLOOR_DIV(a, b))),
    ABS: lambda y, x: _sign(x),
    FABS: lambda y, x: _sign(x),
    COPYSIGN: lambda y, a, b: (MUL(COPYSIGN(1.0, a), COPYSIGN(1.0, b)), 0.0),
    operations.WITH_SLOPE: lambda y, a, b: (0.0, 1.0),
    EXP: lambda y, x: y,
    EXPM1: lambda y, x: EXP(x),
    LOG: lambda y, x: DIV(1.0, x),
    LOG1P: lambda y, x: DIV(1.0, ADD(1.0, x)),
    LOG2: lambda y, x: DIV(1 / math.log(2), x),
    LOG10: lambda y, x: DIV(1 / math.log(10), x),
    SQRT: lambda y, x: _over(0.5, y),
    POW: _power,
    HYPOT: lambda y, a, b: (_over(a, y), _over(b, y)),
    ATAN2: _angle,
    SIN: lambda y, x: COS(x),
    COS: lambda y, x: NEG(SIN(x)),
    TAN: lambda y, x: ADD(1.0, MUL(y, y)),
    ASIN: lambda y, x: DIV(1.0, SQRT(_one_less_square(x))),
    ACOS: lambda y, x: DIV(-1.0, SQRT(_one_less_square(x))),
    ATAN: lambda y, x: DIV(1.0, ADD(1.0, MUL(x, x))),
    SINH: lambda y, x: COSH(x),
    COSH: lambda y, x: SINH(x),
    TANH: lambda y, x: _one_less_square(y),
    ASINH: lambda y, x: DIV(1.0, HYPOT(1.0, x)),
    ACOSH: lambda y, x: DIV(1.0, SQRT(NEG(_one_less_square(x)))),
    ATANH: lambda y, x: DIV(1.0, _one_less_square(x)),
    ERF: lambda y, x: _bell(x, 2.0),
    ERFC: lambda y, x: _bell(x, -2.0),
    GAMMA: lambda y, x: MUL(y, _DIGAMMA(x)),
    LGAMMA: lambda y, x: _DIGAMMA(x),
    operations.VECTOR_LGAMMA: lambda y, x: operations.VECTOR_DIGAMMA(x),
}
# For the functions of `scipy.special`, by name.
_SPECIAL_RULES: dict[str, Rule] = {
    "gammaln": RULES[LGAMMA],
    "loggamma": RULES[LGAMMA],
    "gamma": RULES[GAMMA],
    "erf": RULES[ERF],
    "erfc": RULES[ERFC],
    "log1p": RULES[LOG1P],
    "expm1": RULES[EXPM1],
    "ndtr": lambda y, x: EXP(_log_normal_density(x)),
    "log_ndtr": lambda y, x: SELECT(
        LT(x, -1e4), SUB(NEG(x), DIV(1.0, x)), EXP(SUB(_log_normal_density(x), y))
    ),
    "ndtri": lambda y, p: EXP(NEG(_log_normal_density(y))),
    "logit": lambda y, p: DIV(1.0, MUL(p, SUB(1.0, p))),
    "log_expit": lambda y, x: DIV(1.0, ADD(1.0, EXP(x))),
    "xlogy": lambda y, a, x: (LOG(x), SELECT(EQ(a, 0.0), 0.0, DIV(a, x))),
    "xlog1py": lambda y, a, x: (LOG1P(x), SELECT(EQ(a, 0.0), 0.0, DIV(a, ADD(1.0, x)))),
    "betaln": lambda y, a, b: _log_beta(a, b, 1.0),
    "beta": lambda y, a, b: _log_beta(a, b, y),
    "gammainc": lambda y, a, x: (None, _gamma_density(a, x)),
    "gammaincc": lambda y, a, x: (None, NEG(_gamma_density(a, x))),
    "betainc": lambda y, a, b, x: (None, None, _beta_density(a, b, x)),
    "betaincc": lambda y, a, b, x: (None, None, NEG(_beta_density(a, b, x))),
}
MOST_SPECIAL_ARGUMENTS = 4


def has_derivative(value: ir.Expr) -> bool:
    """Any other operation gives a float that is constant in pieces."""
    return op_of(value) in (SELECT, SPECIAL) or op_of(value) in RULES


def partials(
    result: ir.Var,
    value: ir.Apply,
    specials: Mapping[ir.Atom, str],
    comparison: ir.Expr | None = None,
) -> list[tuple[Any, ir.Expr]]:
    """Each operand, with the derivative in it. `comparison` is a selection's test, if it may tie."""
    operands: tuple[Any, ...] = value.operands
    if value.op is SELECT:
        share = _share(*operands, comparison)
        return [(operands[1], share), (operands[2], SUB(1.0, share))]
    if value.op is not SPECIAL:
        return list(zip(operands, _as_tuple(RULES[value.op](result, *operands)), strict=True))
    address, *given = operands
    rule = _SPECIAL_RULES.get(specials[address], lambda y, *own: (None,) * len(own))
    padded = (*given, 0.0, 0.0, 0.0)[:MOST_SPECIAL_ARGUMENTS]
    return [
        (x, operations.SPECIAL_SLOPE(address, len(given), at, *padded) if own is None else own)
        for at, (x, own) in enumerate(zip(given, _as_tuple(rule(result, *given)), strict=True))
    ]


def _share(test: ir.Expr, a: ir.Expr, b: ir.Expr, comparison: ir.Expr | None) -> ir.Expr:
    """Of the first arm. With halves at a tie, `max(x, 0) + log1p(exp(-abs(x)))` is right at 0."""
    share, op, sides = SELECT(test, 1.0, 0.0), op_of(comparison), operands_of(comparison)
    is_far = any(is_literal(x) and not abs(x) < _FAR for x in (*sides, a, b))  # type: ignore[arg-type]
    if op not in _SHARES or op is None or is_far or sides[0] is sides[1]:
        return share
    return SELECT(AND(EQ(*sides), EQ(a, b)), _SHARES[op], share)


def _as_tuple(found: Any) -> tuple[Any, ...]:
    return found if isinstance(found, tuple) else (found,)
