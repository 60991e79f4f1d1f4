"""Spares the commonest sites the two objects that they would build, which cost a third of a step.

    yield sample(name, Normal(a, b))   ->  yield (SAMPLE, name, Normal, a, b)
    yield observe(Normal(a, b), y)     ->  yield (OBSERVE, Normal, a, b, y)

The interpreter answers such a tuple from the family's formulas. In any case but the plainest,
`spelled_out` makes the calls after all.
"""

import ast
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

from ppl import distributions
from ppl.distributions import Elementwise
from ppl.modeling._requests import observe, sample
from ppl.syntax import own_nodes

SAMPLE, OBSERVE = sys.intern("_ppl_sample"), sys.intern("_ppl_observe")

# For each family: the bounds of its two parameters, its sampler and its log density.
FORMULAS: dict[Any, tuple[float, float, float, float, Callable[..., Any], Callable[..., float]]] = {
    family: (first.low, first.high, second.low, second.high, family._sample, family._log_density)
    for family in vars(distributions).values()
    if isinstance(family, type) and issubclass(family, Elementwise) and len(family._ranges) == 2
    for first, second in [family._ranges]
    if not (first.whole or second.whole or family._is_interval)
}


def shorten_sites(body: list[ast.stmt], global_value: Callable[[ast.expr], object]) -> None:
    """The lowering pass. `global_value` gives what a dotted global name stands for."""

    def arguments(call: ast.expr | None, is_wanted: Callable[[object], bool]) -> list[Any]:
        plain = isinstance(call, ast.Call) and len(call.args) == 2 and not call.keywords
        if not isinstance(call, ast.Call) or not plain or not is_wanted(global_value(call.func)):
            return []
        return [] if any(isinstance(item, ast.Starred) for item in call.args) else call.args

    def is_family(value: object) -> bool:
        return isinstance(value, type) and value in FORMULAS

    for node in list(own_nodes(*body)):
        if not isinstance(node, ast.Yield) or node.value is None:
            continue
        for tag, function, position in ((SAMPLE, sample, 1), (OBSERVE, observe, 0)):
            parts = list(arguments(node.value, functools.partial(operator.is_, function)))
            if parts and (parameters := arguments(parts[position], is_family)):
                # An error that is thrown in at the `yield` then points at the distribution.
                ast.copy_location(node, parts[position])
                parts[position : position + 1] = [parts[position].func, *parameters]
                label = ast.copy_location(ast.Constant(tag), node)
                node.value = ast.copy_location(ast.Tuple([label, *parts], ast.Load()), node)


def spelled_out(request: Any, body: Any) -> Any:
    """The request that a shortened one stands for. A bad parameter is raised inside `body`."""
    while (
        type(request) is tuple
        and len(request) == 5
        and (request[0] is SAMPLE or request[0] is OBSERVE)
    ):
        tag, *parts = request
        try:
            if tag is SAMPLE:
                return sample(parts[0], parts[1](*parts[2:]))
            return observe(parts[0](*parts[1:3]), parts[3])
        except Exception as raised:
            error = raised
        request = body.throw(error)
    return request
