"""The analysis that tells what depends on the integrated draws."""

from collections.abc import Iterable, Iterator
from typing import NoReturn

from ppl.compiler._integration.building import Mark, location_of
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.integrals import Choose, Condition, Noise, Reveal, Weigh
from ppl.compiler._ir.liveness import live_across
from ppl.compiler._ir.sites import ObserveSite, RecordSite, SiteNode
from ppl.compiler._ir.variation import Variation
from ppl.compiler._purposes.site_values import variables_of
from ppl.compiler._refusals import cannot_integrate
from ppl.compiler._staging.stage import Stage


class Dependence:
    """Of the statements in `stage.body` as it is now, on those of the kind `source`."""

    def __init__(self, stage: Stage, source: type[Noise] | type[Choose]) -> None:
        self._stage = stage
        sources = ir.find(source, *stage.body)
        found = Variation(stage.body, [node.target for node in sources])
        self.variables, self.statements = found.variables, found.statements
        # For each variable that is worked out from a draw, the name of one such draw.
        self.names = {node.target: stage.integrated_names.get(node, "") for node in sources}
        count, plain = 0, [node for node in ir.walk(*stage.body) if node in self.statements]
        while count != (count := len(self.names)):
            for node in plain:
                if name := self.name_in(ir.reads(node)):
                    self.names |= {var: self.names.get(var, name) for var in ir.writes(node)}

    def name_in(self, variables: Iterable[ir.Var]) -> str:
        return next(filter(None, map(self.names.get, variables)), "")

    def reaches(self, site: SiteNode) -> bool:
        return is_reached(site, self)

    def outermost(self, body: ir.Body) -> Iterator[ir.Statement]:
        """The dependent statements that are in no other, in order."""
        for node in body:
            if node in self.statements:
                yield node
            else:
                for inner in ir.bodies(node):
                    yield from self.outermost(inner)

    def refuse(self, node: ir.Statement, reason: str, needs: str = "") -> NoReturn:
        if isinstance(node, SiteNode):
            used, at = _used_by(node), node.surroundings.location
        else:
            used, at = ir.variables(node), location_of(self._stage, node)
        raise cannot_integrate(self.name_in(used) or self.name_in(self.names), reason, at, needs)

    def drop_records(self) -> None:
        """A result has them from a run of the whole model."""
        ir.rewrite(
            self._stage.body,
            lambda node: [] if isinstance(node, RecordSite) and self.reaches(node) else [node],
        )

    def drop_unused(self, keeps_checks: bool) -> None:
        kept = self.used(keeps_checks)
        ir.rewrite(self._stage.body, lambda node: [node] * (node in kept))

    def used(self, keeps_checks: bool) -> set[ir.Statement]:
        """All statements but the dependent ones on which no weight depends."""
        sinks = (*_SINKS, ir.Check) if keeps_checks else _SINKS
        kept, needed = set[ir.Statement](), set[ir.Var]()

        def is_used(node: ir.Statement) -> bool:
            whole = list(ir.walk(node)) if _is_call(node) else [node]
            inside = [] if _is_call(node) else [own for body in ir.bodies(node) for own in body]
            if (
                sum(map(is_used, reversed(inside)))
                or node not in self.statements
                or isinstance(node, sinks)
                or (_is_call(node) and not ir.has_answer(node))
                or (isinstance(node, ir.Jump) and node.block in kept)
                or any(var in needed for own in whole for var in ir.writes(own))
            ):
                kept.update(whole)
                needed.update(var for own in whole for var in ir.reads(own))
            return node in kept

        count = -1
        while count != (count := len(kept)):
            sum(map(is_used, reversed(self._stage.body)))
        return kept

    def live_at(self, marks: Iterable[Mark]) -> dict[Mark, list[ir.Var]]:
        """The dependent variables, in order of first mention."""
        across = live_across(self._stage.body)
        order = [var for var in ir.variables(*self._stage.body) if var in self.variables]
        return {mark: [var for var in order if var in across.get(mark, ())] for mark in marks}

    def require_own_variables(self) -> None:
        """What is in a heap or on a stack cannot be followed."""
        for whole in self.outermost(self._stage.body):
            for node in _outside_calls(whole):
                if isinstance(node, ir.Write | ir.Recurse | ir.Recursion):
                    self.refuse(node, _IN_A_HEAP if isinstance(node, ir.Write) else _IN_A_RECURSION)
        for node in ir.find(ir.Recursion, *self._stage.body):
            for inner in self.outermost([node]):
                self.refuse(inner, _IN_A_RECURSION)


_SINKS = Noise, Choose, Condition, Weigh, Reveal, SiteNode, ir.Write, ir.Return, ir.Recurse
_IN_A_RECURSION = "a function that calls itself uses it"
_IN_A_HEAP = (
    "the model has a list, a dict or an array that grows, and it goes into one of its containers. "
    "Keep it in plain variables and arrays of a fixed size, and `record` what you want to see"
)


def is_reached(site: SiteNode, by: Dependence | Variation) -> bool:
    return site in by.statements or not by.variables.isdisjoint(_used_by(site))


def _is_call(node: ir.Statement) -> bool:
    return type(node) is ir.Together


def _outside_calls(node: ir.Statement) -> Iterator[ir.Statement]:
    yield node
    for inner in () if _is_call(node) else (own for body in ir.bodies(node) for own in body):
        yield from _outside_calls(inner)


def _used_by(site: SiteNode) -> list[ir.Var]:
    own = [
        *(site.name.numbers if site.name else ()),
        *(getattr(site, key, None) for key in ("dist", "value")),
    ]
    used = [var for value in own if value is not None for var in variables_of(value)]
    figures = site.figures if isinstance(site, ObserveSite) else ()
    return [*ir.variables(site), *used, *(var for var in figures if isinstance(var, ir.Var))]
