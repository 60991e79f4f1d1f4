"""How far to trust the searches: whether they agree, have levelled off, or have run to a bound."""

import math
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.estimation._curvature import MOST_FOR_CURVATURE, uncertainty
from ppl.estimation._exact import ExactLikelihood
from ppl.estimation._problem import Problem
from ppl.estimation._search import Evaluation, Search
from ppl.numerics import Array, Flags

# In log likelihood. Starts agree within the first, and beyond the second the best stands alone.
_AGREEMENT, _ALONE = 0.5, 3.0
_EXACT_AGREEMENT, _LEAST_RISE, _MOST_ERROR = 0.01, 1.0, 1.0
# As a share of a long step. On a log scale, 0 is then within half a standard error.
_MOST_SPREAD = 2.0
# Among starts that agree, in the standard errors of a parameter with the others known.
_MOST_SCATTER, _NO_SHARE = 15.0, 1e-7
_MOST_LISTED, _MOST_TRIED, _FEW_ITERATIONS = 8, 20, 12

# For parameters: a note beside each, a sentence on all, and whether that deserves a warning.
_AT_BOUND = "at a bound", "{} ran to a bound, or cannot be told from one.", False
_VAGUE = "poorly determined", "The data say little of {}; see a profile.", False
_LOOSE = "not determined", "The data do not determine {}: other values fit as well.", True
_AT_EDGE = (
    "at an edge",
    "The search stopped at an edge in {}: just beyond it the likelihood is zero, or the model "
    "fails or makes a new draw. The maximum may lie further along it.",
    True,
)
_JUMPS = "by jumps", "The likelihood changes with {} only by jumps; check it by a profile.", True
_IDLE = (
    "no effect",
    "At this estimate the likelihood does not depend on {}, whose value means nothing. A prior "
    "counts only with prior=True, or for a draw that is left out of params.",
    True,
)


class Verdict(NamedTuple):
    # For each column, if the likelihood is exact.
    standard_errors: Array | None
    # For the columns that have one.
    notes: dict[int, str]
    sentences: list[str]
    # Those that deserve a warning, under a word for each kind.
    troubles: dict[str, str]


def verdict_on(
    problem: Problem,
    searches: Sequence[Search],
    best: Search,
    fresh: Evaluation,
    lone: Container[str],
) -> Verdict:
    """`lone` has the names of the sites that have no index."""
    verdict = _on_parameters(problem, searches, best)
    findings = [_on_deaths(searches), _on_agreement(problem, searches, best), on_rise(best)]
    if not fresh.error < _MOST_ERROR:
        findings.append(("The log likelihood is noisy, and so is too low; use more particles.", ""))
    if not problem.is_static and problem.settings.gradient_steps and best.ascent is None:
        findings.append(("The gradient was mostly noise, so no gradient steps were taken.", ""))
    if not problem.is_static and not problem.is_refreshed.all() and best.survey.steps > 1:
        once = _listed(
            map(problem.parameters.label, problem.parameters.elements[~problem.is_refreshed])
        )
        cause = " So is any that the model keeps in a list or a dict." * problem.iterated.has_heap
        findings.append((f"Perturbed once in each pass, as initial values: {once}.{cause}", ""))
    if hidden := sorted(name for name in problem.drawn if name in lone):
        findings.append((f"Integrated out, as they are not in params: {_listed(hidden)}.", ""))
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
    noise = 2 * np.hypot(errors, errors[gaps.argmin()])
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


def _on_parameters(problem: Problem, searches: Sequence[Search], best: Search) -> Verdict:
    parameters, position, errors = problem.parameters, best.position, None
    is_near = parameters.is_near_bound(position)
    if problem.is_static:
        errors, is_loose, is_flat, is_at_edge = uncertainty(
            ExactLikelihood(problem, best.held), position
        )
    else:
        information, is_at_edge = best.survey.information, np.zeros(len(position), np.bool_)
        is_flat, spread = information == 0, _MOST_SPREAD * parameters.scales(position)
        is_loose = (information * spread**2 < 1) & parameters.is_bounded & ~is_flat
        peers = [own.position for own in searches if own.objective > best.objective - _AGREEMENT]
        is_loose |= ~is_near & (np.ptp(peers, axis=0) ** 2 * information > _MOST_SCATTER**2)
    is_idle = _have_no_effect(problem, best, is_loose | is_flat)
    is_at_bound = (is_loose | is_flat) & is_near & ~is_idle
    has_jumps = is_flat & ~is_near & ~is_idle & problem.is_static
    # The last element of a probability vector has no coordinate of its own.
    rest = np.setdiff1d([own[-1] for own in parameters.vector.real.simplices], parameters.elements)
    spent = rest[parameters.row(position, best.held)[rest.astype(np.intp)] < _NO_SHARE]
    verdict, columns = Verdict(errors, {}, [], {}), parameters.elements
    for found, finding in (
        (np.union1d(columns[is_at_bound], spent), _AT_BOUND),
        (columns[is_loose & ~is_idle & ~is_at_bound], _LOOSE if problem.is_static else _VAGUE),
        (columns[is_at_edge], _AT_EDGE),
        (columns[has_jumps], _JUMPS),
        (columns[is_idle], _IDLE),
    ):
        if own := found.astype(np.intp).tolist():
            note, sentence, is_trouble = finding
            verdict.notes.update(dict.fromkeys(own, note))
            verdict.sentences.append(text := sentence.format(_listed(map(parameters.label, own))))
            verdict.troubles.update({note: _as_warning(text)} if is_trouble else {})
    if errors is not None:
        errors[list(verdict.notes)] = math.nan
    if problem.is_static and parameters.size > MOST_FOR_CURVATURE:
        verdict.sentences.append(f"Over {MOST_FOR_CURVATURE:,} parameters get no standard errors.")
    return verdict


def _have_no_effect(problem: Problem, best: Search, is_suspect: Flags) -> Flags:
    """Whether values from across the prior give the very same likelihood."""
    parameters, found = problem.parameters, np.zeros(len(is_suspect), np.bool_)
    exact = ExactLikelihood(problem, best.held) if problem.is_static else None

    def objective(j: int, coordinate: float) -> float:
        position = np.where(np.arange(parameters.size) == j, coordinate, best.position)
        if exact:
            return exact(position)[0]
        row, own = parameters.row(position, best.held), problem.settings
        return problem.plain.log_likelihood(row, own.particles, best.key, own.has_prior)

    for j in np.flatnonzero(is_suspect)[:_MOST_TRIED].tolist():
        others = parameters.middle[j] + parameters.spread[j] * np.array([-1.0, 0.0, 1.0])
        found[j] = len({objective(j, own) for own in (best.position[j], *others)}) == 1
    return found


def _listed(labels: Iterable[str]) -> str:
    more = len(own := list(labels)) - _MOST_LISTED
    return ", ".join(own[:_MOST_LISTED]) + f" and {more:,} more" * (more > 0)


def _as_warning(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:-1]
