"""How far a run can be trusted, and what to change."""

import functools
import math
from collections.abc import Collection
from typing import Protocol

import numpy as np

from ppl.accumulators import UNNAMED, Name, base_of, is_unnamed
from ppl.engines import marginalizing
from ppl.numerics import Array, Pseudo
from ppl.particles import LatestPaths, SiteColumn, distinct_draws
from ppl.results._collapse import LEAST_ANCESTORS, CollapseCheck, are_few
from ppl.results._mixing import Chains, mixing
from ppl.results._origin import Kind, Origin
from ppl.results._sites import Element, SiteView, is_optional
from ppl.results._trajectories import depth_advice, divergence_advice

# With fewer effective particles or draws, a mean is off by over a tenth of its standard deviation.
LEAST_ESS = 100
# Looser than the 1.01 to aim for, which the worst of many sites exceeds by chance.
_MOST_RHAT = 1.05
# One step that keeps a smaller share of the particles has met something that few of them expected.
_SURPRISE = 0.05
_LEAST_ACCEPTANCE = 0.02
_NO_SIGN = "No sign of trouble. To be sure, compare with another seed."


def pseudo_caveats(used: Pseudo) -> list[str]:
    caveat = "The model uses a pseudo-likelihood. Its intervals may be too narrow"
    if Pseudo.ADJUSTABLE in used:
        return [f"{caveat}, unless it is `adjusted` and that gave no warning."]
    return [f"{caveat}: check them on frames from its `simulate`."] * bool(used)


def failure_caveats(count: int) -> list[str]:
    return [
        f"solve_ode failed in {count:,} run{'s' * (count > 1)} of the model, which got weight "
        "zero. That is harmless where the solution blows up. If the system is only stiff there, "
        "and the data would allow those values, the result leaves them out."
    ] * bool(count)


def exact_advice(origin: Origin, verdict: list[str]) -> list[str]:
    """Only after other advice, since it translates the model again."""
    if _NO_SIGN in verdict or origin.model is None or origin.kind.draws_observations:
        return []
    item_type = origin.fed.item_type if origin.fed else None
    call = origin.changed_constant is None and marginalizing(
        origin.model, origin.plugins, item_type
    )
    return [f"Some draws can be integrated out exactly: run the sampler on {call}."] * bool(call)


def rare_caveats(sites: SiteView, names: Collection[Name]) -> list[str]:
    rare = sites.rare(names)
    own = [name for name in names if name in rare and sites.probability(name)]
    return [f"The rare sites of {_listed(own)} are not judged: their figures may be rough."] * bool(
        own
    )


class Diagnostics(Protocol):
    @property
    def header(self) -> list[str]:
        """The titles of the columns that it adds to a summary."""

    def cells(self, element: Element) -> list[str]: ...

    def is_doubtful(self, element: Element) -> bool: ...

    def verdict(self) -> list[str]:
        """Paragraphs on all but the rare sites, also those that a table leaves out."""


class ChainDiagnostics:
    def __init__(
        self, sites: SiteView, names: Collection[Name], origin: Origin, chains: Chains
    ) -> None:
        self._sites, self._origin, self._chains = sites, origin, chains.number
        self._on_trajectories = (
            [] if "divergences" in origin.troubles else divergence_advice(chains)
        )
        self._on_trajectories += depth_advice(chains)
        self._more = "warmup or draws" if chains.figures else "warmup, draws or particles"
        self.header, size = ["R-hat", "ESS"], len(sites.weights)
        self._figures: dict[Element, Array] = {}
        self._rare = sites.rare(names)
        for name in reversed(list(names)):
            figures = np.moveaxis(mixing(sites.paths.column(name), size, self._chains), 0, -1)
            self._figures |= {e: figures[e.within] for e in sites.elements(name)}

    def cells(self, element: Element) -> list[str]:
        rhat, ess = self._figures[element]
        return ["-", "-"] if np.isnan(ess) else [f"{rhat:.2f}", f"{ess:,.0f}"]

    def is_doubtful(self, element: Element) -> bool:
        rhat, ess = self._figures[element]
        if is_optional(share := self._sites.probability(element.site)):
            ess = np.fmin(ess, share * len(self._sites.weights))
        return bool(rhat > _MOST_RHAT or ess < LEAST_ESS) or element in self._unmoved

    def verdict(self) -> list[str]:
        known = {e: pair for e, pair in self._figures.items() if not np.isnan(pair).any()}
        known = {e: v for e, v in known.items() if not is_optional(self._sites.probability(e.site))}
        advice = [*_as_sentences(self._origin), *self._on_unmoved(), *self._on_optional_sites()]
        advice += self._on_trajectories
        advice += _on_values(self._sites, {element.site: None for element in self._figures})
        if not known:
            return ["No site has changed often enough to tell how the chains mix.", *advice]
        worst, least = max(known, key=lambda e: known[e][0]), min(known, key=lambda e: known[e][1])
        figures = (
            f"Highest R-hat {known[worst][0]:.2f} ({self._sites.label(worst)}), "
            f"lowest ESS {known[least][1]:,.0f} ({self._sites.label(least)})"
        )
        if self.is_doubtful(worst) or self.is_doubtful(least):
            return [
                f"{figures}: not mixed (!). Use more {self._more}, or init.",
                *advice,
            ]
        return [f"{figures}.", *(advice or [_NO_SIGN])]

    @functools.cached_property
    def _unmoved(self) -> dict[Element, None]:
        """Draws that never changed. If several chains agree on one, the data have settled it."""
        is_recorded = functools.cache(self._sites.paths.is_recorded)
        return {
            element: None
            for element, (_, ess) in self._figures.items()
            if self._chains == 1 and np.isnan(ess) and not is_recorded(base_of(element.site))
            if element.site not in self._rare
            if len(values := self._sites.sample_of(element).values) > 3 and not np.ptp(values)
        }

    def _on_unmoved(self) -> list[str]:
        return [
            f"The chain never changed {_listed([e.site for e in self._unmoved])} (!). Either the "
            "data leave no doubt, or it is stuck: run several chains to tell."
        ] * bool(self._unmoved)

    def _on_optional_sites(self) -> list[str]:
        size, slow = len(self._sites.weights), []
        for name in dict.fromkeys(element.site for element in self._figures):
            if 0.05 < self._sites.probability(name) < 0.95:
                has_it = np.isin(everyone := np.arange(size), self._sites.paths.column(name).slots)
                rhat, ess = mixing(SiteColumn(everyone, has_it), size, self._chains)
                slow += [name] * bool(rhat > _MOST_RHAT or ess < LEAST_ESS)
        if slow:
            return [
                f"Only some draws have {_listed(slow)}, and the chains seldom add or drop those "
                "sites: use more draws or particles."
            ]
        marked = [e.site for e in self._figures if self.is_doubtful(e) and e.site not in self._rare]
        rough = [name for name in marked if is_optional(self._sites.probability(name))]
        return [
            f"Only some draws have {_listed(rough)}, too few for the figures marked !: use more "
            "draws."
        ] * bool(rough)


class ParticleDiagnostics:
    def __init__(
        self,
        sites: SiteView,
        names: Collection[Name],
        origin: Origin,
        collapse: CollapseCheck,
        ess: Array,
        rates: Array,
    ) -> None:
        """`ess` has a figure for each step, and `rates` the acceptance of each round of moves."""
        self._sites, self._origin, self._ess, self._acceptance = sites, origin, ess, rates
        self.header = ["ancestors" if origin.kind.knows_ancestors else "distinct"]
        self._counts = {name: self._count(name) for name in names}
        rare = sites.rare(names)
        self._judged = [name for name in names if name not in rare]
        self._few = collapse.collapsed(self._judged)
        self._late = collapse.inherited(names, self._few)
        self._copies = {name for name in names if self._are_copies(name)}

    def cells(self, element: Element) -> list[str]:
        count = self._counts[element.site]
        return [f"{count:,.0f}" if count < math.inf else "-"]

    def is_doubtful(self, element: Element) -> bool:
        # By themselves few distinct values prove nothing, as a record may have few to take.
        is_telling = self._origin.kind.knows_ancestors or self._on_paths() or self._on_moves()
        is_few = bool(is_telling) and self._counts[element.site] < LEAST_ANCESTORS
        return is_few or element.site in self._late or element.site in self._copies

    def verdict(self) -> list[str]:
        if (kind := self._origin.kind).draws_observations:
            is_forecast = kind is Kind.FORECAST
            claim = "A forecast is as good as its" if is_forecast else "These are as good as the"
            advice = [f"{claim} fit: see the summary of that."]
            return advice * (kind is not Kind.SIMULATED) + _as_sentences(self._origin)
        facts = " ".join([*self._lowest_ess(), *self._fewest_ancestors()])
        advice = [*_as_sentences(self._origin), *self._on_weights(), *self._on_collapse()]
        advice += [*self._on_paths(), *self._on_moves()]
        if not advice and any(self.is_doubtful(Element(name)) for name in self._judged):
            advice = ["Few particles stand behind the figures marked !: use more particles."]
        advice += _on_values(self._sites, self._counts)
        advice += self._on_optional_sites()
        return [facts] * bool(facts) + (advice or self._on_forgotten() or [_NO_SIGN])

    def _count(self, name: Name) -> float:
        paths, weights = self._sites.paths, self._sites.weights
        if self._origin.kind.knows_ancestors:
            # What is set after the last resampling has many owners, who rest on the last weights.
            return float(min([paths.ancestors(name, weights), *self._ess[-1:]]))
        return distinct_draws(*paths.weighted(name, weights)) or math.inf

    def _are_copies(self, name: Name) -> bool:
        """Whether moves have left a continuous draw with only a few values."""
        if (
            self._origin.kind not in (Kind.TEMPERED, Kind.NESTED)
            or self._counts[name] > LEAST_ANCESTORS
        ):
            return False
        column = self._sites.paths.column(name)
        is_few = are_few(len(np.unique(column.values, axis=0)), len(column.slots))
        return is_few and not self._sites.paths.is_recorded(base_of(name))

    def _lowest_ess(self) -> list[str]:
        if not len(ess := self._ess):
            return []
        return [f"The lowest ESS was {ess.min():,.0f}, at step {ess.argmin()}."]

    def _fewest_ancestors(self) -> list[str]:
        count, step = self._origin.narrowest
        if count < math.inf:
            return [f"The paths have the fewest ancestors, {count:,.0f}, at step {step}."]
        counts = {name: self._counts[name] for name in self._judged}
        counts = {name: count for name, count in counts.items() if count < math.inf}
        if not (self._origin.kind.knows_ancestors and counts):
            return []
        worst = Element(min(counts, key=counts.__getitem__))
        few = sum(count < LEAST_ANCESTORS for count in counts.values())
        return [
            f"{self._sites.label(worst)} has the fewest ancestors, {counts[worst.site]:,.0f}.",
            *[f"Sites with under {LEAST_ANCESTORS} (!): {few:,} of {len(counts):,}."] * bool(few),
        ]

    def _on_weights(self) -> list[str]:
        ess, kind = self._ess, self._origin.kind
        if not len(ess) or ess.min() >= LEAST_ESS:
            return []
        problem = f"An ESS below {LEAST_ESS} makes the evidence and the figures noisy:"
        more = f"use at least {math.ceil(LEAST_ESS / ess.min())} times as many particles"
        if kind is Kind.INDEPENDENT and ess.min() < len(self._sites.weights) / 2:
            return [f"{problem} use SMC for states or TemperedSMC for parameters, or {more}."]
        if ess.min() >= _SURPRISE * max(ess.max(), len(self._sites.weights) * kind.knows_ancestors):
            return [f"{problem} {more}."]
        return [
            f"{problem} {more}. Few of them expected the observation of step {ess.argmin()}. Check "
            "it for an error, give it heavier tails, or draw the state from a proposal."
        ]

    def _on_paths(self) -> list[str]:
        count, step = self._origin.narrowest
        return [
            f"States near step {step} cannot be trusted: use more particles and paths, or a "
            "proposal. For static parameters use ParticleGibbs or SMC2."
        ] * (count < LEAST_ANCESTORS)

    def _on_collapse(self) -> list[str]:
        states = [name for name in self._few if not isinstance(name, str)]
        static = [name for name in self._few if isinstance(name, str)]
        advice = []
        if states:
            advice.append(
                f"Resampling has collapsed the past of {_listed(states)}. Use BackwardSmoother for "
                "past states, or `watch` to filter them."
            )
        if static:
            advice.append(
                f"Resampling has collapsed {_listed(static)}. To learn a static parameter, use "
                "TemperedSMC, or with latent states SMC2 or PMMH."
            )
        if self._late:
            named = [draw for draw in self._late.values() if not is_unnamed(draw)]
            draws = f"of {_listed(named)}" if named else "with no name"
            advice.append(
                f"Many particles set {_listed(self._late)}, but from draws {draws} that resampling "
                "has collapsed (!). Use ParticleGibbs, PMMH or TemperedSMC."
            )
        return advice

    def _on_moves(self) -> list[str]:
        kind, rates = self._origin.kind, self._acceptance
        if kind is Kind.SMOOTHED or not len(rates) or rates[-1] >= _LEAST_ACCEPTANCE:
            return []
        option = "inner_particles" if kind is Kind.NESTED else "particles"
        return [
            f"The last moves accepted {rates[-1]:.1%} of their proposals, so many particles may be "
            f"copies: use more {option}."
        ]

    def _on_forgotten(self) -> list[str]:
        is_latest = isinstance(self._sites.paths, LatestPaths)
        if not is_latest or self._origin.kind is not Kind.RESAMPLED:
            return []
        return [
            "No sign of trouble in the weights. But with history=False there is no telling whether "
            "a total or a count rests on a few early ancestors: compare with another seed."
        ]

    def _on_optional_sites(self) -> list[str]:
        if self._origin.kind is not Kind.TEMPERED:
            return []
        # Also those that were not asked for, since the others depend on them.
        names = [*self._sites.paths.names(), *self._sites.paths.names(UNNAMED)]
        optional = [name for name in names if is_optional(self._sites.probability(name))]
        named = _listed([name for name in optional if not is_unnamed(name)])
        which = named or "certain draws with no name"
        return [
            f"Only some particles have {which}. Moves add and drop sites slowly, which "
            "the ESS does not show: compare with a run of several times as many particles."
        ] * bool(optional)


def _on_values(sites: SiteView, names: Collection[Name]) -> list[str]:
    def is_spoilt(values: Array) -> bool:
        return not (np.isfinite(values) | (values == values[:1]).all(axis=0)).all()

    spoilt = [name for name in names if is_spoilt(sites.sample(name).values)]
    return [f"Some values of {_listed(spoilt)} are NaN or infinite."] * bool(spoilt)


def _as_sentences(origin: Origin) -> list[str]:
    texts = (" ".join(text.split()) for text in origin.troubles.values())
    return [f"{text[0].upper()}{text[1:]}." for text in texts]


def _listed(names: Collection[Name]) -> str:
    bases = list(dict.fromkeys(map(base_of, names)))
    return ", ".join(bases[:4]) + f" and {len(bases) - 4:,} more" * (len(bases) > 4)
