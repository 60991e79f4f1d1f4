"""What each kind of request becomes in compiled code."""

import contextlib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ppl.accumulators import Site
from ppl.compiler import _abi as abi
from ppl.compiler._forms import site_forms
from ppl.compiler._ir import nodes as ir
from ppl.compiler._names import Pattern
from ppl.compiler._row_layouts import Constant, RowLayout
from ppl.compiler._staging import arrays, exports, flow, iteration, operators, scalars, strided
from ppl.compiler._staging.attributes import get_attribute
from ppl.compiler._staging.draws import DRAWN, RNG, SLOT
from ppl.compiler._staging.expressions import text
from ppl.compiler._staging.forgetting import Memory
from ppl.compiler._staging.precomputation import Known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import (
    NONE,
    ONE,
    ZERO,
    Scalar,
    Struct,
    Value,
    View,
    is_array,
    is_none,
    is_number,
    kind_of,
    sequence,
    shape_of,
    types_of,
)
from ppl.distributions._supports import support_figures
from ppl.modeling._choices import law_of

_WANTS_PRIOR = ir.Var(bool, "wants_prior", f"control[{abi.WANTS_PRIOR}] != 0")
_SITES = ir.Var(int, "sites", f"control[{abi.SITES}]")
_OFFERS = ir.Var(int, "offers", f"control[{abi.OFFERS}]")
# A particle's position in its population.
LANE = ir.Var(int, "lane", f"control[{abi.FIRST}] + i")


@dataclass(frozen=True)
class SiteName:
    pattern: Pattern
    numbers: tuple[Value, ...]


@dataclass(frozen=True)
class TracedSite:
    """A row of its trace holds the particle, the integers of its name, and then its value."""

    number: int
    # None for the value that the model returns.
    pattern: Pattern | None
    # None for a conditioned or fixed draw, which has only a name.
    layout: RowLayout | None
    is_draw: bool
    # Whether its name holds the counter of each loop around it, and so never repeats.
    is_counted: bool
    turns: tuple[Constant, ...] = ()
    # The number of a second trace, whose rows end in the draw's log density and support.
    description: int | None = None
    law: str = ""


@dataclass
class Tallies:
    """The variables that every program has, beside those of the model."""

    likelihood: ir.Var = field(default_factory=lambda: ir.Var(float, "log_likelihood"))
    correction: ir.Var = field(default_factory=lambda: ir.Var(float, "log_correction"))
    prior: ir.Var = field(default_factory=lambda: ir.Var(float, "log_prior"))
    # Twice the number of the particle's first fault, plus 1 if its weight was zero before that.
    health: ir.Var = field(default_factory=lambda: ir.Var(int, "health"))
    # The observed elements that were missing or were scored so far, and the NaNs of this step.
    missing: ir.Var = field(default_factory=lambda: ir.Var(int, "missing"))
    scored: ir.Var = field(default_factory=lambda: ir.Var(int, "scored"))
    nans: ir.Var = field(default_factory=lambda: ir.Var(int, "nans"))
    # With offers: a sum of hashes of the sites that this step has drawn.
    signature: ir.Var = field(default_factory=lambda: ir.Var(int, "signature"))

    def closing(self) -> ir.Body:
        """A fault ends a particle that has weight zero. For any other, it shows as NaN."""
        both = self.likelihood, self.health
        return [
            ir.Assign((self.likelihood,), "{0} if {1} < 2 else 0.0 if {1} & 1 else nan", both),
            ir.Assign((self.health,), "{1} | int64({0} == -inf)", both),
        ]


class Sites:
    def __init__(
        self,
        stage: Stage,
        plugin: Known,
        turns: list[tuple[Known, Value | None]],
        memory: Memory | None,
    ) -> None:
        self.stage, self._plugin, self._turns, self.memory = stage, plugin, turns, memory
        self.tallies, self.questions = Tallies(), list[exports.Question]()
        # By a statement of each, since a loop's earlier translations are thrown away.
        self.traced: dict[ir.Statement, TracedSite] = {}
        self.steps: dict[ir.Statement, tuple[Constant, ...]] = {}
        self.counters: set[ir.Var] = set()
        self.has_corrections = stage.plan.takes_offers

    def sample(self, name: SiteName, dist: Value, proposal: Value) -> Value:
        stage, tallies = self.stage, self.tallies
        source = dist if is_none(proposal) else proposal
        value, number, description = self.draw(source), self._new_number(), None
        if stage.plan.takes_offers:
            self._consider_offer(number, name, source, value)
            self._describe(description := self._new_number(), name, source, value)
        if self._is_built_in(dist) and is_none(proposal):
            self._when(
                Known(True) if self.memory else _WANTS_PRIOR, lambda: self._add_prior(dist, value)
            )
        elif is_none(proposal):
            log_prior = self._add_prior(dist, value)
            is_possible = stage.compute(bool, "{0} > -inf", log_prior)
            stage.check(is_possible, "a draw that its own distribution rules out")
        else:
            log_prior = self._add_prior(dist, value)
            ratio = stage.call(Known(site_forms.log_ratio), dist, proposal, value, log_prior)
            stage.update(tallies.correction, "{0} + {1} if {2} < 2 else {0}", ratio, tallies.health)
            stage.update(tallies.health, "{0} | int64({1} == -inf)", tallies.correction)
            self.has_corrections = True
        self.trace(name, value, number, description, _law(source))
        return value

    def draw(self, dist: Value) -> Value:
        """In a variable or an array of its own, so that an offered value can replace it."""
        stage = self.stage
        value = stage.call(get_attribute(stage, dist, "draw"), RNG)
        if is_number(value):
            return stage.compute(types_of(value), "{0}", value)
        if not is_array(value):
            stage.refuse("it draws what is no number or array; draw its parts one by one")
        return value if self._is_built_in(dist) else arrays.copy(stage, value)

    def observe(self, name: SiteName | None, dist: Value, value: Value) -> Value:
        """With None for `dist`, a factor. Gives the value of its `yield`."""
        stage, tallies = self.stage, self.tallies
        scores: Value
        if is_none(dist):
            scores = sequence([stage.call(Known(site_forms.factor_weight), value), ZERO, ONE])
        else:
            scores = flow.split(
                stage, [value], lambda v: stage.call(Known(site_forms.score), dist, v)
            )
        assert isinstance(scores, Struct)
        weight, absent, size = scores.items
        self._check_weight(weight)
        if not is_none(self._plugin):
            site = sequence([self._spelled(name), dist, value, weight], Site)
            is_seen = stage.compute(bool, "({0} == 0) | ({0} < {1})", absent, size)
            weight = flow.branch(stage, is_seen, lambda: self._rescored(site), lambda: Known(0.0))
        stage.update(tallies.likelihood, "float64({1})", weight)
        stage.update(tallies.missing, "{0} + {1}", absent)
        stage.update(tallies.scored, "{0} + {1} - {2}", size, absent)
        is_marked = operators.is_identical(stage, value, NONE)
        stage.update(tallies.nans, "0 if {1} else {2}", is_marked, absent)
        reply, suspension = NONE if is_none(dist) else value, ir.Suspend()
        if self.memory:
            stage.update(self.memory.log_likelihood, "{0} + {1}", tallies.likelihood)
            reply = self.memory.prepare(suspension, reply)
        stage.emit(*tallies.closing(), suspension)
        stage.env[DRAWN] = ZERO
        self.steps[suspension] = self._lengths()
        self.counters.update(c.var for _, c in self._turns if isinstance(c, Scalar))
        return reply

    def trace(
        self,
        name: SiteName | None,
        value: Value | None,
        number: int | None = None,
        description: int | None = None,
        law: str = "",
    ) -> None:
        stage, numbers = self.stage, list(name.numbers if name else ())
        used = [stage.counters.get(stage.atom(n), n) for n in numbers]
        is_counted = all(counter in used for _, counter in self._turns)

        def one(form: Value) -> None:
            own, leaves = len(self.traced) if number is None else number, list(numbers)
            with self._new_row(own, leaves) as anchor:
                layout = None if value is None else exports.row_layout(stage, form, leaves)
                pattern, is_draw = name.pattern if name else None, number is not None
                self.traced[anchor] = TracedSite(
                    own, pattern, layout, is_draw, is_counted, self._lengths(), description, law
                )
            if self.memory and value is not None:
                self.memory.note(pattern, numbers, form)

        exports.each_variant(stage, value or NONE, one)

    @contextlib.contextmanager
    def _new_row(self, number: int, leaves: list[Value]) -> Iterator[ir.If]:
        """A branch for when the trace is wanted, which ends by writing `leaves` to it."""
        stage = self.stage
        cells = stage.compute(int, "{0} + {1}", _SITES, 8 * abi.SITE_CELLS * number)
        is_wanted = stage.compute(
            bool, f"ints_at({{0}})[{abi.BUFFER}] != 0", cells, cost=ir.Cost.UNSAFE
        )
        anchor, env = ir.If(is_wanted.var, is_option=True), dict(stage.env)
        with stage.into(anchor.then):
            yield anchor
            size = exports.width(stage, leaves)
            row = stage.compute(
                int, "new_row({0}, {1}, int64({2}))", cells, LANE, size, cost=ir.Cost.EFFECT
            )
            exports.write_cells(stage, row, 1, leaves)
        stage.emit(anchor)
        stage.env = env

    def _is_built_in(self, dist: Value) -> bool:
        """On every path."""
        answer = self.stage.call(Known(site_forms.is_built_in), dist)
        return isinstance(answer, Known) and bool(answer.value)

    def _check_weight(self, weight: Value) -> None:
        is_weight = self.stage.compute(bool, "{0} < inf", weight)
        self.stage.check(is_weight, "a log likelihood that is no weight")

    def _new_number(self) -> int:
        number = len(self.traced)
        self.traced[ir.Block()] = TracedSite(number, None, None, False, False)
        return number

    def _lengths(self) -> tuple[Constant, ...]:
        return tuple(exports.constant(length) for length, _ in self._turns)

    def _consider_offer(self, number: int, name: SiteName, source: Value, value: Value) -> None:
        """See `modeling/_offers.py`."""
        stage, tallies = self.stage, self.tallies
        shape, kind = shape_of(value), kind_of(value)
        code = zlib.crc32(repr((name.pattern, len(shape), kind, _law(source))).encode())
        identity = exports.hash_of(stage, code, [*name.numbers, *shape])
        stage.update(tallies.signature, "{0} + ({1} >> 24)", identity)

        def take(found: Value) -> None:
            floats = strided.floats_from(stage, stage.compute(int, "{0} & -2", found), shape)
            offer = arrays.each(stage, lambda x: scalars.with_type(stage, x, kind), floats)
            density = stage.call(Known(site_forms.density_of_offer), source, offer)
            is_possible = stage.compute(bool, "abs({0}) < inf", density)
            weighed = "({0} + {1} if {2} & 1 else {0}) if {3} else -inf"
            stage.update(tallies.correction, weighed, density, found, is_possible)
            stage.update(tallies.health, "{0} | int64(not {1})", is_possible)
            self._when(is_possible, lambda: self._overwrite(value, offer))

        def look(offers: Value) -> None:
            size = strided.size(stage, value)
            found = stage.compute(
                int, "offered({0}, {1}, int64({2}))", offers, SLOT, size, cost=ir.Cost.UNSAFE
            )
            self._when(stage.compute(bool, "{0} != 0", found), lambda: take(found))

        key = exports.hash_of(stage, number, list(name.numbers))
        offers = stage.compute(int, "find({0}, {1})", _OFFERS, key, cost=ir.Cost.UNSAFE)
        self._when(stage.compute(bool, "{0} != 0", offers), lambda: look(offers))

    def _overwrite(self, value: Value, new: Value) -> None:
        if isinstance(value, View):
            assert isinstance(new, View)
            strided.copy_elements(self.stage, value, new)
        else:
            assert isinstance(value, Scalar)
            self.stage.emit(ir.move(value.var, self.stage.atom(new)))

    def _describe(self, number: int, name: SiteName, source: Value, value: Value) -> None:
        stage, leaves = self.stage, [*name.numbers, value]
        is_float = kind_of(value) is float
        with self._new_row(number, leaves):
            leaves.append(stage.call(Known(site_forms.log_prob), source, value))
            support = stage.call(Known(support_figures), source, Known(is_float))
            leaves += iteration.unpack(stage, support)

    def _add_prior(self, dist: Value, value: Value) -> Value:
        stage = self.stage
        log_prior = stage.call(Known(site_forms.log_prob), dist, value)
        stage.check(stage.compute(bool, "{0} == {0}", log_prior), "a log prior of NaN")
        for total in [self.tallies.prior, *([self.memory.log_prior] if self.memory else [])]:
            stage.update(total, "{0} + {1} if {2} < 2 else {0}", log_prior, self.tallies.health)
        return log_prior

    def _rescored(self, site: Value) -> Value:
        stage = self.stage
        score = stage.call(get_attribute(stage, self._plugin, "score"), site)
        weight = scalars.widened(stage, scalars.number(stage, score), float)
        self._check_weight(weight)
        return weight

    def _spelled(self, name: SiteName | None) -> Value:
        if name is None:
            return NONE
        split = name.pattern.fields
        base = text(self.stage, name.pattern.template, list(name.numbers[:split]))
        return sequence([base, *name.numbers[split:]]) if name.pattern.indices else base

    def _when(self, test: Value | ir.Var, then: Callable[[], object]) -> None:
        """A branch that changes no name."""
        if isinstance(test, Known) and test.entry is None and test.value:
            then()
            return
        node, env = ir.If(self.stage.atom(test), is_option=True), dict(self.stage.env)
        with self.stage.into(node.then):
            then()
        self.stage.emit(node)
        self.stage.env = env


def _law(dist: Value) -> str:
    return max(map(law_of, types_of(dist)))
