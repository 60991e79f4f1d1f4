"""The progress bar of long jobs."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator

_SECONDS_BEFORE_PROGRESS = 2.0


@contextlib.contextmanager
def progress_bar(
    progress: bool | None, title: str, total: int | None = None
) -> Iterator[Callable[[int], object]]:
    """Gives a function that counts steps. With None, a long job shows them if someone watches."""
    if progress not in (None, True, False):
        raise TypeError(f"progress must be True, False or None, got {progress!r}")
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if progress is None else progress):
        yield lambda steps: None
        return
    with warnings.catch_warnings(action="ignore"):  # It warns in a notebook that has no widgets.
        from tqdm.auto import tqdm
    delay = 0.0 if progress else _SECONDS_BEFORE_PROGRESS
    with tqdm(desc=title, total=total, unit=" steps", delay=delay, leave=bool(progress)) as bar:
        yield bar.update
