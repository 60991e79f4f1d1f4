"""What each kind of request becomes in compiled code."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ppl.accumulators import Site
from ppl.compiler import _abi as abi
from ppl.compiler._forms import site_forms
from ppl.compiler._ir import nodes as ir
from ppl.compiler._names import Pattern
from ppl.compiler._outlines import Constant, Outline
from ppl.compiler._staging import arrays, exports, flow, layout, operators, scalars
from ppl.compiler._staging.attributes import get_attribute
from ppl.compiler._staging.draws import DRAWN, RNG
from ppl.compiler._staging.expressions import text
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.tape import Known
from ppl.compiler._staging.values import (
    NONE,
    ONE,
    ZERO,
    Record,
    Scalar,
    Value,
    View,
    is_array,
    is_none,
    is_number,
    sequence,
    types_of,
)

_WANTS_PRIOR = ir.Var(bool, "wants_prior", f"control[{abi.WANTS_PRIOR}] != 0")
_SITES = ir.Var(int, "sites", f"control[{abi.SITES}]")
_GIVEN = ir.Var(int, "given", f"control[{abi.GIVEN}]")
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
    outline: Outline | None
    is_draw: bool
    # Whether its name holds the counter of each loop around it, and so never repeats.
    is_counted: bool
    turns: tuple[Constant, ...] = ()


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

    def closing(self) -> ir.Body:
        """A fault ends a particle that has weight zero. For any other, it shows as NaN."""
        both = self.likelihood, self.health
        return [
            ir.Assign((self.likelihood,), "{0} if {1} < 2 else 0.0 if {1} & 1 else nan", both),
            ir.Assign((self.health,), "{1} | int64({0} == -inf)", both),
        ]


class Sites:
    def __init__(
        self, stage: Stage, plugin: Known, turns: list[tuple[Known, Value | None]]
    ) -> None:
        self.stage, self._plugin, self._turns = stage, plugin, turns
        self.tallies, self.questions = Tallies(), list[exports.Question]()
        # By a statement of each, since a loop's earlier translations are thrown away.
        self.traced: dict[ir.Statement, TracedSite] = {}
        self.steps: dict[ir.Statement, tuple[Constant, ...]] = {}
        self.counters: set[ir.Var] = set()
        self.has_proposals = False

    def sample(self, name: SiteName, dist: Value, proposal: Value) -> Value:
        stage, tallies = self.stage, self.tallies
        value = self.draw(dist if is_none(proposal) else proposal)
        number = len(self.traced)
        self.traced[ir.Block()] = TracedSite(number, None, None, False, False)  # Takes the number.
        self._when(stage.compute(bool, "{0} != 0", _GIVEN), lambda: self._give(number, name, value))
        is_built_in = stage.call(Known(site_forms.is_built_in), dist)
        if is_none(proposal) and isinstance(is_built_in, Known) and is_built_in.value:
            self._when(_WANTS_PRIOR, lambda: self._add_prior(dist, value))
        elif is_none(proposal):
            log_prior = self._add_prior(dist, value)
            is_possible = stage.compute(bool, "({0} > -inf) | ({1} != 0)", log_prior, _GIVEN)
            stage.check(is_possible, "a draw that its own distribution rules out")
        else:
            log_prior = self._add_prior(dist, value)
            ratio = stage.call(Known(site_forms.log_ratio), dist, proposal, value, log_prior)
            stage.update(tallies.correction, "{0} + {1} if {2} < 2 else {0}", ratio, tallies.health)
            stage.update(tallies.health, "{0} | int64({1} == -inf)", tallies.correction)
            self.has_proposals = True
        self.trace(name, value, number)
        return value

    def draw(self, dist: Value) -> Value:
        """In a variable or an array of its own, so that a given value can replace it."""
        stage = self.stage
        value = stage.call(get_attribute(stage, dist, "draw"), RNG)
        if is_number(value):
            return stage.compute(types_of(value), "{0}", value)
        if not is_array(value):
            stage.refuse("it draws what is no number or array; draw its parts one by one")
        is_built_in = stage.call(Known(site_forms.is_built_in), dist)
        is_own = isinstance(is_built_in, Known) and is_built_in.value
        return value if is_own else arrays.each(stage, lambda x: x, value)

    def observe(self, name: SiteName | None, dist: Value, value: Value) -> None:
        """With None for `dist`, a factor."""
        stage, tallies = self.stage, self.tallies
        scores: Value
        if is_none(dist):
            scores = sequence([stage.call(Known(site_forms.factor_weight), value), ZERO, ONE])
        else:
            scores = flow.split(
                stage, [value], lambda v: stage.call(Known(site_forms.score), dist, v)
            )
        assert isinstance(scores, Record)
        weight, absent, size = scores.items
        stage.check(stage.compute(bool, "{0} < inf", weight), "a log likelihood that is no weight")
        if not is_none(self._plugin):
            site = sequence([self._spelled(name), dist, value, weight], Site)
            is_seen = stage.compute(bool, "({0} == 0) | ({0} < {1})", absent, size)
            weight = flow.branch(stage, is_seen, lambda: self._rescored(site), lambda: Known(0.0))
        stage.update(tallies.likelihood, "float64({1})", weight)
        stage.update(tallies.missing, "{0} + {1}", absent)
        stage.update(tallies.scored, "{0} + {1} - {2}", size, absent)
        is_marked = operators.is_identical(stage, value, NONE)
        stage.update(tallies.nans, "0 if {1} else {2}", is_marked, absent)
        stage.emit(*tallies.closing(), suspension := ir.Suspend())
        stage.env[DRAWN] = ZERO
        self.steps[suspension] = self._lengths()
        self.counters.update(c.var for _, c in self._turns if isinstance(c, Scalar))

    def trace(self, name: SiteName | None, value: Value | None, number: int | None = None) -> None:
        stage, numbers = self.stage, list(name.numbers if name else ())
        used = [stage.counters.get(stage.atom(n), n) for n in numbers]
        is_counted = all(counter in used for _, counter in self._turns)

        def one(form: Value) -> None:
            own = len(self.traced) if number is None else number
            cells = stage.compute(int, "{0} + {1}", _SITES, 8 * abi.SITE_CELLS * own)
            is_wanted = stage.compute(
                bool, f"ints_at({{0}})[{abi.BUFFER}] != 0", cells, cost=ir.Cost.UNSAFE
            )
            anchor, leaves = ir.If(is_wanted.var, is_option=True), list(numbers)
            with stage.into(anchor.then):
                outline = None if value is None else exports.outline(stage, form, leaves)
                pattern = name.pattern if name else None
                self.traced[anchor] = TracedSite(
                    own, pattern, outline, number is not None, is_counted, self._lengths()
                )
                size = exports.width(stage, leaves)
                row = stage.compute(
                    int, "new_row({0}, {1}, int64({2}))", cells, LANE, size, cost=ir.Cost.EFFECT
                )
                exports.write_cells(stage, row, 1, leaves)
            stage.emit(anchor)

        exports.each_form(stage, value or NONE, one)

    def _lengths(self) -> tuple[Constant, ...]:
        return tuple(exports.constant(length) for length, _ in self._turns)

    def _give(self, number: int, name: SiteName, value: Value) -> None:
        stage = self.stage
        key = exports.hash_of(stage, number, list(name.numbers))

        def replaced(element: Value, old: Value) -> Value:
            arguments = "{0}, {1}, {2}, int64({3}), float64({4})"
            new = stage.compute(
                float,
                f"given_or({arguments})",
                _GIVEN,
                key,
                LANE,
                element,
                old,
                cost=ir.Cost.UNSAFE,
            )
            return new

        if isinstance(value, Scalar):
            stage.emit(ir.move(value.var, stage.atom(replaced(ZERO, value))))
            return
        assert isinstance(value, View)
        flat = View(value.kind, value.storage, value.start, (layout.size(stage, value),), (ONE,))
        flow.count_up(
            stage,
            flat.shape[0],
            lambda at, _: layout.store(
                stage, flat, [at], replaced(at, layout.load(stage, flat, [at]))
            ),
        )

    def _add_prior(self, dist: Value, value: Value) -> Value:
        stage = self.stage
        log_prior = stage.call(Known(site_forms.log_prob), dist, value)
        stage.check(stage.compute(bool, "{0} == {0}", log_prior), "a log prior of NaN")
        stage.update(
            self.tallies.prior, "{0} + {1} if {2} < 2 else {0}", log_prior, self.tallies.health
        )
        return log_prior

    def _rescored(self, site: Value) -> Value:
        stage = self.stage
        score = stage.call(get_attribute(stage, self._plugin, "score"), site)
        weight = scalars.widened(stage, scalars.number(stage, score), float)
        stage.check(stage.compute(bool, "{0} < inf", weight), "a log likelihood that is no weight")
        return weight

    def _spelled(self, name: SiteName | None) -> Value:
        if name is None:
            return NONE
        split = name.pattern.fields
        base = text(self.stage, name.pattern.template, list(name.numbers[:split]))
        return sequence([base, *name.numbers[split:]]) if name.pattern.indices else base

    def _when(self, test: Value | ir.Var, then: Callable[[], object]) -> None:
        """A branch that changes no name."""
        node, env = ir.If(self.stage.atom(test), is_option=True), dict(self.stage.env)
        with self.stage.into(node.then):
            then()
        self.stage.emit(node)
        self.stage.env = env
