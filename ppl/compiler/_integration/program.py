"""Runs the passes that integrate draws out."""

from ppl.accumulators import near_names
from ppl.compiler._integration.finite import integrate_finite
from ppl.compiler._integration.gaussian import integrate_normals
from ppl.compiler._integration.taping import TapeWriter, read_draws
from ppl.compiler._integration.watching import Watching
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.integrals import Choose, Noise
from ppl.compiler._ir.jumps import simplify_jumps
from ppl.compiler._ir.sites import RecordSite, SampleSite
from ppl.compiler._refusals import Refusal
from ppl.compiler._staging.plans import Integration
from ppl.compiler._staging.stage import Stage


def integrate(stage: Stage) -> None:
    """It leaves the sites of the other draws, and observations that have their marginal weights."""
    if stage.plan.integration is Integration.COMPLETED:
        return read_draws(stage)
    _require_names(stage)
    stage.body, writer, watching = simplify_jumps(stage.body), TapeWriter(stage), Watching(stage)
    stage.body[:0] = writer.opening()
    filters = integrate_normals(stage, writer, watching) if ir.find(Noise, *stage.body) else set()
    if ir.find(Choose, *stage.body):
        integrate_finite(stage, writer, watching, filters)
    return None


def _require_names(stage: Stage) -> None:
    """A draw that is fixed has only the record of its name."""
    has_end = any(site.name is None for site in ir.find(RecordSite, *stage.body))
    if not has_end and any(check.holds is False for check in ir.find(ir.Check, *stage.body)):
        return  # It stops at an error, or at a call whose result has yet to be seen.
    drawn = {*stage.integrated_names.values()}
    sites = [node for node in ir.walk(*stage.body) if isinstance(node, SampleSite | RecordSite)]
    patterns = [
        site.name.pattern
        for site in sites
        if site.name and site.name.pattern.is_named
        if isinstance(site, SampleSite) or not site.value or site.name.pattern.template in drawn
    ]
    for name in stage.plan.integrated:
        if not any(pattern.has_base(name) for pattern in patterns):
            hint = near_names(name, [pattern.template for pattern in patterns])
            raise Refusal(f'it has no draw "{name}" to integrate out{hint}', None, is_final=True)
