"""Tells which classes act as the built-in ones that the compiler models."""

import inspect
from collections.abc import Iterable
from typing import Any

from ppl.tasks import MISSING, attribute

# What decides which items a container has.
_ITEMS = {"__getitem__", "__iter__", "__len__", "__reversed__", "__missing__", "__getattribute__"}
_ITEMS |= {"__array__", "__array_ufunc__", "__array_function__"}


def redefines(kind: type, base: type, names: Iterable[str]) -> bool:
    return any(attribute(kind, name) is not attribute(base, name) for name in names)


def acts_as(kind: type, *bases: type) -> bool:
    """Whether it is one of the containers `bases`, or a subclass that has the same items."""
    base = next((base for base in bases if issubclass(kind, base)), None)
    if base is None or kind is base:
        return base is not None
    fields = getattr(kind, "_fields", ()) if base is tuple else ()
    is_hidden = any(type(attribute(kind, name)).__name__ != "_tuplegetter" for name in fields)
    return not is_hidden and not redefines(kind, base, _ITEMS)


def is_written_in_python(kind: type, *names: str) -> bool:
    """Whether one of these special methods of the class is."""
    return any(inspect.isfunction(attribute(kind, name)) for name in names)


def intercepts(kind: type, name: str) -> bool:
    """Whether code of the class runs when this attribute of an instance is set."""
    member = attribute(kind, name)
    is_slot = inspect.ismemberdescriptor(member)
    return attribute(type(member), "__set__") is not MISSING and not is_slot


def is_plain(kind: type) -> bool:
    """Whether making an instance does nothing but run `__init__`, which then sets attributes."""
    setter = attribute(kind, "__setattr__")
    return (
        type(kind).__call__ is type.__call__
        and not redefines(kind, object, ["__new__", "__getattribute__", "__del__"])
        and (setter is object.__setattr__ or is_generated(setter))
    )


def is_named_tuple(kind: Any) -> bool:
    """And one whose constructor does no more than store its arguments."""
    return (
        issubclass(kind, tuple)
        and "_tuple_new" in getattr(kind.__new__, "__globals__", ())
        and type(kind).__call__ is type.__call__
        and kind.__init__ is object.__init__
        and acts_as(kind, tuple)
    )


def is_generated(method: Any) -> bool:
    """By `dataclasses`, which writes its methods inside a function of this name."""
    return inspect.isfunction(method) and method.__code__.co_qualname.startswith("__create_fn__.")


def outline(kind: type) -> tuple[Any, ...]:
    """It changes when a class gains or loses a method, as it may in a notebook."""
    return tuple(
        (name, type(member), getattr(member, "__code__", None) if name[:2] == "__" else None)
        for base in kind.__mro__
        if base.__module__ != "builtins"
        for name, member in vars(base).items()
        if hasattr(type(member), "__get__")
    )
