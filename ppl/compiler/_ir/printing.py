"""Shows the IR as text. That of a kernel is also its key in the cache, so it leaves nothing out."""

import keyword
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.sites import ObserveSite, RecordSite, SampleSite, SiteNode
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Scalar, Value


class Namer:
    """Spells expressions, with the user's names where there are any, numbered where they repeat."""

    def __init__(self, first: Iterable[ir.Var] = ()) -> None:
        self._taken = {"inf", "nan", *ir.Area.__members__, *keyword.kwlist}
        self._names: dict[object, str] = {}
        self._counts = Counter[str]()
        for var in first:
            self(var)

    def __call__(self, value: ir.Expr | ir.Area | ir.Statement) -> str:
        if isinstance(value, ir.Var | ir.Statement):
            return self._names.get(value) or self._new_name(value)
        if isinstance(value, ir.Area):
            return value.name
        if not isinstance(value, ir.Apply):
            return "-nan" if value != value and math.copysign(1, value) < 0 else repr(value)
        if not _has_sign(value):
            return f"{value.op.name}({', '.join(map(self, value.operands))})"
        parts = [f"({self(part)})" if _has_sign(part) else self(part) for part in value.operands]
        return f" {value.op.name} ".join(parts) if parts[1:] else value.op.name + parts[0]

    def _new_name(self, thing: ir.Var | ir.Statement) -> str:
        own = re.sub(r"\W+", "_", thing.name) if isinstance(thing, ir.Var) else "block"
        name = stem = own.strip("_")
        while name in self._taken or not name.isidentifier():
            self._counts[stem] += 1
            name = f"{stem if stem.isidentifier() else 'v'}_{self._counts[stem]}"
        self._taken.add(name)
        self._names[thing] = name
        return name


def show(body: ir.Body, name: Namer | None = None) -> str:
    return "".join(f"{line}\n" for line in _lines(body, name or Namer(), ""))


def _has_sign(value: ir.Expr) -> bool:
    return isinstance(value, ir.Apply) and not value.op.name.isidentifier()


def _lines(body: ir.Body, name: Namer, margin: str) -> Iterator[str]:
    for node in body:
        yield margin + _heading(node, name)
        for label in node.BODIES:
            inner = getattr(node, label)
            if inner and isinstance(node, SiteNode | ir.Recursion | ir.Recurse):
                yield f"{margin}  {label}:"
            elif inner and label == "orelse":
                yield f"{margin}else:"
            elif not inner and label == "then":
                yield f"{margin}    pass"
            yield from _lines(inner, name, f"{margin}    ")


def _heading(node: ir.Statement, name: Namer) -> str:
    match node:
        case ir.Assign():
            return f"{name(node.target)} = {name(node.value)}"
        case ir.BlockCall():
            rows = f", in the rows {node.rows}" * bool(node.rows)
            return f"{name(node.target)} = {name(node.value)} for all particles{rows}"
        case ir.Product():
            operands = (name(getattr(node, field)) for field in node.OPERANDS)
            return f"{name(node.target)} = product({', '.join(operands)}) for all particles"
        case ir.Fresh():
            return f"{name(node.array)} = empty({name(node.array.size or 0)})"
        case ir.Load():
            return f"{name(node.target)} = {name(node.array)}[{name(node.index)}]"
        case ir.Store():
            return f"{name(node.array)}[{name(node.index)}] = {name(node.value)}"
        case ir.Expose():
            return f"{name(node.target)} = address({name(node.array)})"
        case ir.Read():
            cells = "byte" if node.is_byte else node.target.kind.__name__
            return f"{name(node.target)} = {cells}s({name(node.address)})[{name(node.index)}]"
        case ir.Write():
            cells = ir.kind_of(node.value).__name__
            return f"{cells}s({name(node.address)})[{name(node.index)}] = {name(node.value)}"
        case ir.Check():
            return f"check {name(node.holds)}"
        case ir.Return():
            return f"return {node.status}"
        case ir.If():
            return f"if {name(node.test)}:"
        case ir.Loop():
            return f"loop{', vectorised' * node.vectorises}:"
        case ir.Block():
            return f"{name(node)}:"
        case ir.Jump():
            return f"leave {name(node.block)}"
        case ir.Together() | ir.Collect():
            return type(node).__name__.lower() + ":" * len(node.BODIES)
        case ir.Recursion():
            return f"recursion {name(node)}:"
        case ir.Recurse():
            return f"call {name(node.target)}:"
        case ir.ParticleLoop():
            turns = f"{name(ir.COLUMN)} in range({name(node.count)})" if node.count else "particles"
            return f"for {turns}{', vectorised' * node.vectorises}:"
        case SampleSite():
            drawn = f"{_value(node.value, name)} ~ {_value(node.source, name)}"
            return f"sample{_site(node, name)}: {drawn}, log prior {name(node.log_prior)}"
        case ObserveSite():
            seen = f"{_value(node.value, name)} ~ {_value(node.dist, name)}"
            seen += ", step=False" * (not node.ends_step)
            return f"observe{_site(node, name)}: {seen}, log weight {name(node.figures[0])}"
        case RecordSite():
            word = "record" if node.name else "result"
            return f"{word}{_site(node, name)}: {_value(node.value or values.NONE, name)}"
    assert isinstance(node, ir.Suspend), node
    return "suspend"


def _site(site: SiteNode, name: Namer) -> str:
    if site.name is None:
        return ""
    numbers = [_value(number, name) for number in site.name.numbers]
    return f" ({', '.join([repr(site.name.pattern.template), *numbers])})"


def _value(value: Value, name: Namer) -> str:
    if var := value.var if isinstance(value, Scalar) else getattr(value, "storage", None):
        return name(var)
    if values.is_literal(value) and (values.is_number(value) or values.is_none(value)):
        return str(value.value)
    return " or ".join(sorted(kind.__name__ for kind in values.types_of(value)))
