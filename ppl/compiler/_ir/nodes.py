"""The statements of a lowered program."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(eq=False, slots=True)
class Var:
    """A bool, an int or a float; with a `size`, a flat array of them."""

    kind: type
    name: str = ""
    # For an input: its entry in the precomputation, or else the generated code that reads it.
    source: int | str | None = None
    size: "Atom | None" = None


Atom = Var | bool | int | float


class Cost(enum.IntEnum):
    # A loop over particles vectorises with it.
    VECTOR = enum.auto()
    SCALAR = enum.auto()
    # Nor may it see the garbage that a particle computes after a fault.
    UNSAFE = enum.auto()
    # And it is kept even if its result is unused.
    EFFECT = enum.auto()


@dataclass(eq=False, slots=True)
class Assign:
    """`text` is Python, with `{0}`, `{1}` and so on for the operands."""

    targets: tuple[Var, ...]
    text: str
    operands: tuple[Atom, ...]
    cost: Cost = Cost.VECTOR


@dataclass(eq=False, slots=True)
class Fresh:
    """The array's old elements will not be read again."""

    array: Var


@dataclass(eq=False, slots=True)
class Load:
    target: Var
    array: Var
    index: Atom


@dataclass(eq=False, slots=True)
class Store:
    array: Var
    index: Atom
    value: Atom


@dataclass(eq=False, slots=True)
class Check:
    """Unless `holds`, the particle has the fault with this number."""

    holds: Atom
    number: int


@dataclass(eq=False, slots=True)
class Ask:
    """Abandon the step, until Python has answered the question in the control cells."""


@dataclass(eq=False, slots=True)
class Suspend:
    """The end of a step."""

    # Variables that last beyond it, even if nothing reads them.
    keeps: tuple[Var, ...] = ()


@dataclass(eq=False, slots=True)
class If:
    test: Atom
    then: "Body" = field(default_factory=list)
    orelse: "Body" = field(default_factory=list)
    # Whether it holds work that only some callers ask for, which must cost the others nothing.
    is_option: bool = False


@dataclass(eq=False, slots=True)
class Loop:
    """Repeats until a jump leaves it."""

    body: "Body" = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Block:
    body: "Body" = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Jump:
    """To the end of an enclosing block."""

    block: Block


Statement = Assign | Fresh | Load | Store | Check | Ask | Suspend | If | Loop | Block | Jump
Body = list[Statement]


def move(target: Var, value: Atom) -> Assign:
    if not isinstance(value, Var):
        return Assign((target,), "{0}", (target.kind(value),))
    return Assign((target,), "{0}" if value.kind is target.kind else cast(target.kind), (value,))


def cast(kind: type) -> str:
    return {bool: "{0} != 0", int: "int64({0})", float: "float64({0})"}[kind]


def bodies(node: Statement) -> tuple[Body, ...]:
    if isinstance(node, If):
        return node.then, node.orelse
    return (node.body,) if isinstance(node, Loop | Block) else ()


def walk(*nodes: Statement) -> Iterator[Statement]:
    pending = list(reversed(nodes))
    while pending:
        yield (node := pending.pop())
        for body in reversed(bodies(node)):
            pending += reversed(body)


def reads(node: Statement) -> list[Var]:
    """What `node` itself reads, apart from the statements inside it."""
    atoms: tuple[Atom, ...] = ()
    match node:
        case Assign():
            atoms = node.operands
        case Load():
            atoms = node.array, node.index
        case Store():
            atoms = node.index, node.value
        case Check():
            atoms = (node.holds,)
        case If():
            atoms = (node.test,)
    return [atom for atom in atoms if isinstance(atom, Var)]


def writes(node: Statement) -> tuple[Var, ...]:
    match node:
        case Assign():
            return node.targets
        case Load():
            return (node.target,)
        case Store() | Fresh():
            return (node.array,)
    return ()


def variables(*nodes: Statement) -> list[Var]:
    """In order of first mention."""
    return list(dict.fromkeys(v for node in walk(*nodes) for v in (*reads(node), *writes(node))))


def escaping_jumps(*nodes: Statement) -> set[Block]:
    """The blocks outside `nodes` that are jumped to from inside them."""
    inside = list(walk(*nodes))
    targets = {node.block for node in inside if isinstance(node, Jump)}
    return targets.difference(inside)


def suspends(*nodes: Statement) -> bool:
    return any(isinstance(node, Suspend) for node in walk(*nodes))
