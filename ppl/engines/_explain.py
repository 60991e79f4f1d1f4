"""Tells a user what the compiler makes of a model."""

import collections
import contextlib
import math
import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.accumulators import Plugins, resolve_plugins
from ppl.compiler import Call, CompiledModel, CompilePlan, Refusal, Var, describe, survey
from ppl.engines._compiled.engine import CompiledEngine
from ppl.engines._compiled.runner import LongStep
from ppl.engines._engine import NUMERICAL_ERRORS, BeyondCompiledCode, Setup, describe_error
from ppl.engines._integrable import marginalizing
from ppl.modeling import Model, Waiting, require_model, type_of_items
from ppl.syntax import signature_of

_PARTICLES, _MOST_STEPS, _MOST_SECONDS = 32, 10_000, 2.0


@dataclass(frozen=True, repr=False)
class Explanation:
    """Made by `explain`. Print it."""

    compiles: bool
    #: Why it does not compile, what to change, and the line; None if it does.
    reason: str | None
    _text: str

    def __repr__(self) -> str:
        return self._text


def explain(model: Model[Any], *, accumulators: Plugins = ()) -> Explanation:
    """Whether `model` compiles, what it keeps between steps, and what it leaves to Python.

    It tries the compiled model on a few particles. The items of a `Stream` are taken to be floats.
    """
    name = require_model(model).__name__
    has_stream = bool(model._data and model._data.streams)
    plan = CompilePlan(item_type=type_of_items([0.0]) if has_stream else None)
    setup = Setup(model, resolve_plugins(accumulators), 1, plan)
    try:
        compiled = CompiledModel(setup.model, setup.plugins, plan, setup.common)
        engine, compiled.is_trial = CompiledEngine(setup, compiled), True
    except Refusal as refusal:
        return _refused(setup, refusal)
    try:
        with warnings.catch_warnings(action="ignore"):  # They are for a real run to give.
            steps = _try(engine)
    except BeyondCompiledCode as beyond:
        return Explanation(False, str(beyond), f"{name} does not compile: {beyond}")
    except Exception as error:
        reason = describe_error(error)
        return Explanation(False, reason, f"{name} cannot run: {reason}")
    lines = [*_state(compiled.latest()), *_costs(compiled.latest(), steps)]
    if model._integrated:
        lines.append(f"  integrated out: {', '.join(model._integrated)}")
    if call := marginalizing(setup.model, setup.plugins, plan.item_type):
        lines.append(f"  could be integrated out exactly: {call}")
    return Explanation(True, None, "\n".join(lines))


def _try(engine: CompiledEngine) -> int:
    """Gives the number of steps. An error counts if it is no numerical one, or if all meet one."""
    population, rng = engine.start(_PARTICLES, 0, is_watched=False), np.random.default_rng(0)
    end, steps = math.inf, 0
    with contextlib.suppress(Waiting, LongStep):
        while steps < _MOST_STEPS and time.perf_counter() < end:
            step = population.advance(forgives=True)
            end = min(end, time.perf_counter() + _MOST_SECONDS)  # The first step also compiles.
            errors, logs = step.errors, step.log_weight
            for error in errors.values():
                if len(errors) == _PARTICLES or not isinstance(error, NUMERICAL_ERRORS):
                    raise error
            logs[list(errors)] = -np.inf
            if not step.observed or not np.isfinite(logs.max()):
                break
            weights, steps = np.exp(logs - logs.max()), steps + 1
            population.resample(rng.choice(_PARTICLES, _PARTICLES, p=weights / weights.sum()))
    return steps


def _refused(setup: Setup, first: Refusal) -> Explanation:
    obstacles, calls = survey(setup.model, setup.plugins, setup.common, setup.plan)
    reasons = [*dict.fromkeys(describe(own.reason, own.location) for own in (first, *obstacles))]
    lines = [f"{setup.model.__name__} does not compile: {reasons[0]}"]
    lines += [f"and {reason}" for reason in reasons[1:]]
    lines.append("So it runs on tasks, which are hundreds of times slower.")
    if places := [*dict.fromkeys(_place(call) for call in calls if call.description)]:
        lines.append("Once it compiles, these go to Python, at 10 µs or more a call:")
    return Explanation(False, reasons[0], "\n".join([*lines, *(f"  {own}" for own in places)]))


def _state(compiled: CompiledModel) -> list[str]:
    program, storage = compiled.program, compiled.program.storage
    live = [var for var in storage.state if any(var in names for names in program.live.values())]

    def listed(variables: list[Var]) -> str:
        return ", ".join(dict.fromkeys(_shown(compiled, var) for var in variables)) or "nothing"

    if program.segment is not None:
        pace = "each particle has a heap for what grows or is shared, and runs on its own"
        live = [var for var in live if var.name and var is not program.segment]
    elif program.place in storage.varying:
        pace = "particles may end a step at different places, so each runs on its own"
    else:
        pace = "all particles end each step at the same place, so they run together"
    shared = [var for var in live if var not in storage.varying and not var.is_handle]
    data = signature_of(compiled.model._function).parameters
    return [
        f"{compiled.model.__name__} compiles: {pace}",
        f"  kept per particle: {listed([var for var in live if var not in shared])}",
        f"  shared by all: {listed(shared)}",
        f"  data, also shared: {', '.join(data) or 'none'}",
    ]


def _shown(compiled: CompiledModel, var: Var) -> str:
    size = "" if var.size is None else f"[{compiled.size_of(var)}]"
    is_hidden = var.name in ("", "j") and var in compiled.program.counters
    name = "a loop counter" if is_hidden else var.name or "a temporary"
    return f"{name} ({'in the heap' if var.is_handle else var.kind.__name__ + size})"


def _costs(compiled: CompiledModel, steps: int) -> list[str]:
    if (host := compiled.host) is None:
        return []
    counts, seconds = collections.Counter[str](), dict[str, float]()
    for call in (call for call in host.plan.calls.values() if call.description):
        counts[place := _place(call)] += host.counts[call]
        seconds[place] = seconds.get(place, 0) + host.counts[call] * host.seconds.get(call, 0)
    lines = [f"  left to Python, for {_PARTICLES} particles over {steps:,} steps:"] * bool(counts)
    for place in sorted(counts, key=lambda own: -seconds[own]):
        each = float(f"{1e6 * seconds[place] / max(counts[place], 1):.2g}")
        cost = f"{counts[place]:,} × {each:,.0f} µs" if counts[place] else "not reached"  # noqa: RUF001
        lines.append(f"    {place}: {cost}")
    return lines


def _place(call: Call) -> str:
    return f"{call.description} at {call.location}"
