"""Takes apart the objects that Python's own `__reduce__` refuses or gets wrong.

The copier, the pickler and the comparison of states all go through `reduce`.
"""

import copyreg
import gc
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

Recipe = tuple[Any, ...]


def reduce(value: Any) -> Recipe | str:
    """A recipe for `value`, as `__reduce__` gives. Raises `TypeError` where there is none."""
    kind = type(value)
    if reducer := _REDUCERS.get(kind) or copyreg.dispatch_table.get(kind):
        return reducer(value)
    if isinstance(value, BaseException):
        return _reduce_exception(value)
    if kind.__module__ == "itertools":
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return value.__reduce_ex__(4)  # type: ignore[no-any-return]
    return value.__reduce_ex__(4)  # type: ignore[no-any-return]


def memory_owner(array: NDArray[Any] | np.void) -> Any:
    """The outermost array of which `array` is a view."""
    owner: Any = array
    link: Any = array
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, np.ndarray):
            owner = link
    return owner


def view_recipe(view: NDArray[Any] | np.void, owner: NDArray[Any]) -> Recipe:
    """The arguments, after the owner, with which `make_view` rebuilds `view`."""
    array = np.frombuffer(view, view.dtype).reshape(()) if isinstance(view, np.void) else view
    offset = array.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
    return type(view), offset, array.shape, array.strides, array.dtype, view.flags.writeable


def make_view(
    owner: NDArray[Any],
    kind: type,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype[Any],
    writeable: bool,
) -> Any:
    flat = np.asarray(owner).ravel("K")
    view: NDArray[Any]
    if 0 in shape:
        view = np.empty(shape, dtype)
    elif flat.dtype.hasobject:
        if dtype != flat.dtype:
            raise TypeError("it is a field of an array that holds objects")
        view = np.lib.stride_tricks.as_strided(flat[offset // flat.itemsize :], shape, strides)
    else:
        view = np.ndarray(shape, dtype, flat.view(np.uint8), offset, strides)
    view.flags.writeable = writeable and flat.flags.writeable
    if issubclass(kind, np.void):
        return view[()]
    return view if kind is np.ndarray else view.view(kind)


def _reduce_exception(error: BaseException) -> Recipe:
    """Calling the class again, as `__reduce__` does, fails if its constructor has other arguments."""
    base: Any = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    _, arguments, *state = base.__reduce__(error)
    return _make_exception, (type(error), base, arguments), *state


def _make_exception(kind: type, base: Any, arguments: tuple[Any, ...]) -> Any:
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error


def _referent(value: object, kind: type) -> Any:
    return next((item for item in gc.get_referents(value) if isinstance(item, kind)), None)


def _dict_view(mapping: dict[Any, Any], name: str) -> Any:
    return getattr(dict, name)(mapping)


def _dict_iterator(mapping: dict[Any, Any], name: str, backward: bool, left: int) -> Iterator[Any]:
    view = _dict_view(mapping, name)
    iterator: Iterator[Any] = reversed(view) if backward else iter(view)
    used = max(len(mapping) - left, 0)
    next(itertools.islice(iterator, used, used), None)
    return iterator


def _mapping_proxy(mapping: Any) -> MappingProxyType[Any, Any]:
    return MappingProxyType(mapping)


def _dict_reducers(name: str) -> dict[type, Callable[[Any], Recipe]]:
    """Python reduces a dict's iterator to a list, which no longer follows the dict."""

    def iterator(backward: bool, value: Any) -> Recipe:
        mapping = _referent(value, dict) or {}
        return _dict_iterator, (mapping, name, backward, operator.length_hint(value))

    view = _dict_view({}, name)
    return {
        type(view): lambda value: (_dict_view, (_referent(value, dict), name)),
        type(iter(view)): lambda value: iterator(False, value),
        type(reversed(view)): lambda value: iterator(True, value),
    }


_REDUCERS: dict[type, Callable[[Any], Recipe]] = {
    **_dict_reducers("keys"),
    **_dict_reducers("values"),
    **_dict_reducers("items"),
    MappingProxyType: lambda value: (_mapping_proxy, (_referent(value, object),)),
}
