"""Deals with the draws that depend on integrated ones, and are not integrated out themselves."""

from ppl.compiler._integration.dependence import Dependence, is_reached
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.integrals import Choose, Noise
from ppl.compiler._ir.sites import RecordSite, SampleSite, SiteNode
from ppl.compiler._ir.variation import Variation
from ppl.compiler._limits import NOT_GIVEN
from ppl.compiler._purposes.site_values import variables_of
from ppl.compiler._staging.stage import Stage


def settle_dependent_draws(stage: Stage, source: type[Noise] | type[Choose]) -> None:
    """One that no weight needs is left to the run of the whole model. Any other is refused.

    If `condition` may give its value, only a run that does draw it is.
    """
    while sites := [
        *filter((dependence := Dependence(stage, source)).reaches, ir.find(SampleSite, *stage.body))
    ]:
        site, pattern = sites[-1], sites[-1].name.pattern
        names = (own.name for own in ir.find(RecordSite, *stage.body) if not own.value)
        if (unused := _unused_with(stage, site, dependence)) is not None:
            _replace(stage, dict.fromkeys(unused, ir.Body()))
        elif any(name and name.pattern == pattern for name in names):
            number = stage.fault_number(NOT_GIVEN, site.surroundings.location)
            never = ir.Assign(ir.Var(bool), False)  # A literal would mean that the model ends here.
            _replace(stage, {site: [never, ir.Check(never.target, number)]})
        elif pattern.is_named:
            reason = f'the draw "{pattern.template}" depends on it. Integrate that out too'
            dependence.refuse(site, reason, pattern.template)
        else:
            dependence.refuse(
                site, "a draw with no name depends on it. Name that, and integrate it out"
            )


def _unused_with(
    stage: Stage, site: SampleSite, dependence: Dependence
) -> set[ir.Statement] | None:
    """The site and all that follows from its value, if only records do."""
    pattern, following = site.name.pattern, Variation(stage.body, variables_of(site.value))
    others = [own for own in ir.find(SiteNode, *stage.body) if own is not site]
    reached = [own for own in others if is_reached(own, following)]
    has_twin = any(
        isinstance(own, SampleSite) and own.name.pattern == pattern and not dependence.reaches(own)
        for own in others
    )
    is_needed = any(
        isinstance(own, Noise | Choose | ir.Write | ir.Jump)
        for own in following.statements - set(ir.walk(site))
    )
    is_needed |= not all(isinstance(own, RecordSite) for own in reached)
    is_watched = any(
        own.name and own.name.pattern.may_be_among(stage.plan.watched) for own in [site, *reached]
    )
    if is_needed or is_watched or site.log_ratio is not None or (has_twin and pattern.is_named):
        return None
    return {site, *reached, *following.statements}


def _replace(stage: Stage, changes: dict[ir.Statement, ir.Body]) -> None:
    ir.rewrite(stage.body, lambda node: changes.get(node, [node]))
