"""LLVM's instructions for each operator and function that a kernel may use."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from ppl.native import _arithmetic, _intrinsics
from ppl.native._builder import BOOL, FLOAT, INT, INT32, POINTER, VECTOR, VOID, Builder, Value
from ppl.native._machine import floats_in_a_vector

# Each takes a builder and the arguments. It gives the result, or a Python function to call on them.
INSTRUCTIONS: dict[Any, Callable[..., Any]] = {}
_FROM_C = (
    "acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp expm1 fmod hypot lgamma log "
    "log10 log1p log2 pow sin sinh tan tanh"
)


def _of(*functions: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda build: INSTRUCTIONS.update(dict.fromkeys(functions, build))


def _arithmetic_of(on_ints: str, on_floats: str, b: Builder, *operands: Value) -> Value:
    numbers = b.widened(*operands, least=INT if on_ints else FLOAT)
    return getattr(b, on_ints if numbers[0].type == INT else on_floats)(*numbers)


def _bitwise(name: str, b: Builder, *operands: Value) -> Value:
    return getattr(b, name)(*b.widened(*operands))


def _comparison(sign: str, b: Builder, *operands: Value) -> Value:
    x, y = b.widened(*operands, least=INT)
    if x.type == INT:
        return b.icmp_signed(sign, x, y)
    return (b.fcmp_unordered if sign == "!=" else b.fcmp_ordered)(sign, x, y)


def _on_floats(name: str, b: Builder, *operands: Value) -> Value:
    return b.call_c(name, FLOAT, *b.widened(*operands, least=FLOAT))


def _extreme(sign: str, b: Builder, *operands: Value) -> Value:
    """As in Python, a NaN is the result only if it comes first."""
    return functools.reduce(
        lambda best, x: b.select(_comparison(sign, b, x, best), x, best), b.widened(*operands)
    )


for _function, _names in {
    operator.add: ("add", "fadd"),
    operator.sub: ("sub", "fsub"),
    operator.mul: ("mul", "fmul"),
    operator.truediv: ("", "fdiv"),
    operator.neg: ("neg", "fneg"),
    operator.invert: ("not_", ""),
    operator.lshift: ("shl", ""),
    operator.rshift: ("ashr", ""),
    _intrinsics.shift_down: ("lshr", ""),
    _arithmetic.truncated_quotient: ("sdiv", ""),
}.items():
    _of(_function)(functools.partial(_arithmetic_of, *_names))
for _name in ("and_", "or_", "xor"):
    _of(getattr(operator, _name))(functools.partial(_bitwise, _name))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _of(getattr(operator, _name))(functools.partial(_comparison, _sign))
for _name in _FROM_C.split():
    _of(getattr(math, _name))(functools.partial(_on_floats, _name))
for _name in ("floor", "ceil", "trunc", "rint"):
    _of(getattr(np, _name))(functools.partial(_on_floats, f"llvm.{_name}.f64"))
for _name in ("sqrt", "copysign"):
    _of(getattr(math, _name))(functools.partial(_on_floats, f"llvm.{_name}.f64"))
_of(math.gamma)(functools.partial(_on_floats, "tgamma"))
_of(math.nextafter)(functools.partial(_on_floats, "nextafter"))
_of(min)(functools.partial(_extreme, "<"))
_of(max)(functools.partial(_extreme, ">"))
_of(bool)(Builder.truth)
_of(operator.not_)(lambda b, x: b.not_(b.truth(x)))
_of(float)(lambda b, x: b.convert(x, FLOAT))
_of(int)(lambda b, x: b.fptosi(x, INT) if x.type == FLOAT else b.convert(x, INT))
_of(len)(lambda b, array: b.extract_value(array, 1))
_of(math.isinf)(lambda b, x: _comparison("==", b, _abs(b, x), FLOAT(math.inf)))
_of(divmod)(
    lambda b, *xy: _arithmetic.divide_floats if FLOAT in _types(xy) else _arithmetic.divide_ints
)
_of(operator.pow)(lambda b, *xy: math.pow if FLOAT in _types(xy) else _arithmetic.power_of_ints)

_of(_intrinsics.bits_of)(lambda b, x: b.bitcast(b.convert(x, FLOAT), INT))
_of(_intrinsics.float_of)(lambda b, x: b.bitcast(x, FLOAT))
_of(_intrinsics.add_in_any_order)(lambda b, x, y: b.fadd(x, y, flags=["reassoc", "contract"]))
_of(_intrinsics.select)(lambda b, test, x, y: b.select(test, *b.widened(x, y)))
_of(_intrinsics.likely)(lambda b, test: b.call_c("llvm.expect.i1", BOOL, test, BOOL(1)))
_of(_intrinsics.trailing_zeros)(lambda b, x: b.cttz(x, BOOL(1)))
_of(_intrinsics.address_of)(lambda b, array: b.ptrtoint(b.extract_value(array, 0), INT))
_of(_intrinsics.floats_in_a_vector)(lambda b: INT(floats_in_a_vector()))
_of(_intrinsics.floats_at)(lambda b, address: b.array(_pointer(b, address), FLOAT))
_of(_intrinsics.ints_at)(lambda b, address: b.array(_pointer(b, address), INT))
_of(_intrinsics.floats_on_stack)(lambda b, n: b.array(b.variable(FLOAT, n.constant), FLOAT, n))
_of(_intrinsics.ints_on_stack)(lambda b, n: b.array(b.variable(INT, n.constant), INT, n))
_of(_intrinsics.lanes_at)(lambda b, address: b.load(_pointer(b, address), align=8, typ=VECTOR))
_of(_intrinsics.store_lanes)(lambda b, address, x: b.store(x, _pointer(b, address), align=8))
_of(_intrinsics.read_shared)(lambda b, at: b.load_atomic(_pointer(b, at), "acquire", 8, typ=INT))
_of(_intrinsics.write_shared)(lambda b, at, x: b.atomic_rmw("xchg", _pointer(b, at), x, "seq_cst"))
_of(_intrinsics.add_shared)(lambda b, at, x: b.atomic_rmw("add", _pointer(b, at), x, "seq_cst"))
_of(_intrinsics.call_for_int)(lambda b, address, given: b.call_at(address, INT, b.parts(given)))
# Cython's functions take a flag last.
_of(_intrinsics.call_special)(lambda b, address, *x: b.call_at(address, FLOAT, [*x, INT32(0)]))


def _types(values: tuple[Value, ...]) -> list[Any]:
    return [value.type for value in values]


def _pointer(b: Builder, address: Value) -> Value:
    return b.inttoptr(address, POINTER)


def _abs(b: Builder, x: Value) -> Value:
    if x.type == FLOAT:
        return b.call_c("llvm.fabs.f64", FLOAT, x)
    return b.call_c("llvm.abs.i64", INT, b.convert(x, INT), BOOL(0))


def _multiply_add(b: Builder, *operands: Value) -> Value:
    x, y, z = b.widened(*operands, least=FLOAT)
    width = f"v{_intrinsics.LANES}" * (x.type == VECTOR)
    return b.call_c(f"llvm.fmuladd.{width}f64", x.type, x, y, z)


_of(abs)(_abs)
_of(_intrinsics.multiply_add)(_multiply_add)


@_of(_intrinsics.polynomial)
def _polynomial(b: Builder, x: Value, coefficients: Value) -> Value:
    """Even and odd terms apart: two short chains of dependent steps in place of a long one."""
    square, terms = b.fmul(x, x), b.parts(coefficients)
    even, odd = (
        functools.reduce(lambda total, c: _multiply_add(b, total, square, c), reversed(own))
        for own in (terms[::2], terms[1::2])
    )
    return _multiply_add(b, odd, x, even)


@_of(_intrinsics.larger)
def _larger(b: Builder, x: Value, y: Value) -> Value:
    (result := b.call_c("llvm.maxnum.f64", FLOAT, x, y)).fastmath.update(("nnan", "nsz"))
    return result


@_of(_intrinsics.lanes_of)
def _lanes_of(b: Builder, x: Value) -> Value:
    first = b.insert_element(VECTOR(ir.Undefined), x, INT32(0))
    return b.shuffle_vector(first, first, ir.VectorType(INT32, _intrinsics.LANES)(None))


@_of(_intrinsics.sum_lanes)
def _sum_lanes(b: Builder, lanes: Value) -> Value:
    terms = [b.extract_element(lanes, INT32(at)) for at in range(_intrinsics.LANES)]
    while half := len(terms) // 2:
        terms = [*map(b.fadd, terms[:half], terms[half:])]
    return terms[0]


@_of(_intrinsics.pause)
def _pause(b: Builder) -> None:
    if b.module.triple.startswith("x86_64"):
        b.call_c("llvm.x86.sse2.pause", VOID)


@_of(_intrinsics.items_at)
def _items_at(b: Builder, arrays: Value, index: Value, stretches: Value) -> Value:
    items = []
    for array in b.parts(arrays):
        start, length, *_ = b.parts(array)
        is_single = b.and_(stretches, b.icmp_signed("==", length, INT(1)))
        items.append(b.read(start, b.select(is_single, INT(0), index), array.type.cell))
    return b.tuple_of(items)


@_of(_intrinsics.stored)
def _stored(b: Builder, value: Value) -> Value:
    b.store(value, address := b.variable(value.type))
    return b.ptrtoint(address, INT)


@_of(_intrinsics.loaded)
def _loaded(b: Builder, like: Value, address: Value) -> Value:
    return b.load(_pointer(b, address), typ=like.type)


@_of(_intrinsics.part_of)
def _part_of(b: Builder, array: Value, first: Value, count: Value) -> Value:
    start = b.gep(b.extract_value(array, 0), [first], source_etype=array.type.cell)
    return b.array(start, array.type.cell, count)


@_of(_intrinsics.pairs_at)
def _pairs_at(b: Builder, table: Value, indices: Value, mask: Value) -> Value:
    def shuffled(x: Value, y: Value, order: range) -> Value:
        return b.shuffle_vector(x, y, ir.VectorType(INT32, len(order))([*order]))

    parts = []
    for lane in range(_intrinsics.LANES):
        index = b.and_(b.read(_pointer(b, indices), INT(lane), INT), mask)
        at = b.gep(b.extract_value(table, 0), [index], source_etype=FLOAT)
        parts.append(b.load(at, align=8, typ=ir.VectorType(FLOAT, 2)))
    while len(parts) > 2:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffled(x, y, range(2 * x.type.count)) for x, y in pairs]
    x, y = parts
    return b.tuple_of([shuffled(x, y, range(first, 2 * x.type.count, 2)) for first in (0, 1)])


@_of(_intrinsics.nans_at)
def _nans_at(b: Builder, address: Value) -> Value:
    count = 2 * _intrinsics.LANES
    values = b.load(_pointer(b, address), align=8, typ=ir.VectorType(FLOAT, count))
    return b.zext(b.bitcast(b.fcmp_unordered("uno", values, values), ir.IntType(count)), INT)
