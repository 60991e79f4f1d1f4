"""Warns of a model that draws its own random numbers."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ppl.errors import DiagnosticWarning, _warn
from ppl.modeling._data import RANDOM_GENERATORS
from ppl.tasks import (
    MISSING,
    content_of,
    global_paths,
    global_random_state,
    is_users,
    reached,
    resolve,
)


def warn_of_own_draws(model_name: str) -> None:
    _warn(
        f"{model_name} draws from `random` or `numpy.random` itself. Those draws are not part of "
        "the result, the seed does not fix them, and copies of a particle may share them; use "
        "`yield sample(...)`",
        DiagnosticWarning,
    )


def mentions_generator(function: Callable[..., Any]) -> bool:
    """Whether `function`, or one that it calls, refers to a random generator or makes one."""
    if not hasattr(function, "__code__"):
        return False
    enclosed = closure_objects(function)
    values = [
        resolve(namespace, path)
        for own in enclosed
        if own is function or (isinstance(own, FunctionType) and is_users(own))
        for code, namespace in reached(own.__code__, own.__globals__, with_enclosing=False)
        for path in global_paths(code)
    ]
    return any(map(_is_random, values + enclosed))


def _is_random(value: Any) -> bool:
    owner = getattr(value, "__self__", value) if inspect.isroutine(value) else value
    return isinstance(owner, RANDOM_GENERATORS) or value is np.random.default_rng


def closure_objects(function: Callable[..., Any]) -> list[Any]:
    """The cells of `function`, their contents, and so on through the functions among them."""
    found: dict[int, Any] = {}
    pending: list[Any] = [function]
    for value in pending:
        if id(value) in found:
            continue
        found[id(value)] = value
        if isinstance(value, CellType) and (content := content_of(value)) is not MISSING:
            pending.append(content)
        elif isinstance(value, FunctionType):
            pending += value.__closure__ or ()
    return list(found.values())


@contextlib.contextmanager
def watching_global_generators(on_draw: Callable[[], None]) -> Iterator[None]:
    """Catches the draws that no name gives away, such as those of SciPy's `rvs`."""
    before = global_random_state()
    yield
    if global_random_state() != before:
        on_draw()
