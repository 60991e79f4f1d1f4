"""Arrays with labels, which a model reads from a global or a closure: pandas', and their like.

They subscript by label, align their operands and skip NaN. So they are taken for arrays only where
that gives the same: in elementwise arithmetic on one index, and wherever NumPy converts them.
"""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ppl.compiler._staging import arrays, flow, scalars
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, OneOf, Series, Struct, Value
from ppl.modeling import Row, Table, is_exactly_pandas

_ELEMENTWISE: set[Any] = {operator.add, operator.sub, operator.mul, operator.truediv, operator.pow}
_ELEMENTWISE |= {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}
_ELEMENTWISE |= {operator.neg, operator.pos, operator.abs}
# pandas gives these a meaning of its own, at zero or for whole numbers.
_OTHER_UFUNCS = {np.matmul, np.floor_divide, np.mod, np.logical_and, np.logical_or, np.logical_xor}
_CONVERTING = {np.array, np.asarray, np.ndim, np.shape, np.size}
CONVERTING_PANDAS = {np.concatenate, np.dot, np.outer, np.stack, np.where, np.append, np.sort}
CONVERTING_PANDAS |= {np.linalg.norm, np.linalg.solve}
CONVERTING_PANDAS |= {np.interp, np.digitize, np.searchsorted, np.diff, np.convolve, np.polyval}
CONVERTING_PANDAS |= {np.hstack, np.vstack, np.column_stack, np.bincount}
# These go to the method of a Series, which skips NaN. The first few give a Series too.
_KEEPING_LABELS = {np.clip, np.cumprod, np.cumsum, np.round}
_SKIPPING_NAN = _KEEPING_LABELS | {np.max, np.mean, np.min, np.prod, np.std, np.sum, np.var}
_SKIPPING_NAN |= {np.all, np.any, np.argmax, np.argmin}
# Not `std` and `var`, which divide by n - 1.
METHODS = {f.__name__: f for f in _SKIPPING_NAN - {np.std, np.var}} | {"to_numpy": np.asarray}


def is_labelled(value: Value) -> bool:
    """Whether NumPy may hand it an operation, in place of converting it."""
    if not isinstance(value, Known):
        return values.is_a(value, Series)
    kind = type(value.value)
    is_plain = issubclass(kind, np.ndarray | np.generic | Table | Row)
    return not is_plain and hasattr(kind, "__array__")


def labelled_in(*given: Value) -> list[Value]:
    """Those that are labelled, or are parts of these."""
    parts = [part for value in given for part in values.parts(value) if is_labelled(part)]
    indexes = [part["index"] for part in parts if isinstance(part, Struct)]
    return [part for part in parts if part not in indexes or part in given]


def is_series(value: Value) -> bool:
    if values.is_a(value, Series):
        return len(values.shape_of(value["values"])) == 1
    return _is_known(value, "Series")


def operate(
    stage: Stage, function: Any, operands: list[Value], on_arrays: Callable[..., Value]
) -> Value:
    """An operator or a ufunc, with some labelled operands."""
    plain = [unlabelled(stage, operand) for operand in operands]
    if stage.is_trusted:
        return on_arrays(*plain)
    labelled = [operand for operand in operands if is_labelled(operand)]
    if function is operator.matmul and len(labelled) == 1 and _is_pandas(labelled[0]):
        axes = [len(values.shape_of(operand)) for operand in plain]
        if axes == [1, 1]:
            return on_arrays(*plain)
        if axes == [2, 1] and labelled[0] is operands[0]:
            return _series(stage, on_arrays(*plain), labelled[0])
    is_ufunc = isinstance(function, np.ufunc) and function not in _OTHER_UFUNCS
    is_elementwise = is_ufunc or function in _ELEMENTWISE
    # A frame goes with one number, or one for each column.
    is_frame = len(labelled) == 1 and _is_pandas(labelled[0]) and not is_series(labelled[0])
    if not is_elementwise or not (is_frame or all(map(is_series, labelled))):
        _refuse(stage, f"`{function.__name__}`", labelled[0])
    first, *others = (_index(stage, operand) for operand in labelled)
    is_aligned = all(stage.decide(lambda a, b: a.equals(b), first, other) for other in others)
    is_bool = all(values.is_number(p) or values.is_array(p) for p in plain) and all(
        values.kind_of(p) is bool for p in plain
    )
    if not is_aligned or is_bool or sum(len(values.shape_of(p)) > 1 for p in plain) > is_frame:
        _refuse(stage, f"`{function.__name__}`", labelled[0])
    result = on_arrays(*plain)
    is_whole = scalars.binary(
        stage, operator.eq, values.shape_of(result)[0], stage.fold(len, first)
    )
    stage.check(is_whole, arrays.MISMATCH)
    return _series(stage, result, labelled[0])


def call(stage: Stage, function: Known, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """Of a function of NumPy or SciPy, whose arguments hold something labelled."""
    target, labelled = function.value, labelled_in(*args, *kwargs.values())
    if any(isinstance(value, OneOf) for value in args):
        return flow.split(stage, args, lambda *own: stage.call(function, *own, **kwargs))

    def on_arrays(*plain: Value) -> Value:
        return stage.call(function, *plain, **kwargs)

    if labelled_in(*kwargs.values()):
        _refuse(stage, f"`{target.__name__}`", labelled[0])
    if isinstance(target, np.ufunc) and any(map(is_labelled, args)):
        return operate(stage, target, args, on_arrays)
    is_reduced = target in _SKIPPING_NAN and is_series(args[0]) and labelled == [args[0]]
    is_reduced &= all(values.is_number(value) or values.is_none(value) for value in args[1:])
    is_converted = target in CONVERTING_PANDAS and all(map(_is_pandas, labelled))
    if not (is_reduced or is_converted or target in _CONVERTING):
        _refuse(stage, f"`{target.__name__}`", labelled[0])
    plain = [unlabelled(stage, value) for value in args]
    if is_reduced:
        has_nan = stage.call(Known(np.any), stage.call(Known(np.isnan), plain[0]))
        stage.check(scalars.unary(stage, operator.invert, has_nan), "a NaN that pandas skips")
    result = on_arrays(*plain)
    return _series(stage, result, args[0]) if target in _KEEPING_LABELS else result


def subscript(stage: Stage, series: Value, key: Value) -> Value:
    is_by_number = is_series(series) and values.types_of(key) <= {int, np.int64}
    if not is_by_number or not stage.decide(_counts_from_0, _index(stage, series)):
        _refuse(stage, "a subscript", series)
    stage.check(scalars.binary(stage, operator.ge, key, values.ZERO), "a missing label")
    view = arrays.as_operand(stage, series)
    assert isinstance(view, values.View)
    return arrays.as_operand(stage, arrays.index(stage, view, key))


@flow.per_option
def unlabelled(stage: Stage, value: Value) -> Value:
    """With an array for each labelled part."""
    if isinstance(value, Struct) and value.kind in (list, tuple):
        return values.sequence((unlabelled(stage, item) for item in value.items), value.kind)
    return (
        arrays.as_operand(stage, value) if is_labelled(value) or values.is_array(value) else value
    )


def _series(stage: Stage, array: Value, like: Value) -> Value:
    index = _index(stage, like)
    assert isinstance(index, Known)
    # By the last key, two with different indexes are never merged into one.
    return Struct(Series, {"values": array, "index": index, index.identity: values.NONE})


def _index(stage: Stage, value: Value) -> Value:
    return (
        value["index"] if isinstance(value, Struct) else stage.fold(getattr, value, Known("index"))
    )


def _is_known(value: Value, name: str) -> bool:
    return isinstance(value, Known) and is_exactly_pandas(value.value, name)


def _is_pandas(value: Value) -> bool:
    return values.is_a(value, Series) or is_series(value) or _is_known(value, "DataFrame")


def _counts_from_0(index: Any) -> bool:
    return bool(index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index))))


def _refuse(stage: Stage, use: str, value: Value) -> NoReturn:
    stage.refuse(
        f"it uses {use} on {values.describe(value)}, whose labels or missing values may matter; "
        "convert that with `np.asarray`"
    )
