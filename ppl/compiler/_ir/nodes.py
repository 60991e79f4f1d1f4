"""The variables, expressions and statements of the IR."""

import enum
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ppl.compiler import _abi as abi

if TYPE_CHECKING:
    from ppl.compiler._ir.ops import Op


@dataclass(eq=False, slots=True)
class Var:
    """A bool, an int or a float; with a `size`, a flat array of them. A scalar starts as zero."""

    kind: type
    name: str = ""
    # An input of the kernel has one of these: its entry in the precomputation, or a control cell.
    source: int | None = None
    control_cell: int | None = None
    size: "Atom | None" = None
    # Whether it refers to an object in the heap, and so changes when the collector moves that.
    is_handle: bool = False

    @property
    def is_input(self) -> bool:
        return self.source is not None or self.control_cell is not None


class Cost(enum.IntEnum):
    # A loop over particles vectorises with it.
    VECTOR = enum.auto()
    # It does, but as one long chain of dependent steps, so it pays to run several vectors at once.
    POLYNOMIAL = enum.auto()
    # It does not.
    SCALAR = enum.auto()
    # Nor may it see the garbage that a particle computes after a fault.
    UNSAFE = enum.auto()
    # And it is kept even if its result is unused.
    EFFECT = enum.auto()


@dataclass(eq=False, slots=True)
class Apply:
    """An operation on operands of just the types that it takes. Calling an `Op` makes one."""

    op: "Op"
    operands: tuple["Expr", ...]
    kind: type
    # Of the whole expression: the highest cost, and each use of a variable.
    cost: Cost
    variables: tuple[Var, ...]


Atom = Var | bool | int | float
Expr = Atom | Apply
# The arguments of a kernel, which `_abi.py` describes.
Area = enum.Enum("Area", "work shared inputs control")


class Statement:
    """A subclass names the fields that hold its expressions, its results and its statements."""

    __slots__ = ()
    OPERANDS: ClassVar[tuple[str, ...]] = ()
    TARGETS: ClassVar[tuple[str, ...]] = ()
    BODIES: ClassVar[tuple[str, ...]] = ()
    COST: ClassVar[Cost] = Cost.VECTOR

    @property
    def ends_step(self) -> bool:
        return isinstance(self, Suspend)


Body = list[Statement]
_S = TypeVar("_S", bound=Statement)
_T = TypeVar("_T")


@dataclass(eq=False, slots=True)
class Assign(Statement):
    OPERANDS, TARGETS = ("value",), ("target",)
    target: Var
    value: Expr

    def __post_init__(self) -> None:
        if kind_of(self.value) is not self.target.kind:
            raise TypeError(f"{kind_of(self.value)} is assigned to {self.target}")


@dataclass(eq=False, slots=True)
class Fresh(Statement):
    """The array's old elements will not be read again."""

    TARGETS = ("array",)
    array: Var


@dataclass(eq=False, slots=True)
class Load(Statement):
    """From one of the particle's arrays."""

    OPERANDS, TARGETS = ("array", "index"), ("target",)
    target: Var
    array: Var
    index: Expr


@dataclass(eq=False, slots=True)
class Store(Statement):
    OPERANDS, TARGETS = ("index", "value"), ("array",)
    array: Var
    index: Expr
    value: Expr


@dataclass(eq=False, slots=True)
class Expose(Statement):
    """The address of an array, for the call that follows. Only a program for one run has these."""

    OPERANDS, TARGETS = ("array",), ("target",)
    target: Var
    array: Var
    is_written: bool


@dataclass(eq=False, slots=True)
class Read(Statement):
    """From the cells at an address, such as the data's. They have eight bytes, unless `is_byte`."""

    OPERANDS, TARGETS, COST = ("address", "index"), ("target",), Cost.UNSAFE
    target: Var
    address: Expr | Area
    index: Expr
    is_byte: bool = False


@dataclass(eq=False, slots=True)
class Write(Statement):
    OPERANDS, COST = ("address", "index", "value"), Cost.EFFECT
    address: Expr | Area
    index: Expr
    value: Expr


@dataclass(eq=False, slots=True)
class Check(Statement):
    """Unless `holds`, the particle has the fault with this number."""

    OPERANDS = ("holds",)
    holds: Expr
    number: int


@dataclass(eq=False, slots=True)
class Return(Statement):
    """Leaves the kernel. With any status but `abi.DONE`, that abandons the step."""

    COST = Cost.EFFECT
    status: int


@dataclass(eq=False, slots=True)
class Suspend(Statement):
    """The end of a step."""

    # Variables that last beyond it, even if nothing reads them.
    keeps: tuple[Var, ...] = ()


@dataclass(eq=False, slots=True)
class Collect(Statement):
    """The heap's garbage may be collected here."""


@dataclass(eq=False, slots=True)
class If(Statement):
    OPERANDS, BODIES = ("test",), ("then", "orelse")
    test: Expr
    then: Body = field(default_factory=list)
    orelse: Body = field(default_factory=list)
    # Whether it holds work that only some callers ask for, which must cost the others nothing.
    is_option: bool = False


@dataclass(eq=False, slots=True)
class Loop(Statement):
    """Repeats until a jump leaves it."""

    BODIES, COST = ("body",), Cost.SCALAR
    body: Body = field(default_factory=list)
    # The most turns that it takes, if that is known before the run.
    length: Atom | None = None
    # What does the same for a block of particles, if anything does.
    shortcut: "Product | None" = None
    # Whether its turns are independent, but for sums.
    vectorises: bool = False


@dataclass(eq=False, slots=True)
class Block(Statement):
    BODIES = ("body",)
    body: Body = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Jump(Statement):
    """To the end of an enclosing block."""

    block: Block


@dataclass(eq=False, slots=True)
class Together(Statement):
    """Its body uses the thread's arena, so one particle runs all of it before the next starts."""

    BODIES, COST = ("body",), Cost.UNSAFE
    body: Body = field(default_factory=list)
    # Whether it can go if nothing reads what it assigns.
    is_pure: bool = False


@dataclass(eq=False, slots=True)
class Recursion(Statement):
    """Runs `start`, which holds the first `Recurse` to `body`."""

    BODIES = "start", "body"
    # The number of the fault for calls that are nested too deeply, and of that for a full heap.
    faults: tuple[int, int]
    start: Body = field(default_factory=list)
    body: Body = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Recurse(Statement):
    """Runs `entering`, which sets the parameters, the target's body, and then `leaving`."""

    BODIES = "entering", "leaving"
    target: Recursion
    entering: Body = field(default_factory=list)
    leaving: Body = field(default_factory=list)


@dataclass(eq=False, slots=True)
class ParticleLoop(Statement):
    """Its body runs for each `COLUMN` of the work area, up to `count`, which is never zero."""

    OPERANDS, BODIES = ("count",), ("body",)
    vectorises: bool
    body: Body = field(default_factory=list)
    # Set once the variables have their places in memory.
    count: Var | None = None


@dataclass(eq=False, slots=True)
class BlockCall(Statement):
    """An assignment for all particles at once, by a kernel that reads and writes whole rows."""

    OPERANDS, TARGETS = ("value",), ("target",)
    target: Var
    value: Apply
    # Those of the target and of each operand, once the variables have their places in memory.
    rows: tuple[int, ...] = ()

    @property
    def function(self) -> Any:
        return self.value.op.over_block


@dataclass(eq=False, slots=True)
class Product(Statement):
    """For all particles at once: a matrix of the data times a vector in each one's `source`."""

    OPERANDS = ("source", "start", "stride", "matrix", "rows", "columns", "down", "across")
    TARGETS = ("target",)
    target: Var
    source: Var
    # Where the vector is in its array.
    start: Atom
    stride: Atom
    # The matrix's address, its shape, and its strides in bytes.
    matrix: Atom
    rows: Atom
    columns: Atom
    down: Atom
    across: Atom


COLUMN = Var(int, "i")
COUNT = Var(int, "count", control_cell=abi.COUNT)
# The count, rounded up to whole vectors. The spare columns hold nothing of use.
PADDED = Var(int, "padded")
# A particle's position in its population: the cell has that of the first in the block.
LANE = Var(int, "lane", control_cell=abi.FIRST)
ARENA = Var(int, "arena", control_cell=abi.ARENA)


def kind_of(value: Expr) -> type:
    return value.kind if isinstance(value, Var | Apply) else type(value)


def cost_of(node: Statement | Expr) -> Cost:
    if isinstance(node, Statement):
        return cost_of(node.value) if isinstance(node, Assign) else node.COST
    return node.cost if isinstance(node, Apply) else Cost.VECTOR


def variables_in(value: Expr | Area) -> tuple[Var, ...]:
    return (value,) if isinstance(value, Var) else getattr(value, "variables", ())


def substituted(value: Any, values: Mapping[Var, Expr]) -> Any:
    """An expression or any other operand, with `values` in place of those variables."""
    if isinstance(value, Apply):
        return value.op(*(substituted(operand, values) for operand in value.operands))
    return values.get(value, value) if isinstance(value, Var) else value


def renamed(node: Any, names: Mapping[Var, Var]) -> Any:
    """A copy of the statement, with other variables. It shares the statements inside it."""
    fields = *node.OPERANDS, *node.TARGETS
    return replace(node, **{name: substituted(getattr(node, name), names) for name in fields})


def reads(node: Statement) -> list[Var]:
    """What `node` itself reads, apart from the statements inside it."""
    return [var for name in node.OPERANDS for var in variables_in(getattr(node, name))]


def writes(node: Statement) -> list[Var]:
    return [getattr(node, name) for name in node.TARGETS]


def bodies(node: Statement) -> list[Body]:
    return [getattr(node, name) for name in node.BODIES]


def walk(*nodes: Statement) -> Iterator[Statement]:
    pending = list(reversed(nodes))
    while pending:
        yield (node := pending.pop())
        for name in node.BODIES[::-1]:
            pending += reversed(getattr(node, name))


def find(kind: type[_S], *nodes: Statement) -> list[_S]:
    return [node for node in walk(*nodes) if isinstance(node, kind)]


def rewrite(body: Body, replacement: Callable[[Statement], Body]) -> None:
    """Put `replacement(node)` in place of each statement, from the innermost out."""
    for node in body:
        for name in node.BODIES:
            rewrite(getattr(node, name), replacement)
    body[:] = [new for node in body for new in replacement(node)]


def variables(*nodes: Statement) -> list[Var]:
    """In order of first mention."""
    return list(dict.fromkeys(v for node in walk(*nodes) for v in reads(node) + writes(node)))


def mention_counts(*nodes: Statement) -> Counter[Var]:
    return Counter(var for node in walk(*nodes) for var in reads(node) + writes(node))


def write_counts(*nodes: Statement) -> Counter[Var]:
    return Counter(var for node in walk(*nodes) for var in writes(node))


def written(*nodes: Statement) -> set[Var]:
    return set(write_counts(*nodes))


def escaping_jumps(*nodes: Statement) -> set[Block]:
    """The blocks outside `nodes` that are jumped to from inside them."""
    inside = list(walk(*nodes))
    targets = {node.block for node in inside if isinstance(node, Jump)}
    return targets.difference(inside)


def whole_recursions(*nodes: Statement) -> list[Recursion]:
    """Those that call no recursion around them, outermost first. Each has a stack of its own."""
    return [
        recursion
        for recursion in find(Recursion, *nodes)
        if {call.target for call in find(Recurse, recursion)} <= {*find(Recursion, recursion)}
    ]


def suspends(*nodes: Statement) -> bool:
    return any(node.ends_step for node in walk(*nodes))


def stepping_loops(*nodes: Statement) -> list[Loop]:
    """Those in which a step may end."""
    return [loop for loop in find(Loop, *nodes) if suspends(loop)]


def reached(starts: Iterable[_T], graph: Mapping[_T, Iterable[_T]]) -> set[_T]:
    """The `starts`, and all that they lead to."""
    found, pending = set[_T](), list(starts)
    while pending:
        if (own := pending.pop()) not in found:
            found.add(own)
            pending += graph.get(own, ())
    return found


def has_answer(call: Statement) -> bool:
    """False for a call into Python whose result has never been seen. Nothing follows such a one."""
    return not any(check.holds is False for check in find(Check, call))
