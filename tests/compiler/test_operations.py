"""The machine code of each row of the table, against the Python function that it stands for."""

import ctypes
import itertools
import math

import numpy as np
import pytest

from ppl.compiler._backend.machine_code import kernel_for
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.printing import show
from ppl.syntax import StageLog

SAMPLES = {bool: (False, True), int: (-7, 3), float: (-0.6, 0.3, 2.5)}
MEANINGS = {
    ops.BITS_OF: [lambda x: np.float64(x).view(np.int64)],
    ops.FLOAT_OF: [lambda k: np.int64(k).view(np.float64)],
}
# They take addresses or streams, and are tested through the models that use them.
UNSAFE = {op for op in ops.TABLE if op.cost >= ir.Cost.UNSAFE} - {ops.INT_POW}


def expected(function, operands, kind):
    try:
        with np.errstate(all="ignore"):
            value = function(*operands)
    except ValueError:
        return None
    return None if kind is int and isinstance(value, float) else value  # As in `3 ** -7`.


def test_each_operation_means_what_python_does():
    cases = [
        (op, operands)
        for op in ops.TABLE
        if op not in UNSAFE
        for kinds in op.types
        for operands in itertools.product(*(SAMPLES[kind] for kind in kinds))
    ]
    body = [
        ir.Write(ir.Area.shared, cell, op(*operands)) for cell, (op, operands) in enumerate(cases)
    ]
    kernel = kernel_for(body, show(body), StageLog("operations"))
    cells = np.zeros(len(cases))
    ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)(kernel)(
        None, cells.ctypes.data, None, None
    )
    for cell, (op, operands) in enumerate(cases):
        kind = op(*operands).kind
        found = cells[cell] if kind is float else cells.view(np.int64)[cell]
        for function in op.stands_for or MEANINGS.get(op, [op.lowering]):
            if (value := expected(function, operands, kind)) is not None:
                wanted = pytest.approx(value, rel=1e-14, nan_ok=True) if kind is float else value
                assert found == wanted, (op.name, operands)


def test_the_text_tells_apart_all_that_the_machine_code_does():
    """It is the key of the cache."""
    spellings = [(op.name, kinds) for op in ops.TABLE for kinds in op.types]
    assert len(set(spellings)) == len(spellings)
    x, address, flag = ir.Var(float, "inf"), ir.Var(int, "work"), ir.Var(bool, "inf")
    values = [x, math.inf, 0, 0.0, -0.0, False, math.nan, -math.nan]
    values += [ops.SUB(ops.SUB(x, x), x), ops.SUB(x, ops.SUB(x, x))]
    nodes = [ir.Write(at, 0, value) for at in (address, ir.Area.work) for value in values]
    nodes += [ir.Read(x, address, 0), ir.Read(flag, address, 0), ir.Read(flag, address, 0, True)]
    nodes += [ir.ParticleLoop(vectorises, count=address) for vectorises in (False, True)]
    assert len({show([node]) for node in nodes}) == len(nodes)
