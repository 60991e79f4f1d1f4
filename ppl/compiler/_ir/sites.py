"""The statements for a model's sites. They say what a site means, whatever the program is for.

The passes in `_purposes` add to their bodies, and at last put plain statements in their place.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ppl.compiler._ir import nodes as ir
from ppl.compiler._names import Pattern
from ppl.compiler._staging.stage import Surroundings
from ppl.compiler._standins.values import Value

if TYPE_CHECKING:
    from ppl.compiler._staging.sites import OpenCall


class SiteName(NamedTuple):
    pattern: Pattern
    numbers: tuple[Value, ...]
    # As the model gave them: `numbers` has only the code of a string.
    indices: tuple[Value, ...] = ()


class Score(NamedTuple):
    log_weight: ir.Atom
    # Of the `size` elements, `missing` are NaN, or else the value `is_none`.
    size: ir.Atom
    missing: ir.Atom
    is_none: ir.Atom
    # Whether the value was drawn, or a part of it.
    is_drawn: ir.Atom


@dataclass(eq=False)
class SiteNode(ir.Statement):
    name: SiteName | None
    # With these, a pass can stage more code at the site, such as another call of `log_prob`.
    surroundings: Surroundings
    after: ir.Body = field(default_factory=list, kw_only=True)


@dataclass(eq=False)
class SampleSite(SiteNode):
    BODIES = "draw", "density", "correction", "after"
    name: SiteName
    # The distribution that it is drawn from, which is the proposal if there is one.
    source: Value
    # `draw` works this out, in a variable or an array that nothing else refers to.
    value: Value
    draw: ir.Body
    # `density` works this out. It may be skipped if it has no way to fail.
    log_prior: ir.Atom
    density: ir.Body
    may_skip_density: bool
    # With a proposal, `correction` works out the log of the prior's density over the proposal's.
    log_ratio: ir.Atom | None
    correction: ir.Body
    # Its prior.
    dist: Value


@dataclass(eq=False)
class ObserveSite(SiteNode):
    """A factor has None for `dist` and `value`."""

    BODIES = "score", "after"
    dist: Value
    value: Value
    # `score` works these out.
    figures: Score
    score: ir.Body
    # The calls that are under way, outermost first.
    calls: "tuple[OpenCall, ...]"
    # None with `step=False`.
    suspension: ir.Suspend | None

    @property
    def ends_step(self) -> bool:
        return self.suspension is not None


@dataclass(eq=False)
class RecordSite(SiteNode):
    """With no name, what the model returns. With no value, a draw that is conditioned or fixed."""

    BODIES = ("after",)
    value: Value | None
