"""The ufuncs of `scipy.special`, which compiled code calls as SciPy's own C functions."""

import ctypes
import functools

import numpy as np
from scipy import special

from ppl.compiler._forms import special_forms
from ppl.compiler._ir import ops
from ppl.compiler._library.number_functions import on_floats, register_elementwise
from ppl.compiler._staging import labelled
from ppl.compiler._staging.calls import BUILT_IN
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins.values import Known, Value
from ppl.numerics import FORMS

__all__ = ["special_forms"]


def _special(function: np.ufunc, stage: Stage, *values: Value) -> Value:
    """SciPy's own C function, whose address is an input."""
    if not _special_address(function.__name__, function.nin):
        stage.refuse(f"it calls `{function.__name__}`, which SciPy offers to no compiled code")
    address = stage.fold(
        _special_address, Known(function.__name__), Known(function.nin), record=True
    )
    stage.specials[stage.atom(address)] = function.__name__
    return on_floats(functools.partial(ops.SPECIAL, stage.atom(address)), stage, *values)


@functools.cache
def _special_address(name: str, arity: int) -> int:
    from scipy.special import cython_special

    wanted = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    read = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    for key, capsule in cython_special.__pyx_capi__.items():
        is_named = key.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name
        if is_named and f'"{wanted.decode()}"' in repr(capsule):
            return int(read(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, wanted))
    return 0


for _function in vars(special).values():
    if (
        isinstance(_function, np.ufunc)
        and _function.nout == 1
        and _function not in {*FORMS, *BUILT_IN}
    ):
        register_elementwise(_function, functools.partial(_special, _function))
labelled.CONVERTING_PANDAS.add(special.logsumexp)
