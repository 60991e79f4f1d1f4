"""Finds the places where code writes to what is outside it. It goes by names, and runs nothing."""

import dis
import enum
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from ppl.syntax import nested_codes

_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "__setstate__")
_WRITERS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "move_to_end"),
    *("pop", "popitem", "popleft", "remove", "setdefault", "update"),
}
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_ATTR")


class Scope(enum.IntEnum):
    GLOBAL = enum.auto()
    CLOSURE = enum.auto()
    # The default of a parameter.
    DEFAULT = enum.auto()
    # An attribute of an instance; one of a class, a module or a function.
    INSTANCE = enum.auto()
    CLASS = enum.auto()
    # An item of a container; any other part of an object. No write names these.
    ITEM = enum.auto()
    PART = enum.auto()


class Write(NamedTuple):
    scope: Scope
    name: str
    # "name" for `x = ...`, "item" for `x[k] = ...`, and "method" for `x.append(...)`.
    how: str


class _Chain(NamedTuple):
    """An expression such as `a.b[k].c`. The scope of its first name is None if that is local."""

    scope: Scope | None
    names: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def writes_in(code: CodeType) -> dict[Write, int]:
    """The first line of each, in `code` and the functions inside it."""
    found: dict[Write, int] = {}
    for inner in nested_codes(code):
        for write, line in _writes(inner, code):
            found.setdefault(write, line)
    return found


def only_appends(code: CodeType, name: str) -> bool:
    """Whether it makes no other use of the closure variable."""
    pairs = (itertools.pairwise(dis.get_instructions(inner)) for inner in nested_codes(code))
    return all(
        following.argval == "append"
        for step, following in itertools.chain.from_iterable(pairs)
        if step.opname == "LOAD_DEREF" and step.argval == name
    )


def _writes(code: CodeType, outermost: CodeType) -> Iterator[tuple[Write, int]]:
    # The instructions of a chain all have the start of its first name.
    chains: dict[Any, _Chain] = {}
    aliases: dict[str, _Chain] = {}
    loaded, unknown = None, _Chain(None, ("",))
    for step in dis.get_instructions(code):
        assert step.positions is not None
        start = line, _ = step.positions.lineno or 0, step.positions.col_offset
        operation, name = step.opname.removesuffix("_BORROW"), step.argval
        chain = chains.get(start, unknown)
        writes: list[Write] = []
        if operation in ("LOAD_ATTR", "LOAD_METHOD"):
            writes = _into(chain, "method", code) if name in _WRITERS else []
            chains[start] = chain._replace(names=(*chain.names, name))
        elif operation in _LOADS:
            chains[start] = aliases.get(name) or _Chain(_scope(step, outermost), (name,))
        elif operation == "CALL":
            chains[start] = _Chain(None, ("cls",)) if chain.names == ("type",) else unknown
        elif operation in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"):
            writes = _into(chain, "item", code)
        elif operation in ("STORE_ATTR", "DELETE_ATTR"):
            is_outer = chain.scope in (Scope.GLOBAL, Scope.CLOSURE)
            is_class = is_outer or chain.names[0] == "cls" or "__class__" in chain.names
            writes = _of_attribute(name, "name", is_class, code)
        elif operation in ("STORE_GLOBAL", "STORE_DEREF", "STORE_FAST"):
            if (scope := _scope(step, outermost)) in (Scope.GLOBAL, Scope.CLOSURE):
                writes = [Write(scope, name, "name")]
            else:
                aliases[name] = loaded or unknown
        loaded = chains[start] if operation in _LOADS else None
        yield from ((write, line) for write in writes)


def _scope(step: dis.Instruction, outermost: CodeType) -> Scope | None:
    if step.opname.endswith("GLOBAL"):
        return Scope.GLOBAL
    if step.opname.endswith("DEREF") and step.argval in outermost.co_freevars:
        return Scope.CLOSURE
    parameters = outermost.co_varnames[: outermost.co_argcount + outermost.co_kwonlyargcount]
    return Scope.DEFAULT if step.argval in parameters else None


def _into(chain: _Chain, how: str, code: CodeType) -> list[Write]:
    if chain.names[1:]:
        return _of_attribute(chain.names[-1], how, True, code)
    return [Write(chain.scope, chain.names[0], how)] if chain.scope else []


def _of_attribute(name: str, how: str, may_be_class: bool, code: CodeType) -> list[Write]:
    """A constructor sets up an instance that is new."""
    scopes = [Scope.INSTANCE] * (code.co_name not in _CONSTRUCTORS) + [Scope.CLASS] * may_be_class
    return [Write(scope, name, how) for scope in scopes]
