"""The lowerings of the operations that no library has a function for."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload_method, register_model

from ppl.compiler import _abi as abi
from ppl.distributions import variates
from ppl.numerics import bits, kernel, memory

_UNSPACING = np.uint64(pow(int(bits.SLOT_SPACING), -1, 2**64))
INT, FLOAT = ir.IntType(64), ir.DoubleType()


class Instructions(NamedTuple):
    """`build(builder, *operands)` emits them with llvmlite's builder, and gives the result."""

    build: Callable[..., Any]


select = Instructions(ir.IRBuilder.select)
to_int = Instructions(lambda b, x: b.fptosi(x, INT) if x.type == FLOAT else b.zext(x, INT))
to_float = Instructions(lambda b, x: b.sitofp(x, FLOAT))


@Instructions
def call_special(builder: Any, address: Any, *floats: Any) -> Any:
    arguments = [*floats, ir.IntType(32)(0)]  # Cython's functions take a flag last.
    kind = ir.FunctionType(FLOAT, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


def call_special_from_python(address: int, *floats: float) -> float:
    kind = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * len(floats), ctypes.c_int)
    return float(kind(address)(*floats, 0))


@kernel()
def find(table: int, key: int) -> int:
    """In a hash table of a mask, and then pairs of a key and a value; 0 if it is absent."""
    cells = memory.ints_at(table)
    at = key & cells[0]
    while cells[2 * at + 2] != 0 and cells[2 * at + 1] != key:
        at = (at + 1) & cells[0]
    value: int = cells[2 * at + 2]
    return value


@kernel(inline=True)
def offered(offer: int, spaced_slot: int, width: int) -> int:
    """The address of the value for this slot, plus the offer's flags; 0 if there is none."""
    slot = np.int64(np.uint64(spaced_slot) * _UNSPACING)
    while offer != 0:
        cells = memory.ints_at(offer)
        place = np.uint64(slot - cells[abi.FIRST_SLOT])
        if place < np.uint64(cells[abi.SLOT_COUNT]):
            run = np.int64(place // np.uint64(cells[abi.GROUP]))
            density = memory.floats_at(cells[abi.DENSITIES])[run]
            if density == density:
                address: int = cells[abi.VALUES] + 8 * run * width + cells[abi.FLAGS]
                return address
        offer = cells[abi.NEXT]
    return 0


@kernel(inline=True)
def new_row(site: int, lane: int, width: int) -> int:
    """The address of the next row of a trace. A full one goes on counting, in a spare last row."""
    cells = memory.ints_at(site)
    row: int = cells[abi.BUFFER] + 8 * (width + 1) * min(cells[abi.USED], cells[abi.CAPACITY])
    cells[abi.USED] += 1
    memory.ints_at(row)[0] = lane
    return row


@kernel(inline=True)
def spend(fuel: int, turns: int, refill: int) -> int:
    """What is left; negative if the kernel must return, so that Python can see a Ctrl-C."""
    return fuel - turns if fuel >= turns else memory.read_shared(refill) - 1


class _RngType(types.Opaque):  # type: ignore[misc]
    """Points to a stream, a slot and a count of draws."""


register_model(_RngType)(models.OpaqueModel)
_RNG = _RngType("ppl_rng")


@intrinsic  # type: ignore[untyped-decorator]
def _new_rng(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once(builder, INT, 3), cgutils.voidptr_t)

    return _RNG(), generate


_cells_of = memory.conversion(_RNG, types.CPointer(types.int64), "bitcast")


def _add_method(name: str, transform: Any) -> None:
    def draw(rng):  # type: ignore[no-untyped-def] # Numba compares the annotations of the two.
        cells = _cells_of(rng)
        cells[2] += 1
        return transform(bits.leaf(bits.branch(cells[0], cells[2]), cells[1]))

    overload_method(_RngType, name)(lambda rng: draw)


_add_method("uniform", bits.uniform_from)
_add_method("normal", bits.normal_from)


@kernel()
def draw_log_gamma(stream: int, slot: int, drawn: int, shape: float) -> tuple[float, int]:
    rng = _new_rng()
    cells = _cells_of(rng)
    cells[0], cells[1], cells[2] = stream, slot, drawn
    return variates.log_gamma(rng, shape), cells[2]


@kernel()
def draw_binomial(stream: int, slot: int, drawn: int, n: int, p: float) -> tuple[int, int]:
    rng = _new_rng()
    cells = _cells_of(rng)
    cells[0], cells[1], cells[2] = stream, slot, drawn
    return variates.binomial(rng, n, p), cells[2]


@kernel()
def draw_poisson(stream: int, slot: int, drawn: int, rate: float) -> tuple[int, int]:
    rng = _new_rng()
    cells = _cells_of(rng)
    cells[0], cells[1], cells[2] = stream, slot, drawn
    return variates.poisson(rng, rate), cells[2]
