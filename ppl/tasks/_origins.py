"""Tells the user's code from libraries, and looks names up without running anything."""

import dis
import functools
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from ppl.errors import _PACKAGE_FOLDER
from ppl.syntax import imported, nested_codes

Path = tuple[str, ...]
MISSING: Any = object()

_INSTALLED_FOLDERS = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    *(folder + os.sep for folder in (*site.getsitepackages(), site.getusersitepackages())),
    "<frozen ",
)


def is_ours(filename: str) -> bool:
    return filename.startswith(_PACKAGE_FOLDER)


def is_standard(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in sys.stdlib_module_names


def is_users(thing: FunctionType | FrameType | type) -> bool:
    """Whether the user wrote it. A class has no file of its own, and goes by its module."""
    if isinstance(thing, FunctionType):
        return not _is_library(thing.__code__.co_filename, thing.__globals__)
    if isinstance(thing, FrameType):
        return not _is_library(thing.f_code.co_filename, thing.f_globals)
    return is_users_module(thing.__module__)


def is_users_module(name: str) -> bool:
    module = sys.modules.get(name)
    if module is None or name == "__main__":
        return True
    filename = getattr(module, "__file__", None)
    return bool(filename and not _is_library(filename, vars(module)))


def _is_library(filename: str, namespace: Mapping[str, Any]) -> bool:
    """Whether code belongs to `ppl`, or to an installed module that makes no use of `ppl`."""
    if is_ours(filename):
        return True
    verbs = [imported(namespace.get(name)) for name in ("produce", "sample", "observe")]
    uses_ppl = "ppl" in namespace or any(
        type(v) is FunctionType and is_ours(v.__code__.co_filename) for v in verbs
    )
    standard = is_standard(namespace.get("__name__"))
    return filename.startswith(_INSTALLED_FOLDERS) and (standard or not uses_ppl)


def attribute(owner: object, name: str) -> Any:
    """`owner.name` as it is stored, or `MISSING`. No property or `__getattr__` runs."""
    if isinstance(owner, ModuleType):
        return vars(owner).get(name, MISSING)
    holders: Iterable[Any] = (
        owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__)
    )
    for holder in holders:
        try:
            found = object.__getattribute__(holder, "__dict__").get(name, MISSING)
        except AttributeError:
            continue
        if found is not MISSING:
            return imported(found)
    return MISSING


def content_of(cell: CellType) -> Any:
    """What a closure cell holds, or `MISSING`."""
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def resolve(namespace: Mapping[str, Any], path: Path) -> Any:
    """The object that a dotted global name stands for now, or `MISSING`."""
    found = imported(namespace.get(path[0], MISSING))
    if found is MISSING:
        found = vars(sys.modules["builtins"]).get(path[0], MISSING)
    for name in path[1:]:
        found = attribute(found, name)
    return found


def is_named_function(value: Any) -> bool:
    """False for a closure, a lambda, and the function behind a decorator."""
    return type(value) is FunctionType and is_named(value)


def is_named(value: Any) -> bool:
    """Whether its module has it under its qualified name."""
    module = sys.modules.get(getattr(value, "__module__", ""))
    path = tuple(getattr(value, "__qualname__", "").split("."))
    found: Any = resolve(vars(module), path) if module else None
    return found is value or (
        type(found) in (staticmethod, classmethod) and found.__func__ is value
    )


@functools.lru_cache(maxsize=4096)
def global_paths(code: CodeType) -> frozenset[Path]:
    """The dotted global names in `code`, with prefixes: `a.b` gives `("a",)` and `("a", "b")`."""
    paths: set[Path] = set()
    for inner in nested_codes(code):
        path: Path = ()
        for instruction in dis.get_instructions(inner):
            if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME"):
                path = (instruction.argval,)
            elif path and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                path = (*path, instruction.argval)
            elif instruction.opname != "EXTENDED_ARG":
                path = ()
            paths.add(path)
    return frozenset(paths - {()})
