"""What a kernel can call beside `math`. Those with no body work only in machine code.

Nothing here checks an address. `_instructions.py` has the instructions of each.
"""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
# So many floats, on which `+`, `-` and `*` act at once.
Lanes: TypeAlias = Annotated[Any, "lanes"]
LANES = 8
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def _native_only(function: F) -> F:
    def refuse(*_: object) -> None:
        raise TypeError(f"{function.__name__} works only in a kernel")

    refuse.__name__ = refuse.__qualname__ = function.__name__
    return refuse  # type: ignore[return-value]


def vector_range(count: int, is_long: bool = False) -> range:
    """For a loop whose turns are independent, and so can be vectorised. No other loop is.

    If its body `is_long`, as with a polynomial, several vectors are worked on at once.
    """
    return range(count)


def bits_of(x: float) -> int:
    return int(np.float64(x).view(np.int64))


def float_of(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


def shift_down(bits: int, places: int) -> int:
    """`>>`, with zeros in place of the sign."""
    return bits % 2**64 >> places


def select(test: bool, a: Any, b: Any) -> Any:
    """With no branch: both are worked out."""
    return a if test else b


def likely(test: bool) -> bool:
    """With the hint to lay the code out for it being true."""
    return test


def larger(a: float, b: float) -> float:
    """Only the promise that neither is NaN lets a running maximum vectorise."""
    return max(a, b)


def add_in_any_order(total: float, term: float) -> float:
    """It lets a sum vectorise. The rounding then depends on the width of a processor's vectors."""
    return total + term


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """With one rounding, where the processor can."""
    return a * b + c


def polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """From the constant term up."""
    return sum(coefficient * x**degree for degree, coefficient in enumerate(coefficients))


def address_of(array: NDArray[Any]) -> int:
    """The address of its data. It does not keep the array alive."""
    return int(array.__array_interface__["data"][0])


@_native_only
def floats_in_a_vector() -> int:
    """Of this processor: a constant."""


@_native_only
def floats_at(address: int) -> Array:
    """It has no length."""


@_native_only
def ints_at(address: int) -> Ints:
    """It has no length."""


@_native_only
def floats_on_stack(count: int) -> Array:
    """`count` is a constant. They start as garbage."""


@_native_only
def ints_on_stack(count: int) -> Ints:
    """`count` is a constant. They start as garbage."""


@_native_only
def lanes_at(address: int) -> Lanes:
    """The floats from there on."""


@_native_only
def lanes_of(x: float) -> Lanes:
    """The same in each."""


@_native_only
def store_lanes(address: int, lanes: Lanes) -> None:
    """To the floats from there on."""


@_native_only
def sum_lanes(lanes: Lanes) -> float:
    """In the same order on any processor."""


@_native_only
def read_shared(address: int) -> int:
    """An integer that other threads change. What they wrote before it can then be read."""


@_native_only
def write_shared(address: int, value: int) -> None:
    """See `read_shared`."""


@_native_only
def add_shared(address: int, value: int) -> int:
    """In one step that no thread can cut into. Gives what was there before."""


@_native_only
def pause() -> None:
    """Tells the processor that this thread is waiting for another."""


@_native_only
def call_for_int(address: int, arguments: tuple[int, ...]) -> int:
    """Call the C function at an address."""


@_native_only
def call_special(address: int, *floats: float) -> float:
    """Call a function of `scipy.special.cython_special`."""


@_native_only
def items_at(arrays: tuple[Any, ...], index: int, stretches: bool) -> tuple[Any, ...]:
    """One of each. If it `stretches`, an array with one element gives that at any index."""


@_native_only
def stored(value: tuple[Any, ...]) -> int:
    """The address of a copy on the stack, which lasts until this line runs again."""


@_native_only
def loaded(kind: type[T], address: int) -> T:
    """What was `stored` there."""


@_native_only
def part_of(array: T, first: int, count: int) -> T:
    """`array.ravel()[first : first + count]`."""


@_native_only
def pairs_at(table: Array, indices: int, mask: int) -> tuple[Lanes, Lanes]:
    """`table[k]` and `table[k + 1]`, where `k` is `mask &` each integer from that address on.

    It takes a third as long as two gathers.
    """


@_native_only
def nans_at(address: int) -> int:
    """A bit for each of `2 * LANES` floats from there on, which is set if that is NaN."""


def trailing_zeros(bits: int) -> int:
    """`bits` is not 0."""
    return (bits & -bits).bit_length() - 1
