"""A weighted sample from a posterior."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl._checks import MOST_PARTICLES, check_count, check_flag
from ppl.accumulators import Name, base_of, canonical_name, format_name, near_names
from ppl.errors import DiagnosticWarning, _warn
from ppl.modeling import Model
from ppl.numerics import Array, read_only
from ppl.particles import Paths
from ppl.results import _arviz
from ppl.results._collapse import CollapseCheck
from ppl.results._coordinates import Coordinates
from ppl.results._dataframe import dataframe
from ppl.results._diagnostics import (
    ChainDiagnostics,
    Diagnostics,
    ParticleDiagnostics,
    exact_advice,
    failure_caveats,
    pseudo_caveats,
    rare_caveats,
)
from ppl.results._figure import Plotter
from ppl.results._filtered import Filtered, Marginal
from ppl.results._labelling import labelled
from ppl.results._mixing import Chains, mixing
from ppl.results._origin import Kind, Origin
from ppl.results._pit import ranker
from ppl.results._predictions import Predictor
from ppl.results._sites import Names, SiteView
from ppl.results._statistics import Weighted, plain, quantile_levels, wrapping_caveat
from ppl.results._summary import Summary, table
from ppl.results._troubles import weight_troubles

_UNITS = {
    Kind.SMOOTHED: "paths",
    Kind.FORECAST: "forecast draws",
    Kind.SIMULATED: "simulated runs",
    Kind.REPLICATED: "replicates",
    Kind.AHEAD: "draws one step ahead",
}


class Result:
    """Made by a sampler. It never changes, also while the sampler goes on.

    Wherever a name is asked for, a bare `"x"` stands for all the sites `("x", t)`.
    """

    # For one that was pickled without it.
    log_evidence_error: float | None = None

    def __init__(
        self,
        paths: Paths,
        weights: Array,
        engine: str,
        origin: Origin,
        coordinates: Coordinates | None = None,
        *,
        log_evidence: float | None = None,
        log_evidence_error: float | None = None,
        ess: Sequence[float] | Array = (),
        increments: Sequence[float] | Array = (),
        watched: Mapping[str, Mapping[Name, Marginal]] | None = None,
        temperatures: Sequence[float] = (),
        move: str | None = None,
        acceptance: Sequence[float] = (),
        chains: Chains | None = None,
    ) -> None:
        self._paths, self._origin = paths, origin
        self._chains, self._watched = chains, watched or {}
        #: The engine that ran: "tasks" or "compiled".
        self.engine = engine
        #: For `TemperedSMC`, the powers of the likelihood, from 0.
        self.temperatures = read_only(np.array(temperatures, float))
        #: The kind of move that the continuous sites last had, in `TemperedSMC` and `SMC2`.
        self.move = move
        #: The share of proposals that were accepted: for each chain, or after each resampling.
        self.acceptance = read_only(np.array(acceptance, float))
        #: The number of chains, whose draws follow one another; None for weighted particles.
        self.chains = chains.number if chains else None
        #: For `NUTS`, the number of draws after warm-up whose trajectory diverged.
        self.divergences = chains.divergences if chains else None
        #: The log of an unbiased estimate of the evidence; None for chains and forecasts.
        self.log_evidence = log_evidence
        #: Its standard error, from this one run of `SIS` or `SMC`; None if there is no sound one.
        self.log_evidence_error = log_evidence_error
        #: Whether the model used a pseudo-likelihood, whose evidence compares with no true one.
        self.is_pseudo_evidence = log_evidence is not None and bool(paths.pseudo)
        #: The weight of each particle; they sum to 1.
        self.weights = read_only(np.array(weights, float))
        #: For each step, the effective sample size after it, and its part of the log evidence.
        self.ess, self.increments = (read_only(np.asarray(x, float)) for x in (ess, increments))
        self._sites = SiteView(paths, self.weights, coordinates or Coordinates())
        self._collapse = CollapseCheck(self._sites, origin, len(self.ess))

    def __getitem__(self, name: Name) -> NDArray[Any]:
        """The unweighted values, one row for each particle; NaN where a particle has none."""
        size, name = len(self.weights), canonical_name(name)
        values = self._sites.gather(name, lambda site: self._paths.column(site).spread(size), 1)
        self._warn_if_only_data(name)
        return values.copy() if name in self._paths.names(base_of(name)) else values

    def __contains__(self, name: Name) -> bool:
        is_name = isinstance(name, str) or (isinstance(name, tuple) and len(name) > 0)
        family = (
            self._paths.names(base_of(name)) if is_name and isinstance(base_of(name), str) else ()
        )
        return bool(family) if isinstance(name, str) else name in family

    def mean(self, name: Name) -> Any:
        """The weighted mean, over the particles that have the site."""
        return plain(self._summarise(name, Weighted.mean))

    def std(self, name: Name) -> Any:
        """The weighted standard deviation, over the particles that have the site."""
        return plain(self._summarise(name, Weighted.std))

    def quantile(self, name: Name, q: ArrayLike) -> Any:
        """The weighted quantile. Several levels give a first axis for them."""
        levels = quantile_levels(q)
        return plain(self._summarise(name, lambda sample: sample.quantile(levels), levels.ndim))

    def probability(self, name: Name) -> Any:
        """The total weight of the particles that have the site."""
        name = canonical_name(name)
        if isinstance(name, tuple) and name not in self and name[0] in self:
            return 0.0
        totals = self._sites.gather(name, lambda site: np.asarray(self._sites.probability(site)))
        return plain(np.minimum(np.nan_to_num(totals), 1.0))

    def rhat(self, name: Name) -> Any:
        """The split R-hat of chains, on ranks. Above 1.01, they have not yet mixed."""
        return plain(self._sites.gather(name, lambda site: self._mixing(site)[0]))

    def effective_draws(self, name: Name) -> Any:
        """The number of independent draws that the chains are worth, in the bulk of the site."""
        return plain(self._sites.gather(name, lambda site: self._mixing(site)[1]))

    @property
    def returned(self) -> NDArray[Any]:
        """What the model returned, for each particle."""
        return self._paths.returned()

    def accumulated(self, name: str) -> NDArray[Any]:
        """The `result()` of the named accumulator, for each particle."""
        if not isinstance(name, str):
            raise TypeError(f"accumulated takes an accumulator's name, a string; got {name!r}")
        return self._paths.accumulated(name)

    def filtered(self, name: str) -> Filtered:
        """The filtering distributions of a name that the sampler was told to `watch`."""
        if name not in self._watched:
            advice = f"; run SMC(..., watch=[{format_name(name)}])"
            if name not in self:
                advice = near_names(name, [*self._watched, *self._paths.names()])
            raise KeyError(f"{format_name(name)} was not watched{advice}")
        if not self._watched[name]:
            raise KeyError(
                f"no site {format_name(name)} has been "
                f"reached{near_names(name, self._paths.names())}"
            )
        return Filtered(self._watched[name], self._sites.labels_among(self._watched[name]))

    def summary(self, names: Names = None) -> Summary:
        """A table of the sites, and how far to trust them. Names that are given get every row."""
        families = self._sites.numeric(names)
        sites = [site for family in families.values() for site in family]
        diagnostics = self._diagnose(sites)
        self._collapse.check(sites)
        rows, wrapped = table(self._sites, families, diagnostics, is_whole=names is not None)
        caveats = rare_caveats(self._sites, sites) + pseudo_caveats(self._paths.pseudo)
        caveats += failure_caveats(self._origin.failures) + list(map(wrapping_caveat, wrapped[:1]))
        if self.chains and names is not None and len(sites) < len(self._paths.names()):
            caveats.append(
                "Only these sites were judged. One can seem to mix while others are stuck, so see "
                "summary() too."
            )
        verdict = diagnostics.verdict()
        verdict += exact_advice(self._origin, verdict)
        return Summary.of(self._heading(), rows, verdict + caveats)

    def plot(self, names: Names = None, *, kind: str | None = None) -> Any:
        """A Matplotlib figure. `kind` is "marginal", "band", "trace", "ess", "pit", or None."""
        plotter = Plotter(
            self._sites, self.chains, self.ess, self._watched, self._diagnose, self._origin
        )
        return plotter.figure(names, kind, self._heading())

    def to_dataframe(self, names: Names = None) -> Any:
        """A pandas table with a row for each particle or draw, and its `weight`."""
        return dataframe(self._sites, names, self.chains)

    def to_arviz(
        self, names: Names = None, *, draws: int | None = None, log_likelihood: bool = True
    ) -> Any:
        """An `InferenceData` for ArviZ 0.23, and a `DataTree` for later ones.

        Weighted particles are resampled to `draws` of equal weight: as many, up to 4,000. Chains
        are thinned to `draws` each. The model runs again for the pointwise `log_likelihood`.
        """
        arviz = _arviz.import_arviz()
        return _arviz.in_own_container(arviz, self._data_tree(names, draws, log_likelihood))

    def to_netcdf(
        self,
        path: str | os.PathLike[str],
        names: Names = None,
        *,
        draws: int | None = None,
        log_likelihood: bool = True,
    ) -> None:
        """Write what `to_arviz` gives, for `arviz.from_netcdf` of any version."""
        target = _arviz.netcdf_target(path)
        _arviz.write_netcdf(self._data_tree(names, draws, log_likelihood), target)

    def with_coords(self, coords: Mapping[str, Any]) -> "Result":
        """The same result, with dates or other labels along the first axis of these names.

        Summaries, plots and exports show them, as in `result.with_coords({"level": years})`.
        """
        coordinates = labelled(self._sites, coords, lambda: self._predictor().fit("with_coords"))
        twin = copy.copy(self)
        twin._sites = SiteView(self._paths, self.weights, coordinates)
        return twin

    def predict(
        self,
        model: Model[Any],
        *,
        draws: int,
        seed: int | None = None,
        keep: Names = None,
        redraw_from: int | None = None,
    ) -> "Result":
        """Forecast: run `model`, the same model on longer data whose future is missing.

        Each run takes the sites of one posterior draw, and draws the new sites and the missing
        observations. Observations are in the result under their names, or else as `"observed"`.

        For a scenario, `keep` lists the only names to take, or `redraw_from=k` takes only the draws
        made before step `k`. All else is drawn anew, the observations too.
        """
        return Result(*self._predictor().forecast(model, draws, seed, keep, redraw_from))

    def replicate(self, *, draws: int = 1000, seed: int | None = None) -> "Result":
        """Posterior predictive replicates: each has the draws of one row, and new observations."""
        return Result(*self._predictor().replicate(draws, seed))

    def one_step_ahead(self, *, draws: int = 1000, seed: int | None = None) -> "Result":
        """Draws of each observation, given the data of earlier steps. The filter runs again."""
        return Result(*self._predictor().one_step_ahead(draws, seed))

    def pit(self, name: Name) -> Any:
        """The share of an observation's draws that lie below its data, with ties broken at random.

        After `one_step_ahead` these are independent and uniform if the model is right. It is NaN
        where the data are missing, or were not drawn anew.
        """
        if not self._origin.kind.draws_observations:
            raise TypeError("a fit has no predictions; use result.one_step_ahead().pit(name)")
        if not self._sites.data(base := base_of(self._sites.named(name)[0])):
            raise TypeError(f"{format_name(name)} is no observation, and has no data")
        return plain(self._sites.gather(name, ranker(self._sites, base, self._origin)))

    def __repr__(self) -> str:
        evidence = "" if self.log_evidence is None else f", {self._describe_evidence()}"
        return f"<Result of {self._describe_size()}{evidence}>"

    def _completed(self, paths: Paths) -> Self:
        """With these paths, which are of the whole model, in place of its marginal ones."""
        twin = copy.copy(self)
        twin._paths, twin._sites = paths, SiteView(paths, self.weights, Coordinates())
        twin._collapse = CollapseCheck(twin._sites, twin._origin, len(self.ess))
        return twin

    def _predictor(self) -> Predictor:
        return Predictor(self._sites, self._origin, self.chains, len(self.ess), self.engine)

    def _heading(self) -> str:
        heading, kind = self._describe_size(), self._origin.kind
        if self.log_evidence is not None:
            unit = "temperature" if kind is Kind.TEMPERED else "step"
            heading += f", {len(self.ess):,} {unit}{'s' * (len(self.ess) != 1)}"
            heading += f", {self._describe_evidence()}"
            if self.log_evidence_error is not None:
                heading += f" (standard error {self.log_evidence_error:.2g})"
        if kind is Kind.TEMPERED and self.temperatures[-1] < 1:
            heading += f", only up to the power {self.temperatures[-1]:.3g}"
        if self._chains and not self._chains.is_warming_up:
            heading += f", acceptance {', '.join(f'{rate:.2f}' for rate in self.acceptance)}"
            if (count := self.divergences) is not None:
                heading += f", {count:,} divergence{'s' * (count != 1)}"
        elif len(self.acceptance) and not self._chains:
            heading += f", {self.move or 'site'} moves with acceptance {self.acceptance.mean():.2f}"
        return heading

    def _describe_size(self) -> str:
        if not self._chains:
            return f"{len(self.weights):,} {_UNITS.get(self._origin.kind, 'particles')}"
        number = self._chains.number
        draws = f"of {len(self.weights) // number:,} draws"
        state = "still warming up" if self._chains.is_warming_up else draws
        return f"{number} chain{'s' * (number > 1)} {state}"

    def _describe_evidence(self) -> str:
        return f"log {'pseudo-' * self.is_pseudo_evidence}evidence {self.log_evidence:.4f}"

    def _mixing(self, site: Name) -> Array:
        if self.chains is None:
            raise TypeError("only the chains of NUTS, PMMH and ParticleGibbs have this; see `ess`")
        return mixing(self._paths.column(site), len(self.weights), self.chains)

    def _summarise(
        self, name: Name, measure: Callable[[Weighted], NDArray[Any]], leading_axes: int = 0
    ) -> NDArray[Any]:
        wrapped: list[Name] = []

        def figure(site: Name) -> NDArray[Any]:
            wrapped.extend([site] * (sample := self._sites.sample(site)).wraps())
            return measure(sample)

        figures = self._sites.gather(name, figure, leading_axes)
        if wrapped:
            _warn(wrapping_caveat(format_name(wrapped[-1])), DiagnosticWarning)
        self._collapse.check(self._sites.named(name))
        self._warn_if_only_data(name)
        return figures

    def _warn_if_only_data(self, name: Name) -> None:
        """As when the model skips the days that have no data, and so the future too."""
        base = base_of(name)
        if self._origin.keeps_data and self._sites.is_only_data(base):
            _warn(
                f"{format_name(base)} has only the data, since the forecast met no value of it "
                "that is missing. Have the model `observe` missing values too, and not skip them; "
                "or to draw the data anew, use replicate()",
                DiagnosticWarning,
            )

    def _diagnose(self, sites: list[Name]) -> Diagnostics:
        if self._chains:
            return ChainDiagnostics(self._sites, sites, self._origin, self._chains)
        figures = self.ess, self.acceptance
        return ParticleDiagnostics(self._sites, sites, self._origin, self._collapse, *figures)

    def _troubles(self, particles: int, first: int) -> dict[str, str]:
        """The ESS counts from the step `first` on."""
        kind = self._origin.kind
        size = len(self.weights) if kind.knows_ancestors else particles
        if kind is Kind.INDEPENDENT and not self._watched:
            first = max(len(self.ess) - 1, 0)  # No particle was dropped, so a dip leaves no trace.
        return {**self._origin.troubles, **weight_troubles(kind, self.ess, first, size)}

    def _data_tree(self, names: Names, draws: int | None, log_likelihood: bool) -> Any:
        draws = None if draws is None else check_count("draws", draws, MOST_PARTICLES)
        wants_points = check_flag("log_likelihood", log_likelihood)
        families = self._sites.numeric(names)
        slots = _arviz.rows_to_export(self._sites, self.chains, draws)
        is_check = self._origin.kind in (Kind.REPLICATED, Kind.AHEAD)
        groups = _arviz.site_groups(self._sites, families, slots, is_check)
        self._collapse.check([site for family in families.values() for site in family])
        if self._origin.kind is Kind.SIMULATED:
            groups = {group.replace("posterior", "prior"): own for group, own in groups.items()}
        elif wants_points and not self._origin.kind.draws_observations:
            groups |= _arviz.point_groups(
                self._predictor().fit("to_arviz"), self._sites.coordinates, slots
            )
        if self._chains and self._chains.figures and not self._chains.is_warming_up:
            groups["sample_stats"] = _arviz.iteration_figures(self._chains.figures, slots)
        attributes: dict[str, Any] = {"inference_library": "ppl", "run": self._heading()}
        if self.log_evidence is not None:
            attributes[f"log_{'pseudo_' * self.is_pseudo_evidence}evidence"] = self.log_evidence
        return _arviz.data_tree(groups, attributes)
