"""The analysis that tells what differs between particles from what is shared by all."""

from collections.abc import Iterable

from ppl.compiler._ir import nodes as ir


class Variation:
    """A statement varies if it reads or writes a variable that does, or is under a test of one.

        t = t + 1               # shared
        x = normal(slot)        # varies, as `slot` is among the seeds
        if x:
            y = t               # varies

    A block varies as a whole if some particles leave it before others, and so does a recursion if
    only some call it.
    """

    def __init__(self, body: ir.Body, seeds: Iterable[ir.Var]) -> None:
        self.variables = set(seeds)
        self.statements: set[ir.Statement] = set()
        found = -1
        while found != (found := len(self.variables) + len(self.statements)):
            self._visit(body)

    def _visit(self, body: ir.Body) -> None:
        for node in body:
            own = ir.variables(node) if isinstance(node, ir.Together) else ir.reads(node)
            if node in self.statements or self.variables.intersection((*own, *ir.writes(node))):
                for inner in ir.walk(node):
                    self.statements.add(inner)
                    self.variables.update(ir.writes(inner))
                    if isinstance(inner, ir.Jump):
                        self.statements.add(inner.block)
                    elif isinstance(inner, ir.Recurse):
                        self.statements.add(inner.target)
            else:
                for inner_body in ir.bodies(node):
                    self._visit(inner_body)
