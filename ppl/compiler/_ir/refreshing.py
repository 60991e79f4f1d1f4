"""The pass that lets a parameter change in the middle of a run, as iterated filtering needs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ppl.compiler import _abi as abi
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.liveness import Live, read_before_written

_PLAIN = (
    ir.Assign,
    ir.Fresh,
    ir.Load,
    ir.Store,
    ir.Read,
    ir.Check,
    ir.If,
    ir.Loop,
    ir.Block,
    ir.Jump,
)
# The parameters that a value follows from, by their flags.
_Sources = frozenset[ir.Var]


class _Earlier(NamedTuple):
    """A statement that has run before a suspension, or is a loop around it."""

    node: ir.Statement
    is_around: bool = False


class _Repeatable(NamedTuple):
    statement: ir.Body
    sources: _Sources
    # What it reads and cannot take as it is.
    needs: set[ir.Var]


def add_refreshes(
    body: ir.Body,
    across: dict[ir.Statement, Live],
    flags: Collection[ir.Var],
    once: ir.Var,
    own: set[ir.Var],
    is_due: Callable[[], tuple[ir.Body, ir.Var]],
) -> set[ir.Var]:
    """After a suspension, work out again what follows from the parameters and lasts.

        if reads: a = f()               if reads: a = f()
        b = exp(a); x = g(a)            b = exp(a); x = g(a)
        loop:                   ->      loop:
            x = h(x, b)                     x = h(x, b)
            suspend                         suspend
                                            if is_due: a_1 = f(); b = exp(a_1)

    A branch on one of the `flags` reads a parameter. One on `once` is not repeated, and nor is
    anything that draws or touches the `own` variables. What only starts a variable that the loop
    carries, as `g` does, is an initial value. Gives the flags of the parameters that are followed.
    """
    refresher = _Refresher(body, {*flags}, once, own)
    added = {
        node: refresher.statements(earlier, across[node])
        for node, earlier in _suspensions(body, [], [])
        if node in across
    }

    def with_refresh(node: ir.Statement) -> ir.Body:
        if not added.get(node):
            return [node]
        test, flag = is_due()
        return [node, *test, ir.If(flag, added[node], is_option=True)]

    ir.rewrite(body, with_refresh)
    return refresher.followed - refresher.stuck


def _suspensions(
    body: ir.Body, outer: list[_Earlier], inner: list[_Earlier]
) -> Iterator[tuple[ir.Statement, list[_Earlier]]]:
    """Each with what has run up to its innermost loop. `inner` has run since."""
    inner = list(inner)
    for node in body:
        around = [*outer, *inner, _Earlier(node, is_around=True)]
        if isinstance(node, ir.Suspend):
            yield node, outer
        elif isinstance(node, ir.Recursion):
            yield from ((own, around) for own in ir.find(ir.Suspend, node))
        elif ir.suspends(node):
            for own in ir.bodies(node):
                is_loop = isinstance(node, ir.Loop)
                yield from _suspensions(own, *((around, []) if is_loop else (outer, inner)))
        inner.append(_Earlier(node))


class _Refresher:
    def __init__(self, body: ir.Body, flags: set[ir.Var], once: ir.Var, own: set[ir.Var]) -> None:
        self._flags, self._once, self._own = flags, once, own
        self._writers = ir.write_counts(*body)
        self._addresses = _parts_of_addresses(body)
        # Those that something lasting follows, and those that something lasting cannot follow.
        self.followed, self.stuck = set[ir.Var](), set[ir.Var]()

    def statements(self, earlier: list[_Earlier], live: Live) -> ir.Body:
        repeatable, sources = self._follow(earlier)
        lasting = {var for var in live if sources.get(var)}
        # A new index beside an old length could reach outside an array.
        self.stuck.update(*(sources[var] for var in lasting & self._addresses))
        lasting -= self._addresses
        self.followed.update(*(sources[var] for var in lasting))
        needed, chosen = set(lasting), set[int]()
        for at, (statement, own, needs) in reversed(repeatable.items()) if lasting else ():
            if needed & ir.written(*statement) or (own and ir.find(ir.Check, *statement)):
                needed |= needs
                chosen.add(at)
        names, body = dict[ir.Var, ir.Var](), ir.Body()
        for at, (node, _) in enumerate(earlier):
            for var in ir.written(node) - lasting:
                if at in chosen:
                    names.setdefault(var, replace(var))
                else:
                    names.pop(var, None)
            body += self._copy(repeatable[at].statement, names, {}) if at in chosen else []
        return body

    def _follow(
        self, earlier: list[_Earlier]
    ) -> tuple[dict[int, _Repeatable], dict[ir.Var, _Sources]]:
        """The statements that can run again, and the variables that those have the last word on."""
        last_write = {var: at for at, own in enumerate(earlier) for var in ir.written(own.node)}
        repeatable, sources = dict[int, _Repeatable](), dict[ir.Var, _Sources]()
        for at, (node, is_around) in enumerate(earlier):
            statement = [node] if is_around else self._copy([node], {}, {})
            reads = set[ir.Var]() if is_around else self._reads(node, statement)
            own = frozenset(self._flags.intersection(ir.variables(node)))
            own = own.union(*(sources.get(var, ()) for var in reads))
            needs = {var for var in reads if sources.get(var) or last_write.get(var, -1) >= at}
            if not is_around and self._is_pure(statement) and needs <= sources.keys():
                repeatable[at] = _Repeatable(statement, own, needs)
                sources |= dict.fromkeys(ir.written(*statement), own)
                continue
            for var in ir.written(node):
                lost = sources.pop(var, frozenset())
                self.stuck |= lost if is_around and _keeps_elements(node, var) else set()
            if ir.ARENA in reads and not ir.suspends(node):  # The heap has it, or Python had.
                self.stuck |= own
        return repeatable, sources

    def _reads(self, node: ir.Statement, statement: ir.Body) -> set[ir.Var]:
        """With what it may leave as another statement had set it."""
        if ir.escaping_jumps(node) or ir.suspends(node) or ir.find(ir.Recursion, node):
            return set(ir.variables(node))
        writes = ir.write_counts(node)
        its_own = {var for var, count in writes.items() if count == self._writers[var]}
        return {*read_before_written(statement, ir.written(*statement))} - its_own

    def _is_pure(self, statement: ir.Body) -> bool:
        used = ir.variables(*statement)
        return (
            all(type(n) in _PLAIN and ir.cost_of(n) < ir.Cost.EFFECT for n in ir.walk(*statement))
            and self._own.isdisjoint(used)
            and not any(v.control_cell in (abi.STREAM, abi.STEP, abi.ARENA) for v in used)
            and not ir.escaping_jumps(*statement)
        )

    def _copy(
        self, body: ir.Body, names: dict[ir.Var, ir.Var], blocks: dict[ir.Block, ir.Block]
    ) -> ir.Body:
        """With other `names`, and only the work that a refresh repeats."""
        copies = ir.Body()
        for node in body:
            if isinstance(node, ir.If) and (node.test is self._once or node.test in self._flags):
                copies += [] if node.test is self._once else self._copy(node.then, names, blocks)
                continue
            twin = ir.renamed(node, names)
            if isinstance(node, ir.Block):
                blocks[node] = twin
            elif isinstance(node, ir.Jump):
                twin.block = blocks.get(node.block, node.block)
            elif isinstance(node, ir.Loop) and node.shortcut:
                (twin.shortcut,) = self._copy([node.shortcut], names, blocks)
            for name in node.BODIES:
                setattr(twin, name, self._copy(getattr(node, name), names, blocks))
            copies.append(twin)
        return copies


def _keeps_elements(loop: ir.Statement, var: ir.Var) -> bool:
    """Whether it is an array of which the loop changes only some elements."""
    writers = [node for node in ir.walk(loop) if var in ir.writes(node)]
    indices = {
        getattr(node, "index", None) if isinstance(node, ir.Store) else None for node in writers
    }
    is_whole = isinstance(var.size, int) and len(indices) >= var.size
    return all(isinstance(index, int) for index in indices) and not is_whole


def _parts_of_addresses(body: ir.Body) -> set[ir.Var]:
    """The integers that an index or an address is worked out from."""

    def integers(variables: Iterable[ir.Var]) -> list[ir.Var]:
        return [var for var in variables if var.kind is int]

    operands, parts = defaultdict[ir.Var, list[ir.Var]](list), list[ir.Var]()
    for node in ir.walk(*body):
        for name in {"index", "address"}.intersection(node.OPERANDS):
            parts += integers(ir.variables_in(getattr(node, name)))
        for var in ir.writes(node):
            operands[var] += integers(ir.reads(node))
    return ir.reached(parts, operands)
