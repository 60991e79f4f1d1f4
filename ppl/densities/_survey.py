"""Finds a model's sites, and that they are the same wherever it looks."""

from typing import NamedTuple

import numpy as np

from ppl.compiler.gradients import NO_ROWS, Evaluator, controls, evaluate_rows
from ppl.densities._faults import Faults
from ppl.densities._kernels import Kernels
from ppl.densities._sites import FixedSites
from ppl.modeling import MOST_NUMBERS

# The points at which to look for the sites, and those to compare if the sites may change.
_MOST_TRIES, _COMPARED = 200, 24


class Survey(NamedTuple):
    # The length of the position, and a hash of the sites.
    size: int
    signature: int
    sites: FixedSites


def survey(kernels: Kernels, faults: Faults) -> Survey:
    evaluator, rng = kernels.evaluator(controls.LISTS_SITES), np.random.default_rng(0)
    found, agreeing = None, 0
    for turn in range(_MOST_TRIES):
        if status := _list_sites(kernels, evaluator, rng, 2 / (1 + turn % 3) ** 2):
            faults.require_suitable(status)
        else:
            size, signature = evaluator.control[[controls.SIZE, controls.SIGNATURE]].tolist()
            found, agreeing = found or Survey(size, signature, _listed(evaluator)), agreeing + 1
            if (size, signature) != found[:2]:
                faults.require_suitable(controls.OTHER_SITES)
        program = evaluator.program
        if program.lists_without_position or agreeing == (
            1 if program.has_fixed_sites else _COMPARED
        ):
            break
    if found is None:
        raise faults.everywhere(status)
    return found


def _list_sites(
    kernels: Kernels, evaluator: Evaluator, rng: np.random.Generator, spread: float
) -> int:
    """At a random position, which is made longer until it suffices. Gives the status."""
    is_blind, statuses = evaluator.program.lists_without_position, np.zeros(1, np.int64)
    for room in (2**power for power in range(10, MOST_NUMBERS.bit_length() + 3, 3)):
        position = rng.uniform(-spread, spread, (1, 0 if is_blind else room))
        evaluator.control[controls.SIZE] = MOST_NUMBERS if is_blind else room
        kernels.drive(evaluator, evaluate_rows, position, NO_ROWS, NO_ROWS, np.empty(1), statuses)
        if statuses[0] != controls.SHORT_POSITION:
            return int(statuses[0])
    raise ValueError(f"{kernels.name} draws over {MOST_NUMBERS:,} numbers in one run")


def _listed(evaluator: Evaluator) -> FixedSites:
    sites, used = evaluator.program.sites, evaluator.control[controls.TAPE_USED]
    rows = evaluator.tape[:used].view(np.int64).reshape(-1, sites.row_width)
    return FixedSites(rows, sites.sites, evaluator.known)
