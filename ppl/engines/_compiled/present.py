"""Reads compiled particles with no history out of their state, and writes them into one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import (
    FINISHED,
    Alternatives,
    CompiledModel,
    Composite,
    Elements,
    NumberLayout,
    ParticleState,
    ValueLayout,
    ir,
    within,
)
from ppl.numerics import Ints
from ppl.storage import (
    Codec,
    Last,
    Misfit,
    Node,
    Present,
    Unsavable,
    leaf,
    refusal,
    subject_of,
    values_of,
)

_ABSENT: Any = object()
# The health of a particle of weight zero that a fault has ended. It has no values.
_FAULTY = 3
# A variable, and its elements for some rows, as `CompiledModel.read` gives them.
_Writes = list[tuple[ir.Var, NDArray[Any]]]


class Reader:
    def __init__(self, compiled: CompiledModel, state: ParticleState, codec: Codec) -> None:
        assert compiled.program.present is not None
        self._compiled, self._state, self._codec = compiled, state, codec
        self._present = compiled.program.present
        self._health = self._read(compiled.program.tallies.health)[0]

    def present(self, step: int) -> Present:
        places = self._read(self._compiled.program.place)[0]
        places, everyone = np.where(self._health < 2, places, FINISHED), np.arange(len(places))
        groups: list[tuple[Ints, Node]] = []
        for place in np.unique(places).tolist():
            rows, layout = everyone[places == place], self._present.places.get(place)
            try:
                groups += self._groups(layout, rows) if layout else [(rows, None)]
            except Unsavable as error:
                raise refusal(error) from None
        no_accumulators = [(everyone, {"kind": "list", "parts": []})]
        return Present(len(places), step, groups, self.latest(), self.tallies(), no_accumulators)

    def latest(self) -> list[Last]:
        sites, found = self._present.latest, []
        names = [site.name for site in sites]
        stamps = [self._read(site.stamp)[0] for site in sites]
        for site, name, own in zip(sites, names, stamps, strict=True):
            highest = np.max([s for n, s in zip(names, stamps, strict=True) if n == name], axis=0)
            slots = np.flatnonzero((own == highest) & (own > 0) & (self._health < 2))
            table = np.array([self._read(var)[0] for var in site.indices], np.int64)
            table = table.reshape(len(site.indices), len(own)).T
            try:
                groups = list(self._groups(site.value, slots)) if len(slots) else []
            except Unsavable as error:
                raise error.of(subject_of(name)) from None
            found += [Last(name, rows, table[rows], node) for rows, node in groups]
        return found

    def tallies(self) -> dict[str, NDArray[Any]]:
        found = {name: self._read(var)[0] for name, var in _tallies(self._compiled).items()}
        zeros = np.zeros(len(self._health), np.int64)
        # The program keeps no total of the corrections, so this only marks a weight of zero.
        return {"log_correction": np.where(self._health, -np.inf, 0), "items_read": zeros} | found

    def _read(self, var: ir.Var, rows: Ints | slice = slice(None)) -> NDArray[Any]:
        values = self._compiled.read(self._state, var)
        return np.broadcast_to(values, (len(values), len(self._state)))[:, rows]

    def _groups(self, layout: ValueLayout, rows: Ints) -> Iterator[tuple[Ints, Node]]:
        choices = [part.position for part in within(layout) if isinstance(part, Alternatives)]
        if not choices:
            yield rows, self._node(layout, rows, {})
            return
        table = np.array([self._read(var, rows)[0] for var in choices]).T
        kinds, members = np.unique(table, axis=0, return_inverse=True)
        for number in range(len(kinds)):
            own = rows[members.ravel() == number]
            yield own, self._node(layout, own, {})

    def _node(self, layout: ValueLayout | None, rows: Ints, ids: dict[ir.Var, int]) -> Node:
        known = self._compiled.known
        if layout is None:
            return _ABSENT
        if isinstance(layout, Alternatives):
            option = layout.options[int(self._read(layout.position, rows[:1])[0, 0])]
            return self._node(option, rows, ids)
        if isinstance(layout, NumberLayout):
            values = self._read(layout.var, rows)[0]
            values = (values + layout.offset if layout.offset else values).astype(layout.var.kind)
            return leaf("numpy" if layout.is_numpy else "python", values)
        if isinstance(layout, Elements):
            if layout.var in ids:
                return {"kind": "same", "as": ids[layout.var]}
            elements = self._read(layout.var, rows).T[:, layout.positions(known)]
            number = ids.setdefault(layout.var, len(ids))
            return leaf("array", elements.astype(layout.var.kind)) | {"id": number}
        if not isinstance(layout, Composite):
            return self._codec.node_of(layout.value(known))
        node: dict[str, Any] = {"kind": layout.kind}
        if isinstance(layout.parts, list):
            return node | {"parts": [self._node(part, rows, ids) for part in layout.parts]}
        parts = {}
        for key, part in layout.parts.items():
            try:
                parts[key] = self._node(part, rows, ids)
            except Unsavable as error:
                error.keys.insert(0, key)
                raise
        node |= {"name": layout.name} if layout.name else {}
        return node | {"parts": {key: part for key, part in parts.items() if part is not _ABSENT}}


class Writer:
    """Raises `Misfit`."""

    def __init__(self, compiled: CompiledModel, size: int, codec: Codec) -> None:
        blank = compiled.start(size)
        self._compiled, self._codec = compiled, codec
        self._state = ParticleState(blank.gathered(), blank.cells)
        self._shared: dict[ir.Var, bytes] = {}

    def state_of(self, present: Present) -> ParticleState:
        program, everyone = self._compiled.program, np.arange(present.size)
        assert program.present is not None
        totals = present.tallies["log_likelihood"], present.tallies["log_correction"]
        health = (np.minimum(*totals) == -np.inf).astype(np.int64)
        has_values = np.isin(everyone, np.concatenate([[], *(own.rows for own in present.latest)]))
        for rows, node in present.places:
            if node is not None:
                self._write_first_fit(self._places(), node, rows)
                continue
            health[rows[~has_values[rows]]] *= _FAULTY
            # Those that have no place of their own go along with the others.
            rows = rows if program.place in program.storage.varying else rows[health[rows] < 2]
            self._write([_filled(program.place, FINISHED)], rows)
        for last in present.latest:
            self._write_first_fit(self._sites(last), last.value, last.rows)
        writes = [(program.tallies.health, health[None]), _filled(program.present.visits, 1)]
        writes += [(v, present.tallies[name][None]) for name, v in _tallies(self._compiled).items()]
        self._write(writes, everyone)
        return self._state

    def _places(self) -> Iterator[tuple[ValueLayout, _Writes]]:
        program = self._compiled.program
        for place, layout in program.present.places.items() if program.present else ():
            yield layout, [_filled(program.place, place)]

    def _sites(self, last: Last) -> Iterator[tuple[ValueLayout, _Writes]]:
        present = self._compiled.program.present
        for site in present.latest if present else ():
            if site.name == last.name and len(site.indices) == last.indices.shape[1]:
                indices = zip(site.indices, last.indices.T[:, None], strict=True)
                yield site.value, [_filled(site.stamp, 1), *indices]

    def _write_first_fit(
        self, candidates: Iterator[tuple[ValueLayout, _Writes]], node: Node, rows: Ints
    ) -> None:
        for layout, writes in candidates:
            if self._fits(layout, node, len(rows), writes, {}) and self._agrees(writes):
                self._write(writes, rows)
                return
        raise Misfit("the compiled program has no room for the values that were saved")

    def _agrees(self, writes: _Writes) -> bool:
        """Whether each variable that all particles share gets one value."""
        shared = [pair for pair in writes if pair[0] not in self._compiled.program.storage.varying]
        for var, given in shared:
            values: NDArray[Any] = given.astype(var.kind)
            if values.T.tobytes() != self._shared.get(var, _first(values)) * values.shape[1]:
                return False
        return True

    def _write(self, writes: _Writes, rows: Ints) -> None:
        if not self._agrees(writes):
            raise Misfit("the particles differ in what the compiled program shares")
        for var, values in writes if len(rows) else ():
            self._shared[var] = _first(values.astype(var.kind))
            self._compiled.write(self._state, var, rows, values)

    def _fits(
        self,
        layout: ValueLayout | None,
        node: Node,
        size: int,
        writes: _Writes,
        ids: dict[int, Node],
    ) -> bool:
        """If it does, `writes` gains what makes the layout stand for the node."""
        if isinstance(layout, Alternatives):
            for position, option in enumerate(layout.options):
                trial = [_filled(layout.position, position)]
                if self._fits(option, node, size, trial, ids):
                    writes += trial
                    return True
            return False
        if layout is None or node is _ABSENT:
            return layout is None and node is _ABSENT
        if _kind(node) == "same":
            node = ids[node["as"]]
        elif isinstance(node, dict) and "id" in node:
            ids[node["id"]] = node
        # The program knows the labels of a Series, and some files have only its array.
        if isinstance(layout, Composite) and layout.kind == "series":
            return self._fits(next(iter(layout.parts)), node, size, writes, ids)  # type: ignore[arg-type]
        if _kind(node) == "series":
            return self._fits(layout, node["parts"][0], size, writes, ids)
        if isinstance(layout, NumberLayout | Elements):
            return self._holds(layout, node, size, writes)
        if not isinstance(layout, Composite):
            return _are_alike(self._codec.node_of(layout.value(self._compiled.known)), node)
        if layout.kind == "list" and _kind(node) == "numbers":
            columns = node["values"].T
            node = {"kind": "list", "parts": [leaf("python", column) for column in columns]}
        if _kind(node) != layout.kind:
            return False
        own, theirs = layout.parts, node["parts"]
        if isinstance(own, list):
            is_whole, pairs = len(own) == len(theirs), list(zip(own, theirs, strict=False))
        else:
            is_whole = theirs.keys() <= own.keys()
            pairs = [(part, theirs.get(key, _ABSENT)) for key, part in own.items()]
        return is_whole and all(self._fits(a, b, size, writes, ids) for a, b in pairs)

    def _holds(
        self, layout: NumberLayout | Elements, node: Node, size: int, writes: _Writes
    ) -> bool:
        var, is_array = layout.var, isinstance(layout, Elements)
        if _kind(node) not in (["array"] if is_array else ["python", "numpy"]):
            return False
        values = values_of(node, size)
        if not np.can_cast(values.dtype, var.kind):
            return False
        if isinstance(layout, NumberLayout):
            writes.append((var, (values - layout.offset if layout.offset else values)[None]))
            return True
        positions = layout.positions(self._compiled.known)
        if positions.shape != values.shape[1:]:
            return False
        elements: NDArray[Any] = np.zeros((size, self._compiled.size_of(var)), var.kind)
        elements[:, positions] = values
        writes.append((var, elements.T))
        return True


def _tallies(compiled: CompiledModel) -> dict[str, ir.Var]:
    program = compiled.program
    assert program.present is not None
    return {
        "log_prior": program.present.log_prior,
        "log_likelihood": program.present.log_likelihood,
        "missing": program.tallies.missing,
        "scored": program.tallies.scored,
    } | ({"items_read": program.items_read} if program.items_read else {})


def _filled(var: ir.Var, value: int) -> tuple[ir.Var, NDArray[Any]]:
    return var, np.array([[value]])


def _first(values: NDArray[Any]) -> bytes:
    return values[:, :1].tobytes()


def _kind(node: Node) -> str | None:
    if isinstance(node, dict):
        return str(node["kind"])
    return "python" if isinstance(node, int | float) else None


def _are_alike(a: Any, b: Any) -> bool:
    """Of two nodes."""
    a, b = (
        n["parts"][0] if isinstance(n, dict) and n.get("kind") == "series" else n for n in (a, b)
    )
    if isinstance(a, dict) and isinstance(b, dict):
        if a.get("kind") == b.get("kind") == "object":
            return type(a["object"]) is type(b["object"])
        return a.keys() == b.keys() and all(_are_alike(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_are_alike, a, b))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")
    return type(a) is type(b) and (a == b or (a != a and b != b))
