"""Reads a part of a document. It checks each entry, as kernels trust the sizes they are given."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import learn_texts, texts_in
from ppl.numerics import Array, Ints
from ppl.storage._archive import damaged

T = TypeVar("T")


class Section:
    def __init__(self, entries: Any, place: str = "the manifest") -> None:
        if not isinstance(entries, dict):
            raise damaged(f"{place} is not a table")
        self.entries, self._place = entries, place

    def __getitem__(self, key: str) -> "Section":
        return Section(self.entries.get(key), f"`{key}`")

    def has(self, key: str) -> bool:
        return self.entries.get(key) is not None

    def get(self, key: str, kind: type[T]) -> T:
        value: Any = self.entries.get(key)
        value = list(value) if type(value) is tuple else value  # It has not been through JSON.
        self.require(key, type(value) is kind or (kind is float and type(value) is int))
        return value  # type: ignore[no-any-return]

    def optional(self, key: str, read: Callable[..., T], *arguments: Any) -> T | None:
        return read(key, *arguments) if self.has(key) else None

    def count(self, key: str, most: int = 2**63 - 1, least: int = 0) -> int:
        value = self.get(key, int)
        self.require(key, least <= value <= most, f"declares the absurd size or number {value}")
        return value

    def sections(self, key: str, length: int | None = None) -> list["Section"]:
        items = self.get(key, list)
        self.require(key, length in (None, len(items)), "has another size than is declared")
        return [Section(item, f"an entry of `{key}`") for item in items]

    def texts(self, key: str) -> list[str]:
        items = self.get(key, list)
        self.require(key, all(isinstance(item, str) for item in items))
        return items

    def array(self, key: str, kinds: str, *shape: int | None) -> NDArray[Any]:
        """None in `shape` stands for any length."""
        array = self.get(key, np.ndarray)
        self.require(key, array.dtype.kind in kinds and array.ndim == len(shape))
        fits = all(wanted in (None, n) for wanted, n in zip(shape, array.shape, strict=True))
        self.require(key, fits, f"has the size {array.shape}, where {shape} is declared")
        return array

    def floats(self, key: str, *shape: int | None) -> Array:
        return np.array(self.array(key, "f", *shape), np.float64)

    def ints(self, key: str, *shape: int | None, below: int | Ints | None = None) -> Ints:
        """With `below`, they are indices."""
        array = np.array(self.array(key, "iu", *shape), np.int64)
        is_inside = below is None or ((array >= 0) & (array < below)).all()
        self.require(key, is_inside, "has an index out of range")
        return array

    def require(self, key: str, holds: object, problem: str = "is missing or not valid") -> None:
        if not holds:
            raise damaged(f"in {self._place}, `{key}` {problem}")


def write_indices(indices: Ints) -> dict[str, Any]:
    """The entries for the indices of some names, a row for each."""
    texts = texts_in(indices)
    return {"indices": indices} | ({"texts": texts} if texts else {})


def read_indices(section: Section, rows: int | None = None) -> Ints:
    learn_texts(section.optional("texts", section.texts) or ())
    return section.ints("indices", rows, None)


def narrow(indices: Any) -> NDArray[Any]:
    """Numbers from 0 up, in the smallest type that holds them."""
    indices = np.asarray(indices, np.int64)
    return indices.astype(np.min_scalar_type(indices.max(initial=0)))  # type: ignore[no-any-return]
