"""Decides where each variable of a program lives."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ppl.compiler import _abi as abi
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.liveness import read_before_written


@dataclass(frozen=True)
class Storage:
    """A variable with no place here is a local of the kernel, or of one of its loops."""

    varying: set[ir.Var]
    state: list[ir.Var]
    # The scalars that have a row of `work`, and those that have a cell of `shared`.
    rows: dict[ir.Var, int]
    cells: dict[ir.Var, int]
    # Their sizes come from the data, so their places are inputs, after all the others.
    arrays: list[ir.Var]
    inputs: list[ir.Var]


def assign_storage(
    body: ir.Body,
    varying: set[ir.Var],
    state: Iterable[ir.Var],
    fixed_rows: dict[ir.Var, int],
    is_one_loop: bool,
) -> Storage:
    """A row goes to what is state, or passes from one loop over particles to another."""
    mentioned, kept = ir.variables(*body), set(state)
    arrays = sorted((v for v in mentioned if v.size is not None), key=lambda v: v not in kept)
    sizes = [array.size for array in arrays if isinstance(array.size, ir.Var)]
    ordered = [var for var in dict.fromkeys([*mentioned, *state]) if var in kept]
    loops = ir.find(ir.ParticleLoop, *body)
    uses = Counter(var for loop in loops for var in ir.variables(loop))
    if not is_one_loop:  # A shared loop around a loop may carry a value to its next turn.
        uses.update(var for loop in loops for var in read_before_written(loop.body, ()))
    uses.update(2 * ir.variables(*ir.find(ir.BlockCall, *body)))
    scalars = [
        v for v in dict.fromkeys([*ordered, *mentioned]) if v.size is None and not v.is_input
    ]
    in_rows = [
        v for v in scalars if v in varying and v not in fixed_rows and (v in kept or uses[v] > 1)
    ]
    return Storage(
        varying,
        ordered,
        fixed_rows | {var: row for row, var in enumerate(in_rows, abi.FIRST_STATE_ROW)},
        {
            var: cell
            for cell, var in enumerate(v for v in scalars if v in kept and v not in varying)
        },
        arrays,
        [var for var in dict.fromkeys([*mentioned, *sizes]) if var.source is not None],
    )
