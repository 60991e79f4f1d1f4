"""The statements for draws that are integrated out. The passes in `_integration` remove them."""

from dataclasses import dataclass

from ppl.compiler._ir import nodes as ir


@dataclass(eq=False)
class Room(ir.Statement):
    """The statements that follow take up to so many `Noise`."""

    size: int


@dataclass(eq=False)
class Noise(ir.Statement):
    """A standard normal draw."""

    TARGETS, COST = ("target",), ir.Cost.EFFECT
    target: ir.Var


@dataclass(eq=False)
class Condition(ir.Statement):
    """Observes `value` under a normal distribution, unless it is NaN."""

    OPERANDS = "value", "loc", "scale"
    value: ir.Atom
    loc: ir.Atom
    scale: ir.Atom


@dataclass(eq=False)
class Choose(ir.Statement):
    """Each of `range(count)`."""

    TARGETS, COST = ("target",), ir.Cost.EFFECT
    target: ir.Var
    count: int


@dataclass(eq=False)
class Weigh(ir.Statement):
    """Adds to the log weight of the choices so far."""

    OPERANDS = ("log_weight",)
    log_weight: ir.Atom


@dataclass(eq=False)
class FiniteDraw(ir.Together):
    """Its body chooses each element of a value, and weighs that."""

    # The number of values that it can take, and how often a run can get here.
    count: int = 1
    turns: float = 1


@dataclass(eq=False)
class Reveal(ir.Statement):
    """Gives `target` a draw of `source`, given the observations so far. Both may be arrays."""

    OPERANDS = ("source",)
    source: ir.Var
    target: ir.Var
