"""Tells whether Python may make a call for compiled code: more or less often than tasks would."""

import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any

from ppl.compiler._heap.changes import CONTAINERS, Watch, are_alike, contents, reachable, refers_to
from ppl.compiler._heap.functions import is_users_function
from ppl.compiler._heap.objects import Beyond
from ppl.modeling import Frozen, Stream
from ppl.tasks import (
    MISSING,
    Scope,
    content_of,
    global_paths,
    global_random_state,
    reached,
    resolve,
    writes_in,
)

CHANGES, VARIES = "changes its argument", "gives different results for the same arguments"
KEEPS = "keeps an argument that is then changed"
DRAWS = "draws at random; draw with `yield sample(...)`"
HAS_EFFECT = "has a side effect; return or `record` the value"
_RANDOM_MODULES = ("random", "_random", "numpy.random", "secrets", "uuid")
_OUTSIDE_MODULES = (
    *("time", "os", "posix", "nt", "sys", "io", "_io", "logging", "warnings", "_warnings"),
    *("subprocess", "socket", "shutil", "threading", "_thread", "queue", "matplotlib", "tqdm"),
    *("ppl.tasks", "ppl.smc", "ppl.running", "ppl.results"),
)
_OUTSIDE_FUNCTIONS = (print, input, open, exec, eval, breakpoint, setattr, delattr, globals, locals)
_STATEFUL_FUNCTIONS = (vars, id, next, iter, itertools.cycle)
_RANDOM_NAMES = {"rvs", "sample", "shuffle", "random_state"}
_STATEFUL_NAMES = {"pop", "popleft", "popitem", "setdefault", "send", "read", "readline", "write"}
_STATEFUL_NAMES |= {"now", "today", "utcnow", "__next__", "out", "inplace"}
_STATEFUL_NAMES |= {"heappop", "heappushpop", "heapreplace"}


def effect_of_call(function: Any, keywords: Iterable[str]) -> str | None:
    """What shows, from names alone, that the call is not pure."""
    names = {getattr(function, "__name__", None), *keywords}
    if not is_users_function(function):
        if names & _STATEFUL_NAMES or any(function is own for own in _STATEFUL_FUNCTIONS):
            return HAS_EFFECT
        if names & _RANDOM_NAMES:
            return DRAWS
    return effect_of(function)


def effect_of(value: Any, seen: frozenset[int] = frozenset()) -> str | None:
    """The same for a function, or for an argument that one may call or use up."""
    if id(value) in seen or isinstance(value, Frozen):
        return "reads a Stream; loop over that" if isinstance(value, Stream) else None
    inner, seen = list[Any](), seen | {id(value)}
    if isinstance(value, functools.partial):
        inner = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, MethodType):
        inner = [value.__func__, value.__self__]
    elif is_users_function(value):
        inner = [content_of(cell) for cell in value.__closure__ or ()]
        if effect := _effect_in_code(value):
            return effect
    elif effect := _effect_of_library(value):
        return effect
    elif callable(value):
        parts = ("__wrapped__", "pyfunc", "py_func")
        inner = [getattr(value, name, None) for name in parts] + [type(value).__call__]
        inner = [part for part in inner if isinstance(part, FunctionType)]
    return next(filter(None, (effect_of(part, seen) for part in inner)), None)


def _effect_of_library(value: Any) -> str | None:
    owner = getattr(value, "__self__", None) if inspect.isbuiltin(value) else None
    is_code = isinstance(value, type) or inspect.isroutine(value)
    if issubclass(value if isinstance(value, type) else type(value), tuple):  # As a `struct_time`.
        return None
    homes = [getattr(value if is_code else type(value), "__module__", None), type(owner).__module__]
    if any(_is_within(home, _RANDOM_MODULES) for home in homes):
        return DRAWS
    is_outside = any(_is_within(home, _OUTSIDE_MODULES) for home in homes)
    is_outside |= any(value is own for own in _OUTSIDE_FUNCTIONS)
    return HAS_EFFECT if is_outside or isinstance(value, Iterator) else None


def _is_within(module: object, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _effect_in_code(function: FunctionType) -> str | None:
    for code, space in reached(function.__code__, function.__globals__, with_enclosing=False):
        for scope, name, how in writes_in(code):
            is_container = isinstance(resolve(space, (name,)), CONTAINERS)
            if (
                (scope is Scope.CLOSURE and how != "method")
                or (scope is Scope.GLOBAL and (how != "method" or is_container))
                or (scope is Scope.CLASS and how == "name")
            ):
                return HAS_EFFECT
        for path in global_paths(code):
            if effect := DRAWS if path[-1] == "rvs" else _effect_of_library(resolve(space, path)):
                return effect
    return None


def is_repeatable(make: Callable[..., Any], nested: str, *arguments: Any) -> bool:
    """Makes the call on copies, and then on the arguments. `nested` has a 1 for each closure."""
    generators, memo = global_random_state(), dict[int, Any]()
    copies = [_copied(own, memo) for own in arguments]
    watch = Watch([*copies, *reachable(*memo.values())])
    try:
        first = make(*copies)
        if watch.has_changed() or not are_alike(first, make(*arguments)):
            return False
    except Exception as error:  # Any other is met again when the call is folded.
        return not isinstance(error, Beyond)
    closures = [own for own, flag in zip(copies, nested, strict=True) if flag == "1"]
    return global_random_state() == generators and not (closures and refers_to(first, closures))


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """A method or a nested function gets copies of what it refers to."""
    if id(value) in memo:
        return memo[id(value)]
    if isinstance(value, BuiltinMethodType | MethodType) and contents(value.__self__) is not None:
        return getattr(_copied(value.__self__, memo), value.__name__)
    if not (is_users_function(value) and value.__closure__):
        return value if next(reachable(value), None) is None else copy.deepcopy(value, memo)
    cells = tuple(CellType() for _ in value.__closure__)
    twin = memo[id(value)] = FunctionType(
        value.__code__, value.__globals__, None, value.__defaults__, cells
    )
    twin.__kwdefaults__, twin.__dict__ = value.__kwdefaults__, value.__dict__
    for cell, content in zip(cells, map(content_of, value.__closure__), strict=True):
        if content is not MISSING:
            cell.cell_contents = _copied(content, memo)
    return twin
