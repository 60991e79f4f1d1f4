"""Gives variables distinct names, and shows a lowered program as text."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ppl.compiler._ir import nodes as ir


class Namer:
    """The user's names where there are any, numbered where they repeat."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*reserved, *keyword.kwlist}
        self._names: dict[object, str] = {}
        self._counts = Counter[str]()

    def __call__(self, atom: ir.Atom | ir.Block) -> str:
        if not isinstance(atom, ir.Var | ir.Block):
            return f"({atom!r})" if repr(atom).startswith("-") else repr(atom)
        if atom not in self._names:
            own = "block" if isinstance(atom, ir.Block) else re.sub(r"\W+", "_", atom.name)
            name = stem = own.strip("_")
            while name in self._taken or not name.isidentifier():
                self._counts[stem] += 1
                name = f"{stem if stem.isidentifier() else 'v'}_{self._counts[stem]}"
            self._taken.add(name)
            self._names[atom] = name
        return self._names[atom]

    def assignment(self, node: ir.Assign) -> str:
        value = node.text.format(*map(self, node.operands))
        return f"{', '.join(map(self, node.targets))} = {value}" if node.targets else value


def show(body: ir.Body, names: Namer | None = None) -> str:
    return "".join(f"{line}\n" for line in _lines(body, names or Namer()))


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


def _lines(body: ir.Body, name: Namer) -> Iterator[str]:
    for node in body:
        match node:
            case ir.Assign():
                yield name.assignment(node)
            case ir.Fresh():
                yield f"{name(node.array)} = empty({name(node.array.size or 0)})"
            case ir.Load():
                yield f"{name(node.target)} = {name(node.array)}[{name(node.index)}]"
            case ir.Store():
                yield f"{name(node.array)}[{name(node.index)}] = {name(node.value)}"
            case ir.Check():
                yield f"check {name(node.holds)}"
            case ir.If():
                yield from (f"if {name(node.test)}:", *indented(_lines(node.then, name)))
                if node.orelse:
                    yield from ("else:", *indented(_lines(node.orelse, name)))
            case ir.Loop() | ir.Block():
                heading = "loop" if isinstance(node, ir.Loop) else name(node)
                yield from (f"{heading}:", *indented(_lines(node.body, name)))
            case ir.Jump():
                yield f"leave {name(node.block)}"
            case _:
                yield type(node).__name__.lower()
