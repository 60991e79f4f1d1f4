"""Copies a stack that holds nothing mutable. With no aliasing to keep, it needs no `Copier`."""

from types import GeneratorType
from typing import Any

from ppl.tasks._copier import RANGE_ITERATOR, copy_range_iterator
from ppl.tasks._lowering.scope import POINT
from ppl.tasks._program import programs_by_code
from ppl.tasks._sharing import ATOMS


def copy_scalar_stack(generator: Any, shared: dict[int, Any]) -> Any:
    """An unprimed twin of a suspended generator; None if that takes a `Copier`."""
    program = programs_by_code.get(id(generator.gi_code))
    if program is None or program.resume is None or not generator.gi_suspended:
        return None
    variables = generator.gi_frame.f_locals
    number = variables[POINT]
    point = program.points[number]
    copied = {}
    for name in point.variables:
        try:
            value = variables[name]
        except KeyError:
            continue
        kind = type(value)
        if kind in ATOMS:
            pass
        elif kind is RANGE_ITERATOR and name in program.counters:
            value = copy_range_iterator(value)
        elif name == point.delegate and kind is GeneratorType:
            # Only this frame can refer to a generator that was lowered for the task's stack.
            inner = programs_by_code.get(id(value.gi_code))
            value = inner and inner.options.on_task_stack and copy_scalar_stack(value, shared)
            if not value:
                return None
        elif id(value) not in shared:
            return None
        copied[name] = value
    return program.resume(number, copied)
