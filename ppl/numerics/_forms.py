"""How a distribution offers itself to the compiler, without either importing the other.

A form may call the functions here. The compiler builds each in; their bodies give their meaning.
"""

import enum
import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from ppl.errors import CompileError
from ppl.numerics._types import Array

F = TypeVar("F", bound=Callable[..., Any])


class Pseudo(enum.Flag):
    """The pseudo-likelihoods that a run has used."""

    NONE = 0
    FIXED = enum.auto()
    # Its model has the method `adjusted`.
    ADJUSTABLE = enum.auto()


FORMS: dict[Any, Callable[..., Any]] = {}
PURE: set[Any] = set()
PSEUDO_LIKELIHOODS: dict[Any, Pseudo] = {}


def compiled_form_of(*originals: Any) -> Callable[[F], F]:
    """Compiled models run the decorated function wherever they would call one of `originals`.

    It is plain Python within what the compiler takes. It may raise anything: the particle is then
    run again as a task, where the original raises the real error.
    """

    def register(form: F) -> F:
        FORMS.update(dict.fromkeys(originals, form))
        return form

    return register


def pure(function: F) -> F:
    """Where its arguments are known, Python calls it once before the run."""
    PURE.add(function)
    return function


def pseudo_likelihood(kind: Pseudo) -> Callable[[F], F]:
    """A run that has the function `prepared` is known to have a pseudo-evidence."""

    def register(function: F) -> F:
        PSEUDO_LIKELIHOODS[function] = kind
        return function

    return register


def each(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function` of each element of the broadcast arrays, in row-major order."""
    return np.vectorize(function)(*arrays)


def reduce(step: Callable[..., Any], start: Any, *arrays: Any) -> Any:
    """`start = step(start, *elements)` over the broadcast arrays."""
    return functools.reduce(
        lambda so_far, items: step(so_far, *items), np.broadcast(*arrays), start
    )


def numbers(value: Any) -> Any:
    """A number or an array, from those or from nested lists."""
    return np.asarray(value)[()]


def observed(value: Any) -> Any:
    """Like `numbers`, with NaN for None."""
    return np.asarray(value, float)[()]


@pure
def parameter(value: Any) -> Any:
    """A float, or an array that later writes to `value` do not reach."""
    array = np.ma.filled(np.asanyarray(value).astype(np.float64, casting="same_kind"), np.nan)
    array = np.asarray(array)
    return array if array.ndim else float(array)


def broadcast_shape(*arrays: Any) -> tuple[int, ...]:
    return np.broadcast(*arrays).shape


def fixed(value: Any) -> Any:
    """An option, such as an axis, on which the program may depend. Refused if it can change."""
    return value


def refuse(reason: str) -> NoReturn:
    raise CompileError(reason)


def prepared(function: Callable[..., Array], *data: Any) -> Array:
    """`function(*data)`, a matrix. Compiled code has Python work it out, once for all particles."""
    return function(*data)


def is_differentiated() -> bool:
    """Whether the program that is being compiled will give a gradient."""
    return False


def with_slopes(function: Callable[..., float], data: tuple[Any, ...], *arguments: Any) -> float:
    """In such a program: a function in Python, with a hand-coded gradient in the `arguments`.

    After those it gets an array for each, to fill with the derivatives; or None if none is needed.
    """
    return function(*data, *arguments, *[None] * len(arguments))
