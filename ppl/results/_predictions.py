"""What a result gives to the runs that come after it, and what those are made into."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ppl._checks import MOST_PARTICLES, check_count
from ppl.accumulators import UNNAMED, Name, base_of, canonical_name, format_name
from ppl.errors import DegeneracyError, DiagnosticWarning, _warn
from ppl.forecasting import Fit, ForecastPaths, Scenario, forecast, replicates
from ppl.modeling import Model, require_model
from ppl.numerics import Array, derive_key, key_from_seed
from ppl.particles import LatestPaths, Slots
from ppl.results._coordinates import Coordinate, Coordinates, carried
from ppl.results._origin import Kind, Origin
from ppl.results._sites import Names, SiteView
from ppl.results._thinning import rows_to_forecast


class Prediction(NamedTuple):
    """The first arguments of a `Result`."""

    paths: ForecastPaths
    weights: Array
    engine: str
    origin: Origin
    coordinates: Coordinates


def prediction(
    paths: ForecastPaths, engine: str, origin: Origin, labels: Mapping[str, Coordinate]
) -> Prediction:
    if failures := int(paths.is_failed.sum()):
        if failures == paths.size:
            raise DegeneracyError("solve_ode failed in every run; `evaluate` shows why for one")
        _warn(
            f"solve_ode failed in {failures:,} of the {paths.size:,} runs. They have weight zero, "
            "so summaries leave them out",
            DiagnosticWarning,
        )
    weights, origin = ~paths.is_failed / (paths.size - failures), replace(origin, failures=failures)
    return Prediction(
        paths, weights, engine, origin, Coordinates(labels).with_data_of(origin.model)
    )


@dataclass
class Predictor:
    sites: SiteView
    origin: Origin
    chains: int | None
    steps: int
    engine: str

    def forecast(
        self, model: Model[Any], draws: int, seed: int | None, keep: Names, redraw_from: int | None
    ) -> Prediction:
        model = require_model(model)._on_its_own()
        if redraw_from is not None:
            redraw_from = check_count("redraw_from", redraw_from, 10**12, least=0)
        fit, scenario = self.fit("predict"), Scenario(self._kept(keep), redraw_from)
        rows, key = self._rows(draws, seed)
        paths, engine = forecast(fit, model, rows.ravel(), key, scenario)
        # Its observations may be other ones.
        ours = self.sites.paths
        labels = {
            base: own for base, own in self.sites.coordinates.given.items() if ours.names(base)
        }
        bases = labels if scenario.keep is None else set(map(base_of, scenario.keep))
        taken = [base for base in labels if base in bases and not ours.is_recorded(base)]
        labels = carried(labels, taken, self.origin.model, model)
        made = self._made(Kind.FORECAST, paths, engine, model, key, len(rows), labels)
        return made._replace(origin=replace(made.origin, keeps_data=scenario == Scenario()))

    def replicate(self, draws: int, seed: int | None) -> Prediction:
        if isinstance(self.sites.paths, LatestPaths):
            raise TypeError("with history=False there are no paths to replicate the data from")
        fit, (rows, key) = self._fit_with_model("replicate"), self._rows(draws, seed)
        paths, engine = replicates(fit, rows.ravel(), key)
        return self._made(Kind.REPLICATED, paths, engine, fit.model, key, len(rows))

    def one_step_ahead(self, draws: int, seed: int | None) -> Prediction:
        fit, look_ahead = self._fit_with_model("one_step_ahead"), self.origin.look_ahead
        if look_ahead is None:
            raise TypeError(
                "only SMC and SIS predict one step ahead; at estimates of the parameters, run "
                "SMC(m.fix(estimates))"
            )
        if fit.fed is not None and fit.fed.buffer.first:
            raise TypeError("with history=False, the items of the stream are no longer there")
        rows, key = self._rows(draws, seed)
        return self._made(Kind.AHEAD, *look_ahead(fit, rows.size, key), fit.model, key, 1)

    def fit(self, method: str) -> Fit:
        origin, paths = self.origin, self.sites.paths
        if isinstance(paths, ForecastPaths):
            if paths.observed or paths.runs.names(UNNAMED):
                raise TypeError(
                    f"this result has drawn its data; call `{method}` on the result of the fit"
                )
            paths = paths.runs
        steps, plugins = None if origin.is_whole else self.steps, origin.plugins
        return Fit(
            paths,
            origin.model,
            plugins,
            origin.fed,
            steps,
            origin.options,
            self.engine,
            origin.changed_constant,
        )

    def _fit_with_model(self, method: str) -> Fit:
        if (fit := self.fit(method)).model is None:
            raise TypeError(f"a result that was pickled has no model for `{method}` to run")
        return fit

    def _kept(self, keep: Names) -> set[Name] | None:
        if keep is None:
            return None
        names, paths = set(map(canonical_name, self._listed(keep))), self.sites.paths
        for name in names:
            self.sites.named(name)
            if paths.is_recorded(base_of(name)):
                raise ValueError(f"keep names {format_name(name)}, which is recorded and not drawn")
            if isinstance(paths, LatestPaths) and name not in paths.sites.names(base_of(name)):
                raise ValueError(
                    f"with history=False, only the latest of the sites {format_name(name)} is "
                    "known, so they cannot be kept"
                )
        return names

    def _listed(self, keep: Any) -> Any:
        """A tuple is several names, unless it is the name of a site or has an integer."""
        if isinstance(keep, tuple) and keep and isinstance(keep[0], str):
            has_index = not all(isinstance(part, str | tuple) for part in keep)
            return [keep] if has_index or keep in self.sites.paths.names(keep[0]) else keep
        return [keep] if isinstance(keep, str) else keep

    def _rows(self, draws: int, seed: int | None) -> tuple[Slots, int]:
        """Those to take, as `[chain, draw]`, and the key for what is drawn anew."""
        draws, key = check_count("draws", draws, MOST_PARTICLES), key_from_seed(seed)
        rows = rows_to_forecast(self.sites.weights, self.chains, draws, key)
        return rows, derive_key(key, "forecast")

    def _made(
        self,
        kind: Kind,
        paths: ForecastPaths,
        engine: str,
        model: Any,
        key: int,
        chains: int,
        labels: Mapping[str, Coordinate] | None = None,
    ) -> Prediction:
        paths.chains = self.chains and chains
        labels = self.sites.coordinates.given if labels is None else labels
        origin = Origin(kind, model, options=self.origin.options, key=key)
        return prediction(paths, engine, origin, labels)
