"""Every error and warning that `ppl` defines."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator

__all__ = [
    "CompileError",
    "DegeneracyError",
    "DiagnosticWarning",
    "ModelError",
    "PPLError",
    "PerformanceWarning",
    "SaveFileError",
    "TaskError",
]

_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


class PPLError(Exception):
    """The base of all errors raised by `ppl`, other than those for a wrong argument."""


class TaskError(PPLError):
    """A task cannot be run, copied or pickled as asked."""


class ModelError(PPLError):
    """A model is wrong: a NaN weight, a bad parameter, a repeated name or a forgotten `yield`."""


class DegeneracyError(PPLError):
    """Every particle has weight zero."""


class CompileError(PPLError):
    """A model cannot run on the compiled engine."""


class SaveFileError(PPLError):
    """A run cannot be saved, or a file cannot be loaded."""


class PerformanceWarning(UserWarning):
    """The result is right, but it costs far more than it needs to."""


class DiagnosticWarning(UserWarning):
    """The result may not mean what it seems to."""


class _Held(threading.local):
    warnings: list[tuple[str, type[Warning]]] | None = None


_held = _Held()


@contextlib.contextmanager
def _holding_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """This thread's warnings go into the list instead."""
    outer, _held.warnings = _held.warnings, []
    try:
        yield _held.warnings
    finally:
        _held.warnings = outer


def _warn(message: str, category: type[Warning]) -> None:
    """Warn at the nearest line of the user's code, however deep inside `ppl` the cause was met."""
    if _held.warnings is not None:
        _held.warnings.append((message, category))
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
