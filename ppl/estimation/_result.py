"""What `MaximumLikelihood` returns."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ppl.accumulators import Axes, Name, base_of, format_name, near_names, stack_sites
from ppl.errors import DiagnosticWarning, _warn
from ppl.estimation._problem import Problem
from ppl.estimation._search import Evaluation, Search
from ppl.estimation._traces import Traces
from ppl.estimation._units import SHARED
from ppl.estimation._verdict import Verdict, verdict_on
from ppl.numerics import Array
from ppl.particles import Paths
from ppl.results import Element, Names, Origin, Result, Summary, ends, rounded

_MOST_ROWS_PER_NAME, _MOST_STARTS = 8, 20


class ByName(dict[Any, Any]):
    """It has each site under its full name. A bare `"x"` gives all the sites `("x", j)`."""

    def __missing__(self, name: Any) -> Any:
        if not (own := {site: np.asarray(v) for site, v in self.items() if base_of(site) == name}):
            raise KeyError(
                f"there is no parameter {format_name(name)}{near_names(name, list(self))}"
            )
        return stack_sites(own, 0, Axes(own))


class Start(NamedTuple):
    """Where the search from one start has ended. One that died has a log likelihood of -inf."""

    estimate: dict[Any, Any]
    log_likelihood: float
    log_likelihood_error: float


class MaximumResult(Result):
    """The best of the searches. As a `Result`, it has the paths of a filter at the estimate."""

    def __init__(
        self,
        problem: Problem,
        searches: Sequence[Search],
        fresh: Evaluation,
        names: list[Name],
        paths: Paths,
        weights: Array,
        origin: Origin,
        **figures: Any,
    ) -> None:
        """`fresh` is of the best search."""
        super().__init__(paths, weights, "compiled", origin, **figures)
        parameters, best = problem.parameters, max(searches, key=lambda own: own.objective)
        self._is_over = all(own.outcome or own.is_dead for own in searches)
        self._verdict = Verdict(None, {}, ["The search is not over yet."], {})
        if self._is_over:
            lone = {base for base in problem.drawn if base in paths.names(base)}
            self._verdict = verdict_on(problem, searches, best, fresh, lone)
        sites = [name for family in self._sites.chosen(names).values() for name in family]
        columns = {name: own for (name, _), own in parameters.columns.items()}
        order = [name for name in sites if name in columns]

        def by_name(row: Array) -> ByName:
            found = parameters.by_name(row)
            return ByName((name, found[name]) for name in order)

        rows = [parameters.row(own.position, own.held) for own in searches]
        errors = None if paths.pseudo else self._verdict.standard_errors
        #: The value of each parameter. It can be given to `fix`, or as `init`.
        self.estimate: dict[Any, Any] = by_name(parameters.row(best.position, best.held))
        #: At the estimate, from fresh filters; and its standard error, which is 0 if it is exact.
        self.log_likelihood, self.log_likelihood_error = fresh.log_likelihood, fresh.error
        #: Like `estimate`, from the curvature. None for a model with states: use `profile`.
        self.standard_errors: dict[Any, Any] | None = None if errors is None else by_name(errors)
        #: For each, its own `estimate`, `log_likelihood` and `log_likelihood_error`.
        self.starts = [Start(by_name(r), *_reached(s)) for r, s in zip(rows, searches, strict=True)]
        self._columns = {
            element: column
            for name in order
            for element, column in zip(self._sites.elements(name), columns[name], strict=True)
        }
        self._has_prior, self._is_static = problem.settings.has_prior, problem.is_static
        self._units = len({*best.survey.units.owners.tolist()} - {SHARED})
        self._traces = Traces.of(problem, searches)

    def summary(self, names: Names = None) -> Summary:
        """A table of the estimates, and how far to trust them. For states, give their names."""
        if (elements := self._parameters_among(names)) is None:
            return super().summary(names)
        families: dict[str, list[Element]] = {}
        for element in elements:
            families.setdefault(base_of(element.site), []).append(element)
        header = ["", "estimate", *["std. error"] * bool(self.standard_errors)]
        header += ["lowest start", "highest start"] * (len(self._alive()) > 1)
        rows = [
            [f"({own:,} more)"] if isinstance(own, int) else self._row(own)
            for family in families.values()
            for own in ends(family, None if names else _MOST_ROWS_PER_NAME)
        ]
        logs = sorted((own.log_likelihood for own in self.starts), reverse=True)
        shown = ("..." if isinstance(x, int) else f"{x:.2f}" for x in ends(logs, _MOST_STARTS))
        sentences = [f"The starts reached {', '.join(shown)}."] * (len(logs) > 1 and self._is_over)
        sentences += [" ".join(self._verdict.sentences)]
        if self._paths.pseudo:
            sentences.append(
                "The model uses a pseudo-likelihood, whose curvature gives no standard errors. "
                "The `fit` of an Ising model does."
            )
        return Summary.of(self._heading(), [[*header, ""], *rows], sentences)

    def plot(self, names: Names = None, *, kind: str | None = None) -> Any:
        """A Matplotlib figure of the searches' traces. For states, give their names."""
        elements = self._parameters_among(names) if kind in (None, "trace") else None
        if elements is None:
            return super().plot(names, kind=kind)
        labelled = {self._sites.label(own): self._columns[own] for own in elements}
        return self._traces.figure(labelled, self._heading(), is_asked=names is not None)

    def std(self, name: Name) -> Any:
        self._warn_of_spread(name)
        return super().std(name)

    def quantile(self, name: Name, q: ArrayLike) -> Any:
        self._warn_of_spread(name)
        return super().quantile(name, q)

    def __repr__(self) -> str:
        return f"<Result of a {self._heading()[0].lower()}{self._heading()[1:]}>"

    def _heading(self) -> str:
        heading = "Posterior mode" if self._has_prior else "Maximum likelihood"
        heading += f" from {len(self.starts):,} start{'s' * (len(self.starts) > 1)}"
        heading += f", with {self._units:,} units" * bool(self._units)
        heading += f", log {'pseudo-' * bool(self._paths.pseudo)}likelihood"
        if self._is_static:
            return f"{heading} {self.log_likelihood:.4f}"
        return (
            f"{heading} {self.log_likelihood:.2f} (standard error {self.log_likelihood_error:.2f})"
        )

    def _troubles(self, particles: int, first: int) -> dict[str, str]:
        return {**self._origin.troubles, **self._verdict.troubles}

    def _warn_of_spread(self, name: Name) -> None:
        if self._parameters_among([name]):
            _warn(
                f"every path has {format_name(name)} at its estimate, so this shows none of its "
                "uncertainty; see `standard_errors`, or `profile`",
                DiagnosticWarning,
            )

    def _alive(self) -> list[Start]:
        return [own for own in self.starts if own.log_likelihood > -math.inf]

    def _parameters_among(self, names: Names) -> list[Element] | None:
        """None unless they are all parameters."""
        if names is None:
            return list(self._columns)
        sites = [site for family in self._sites.chosen(names).values() for site in family]
        is_known = all(site in self.estimate for site in sites)
        return [e for site in sites for e in self._sites.elements(site)] if is_known else None

    def _row(self, element: Element) -> list[str]:
        def figure(values: Mapping[Any, Any]) -> float:
            return float(np.asarray(values[element.site])[element.within])

        errors = [figure(self.standard_errors)] if self.standard_errors else []
        others = [figure(own.estimate) for own in self._alive()]
        figures = [figure(self.estimate), *errors, *[min(others), max(others)] * (len(others) > 1)]
        spread = errors[0] if errors and errors[0] > 0 else np.ptp(others) if errors == [] else 0.0
        cells = [rounded(own, float(spread) or math.nan) if own == own else "" for own in figures]
        note = self._verdict.notes.get(self._columns[element])
        return [self._sites.label(element), *cells, f"({note})" if note else ""]


def _reached(search: Search) -> tuple[float, float]:
    if search.outcome and not search.is_dead:
        return search.outcome[0], search.outcome[1]
    return search.objective, math.nan
