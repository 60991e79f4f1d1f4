"""How far through the model's code a task has come."""

import ast
import contextlib
import functools
import itertools
import operator
from collections.abc import Hashable
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from ppl.modeling._location import suspended_generators
from ppl.modeling._run import Run
from ppl.modeling._stream import Cursor
from ppl.syntax import read_definition, while_counters, yields_in
from ppl.tasks import Program, programs_by_code


class Position(NamedTuple):
    """Of a particle that waits after a step. The parts are only for comparing with others."""

    # The `yield`, with the calls that led to it.
    site: Hashable
    # The turn of each loop around it; None if that cannot be told.
    turns: Hashable | None
    # The number of those loops.
    depth: int
    # What it has observed; None after a factor, or a constant that stands in the source.
    datum: Hashable | None


def position_of(run: Run) -> Position:
    site: list[Hashable] = []
    turns: list[Any] = []
    is_literal = False
    for generator in suspended_generators(run):
        if (program := programs_by_code.get(id(generator.gi_code))) is None:
            site.append((generator.__qualname__, generator.gi_frame.f_lasti))
            turns.append(None)
            continue
        frame = program.frame_of(generator)
        point, variables = program.points[frame.point], frame.variables
        site.append((program.code.co_qualname, point.line, point.number))
        turns += [_turn(variables.get(name)) for name in point.loops]
        counters, is_literal = _from_source(program, point.line, point.number)
        turns += [None] if counters is None else [variables.get(name) for name in counters]
    is_counted = all(isinstance(turn, int | float | np.number | tuple) for turn in turns)
    datum = None if run.last_family is NoneType or is_literal else _datum(run.reply)
    return Position(tuple(site), tuple(turns) if is_counted else None, len(turns), datum)


def scopes_of(run: Run) -> tuple[Hashable, list[Any]]:
    """The `yield` at which a run waits, and the generators and the loops' iterators around it."""
    generators = suspended_generators(run)
    scopes = list(generators)
    for generator in generators:
        if (program := programs_by_code.get(id(generator.gi_code))) is not None:
            frame = program.frame_of(generator)
            scopes += [frame.variables.get(name) for name in program.points[frame.point].loops]
    return tuple((g.gi_code, g.gi_frame.f_lasti) for g in generators), scopes


@functools.lru_cache(maxsize=1024)
def _from_source(program: Program, line: int, number: int | None) -> tuple[list[str] | None, bool]:
    """The counters of the `while` loops around a `yield`, and whether it observes a constant."""
    body = read_definition(program.code, program.namespace).node.body
    request = None if number is None else yields_in(body)[number].value
    is_literal = isinstance(request, ast.Call) and ast.Constant in map(type, request.args[1:2])
    return while_counters(body, line), is_literal


def _turn(iterator: Any) -> Hashable | None:
    """From what an iterator would pickle: a range's next number, or a position and a length.

    By the length, slices that start at different places do not seem to be at one turn.
    """
    if isinstance(iterator, Cursor):
        return iterator.position
    if type(iterator).__module__ == "itertools":  # Python 3.12 warns if those are pickled.
        return (repr(iterator),) if type(iterator) is itertools.count else None
    with contextlib.suppress(Exception):  # A generator, say, does not tell.
        match iterator.__reduce__():
            case (_, (range() as items,), position):
                return int(items.start + (position or 0) * items.step)
            case (kind, (first, *_), *_) if kind in (enumerate, zip):
                return _turn(first)
            case (_, (_,), int(position)):
                return position, operator.length_hint(iterator)
            case (_, (list(rest),)):  # Of a dict or a set.
                return len(rest)
    return None


def _datum(value: Any) -> Hashable:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.flat[:256].tobytes()
    return repr(value.item() if isinstance(value, np.generic) else value)
