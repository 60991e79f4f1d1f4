"""Counts the statements that a run takes, for the choice of engine."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ppl.compiler._ir import nodes as ir

# For the lengths of some nested loops, the number of statements that are inside just those.
Work = Counter[tuple[ir.Atom | None, ...]]


def work_in(body: ir.Body, lengths: tuple[ir.Atom | None, ...] = ()) -> Work:
    """Both sides of a branch count, but not what only some callers ask for.

    a = f()
    loop n times:       ->      {(): 2, (n,): 2}
        b = g()
        c = h()
    """
    work = Work({lengths: len(body)})
    for node in body:
        if not (isinstance(node, ir.If) and node.is_option):
            for inner in ir.bodies(node):
                work += work_in(
                    inner, (*lengths, node.length) if isinstance(node, ir.Loop) else lengths
                )
    return work


def total_of(work: Work, known: Sequence[Any], usual: float = math.inf) -> float:
    """A loop whose length is not known before the run takes the `usual` number of turns."""

    def turns(length: ir.Atom | None) -> float:
        if isinstance(length, ir.Var):
            return max(float(known[length.source]), 0.0)  # type: ignore[index]
        return usual if length is None else max(length, 0)

    nests = ((count, [*map(turns, lengths)]) for lengths, count in work.items())
    return sum(count * math.prod(nest) for count, nest in nests if all(nest))
