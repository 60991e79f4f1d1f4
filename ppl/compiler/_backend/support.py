"""The lowerings of the operations that no library has a function for."""

import ctypes

from ppl.compiler import _abi as abi
from ppl.numerics import bits, intrinsics, kernel


def call_special_from_python(address: int, *floats: float) -> float:
    kind = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * len(floats), ctypes.c_int)
    return float(kind(address)(*floats, 0))


@kernel()
def find(table: int, key: int) -> int:
    """In a hash table of a mask, and then pairs of a key and a value; 0 if it is absent."""
    cells = intrinsics.ints_at(table)
    at = key & cells[0]
    while cells[2 * at + 2] != 0 and cells[2 * at + 1] != key:
        at = (at + 1) & cells[0]
    value: int = cells[2 * at + 2]
    return value


@kernel(inline=True)
def offered(offer: int, spaced_slot: int, width: int) -> int:
    """The address of the value for this slot, plus the offer's flags; 0 if there is none."""
    slot = spaced_slot * bits.SLOT_UNSPACING
    while offer != 0:
        cells = intrinsics.ints_at(offer)
        place = slot - cells[abi.FIRST_SLOT]
        if 0 <= place < cells[abi.SLOT_COUNT]:
            run = place // cells[abi.GROUP] if 0 < cells[abi.GROUP] <= place else 0
            if cells[abi.RUNS] != 0:
                run = intrinsics.ints_at(cells[abi.RUNS])[place]
            density = intrinsics.floats_at(cells[abi.DENSITIES])[max(run, 0)]
            if density == density and run >= 0:
                address: int = cells[abi.VALUES] + 8 * run * width + cells[abi.FLAGS]
                return address
        offer = cells[abi.NEXT]
    return 0


@kernel(inline=True)
def new_row(site: int, lane: int, width: int) -> int:
    """The address of the next row of a trace. A full one goes on counting, in a spare last row."""
    cells = intrinsics.ints_at(site)
    row: int = cells[abi.BUFFER] + 8 * (width + 1) * min(cells[abi.USED], cells[abi.CAPACITY])
    cells[abi.USED] += 1
    intrinsics.ints_at(row)[0] = lane
    return row


@kernel(inline=True)
def spend(fuel: int, turns: int, refill: int) -> int:
    """What is left; negative if the kernel must return, so that Python can see a Ctrl-C."""
    return fuel - turns if fuel >= turns else intrinsics.read_shared(refill) - 1
