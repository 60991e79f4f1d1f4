"""Translates a model, and remembers the outcome for data of the same types."""

import contextlib
import functools
import inspect
import math
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from ppl._collector import collector_paused
from ppl.compiler._heap.host import Call, Unforeseen
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.recursions import NeedsHeap, deepest_recursion
from ppl.compiler._program import finish, lower, lower_sites
from ppl.compiler._refusals import Location, Refusal
from ppl.compiler._staging.calls import register_imported
from ppl.compiler._staging.interpreter import Interpreter
from ppl.compiler._staging.plans import CompilePlan, Learned, Replan
from ppl.compiler._staging.precomputation import Precomputation
from ppl.compiler._staging.sharing import ALIASED
from ppl.compiler._staging.stage import MOST_STATEMENTS, TOO_LARGE, Long, Stage
from ppl.compiler._trial import try_out
from ppl.syntax import StageLog

# Each attempt learns something, and a large model takes a few dozen.
_MOST_ATTEMPTS = 400
_MOST_RENEWALS = 32
# Statements, which take a few seconds to compile.
_LONG = 1500
_MOST_FUNCTIONS, _MOST_PER_FUNCTION = 256, 8

# A `CompiledProgram` or a `DensityProgram`, or else the arguments of a refusal.
_Outcome = Any | tuple[str, Location | None, bool, str]
_remembered: dict[Any, list[tuple[Precomputation, _Outcome]]] = {}
T = TypeVar("T")
_lock = threading.Lock()


class Translator:
    """For one model with its data."""

    def __init__(self, model: Any, plugin: Any, common: Any, plan: CompilePlan) -> None:
        plan = replace(plan, integrated=model._integrated)
        self._roots, self._name, self._plan = (model, plugin, common), model.__name__, plan
        code = getattr(model._function, "__code__", None)
        self._key = code, type(plugin), plan, deepest_recursion()
        self._learned: Learned | None = None
        self._renewals = 0

    def program(self, is_new: bool = False) -> tuple[Any, Precomputation, list[Any]]:
        """The program, the calls made before it runs, and their values. Raises `Refusal`.

        One that `is_new` renews the last, after `Unforeseen`.
        """
        if is_new and self._renewals == _MOST_RENEWALS:
            raise Refusal("its calls into Python keep giving new kinds of results", None)
        key, log = self._key, StageLog(self._name)
        for calls, outcome in () if log.is_dumping or is_new else _remembered.get(key, ()):  # noqa: B007
            if (values := calls.replay(self._roots)) is not None:
                log.done("reuse.txt", lambda: "an earlier translation fits")
                break
        else:
            log.done("source.py", functools.partial(_source_of, self._roots[0]._function))
            self._learned = self._learned or Learned(self._roots)
            try:
                with collector_paused():
                    outcome = self._smallest(log)
            except Refusal as refusal:
                outcome = refusal.reason, refusal.location, False, refusal.needs
            except Exception as error:
                raise Refusal(log.report(error), None) from error
            calls = self._learned.precomputation.sealed()
            values = calls.replay(self._roots)
            if not getattr(outcome, "heap", None):  # Nothing more will be learned.
                self._learned = None
            with _lock:
                _remembered[key] = [(calls, outcome), *_remembered.pop(key, ())][
                    :_MOST_PER_FUNCTION
                ]
                if len(_remembered) > _MOST_FUNCTIONS:
                    del _remembered[next(iter(_remembered))]
        if isinstance(outcome, tuple):
            raise Refusal(*outcome)
        if values is None:
            raise Refusal(
                "what it reads from outside keeps changing; pass that as an argument", None
            )
        self._renewals += is_new
        return outcome, calls, values

    def survey(self) -> tuple[list[Refusal], list[Call]]:
        self._learned = Learned(self._roots)

        def go_on(stage: Stage) -> tuple[list[Refusal], list[Call]]:
            stage.obstacles = []
            Interpreter(stage).run()
            _require_settled(stage)
            return stage.obstacles, [*dict.fromkeys(stage.python_calls.values())]

        return self._settle(go_on)

    def _smallest(self, log: StageLog) -> Any:
        """A long program is slow to compile, so a compact one is tried in its place.

        That may need a heap, which is too high a price for a sampler that runs it many times.
        """

        def translate(stage: Stage) -> Any:
            return _translate(stage, log)

        if self._plan.integrated and not self._settle(_has_answers):
            # A call on the integrated draws shows its result only in a run of the whole model.
            marginal, self._plan = self._plan, CompilePlan(item_type=self._plan.item_type)
            with contextlib.suppress(Refusal):
                self._settle(translate)
            self._plan = marginal
        if self._plan.is_compact or self._plan.forgets or self._plan.integrated:
            return self._settle(translate)
        try:
            return self._settle(translate, _LONG)
        except Long as long:
            size, before = long.size, (self._learned, self._plan)
        self._learned, self._plan = Learned(self._roots), replace(self._plan, is_compact=True)
        with contextlib.suppress(Refusal, Long):
            program = self._settle(translate, 0.8 * size)
            is_repeated = self._plan.takes_offers or self._plan.parameters
            is_slower = is_repeated and self._plan.has_heap != before[1].has_heap
            if size >= MOST_STATEMENTS or not is_slower:
                return program
        self._learned, self._plan = before
        return self._settle(translate)

    def _settle(self, attempt: Callable[[Stage], T], longest: float = math.inf) -> T:
        """Start again whenever an attempt shows that the plan must change."""
        assert self._learned is not None
        register_imported()
        for _ in range(_MOST_ATTEMPTS):
            self._learned.tags.begin_translation()
            stage = Stage(self._learned, plan := self._plan)
            stage.longest = longest
            try:
                return attempt(stage)
            except Replan as replan:
                plan = replan.plan
            except Unforeseen:
                pass
            except RecursionError:
                raise Refusal(
                    "it is nested too deeply; split it into simpler loops", None
                ) from None
            except (Refusal, NeedsHeap) as refusal:
                plan = _next_plan(stage, refusal)
            written = plan.written_origins | stage.sharing.written_origins
            self._plan = replace(plan, written_origins=written)
        raise Refusal("the kinds of its values never settle; keep them to a few", None)


def _translate(stage: Stage, log: StageLog) -> Any:
    Interpreter(stage).run()
    _require_settled(stage)
    if stage.plan.integrated:
        from ppl.compiler._integration.program import integrate  # Few models need it.

        integrate(stage)
    if stage.plan.density:
        from ppl.compiler._gradients.program import density_program  # Filters need none of it.

        return density_program(stage, log, lambda: _require_settled(stage))
    sites = lower_sites(stage, log)
    stage.sharing.check_writes()
    _require_settled(stage)
    lowered = lower(stage, sites, log)
    if lowered.heap:
        try_out(lowered.body, lowered.heap, stage.precomputation.values, len(sites.traced))
    return finish(stage, sites, lowered, log)


def _has_answers(stage: Stage) -> bool:
    Interpreter(stage).run()
    return all(map(ir.has_answer, stage.python_calls))


def _require_settled(stage: Stage) -> None:
    if stage.tags.is_stale or not stage.sharing.written_origins <= stage.plan.written_origins:
        raise Replan(stage.plan)


def _next_plan(stage: Stage, refusal: Refusal | NeedsHeap) -> CompilePlan:
    """Raises the refusal if there is none left to try."""
    plan = stage.plan
    if not stage.sharing.written_origins <= plan.written_origins:
        return plan
    if not plan.specialises:
        return replace(plan, specialises=True)
    heap_helps = isinstance(refusal, NeedsHeap) or refusal.reason in (ALIASED, TOO_LARGE)
    if heap_helps and not plan.has_heap and not plan.forgets:
        return replace(plan, has_heap=True)
    if isinstance(refusal, NeedsHeap):
        raise Refusal("with history=False it cannot keep arrays across a recursive call", None)
    raise refusal


def _source_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return "# The source is not available.\n"
