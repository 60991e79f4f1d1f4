"""Compiles a model's kernel, or finds it in the cache."""

from typing import Any

from ppl import native
from ppl.compiler._backend import emission
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import printing
from ppl.syntax import StageLog

_OWN_SOURCES = native.files_digest(emission.__name__, ir.__name__, printing.__name__)


def kernel_for(body: ir.Body, source: str, log: StageLog, kind: str = "model") -> int:
    """Its address. `source` is the text of `body`, which holds all that the model adds."""
    lowerings = tuple(dict.fromkeys(_lowerings_in(body)))
    links = [linked.symbol for linked in native.linked_by(lowerings)]
    key = repr((_OWN_SOURCES, native.digest_of(lowerings), links, source))

    def show(text: str) -> None:
        log.done("llvm.ll", lambda: text)

    code = native.machine_code(
        key,
        lambda symbol: emission.module_of(body, symbol),
        kind,
        show if log.is_dumping else None,
    )
    if code.was_cached:
        log.done("cache.txt", lambda: f"loaded {code.symbol}")
    elif not log.is_dumping:
        log.done("llvm.ll", lambda: "Set PPL_DUMP_DIR to see it.")
    return code.address()


def _lowerings_in(body: ir.Body) -> list[Any]:
    found, nodes = [], list(ir.walk(*body))
    pending = [getattr(node, name) for node in nodes for name in node.OPERANDS]
    while pending:
        if isinstance(value := pending.pop(), ir.Apply):
            found.append(value.op.lowering)
            pending += value.operands
    return found + [node.function for node in nodes if isinstance(node, ir.BlockCall)]
