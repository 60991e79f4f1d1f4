"""Recognises a `yield` or `yield from` that is missing, or that is given the wrong thing."""

import inspect
from typing import Any

from ppl.distributions import Distribution
from ppl.errors import ModelError
from ppl.modeling._requests import Request
from ppl.tasks import ATOMS


def refuse_unused(value: Any, depth: int = 3) -> None:
    """Raise if `value`, which the model is done with, holds something that it never ran."""
    if isinstance(value, Request):
        if value.pending:
            value._refuse()
    elif _is_model(value) or (inspect.isgenerator(value) and _is_unstarted(value)):
        name = value.__name__
        raise ModelError(
            f"{name}(...) does nothing unless it is run; write `yield from {name}(...)`"
        )
    elif depth and type(value) in (tuple, list, dict):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) not in ATOMS:
                refuse_unused(item, depth - 1)


def wrongly_yielded(value: Any) -> str:
    """The message for a model that has yielded `value`, which is no request."""
    if _is_model(value) or inspect.isgenerator(value):
        return f"a submodel or helper needs `yield from {value.__name__}(...)`, not `yield`"
    if isinstance(value, Distribution):
        return (
            f'a distribution cannot be yielded by itself; write `yield sample("name", {value!r})`'
        )
    return f"a model may yield only sample, observe, factor and record, got {value!r}"


def _is_model(value: Any) -> bool:
    """By its mark, since the module of `Model` imports this one."""
    return hasattr(type(value), "_is_ppl_model")


def _is_unstarted(generator: Any) -> bool:
    is_expression = "<" in generator.__name__
    return inspect.getgeneratorstate(generator) == inspect.GEN_CREATED and not is_expression
