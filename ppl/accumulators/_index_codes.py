"""An integer for each string index, so that tables and compiled code hold only integers.

A code follows from the text alone. To turn it back a process must have met the text, so whatever
takes codes to a file or to another process takes their texts along.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators._names import Index, Name, indices_of

# Codes are the 2**52 integers below this: far from any count, and exact as floats.
_CODES_END = -(2**52)
_codes: dict[str, int] = {}
_texts: dict[int, str] = {}


def code_of(text: str) -> int:
    if (code := _codes.get(text)) is None:
        text = str.__str__(text)
        digest = hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()
        code = _CODES_END - 1 - int(digest[:13], 16)
        if (known := _texts.setdefault(code, text)) != text:
            raise ValueError(f"the indices {known!r} and {text!r} have one hash; change either")
        _codes[text] = code
    return code


def index_of(code: int) -> Index:
    """The inverse of `code_of`. Any other integer stands for itself."""
    return _texts.get(code, code)


def encoded(name: Name) -> list[int]:
    """The indices of a name."""
    return [code_of(index) if isinstance(index, str) else index for index in indices_of(name)]


def decoded(base: str, codes: Sequence[int]) -> Name:
    return (base, *map(_texts.get, codes, codes)) if codes else base


def may_have_codes(indices: NDArray[np.int64]) -> bool:
    return bool(indices.min(initial=0) < _CODES_END)


def texts_in(*tables: NDArray[np.int64]) -> list[str]:
    codes = {code for table in filter(may_have_codes, tables) for code in np.unique(table).tolist()}
    return sorted(_texts[code] for code in codes if code in _texts)


def learn_texts(texts: Iterable[str]) -> None:
    for text in texts:
        code_of(text)


def reduced_with_texts(
    make: Callable[..., Any], arguments: Iterable[Any], *tables: NDArray[np.int64]
) -> tuple[Any, ...]:
    """For the `__reduce__` of `make(*arguments)`, which holds these tables of indices."""
    return _unpickled, (texts_in(*tables), make, *arguments)


def _unpickled(texts: list[str], make: Callable[..., Any], *arguments: Any) -> Any:
    learn_texts(texts)
    return make(*arguments)
