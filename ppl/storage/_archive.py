"""A document of JSON and plain arrays, as one ZIP file that is replaced whole or not at all."""

import contextlib
import glob
import json
import math
import os
import secrets
import shutil
import struct
import tokenize
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ppl.errors import SaveFileError

FORMAT, VERSION = "ppl", 1
# Booleans, numbers, text and times: nothing that needs code to be read.
PLAIN_KINDS = "biufcUSMm"
MOST_MANIFEST_BYTES = 2**29
_MANIFEST, _HEADER = "manifest.json", "header.json"
_CHUNK = 2**24
_FOREIGN = "it is not a save file of ppl, or is damaged at its start"
# What `zipfile`, `json` and NumPy raise on bytes that are not what they should be.
_DAMAGE = (
    zipfile.BadZipFile,
    ArithmeticError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    struct.error,
    tokenize.TokenError,
    Warning,
)


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected the path of a file, got {path!r}")
    return Path(os.path.realpath(os.path.expanduser(path)))


def damaged(detail: object) -> SaveFileError:
    return SaveFileError(f"the file is damaged: {detail}")


def write(path: Path, run: str, document: dict[str, Any]) -> None:
    """`run` tells whose file it is."""
    arrays: list[NDArray[Any]] = []
    manifest = json.dumps(_with_references(document, arrays), allow_nan=False).encode()
    if len(manifest) > MOST_MANIFEST_BYTES:
        raise SaveFileError(
            f"the values differ so much in form that their description is over the limit of "
            f"{MOST_MANIFEST_BYTES:,} bytes; keep them in arrays of one shape"
        )
    header = json.dumps({"format": FORMAT, "version": VERSION, "run": run})
    with _replacing(path, run) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_HEADER, header)
        archive.writestr(_MANIFEST, manifest)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)


def read(path: Path) -> tuple[str, Any]:
    """The run and the document."""
    with _opened(path) as (archive, run):
        unread = set(archive.namelist())

        def resolve(entry: dict[str, Any]) -> Any:
            if "$array" in entry:
                unread.remove(entry["$array"])  # Once each, so that memory follows the file's size.
                return _read_array(archive, entry["$array"])
            return float(entry["$float"]) if "$float" in entry else entry

        if archive.getinfo(_MANIFEST).file_size > MOST_MANIFEST_BYTES:
            raise damaged("it declares an absurd size for its manifest")
        return run, json.loads(archive.read(_MANIFEST), object_hook=resolve)


def run_of(path: Path) -> str:
    with _opened(path) as (_, run):
        return run


@contextlib.contextmanager
def _replacing(path: Path, run: str) -> Iterator[IO[bytes]]:
    if path.exists() and not path.is_file():
        raise SaveFileError(f"{path} is not a regular file; give a name such as 'run.ppl'")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to save in")
    # A name may have 255 bytes, and a character takes up to four.
    stem = f".{path.name[:50]}.{run[:8]}."
    draft = path.with_name(f"{stem}{secrets.token_hex(4)}.part")
    try:
        # A kill leaves its draft behind, and that may be what fills the disk.
        for stale in path.parent.glob(f"{glob.escape(stem)}*.part"):
            stale.unlink(missing_ok=True)
        with open(draft, "xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    with contextlib.suppress(OSError):  # Not every system can sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _with_references(value: Any, arrays: list[NDArray[Any]]) -> Any:
    if isinstance(value, dict):
        return {key: _with_references(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_references(item, arrays) for item in value]
    if isinstance(value, np.ndarray):
        arrays.append(np.asarray(value, value.dtype.newbyteorder("<"), order="C"))
        return {"$array": f"{len(arrays) - 1}.npy"}
    value = value.item() if isinstance(value, np.generic) else value
    is_special = isinstance(value, float) and not math.isfinite(value)
    return {"$float": repr(value)} if is_special else value


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, str]]:
    if path.exists() and not path.is_file():
        raise SaveFileError("it is not a regular file")
    with open(path, "rb") as file:
        size, start = path.stat().st_size, file.read(30 + len(_HEADER))
        if len(start) < 30 + len(_HEADER) and start[:4] == b"PK\3\4"[: len(start)]:
            raise SaveFileError("the file is truncated" if start else "the file is empty")
        if not zipfile.is_zipfile(file):
            is_ours = start.endswith(_HEADER.encode())
            raise SaveFileError(
                "the file is truncated, or damaged at its end" if is_ours else _FOREIGN
            )
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive, _checked_run(archive, size)
        except _DAMAGE as error:
            raise damaged(f"{type(error).__name__}: {error}") from None


def _checked_run(archive: zipfile.ZipFile, size: int) -> str:
    if _HEADER not in archive.namelist() or archive.getinfo(_HEADER).file_size > 2**16:
        raise SaveFileError(_FOREIGN)
    with archive.open(_HEADER) as member:
        header = json.loads(member.read(2**16))
    if header["format"] != FORMAT:
        raise SaveFileError(_FOREIGN)
    version, run = header["version"], header.get("run")
    if type(version) is int and version > VERSION:
        raise SaveFileError(
            f"the file has the newer format version {version}, and this release of ppl reads up to "
            f"version {VERSION}; upgrade ppl"
        )
    if type(version) is not int or version < 1 or not (isinstance(run, str) and run.isalnum()):
        raise damaged("its header is not valid")
    if sum(member.file_size for member in archive.infolist()) > size:
        raise damaged("it declares sizes that add up to more than its own; it may be compressed")
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise damaged("it has a compressed member")
    return run


def _read_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(name) as member:
        if npy.read_magic(member) != (1, 0):
            raise damaged(f"{name} is not in version 1.0 of NumPy's format")
        with warnings.catch_warnings(action="error"):
            shape, is_fortran, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in PLAIN_KINDS or is_fortran or not dtype.itemsize:
            raise damaged(f"{name} is not a plain array")
        room = archive.getinfo(name).file_size - member.tell()
        if math.prod(shape) * dtype.itemsize != room or not all(0 <= n < 2**40 for n in shape):
            raise damaged(f"{name} declares the size {shape}, but holds {room:,} bytes")
        content = np.empty(room, np.uint8)
        for start in range(0, room, _CHUNK):
            chunk = member.read(_CHUNK)
            content[start : start + _CHUNK] = np.frombuffer(chunk, np.uint8)
    return content.view(dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
