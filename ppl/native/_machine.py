"""Has LLVM optimise and compile a module for this processor, and loads the machine code."""

import ctypes
import functools
import hashlib
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ppl._collector import collector_paused
from ppl.native import _cache
from ppl.native._digests import package_digest

_OWN_SOURCES = package_digest("ppl.native")
_loaded: set[str] = set()
_lock = threading.RLock()


class MachineCode(NamedTuple):
    # The name of its main function. Any other begins with that.
    symbol: str
    was_cached: bool

    def address(self, suffix: str = "") -> int:
        return int(_engine().get_function_address(self.symbol + suffix))


def machine_code(
    source: str,
    write: Callable[[str], Any],
    kind: str = "library",
    show: Callable[[str], object] | None = None,
) -> MachineCode:
    """`write(symbol)` gives the module, which must follow from `source`, since that is its key.

    With `show` it is compiled in any case, and that is given the optimised IR.
    """
    with _lock:
        key = hashlib.sha256((_toolchain() + source).encode()).hexdigest()
        symbol, name, was_cached = f"ppl_{key[:32]}", f"{kind}-{key}", False
        if show or key not in _loaded:
            code = None if show else _cache.read(name)
            if not (was_cached := code is not None):
                with collector_paused():
                    _cache.write(name, code := _compile(write(symbol), show))
            if key not in _loaded:
                _engine().add_object_file(_llvm().ObjectFileRef.from_data(code))
                _engine().finalize_object()
                _loaded.add(key)
        return MachineCode(symbol, was_cached)


def keep_for_good(thing: object) -> None:
    """Even while Python exits, when a thread or a finalizer may still call a kernel."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def floats_in_a_vector() -> int:
    features = _processor()[1].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


def _compile(written: Any, show: Callable[[str], object] | None) -> bytes:
    llvm, target = _llvm(), _compiling_target()
    written.triple, written.data_layout = target.triple, str(target.target_data)
    (module := llvm.parse_assembly(str(written))).verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_interleaving = True
    options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(target, options)
    passes.getModulePassManager().run(module, passes)
    if show:
        show(str(module))
    return bytes(target.emit_object(module))


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def _engine() -> Any:
    """It owns the memory that all the code is in, and links each part to those before it."""
    keep_for_good(engine := _llvm().create_mcjit_compiler(_llvm().parse_assembly(""), _target()))
    return engine


def _target() -> Any:
    triple = _llvm().Target.from_triple(_llvm().get_process_triple())
    return triple.create_target_machine(*_processor(), opt=2, codemodel="jitdefault", jit=True)


# An engine frees the one that it is given.
_compiling_target = functools.cache(_target)


@functools.cache
def _processor() -> tuple[str, str]:
    try:
        features = _llvm().get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM does not know them here, and goes by the name.
        features = ""
    # On Intel's processors LLVM would use half of each register.
    return _llvm().get_host_cpu_name(), features + ",-prefer-256-bit" * ("+avx512f" in features)


@functools.cache
def _toolchain() -> str:
    """All but a module's source that decides its machine code."""
    versions = _llvm().llvm_version_info, sys.version
    return repr((_OWN_SOURCES, versions, _llvm().get_process_triple(), _processor()))
