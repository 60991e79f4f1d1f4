"""Saves a run now and then, to a file that is its own."""

import math
import numbers
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ppl.errors import DiagnosticWarning, SaveFileError, _warn
from ppl.storage import archive

# From this interval on, the wait is at least so many times as long as the last save took.
_STRETCHED_FROM, _WORK_PER_SAVE = 60, 50


class Autosaver:
    def __init__(self, path: Any, seconds: Any, run: str, save: Callable[[Path], None]) -> None:
        """With no `path`, it does nothing."""
        if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real):
            raise TypeError(f"autosave_seconds must be a number, got {seconds!r}")
        if not float(seconds) >= 0:
            raise ValueError(f"autosave_seconds must be 0 or more, got {seconds}")
        self._path = None if path is None else archive.as_path(path)
        self.seconds = math.inf if path is None else float(seconds)
        self._run, self._save, self._has_saved = run, save, False
        # The first step is saved, so that a run which cannot be is not found out hours later.
        self._due = math.inf if path is None else 0.0
        if self._path:
            self._require_own(self._path)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self) -> None:
        """Once it has worked, a failure to write is no reason to end the run."""
        if self._path is None:
            return
        began = time.monotonic()
        try:
            self._require_own(self._path)
            self._save(self._path)
        except OSError as error:
            if not self._has_saved:
                raise
            _warn(f"autosave failed, and the last file is kept: {error}", DiagnosticWarning)
        now = time.monotonic()
        least = _WORK_PER_SAVE * (now - began) if self.seconds >= _STRETCHED_FROM else 0
        self._has_saved, self._due = True, now + max(self.seconds, least)

    def _require_own(self, path: Path) -> None:
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            return
        try:
            is_own = archive.run_of(path) == self._run
        except SaveFileError as error:
            raise SaveFileError(
                f"autosave will not overwrite {path}: {error}. Delete it, or give another path"
            ) from None
        if not is_own:
            raise SaveFileError(
                f"{path} holds another run, which autosave will not overwrite. To resume that one, "
                f"use ppl.load({str(path)!r}, model).run(autosave={str(path)!r}). To start anew, "
                "delete it or give another path"
            )
