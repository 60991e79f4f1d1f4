"""The `match` statement."""

import ast
import collections.abc
import operator
from collections.abc import Callable, Hashable
from typing import Any

from ppl.compiler._staging import dispatch, flow, operators
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.loops import Loops
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value
from ppl.syntax import bound_names

# One positional pattern matches the whole of these.
_SELF_MATCHING = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)


def match_statement(c: Loops, frame: CallFrame, node: ast.Match) -> None:
    stage, subject, end = c.stage, c.evaluate(frame, node.subject), flow.Label()

    def try_case(case: ast.match_case, failed: flow.Label) -> None:
        matcher = _Matcher(c, frame)
        matcher.match(case.pattern, subject, failed)
        for name in dict.fromkeys(bound_names(case.pattern)):
            c.assign(frame, ast.Name(name), stage.env.pop((matcher, name)))
        if case.guard:
            flow.branch(
                stage, c.test(frame, case.guard), lambda: None, lambda: flow.leave(stage, failed)
            )
        c.execute(frame, case.body)
        flow.leave(stage, end)

    def try_cases() -> None:
        for case in node.cases:
            failed = flow.Label(keeps=lambda key: not _is_capture(key))
            flow.block(stage, failed, lambda: try_case(case, failed))  # noqa: B023 (called at once)

    flow.block(stage, end, try_cases)


def _is_capture(key: Hashable) -> bool:
    return isinstance(key, tuple) and isinstance(key[0], _Matcher)


class _Matcher:
    """It holds what a pattern captures under keys of its own, until the whole has matched."""

    def __init__(self, c: Loops, frame: CallFrame) -> None:
        self._c, self._stage, self._frame = c, c.stage, frame

    def match(self, pattern: ast.pattern, value: Value, failed: flow.Label) -> None:
        stage = self._stage
        self._c.locate(self._frame, pattern)
        match pattern:
            case ast.MatchAs():
                self.match(pattern.pattern, value, failed) if pattern.pattern else None
                self._capture(pattern.name, lambda: value)
            case ast.MatchValue():
                wanted = self._c.evaluate(self._frame, pattern.value)
                self._require(dispatch.operate(stage, operator.eq, value, wanted), failed)
            case ast.MatchSingleton():
                self._require(operators.is_identical(stage, value, Known(pattern.value)), failed)
            case ast.MatchOr():
                flow.block(
                    stage, end := flow.Label(), lambda: self._any(pattern, value, failed, end)
                )
            case ast.MatchSequence():
                flow.split(stage, [value], lambda own: self._sequence(pattern, own, failed))
            case ast.MatchMapping():
                flow.split(stage, [value], lambda own: self._mapping(pattern, own, failed))
            case ast.MatchClass():
                flow.split(stage, [value], lambda own: self._instance(pattern, own, failed))

    def _capture(self, name: str | None, value: Callable[[], Value]) -> None:
        if name is not None:
            captured = value()
            self._stage.env[self, name] = captured

    def _require(self, test: Value, failed: flow.Label) -> None:
        stage = self._stage
        flow.branch(
            stage, dispatch.truth(stage, test), lambda: None, lambda: flow.leave(stage, failed)
        )

    def _any(self, pattern: ast.MatchOr, value: Value, failed: flow.Label, end: flow.Label) -> None:
        def one(option: ast.pattern, onward: flow.Label) -> None:
            self.match(option, value, onward)
            flow.leave(self._stage, end)

        for option in pattern.patterns:
            flow.block(self._stage, onward := flow.Label(), lambda: one(option, onward))  # noqa: B023
        flow.leave(self._stage, failed)

    def _sequence(self, pattern: ast.MatchSequence, value: Value, failed: flow.Label) -> None:
        stage, kind, parts = self._stage, values.type_of(value), pattern.patterns
        is_sequence = issubclass(kind, collections.abc.Sequence) and not issubclass(
            kind, str | bytes
        )
        self._require(Known(is_sequence), failed)
        star = next((at for at, p in enumerate(parts) if isinstance(p, ast.MatchStar)), len(parts))
        compare = operator.eq if star == len(parts) else operator.ge
        length, least = self._call(len, value), Known(len(parts) - (star < len(parts)))
        self._require(operators.operate(stage, compare, length, least), failed)
        for at, part in enumerate(parts):
            if isinstance(part, ast.MatchStar):
                middle = Known(slice(at, at + 1 - len(parts) or None))
                self._capture(part.name, lambda: self._call(list, self._item(value, middle)))  # noqa: B023
            else:
                self.match(
                    part, self._item(value, Known(at if at < star else at - len(parts))), failed
                )

    def _mapping(self, pattern: ast.MatchMapping, value: Value, failed: flow.Label) -> None:
        self._require(Known(issubclass(values.type_of(value), collections.abc.Mapping)), failed)
        keys = [self._c.evaluate(self._frame, key) for key in pattern.keys]
        for key, part in zip(keys, pattern.patterns, strict=True):
            self._require(dispatch.contains(self._stage, value, key), failed)
            self.match(part, self._item(value, key), failed)
        self._capture(pattern.rest, lambda: self._call(_without, value, values.sequence(keys)))

    def _instance(self, pattern: ast.MatchClass, value: Value, failed: flow.Label) -> None:
        stage, kind = self._stage, self._c.evaluate(self._frame, pattern.cls)
        self._require(self._call(isinstance, value, kind), failed)
        if not isinstance(kind, Known):
            stage.refuse("it matches a class that changes; use `isinstance`")
        names = stage.decide(getattr, kind, Known("__match_args__"), Known(()))
        if not names and len(pattern.patterns) == 1 and issubclass(kind.value, _SELF_MATCHING):
            return self.match(pattern.patterns[0], value, failed)
        if len(pattern.patterns) > len(names):
            stage.fault("a pattern with too many parts")
        pairs = [*zip(names, pattern.patterns, strict=False)]
        for name, part in (*pairs, *zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True)):
            self.match(part, dispatch.attribute(stage, value, name), failed)

    def _item(self, container: Value, key: Value) -> Value:
        return dispatch.subscript(self._stage, container, key)

    def _call(self, function: Any, *args: Value) -> Value:
        return dispatch.call(self._stage, Known(function), *args)


def _without(table: Any, keys: tuple[Any, ...]) -> Any:
    """Translated, not called."""
    return {key: value for key, value in table.items() if key not in keys}
