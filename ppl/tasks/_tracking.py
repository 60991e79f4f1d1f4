"""Finds the most recently bound instance of a type on a suspended stack."""

import dis
from collections.abc import Iterable
from types import CellType, FrameType, FunctionType
from typing import Any

from ppl.tasks._lowering.scope import BINDINGS, PREFIX
from ppl.tasks._origins import MISSING, content_of


class Bindings:
    """A frame's variables that hold an instance of a tracked type, oldest binding first."""

    __slots__ = ("cells", "held", "types")

    def __init__(self, types: tuple[type, ...], closure: FunctionType | None) -> None:
        self.types = types
        self.held: dict[str, Any] = {}
        # A closure can rebind these with `nonlocal`, which this frame does not see happen.
        names = closure.__code__.co_freevars if closure else ()
        cells = closure.__closure__ or () if closure else ()
        self.cells = {
            name: [cell, self._content(cell)] for name, cell in zip(names, cells, strict=True)
        }

    def note(self, name: str, value: Any) -> Any:
        self.current()
        self._bind(name, value)
        return value

    def current(self) -> dict[str, Any]:
        for name, watched in self.cells.items():
            if (content := self._content(watched[0])) is not watched[1]:
                watched[1] = content
                self._bind(name, content)
        return self.held

    def _bind(self, name: str, value: Any) -> None:
        self.held.pop(name, None)
        if isinstance(value, self.types):
            self.held[name] = value

    def _content(self, cell: CellType) -> Any:
        content = content_of(cell)
        return content if content is not MISSING and isinstance(content, self.types) else None


def latest(frames: Iterable[FrameType], kind: type) -> Any:
    """`frames` go from the innermost outward: a caller binds nothing while its callee runs."""
    for frame in frames:
        for value in _newest_first(frame):
            if isinstance(value, kind):
                return value
    return None


def _newest_first(frame: FrameType) -> list[Any]:
    variables = frame.f_locals
    if BINDINGS not in variables:
        return [variables[name] for name in _by_last_store(frame) if name in variables]
    return list(variables[BINDINGS].current().values())[::-1]


def _by_last_store(frame: FrameType) -> list[str]:
    """For a frame with no record: its names, by how closely their stores precede its place."""
    code = frame.f_code
    before: list[str] = []
    after: list[str] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            # Python 3.13 fuses two instructions into one, such as STORE_FAST_LOAD_FAST.
            operand = instruction.argval
            names = operand if isinstance(operand, tuple) else (operand,)
            stored = names[: instruction.opname.count("STORE")]
            (before if instruction.offset < frame.f_lasti else after).extend(stored)
    order = [*code.co_varnames, *after, *before]
    return [name for name in reversed(order) if not name.startswith(PREFIX)]
