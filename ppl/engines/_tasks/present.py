"""Takes model tasks with no history apart, and makes them again."""

import os
from collections import defaultdict
from collections.abc import Generator, Sequence
from types import CellType, FunctionType, GeneratorType
from typing import Any

import numpy as np

from ppl.accumulators import Link, Withheld, base_of, decoded, encoded, is_hidden, links
from ppl.errors import SaveFileError
from ppl.modeling import (
    BODY_RUNTIMES,
    Given,
    ModelTask,
    Pin,
    Prefix,
    Run,
    attributes_of,
    fill,
    handled,
)
from ppl.storage import (
    Codec,
    Last,
    Misfit,
    Present,
    Unsavable,
    advanced,
    refusal,
    rows_and_nodes,
    subject_of,
)
from ppl.tasks import PREFIX, Frame, Program, delegate_of, is_ours, programs_by_code, refusals

_RUNTIME = BODY_RUNTIMES[False]


def latest_links(trace: Link) -> list[Any]:
    """The last of each name, oldest first."""
    found: dict[str, Any] = {}
    for link in links(trace):
        if link[2] is not Withheld and not is_hidden(link[1]):
            found.setdefault(base_of(link[1]), link)
    return list(found.values())[::-1]


def present_of(runs: Sequence[Run], step: int, codec: Codec) -> Present:
    everyone = range(len(runs))
    try:
        places = codec.pack([_place_of(run, codec) for run in runs])
    except Unsavable as error:
        raise refusal(error) from None
    try:
        plugins = [[attributes_of(plugin) for plugin in run.plugins] for run in runs]
        accumulators = codec.pack(plugins)
    except Unsavable as error:
        raise error.of(f"an accumulator's attribute `{error.keys[0]}`") from None
    tallies = {
        "log_prior": [float(run.log_prior) for run in runs],
        "log_likelihood": [float(run.log_likelihood) for run in runs],
        "log_correction": [float(run.log_correction) for run in runs],
        "missing": [run.missing for run in runs],
        "scored": [run.rng.step + run.surplus for run in runs],
        "items_read": [run.items_read for run in runs],
    }
    return Present(
        len(runs),
        step,
        rows_and_nodes(places, everyone),
        _latest(runs, codec),
        {name: np.array(values) for name, values in tallies.items()},
        rows_and_nodes(accumulators, everyone),
    )


def tasks_of(present: Present, first: ModelTask, codec: Codec) -> list[ModelTask]:
    """`first` is one that has not started."""
    tasks = [first.copy() for _ in range(present.size)]
    runs = [task._attachment for task in tasks]

    def each(rows: Any, node: Any) -> Any:
        return zip([runs[row] for row in rows], codec.column(node, len(rows), {}), strict=True)

    for rows, node in present.places:
        for run, place in each(rows, node):
            run.unstarted, run.last_family = None, None
            if place is not None:
                run.body, run.reply = _body_of(place["calls"]), place.get("reply")
    for name, rows, indices, node in present.latest:
        for (run, value), index in zip(each(rows, node), indices.tolist(), strict=True):
            if name is None:
                run.returned = value
            else:
                run.trace = (run.trace, decoded(name, index), value, 0, None)
    for rows, node in present.accumulators:
        for run, states in each(rows, node):
            for plugin, attributes in zip(run.plugins, states, strict=False):
                fill(plugin, attributes)
    tallies = {name: values.tolist() for name, values in present.tallies.items()}
    for slot, (task, run) in enumerate(zip(tasks, runs, strict=True)):
        own = {name: values[slot] for name, values in tallies.items()}
        run.log_prior, run.log_likelihood = own["log_prior"], own["log_likelihood"]
        run.log_correction = own["log_correction"]
        run.common.has_corrections |= bool(run.log_correction)
        run.missing, run.items_read = own["missing"], own["items_read"]
        run.rng.step, run.surplus = present.step, own["scored"] - present.step
        if run.likelihood_plugin is not None:
            vars(run.likelihood_plugin).setdefault("total", run.log_likelihood)
        task._snapshot = task._events = None  # They were those of the start.
        if run.body is None:
            task.close()
    return tasks


def _latest(runs: Sequence[Run], codec: Codec) -> list[Last]:
    found: defaultdict[tuple[str | None, int], list[Any]] = defaultdict(list)
    for slot, run in enumerate(runs):
        for _, name, value, *_ in latest_links(run.trace):
            index = encoded(name)
            found[base_of(name), len(index)].append((slot, index, value))
        if run.returned is not None:
            found[None, 0].append((slot, (), run.returned))
    latest = []
    for (name, rank), entries in found.items():
        slots, indices, values = zip(*entries, strict=True)
        table = np.array(indices, np.int64).reshape(len(slots), rank)
        groups = codec.pack(values, subject_of(name))
        for rows, node in rows_and_nodes(groups, range(len(slots))):
            latest.append(Last(name, np.array(slots)[rows], table[rows], node))
    return latest


def _place_of(run: Run, codec: Codec) -> dict[str, Any] | None:
    calls: list[dict[str, Any]] = []
    generator, takes_reply = run.body, True
    while type(generator) is GeneratorType:
        code = generator.gi_code
        if is_ours(code.co_filename):  # It only passes requests on, perhaps through a handler.
            variables = generator.gi_frame.f_locals  # type: ignore[union-attr]
            is_handler = code.co_name == handled.__name__
            calls += [_handler_fields(variables["handler"])] if is_handler else []
            generator = variables["body"] if is_handler else delegate_of(generator)
            continue
        if (program := programs_by_code.get(id(code))) is None:
            why = refusals.get(id(code), "its generator is kept in a variable")
            raise SaveFileError(f"cannot save a call of {code.co_name} with history=False: {why}")
        frame = program.frame_of(generator)
        calls.append(_call_of(frame, codec))
        generator, takes_reply = delegate_of(generator), program.points[frame.point].takes_reply
    return ({"calls": calls} | ({"reply": run.reply} if takes_reply else {})) if calls else None


def _handler_fields(handler: Prefix | Pin) -> dict[str, Any]:
    if isinstance(handler, Prefix):
        return {"prefix": handler.prefix}
    return {"given": handler.given, "observed": handler.observed}


def _call_of(frame: Frame, codec: Codec) -> dict[str, Any]:
    program, held = frame.program, frame.variables
    point, code = program.points[frame.point], program.code
    place = f"{os.path.basename(code.co_filename)} line {point.line}"
    for name in point.variables:
        if name.startswith(PREFIX) and name not in (*point.loops, point.delegate):
            raise SaveFileError(
                f"cannot save {program.lowered.descriptions.get(name, 'a value')}, at {place}: "
                "with history=False a `yield` must be a statement of its own, outside any `with`"
            )
    cells = dict(zip(program.cells, frame.cells, strict=True))
    functions = [
        function
        for function in codec.inventory.functions_with(code)
        if all(cells[name] is cell for name, cell in _closure(function).items())
        or len(codec.inventory.functions_with(code)) == 1
    ]
    if not functions:
        raise SaveFileError(
            f"cannot save the call of {code.co_name} at {place}: with history=False, define that "
            "function outside the model"
        )
    variables = {n: held[n] for n in point.variables if n in held and not n.startswith(PREFIX)}
    for name in sorted(point.cells - set(code.co_freevars)):
        variables |= {name: held[name]} if name in held else {}
    return {
        "function": functions[0],
        "yield": point.number,
        "loops": [{"over": held[name], "taken": 0} for name in point.loops],
        "variables": variables,
    }


def _closure(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _body_of(calls: list[dict[str, Any]]) -> Any:
    """A generator that waits where those calls did."""
    inner: Any = None
    for call in reversed(calls):
        if "function" in call:
            inner = _resumed(call, inner)
            continue
        given = call.get("given")
        handler = (
            Pin(given, call["observed"]) if isinstance(given, Given) else Prefix(call["prefix"])
        )
        inner.send(None)
        inner = _RUNTIME.adopt(handled(inner, handler, is_under_way=True))
    inner.send(None)
    return inner


def _resumed(call: dict[str, Any], inner: Any) -> Any:
    """Its first step leads to its `yield`, and runs nothing."""
    function, variables = call["function"], dict(call["variables"])
    program: Program | None = _RUNTIME.for_values.program(function.__code__, function.__globals__)
    if program is None:
        raise Misfit(f"{function.__name__} cannot be resumed: {refusals[id(function.__code__)]}")
    numbers = [point.number for point in program.points]
    point = program.points[index := numbers.index(call["yield"], 1)]
    for name, loop in zip(point.loops, call["loops"], strict=True):
        variables[name] = advanced(loop["over"], loop["taken"])
    if point.delegate:
        variables[point.delegate] = inner or _RUNTIME.adopt(_reply())
    outer = _closure(function)
    cells = tuple(
        outer.get(name) or (CellType(variables[name]) if name in variables else CellType())
        for name in program.cells
    )
    return program.generator(Frame(program, index, variables, cells))


def _reply() -> Generator[Any, Any, Any]:
    """Stands for the request in `yield from observe(...)`."""
    return (yield None)
