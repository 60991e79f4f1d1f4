"""Translates a function that calls itself, until the stand-ins at its entry and exit settle."""

from collections.abc import Callable, Container, Hashable

from ppl.compiler._ir import nodes as ir
from ppl.compiler._staging import flow
from ppl.compiler._staging.merging import Merge, is_same, merge
from ppl.compiler._staging.stage import HEAP_IS_FULL, TOO_DEEP, Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Value

_MOST_ROUNDS = 16
_RESULT = object(), "result"


class Recursion:
    """What the function changes outside itself, such as the count of draws, goes in and out too."""

    def __init__(self, stage: Stage, name: str, context: Hashable, is_outermost: bool) -> None:
        """Calls with the same `context` can share a body."""
        self._stage, self._name, self.context = stage, name, context
        self._outer, self._round = dict(stage.env), 0
        # The values seen so far of each parameter, of each outer name that changes, and of results.
        self._seen: dict[Hashable, list[Value]] = {}
        # Those that had been seen when this round began, and their stand-ins.
        self._given: dict[Hashable, list[Value]] = {}
        self._merges: dict[Hashable, Merge] = {}
        self._node, self._has_settled = ir.Recursion((0, 0)), False
        # A jump to a handler leaves the stack as it is, so no call may be under way there.
        self._throw = stage.throw if is_outermost else None

    def translate(
        self, arguments: dict[str, Value], body: Callable[[dict[str, Value]], Value]
    ) -> Value:
        stage = self._stage
        self._seen = {(self, name): [value] for name, value in arguments.items()}
        settled = stage.learned.settled.setdefault((stage.origin, self._name), {})
        for key, value in settled.items():
            own = (self, key) if isinstance(key, str) else key
            self._seen[own] = [*self._seen.get(own, [self._outer.get(key, value)]), value]
        for self._round in range(_MOST_ROUNDS):
            self._given = {key: list(given) for key, given in self._seen.items()}
            self._merges = self._new_merges()
            self._node, self._has_settled = ir.Recursion(self._node.faults), True
            stage.env = self._outer | self._values(self._outer)
            throw, stage.throw = stage.throw, self._throw
            with stage.into(self._node.body), stage.turning(values.NONE, None):
                try:
                    result = body({name: self._merges[self, name].value for name in arguments})
                finally:
                    stage.throw = throw
                self._arrive(stage.body, {_RESULT: result})
            if ir.escaping_jumps(self._node) - stage.handlers:
                stage.refuse(f"it leaves a loop over `{self._name}`, which calls itself; list that")
            if self._has_settled:
                settled |= self._lessons()
                stage.env = dict(self._outer)
                stage.emit(self._node)
                with stage.into(self._node.start):
                    return self.call(arguments, is_first=True)
                flow.dead_end(stage, self._node)
        stage.refuse(f"the arguments or results of `{self._name}` take a new form in each call")

    def call(self, arguments: dict[str, Value], is_first: bool = False) -> Value:
        stage, node = self._stage, ir.Recurse(self._node)
        if not is_first or not any(self._node.faults):
            self._node.faults = (
                stage.fault_number(TOO_DEEP, stage.location),
                stage.fault_number(HEAP_IS_FULL, stage.location),
            )
        if not is_first and self._throw and stage.throw is not self._throw:
            self._throw, self._has_settled = None, False
        self._arrive(node.entering, {(self, name): value for name, value in arguments.items()})
        stage.emit(node)
        if _RESULT not in self._merges:  # So far it has not been seen to return.
            stage.fault("a call that was not seen to return")
        # In variables of their own, since the next call overwrites these.
        copies = {k: m for k, m in self._new_merges().items() if k in self._outer or k is _RESULT}
        flow.arrive(stage, node.leaving, self._values(copies), copies)
        stage.env |= {key: copy.value for key, copy in copies.items()}
        return stage.env.pop(_RESULT)

    def _lessons(self) -> flow.Env:
        """The numbers and the objects of Python that change from call to call."""
        found: flow.Env = {}
        for key, merged in self._merges.items():
            is_simple = values.is_number(merged.value) or values.is_a(merged.value, values.Opaque)
            if is_simple and (len(self._given[key]) > 1 or key is _RESULT):
                if key is _RESULT or key in self._stage.tallies:
                    found[key] = merged.value
                elif isinstance(key, tuple) and key[0] is self:
                    found[key[1]] = merged.value
        return found

    def _values(self, keys: Container[Hashable]) -> flow.Env:
        return {key: merged.value for key, merged in self._merges.items() if key in keys}

    def _new_merges(self) -> dict[Hashable, Merge]:
        """Known objects give way to general stand-ins sooner than in a loop, as they multiply."""
        turns = self._round and 4 + self._round
        return {
            key: merge(self._stage, given, flow.name_of(key), key is _RESULT, turns)
            for key, given in self._given.items()
        }

    def _arrive(self, body: ir.Body, own: flow.Env) -> None:
        stage = self._stage
        now = {key: stage.env.get(key, values.UNBOUND) for key in self._outer}
        changed = {
            k: v for k, v in now.items() if k in self._merges or not is_same(v, self._outer[k])
        }
        flow.require_held_in(stage, self._outer, (given := changed | own).values())
        misfits = [
            k
            for k, v in given.items()
            if k not in self._merges or not flow.fits(stage, self._merges[k], v)
        ]
        for key in misfits:
            self._seen.setdefault(key, [self._outer[key]] if key in self._outer else []).append(
                given[key]
            )
        if misfits:
            self._has_settled = False
        else:
            flow.arrive(stage, body, stage.env | given, {key: self._merges[key] for key in given})
