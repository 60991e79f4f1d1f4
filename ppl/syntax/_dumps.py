"""Logs and dumps the stages of a translation, as `PPL_DEBUG` and `PPL_DUMP_DIR` ask."""

import itertools
import logging
import os
import re
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

_logger = logging.getLogger("ppl")
_numbers = itertools.count(1)


class StageLog:
    """One translation of one function. A stage's text is made only if it is to be written."""

    def __init__(self, subject: str) -> None:
        self._subject = re.sub(r"[^\w-]", "_", subject)
        self._stages: list[tuple[str, Callable[[], str]]] = []
        self._is_logging = os.environ.get("PPL_DEBUG", "0") not in ("", "0")
        self._folder = os.environ.get("PPL_DUMP_DIR")
        if self._is_logging:
            _logger.setLevel(logging.DEBUG)
            if not _logger.hasHandlers():
                _logger.addHandler(logging.StreamHandler())
        self._start = time.perf_counter()

    @property
    def is_dumping(self) -> bool:
        return bool(self._folder)

    def done(self, filename: str, text: Callable[[], str]) -> None:
        """End the stage that `filename` is named after."""
        if self._is_logging:
            spent = 1000 * (time.perf_counter() - self._start)
            _logger.debug("%s: %s in %.1f ms", self._subject, filename.partition(".")[0], spent)
        self._stages.append((filename, text))
        if self._folder:
            try:
                _write_numbered(Path(self._folder), f"{self._subject}-{filename}", text())
            except OSError as error:
                _logger.warning("cannot write to PPL_DUMP_DIR: %s", error)
        self._start = time.perf_counter()

    def report(self, error: BaseException) -> str:
        """Write all stages and the traceback to a temporary file; gives the message to show."""
        parts = ["".join(traceback.format_exception(error))]
        for filename, text in self._stages:
            try:
                parts.append(f"--- {filename}\n{text()}")
            except Exception as further:  # The failed stage may have left its input half changed.
                parts.append(f"--- {filename}\ncannot be shown: {further!r}")
        message = f"ppl failed on it, which is a bug in ppl ({type(error).__name__})"
        try:
            path = Path(tempfile.mkdtemp(prefix="ppl-")) / f"{self._subject}-failure.txt"
            path.write_text("\n".join(parts), "utf-8")
        except OSError:
            return f"{message}: {error}"
        return f"{message}; please attach {path} to a report"


def _write_numbered(folder: Path, name: str, text: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    while (path := folder / f"{next(_numbers):03}-{name}").exists():
        pass
    path.write_text(text, "utf-8")
