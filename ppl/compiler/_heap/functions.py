"""Real functions for Python to call, from a model's nested functions and methods."""

import ast
import copy
import functools
import operator
import pickle
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from ppl.tasks import deep_copy, is_users

Definition = ast.FunctionDef | ast.Lambda
_makers = weakref.WeakKeyDictionary[Definition, CodeType]()


class Method:
    """Calls the method of this name of its first argument."""

    def __init__(self, name: str) -> None:
        self.__name__ = self.__qualname__ = name

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, self.__name__)(*args, **kwargs)


class Indexing(Method):
    """Subscripts the attribute of this name, as `table.loc[key]` does."""

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, self.__name__)[args[0]]


method_named, indexing_by = functools.cache(Method), functools.cache(Indexing)


def is_users_function(value: Any) -> TypeGuard[FunctionType]:
    return isinstance(value, FunctionType) and is_users(value)


def call_with_names(function: Any, names: Sequence[str], arguments: Sequence[Any]) -> Any:
    """The last of the arguments are passed by these names."""
    split = len(arguments) - len(names)
    return function(*arguments[:split], **dict(zip(names, arguments[split:], strict=True)))


def make_function(
    node: Definition,
    around: FunctionType,
    captured: dict[str, Any],
    defaults: dict[Any, Any],
    namespace_for: Callable[[CodeType, Any], Any] = lambda code, namespace: namespace,
) -> Any:
    """It has the globals of the function `around` it, and these values for its other names.

    Among the `defaults`, a key that is a tuple holds the name of an attribute.
    """
    if (maker := _makers.get(node)) is None:
        maker = _makers[node] = _maker(node, list(captured), around.__code__.co_filename)
    function = FunctionType(maker, namespace_for(maker, around.__globals__))(**captured)
    for key, value in defaults.items():
        if type(key) is int:
            function.__defaults__ = (*(function.__defaults__ or ()), value)
        elif type(key) is str:
            function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), key: value}
        else:
            setattr(function, key[0], value)
    return function


def _maker(node: Definition, names: list[str], filename: str) -> CodeType:
    """Defaults and annotations are left out, as they were worked out where it was defined."""
    bare = copy.copy(node)
    bare.args = arguments = copy.deepcopy(node.args)
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for parameter in ast.walk(arguments):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    module = ast.parse(f"def maker({', '.join(names)}): pass")
    maker: Any = module.body[0]
    if isinstance(bare, ast.FunctionDef):
        bare.returns = None
        maker.body = [bare, ast.Return(ast.Name(bare.name, ast.Load()))]
    else:
        maker.body = [ast.Return(bare)]
    code = compile(ast.fix_missing_locations(module), filename, "exec")
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))


def spread_call(function: Any, args: list[Any], /, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


spread_call.__qualname__ = "f(*items)"


def pickled(value: Any) -> NDArray[np.int64]:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return np.frombuffer(data + bytes(-len(data) % 8), np.int64)


def unpickled(kind: type, data: NDArray[np.int64]) -> Any:
    """Of what `pickled` gave in this process. Each `kind` is a call of its own."""
    return pickle.loads(data.tobytes())


def changed(table: Any, how: Any, /, *operands: Any, **named: Any) -> Any:
    """A copy, after `how(table, *operands)`, or after a write through the indexer `how`."""
    twin = deep_copy(table)
    if type(how) is str:
        operator.setitem(getattr(twin, how), *operands)
    else:
        how(twin, *operands, **named)
    return twin
