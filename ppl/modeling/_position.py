"""How far through the model's code a task has come."""

import contextlib
import functools
from collections.abc import Hashable
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from ppl.modeling._location import suspended_generators
from ppl.modeling._run import Run
from ppl.syntax import read_definition, while_counters
from ppl.tasks import Program, programs_by_code


class Position(NamedTuple):
    """Of a particle that waits after a step. The parts are only for comparing with others."""

    # The `yield`, with the calls that led to it.
    site: Hashable
    # The turn of each loop around it; None if that cannot be told.
    turns: Hashable | None
    # What it has observed; None after a factor.
    datum: Hashable | None


def position_of(run: Run) -> Position:
    site: list[Hashable] = []
    turns: list[Any] = []
    for generator in suspended_generators(run):
        if (program := programs_by_code.get(id(generator.gi_code))) is None:
            site.append((generator.__qualname__, generator.gi_frame.f_lasti))
            turns.append(None)
            continue
        frame = program.frame_of(generator)
        point, variables = program.points[frame.point], frame.variables
        site.append((program.code.co_qualname, point.line, point.number))
        turns += [_turn(variables.get(name)) for name in point.loops]
        counters = _while_counters(program, point.line)
        turns += [None] if counters is None else [variables.get(name) for name in counters]
    is_counted = all(isinstance(turn, int | float | np.number) for turn in turns)
    datum = None if run.last_family is NoneType else _datum(run.reply)
    return Position(tuple(site), tuple(turns) if is_counted else None, datum)


@functools.lru_cache(maxsize=1024)
def _while_counters(program: Program, line: int) -> list[str] | None:
    return while_counters(read_definition(program.code, program.namespace).node.body, line)


def _turn(iterator: Any) -> int | None:
    """From what an iterator would pickle: the next number of a range, or a position."""
    with contextlib.suppress(Exception):  # A generator, say, does not tell.
        match iterator.__reduce__():
            case (_, (range() as items,), position):
                return int(items.start + (position or 0) * items.step)
            case (_, _, int(position)) | (_, (_, int(position))) | (_, (int(position),)):
                return position
            case (kind, (first, *_), *_) if kind is zip or kind is map:
                return _turn(first)
    return None


def _datum(value: Any) -> Hashable:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.flat[:256].tobytes()
    return repr(value.item() if isinstance(value, np.generic) else value)
