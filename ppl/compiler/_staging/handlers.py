"""`raise`, `try` and `with`.

A check whose error is certain jumps to its handler. Any other is a fault, as outside a `try`: if a
task then catches the error, the run goes on with tasks.
"""

import ast
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ppl.compiler._ir import nodes as ir
from ppl.compiler._staging import flow, values
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.loops import Loops
from ppl.compiler._staging.values import Known, Scalar, Unusable
from ppl.syntax import own_nodes

_CAUGHT = values.struct(
    Unusable, reason=Known("it uses the exception that it caught; leave it out")
)
# The classes that it catches, and what it then does.
_Handler = tuple[Any, Callable[[], None]]


def raise_statement(c: Loops, frame: CallFrame, node: ast.Raise) -> NoReturn:
    stage, error = c.stage, None
    if stage.throw and node.exc:
        kind = c.evaluate(frame, node.exc.func if isinstance(node.exc, ast.Call) else node.exc)
        error = kind.value if isinstance(kind, Known) and isinstance(kind.value, type) else None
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
    """Compiled code gives no warnings, so it needs no help to ignore them."""
    handlers: list[_Handler] = []
    for item in node.items:
        call = item.context_expr
        is_plain = isinstance(call, ast.Call) and item.optional_vars is None
        manager = c.evaluate(frame, call.func) if is_plain else values.NONE  # type: ignore[attr-defined]
        target = manager.value if isinstance(manager, Known) else None
        if target is contextlib.suppress and isinstance(call, ast.Call):
            handlers.append((_classes(c, frame, call.args), lambda: None))
        elif (
            target is not np.errstate
            or not isinstance(call, ast.Call)
            or not all(
                getattr(keyword.value, "value", None) in ("ignore", "warn")
                for keyword in call.keywords
            )
        ):
            c.stage.refuse("it has a `with`; move that outside the model")
    _guard(c, lambda: c.execute(frame, node.body), handlers, lambda: None)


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
