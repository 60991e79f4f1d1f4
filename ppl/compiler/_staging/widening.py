"""More general stand-ins, for what takes a new form in each turn of a loop or a recursion."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NoReturn

from ppl.compiler._staging import cells
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Boxed, Deferred, Known, Opaque, Struct, Value

# So many different values of one class, or lengths of one container, are taken to have no end.
# Tuples are allowed more, since the nodes of a tree often have several lengths.
_MANY, _MANY_TUPLES = 3, 5


def generalised(stage: Stage, options: list[Value]) -> list[Value]:
    """With Python keeping the known objects that there are many of, such as dates."""
    known = {o.identity: o for o in options if isinstance(o, Known) and may_be_opaque(o)}
    counts = Counter(map(values.type_of, known.values()))
    first = {values.type_of(o): o for o in known.values() if counts[values.type_of(o)] >= _MANY}
    return [*(as_opaque(stage, option) for option in first.values()), *options]


def require_few_sizes(stage: Stage, unlike: list[Value], name: str, given: Sequence[Value]) -> None:
    """Or else the containers or the arrays go into the heap."""
    for kind, count in Counter(map(values.type_of, unlike)).items():
        own = [value for value in unlike if values.type_of(value) is kind]
        why = f"`{name}`, which grows; keep a fixed number of values" if name else "what grows"
        if count >= _MANY and all(map(values.is_array, own)):
            stage.require_heap(why)
        elif count >= (_MANY_TUPLES if kind is tuple else _MANY):
            options = [option for value in given for option in values.options_of(value)]
            origins = [values.origins_of(o) for o in options if values.type_of(o) is kind]
            if not (every := frozenset[Hashable]().union(*origins)) <= stage.plan.heap_origins:
                stage.promote(every, why)


def may_be_opaque(value: Known) -> bool:
    is_native = values.is_number(value) or values.is_array(value) or values.is_none(value)
    return not (is_native or value.origins or callable(value.value))


def as_opaque(stage: Stage, value: Known | Struct) -> Struct:
    if isinstance(value, Struct):
        return value
    return values.typed(Opaque, values.type_of(value), number=cells.number_of(stage, value))


def holds_its_like(record: Value) -> bool:
    if not isinstance(record, Struct) or values.is_a(record, values.Ref, Boxed):
        return False
    return any(
        values.outline(part) == values.outline(record)
        and (part.kind is Boxed or not part.origins.isdisjoint(record.origins))
        for item in record.items
        for part in values.parts(item)
        if isinstance(part, Struct)
    )


def as_boxed(stage: Stage, record: Struct) -> Struct:
    if record.kind is Deferred:
        end_chain(stage, values.type_of(record))
    return record if record.kind is Boxed else stage.boxed(record)


def end_chain(stage: Stage, kind: type) -> NoReturn:
    """A deferred object is made from the one before, so the calls that remake it have no end."""
    if kind not in stage.plan.pickled:
        stage.require_heap(f"a {kind.__name__} from turn to turn")
        stage.replan(pickled=stage.plan.pickled | {kind})
    stage.refuse(f"it makes each {kind.__name__} from the one before; keep arrays instead", True)
