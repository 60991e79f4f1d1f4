"""Judges from one task how much memory each particle takes."""

import itertools
from typing import NamedTuple

import numpy as np

from ppl.accumulators import Link, links
from ppl.modeling import Run, suspended_generators

# What a site and a task cost beside their arrays.
_PER_SITE, _PER_TASK = 12, 200


class StepSize(NamedTuple):
    """In numbers of eight bytes."""

    # Of the sites that the step added, and of the task after it.
    sites: int
    state: int


def size_of_step(run: Run, start: Link) -> StepSize:
    """Before that step, its trace ended at `start`."""
    new = [link[2] for link in itertools.takewhile(lambda at: at is not start, links(run.trace))]
    held = {id(v): v for g in suspended_generators(run) for v in g.gi_frame.f_locals.values()}
    # Arrays that cannot be written to are shared.
    own = [v for v in held.values() if type(v) is np.ndarray and v.flags.writeable]
    sites = sum(_PER_SITE + (v.nbytes // 8 if type(v) is np.ndarray else 0) for v in new)
    return StepSize(sites, _PER_TASK + sum(v.nbytes // 8 for v in own if v.flags.owndata))
