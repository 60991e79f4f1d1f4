"""The function by which Python calls a kernel. It uses only Python's stable ABI."""

from typing import Any

from llvmlite import ir

from ppl.native._builder import (
    BOOL,
    BYTE,
    FLOAT,
    INT,
    INT32,
    MOST_AXES,
    POINTER,
    VOID,
    ArrayType,
    Builder,
    TupleType,
    Value,
)

# `Py_buffer`: its fields' types, the places of those that are read, and the flags that ask for it.
_BUFFER = ir.LiteralStructType([POINTER, POINTER, INT, INT, INT32, INT32, *[POINTER] * 5])
_START, _ITEM_SIZE, _AXES, _FORMAT, _SHAPE = 0, 3, 5, 6, 7
_CONTIGUOUS_WITH_FORMAT = 0x3C
_FORMATS = {FLOAT: "d", INT: "lq", BYTE: "?"}


def add_entry(callee: Any, name: str, releases_gil: bool) -> None:
    """A `METH_FASTCALL` function, which checks and converts the arguments."""
    entry = ir.Function(callee.module, ir.FunctionType(POINTER, [POINTER, POINTER, INT]), name)
    if any(isinstance(given.type, ArrayType | TupleType) for given in callee.args):
        _leave_as_it_is(entry)
    b, (_, given, count) = Builder(entry), entry.args
    _require(b, b.icmp_signed("==", count, INT(len(callee.args))))
    arguments = [
        _from_python(b, b.read(given, INT(at), POINTER), argument.type)
        for at, argument in enumerate(callee.args)
    ]
    thread = b.call_c("PyEval_SaveThread", POINTER) if releases_gil else None
    result = b.call(callee, arguments, attrs=["noinline"])
    if thread is not None:
        b.call_c("PyEval_RestoreThread", VOID, thread)
    b.ret(_to_python(b, result))


def _leave_as_it_is(function: Any) -> None:
    """Its time goes to Python's own functions, so to optimise it would only delay the start."""
    function.attributes.add("noinline")
    function.attributes.add("optnone")


def _from_python(b: Builder, item: Value, kind: Any) -> Value:
    if isinstance(kind, ArrayType):
        return _checked(b, b.call(_array_reader(b.module, kind), [item]))
    if isinstance(kind, TupleType):
        parts = []
        for at, part in enumerate(kind.elements):
            own = _checked(b, b.call_c("PyTuple_GetItem", POINTER, item, INT(at)))
            parts.append(_from_python(b, own, part))
        return b.tuple_of(parts)
    if kind == BOOL:
        return b.truth(_checked(b, b.call_c("PyObject_IsTrue", INT32, item)))
    value = b.call_c("PyFloat_AsDouble" if kind == FLOAT else "PyLong_AsLongLong", kind, item)
    compare = b.fcmp_ordered if kind == FLOAT else b.icmp_signed
    with b.if_then(compare("==", value, kind(-1)), likely=False):
        _checked(b, value)
    return value


def _array_reader(module: Any, kind: ArrayType) -> Any:
    if (name := f"read_array_{_FORMATS[kind.cell]}") in module.globals:
        return module.globals[name]
    reader = ir.Function(module, ir.FunctionType(kind, [POINTER]), name)
    reader.linkage = "internal"
    _leave_as_it_is(reader)
    b = Builder(reader)
    view, flags = b.variable(_BUFFER), INT32(_CONTIGUOUS_WITH_FORMAT)
    _checked(b, b.call_c("PyObject_GetBuffer", INT32, reader.args[0], view, flags))
    fields = b.parts(b.load(view, typ=_BUFFER))
    code, axes, is_known = b.load(fields[_FORMAT], typ=BYTE), b.sext(fields[_AXES], INT), BOOL(0)
    for letter in _FORMATS[kind.cell]:
        is_known = b.or_(is_known, b.icmp_signed("==", code, BYTE(ord(letter))))
    fits = b.icmp_signed("==", fields[_ITEM_SIZE], INT(1 if kind.cell == BYTE else 8))
    fits = b.and_(b.and_(fits, is_known), b.icmp_signed("<=", axes, INT(MOST_AXES)))
    lengths = [
        b.choose(
            b.icmp_signed(">", axes, INT(axis)),
            lambda axis=axis: b.read(fields[_SHAPE], INT(axis), INT),  # type: ignore[misc]
            lambda: INT(1),
        )
        for axis in range(MOST_AXES)
    ]
    b.call_c("PyBuffer_Release", VOID, view)  # The caller keeps the array alive.
    _require(b, fits)
    b.ret(b.array(fields[_START], kind.cell, *lengths))
    return reader


def _to_python(b: Builder, value: Value) -> Value:
    if value.type == VOID:
        b.call_c("Py_IncRef", VOID, none := _symbol(b, "_Py_NoneStruct"))
        return none
    if isinstance(value.type, TupleType):
        whole = _checked(b, b.call_c("PyTuple_New", POINTER, INT(len(value.type.elements))))
        for at, part in enumerate(b.parts(value)):
            b.call_c("PyTuple_SetItem", INT32, whole, INT(at), _checked(b, _to_python(b, part)))
        return whole
    if value.type == BOOL:
        return b.call_c("PyBool_FromLong", POINTER, b.zext(value, INT))
    name = "PyFloat_FromDouble" if value.type == FLOAT else "PyLong_FromLongLong"
    return b.call_c(name, POINTER, value)


def _checked(b: Builder, value: Value) -> Value:
    """Return if Python has set an error."""
    error = b.call_c("PyErr_Occurred", POINTER)
    with b.if_then(b.truth(b.ptrtoint(error, INT)), likely=False):
        b.ret(b.function.ftype.return_type(None))
    return value


def _require(b: Builder, holds: Value) -> None:
    """It raises a `TypeError`, but not by that symbol, which Numba gives another meaning."""
    with b.if_then(b.not_(holds), likely=False):
        b.call_c("PyErr_BadArgument", INT32)
        b.ret(b.function.ftype.return_type(None))


def _symbol(b: Builder, name: str) -> Value:
    """The address of one of Python's globals."""
    if name not in b.module.globals:
        ir.GlobalVariable(b.module, POINTER, name).type = POINTER
    return b.module.globals[name]
