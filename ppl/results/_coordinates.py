"""Dates or other labels for the first axis of a name."""

import datetime
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import Index, Name, base_of, format_index, format_name, indices_of
from ppl.forecasting import LONE, Datum
from ppl.modeling import Inventory, Model, Series, Table, is_pandas
from ppl.numerics import Array
from ppl.tasks import same_state

# A stretch is known by its values if it has so many different ones, and is half of its column; or
# else if it has so many.
_LEAST_TELLING, _SURELY_TELLING = 3, 8
# A column's numbers, and its index.
_Column = tuple[Array, Any]


class Labels(NamedTuple):
    texts: list[str]
    # The same as dates or numbers, if they are those.
    values: NDArray[Any] | None

    @classmethod
    def of(cls, labels: Any, base: str) -> Self:
        if isinstance(labels, str | bytes | Mapping | set) or not hasattr(labels, "__len__"):
            raise TypeError(
                f"the labels of {format_name(base)} must be a list, an array or an index; got "
                f"{labels!r:.60}"
            )
        items = list(labels.to_numpy() if hasattr(labels, "coords") else labels)
        values = _as_dates(items)
        if values is None and all(isinstance(i, int | float | np.number) for i in items):
            values = np.array(items)
        # An hour is repeated when the clocks go back, so times with a zone keep their own text.
        is_plain = values is not None and values.dtype.kind == "M"
        is_plain = is_plain and not any(getattr(i, "tzinfo", None) or _is_period(i) for i in items)
        texts = _date_texts(values) if is_plain else list(map(_text, items))
        if values is not None and len(np.unique(values)) < len(values):
            values = None
        return cls(texts, values)

    @property
    def repeated(self) -> str | None:
        seen: set[str] = set()
        return next((text for text in self.texts if text in seen or seen.add(text)), None)  # type: ignore[func-returns-value]


class Coordinate(NamedTuple):
    labels: Labels
    # Where among them each index is.
    positions: Mapping[Index, int]

    @classmethod
    def of(cls, labels: Labels, indices: Sequence[Index]) -> Self | None:
        """There is a label for each of the `indices`, or for each number up to the highest."""
        if len(labels.texts) == len(indices):
            return cls(labels, {index: n for n, index in enumerate(indices)})
        numbers = [index for index in indices if type(index) is int and index >= 0]
        if len(numbers) == len(indices) and len(labels.texts) == max(numbers, default=-2) + 1:
            return cls(labels, {index: index for index in range(len(labels.texts))})
        return None

    def text(self, index: Index) -> str:
        position = self.positions.get(index)
        return format_index(index) if position is None else self.labels.texts[position]

    def at(self, indices: Sequence[Index]) -> Any:
        """As dates or numbers if they are those, and else as texts."""
        if (values := self.labels.values) is None or any(i not in self.positions for i in indices):
            return list(map(self.text, indices))
        return values[[self.positions[index] for index in indices]]


class Coordinates(NamedTuple):
    """The labels that were given, and the columns from which observations may have come."""

    given: Mapping[str, Coordinate] = {}
    columns: Sequence[_Column] = ()

    def with_data_of(self, model: Model[Any] | None) -> Self:
        has_any = model is not None and "pandas" in sys.modules
        return self._replace(columns=list(_columns_of(model)) if model and has_any else ())

    def find(
        self, base: str, indices: Sequence[Index], data: Mapping[Name, Datum]
    ) -> Coordinate | None:
        """`indices` are those of the first axis. `data` may have those of this base."""
        if (given := self.given.get(base)) and all(i in given.positions for i in indices):
            return given
        labels = self._index_of(base, indices, data)
        return Coordinate.of(labels, indices) if labels and indices else None

    def _index_of(
        self, base: str, indices: Sequence[Index], data: Mapping[Name, Datum]
    ) -> Labels | None:
        """Of the column whose values these observations have, unless several disagree."""
        family = {name: own.values for name, own in data.items() if base_of(name) == base}
        if not family or any(own is None or not own.size for own in family.values()):
            return None
        if len(family) == 1 and len(indices) > 1:
            (values,) = family.values()
            numbers = values.reshape(len(values), -1)[:, 0]
        else:
            firsts = {indices_of(name)[:1]: own.flat[0] for name, own in reversed(family.items())}
            if str in map(type, indices) or any((index,) not in firsts for index in indices):
                return None
            numbers = np.array([firsts[index,] for index in indices])
        found = [own for column in self.columns for own in _matches(numbers.astype(float), *column)]
        if not found or not all(own.equals(found[0]) for own in found):
            return None
        is_count = found[0].dtype.kind == "i" and list(found[0]) == list(indices)
        return None if is_count or not found[0].is_unique else Labels.of(found[0], base)


def carried(
    given: Mapping[str, Coordinate], taken: Collection[str], old: Model[Any] | None, new: Model[Any]
) -> dict[str, Coordinate]:
    """The labels of a fit that hold for a forecast, which has `taken` some names from it.

    The index of a column goes with that column.
    """
    kept = {base: given[base] for base in taken}
    if old is None or not given:
        return kept
    ours, theirs = (Inventory(model).arguments for model in (old, new))
    sized = [name for name, own in ours.items() if np.iterable(own) and not isinstance(own, str)]
    if all(same_state(ours[name], theirs.get(name), when_unsure=False) for name in sized):
        kept |= given
    before, after = (Coordinates().with_data_of(model).columns for model in (old, new))
    for (_, was), (_, now) in zip(before, after, strict=True) if len(before) == len(after) else ():
        for base, (labels, positions) in given.items():
            if Labels.of(was, base).texts != labels.texts:
                continue
            first: Any = next(iter(positions))
            if was.equals(now):
                kept[base] = given[base]
            elif type(first) is int and all(i == first + n for i, n in positions.items()):
                places: Any = {first + n: n for n in range(len(now) * now.is_unique)}
                kept[base] = Coordinate(Labels.of(now, base), places)
    return kept


def first_indices(
    rows: Collection[tuple[Index, ...]], order: Collection[Index] = ()
) -> list[Index]:
    """The distinct first ones, rising; or in this `order` or their own, if there are strings."""
    firsts = dict.fromkeys(row[0] for row in rows if row)
    if str in map(type, firsts):
        return list({index: None for index in (*order, *firsts) if index in firsts})
    return sorted(firsts)


def observed_indices(base: str, data: Mapping[Name, Datum]) -> list[Index]:
    """Along the first axis of the observations of this base."""
    family = {name: own for name, own in data.items() if base_of(name) == base}
    if list(family) in ([base], [LONE]):
        (datum,) = family.values()
        return list(range(len(datum.is_missing))) if datum.is_missing.ndim else []
    return first_indices(list(map(indices_of, family)))


def _matches(numbers: Array, column: Array, index: Any) -> Iterator[Any]:
    """The index of the column, of its rows that are not missing, or of a stretch of it."""
    for rows in (slice(None), column == column):
        if np.array_equal(column[rows], numbers, equal_nan=True):
            yield index[rows]
            return
    least = _LEAST_TELLING if 2 * len(numbers) >= len(column) else _SURELY_TELLING
    if len(numbers) < len(column) and len(np.unique(numbers)) >= least:
        at = int(np.argmax(numbers == numbers))
        starts = np.flatnonzero(column[at : at + len(column) - len(numbers) + 1] == numbers[at])
        for start in starts.tolist():
            if np.array_equal(column[start : start + len(numbers)], numbers, equal_nan=True):
                yield index[start : start + len(numbers)]


def _columns_of(model: Model[Any]) -> Iterator[_Column]:
    for value in Inventory(model).objects.values():
        is_table = issubclass(type(value), Table) or is_pandas(value, "DataFrame")
        for own in (value[name] for name in value) if is_table else [value]:
            if type(own) is Series or is_pandas(own, "Series"):
                index = own._labels.index if type(own) is Series else own.index
                is_default = index.equals(sys.modules["pandas"].RangeIndex(len(index)))
                if np.asarray(own).dtype.kind in "biuf" and not is_default:
                    yield np.asarray(own, float), index


def _is_period(item: Any) -> bool:
    return is_pandas(item, "Period")


def _as_dates(items: list[Any]) -> NDArray[Any] | None:
    """In local time."""
    items = [item.to_timestamp() if _is_period(item) else item for item in items]
    if not items or not all(isinstance(item, datetime.date | np.datetime64) for item in items):
        return None
    naive = (item.replace(tzinfo=None) if getattr(item, "tzinfo", None) else item for item in items)
    return np.array([np.datetime64("NaT") if i != i else i for i in naive], "datetime64[us]")


def _date_texts(dates: Any) -> list[str]:
    """All to the coarsest unit that loses nothing."""
    units: Any = ("D", "m", "s", "us")
    unit = next(u for u in units if np.array_equal(dates.astype(f"M8[{u}]"), dates, equal_nan=True))
    return [
        text.replace("T", " ") if text != "NaT" else text
        for text in np.datetime_as_string(dates, unit).tolist()
    ]


def _text(label: Any) -> str:
    if isinstance(label, tuple):
        return ", ".join(Labels.of([part], "").texts[0] for part in label)
    return format_index(label) if isinstance(label, str) else str(label)
