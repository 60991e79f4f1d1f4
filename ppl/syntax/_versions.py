"""What differs between versions of Python, in what the package reads of users' functions."""

import contextlib
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

# From 3.14 on, a class keeps the code of its annotations under these names. It is no member.
ANNOTATORS = ("__annotate__", "__annotate_func__")
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", None)


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """A deferred annotation may name what is not defined."""
    options: dict[str, Any] = {"follow_wrapped": follow_wrapped}
    if sys.version_info >= (3, 14):
        import annotationlib

        options["annotation_format"] = annotationlib.Format.FORWARDREF
    return inspect.signature(function, **options)


@contextlib.contextmanager
def without_deferred_annotations(value: Any) -> Iterator[None]:
    """For a function that cloudpickle is to read, since it would work them out."""
    annotate = getattr(value, "__annotate__", None) if type(value) is types.FunctionType else None
    if annotate is None:
        yield
        return
    value.__annotate__ = lambda _: {}
    try:
        yield
    finally:
        value.__annotate__ = annotate


def imported(value: Any) -> Any:
    """What a `lazy import` stands for. One that fails is left to the code that uses it."""
    try:
        return value.resolve() if type(value) is _LAZY_IMPORT else value
    except ImportError:
        return value
