"""Refuses to suspend beneath third-party native code.

Switching greenlets moves the C stack away. CPython is built to survive that; a solver that keeps
pointers into its stack, or state in a global, is not: it crashes or gives a wrong answer.
"""

import dis
import functools
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType
from typing import Any

from ppl.errors import TaskError
from ppl.tasks._lowering.scope import CALLEE
from ppl.tasks._origins import MISSING, Path, attribute, is_ours, is_standard, is_users, resolve

_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "__call__")


def refuse_native_caller(caller: FrameType, callee: FrameType) -> None:
    """Raise `TaskError` if `caller` reached `callee` by calling third-party native code."""
    code = caller.f_code
    path = None if is_ours(code.co_filename) else _called_path(code, caller.f_lasti)
    # The calls that begin and end a `with` block have the position of its expression.
    if path is None or callee.f_code.co_name in ("__enter__", "__exit__"):
        return
    target = _look_up(caller, path) if path else MISSING
    if target is MISSING:
        # Unknown: trust the user's own code and the standard library, and nothing else.
        if is_standard(caller.f_globals.get("__name__")) or is_users(caller):
            return
    elif _is_safe(target, callee):
        return
    name = getattr(target, "__name__", ".".join(path) or "a function")
    raise TaskError(
        f"cannot produce beneath native code: {name}, called by {code.co_qualname} at "
        f"{code.co_filename} line {caller.f_lineno}, cannot be suspended safely. "
        "Collect the values in a list, and produce them after it returns"
    )


@functools.lru_cache(maxsize=4096)
def _called_path(code: CodeType, offset: int) -> Path | None:
    """The dotted name called at `offset`: `()` if it has none, and None if that is no call."""
    instructions = [i for i in dis.get_instructions(code) if i.offset <= offset]
    call = instructions[-1]
    if "CALL" not in call.opname or "INTRINSIC" in call.opname:
        return None
    span: Any = call.positions
    # The callee starts where the call does, and so does each attribute or item taken from it.
    parts = [i for i in instructions[:-1] if i.positions and i.positions[::2] == span[::2]]
    if any(CALLEE in str(part.argval) and part.positions == span for part in parts):
        return (CALLEE,)
    path: Path = ()
    for part in parts:
        if part.positions == span or part.opname in ("PUSH_NULL", "EXTENDED_ARG", "NOP"):
            continue
        name = part.argval[0] if isinstance(part.argval, tuple) else part.argval
        if not part.opname.startswith(("LOAD_ATTR", "LOAD_METHOD") if path else _VARIABLE_LOADS):
            return ()
        path = (*path, name)
    return path


def _look_up(frame: FrameType, path: Path) -> Any:
    found = frame.f_locals.get(path[0], MISSING)
    if found is MISSING:
        found = resolve(frame.f_globals, path[:1])
    for name in path[1:]:
        owner, found = found, attribute(found, name)
        if isinstance(found, MemberDescriptorType):
            found = getattr(owner, name, MISSING)
    return MISSING if isinstance(found, property) else found


def _is_safe(target: Any, callee: FrameType) -> bool:
    while isinstance(target, functools.partial | MethodType | staticmethod | classmethod):
        target = target.func if isinstance(target, functools.partial) else target.__func__
    if isinstance(target, FunctionType):
        return True
    if isinstance(target, type):
        return is_standard(target.__module__) or callee.f_code.co_name in _CONSTRUCTORS
    if getattr(attribute(type(target), "__call__"), "__code__", None) is not None:
        return True
    module = _defining_module(target)
    return is_standard(module) and "ctypes" not in str(module)


def _defining_module(target: Any) -> object:
    if type(target).__module__ != "builtins":
        return type(target).__module__
    if owner := getattr(target, "__objclass__", None):
        return owner.__module__
    bound_to = getattr(target, "__self__", None)
    if getattr(target, "__module__", None) or bound_to is None:
        return getattr(target, "__module__", None)
    owners = bound_to.__mro__ if isinstance(bound_to, type) else type(bound_to).__mro__
    return next((c.__module__ for c in owners if target.__name__ in vars(c)), None)
