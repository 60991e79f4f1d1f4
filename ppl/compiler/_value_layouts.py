"""How a value that the source can name is spread over the variables of a compiled program."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.compiler._ir import nodes as ir
from ppl.compiler._row_layouts import Constant, data_at


@dataclass(frozen=True)
class DataView:
    """A part of the data that is known before the run: its address, lengths and strides."""

    kind: type
    geometry: tuple[Constant, ...]

    def value(self, known: Sequence[Any]) -> Any:
        address, *rest = (part.value(known) for part in self.geometry)
        return data_at(self.kind, address, rest[: len(rest) // 2], rest[len(rest) // 2 :])


@dataclass(frozen=True)
class NumberLayout:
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

    def positions(self, known: Sequence[Any]) -> Any:
        """Of each element in `var`, in the shape of the array."""
        axes = np.indices([length.value(known) for length in self.shape], sparse=True)
        steps = (
            axis * stride.value(known) for axis, stride in zip(axes, self.strides, strict=True)
        )
        return np.asarray(sum(steps, self.start.value(known)))


@dataclass(frozen=True)
class Composite:
    """`kind` is that of a node in a save file."""

    kind: str
    parts: "list[ValueLayout] | dict[str, ValueLayout]"
    name: str | None = None


@dataclass(frozen=True)
class Alternatives:
    """None stands for a name with no value."""

    position: ir.Var
    options: "tuple[ValueLayout | None, ...]"


ValueLayout = Constant | DataView | NumberLayout | Elements | Composite | Alternatives


@dataclass(frozen=True)
class Latest:
    """What a site last gave. Of the sites with one name, that with the highest `stamp` counts."""

    # None for the value that the model returned.
    name: str | None
    stamp: ir.Var
    indices: list[ir.Var]
    value: ValueLayout


@dataclass(frozen=True)
class StateLayout:
    """All that a particle with no history consists of, beside the tallies of every program."""

    # The calls that are under way at each place.
    places: dict[int, ValueLayout] = field(default_factory=dict)
    latest: list[Latest] = field(default_factory=list)
    # The highest stamp so far.
    visits: ir.Var = field(default_factory=lambda: ir.Var(int, "visits"))
    log_prior: ir.Var = field(default_factory=lambda: ir.Var(float, "total_prior"))
    log_likelihood: ir.Var = field(default_factory=lambda: ir.Var(float, "total_likelihood"))

    def lasting_variables(self) -> list[ir.Var]:
        variables = [self.visits, self.log_prior, self.log_likelihood]
        for site in self.latest:
            variables += [site.stamp, *site.indices, *variables_of(site.value)]
        return variables


def within(layout: ValueLayout | None) -> Iterator[ValueLayout]:
    if layout is not None:
        yield layout
    if isinstance(layout, Composite | Alternatives):
        parts: Any = layout.options if isinstance(layout, Alternatives) else layout.parts
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from within(part)


def variables_of(layout: ValueLayout) -> list[ir.Var]:
    return [
        part.position if isinstance(part, Alternatives) else part.var
        for part in within(layout)
        if isinstance(part, Alternatives | NumberLayout | Elements)
    ]
