"""A digest of all that a module's machine code may contain, as a key for caches on disk."""

import functools
import hashlib
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

# Read at import. After an upgrade, a process that is still running must not file its old code
# under the new sources.
_FILES = {
    str(path): hashlib.sha256(path.read_bytes()).digest()
    for path in Path(__file__).parents[1].rglob("*.py")
}


@functools.cache
def source_digest(*module_names: str) -> str:
    """Of these modules, those whose code they refer to and so on, and the numbers that they import.

    Classes are left out, as compiled code can use none but named tuples.
    """
    reached = list(module_names)
    digest = hashlib.sha256(f"{numba.__version__} {llvmlite.__version__} {sys.version}".encode())
    for name in reached:
        namespace = vars(sys.modules[name])
        digest.update(_FILES.get(namespace.get("__file__", ""), b""))
        for value in (part for key in sorted(namespace) for part in _parts(namespace[key])):
            if isinstance(value, int | float | np.generic | np.ndarray):
                digest.update(pickle.dumps(value))
            elif (home := _home(value)).startswith("ppl.") and home not in reached:
                reached.append(home)
    return digest.hexdigest()


def _parts(value: Any) -> Iterator[Any]:
    yield value
    for item in value if isinstance(value, tuple) else ():
        yield from _parts(item)


def _home(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    is_unusable = isinstance(value, type) and not issubclass(value, tuple)
    return "" if is_unusable else str(getattr(value, "__module__", ""))
