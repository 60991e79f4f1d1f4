"""Real pandas objects with the rows of a model's data, which take an integer by position too."""

import functools
from typing import Any

import numpy as np

from ppl.modeling._labels import Labels, by_position, is_pandas


def positional(table: Any, labels: Labels) -> Any:
    """The Series or DataFrame itself. What its methods give is pandas' own again."""
    if not labels.counts_from_0:
        table.__class__ = _subclass(table.__class__)
        vars(table)["_labels"] = labels
    return table


@functools.cache
def _subclass(base: Any) -> type:
    def get(own: Any, key: Any) -> Any:
        part = own.iloc[key] if _is_position(own, key) else base.__getitem__(own, key)
        is_column = own.ndim == 2 and is_pandas(part, "Series")
        return positional(part, own._labels) if is_column else part

    def put(own: Any, key: Any, value: Any) -> None:
        if _is_position(own, key):
            own.iloc[key] = value
        else:
            base.__setitem__(own, key, value)

    members = {
        "__getitem__": get,
        "__setitem__": put,
        "__reduce_ex__": lambda own, _: (positional, (own.copy(), own._labels)),
        "_copy_with": lambda own, copier: positional(
            copier.copy(own.copy(deep=False)), own._labels
        ),
        "__module__": __name__,
    }
    return base if base.__module__ == __name__ else type(base.__name__, (base,), members)


def _is_position(own: Any, key: Any) -> bool:
    if own.ndim == 2 or not isinstance(key, int | np.integer) or not -len(own) <= key < len(own):
        return False
    if key in own.index and own.index[key] != key:
        own._labels.note(by_position(own.name, key))
    return True
