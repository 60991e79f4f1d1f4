"""How a kernel finds what Python has prepared for it."""

from typing import Any

from numpy.typing import NDArray


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])
