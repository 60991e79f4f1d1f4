"""The labels of a model's pandas data, and the places where a position gives another answer."""

import dataclasses
import functools
import sys
from typing import Any

import numpy as np

from ppl.modeling._frozen import Frozen
from ppl.tasks import current_task


def is_pandas(value: object, *class_names: str) -> bool:
    """Whether it is one of pandas' own objects. If pandas is not loaded, nothing is."""
    pandas = sys.modules.get("pandas")
    kinds = tuple(getattr(pandas, name) for name in class_names) if pandas else ()
    return issubclass(type(value), kinds)


def is_exactly_pandas(value: object, class_name: str) -> bool:
    return type(value) is getattr(sys.modules.get("pandas"), class_name, None)


def is_pandas_vector(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return is_pandas(value, "Series", "Index") or (
        pandas is not None and isinstance(value, pandas.api.extensions.ExtensionArray)
    )


@dataclasses.dataclass
class Differences:
    """Between the answers of a model's tables and those of pandas. Each run warns of the first."""

    first: str | None = None
    # Whether the model reads only the cells of the rows that it loops over.
    ignores_row_counts: bool = False


class Labels(Frozen):
    """An index, or the part `key` of one, which is taken only if it is needed."""

    def __init__(self, whole: Any, differences: Differences, key: Any = None) -> None:
        self._whole, self._key, self.differences = whole, key, differences

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (self.index, self.differences)

    def __deepcopy__(self, memo: object) -> "Labels":
        return self

    def part(self, key: Any) -> "Labels":
        return Labels(self, self.differences, key if type(key) is slice else np.array(key))

    @functools.cached_property
    def index(self) -> Any:
        return self._whole if self._key is None else self._whole.index[self._key]

    @functools.cached_property
    def numbers(self) -> Any:
        """The labels that an integer can match, with NaN for the others. None if there are none."""
        if self._key is not None:
            whole, key = self._whole.numbers, self._key
            if isinstance(whole, range) and type(key) is not slice:
                whole = np.arange(whole.start, whole.stop, whole.step)
            return None if whole is None else whole[key]
        if is_pandas(self.index, "RangeIndex"):
            return range(self.index.start, self.index.stop, self.index.step)
        labels = np.asarray(self.index.get_level_values(0))
        if labels.dtype == object:
            labels = np.array([n if isinstance(n, int | float) else np.nan for n in labels], float)
        return labels if labels.dtype.kind in "iuf" and (labels == labels).any() else None

    @functools.cached_property
    def counts_from_0(self) -> bool:
        if isinstance(numbers := self.numbers, range):
            return numbers == range(len(numbers))
        return numbers is not None and np.array_equal(numbers, np.arange(len(numbers)))

    @functools.cached_property
    def clashes(self) -> frozenset[int]:
        """The positions that are also the label of another row."""
        if (numbers := self.numbers) is None:
            return frozenset()
        size = len(numbers)
        if isinstance(numbers, range) and numbers.step == 1 and numbers.start >= 0:
            return frozenset(range(numbers.start, size) if numbers.start else ())
        numbers = np.asarray(numbers)
        rows = np.flatnonzero((-size <= numbers) & (numbers < size) & (numbers % 1 == 0))
        keys = numbers[rows].astype(np.int64)
        return frozenset(keys[keys % size != rows].tolist())

    @functools.cached_property
    def positions(self) -> dict[str | int, int]:
        """Of distinct strings or integers. To ask pandas takes ten times as long."""
        is_simple = self.index.inferred_type in ("string", "integer") and self.index.is_unique
        return {label: at for at, label in enumerate(self.index.tolist())} if is_simple else {}

    def matches(self, other: "Labels") -> bool:
        if self is other:
            return True
        are_slices = self._whole is other._whole and type(self._key) is type(other._key) is slice
        return bool((are_slices and self._key == other._key) or self.index.equals(other.index))

    def note(self, difference: str) -> None:
        """A submodel's table, or a stream's, belongs to no model: there it is the run's."""
        run = getattr(current_task(), "_attachment", None)
        differences = run.common.data.differences if run else self.differences
        if not (difference is COUNTED and differences.ignores_row_counts):
            differences.first = differences.first or difference


def by_position(name: Any, key: Any = None) -> str:
    series = "a Series" if name is None else f"the Series {name!r}"
    case = "its integer labels" if key is None else f"the label {key}"
    return (
        f"an integer subscript of {series} goes by position in a model, where pandas would look up "
        f"{case} and find another row; write `.loc[...]` for the label, or `.iloc[...]`"
    )


PAIRED = (
    "two Series with different labels are paired by position in a model, where pandas would align "
    "them; write `a.sub(b)` and the like to align them, or use `.to_numpy()`"
)
PAIRED_WITH_TABLE = (
    "a Series is paired by position with a table or a row in a model, where pandas would align "
    "their different labels; write `df.dot(b)`, `df.mul(b)` and the like to align them, or use "
    "`.to_numpy()`"
)
CONTAINS = (
    "`in` looks among the values of a Series in a model, where pandas would look among its labels; "
    "write `in y.index` or `in y.values`"
)
ARRAY_LIKE = (
    "`df.iloc[rows, columns]`, and what NumPy works out from a DataFrame, are arrays in a model, "
    "and pandas would give another answer for this use of one; pick columns by `df[names]` for "
    "that answer, or use `.to_numpy()`"
)
SHADOWED = (
    "a column is read as an attribute in a model, where pandas has an attribute of its own by the "
    "name {0!r}; write `[{0!r}]` for the column"
)
COUNTED = (
    "`iterrows` and `itertuples` count rows from 0 in a model, where pandas would give their "
    "labels; zip them with `df.index` for the labels, or use `enumerate`"
)
