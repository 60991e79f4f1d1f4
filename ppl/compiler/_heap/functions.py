"""Real functions for Python to call, from a model's nested functions and methods."""

import ast
import copy
import functools
import weakref
from types import CodeType, FunctionType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda
_makers = weakref.WeakKeyDictionary[Definition, CodeType]()


class Method:
    """Calls the method of this name of its first argument."""

    def __init__(self, name: str) -> None:
        self.__name__ = self.__qualname__ = name

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, self.__name__)(*args, **kwargs)


method_named = functools.cache(Method)


def make_function(
    node: Definition, around: FunctionType, captured: dict[str, Any], defaults: dict[Any, Any]
) -> Any:
    """It has the globals of the function `around` it, and these values for its other names."""
    if node not in _makers:
        _makers[node] = _maker(node, list(captured), around.__code__.co_filename)
    function = FunctionType(_makers[node], around.__globals__)(**captured)
    function.__defaults__ = tuple(value for key, value in defaults.items() if type(key) is int)
    function.__kwdefaults__ = {key: value for key, value in defaults.items() if type(key) is str}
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
