"""Says where in a model something went wrong: the step, the site and the line."""

import ast
import inspect
import itertools
import operator
import os
from collections.abc import Iterator
from types import FrameType, NoneType, TracebackType
from typing import Any

from ppl.accumulators import canonical_name, format_name
from ppl.errors import ModelError
from ppl.modeling._frozen import WRITE_TO_DATA
from ppl.modeling._handlers import Prefix, handled
from ppl.modeling._requests import Request, Sample
from ppl.modeling._run import Run
from ppl.syntax import NoSourceError, dotted_name, read_definition
from ppl.tasks import PREFIX, delegation_chain, is_ours, is_users, programs_by_code

# The parts of an expression that can be evaluated again with no effect.
_PURE = (
    ast.Constant,
    ast.Name,
    ast.Tuple,
    ast.BinOp,
    ast.JoinedStr,
    ast.FormattedValue,
    ast.operator,
    ast.expr_context,
)
_NAME_POSITIONS = {"sample": 0, "observe": 2}


def annotate(error: Exception, run: Run, site: Any) -> None:
    """Add the place to `error`. `site` is None if the model's own code raised it.

    An error from the user's code keeps its type, except that a write to the data is a `ModelError`.
    """
    if run.is_ruled_out:
        return  # The error is about to be forgiven, and finding the place takes a millisecond.
    if site is None:
        entries = [entry for entry in _entries(error.__traceback__) if is_users(entry.tb_frame)]
        filename, line = (
            (entries[-1].tb_frame.f_code.co_filename, entries[-1].tb_lineno) if entries else ("", 0)
        )
        place = describe_location(run.rng.step, _site_being_built(error), filename, line)
    else:
        named = request_label(site) if isinstance(site, Request) else None
        place = describe_location(run.rng.step, named, *suspended_line(run))
    if run.missing and ("nan" in str(error).lower() or "NoneType" in str(error)):
        error.add_note("an earlier observation was missing; its `yield` gives that NaN or None")
    if difference := run.common.data.differences.first:  # It may be the cause.
        error.add_note(difference)
    if isinstance(error, ValueError) and "read-only" in str(error):
        raise ModelError(f"{error}: {WRITE_TO_DATA}{place}") from error
    if isinstance(error, ModelError):
        error.args = (f"{error}{place}",)
        return
    if isinstance(error, TypeError) and "'function' object is not iterable" in str(error):
        error.add_note("a submodel must be called: write `yield from sub(...)`")
    error.add_note(place.lstrip("\n"))


def describe_location(step: int, site: str | None, filename: str, line: int) -> str:
    parts = [f"step {step}", site and f"site {site}"]
    if filename and not is_ours(filename):
        parts.append(f"{os.path.basename(filename)} line {line}")
    return "\n  at " + ", ".join(filter(None, parts))


def label(name: Any, family: type | None) -> str | None:
    """The name of a site, or else what it is, if that is known."""
    if name is not None or family is None:
        return name and format_name(name)
    return "factor(...)" if family is NoneType else f"observe({family.__name__}(...), ...)"


def request_label(request: Request[Any]) -> str | None:
    family = type(getattr(request, "dist", None))
    if type(request) is Sample and request.name is None:
        return f"sample(None, {family.__name__}(...))"
    return label(request.name, family)


def loop_positions(run: Run) -> tuple[int, ...]:
    """How many turns each loop around the model's `yield` has left, where that can be told."""
    iterators: list[Any] = [
        value
        for frame in _suspended_frames(run)
        for name, value in frame.f_locals.items()
        if name.startswith(PREFIX) and isinstance(value, Iterator)
    ]
    for iterator in iterators:
        if isinstance(iterator, enumerate | zip):
            iterators += [part for part in iterator.__reduce__()[1] if isinstance(part, Iterator)]
    return tuple(left for left in map(operator.length_hint, iterators) if left)


def suspended_line(run: Run) -> tuple[str, int]:
    """The file and line of the `yield` at which the model waits."""
    frames = _suspended_frames(run)
    return (frames[-1].f_code.co_filename, frames[-1].f_lineno) if frames else ("", 0)


def _suspended_frames(run: Run) -> list[FrameType]:
    return [generator.gi_frame for generator in suspended_generators(run)]


def suspended_generators(run: Run) -> list[Any]:
    """Those of the user's code, outermost first."""
    found, chain = [], delegation_chain(run.body)
    while chain and (frame := (generator := chain.pop(0)).gi_frame) is not None:
        if _is_handler(frame):
            chain = delegation_chain(frame.f_locals["body"])
        elif not is_ours(frame.f_code.co_filename):
            found.append(generator)
    return found


def _entries(entry: TracebackType | None) -> list[TracebackType]:
    entries = []
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _is_handler(frame: FrameType) -> bool:
    return frame.f_globals is handled.__globals__ and frame.f_code.co_name == handled.__name__


def _site_being_built(error: Exception) -> str | None:
    """A bad parameter fails before `sample` is called, so the name is read from the source."""
    entries = _entries(error.__traceback__)
    in_model = [
        e
        for e in entries
        if e.tb_frame.f_code.co_flags & inspect.CO_GENERATOR and is_users(e.tb_frame)
    ]
    name = _enclosing_name(in_model[-1]) if in_model else None
    if name is None:
        return None
    for entry in reversed(entries):
        handler = entry.tb_frame.f_locals.get("handler") if _is_handler(entry.tb_frame) else None
        name = handler.apply(name) if isinstance(handler, Prefix) else name
    return format_name(name)


def _enclosing_name(entry: TracebackType) -> Any:
    frame = entry.tb_frame
    program = programs_by_code.get(id(frame.f_code))
    line, _, column, _ = next(
        itertools.islice(frame.f_code.co_positions(), entry.tb_lasti // 2, None)
    )
    try:
        definition = read_definition(program.code if program else frame.f_code, frame.f_globals)
    except NoSourceError:
        return None
    for call in ast.walk(definition.node):
        path = dotted_name(call.func) if isinstance(call, ast.Call) else None
        if not isinstance(call, ast.Call) or not path or path[-1] not in _NAME_POSITIONS:
            continue
        names = call.args[_NAME_POSITIONS[path[-1]] :][:1]
        names += [keyword.value for keyword in call.keywords if keyword.arg == "name"]
        start, end = (call.lineno, call.col_offset), (call.end_lineno, call.end_col_offset)
        inside = start <= (line, column) < end
        if inside and names and all(isinstance(node, _PURE) for node in ast.walk(names[0])):
            try:
                code = compile(ast.Expression(names[0]), "", "eval")
                return canonical_name(eval(code, frame.f_globals, frame.f_locals))
            except Exception:  # The name is at fault too; the first error is the one to report.
                return None
    return None
