"""Tells a user what the compiler makes of a model."""

import inspect
from dataclasses import dataclass
from typing import Any

from ppl.accumulators import Plugins, resolve_plugins
from ppl.compiler._compiled import CompiledModel, describe
from ppl.compiler._ir import nodes as ir
from ppl.compiler._staging.stage import CompilePlan, Refusal
from ppl.modeling import Model, require_model, type_of_items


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
    """Whether `model` compiles, and what it then keeps between steps. It does not run the model.

    The items of a `Stream` are taken to be floats.
    """
    name = require_model(model).__name__
    has_stream = bool(model._data and model._data.streams)
    plan = CompilePlan(item_type=type_of_items([0.0]) if has_stream else None)
    try:
        compiled = CompiledModel(model, resolve_plugins(accumulators), plan)
        compiled.program.kernel  # noqa: B018 (the back end may refuse too)
    except Refusal as refusal:
        reason = describe(refusal.reason, refusal.location)
        return Explanation(False, reason, f"{name} does not compile: {reason}")
    program, storage = compiled.program, compiled.program.storage
    live = [var for var in storage.state if any(var in names for names in program.live.values())]

    def listed(variables: list[ir.Var]) -> str:
        return ", ".join(dict.fromkeys(_shown(compiled, var) for var in variables)) or "nothing"

    data = inspect.signature(model._function).parameters
    pace = (
        "particles may end a step at different places, so each runs on its own"
        if program.place in storage.varying
        else "all particles end each step at the same place, so they run together"
    )
    lines = [
        f"{name} compiles: {pace}",
        f"  kept per particle: {listed([var for var in live if var in storage.varying])}",
        f"  shared by all: {listed([var for var in live if var not in storage.varying])}",
        f"  data, also shared: {', '.join(data) or 'none'}",
    ]
    return Explanation(True, None, "\n".join(lines))


def _shown(compiled: CompiledModel, var: ir.Var) -> str:
    size = "" if var.size is None else f"[{compiled.size_of(var)}]"
    is_hidden = var.name in ("", "j") and var in compiled.program.counters
    name = "a loop counter" if is_hidden else var.name or "a temporary"
    return f"{name} ({var.kind.__name__}{size})"
