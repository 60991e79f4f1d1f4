"""The state of one translation: the program so far, and what each name stands for."""

import collections
import contextlib
import enum
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ppl.compiler._heap.host import Call
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._refusals import Location, Refusal
from ppl.compiler._staging.plans import CompilePlan, Learned, Replan
from ppl.compiler._staging.precomputation import Failure, error_of
from ppl.compiler._staging.sharing import Sharing
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Struct, Unusable, Value
from ppl.modeling import Frozen
from ppl.ode import SolverFailure
from ppl.tasks import is_users

# LLVM takes tens of seconds over this many.
MOST_STATEMENTS = 6000
TOO_LARGE = "it is too large once its helpers are inlined; use loops over arrays"
ANY_ARRAY = object()
IN_PYTHON = "an error in Python"
HEAP_IS_FULL, TOO_DEEP = "a heap that is full", "a recursion that is too deep"
HEAPS_ARE_FULL = "heaps that are full together"
SOLVER_FAILS = "a failure of `solve_ode`", None

Operand = Value | ir.Atom
Types = type | frozenset[type]
# An operation, or any function that builds an expression from atoms.
Formula = Callable[..., ir.Expr]


class Surroundings(NamedTuple):
    """The attributes of `Stage` that depend on the point in the model."""

    env: dict[Hashable, Value]
    location: Location | None
    logarithms: dict[ir.Var, Value]
    turns: tuple[tuple[Known, Value | None], ...]


class Unreachable(Exception):
    """Control does not get past this point: it has jumped, or met a fault."""


class Long(Exception):
    """The program has about so many statements, and a compact one may be shorter."""

    def __init__(self, size: float) -> None:
        self.size = size


class Position(NamedTuple):
    """Where the translation is in the source."""

    # The innermost line of the user's code, and its expression or statement.
    location: Location | None = None
    users_node: Hashable = None
    # What an object that is made here comes from.
    origin: Hashable = None
    # Whether the code is ppl's own and needs no checks; whether it is another library's.
    is_trusted: bool = True
    is_foreign: bool = False


class Stage:
    # The interpreter supplies these. They call a function on stand-ins, compiled or in Python, and
    # put a record in the heap or take it out.
    call: Callable[..., Value]
    call_python: Callable[..., Value]
    boxed: Callable[[Struct], Struct]
    opened: Callable[[Struct], Value]

    def __init__(self, learned: Learned, plan: CompilePlan) -> None:
        self.learned, self.precomputation, self.tags = learned, learned.precomputation, learned.tags
        self.plan, self.sharing = plan, Sharing(plan.written_origins)
        self.body: ir.Body = []
        self.env: dict[Hashable, Value] = {}
        # Names that outlast their calls or loops, and that no later turn of a loop can read.
        self.leftovers: set[Hashable] = set()
        # The keys of the counts that go with a particle through all calls, as that of its draws.
        self.tallies: set[Hashable] = set()
        # The methods that a view of data may have from another library than NumPy.
        self.foreign_methods: frozenset[str] = frozenset()
        self.position = Position()
        # Inside a `try`: given a test and an error, it jumps to any handler of that if the test
        # fails, and tells whether there was one.
        self.throw: Callable[[ir.Atom, type], bool] | None = None
        # The blocks at whose ends those start.
        self.handlers: set[ir.Block] = set()
        # None outside `catch_warnings`.
        self.ignores_warnings: bool | None = None
        # The origin of each new table of pandas; None for an array that may be a part of one.
        self.tables: dict[Hashable, Hashable] = {}
        # What has been written to, in order: names, held objects, tags and `ANY_ARRAY`.
        self.writes: list[Hashable] = []
        # The calls whose results are not used.
        self.discarded: set[Hashable] = set()
        # If the translation goes on after a refusal, those that it has met.
        self.obstacles: list[Refusal] | None = None
        # Whether a compact program would differ, and the size at which that is then tried.
        self.may_shrink, self.longest = False, math.inf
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
        self.python_calls: dict[ir.Statement, Call] = {}
        # The name of the function of `scipy.special` at each address.
        self.specials: dict[ir.Atom, str] = {}
        # The array of the data whose address each entry of the precomputation is.
        self.data_at: dict[int | None, Known] = {}
        self.items_read = ir.Var(int, "items_read")
        # If draws are integrated out: the one whose noise is being staged, the name that each
        # statement of such a draw is for, and the line of every statement.
        self.noise_for: str | None = None
        self.integrated_names: dict[ir.Statement, str] = {}
        self.locations: dict[ir.Statement, Location | None] = {}
        # Whether a step then stands for several of the model's own.
        self.merges_steps = False
        # The bodies around the present one, and the calls into Python that they have made.
        self._around: list[ir.Body] = []
        self._made: dict[Hashable, tuple[ir.Body, ir.Statement, Value]] = {}
        self._inputs: dict[int, ir.Var] = {}
        self._named: set[ir.Var] = set()
        self._emitted = 0

    @property
    def location(self) -> Location | None:
        return self.position.location

    @property
    def is_trusted(self) -> bool:
        return self.position.is_trusted

    @property
    def origin(self) -> Hashable:
        return self.position.origin

    @contextlib.contextmanager
    def with_position(self, **changes: Any) -> Iterator[None]:
        outer, self.position = self.position, self.position._replace(**changes)
        try:
            yield
        finally:
            self.position = outer

    @contextlib.contextmanager
    def turning(self, length: Known, counter: Value | None) -> Iterator[None]:
        self.turns.append((length, counter))
        try:
            yield
        finally:
            self.turns.pop()

    def emit(self, *statements: ir.Statement) -> None:
        self.body += statements
        self._emitted += len(statements)
        for node in statements if self.plan.integrated else ():
            self.locations.setdefault(node, self.location)
        # Loops are translated several times, so this counts far more than the program holds.
        if self.may_shrink and self._emitted > 10 * self.longest and not self.plan.is_compact:
            raise Long(MOST_STATEMENTS)
        if self._emitted > 30 * MOST_STATEMENTS:
            self.refuse(TOO_LARGE, is_final=True)

    @contextlib.contextmanager
    def into(self, body: ir.Body) -> Iterator[None]:
        """Emit to `body`, up to the point where control cannot go on."""
        outer = self.body, self.position
        self._around.append(self.body)
        self.body = body
        try:
            with contextlib.suppress(Unreachable):
                yield
        finally:
            self.body, self.position = outer
            self._around.pop()

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """`make()`, unless each path to here has made it under this key, and it cannot change."""
        if key in self._made:
            body, node, value = self._made[key]
            if any(body is own for own in (self.body, *self._around)) and node in body:
                return value
        if values.constant_key(value := make()) is not None:
            self._made[key] = self.body, self.body[-1], value
        return value

    def bookmark(self) -> Callable[[], None]:
        """Gives a function that undoes what has been translated since."""
        start, env, position = len(self.body), dict(self.env), self.position

        def go_back() -> None:
            del self.body[start:]
            self.env, self.position = env, position

        return go_back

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
        self.env, self.logarithms, self._made = dict(point.env), point.logarithms, {}
        self.position = Position(point.location, point.location, point.location)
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
        self, types: Types, address: Operand, cell: ir.Expr = 0, is_byte: bool = False
    ) -> Scalar:
        result = _new_scalar(types)
        self.emit(ir.Read(result.var, self.atom(address), cell, is_byte))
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

    def fault_number(self, problem: str, at: Location | None) -> int:
        return self.faults.setdefault((problem, at), len(self.faults) + 1)

    def check(self, holds: Operand, problem: str, error: type | None = None) -> None:
        """`error` is what Python raises otherwise, if that is certain."""
        atom = self.atom(holds)
        if atom is not True and not (error and self.throw and self.throw(atom, error)):
            fault = SOLVER_FAILS if error is SolverFailure else (problem, self.location)
            number = self.fault_number(*fault)
            self.emit(ir.Check(atom, number))
        if atom is False:
            raise Unreachable

    def require(
        self, problem: str, formula: Formula, *operands: Operand, error: type | None = None
    ) -> None:
        """A check that Python makes, and that ppl's own formulas do not need."""
        if not self.is_trusted:
            self.check(self.compute(formula, *operands), problem, error)

    def fault(self, problem: str, error: type | None = None) -> NoReturn:
        """Python raises an error here."""
        self.check(False, problem, error)
        raise Unreachable

    def refuse(self, reason: str, is_final: bool = False) -> NoReturn:
        raise Refusal(reason, self.location, is_final)

    def replan(self, **changes: Any) -> NoReturn:
        """Start again. The branches that the data rule out go first, as they may be the cause."""
        if self.position.is_foreign:
            self.refuse("it calls a library's function that has no compiled form")
        raise Replan(
            replace(self.plan, **(changes if self.plan.specialises else {"specialises": True}))
        )

    def require_heap(self, why: str) -> None:
        """`why` is what the model keeps."""
        if self.plan.forgets:
            self.refuse(f"with history=False it cannot keep {why}")
        if not self.plan.has_heap:
            self.replan(has_heap=True)

    def promote(self, origins: frozenset[Hashable], why: str, to_heap: bool = True) -> NoReturn:
        """Start again, with the objects from `origins` held in variables, or else in the heap."""
        plan = self.plan
        if not to_heap and not origins <= plan.written_origins:
            self.replan(written_origins=plan.written_origins | origins)
        if origins <= plan.heap_origins:
            self.refuse(f"it cannot keep {why}, as it did not make that; copy it first", True)
        if plan.forgets:
            self.refuse(f"with history=False it cannot keep {why}", is_final=True)
        written, in_heap = plan.written_origins | origins, plan.heap_origins | origins
        self.replan(written_origins=written, heap_origins=in_heap, has_heap=True)

    def require_usable(self, value: Value) -> None:
        if values.is_a(value, Unusable):
            self.refuse(values.literal(value["reason"]))

    def fold(self, function: Callable[..., Any], *arguments: Value, record: bool = False) -> Known:
        """Have Python make the call, before the run."""
        known: Sequence[Any] = arguments
        result = self.precomputation.call(function, *known, record=record)
        if result.value is Failure:
            error = self.throw and self.decide(error_of, Known(function), *arguments)
            self.fault(IN_PYTHON, error)
        wholes = [own.origins for own in known if own.origins and not values.is_array(own)]
        if wholes and can_change(result.value):  # It may be a part of one.
            return Known(result.value, result.entry, frozenset[Hashable]().union(*wholes))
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


def can_change(value: Any) -> bool:
    """Whether a model may change it, or something in it, with no call into a library."""
    if isinstance(value, Frozen | type | enum.Enum):
        return False
    is_container = isinstance(value, list | tuple | dict | set | collections.deque | np.ndarray)
    return is_container or type(value) is SimpleNamespace or is_users(type(value))


def _new_scalar(types: Types) -> Scalar:
    types = types if isinstance(types, frozenset) else frozenset([types])
    return Scalar(ir.Var(values.widest(types), is_handle=values.Handle in types), types)
