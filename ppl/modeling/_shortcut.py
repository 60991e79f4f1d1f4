"""Spares the commonest sites the two objects that they would build, which cost a third of a step.

    yield sample(name, Normal(a, b))   ->  yield (SAMPLE, name, Normal, a, b)
    yield observe(Poisson(a), y)       ->  yield (OBSERVE, Poisson, a, ABSENT, y)

The interpreter answers such a tuple from the family's formulas. In any case but the plainest,
`spelled_out` makes the calls after all.
"""

import ast
import sys
from collections.abc import Callable
from typing import Any

from ppl import distributions
from ppl.distributions import Elementwise
from ppl.modeling._requests import observe, sample
from ppl.syntax import own_nodes

SAMPLE, OBSERVE = sys.intern("_ppl_sample"), sys.intern("_ppl_observe")
ABSENT = sys.intern("_ppl_absent")


def _formulas(family: Any) -> tuple[Any, ...]:
    first, second = family._ranges[0], family._ranges[-1]

    def also_fit(a: float, b: Any) -> bool:
        if (first.whole and a % 1) or (second.whole and b is not ABSENT and b % 1):
            return False
        return not family._is_interval or a < b

    needs_more = first.whole or second.whole or family._is_interval
    bounds = first.low, first.high, second.low, second.high
    return *bounds, also_fit if needs_more else None, family._sample, family._log_density


# For each family: the bounds of its parameters, any further test of them, its sampler and its log
# density. They are plain tuples, which unpack quickest.
FORMULAS: dict[Any, tuple[Any, ...]] = {
    family: _formulas(family)
    for family in vars(distributions).values()
    if isinstance(family, type) and issubclass(family, Elementwise) and 0 < len(family._ranges) < 3
}


def checked_distribution(family: Any, a: float, b: Any) -> Any:
    """`family(a, b)`, for floats that are known to fit it."""
    dist = object.__new__(family)
    dist._parameters = (a,) if b is ABSENT else (a, b)
    return dist


def shorten_sites(body: list[ast.stmt], global_value: Callable[[ast.expr], object]) -> None:
    """The lowering pass. `global_value` gives what a dotted global name stands for."""

    def callee_and_arguments(call: ast.expr | None) -> tuple[Any, list[Any]]:
        if not isinstance(call, ast.Call) or call.keywords or ast.Starred in map(type, call.args):
            return None, []
        return global_value(call.func), list(call.args)

    for node in list(own_nodes(*body)):
        if not isinstance(node, ast.Yield):
            continue
        verb, parts = callee_and_arguments(node.value)
        if len(parts) == 2 and (verb is sample or verb is observe):
            tag, position = (SAMPLE, 1) if verb is sample else (OBSERVE, 0)
            family, parameters = callee_and_arguments(parts[position])
            is_known = isinstance(family, type) and family in FORMULAS
            if is_known and len(parameters) == len(family._ranges):
                # An error that is thrown in at the `yield` then points at the distribution.
                ast.copy_location(node, parts[position])
                label, absent = (ast.copy_location(ast.Constant(c), node) for c in (tag, ABSENT))
                parts[position : position + 1] = [parts[position].func, *parameters, absent][:3]
                node.value = ast.copy_location(ast.Tuple([label, *parts], ast.Load()), node)


def spelled_out(request: Any, body: Any) -> Any:
    """The request that a shortened one stands for. A bad parameter is raised inside `body`."""
    while (
        type(request) is tuple
        and len(request) == 5
        and (request[0] is SAMPLE or request[0] is OBSERVE)
    ):
        try:
            if request[0] is SAMPLE:
                _, name, family, a, b = request
                return sample(name, family(a) if b is ABSENT else family(a, b))
            _, family, a, b, value = request
            return observe(family(a) if b is ABSENT else family(a, b), value)
        except Exception as raised:
            error = raised
        request = body.throw(error)
    return request
