"""Runs a few particles through a program, to learn what its calls into Python give."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.compiler import _abi as abi
from ppl.compiler import _arena as arena
from ppl.compiler._gradients.controls import SCORES
from ppl.compiler._heap.host import HeapPlan, Host
from ppl.compiler._heap.serving import Arena
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.evaluation import Evaluation, Stopped
from ppl.compiler._staging.draws import SLOT
from ppl.numerics import address_of, bits

# About a fifth of a second. A call that they do not reach is learned in the run itself.
_STATEMENTS, _PARTICLES = 100_000, 8


def try_out(body: ir.Body, plan: HeapPlan, known: Sequence[Any], sites: int) -> None:
    """Raises `Unforeseen`, or a `Refusal` of a call. There are at most so many `sites`."""
    wanted = [call for call in plan.calls.values() if not call.is_foreseen]
    if not wanted:
        return
    host, variables = Host(plan, known), ir.variables(*body)
    memory, zeros = Arena.borrow(host), np.zeros(abi.SITE_CELLS * (2 * sites + 1), np.int64)
    cells = {abi.ARENA: memory.address, abi.SITES: address_of(zeros), abi.OFFERS: address_of(zeros)}
    inputs = {var: var.kind(known[var.source]) for var in variables if var.source is not None}
    inputs |= {var: cells[var.control_cell] for var in variables if var.control_cell in cells}
    inputs[SCORES] = True
    streams = [var for var in variables if var.control_cell == abi.STREAM]
    turns, answers = _STATEMENTS, dict[int, Any]()
    for slot in range(_PARTICLES):
        # No particle may use up the turns of the others, which may take other branches.
        evaluation = Evaluation(inputs | {SLOT: slot}, share := turns // 2)
        memory.begin(answers)
        with contextlib.suppress(Stopped), np.errstate(all="ignore"):
            for step, _ in enumerate(itertools.chain([None], evaluation.steps(body))):
                if all(host.counts[call] for call in wanted):
                    break
                evaluation.values |= dict.fromkeys(streams, bits.branch(slot + 1, step))
                arena.begin_step(memory.address, step % 2)
        memory.end(0)
        turns -= share - evaluation.turns
    memory.give_back()
