"""What the forms of NumPy's and SciPy's functions need of the compiler."""

import collections
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ppl.compiler._staging import arrays, flow
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value

F = TypeVar("F", bound=Callable[..., Any])


def array_form(*originals: Any) -> Callable[[F], F]:
    """Like `compiled_form_of`, but the form always knows how many axes an argument has.

    It is translated for each number that there may be: a list of vectors is a matrix, unless it
    is empty.
    """

    def register(form: F) -> F:
        def translate(c: Calls, /, *args: Value, **kwargs: Value) -> Value:
            def inline(*own: Value) -> Value:
                named = dict(zip(kwargs, own[len(args) :], strict=True))
                return c.inline(Known(form), [*own[: len(args)]], named)

            given = [_as_array(c.stage, value) for value in (*args, *kwargs.values())]
            return flow.split(c.stage, given, inline)

        first = inspect.Parameter("_calls", inspect.Parameter.POSITIONAL_ONLY)
        own = inspect.signature(form).parameters.values()
        translate.__signature__ = inspect.Signature([first, *own])  # type: ignore[attr-defined]
        built_in(*originals)(translate)
        return form

    return register


def _as_array(stage: Stage, value: Value) -> Value:
    is_list = values.is_ref_to(value, list, tuple, collections.deque)
    return arrays.as_operand(stage, value) if is_list else value


def seldom() -> None:
    """In a form: the rest of this branch is translated only once some particle has reached it.

    So a rare case that needs a heap, or Python, costs nothing in a model that never meets it.
    """


@built_in(seldom)
def _seldom(c: Calls) -> Value:
    # Nothing follows a call into Python until that has given a result. Then it has done its job.
    go_back = c.stage.bookmark()
    c.stage.call_python(Known(seldom))
    go_back()
    return values.NONE


def own_type(a: Any) -> Any:
    """In a form: the type of the elements, for a function that converts other values to it."""


@built_in(own_type)
def _own_type(c: Calls, a: Value) -> Value:
    if getattr(a, "storage", None) in c.stage.sharing.vague:
        c.stage.refuse("it fills an array that may hold ints or floats; give it a `dtype`")
    return c.stage.call(Known(np.result_type), a)
