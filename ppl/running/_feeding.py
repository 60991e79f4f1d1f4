"""`feed` and `finish`, for the samplers that take their data one observation at a time."""

import abc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.errors import PPLError
from ppl.modeling import (
    Buffer,
    Data,
    Fed,
    Waiting,
    column_values,
    is_foreign_column,
    is_foreign_table,
    is_pandas,
    reading,
    table_rows,
    type_of_items,
    widest,
)
from ppl.particles import Population
from ppl.results import Result
from ppl.running._sampler import Sampler
from ppl.running._state import bookmarked, restored
from ppl.running._stepping import S
from ppl.storage import Codec, Section, item_type_document, read_item_type

# Items are taken from an iterable in chunks, so that it may be of any length.
_MOST_ITEMS, _MOST_BYTES = 8192, 2**25
# What a sampler with history keeps; each takes 100 bytes or more.
MOST_HELD = 100_000_000
_PLAIN = {float, int, bool, type(None)}


class OnlineSampler(Sampler[S]):
    _takes_streams = True

    @property
    def items_fed(self) -> int:
        """How many items its stream has had. After `load`, feed it from there on."""
        return self._stream().count

    def feed(self, items: Iterable[Any]) -> Result:
        """Add items to the model's `Stream`, and advance as far as they go.

        If the model raises an error, the sampler is as it was before. After Ctrl-C, or an error of
        the iterable itself, it keeps the items that it has taken.
        """
        if self._stream().is_finished:
            raise PPLError("the stream has been finished, and takes no more items")
        errors: list[Exception] = []
        result = self._all_or_nothing(_until_error(_iterator_of(items), errors))
        if errors:
            errors[0].add_note(f"The sampler keeps the {self.items_fed:,} items that it has had.")
            raise errors[0]
        return result

    def finish(self) -> Result:
        """End the model's loop over its `Stream`, and run the rest of the model."""
        self._stream()
        return self._all_or_nothing(None)

    @abc.abstractmethod
    def _heaviest(self, state: S) -> tuple[Population, int]:
        """The particles, and the slot of one that has weight."""

    def _open_report(self, state: S) -> None:
        """Called when a feed begins."""

    def _stream(self) -> Fed:
        if self._fed is None:
            raise TypeError(
                f"{self._model.__name__} was given all its data; to feed it, make it with a "
                f"Stream, as in {self._model.__name__}(Stream())"
            )
        return self._fed

    def _all_or_nothing(self, items: Iterator[Any] | None) -> Result:
        """None finishes the stream."""
        state = self._mended()
        with reading(self._fed):
            before = self._twin(bookmarked(state))
        try:
            if items is None:
                self._take(replace(self._stream(), is_finished=True))
                self._advance()
            else:
                self._feed(items)
        except Exception:
            with reading(before._fed):
                before._state = before._state and restored(before._state, before._state.engine)
            vars(self).update(vars(before))
            raise
        return self.result()

    def _feed(self, items: Iterator[Any]) -> None:
        if self._state is not None:
            self._open_report(self._state)
        is_full = True
        while is_full and not self.done:
            chunk: list[Any] = []
            try:
                is_full = _fill(chunk, items)
            except KeyboardInterrupt:
                self._take(self._needed().extended(chunk))
                raise
            self._take(self._needed().extended(chunk))
            self._advance()

    def _needed(self) -> Fed:
        """With no history, the items that every particle has read are dropped."""
        state, fed = self._mended(), self._stream()
        if self._has_history or state is None:
            return fed
        extremes = self._heaviest(state)[0].live.items_read()
        return fed.from_position(extremes[0] if extremes else fed.count)

    def _take(self, fed: Fed) -> None:
        before = self._stream()
        if fed.count - fed.buffer.first > MOST_HELD:
            raise ValueError(f"a sampler keeps at most {MOST_HELD:,} items; use history=False")
        twin = self._twin(state := self._state)
        twin._fed, twin._is_waiting = fed, False
        if state is not None and not before.count and fed.item_type != before.item_type:
            twin._begin_anew(state.position)
        elif state is not None and state.engine.item_type not in (None, fed.item_type):
            # The particles move to an engine for the new type of the items.
            codec, twin._state = state.engine.setup.codec(), None
            with reading(before):
                progress = Sampler._progress(self, codec)
            Sampler._resume(twin, Section(progress), codec)
        vars(self).update(vars(twin))

    def _begin_anew(self, reported: int) -> None:
        """On the engine that the first items call for. The steps so far have been `reported`."""
        self._state = None
        while reported and (left := reported - self._intact().position) > 0:
            if self.done or self._is_waiting:
                break
            self._go(left)
        if reported:
            self._open_report(self._intact())

    def _would_wait(self, state: S) -> bool:
        """A trial with one particle spares undoing the step."""
        if self._fed is None or self._fed.is_finished:
            return False
        population, slot = self._heaviest(state)
        if (extremes := population.live.items_read()) is None or extremes[1] < self._fed.count:
            return False
        try:
            # The step itself will show whether an error matters.
            with closing(population.take(np.array([slot]))) as one, suppress(Exception):
                one.advance()
        except Waiting:
            return True
        return False

    def _progress(self, codec: Codec) -> dict[str, Any]:
        if self._fed is None:
            return super()._progress(codec)
        fed = self._needed()
        stream = {
            "count": fed.count,
            "is_finished": fed.is_finished,
            "items": codec.pack_list(fed.items, "an item of the stream"),
            "form": item_type_document(fed.item_type),
        }
        return super()._progress(codec) | {"stream": stream}

    def _resume(self, document: Section, codec: Codec) -> None:
        if self._fed is not None:
            stream = document["stream"]
            items = [Data().freeze(item) for item in codec.unpack_list(stream, "items")]
            first = (count := stream.count("count")) - len(items)
            stream.require("count", first == 0 or (first > 0 and not self._has_history))
            item_type = widest(read_item_type(stream["form"]), type_of_items(items))
            self._fed = Fed(Buffer(items, first), count, item_type, stream.get("is_finished", bool))
        super()._resume(document, codec)


def _iterator_of(items: Any) -> Iterator[Any]:
    if is_pandas(items, "DataFrame"):
        raise TypeError("to feed the rows of a DataFrame, pass frame.itertuples(index=False)")
    if is_foreign_table(items):
        return table_rows(items)
    items = column_values(items) if is_foreign_column(items) else items
    is_scalar = isinstance(items, np.ndarray) and not items.ndim
    if (
        is_scalar
        or isinstance(items, str | bytes | Mapping | set)
        or not isinstance(items, Iterable)
    ):
        raise TypeError(f"feed takes an iterable of items; for one, write feed([{items!r:.40}])")
    if type(items) is np.ndarray and items.ndim == 1 and items.dtype.kind in "bif":
        starts = range(0, len(items), _MOST_ITEMS)
        return (x for start in starts for x in items[start : start + _MOST_ITEMS].tolist())
    return iter(items)


def _until_error(items: Iterator[Any], errors: list[Exception]) -> Iterator[Any]:
    """A live source cannot give its items again, so its failure must not undo them."""
    try:
        for item in items:  # noqa: UP028  # `yield from` would close the source with this.
            yield item
    except Exception as error:
        errors.append(error)


def _fill(chunk: list[Any], items: Iterator[Any]) -> bool:
    """Whether there may be more. Each is copied as it comes, since a source may reuse its array."""
    size = 0
    for item in items:
        if type(item) not in _PLAIN:
            if isinstance(item, np.ma.MaskedArray) and item.dtype == bool:
                item = item.astype(float)  # Of one type with or without gaps, so that it compiles.
            item = (data := Data()).freeze(item)
            size += data.bytes_held
        chunk.append(item)
        if len(chunk) == _MOST_ITEMS or size > _MOST_BYTES:
            return True
    return False
