"""`raise`, `try` and `with`.

A check whose error is certain jumps to its handler. Any other is a fault, as outside a `try`: if a
task then catches the error, the run goes on with tasks.
"""

import ast
import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ppl.compiler._ir import nodes as ir
from ppl.compiler._refusals import Refusal
from ppl.compiler._staging import flow
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.loops import Loops
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Unusable
from ppl.syntax import own_nodes

_CAUGHT = values.struct(
    Unusable, reason=Known("it uses the exception that it caught; leave it out")
)
_HAS_WITH = "it has a `with`; move that outside the model"
# The classes that it catches, and what it then does.
_Handler = tuple[Any, Callable[[], None]]


def raise_statement(c: Loops, frame: CallFrame, node: ast.Raise) -> NoReturn:
    stage, error = c.stage, None
    if (stage.throw or frame.is_trusted) and node.exc:
        kind = c.evaluate(frame, node.exc.func if isinstance(node.exc, ast.Call) else node.exc)
        error = kind.value if isinstance(kind, Known) and isinstance(kind.value, type) else None
        try:
            for part in (
                node.exc.args if isinstance(node.exc, ast.Call) and not frame.is_trusted else ()
            ):
                fields = part.values if isinstance(part, ast.JoinedStr) else [part]
                for field in fields:  # They may have effects, or errors of their own.
                    c.evaluate(
                        frame, field.value if isinstance(field, ast.FormattedValue) else field
                    )
        except Refusal:
            error = None
        c.locate(frame, node)
    # In ppl's own formulas, a plain ValueError stands for whatever the real function raises.
    stage.fault(
        "an error that the model raises",
        None if frame.is_trusted and error is ValueError else error,
    )


def try_statement(c: Loops, frame: CallFrame, node: ast.Try) -> None:
    stage = c.stage

    def handler(clause: ast.ExceptHandler) -> _Handler:
        def run() -> None:
            c.assign(frame, ast.Name(clause.name), _CAUGHT) if clause.name else None
            c.execute(frame, clause.body)

        return _classes(c, frame, [clause.type]) if clause.type else BaseException, run

    jumps = (ast.Return, ast.Break, ast.Continue)
    guarded = own_nodes(*node.body, *node.handlers, *node.orelse)
    if node.finalbody and any(isinstance(inner, jumps) for inner in guarded):
        stage.refuse("it leaves a `try` that has a `finally`; move that code after the `try`")
    outer = stage.throw
    stage.throw = None if node.finalbody else outer  # A jump would pass the `finally` by.
    try:
        handlers = [handler(clause) for clause in node.handlers]
        _guard(
            c, lambda: c.execute(frame, node.body), handlers, lambda: c.execute(frame, node.orelse)
        )
    finally:
        stage.throw = outer
    c.execute(frame, node.finalbody)


def with_statement(c: Loops, frame: CallFrame, node: ast.With) -> None:
    """Compiled code gives no warnings, so only calls into Python need help to ignore them."""
    stage, handlers, outer = c.stage, list[_Handler](), c.stage.ignores_warnings
    for item in node.items:
        call = item.context_expr
        if not isinstance(call, ast.Call) or item.optional_vars:
            stage.refuse(_HAS_WITH)
        manager = getattr(c.evaluate(frame, call.func), "value", None)
        options = {getattr(keyword.value, "value", None) for keyword in call.keywords}
        if manager is contextlib.suppress:
            handlers.append((_classes(c, frame, call.args), lambda: None))
        elif manager is warnings.catch_warnings and options <= {"ignore"}:
            stage.ignores_warnings = bool(options or outer)
        elif manager is not np.errstate or not options <= {"ignore", "warn"}:
            stage.refuse(_HAS_WITH)
    try:
        _guard(c, lambda: c.execute(frame, node.body), handlers, lambda: None)
    finally:
        stage.ignores_warnings = outer


def _classes(c: Loops, frame: CallFrame, nodes: Sequence[ast.expr]) -> Any:
    kinds = as_known(c.stage, values.sequence(c.evaluate(frame, node) for node in nodes))
    if kinds is None:
        c.stage.refuse("it catches classes that change during the run; name them")
    return c.stage.rely_on(kinds)


def _guard(
    c: Loops, body: Callable[[], None], handlers: list[_Handler], orelse: Callable[[], None]
) -> None:
    stage, end, labels = c.stage, flow.Label(), [flow.Label() for _ in handlers]
    outer = stage.throw
    stage.handlers.update(label.block for label in labels)

    def throw(holds: ir.Atom, error: type) -> bool:
        for (kinds, _), label in zip(handlers, labels, strict=True):
            if issubclass(error, kinds):
                test = (
                    Scalar(holds, frozenset([bool])) if isinstance(holds, ir.Var) else Known(holds)
                )
                flow.branch(stage, test, lambda: None, lambda: flow.leave(stage, label))  # noqa: B023
                return True
        return outer is not None and outer(holds, error)

    def run(count: int) -> None:
        """The body, within the blocks at whose ends so many of the handlers start."""
        if count:
            flow.block(stage, labels[count - 1], lambda: run(count - 1))
            handlers[count - 1][1]()
        else:
            stage.throw = throw if handlers else outer
            try:
                body()
            finally:
                stage.throw = outer
            orelse()
        flow.leave(stage, end)

    flow.block(stage, end, lambda: run(len(handlers)))
