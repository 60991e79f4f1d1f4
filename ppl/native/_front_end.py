"""What it takes to write a module of LLVM's IR."""

from typing import Any

import llvmlite.binding
from llvmlite import ir

from ppl.native._builder import BYTE, INT, NUMBERS, POINTER, Builder
from ppl.native._digests import Compiled
from ppl.native._entry import add_entry
from ppl.native._translation import call, callee, define

__all__ = ["BYTE", "NUMBERS", "POINTER", "Builder", "call", "callee", "module_of", "new_function"]


def module_of(kernel: Compiled, symbol: str) -> Any:
    function = define(module := _new_module(), kernel.function, symbol)
    add_entry(function, f"{symbol}_from_python", kernel.releases_gil)
    return module


def new_function(symbol: str, pointers: int) -> Builder:
    """In a module of its own. It takes so many pointers, and gives an integer."""
    function = ir.Function(_new_module(), ir.FunctionType(INT, [POINTER] * pointers), symbol)
    function.attributes.add("nounwind")
    return Builder(function)


def _new_module() -> Any:
    module = ir.Module()
    module.triple = llvmlite.binding.get_process_triple()
    return module
