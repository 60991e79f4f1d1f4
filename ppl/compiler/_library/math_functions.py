"""The functions of `math`, and Python's conversions of numbers."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ppl.compiler._staging import scalars
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.precomputation import Known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import Value

REAL_FUNCTIONS = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "copysign",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "fabs",
    "gamma",
    "hypot",
    "lgamma",
    "log10",
    "log1p",
    "log2",
    "pow",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]
_ROUNDINGS: dict[Any, str] = {
    int: "",
    math.trunc: "",
    math.floor: "np.floor",
    math.ceil: "np.ceil",
    round: "np.rint",
}
NUMBER_TESTS = {"isnan": "{0} != {0}", "isinf": "abs({0}) == inf", "isfinite": "abs({0}) < inf"}


def _test_number(text: str, stage: Stage, x: Value) -> Value:
    return stage.compute(bool, text, scalars.widened(stage, x, float))


def _register_real_function(name: str) -> None:
    def translate(c: Calls, *arguments: Value) -> Value:
        numbers = [scalars.number(c.stage, argument) for argument in arguments]
        if len(numbers) != (2 if name in ("atan2", "copysign", "hypot", "pow") else 1):
            c.stage.refuse(f"it calls `math.{name}` with {len(numbers)} arguments; use fewer")
        return scalars.real_function(c.stage, name, *numbers, raises=True)

    built_in(getattr(math, name))(translate)


def _register_on_number(function: Any, translate: Callable[[Any, Value], Value]) -> None:
    built_in(function)(lambda c, x: translate(c.stage, scalars.number(c.stage, x)))


for _name in REAL_FUNCTIONS:
    _register_real_function(_name)
for _function, _rounding in _ROUNDINGS.items():
    _register_on_number(_function, functools.partial(scalars.to_int, rounding=_rounding))
for _name, _test in NUMBER_TESTS.items():
    _register_on_number(getattr(math, _name), functools.partial(_test_number, _test))
_register_on_number(float, lambda stage, x: scalars.with_type(stage, x, float))


@built_in(math.log)
def _log(c: Calls, x: Value, base: Value | None = None) -> Value:
    result = scalars.real_function(c.stage, "log", scalars.number(c.stage, x), raises=True)
    if base is None:
        return result
    return scalars.binary(c.stage, operator.truediv, result, c.stage.call(Known(math.log), base))
