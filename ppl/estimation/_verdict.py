"""How far to trust the searches: whether they agree, have levelled off, or have run to a bound."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.estimation._problem import Problem
from ppl.estimation._search import Evaluation, Search
from ppl.estimation._static import MOST_FOR_CURVATURE, ExactLikelihood, uncertainty
from ppl.numerics import Array, Flags

# In log likelihood. Starts agree within the first, and beyond the second the best stands alone.
_AGREEMENT, _ALONE = 1.0, 3.0
_EXACT_AGREEMENT, _LEAST_RISE, _MOST_ERROR = 0.01, 1.0, 1.0
# As a share of a long step. On a log scale, 0 is then within half a standard error.
_MOST_SPREAD = 2.0
_MOST_LISTED, _MOST_TRIED, _FEW_ITERATIONS = 5, 20, 12


class Verdict(NamedTuple):
    # For each column, if the likelihood is exact.
    standard_errors: Array | None
    # For the columns that have one.
    notes: dict[int, str]
    sentences: list[str]
    # Those that deserve a warning, under a word for each kind.
    troubles: dict[str, str]


def verdict_on(
    problem: Problem, searches: Sequence[Search], best: Search, fresh: Evaluation
) -> Verdict:
    verdict = _on_parameters(problem, best)
    findings = [_on_deaths(searches), _on_agreement(problem, searches, best), on_rise(best)]
    if not fresh.error < _MOST_ERROR:
        findings.append(("The log likelihood is noisy, and so is too low; use more particles.", ""))
    if not problem.is_static and problem.settings.gradient_steps and best.ascent is None:
        findings.append(("The gradient was mostly noise, so no gradient steps were taken.", ""))
    if not problem.is_static and not problem.is_refreshed.all() and best.survey.steps > 1:
        listed = _listed(problem, ~problem.is_refreshed)
        findings.append((f"Perturbed once in each pass, as initial values: {listed}.", ""))
    sentences = [sentence for sentence, _ in findings if sentence] + verdict.sentences
    troubles = {kind: _as_warning(sentence) for sentence, kind in findings if kind}
    return verdict._replace(sentences=sentences, troubles=troubles | verdict.troubles)


def on_rise(search: Search) -> tuple[str, str]:
    """Each finding is a sentence, with a word for its kind if it is a trouble."""
    if not search.survey.steps:
        unfinished = "The search stopped before it converged; rescale the data, or give `init`."
        return ("The search has converged.", "") if search.has_converged else (unfinished, "rising")
    logs = search.trace[:, 0]
    logs = logs[search.filtered :] if len(logs) > search.filtered else logs[1:-1]
    if len(logs := logs[np.isfinite(logs)]) < _FEW_ITERATIONS:
        return "There are too few iterations to tell whether the search has levelled off.", ""
    earlier, later = np.split(logs[len(logs) - len(logs) // 4 * 2 :], 2)
    noise = max(np.std(np.diff(later)) / math.sqrt(2), search.survey.error)
    if (rise := later.mean() - earlier.mean()) < _LEAST_RISE + 3 * noise / math.sqrt(
        len(later) / 2
    ):
        return "The search has levelled off.", ""
    return (
        f"The search was still rising, by {rise:.1f} in its last {len(later)} iterations. Run it "
        "again with init=result.estimate, or with more iterations.",
        "rising",
    )


def _on_deaths(searches: Sequence[Search]) -> tuple[str, str]:
    if not (count := sum(search.is_dead for search in searches)):
        return "", ""
    return (
        f"Of the {len(searches)} starts, {count} died: the model failed there, or no particle "
        "could explain the data. Other `init`, or more particles, may help.",
        "deaths",
    )


def _on_agreement(problem: Problem, searches: Sequence[Search], best: Search) -> tuple[str, str]:
    if len(alive := [search for search in searches if not search.is_dead]) < 2:
        return "One start cannot show whether there is a higher maximum elsewhere.", ""
    gaps = np.array([best.objective - search.objective for search in alive])
    errors = np.nan_to_num([Evaluation(*search.outcome).error for search in alive], posinf=1.0)
    noise = 3 * np.hypot(errors, errors[gaps.argmin()])
    agreeing = (gaps <= noise + (_EXACT_AGREEMENT if problem.is_static else _AGREEMENT)).sum()
    if agreeing == len(alive):
        return f"The {len(alive)} starts agree: they end within {gaps.max():.2f} of the best.", ""
    if (gaps <= noise + _ALONE).sum() > 1:
        return (
            f"The starts disagree: {agreeing} of {len(alive)} reach the best, and the lowest is "
            f"{gaps.max():.1f} below it. The others are at lesser maxima, or have not arrived.",
            "",
        )
    return (
        f"The starts disagree: the next best is {np.sort(gaps)[1]:.1f} below the best, so there "
        "may be a higher maximum still. Use more starts or iterations.",
        "alone",
    )


def _on_parameters(problem: Problem, best: Search) -> Verdict:
    parameters, position, errors = problem.parameters, best.position, None
    if problem.is_static:
        errors, is_loose = uncertainty(ExactLikelihood(problem, best.held), position, best.held)
    else:
        spread = _MOST_SPREAD * parameters.scales(position)
        is_loose = (best.survey.information * spread**2 < 1) & (best.survey.steps > 0)
    is_idle = _have_no_effect(problem, best, is_loose)
    if not problem.is_static:  # The gradient is also 0 for what acts by jumps.
        is_loose &= parameters.is_bounded & (best.survey.information > 0)
    is_at_bound = is_loose & ~is_idle & np.isfinite(parameters.nearer_bounds(position))
    verdict = Verdict(errors, {}, [], {})
    for flags, note, sentence, kind in (
        (is_at_bound, "at a bound", "{} ran to a bound, or cannot be told from one.", ""),
        (
            is_loose & ~is_idle & ~is_at_bound,
            "not determined",
            "The data do not determine {}: other values, far from these, fit as well.",
            "loose" * problem.is_static,
        ),
        (
            is_idle,
            "no effect",
            "At this estimate the likelihood does not depend on {}, whose value means nothing. A "
            "prior counts only with prior=True, or for a draw that is left out of params.",
            "idle",
        ),
    ):
        if columns := parameters.elements[flags].tolist():
            text = sentence.format(_listed(problem, flags))
            verdict.notes.update(dict.fromkeys(columns, note))
            verdict.sentences.append(text)
            verdict.troubles.update({kind: _as_warning(text)} if kind else {})
    if problem.is_static and parameters.size > MOST_FOR_CURVATURE:
        verdict.sentences.append(f"Over {MOST_FOR_CURVATURE:,} parameters get no standard errors.")
    return verdict


def _have_no_effect(problem: Problem, best: Search, is_suspect: Flags) -> Flags:
    """Whether values from across the prior give the very same likelihood."""
    parameters, found = problem.parameters, np.zeros(len(is_suspect), np.bool_)
    exact = ExactLikelihood(problem, best.held) if problem.is_static else None

    def objective(j: int, coordinate: float) -> float:
        position = np.where(np.arange(parameters.size) == j, coordinate, best.position)
        (row,), own = parameters.values(position[None], best.held), problem.settings
        if exact:
            return exact(position)[0]
        return problem.plain.log_likelihood(row, own.particles, best.key, own.has_prior)

    for j in np.flatnonzero(is_suspect)[:_MOST_TRIED].tolist():
        others = parameters.middle[j] + parameters.spread[j] * np.array([-1.0, 0.0, 1.0])
        found[j] = len({objective(j, own) for own in (best.position[j], *others)}) == 1
    return found


def _listed(problem: Problem, flags: Flags) -> str:
    columns = problem.parameters.elements[flags].tolist()
    more = f" and {len(columns) - _MOST_LISTED:,} more" * (len(columns) > _MOST_LISTED)
    return ", ".join(map(problem.parameters.label, columns[:_MOST_LISTED])) + more


def _as_warning(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:-1]
