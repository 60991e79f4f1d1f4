"""Compiles a kernel, or finds it in the cache, and loads the machine code."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types
from numba.core.registry import cpu_target

from ppl.compiler._backend import cache
from ppl.compiler._backend.emission import as_intrinsic
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import printing
from ppl.numerics import source_digest
from ppl.syntax import StageLog

_FLOATS, _INTS = types.CPointer(types.float64), types.CPointer(types.int64)


@dataclass(frozen=True)
class Kernel:
    address: int
    # It owns the memory that the code is in.
    engine: Any


_loaded: dict[str, Kernel] = {}


def kernel_for(body: ir.Body, source: str, log: StageLog) -> Kernel:
    """`source` is the text of `body`. It holds all that the model adds, so its hash is the key."""
    key = hashlib.sha256((_toolchain() + source).encode()).hexdigest()
    if key not in _loaded or log.is_dumping:
        cpu_target.target_context.refresh()  # Tells LLVM where Numba's helper functions are.
        code = None if log.is_dumping else cache.read(key)
        if code is None:
            cache.write(key, code := _compile(body, log))
        else:
            log.done("cache.txt", lambda: f"loaded {key}")
        _loaded.setdefault(key, _load(code))
    return _loaded[key]


def _compile(body: ir.Body, log: StageLog) -> bytes:
    """A line with the name of the entry point, and then the object file."""
    kernel = as_intrinsic(body)
    function = numba.cfunc(types.int64(_FLOATS, _FLOATS, _INTS, _INTS), error_model="numpy")(
        lambda work, shared, inputs, control: kernel(work, shared, inputs, control)
    )
    log.done("llvm.ll", function.inspect_llvm)
    # Numba's own object file: emitting another from the module would add a fifth to the time.
    return b"\n".join([function.native_name.encode(), function._library._get_compiled_object()])


def _load(code: bytes) -> Kernel:
    entry, _, object_file = code.partition(b"\n")
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    return Kernel(engine.get_function_address(entry.decode()), engine)


def _target() -> Any:
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        *_processor(), opt=3, codemodel="jitdefault", jit=True
    )


@functools.cache
def _processor() -> tuple[str, str]:
    """The one that Numba compiles for, which `NUMBA_CPU_NAME` can change."""
    _, name, features = cpu_target.target_context.codegen().magic_tuple()
    return name, features


@functools.cache
def _toolchain() -> str:
    """All but the kernel's source that decides its machine code."""
    sources = source_digest(__name__, printing.__name__)
    return repr((sources, llvm.get_process_triple(), _processor()))
