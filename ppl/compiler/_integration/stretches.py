"""Gathers the statements that depend on finite draws, so that each row of a table can run them."""

import dataclasses
import math
from dataclasses import dataclass

from ppl.compiler._integration.building import Mark
from ppl.compiler._integration.dependence import Dependence
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.integrals import FiniteDraw, Reveal, Weigh
from ppl.compiler._ir.sites import ObserveSite, Score, SiteNode
from ppl.compiler._purposes.site_values import variables_of
from ppl.compiler._standins import values


@dataclass(eq=False)
class ForRows(ir.Together):
    """Its body starts and ends with a `Mark`."""

    # If it draws, the rows that it leaves alike become one.
    merges: bool = False


@dataclass(eq=False)
class Normalise(ir.Statement):
    """The rows' weights come to sum to 1, and `total` gets the log of their sum before."""

    total: ir.Var


@dataclass(eq=False)
class SameGaps(Weigh):
    """Its operand is the number of an observation's missing elements, on which all must agree."""


def weigh_apart(body: ir.Body, dependence: Dependence) -> None:
    """Observations weigh the rows, and then one site has the total. So a branch ends one step.

    if z: observe(a)            if z: weigh(a)
    else: observe(b)    ->      else: weigh(b)
                                observe(normalise())
    """

    def weighing(node: ir.Statement) -> ir.Body:
        is_site = isinstance(node, ObserveSite)
        return [*node.score, Weigh(node.figures.log_weight)] if is_site else [node]  # type: ignore[attr-defined]

    changed: ir.Body = []
    for node in body:
        is_own = (
            dependence.reaches(node)
            if isinstance(node, SiteNode)
            else node in dependence.statements
        )
        if not is_own or not (sites := ir.find(ObserveSite, node)):
            for inner in () if is_own else ir.bodies(node):
                weigh_apart(inner, dependence)
            changed.append(node)
            continue
        site, total = next((own for own in sites if own.ends_step), sites[0]), ir.Var(float)
        ir.rewrite(plain := [node], weighing)
        if site is node and dependence.variables.isdisjoint(variables_of(site.value)):
            figures, value = site.figures._replace(log_weight=total), site.value
        else:
            figures, value = Score(total, 1, 0, False, False), values.NONE
            plain += [SameGaps(site.figures.missing)] * (site is node)
        whole = dataclasses.replace(site, name=None, value=value, figures=figures, score=[])
        changed += [*plain, Normalise(total), whole]
    body[:] = changed


def ends_one_step(node: ir.Statement) -> bool:
    """On every path, or else on none. Only then does `weigh_apart` leave the steps as they were."""

    def counts(body: ir.Body) -> set[int]:
        found = {0}
        for own in body:
            arms = set[int]().union(*map(counts, ir.bodies(own))) or {0}
            if arms != {0} and (isinstance(own, ir.Loop) or ir.find(ir.Jump, own)):
                arms = {0, 2}
            found = {a + b for a in found for b in ({1} if own.ends_step else arms)}
        return found

    return counts([node]) in ({0}, {1})


def gather(body: ir.Body, dependence: Dependence) -> None:
    """Into as few `ForRows` as can be. One that draws holds nothing else.

    m = mu[z]                   s = log(sd)
    s = log(sd)         ->      for rows: m = mu[z]; weigh(m - s)
    weigh(m - s)
    """
    changed, waiting, touched = ir.Body(), ir.Body(), set[ir.Var]()

    def flush(merges: bool = False) -> None:
        changed.extend([ForRows([Mark(), *waiting, Mark()], merges=merges)] * bool(waiting))
        waiting.clear()
        touched.clear()

    for node in body:
        inside = list(ir.walk(node))
        if not isinstance(node, Reveal) and (
            node in dependence.statements or isinstance(node, Weigh)
        ):
            if draws := bool(ir.find(FiniteDraw, node)):
                flush()
            waiting.append(node)
            touched.update(ir.variables(node))
            if draws:
                flush(merges=True)
            continue
        is_plain = dependence.statements.isdisjoint(inside) and not ir.escaping_jumps(node)
        is_plain &= not any(isinstance(own, SiteNode | Normalise | Weigh) for own in inside)
        if not is_plain or any(var in touched for own in inside for var in ir.writes(own)):
            flush()
            for inner in ir.bodies(node):
                gather(inner, dependence)
        changed.append(node)
    flush()
    body[:] = changed


def ways_through(body: ir.Body, known: list[object]) -> float:
    """The most combinations of values that its draws can take."""
    total: float = 1
    for node in body:
        if isinstance(node, FiniteDraw):
            ways: float = node.count
        else:
            ways = max((ways_through(inner, known) for inner in ir.bodies(node)), default=1)
        if isinstance(node, ir.Loop) and ways > 1:
            length = node.length
            turns = known[length.source or 0] if isinstance(length, ir.Var) else length
            ways = power(ways, math.inf if turns is None else turns)  # type: ignore[arg-type]
        total = times(total, ways)
    return total


def times(*counts: float) -> float:
    """Counts are Python's integers, which may be beyond floats, or infinite."""
    return math.inf if math.inf in counts else math.prod(counts)


def power(count: float, exponent: float) -> float:
    return 1 if count == 1 else math.inf if math.inf in (count, exponent) else count**exponent
