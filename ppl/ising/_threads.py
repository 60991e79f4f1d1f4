"""Splits the work of a Numba kernel among threads."""

import concurrent.futures
from collections.abc import Callable
from typing import Any, TypeVar

from ppl.ising._jit import jitable
from ppl.numerics import submit

T = TypeVar("T")


def run_as_team(function: Callable[..., T], team: int, *arguments: Any) -> list[T]:
    """`function(member, team, *arguments)` for each member at once. The caller is member 0."""
    if team == 1:
        return [function(0, 1, *arguments)]
    futures = [submit(function, member, team, *arguments) for member in range(1, team)]
    try:
        return [function(0, team, *arguments), *(future.result() for future in futures)]
    except BaseException:
        concurrent.futures.wait(futures)  # They write to memory that the caller may use again.
        raise


@jitable
def share(member: int, team: int, size: int, block: int) -> tuple[int, int]:
    """A member's part of `range(size)`, in whole blocks, so that sums do not depend on the team."""
    blocks = (size + block - 1) // block
    return blocks * member // team * block, min(blocks * (member + 1) // team * block, size)
