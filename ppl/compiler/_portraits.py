"""How a value that the source can name is spread over the variables of a compiled program."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.compiler._ir import nodes as ir
from ppl.compiler._outlines import Constant, Window


@dataclass(frozen=True)
class DataView:
    """A part of the data that is known before the run: its address, lengths and strides."""

    kind: type
    geometry: tuple[Constant, ...]

    def value(self, tape: Sequence[Any]) -> Any:
        cells = np.array([[part.value(tape) for part in self.geometry]], np.int64)
        return Window(self.kind, len(self.geometry) // 2).read(cells, tape)[0]


@dataclass(frozen=True)
class Number:
    """It is the variable plus `offset`."""

    var: ir.Var
    is_numpy: bool = False
    offset: int = 0


@dataclass(frozen=True)
class Elements:
    var: ir.Var
    start: Constant
    shape: tuple[Constant, ...]
    strides: tuple[Constant, ...]

    def positions(self, tape: Sequence[Any]) -> Any:
        """Of each element in `var`, in the shape of the array."""
        axes = np.indices([length.value(tape) for length in self.shape], sparse=True)
        steps = (axis * stride.value(tape) for axis, stride in zip(axes, self.strides, strict=True))
        return np.asarray(sum(steps, self.start.value(tape)))


@dataclass(frozen=True)
class Composite:
    """`kind` is that of a node in a save file."""

    kind: str
    parts: "list[Portrait] | dict[str, Portrait]"
    name: str | None = None


@dataclass(frozen=True)
class Options:
    """None stands for a name with no value."""

    position: ir.Var
    options: "tuple[Portrait | None, ...]"


Portrait = Constant | DataView | Number | Elements | Composite | Options


@dataclass(frozen=True)
class Latest:
    """What a site last gave. Of the sites with one name, that with the highest `stamp` counts."""

    # None for the value that the model returned.
    name: str | None
    stamp: ir.Var
    indices: list[ir.Var]
    value: Portrait


@dataclass(frozen=True)
class Present:
    """All that a particle with no history consists of, beside the tallies of every program."""

    # The calls that are under way at each place.
    places: dict[int, Portrait]
    latest: list[Latest]
    # The highest stamp so far.
    visits: ir.Var
    log_prior: ir.Var
    log_likelihood: ir.Var


def within(portrait: Portrait | None) -> Iterator[Portrait]:
    if portrait is not None:
        yield portrait
    if isinstance(portrait, Composite | Options):
        parts: Any = portrait.options if isinstance(portrait, Options) else portrait.parts
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from within(part)


def variables_of(portrait: Portrait) -> list[ir.Var]:
    return [
        part.position if isinstance(part, Options) else part.var
        for part in within(portrait)
        if isinstance(part, Options | Number | Elements)
    ]
