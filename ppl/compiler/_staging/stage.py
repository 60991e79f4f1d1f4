"""The state of one translation: the program so far, and what each name stands for."""

import contextlib
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._row_layouts import Question
from ppl.compiler._staging import values
from ppl.compiler._staging.precomputation import Failure, Precomputation
from ppl.compiler._staging.values import Known, Scalar, Unusable, Value
from ppl.modeling import ItemType

# Numba takes about a minute over this many.
MOST_STATEMENTS = 6000
TOO_LARGE = "it is too large once its helpers are inlined; use loops over arrays"
NOT_ITS_OWN = "it writes to an array that is not its own; copy the array first"
_ALIASED = "it writes to an array that may have a second name; give each a `.copy()`"
_VAGUE = "it writes to an array that may hold ints or floats; give it a `dtype`"

Operand = Value | ir.Atom
Types = type | frozenset[type]
# An operation, or any function that builds an expression from atoms.
Formula = Callable[..., ir.Expr]


class Location(NamedTuple):
    filename: str
    line: int


class Surroundings(NamedTuple):
    """The attributes of `Stage` that depend on the point in the model."""

    env: dict[Hashable, Value]
    location: Location | None
    logarithms: dict[ir.Var, Value]
    turns: tuple[tuple[Known, Value | None], ...]


class Refusal(Exception):
    """The model is outside what the compiler takes."""

    def __init__(self, reason: str, location: Location | None) -> None:
        super().__init__(reason)
        self.reason, self.location = reason, location


class Unreachable(Exception):
    """Control does not get past this point: it has jumped, or met a fault."""


@dataclass(frozen=True)
class CompilePlan:
    """What the program is for, and what earlier attempts at this translation have shown."""

    # A filter needs no offers, and is quicker to compile and to run without them.
    takes_offers: bool = False
    # Of the items of the model's `Stream`, if it has one.
    item_type: ItemType | None = None
    # Whether particles keep the latest value of each name, as they will have no paths.
    forgets: bool = False
    # The expressions whose arrays are written to, and so cannot be worked out before the run.
    written_origins: frozenset[Hashable] = frozenset()
    # Whether to translate only the branches that the present data take.
    specialises: bool = False


@dataclass
class Sharing:
    """An array is copied where paths join, which is right only if no write could tell."""

    writes: dict[ir.Var, Location | None] = field(default_factory=dict)
    # For each such copy, the arrays that it was copied from: data have no storage.
    sources: defaultdict[ir.Var, list[Any]] = field(default_factory=lambda: defaultdict(list))
    aliased: set[ir.Var] = field(default_factory=set)
    written_origins: set[Hashable] = field(default_factory=set)
    # The arrays that are passed to Python, which must be the same for all particles.
    asked: dict[ir.Var, Location | None] = field(default_factory=dict)
    # The arrays whose type in NumPy depends on the path, and the types that it may be.
    vague: dict[ir.Var, frozenset[type]] = field(default_factory=dict)

    def check_writes(self) -> set[Hashable]:
        """Follow each write back through the copies. Gives the origins of known arrays there."""
        origins = set(self.written_origins)
        for written, location in self.writes.items():
            reached = [written]
            for storage in reached:
                sources = self.sources[storage]
                if storage in self.aliased:
                    raise Refusal(_ALIASED, location)
                if storage in self.vague:
                    raise Refusal(_VAGUE, location)
                if any(source.storage is None and not source.origins for source in sources):
                    raise Refusal(NOT_ITS_OWN, location)
                origins.update(*(source.origins for source in sources))
                reached += {source.storage for source in sources if source.storage} - set(reached)
        return origins

    def check_questions(self, varying: set[ir.Var]) -> None:
        for array, location in self.asked.items():
            if array in varying:
                raise Refusal(
                    "its frame or mask may differ between particles; pass those as data", location
                )


class Stage:
    # Calls a function on stand-ins. The interpreter supplies it.
    call: Callable[..., Value]

    def __init__(self, precomputation: Precomputation, plan: CompilePlan) -> None:
        self.precomputation, self.plan, self.sharing = precomputation, plan, Sharing()
        self.body: ir.Body = []
        self.env: dict[Hashable, Value] = {}
        # Names that outlast their calls or loops, and that no later turn of a loop can read.
        self.leftovers: set[Hashable] = set()
        # The methods that a view of data may have from another library than NumPy.
        self.foreign_methods: frozenset[str] = frozenset()
        # The innermost line of the user's code, and whether the code that is running is ppl's own.
        self.location: Location | None = None
        self.is_trusted = True
        # Whether it is inside an `njit` helper.
        self.is_jitted = False
        self.faults: dict[tuple[str, Location | None], int] = {}
        # The argument of each `exp`, so that its `log` costs nothing.
        self.logarithms: dict[ir.Var, Value] = {}
        # The results of a unary minus: as exponents, they are likely to be negative.
        self.negations: set[ir.Var] = set()
        # For each item of a `range`, the counter of the loop that it comes from.
        self.counters: dict[ir.Atom, Value] = {}
        # The lengths of the loops around this point where they are known, and their counters.
        self.turns: list[tuple[Known, Value | None]] = []
        self.questions: list[Question] = []
        self.items_read = ir.Var(int, "items_read")
        self._inputs: dict[int, ir.Var] = {}
        self._named: set[ir.Var] = set()
        self._emitted = 0

    def emit(self, *statements: ir.Statement) -> None:
        self.body += statements
        self._emitted += len(statements)
        # Loops are translated several times, so this counts far more than the program holds.
        if self._emitted > 30 * MOST_STATEMENTS:
            self.refuse(TOO_LARGE)

    @contextlib.contextmanager
    def into(self, body: ir.Body) -> Iterator[None]:
        """Emit to `body`, up to the point where control cannot go on."""
        outer = self.body, self.location, self.is_trusted
        self.body = body
        try:
            with contextlib.suppress(Unreachable):
                yield
        finally:
            self.body, self.location, self.is_trusted = outer

    def take_back(self, start: int) -> ir.Body:
        """Remove the statements from the position `start` of the present body on, and give them."""
        taken, self.body[start:] = self.body[start:], []
        return taken

    @contextlib.contextmanager
    def option(self, test: Operand) -> Iterator[None]:
        """A branch for work that only some callers ask for. It changes no name."""
        node, env = ir.If(self.atom(test), is_option=True), dict(self.env)
        with self.into(node.then):
            yield
        self.emit(node)
        self.env = env

    def surroundings(self) -> Surroundings:
        return Surroundings(dict(self.env), self.location, self.logarithms, tuple(self.turns))

    def at(self, point: Surroundings, body: ir.Body) -> contextlib.AbstractContextManager[None]:
        """Once the model is staged: go back to a point in it, and emit to `body`."""
        self.env, self.location, self.logarithms = dict(point.env), point.location, point.logarithms
        return self.into(body)

    def compute(self, formula: Formula, *operands: Operand, types: Types | None = None) -> Scalar:
        """A new variable. `types` are what it may be in Python, if not just the formula's type."""
        value = formula(*map(self.atom, operands))
        result = _new_scalar(types or ir.kind_of(value))
        self.emit(ops.move(result.var, value))
        return result

    def copy(self, value: Value, types: Types | None = None) -> Scalar:
        """The number in a new variable, converted if `types` are given."""
        return self.compute(lambda same: same, value, types=types or values.types_of(value))

    def read(
        self, types: Types, address: Value | ir.Area, cell: int = 0, is_byte: bool = False
    ) -> Scalar:
        result, start = (
            _new_scalar(types),
            address if isinstance(address, ir.Area) else self.atom(address),
        )
        self.emit(ir.Read(result.var, start, cell, is_byte))
        return result

    def atom(self, value: Operand) -> ir.Atom:
        if isinstance(value, ir.Var | int | float):
            return value
        if isinstance(value, Scalar):
            return value.var
        if not isinstance(value, Known) or type(value.value) not in values.KINDS:
            self.refuse(
                f"it uses {values.describe(value)} as a number; use a bool, an int or a float"
            )
        kind = values.KINDS[type(value.value)]
        if kind is int and not -(2**63) <= value.value < 2**63:
            self.refuse("it uses an integer beyond 64 bits; make that a float")
        if value.entry is None:
            number: ir.Atom = kind(value.value)
            return number
        return self._inputs.setdefault(value.entry, ir.Var(kind, "input", value.entry))

    def name(self, var: ir.Var, name: str) -> None:
        """A variable keeps the first name that the user gives it."""
        if var not in self._named and not self.is_trusted:
            var.name = name
            self._named.add(var)

    def check(self, holds: Operand, problem: str) -> None:
        number = self.faults.setdefault((problem, self.location), len(self.faults) + 1)
        if (atom := self.atom(holds)) is not True:
            self.emit(ir.Check(atom, number))
        if atom is False:
            raise Unreachable

    def require(self, problem: str, formula: Formula, *operands: Operand) -> None:
        """A check that Python makes, and that ppl's own formulas do not need."""
        if not self.is_trusted:
            self.check(self.compute(formula, *operands), problem)

    def fault(self, problem: str) -> NoReturn:
        """Python raises an error here."""
        self.check(False, problem)
        raise Unreachable

    def refuse(self, reason: str) -> NoReturn:
        raise Refusal(reason, self.location)

    def require_usable(self, value: Value) -> None:
        if values.is_a(value, Unusable):
            self.refuse(values.literal(value["reason"]))

    def fold(self, function: Callable[..., Any], *arguments: Value, record: bool = False) -> Known:
        """Have Python make the call, before the run."""
        known: Sequence[Any] = arguments
        result = self.precomputation.call(function, *known, record=record)
        if result.value is Failure:
            self.fault("an error in Python")
        return result

    def decide(self, function: Callable[..., Any], *arguments: Value) -> Any:
        """The result of such a call, on which the program may depend."""
        return self.rely_on(self.fold(function, *arguments))

    def rely_on(self, known: Known) -> Any:
        return self.precomputation.rely_on(known)

    def known_items(self, items: Value) -> list[Value]:
        """Those of a known tuple or list. The program then depends on their number."""
        return [
            self.fold(operator.getitem, items, Known(i)) for i in range(self.decide(len, items))
        ]

    def known_entries(self, table: Value) -> dict[Any, Value]:
        """Those of a known dict. The program then depends on its keys."""
        return {k: self.fold(operator.getitem, table, Known(k)) for k in self.decide(tuple, table)}


def _new_scalar(types: Types) -> Scalar:
    types = types if isinstance(types, frozenset) else frozenset([types])
    return Scalar(ir.Var(values.widest(types)), types)
