"""The code of a key of a dict or a set. `Objects.code_of` gives the same in Python."""

from ppl.compiler._heap.objects import (
    IDENTITY,
    IDENTITY_KEY,
    NUMBER_KEY,
    OBJECT_KEY,
    SET_KEY,
    TUPLE_KEY,
    Objects,
    hashed_fields,
)
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._staging import flow, heap, held
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Opaque, Ref, Scalar, Struct, Value


@flow.per_option
def code_of(stage: Stage, key: Value) -> Value:
    kind = values.type_of(key)
    if isinstance(key, Known):
        return stage.fold(Objects.code_of_constant, stage.learned.objects, key)
    if isinstance(key, Scalar):
        stage.check(stage.compute(ops.EQ, key, key), "a key that is NaN")
        return stage.compute(_of_number, key)
    if kind.__hash__ is None:
        stage.fault("a key that cannot be hashed")
    if values.is_a(key, Opaque) and kind is str:
        return stage.compute(ops.BRANCH, OBJECT_KEY, key["number"])
    if values.is_sequence(key) and kind.__hash__ is tuple.__hash__:
        code: Value = Known(TUPLE_KEY)
        for part in key.items:
            code = stage.compute(ops.BRANCH, code, code_of(stage, part))
        return code
    assert isinstance(key, Struct)
    if key.kind is Ref and kind in (tuple, frozenset):
        return _of_items(stage, key)
    if (names := hashed_fields(kind)) is not None and not values.is_pythons(key):
        fields = (stage.call(Known(getattr), key, Known(name)) for name in names)
        return code_of(stage, values.sequence([Known(kind), *fields]))
    if kind.__hash__ is object.__hash__ and key.kind is not Opaque:
        if key.kind is not Ref:
            held.to_heap(stage, key)
        return _identity(stage, key)
    code_of_key = stage.fold(getattr, stage.learned.objects, Known("code_of"))
    return stage.call_python(
        code_of_key, key, gives=int, description=f"a `{kind.__name__}` as a key"
    )


def _of_items(stage: Stage, items: Struct) -> Value:
    is_set = values.type_of(items) is frozenset

    def add(row: Value, code: Value) -> Value:
        own = code_of(stage, heap.item(stage, items, row, int(is_set)))
        return stage.compute(ops.XOR if is_set else ops.BRANCH, code, own)

    code = flow.count_up(stage, heap.length(stage, items), add, Known(0 if is_set else TUPLE_KEY))
    return stage.compute(ops.BRANCH, SET_KEY, code) if is_set else code


def _of_number(number: ir.Atom) -> ir.Expr:
    """Equal numbers have one code, whatever their types."""
    as_float: ir.Expr = ops.BITS_OF(ops.ADD(ops.convert(number, float), 0.0))
    if ir.kind_of(number) is int:
        as_float = ops.SELECT(ops.GT(ops.ABS(number), 2**53), number, as_float)
    return ops.BRANCH(NUMBER_KEY, as_float)


def _identity(stage: Stage, instance: Struct) -> Value:
    """A handle changes, so the object is given a number when it is first used as a key."""

    def number() -> Value:
        stage.env[IDENTITIES] = new = stage.compute(ops.ADD, stage.env[IDENTITIES], 1)
        heap.set_attribute(stage, instance, IDENTITY, new)
        return new

    return stage.compute(
        ops.BRANCH, IDENTITY_KEY, heap.attribute(stage, instance, IDENTITY, number)
    )


# The key under which the count of those numbers is held, like a name.
IDENTITIES = (object(), "identities")
