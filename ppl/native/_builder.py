"""The types of a kernel's values, and llvmlite's builder with what Python's semantics need."""

import contextlib
import hashlib
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ppl.native._intrinsics import LANES, Array, Flags, Ints, Lanes
from ppl.native._machine import floats_in_a_vector

BOOL, BYTE, INT32, INT = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLOAT, POINTER, VOID = ir.DoubleType(), ir.PointerType(), ir.VoidType()
VECTOR = ir.VectorType(FLOAT, LANES)
NUMBERS = {bool: BOOL, int: INT, float: FLOAT}
MOST_AXES = 3
Value = Any


class ArrayType(ir.LiteralStructType):  # type: ignore[misc]
    """The address of the first element, and the length of each axis; 1 for those that it lacks."""

    def __init__(self, cell: Any) -> None:
        super().__init__([POINTER, *[INT] * MOST_AXES])
        self.cell = cell


class TupleType(ir.LiteralStructType):  # type: ignore[misc]
    def __init__(self, parts: Sequence[Any], fields: Sequence[str] = ()) -> None:
        super().__init__(parts)
        self.fields = fields


_PLAIN = NUMBERS | {
    None: VOID,
    Lanes: VECTOR,
    Array: ArrayType(FLOAT),
    Ints: ArrayType(INT),
    Flags: ArrayType(BYTE),
}


def type_of(annotation: Any) -> Any:
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    if fields := getattr(annotation, "_fields", None):
        return TupleType([type_of(annotation.__annotations__[name]) for name in fields], fields)
    if typing.get_origin(annotation) is tuple:
        return TupleType([*map(type_of, typing.get_args(annotation))])
    raise TypeError(f"a kernel cannot hold {annotation}")


class _Distinct(ir.MDValue):  # type: ignore[misc]
    """Metadata that is told apart by identity. A loop's begins with itself."""

    def __init__(self, module: Any, *items: Any) -> None:
        super().__init__(module, (), str(len(module.metadata)))
        self.items = items

    def descr(self, text: list[str]) -> None:
        items = (self, *self.items) if self.items else ()
        text += ("distinct !{", ", ".join(item.get_reference() for item in items), "}\n")

    __eq__, __hash__ = object.__eq__, object.__hash__


class _Callee(ir.Value):  # type: ignore[misc]
    """A pointer, with the type of function that llvmlite wants to know of it."""

    def __init__(self, pointer: Value, function_type: Any) -> None:
        self.get_reference, self.function_type = pointer.get_reference, function_type


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """It writes the body of one function."""

    def __init__(self, function: Any) -> None:
        entry, start = function.append_basic_block(), function.append_basic_block()
        super().__init__(start)
        self._entry = ir.IRBuilder(entry)
        self._entry.position_before(self._entry.branch(start))
        # Marks the accesses to memory in a loop whose turns are independent.
        self._accesses: _Distinct | None = None

    def variable(self, kind: Any, count: int | None = None, is_zero: bool = False) -> Value:
        """The address of one or more, on the stack."""
        address = self._entry.alloca(kind, count)
        address.type, address.align = POINTER, 64 if count else None
        if is_zero:
            self._entry.store(kind(None), address)
        return address

    def constant(self, value: Any) -> Value:
        if isinstance(value, np.ndarray):
            cell = FLOAT if value.dtype == np.float64 else INT
            return self.array(self.table(value.tobytes()), cell, INT(len(value)))
        if isinstance(value, tuple):
            return self.tuple_of([*map(self.constant, value)])
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) not in NUMBERS:
            raise TypeError(f"a kernel cannot hold {value!r}")
        return (
            INT((value + 2**63) % 2**64 - 2**63)
            if type(value) is int
            else NUMBERS[type(value)](value)
        )

    def table(self, content: bytes) -> Value:
        """The address of a constant."""
        if (name := hashlib.sha256(content).hexdigest()) not in self.module.globals:
            table = ir.GlobalVariable(self.module, ir.ArrayType(BYTE, len(content)), name)
            table.initializer = table.value_type(bytearray(content))
            table.global_constant, table.linkage = True, "private"
            table.align, table.type = 64, POINTER
        return self.module.globals[name]

    def array(self, start: Value, cell: Any, *lengths: Value) -> Value:
        return self._joined(ArrayType(cell), [start, *lengths, *[INT(1)] * MOST_AXES])

    def tuple_of(self, parts: Sequence[Value]) -> Value:
        return self._joined(TupleType([part.type for part in parts]), parts)

    def parts(self, whole: Value) -> list[Value]:
        return [self.extract_value(whole, at) for at in range(len(whole.type.elements))]

    def convert(self, value: Value, kind: Any) -> Value:
        """From bool to int to float, and never back."""
        if isinstance(kind, TupleType):
            pairs = zip(self.parts(value), kind.elements, strict=True)
            return self._joined(kind, [self.convert(*pair) for pair in pairs])
        if value.type == kind and getattr(kind, "cell", 0) == getattr(value.type, "cell", 0):
            return value
        if value.type == BOOL and kind in (INT, FLOAT):
            return self.convert(self.zext(value, INT), kind)
        if (value.type, kind) == (INT, FLOAT):
            return self.sitofp(value, FLOAT)
        raise TypeError(f"{value.type} is given in place of {kind}")

    def widened(self, *values: Value, least: Any = BOOL) -> list[Value]:
        """To one type."""
        kind = widest(least, *(value.type for value in values))
        return [self.convert(value, kind) for value in values]

    def truth(self, value: Value) -> Value:
        if value.type == FLOAT:
            return self.fcmp_unordered("!=", value, FLOAT(0))
        return value if value.type == BOOL else self.icmp_signed("!=", value, value.type(0))

    def choose(self, test: Value, then: Callable[[], Value], orelse: Callable[[], Value]) -> Value:
        """Only one of the two is worked out."""
        starts, after, ends = [self.new_block() for _ in range(2)], self.new_block(), []
        self.cbranch(self.truth(test), *starts)
        for start, make in zip(starts, (then, orelse), strict=True):
            self.position_at_end(start)
            ends.append((make(), self.block))
        kind = widest(*(value.type for value, _ in ends))
        self.position_at_end(after)
        result = self.phi(kind)
        for value, end in ends:
            with self.goto_block(end):
                result.add_incoming(self.convert(value, kind), end)
                self.branch(after)
        return result

    def new_block(self) -> Any:
        return self.append_basic_block()

    def read(self, start: Value, index: Value, cell: Any) -> Value:
        return self.marked(self.load(self._at(start, index, cell), typ=cell))

    def write(self, start: Value, index: Value, value: Value) -> None:
        self.marked(self.store(value, self._at(start, index, value.type)))

    def call_c(self, name: str, result: Any, *arguments: Value) -> Value:
        """A function of the C library, of Python's, or of LLVM's."""
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [a.type for a in arguments]), name)
        return self.call(self.module.globals[name], arguments)

    def call_at(self, address: Value, result: Any, arguments: Sequence[Value]) -> Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(_Callee(self.inttoptr(address, POINTER), kind), arguments)

    def marked(self, access: Value) -> Value:
        if self._accesses is not None:
            access.set_metadata("llvm.access.group", self._accesses)
        return access

    def go_to(self, block: Any) -> None:
        """Unless control cannot get here. What follows is written to that block."""
        if not self.block.is_terminated:
            self.branch(block)
        self.position_at_end(block)

    @contextlib.contextmanager
    def loop(
        self, vectorises: bool = False, is_long: bool = False
    ) -> Iterator[Callable[[Value], None]]:
        """Gives a function to mark the branch back. Telling LLVM what to do halves its time."""
        outer, hints = self._accesses, [["llvm.loop.unroll.disable"]]
        if vectorises:
            self._accesses = _Distinct(self.module)
            vectors = min(16 // floats_in_a_vector(), 4) if is_long else 1
            hints += [["llvm.loop.parallel_accesses", self._accesses]]
            hints += [["llvm.loop.interleave.count", INT32(vectors)]]
        else:
            hints += [["llvm.loop.isvectorized", INT32(1)]]
        marks = _Distinct(self.module, *map(self.module.add_metadata, hints))
        yield lambda branch: branch.set_metadata("llvm.loop", marks)
        self._accesses = outer

    def _at(self, start: Value, index: Value, cell: Any) -> Value:
        return self.gep(start, [index], inbounds=True, source_etype=cell)

    def _joined(self, kind: Any, parts: Sequence[Value]) -> Value:
        whole = ir.Constant(kind, ir.Undefined)
        for at in range(len(kind.elements)):
            whole = self.insert_value(whole, parts[at], at)
        return whole


def widest(*kinds: Any) -> Any:
    """Any type that is no number counts as the widest."""
    ranks = {BOOL: 0, INT: 1, FLOAT: 2}
    return max(kinds, key=lambda kind: ranks.get(kind, 3))
