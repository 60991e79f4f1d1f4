"""The pass that makes a program weigh its particles, as a filter needs. It leaves no site."""

import math

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.sites import ObserveSite, SampleSite, SiteNode
from ppl.compiler._staging.draws import POINTS_DRAWN, WANTS_PRIOR


class Tallies:
    """The variables that every program has, beside those of the model."""

    def __init__(
        self, may_draw_points: bool = False, failure: int | None = None, forgives: bool = False
    ) -> None:
        """`failure` is the number of the fault for `solve_ode`, if the program has that.

        If it `forgives`, any fault just takes the particle's weight.
        """
        self.may_draw_points, self.forgives = may_draw_points, forgives
        self.failure = None if forgives else failure
        self.likelihood = ir.Var(float, "log_likelihood")
        self.correction = ir.Var(float, "log_correction")
        self.prior = ir.Var(float, "log_prior")
        # Twice the number of the particle's first fault, plus 1 if its weight was zero before that.
        self.health = ir.Var(int, "health")
        # The observed elements that were missing or were scored so far, and the NaNs of this step.
        self.missing, self.scored = ir.Var(int, "missing"), ir.Var(int, "scored")
        self.nans = ir.Var(int, "nans")
        # Where particles may part ways: see `note_positions`.
        self.position, self.datum = ir.Var(int, "position"), ir.Var(int, "datum")
        self.route = ir.Var(int, "route")
        # A hash of what this step has drawn: with offers its sites, with parameters its counts.
        self.signature = ir.Var(int, "signature")
        # If it may draw points: see `Novelty`.
        self.fresh, self.refused = ir.Var(int, "fresh"), ir.Var(int, "refused")
        self.log_drawn = ir.Var(float, "log_drawn")
        self.novelty = [self.fresh, self.refused, self.log_drawn] * may_draw_points
        # With a `failure`: whether that has taken the particle's weight.
        self.failed = ir.Var(int, "failed")

    def add(self, total: ir.Var, term: ir.Expr) -> ir.Assign:
        """Unless the particle has had a fault."""
        return ir.Assign(total, ops.SELECT(ops.LT(self.health, 2), ops.ADD(total, term), total))

    def rule_out_if(self, test: ir.Expr) -> ir.Assign:
        if self.may_draw_points:  # A forecast has no weights, so none of its faults is forgiven.
            test = ops.AND(test, ops.EQ(POINTS_DRAWN, 0))
        return ir.Assign(self.health, ops.OR(self.health, test))

    def closing(self) -> ir.Body:
        """A fault ends a particle that has weight zero. For any other, it shows as NaN."""
        if self.forgives:
            weight = ops.SELECT(ops.LT(self.health, 2), self.likelihood, -math.inf)
            return [ir.Assign(self.likelihood, weight)]
        is_sound = ops.OR(ops.LT(self.health, 2), ops.NE(ops.AND(self.health, 1), 0))
        body: ir.Body = [
            ir.Assign(self.likelihood, ops.SELECT(is_sound, self.likelihood, math.nan))
        ]
        if self.failure is None:
            return body
        has_failed = ops.EQ(self.health, 2 * self.failure)
        return [
            ir.Assign(self.likelihood, ops.SELECT(has_failed, -math.inf, self.likelihood)),
            ir.Assign(self.failed, ops.OR(self.failed, has_failed)),
            ir.Assign(self.health, ops.OR(self.health, has_failed)),
            *body,
        ]


def weigh_sites(body: ir.Body, tallies: Tallies) -> None:
    """Put the bodies of each site in its place, with what it adds to the tallies.

    sample x, log prior p               x = f()
      draw: x = f()                     if wants_prior:
      density: p = g(x)         ->          p = g(x); log_prior = log_prior + p
    observe, log weight w               w = h(x); log_likelihood = log_likelihood + w
      score: w = h(x)                   suspend
    """

    def lowered(node: ir.Statement) -> ir.Body:
        if isinstance(node, SampleSite):
            return _sample(node, tallies)
        if isinstance(node, ObserveSite):
            return _observe(node, tallies)
        return node.after if isinstance(node, SiteNode) else [node]

    ir.rewrite(body, lowered)
    body += tallies.closing()


def _sample(site: SampleSite, tallies: Tallies) -> ir.Body:
    prior: ir.Body = [*site.density, tallies.add(tallies.prior, site.log_prior)]
    if site.may_skip_density:
        prior = [ir.If(WANTS_PRIOR.var, prior, is_option=True)]
    body = site.draw + prior + site.correction
    if site.log_ratio is not None:
        body.append(tallies.add(tallies.correction, site.log_ratio))
        body.append(tallies.rule_out_if(ops.EQ(tallies.correction, -math.inf)))
    return body + site.after


def _observe(site: ObserveSite, tallies: Tallies) -> ir.Body:
    weight, size, missing, is_none, is_drawn = site.figures
    drawn = ops.ADD(tallies.log_drawn, ops.SELECT(is_drawn, weight, 0.0))
    fresh = [
        ir.Assign(tallies.fresh, ops.ADD(tallies.fresh, is_drawn)),
        ir.If(WANTS_PRIOR.var, [ir.Assign(tallies.log_drawn, drawn)], is_option=True),
    ]
    return [
        *site.score,
        *fresh * tallies.may_draw_points,
        tallies.add(tallies.likelihood, weight),
        tallies.rule_out_if(ops.EQ(tallies.likelihood, -math.inf)),
        ir.Assign(tallies.missing, ops.ADD(tallies.missing, missing)),
        ir.Assign(tallies.scored, ops.SUB(ops.ADD(tallies.scored, size), missing)),
        ir.Assign(tallies.nans, ops.ADD(tallies.nans, ops.SELECT(is_none, 0, missing))),
        *site.after,
        *([*tallies.closing(), site.suspension] if site.suspension else []),
    ]
