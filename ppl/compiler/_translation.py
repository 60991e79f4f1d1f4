"""Translates a model, and remembers the outcome for data of the same types."""

import functools
import inspect
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ppl.compiler import _library
from ppl.compiler._program import CompiledProgram, finish, lower_sites
from ppl.compiler._staging.interpreter import Interpreter
from ppl.compiler._staging.precomputation import Precomputation
from ppl.compiler._staging.stage import CompilePlan, Location, Refusal, Stage
from ppl.syntax import StageLog

_MOST_FUNCTIONS, _MOST_PER_FUNCTION = 256, 8

# A program, or else the reason and the place of a refusal.
_Outcome = CompiledProgram | tuple[str, Location | None]
_remembered: dict[Any, list[tuple[Precomputation, _Outcome]]] = {}
_lock = threading.Lock()


def program_for(
    model: Any, plugin: Any, common: Any, plan: CompilePlan
) -> tuple[CompiledProgram, list[Any]]:
    """The program, and the precomputed values that it needs. Raises `Refusal`."""
    roots, log = (model, plugin, common), StageLog(model.__name__)
    key = getattr(model._function, "__code__", None), type(plugin), plan
    for calls, outcome in () if log.is_dumping else _remembered.get(key, ()):  # noqa: B007
        if (values := calls.replay(roots)) is not None:
            log.done("reuse.txt", lambda: "an earlier translation fits")
            break
    else:
        log.done("source.py", functools.partial(_source_of, model._function))
        try:
            calls, outcome = _translate(roots, log, plan)
        except Exception as error:
            raise Refusal(log.report(error), None) from error
        calls.seal()
        values = calls.replay(roots)
        with _lock:
            _remembered[key] = [(calls, outcome), *_remembered.pop(key, ())][:_MOST_PER_FUNCTION]
            if len(_remembered) > _MOST_FUNCTIONS:
                del _remembered[next(iter(_remembered))]
    if not isinstance(outcome, CompiledProgram):
        raise Refusal(*outcome)
    if values is None:
        raise Refusal("what it reads from outside keeps changing; pass that as an argument", None)
    return outcome, values


def _translate(
    roots: Sequence[Any], log: StageLog, plan: CompilePlan
) -> tuple[Precomputation, _Outcome]:
    """Start again whenever an attempt shows that the plan must change."""
    _library.register_imported()
    stage = Stage(Precomputation(roots), plan)
    origins, refusal = stage.sharing.written_origins, None
    try:
        Interpreter(stage).run()
        sites = lower_sites(stage, log)
        origins = stage.sharing.check_writes()
        if origins <= plan.written_origins:
            return stage.precomputation, finish(stage, sites, log)
    except Refusal as error:
        refusal = error.reason, error.location
    except RecursionError:
        refusal = "it is nested too deeply; split it into simpler loops", None
    if not origins <= plan.written_origins:
        return _translate(roots, log, replace(plan, written_origins=plan.written_origins | origins))
    if refusal and plan.specialises:
        return stage.precomputation, refusal
    return _translate(roots, log, replace(plan, specialises=True))


def _source_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return "# The source is not available.\n"
