"""Copies of what a call into Python reads from outside a model.

Calls are made again when a result is read, and by then a global may have another value.
"""

import ast
import copy
import functools
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ppl.modeling import Frozen
from ppl.tasks import MISSING, content_of, global_paths, is_users, memory_owner


class Snapshots:
    """Each object is copied once, so what is shared stays so."""

    def __init__(self) -> None:
        self._memo: dict[int, Any] = {}
        self._functions: dict[FunctionType, FunctionType] = {}

    def of_data(self, value: Any) -> Any:
        is_ours = type(value).__module__.startswith("ppl.")
        is_settled = isinstance(value, np.ndarray) and not memory_owner(value).flags.writeable
        if is_ours or is_settled or isinstance(value, Frozen | ModuleType | ast.AST):
            return value
        if callable(value) and hasattr(value, "__name__") and not hasattr(value, "__self__"):
            return value
        try:
            return copy.deepcopy(value, self._memo)
        except Exception:  # A lock or a connection, say. `Host.require_unchanged` still looks.
            return value

    def of(self, value: Any) -> Any:
        """One of the user's functions gets globals and a closure of its own."""
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            return MethodType(self.of(value.__func__), self.of_data(value.__self__))
        if type(value) is functools.partial:
            named = {name: self.of(part) for name, part in value.keywords.items()}
            return functools.partial(self.of(value.func), *map(self.of, value.args), **named)
        if not isinstance(value, FunctionType) or not is_users(value):
            return self.of_data(value)
        return self._functions.get(value) or self._function(value)

    def _function(self, old: FunctionType) -> FunctionType:
        space, cells = dict(old.__globals__), tuple(CellType() for _ in old.__closure__ or ())
        self._functions[old] = new = FunctionType(old.__code__, space, old.__name__, None, cells)
        for name in {path[0] for path in global_paths(old.__code__)} & space.keys():
            space[name] = self.of(space[name])
        for cell, content in zip(cells, map(content_of, old.__closure__ or ()), strict=True):
            if content is not MISSING:
                cell.cell_contents = self.of(content)
        new.__defaults__, new.__kwdefaults__ = self.of_data((old.__defaults__, old.__kwdefaults__))
        vars(new).update(vars(old))
        return new
