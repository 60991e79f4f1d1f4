"""Takes apart the objects that Python's own `__reduce__` refuses or gets wrong.

The copier, the pickler and the comparison of states all go through `reduce`.
"""

import copyreg
import functools
import gc
import itertools
import operator
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import GetSetDescriptorType, MappingProxyType
from typing import Any

import numpy as np

from ppl.tasks._itertools import GROUPERS, Recipe, advanced, reduce_itertool
from ppl.tasks._origins import is_named

CACHE = type(functools.cache(id))
_REDUCE, _REDUCE_EX, _GET_STATE = object.__reduce__, object.__reduce_ex__, object.__getstate__
_UNUSUAL = {"_copy_with", "__class__", "__getattr__", "__getattribute__", "__new__"}


def reduce(value: Any) -> Recipe | str:
    """A recipe for `value`, as `__reduce__` gives. Raises `TypeError` where there is none."""
    kind = type(value)
    if reducer := _REDUCERS.get(kind) or copyreg.dispatch_table.get(kind):
        return reducer(value)
    if isinstance(value, BaseException):
        return _reduce_exception(value)
    # Python's own recipe for a group loses its link to the `groupby`.
    if kind.__module__ == "itertools" and (sys.version_info >= (3, 14) or kind in GROUPERS):
        return reduce_itertool(value)
    if kind.__module__ == "itertools":
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            recipe: Recipe = value.__reduce_ex__(4)
        return (*recipe, None, None, _set_state_quietly) if len(recipe) == 3 else recipe
    return value.__reduce_ex__(4)  # type: ignore[no-any-return]


def is_only_attributes(value: Any) -> bool:
    """Whether `value` is a bare `object` with a `__dict__`, and has no say in how it is copied."""
    kind: Any = type(value)
    # The methods are looked up each time, since a class can be given them later.
    return (
        _is_ordinary_class(kind)
        and kind.__reduce__ is _REDUCE
        and kind.__reduce_ex__ is _REDUCE_EX
        and kind.__getstate__ is _GET_STATE
        and not hasattr(value, "__deepcopy__")
        and not hasattr(value, "__setstate__")
        and kind not in copyreg.dispatch_table
    )


class _Ordinary:
    pass


@functools.lru_cache(maxsize=256)
def _is_ordinary_class(kind: type) -> bool:
    members = [vars(base) for base in kind.__mro__[:-1]]
    return (
        kind.__basicsize__ == _Ordinary.__basicsize__
        and kind.__dictoffset__ == _Ordinary.__dictoffset__
        and all(
            type(own["__dict__"]) is GetSetDescriptorType for own in members if "__dict__" in own
        )
        and all(_UNUSUAL.isdisjoint(own) and not own.get("__slots__") for own in members)
    )


def _set_state_quietly(iterator: Any, state: Any) -> None:
    """Python 3.12 deprecates the copying of `itertools` objects, at both of its ends."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        iterator.__setstate__(state)


def _reduce_exception(error: BaseException) -> Recipe:
    """`__reduce__` drops the cause, and calls the class again, perhaps with the wrong arguments."""
    base: Any = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    _, arguments, *state = base.__reduce__(error)
    chain = {
        name: getattr(error, name) for name in ("__cause__", "__context__", "__suppress_context__")
    }
    own = object.__getstate__(error)
    slots = own[1] if isinstance(own, tuple) else {}
    if isinstance(error, AttributeError | NameError):
        slots["name"] = error.name
    attributes = {**((state and state[0]) or {}), **slots, **chain}
    return _make_exception, (type(error), base, arguments), attributes, None, None, _set_attributes


def _set_attributes(error: BaseException, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        object.__setattr__(error, name, value)


def _make_exception(kind: type, base: Any, arguments: tuple[Any, ...]) -> Any:
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error


def _referent(value: object, kind: type) -> Any:
    return next((item for item in gc.get_referents(value) if isinstance(item, kind)), None)


def _dict_view(mapping: dict[Any, Any], name: str) -> Any:
    return getattr(OrderedDict if isinstance(mapping, OrderedDict) else dict, name)(mapping)


def _dict_iterator(mapping: dict[Any, Any], name: str, backward: bool, left: int) -> Iterator[Any]:
    view = _dict_view(mapping, name)
    return advanced(reversed(view) if backward else iter(view), max(len(mapping) - left, 0))


def _mapping_proxy(mapping: Any) -> MappingProxyType[Any, Any]:
    return MappingProxyType(mapping)


def _dict_reducers(name: str) -> dict[type, Callable[[Any], Recipe]]:
    """Python reduces a dict's iterator to a list, which no longer follows the dict."""

    def iterator(backward: bool, value: Any) -> Recipe:
        mapping = _referent(value, dict) or {}
        return _dict_iterator, (mapping, name, backward, operator.length_hint(value))

    def whole_view(value: Any) -> Recipe:
        return _dict_view, (_referent(value, dict), name)

    view = _dict_view({}, name)
    return {
        type(_dict_view(OrderedDict(), name)): whole_view,
        type(view): whole_view,
        type(iter(view)): lambda value: iterator(False, value),
        type(reversed(view)): lambda value: iterator(True, value),
    }


def _reduce_ordered_iterator(iterator: Any) -> Recipe:
    """One type serves every kind of iteration, so the kind is told from what is left."""
    mapping, (left,) = _referent(iterator, OrderedDict), iterator.__reduce__()[1]
    if not left:
        return iter, ((),)
    for name, backward in itertools.product(("keys", "values", "items"), (False, True)):
        expected = _dict_iterator(mapping, name, backward, len(left))
        if all(map(_is_same_entry, expected, left)):
            return _dict_iterator, (mapping, name, backward, len(left))
    raise TypeError("the OrderedDict has changed under its iterator")


def _is_same_entry(a: Any, b: Any) -> bool:
    return a is b or (
        type(a) is type(b) is tuple and len(a) == len(b) and all(map(operator.is_, a, b))
    )


def _flat_iterator(array: Any, position: int) -> Any:
    return advanced(array.flat, position)


def _reduce_cache(cached: Any) -> Recipe | str:
    """Python has it by name alone. Only the collector's view of one leads to its entries."""
    if is_named(cached):
        return str(cached.__qualname__)
    options, size = cached.cache_parameters(), cached.cache_info().currsize
    held = gc.get_referents(cached)
    if options["maxsize"] is None:
        entries: Any = next(part for part in held if type(part) is dict).items()
    else:  # After its class come the key, the result and the class of each link, oldest first.
        entries = zip(held[1 : 3 * size : 3], held[2 : 3 * size : 3], strict=True)
    mark = next(part for part in reversed(held) if type(part) is object)
    calls = [(*_call_of(key, mark, options["typed"]), result) for key, result in entries]
    attributes = {name: part for name, part in vars(cached).items() if name != "cache_parameters"}
    return _blank_cache, (options,), (attributes, calls), None, None, _fill_cache


def _call_of(key: Any, mark: object, is_typed: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A key has the arguments, the `mark`, names and values in turn, and perhaps their types."""
    if type(key) is not tuple:
        return (key,), {}
    at = next((at for at, part in enumerate(key) if part is mark), None)
    if at is None:
        return key[: len(key) // (1 + is_typed)], {}
    count = (len(key) - 1 - at * (1 + is_typed)) // (2 + is_typed)
    named = key[at + 1 : at + 1 + 2 * count]
    return key[:at], dict(zip(named[::2], named[1::2], strict=True))


def _blank_cache(options: dict[str, Any]) -> Any:
    """Around a `partial`, which is given its function later, as that may lead back here."""
    return functools.lru_cache(**options)(functools.partial(id))


def _fill_cache(cached: Any, state: tuple[dict[str, Any], list[Any]]) -> None:
    (attributes, calls), inner = state, cached.__wrapped__
    results = (result for _, _, result in calls)
    inner.__setstate__((lambda *_, **__: next(results), (), None, None))
    for args, kwargs, _ in calls:
        cached(*args, **kwargs)
    inner.__setstate__((attributes["__wrapped__"], (), None, None))
    vars(cached).update(attributes)


def _reduce_ufunc(ufunc: np.ufunc) -> Recipe | str:
    if not ufunc.__name__.endswith(" (vectorized)"):
        return ufunc.__name__
    function = next(filter(callable, gc.get_referents(ufunc)))
    return _python_ufunc, (function, ufunc.nin, ufunc.nout, ufunc.identity)


def _python_ufunc(function: Any, nin: Any, nout: Any, identity: Any) -> Any:
    options = {} if identity is None else {"identity": identity}
    return np.frompyfunc(function, nin, nout, **options)


_REDUCERS: dict[type, Callable[[Any], Recipe | str]] = {
    **_dict_reducers("keys"),
    **_dict_reducers("values"),
    **_dict_reducers("items"),
    type(iter(OrderedDict())): _reduce_ordered_iterator,
    CACHE: _reduce_cache,
    np.ufunc: _reduce_ufunc,
    np.flatiter: lambda value: (_flat_iterator, (value.base, value.index)),
    MappingProxyType: lambda value: (_mapping_proxy, (_referent(value, object),)),
}
