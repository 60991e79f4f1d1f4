"""Machine code on disk. Any trouble with the folder just means compiling again."""

import contextlib
import hashlib
import os
import sys
import tempfile
from pathlib import Path

# A file takes about 20 kB. Beyond this many, those that were used longest ago are removed.
MOST_FILES = 2000
_SUFFIX = ".ppl-kernel"


def read(key: str) -> bytes | None:
    with contextlib.suppress(OSError, RuntimeError):
        path = _folder() / f"{key}{_SUFFIX}"
        if not (path.is_file() and _is_private(path) and _is_private(path.parent)):
            return None
        content = path.read_bytes()
        if content[:32] == _checksum(key, content[32:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return content[32:]
    return None


def write(key: str, code: bytes) -> None:
    """By renaming a whole file, so that other processes never see a part of one."""
    with contextlib.suppress(OSError, RuntimeError):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(folder):
            return
        handle, temporary = tempfile.mkstemp(_SUFFIX, "unfinished-", folder)
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.replace(temporary, folder / f"{key}{_SUFFIX}")
        finally:
            Path(temporary).unlink(missing_ok=True)
        files = list(folder.glob(f"*{_SUFFIX}"))
        if len(files) > MOST_FILES:
            for stale in sorted(files, key=os.path.getmtime)[: len(files) // 4]:
                stale.unlink()


def _folder() -> Path:
    if chosen := os.environ.get("PPL_CACHE_DIR"):
        return Path(chosen).expanduser()
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
    return (Path(base) if base else Path.home() / usual) / "taped-ppl"


def _is_private(path: Path) -> bool:
    """The files are run as code, so nobody else may be able to put one there."""
    status = path.stat()
    return not hasattr(os, "geteuid") or (
        status.st_uid == os.geteuid() and not status.st_mode & 0o002
    )


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
