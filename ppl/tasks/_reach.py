"""Looks ahead through the user's functions: which may produce, and which globals they use.

The answers about producing only save work. A function that is wrongly passed over is caught by
its first deep `produce`, and one that is wrongly picked is merely lowered.
"""

import ast
import functools
import inspect
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ppl.syntax import NoSourceError, dotted_name, own_nodes, read_definition
from ppl.tasks._lowering.scope import Callee
from ppl.tasks._origins import MISSING, Path, global_paths, is_users, resolve
from ppl.tasks._produce import produce

Namespace = dict[str, Any]
_NATIVE_CALLABLES = (type, BuiltinFunctionType, np.ufunc, type(np.sum))


def classify_global(namespace: Namespace, path: Path) -> Callee:
    """What calling the dotted global name `path` may do."""
    target = resolve(namespace, path)
    if target is produce:
        return Callee.PRODUCE
    if isinstance(target, _NATIVE_CALLABLES):
        # `iter` may start a generator that is worth adopting.
        return Callee.UNKNOWN if target is iter else Callee.HARMLESS
    if not isinstance(target, FunctionType) or inspect.isgeneratorfunction(target):
        return Callee.UNKNOWN
    if not is_users(target):
        # A library's decorator may stand in front of one of the user's functions.
        return Callee.UNKNOWN if any(map(is_users, _wrapped(target))) else Callee.HARMLESS
    return Callee.LIKELY_PRODUCER if _reaches_produce(target) else Callee.UNKNOWN


def may_produce(function: FunctionType) -> bool:
    """Whether a call to `function` is worth lowering before it has been seen to produce."""
    if not is_users(function):
        return any(map(may_produce, filter(is_users, _wrapped(function))))
    if _reaches_produce(function):
        return True
    code = function.__code__
    try:
        definition = read_definition(code, function.__globals__)
    except NoSourceError:
        return False
    callbacks = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    producers = producers_in(definition.file_tree)
    for node in ast.walk(definition.node):
        if isinstance(node, ast.Call):
            path = dotted_name(node.func)
            called_back = isinstance(node.func, ast.Subscript) or (
                path and path[0] in callbacks and not path[1:]
            )
            if called_back or _called_name(node) in producers:
                return True
    return False


@functools.lru_cache(maxsize=64)
def producers_in(tree: ast.Module) -> frozenset[str]:
    """The names of the functions and methods in a file that lead to `produce`, going by names."""
    calls = [
        (node.name, {_called_name(n) for n in own_nodes(*node.body) if isinstance(n, ast.Call)})
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    ]
    names = {"produce"}
    while found := {name for name, called in calls if name not in names and called & names}:
        names |= found
    return frozenset(names)


def data_globals(code: CodeType, namespace: Namespace) -> tuple[tuple[Namespace, Path], ...]:
    """The globals, other than code, that `code` and the user's functions it reaches refer to."""
    found = {}
    for inner, space in reached(code, namespace):
        for path in global_paths(inner):
            value = resolve(space, path)
            is_code = isinstance(value, (ModuleType, FunctionType, *_NATIVE_CALLABLES))
            if isinstance(value, FunctionType) and value.__closure__ and is_users(value):
                is_code = False  # Its cells are state.
            is_constant = path[1:] and (value is MISSING or isinstance(value, int | float | str))
            if not is_code and not is_constant and not _is_method(value):
                found[id(space), path] = (space, path)
    return tuple(found.values())


def _is_method(value: object) -> bool:
    """A `functools.cache` passes for one, but has entries that a copy must not take for its own."""
    return inspect.ismethoddescriptor(value) and not hasattr(value, "cache_info")


def _called_name(call: ast.Call) -> str | None:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)


def _wrapped(function: FunctionType) -> list[FunctionType]:
    inner = getattr(function, "__wrapped__", None)
    return (
        [inner, *_wrapped(inner)]
        if isinstance(inner, FunctionType) and inner is not function
        else []
    )


def _reaches_produce(function: FunctionType) -> bool:
    return any(
        resolve(namespace, path) is produce
        for start in (function, *_wrapped(function))
        for code, namespace in reached(start.__code__, start.__globals__)
        for path in global_paths(code)
    )


def reached(
    code: CodeType, namespace: Namespace, *, with_enclosing: bool = True
) -> Iterator[tuple[CodeType, Namespace]]:
    """`code`, and the user's functions and methods that it leads to through global names.

    Its class counts too, and so may the function around it, whose other closures it may call.
    """
    outermost, _, rest = code.co_qualname.partition(".")
    owners = [(outermost,)] if with_enclosing or not rest.startswith("<locals>") else []
    pending, seen = [(code, namespace)], {id(code)}
    for code, namespace in pending:
        yield code, namespace
        for path in (*global_paths(code), *owners):
            for function in _functions_in(resolve(namespace, path)):
                if id(function.__code__) not in seen and is_users(function):
                    seen.add(id(function.__code__))
                    pending.append((function.__code__, function.__globals__))


def _functions_in(value: object) -> list[FunctionType]:
    if isinstance(value, MethodType | staticmethod | classmethod):
        value = value.__func__
    if isinstance(value, FunctionType):
        return [value, *_wrapped(value)]
    kind = value if isinstance(value, type) else type(value)
    members = (
        getattr(m, "__func__", m) if isinstance(m, staticmethod | classmethod) else m
        for base in kind.__mro__[:-1]
        for m in vars(base).values()
    )
    return [member for member in members if isinstance(member, FunctionType)]
