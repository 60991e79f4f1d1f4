"""`profile`."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.accumulators import Name, base_of, canonical_name, format_name, indices_of
from ppl.errors import DiagnosticWarning, _warn
from ppl.estimation import Axis, ByName, Problem, Profile, on_rise
from ppl.modeling import Choices, Model
from ppl.moves import ParameterNames
from ppl.numerics import derive_key
from ppl.smc._maximum_likelihood import MaximumLikelihood

MOST_VALUES = 1000
_OPTIONS_OF_A_RUN = "progress", "autosave", "autosave_seconds", "executor"


def profile(
    model: Model[Any], name: Name, values: ArrayLike, *, params: Iterable[Name], **options: Any
) -> Profile:
    """The maximum of the log likelihood over `params`, at each of the `values` of `name`.

    `name` is that of a draw of one number, or of an element, as in `("beta", 2)`. The `options`
    are those of `MaximumLikelihood` and of its `run`.
    """
    running = {option: options.pop(option) for option in _OPTIONS_OF_A_RUN if option in options}
    found: Any = Profiler(model, name=name, values=values, params=params, **options).run(**running)
    return found  # type: ignore[no-any-return]


class Profiler(MaximumLikelihood):
    """It has all the starts for each value. Its result is a `Profile`."""

    def __init__(
        self,
        model: Model[Any],
        *,
        name: Name,
        values: ArrayLike,
        params: Iterable[Name],
        **options: Any,
    ) -> None:
        self._held, array = canonical_name(name), np.asarray(values)
        if array.ndim != 1 or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise ValueError(f"values must be a list of finite numbers, got {values!r}")
        if not 0 < len(array) <= MOST_VALUES:
            raise ValueError(f"a profile takes 1 to {MOST_VALUES:,} values, got {len(array):,}")
        self._values, self._others = (
            array.astype(float).tolist(),
            ParameterNames(params, True).names,
        )
        super().__init__(model, params=[*self._others, self._held], **options)

    def result(self) -> Profile:  # type: ignore[override]
        problem, count = self._problem(state := self._intact()), len(self._inits)
        groups = (state.searches[k : k + count] for k in range(0, len(state.searches), count))
        best = [max(group, key=lambda own: own.objective) for group in groups]
        if all(own.is_dead for own in best):
            self._filter_at(state, best[0])
        fresh = [own.evaluated(problem, derive_key(own.key, "fresh")) for own in best]
        parameters, rising = (
            problem.parameters,
            [own for own in best if own.outcome and on_rise(own)[1]],
        )
        column = parameters.held
        is_whole = column >= parameters.vector.real.size
        rows = (parameters.row(own.position, own.held) for own in best)
        made = Profile(
            Axis(parameters.label(column), parameters.support_of(column), is_whole),
            np.array(self._values),
            np.array([own.log_likelihood for own in fresh]),
            np.array([own.error for own in fresh]),
            [ByName(parameters.by_name(row)) for row in rows],
            bool(state.engine.setup.common.pseudo),
            np.array([own.log_prior for own in fresh]) if self._settings.has_prior else None,
        )
        for values, trouble in (
            ([own.held for own in best if own.is_dead], "every start died, so the profile is -inf"),
            ([own.held for own in rising], "the search was still rising; use more iterations"),
            (made._dips(), "the profile dips, as if its search had failed; use more starts"),
        ):
            if len(values):
                places = ", ".join(f"{own:.6g}" for own in values[:5]) + ", ..." * (len(values) > 5)
                _warn(f"at {parameters.label(column)} = {places}, {trouble}", DiagnosticWarning)
        return made

    def _options_of_a_profile(self) -> dict[str, Any]:
        return {"name": self._held, "values": self._values}

    def _find_names(self, runs: Choices) -> None:
        """The held name may be that of an element. The rest of its array is then free."""
        assert self._held is not None
        base, indices = base_of(self._held), indices_of(self._held)
        ranks = [own.rank for own in runs.families if own.base == base and own.shape]
        site = canonical_name((base, *indices[: min(ranks)])) if ranks else self._held
        ParameterNames([site]).require_drawn(runs, self._model.__name__, "profile")
        self._names = ParameterNames([*self._others, site])
        super()._find_names(runs)

    def _check_problem(self, problem: Problem) -> None:
        super()._check_problem(problem)
        column = (parameters := problem.parameters).held
        (low, high), is_whole = parameters.support_of(column), column >= parameters.vector.real.size
        for value in self._values:
            if not low <= value <= high or (is_whole and value != math.floor(value)):
                raise ValueError(
                    f"{format_name(self._held)} cannot be {value:g}, which is outside the support "
                    "of its distribution"
                )
