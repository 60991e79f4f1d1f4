"""F-strings. Those of strings and integers can be the names of sites; Python makes the others."""

import ast
import functools

import numpy as np

from ppl.compiler._refusals import Refusal
from ppl.compiler._staging import flow, messages, scalars
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Struct, Text, Unusable, Value


def formatted(stage: Stage, node: ast.JoinedStr, given: list[Value]) -> Value:
    """`given` has the value of each field, and then its format if it has one."""
    pieces = [_piece(part) for part in node.values]
    if all(
        piece == "{}"
        for piece, part in zip(pieces, node.values, strict=True)
        if not isinstance(part, ast.Constant)
    ):
        return flow.split(stage, given, functools.partial(_joined, stage, pieces))
    return _by_python(stage, "".join(pieces), given)


def text(stage: Stage, template: str, numbers: list[Value]) -> Value:
    if all(isinstance(number, Known) for number in numbers):
        return stage.fold(str.format, Known(template), *numbers)
    return Struct(Text, {"template": Known(template), **dict(enumerate(numbers))})


def escaped(words: str) -> str:
    return words.replace("{", "{{").replace("}", "}}")


def _piece(part: ast.expr) -> str:
    if not isinstance(part, ast.FormattedValue):
        return escaped(str(ast.literal_eval(part)))
    conversion = f"!{chr(part.conversion)}" if part.conversion >= 0 else ""
    return "{" + conversion + ":{}" * bool(part.format_spec) + "}"


def _joined(stage: Stage, pieces: list[str], *given: Value) -> Value:
    template, numbers, fields = "", list[Value](), iter(given)
    for piece in pieces:
        if piece != "{}":
            template += piece
        elif isinstance(value := next(fields), Known) and type(value.value) in (str, np.str_):
            template += escaped(stage.rely_on(value))
        elif values.is_a(value, Text):
            template, numbers = (
                template + values.literal(value["template"]),
                numbers + value.items[1:],
            )
        elif values.types_of(value) <= {int, np.int64}:
            template, numbers = template + piece, [*numbers, scalars.integer(stage, value)]
        else:
            return _by_python(stage, "".join(pieces), list(given))
    return text(stage, template, numbers)


def _by_python(stage: Stage, template: str, given: list[Value]) -> Value:
    """It costs nothing, and is not refused, unless it is used."""
    if all(known := [as_known(stage, value) for value in given]):
        return stage.fold(str.format, Known(template), *filter(None, known))
    go_back = stage.bookmark()
    try:
        function = Known(str.format)
        return messages.call(
            stage, function, Known(template), *given, description="an f-string", gives=str
        )
    except Refusal as refusal:
        if stage.throw:  # Its error may be caught.
            raise
        go_back()
        return values.struct(Unusable, reason=Known(refusal.reason))
