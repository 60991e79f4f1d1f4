"""What a run does with each kind of request."""

import math
from typing import Any

import numpy as np

from ppl.accumulators import UNNAMED, Name, Withheld, base_of, format_name
from ppl.distributions import OTHER, is_in_support, support_figures
from ppl.errors import ModelError
from ppl.modeling._choices import site_type_of
from ppl.modeling._common import Purpose
from ppl.modeling._data import is_missing
from ppl.modeling._frozen import Frozen
from ppl.modeling._given import Given, Retraced, ShapeError, as_drawn
from ppl.modeling._handlers import Claims, Pinned, Supplied
from ppl.modeling._impossible import Impossible
from ppl.modeling._location import describe_location, request_label, suspended_line
from ppl.modeling._missing import find_missing
from ppl.modeling._mistakes import refuse_unused, wrongly_yielded
from ppl.modeling._numbering import LookBack
from ppl.modeling._offers import Drawn
from ppl.modeling._points import filled
from ppl.modeling._requests import Factor, Record, Request, Sample
from ppl.modeling._run import Run
from ppl.numerics import SCALARS, read_only
from ppl.tasks import ATOMS, deep_copy


def new_name(run: Run, request: Request[Any]) -> Name:
    """The name under which a site is about to be kept. A run takes each only once."""
    if request.name is None and type(request) is Sample:
        run.unnamed += 1
        return UNNAMED, run.rng.step, run.unnamed - 1
    try:
        number, name = run.common.names[request.name]
    except TypeError:
        number, name = run.common.names.__missing__(request.name)  # This says what a name is.
    if number > run.highest:
        run.highest = number
        return name
    run.look_back = run.look_back or LookBack(run.trace)
    if run.look_back.has_used(run.trace, number, name):
        raise ModelError(
            f"the name {format_name(name)} is used twice in one run. In a loop, add the index, "
            'as in ("x", t); use a submodel twice as sub(...).prefixed("left")'
        )
    return name


def choose_value(run: Run, request: Sample[Any], name: Name) -> tuple[Any, float]:
    """The value and log prior of a draw."""
    dist, value, proposal, given = request.dist, None, request.proposal, run.given
    if type(given) is Given and request.name is None:
        given = None
    if proposal is not None and (run.common.purpose is not Purpose.PARTICLE or run.drawn):
        proposal = None
    if type(given) is Retraced:
        # It draws all the same, so that later draws keep their numbers.
        value, is_own_draw = (proposal or dist).draw(run.rng), False
        value = _retraced(given.values.get(name, value), value, dist)
    else:
        value = None if given is None else _use_given(run, name)
        is_own_draw = value is None and proposal is None
        value = (proposal or dist).draw(run.rng) if value is None else as_drawn(value, dist)
    if run.offers is not None:
        drawn, value = value, _consider_offer(run, name, proposal or dist, value)
        is_own_draw &= value is drawn
    if not is_own_draw and _is_built_in(dist):
        shape = dist._shape + getattr(dist, "_event_shape", ())
        if np.shape(value) != shape:
            raise ShapeError(
                f"the value has shape {np.shape(value)}, but {type(dist).__name__} draws shape "
                f"{shape} here"
            )
    try:
        log_prob = as_log_prob(dist.log_prob(value), value)
    except ModelError:
        if proposal is not None or not dist._is_singular:
            raise
        log_prob = dist._log_prob_if_singular(value)
    if log_prob != log_prob:
        raise ModelError(f"the log prior of the value {value!r} is NaN")
    if is_own_draw and log_prob == -math.inf:
        raise ModelError(f"{type(dist).__name__} drew {value!r}, which its log_prob rules out")
    if proposal is not None:
        run.log_correction += _log_ratio(dist, proposal, value, log_prob)
        run.common.has_corrections = True
        if log_prob == -math.inf:
            note_impossible(run, request, value)
    if run.offers is not None and run.offers.describes:
        run.log_prior += (
            dist._edge_excess(value) if proposal is None else _excess_of_proposed(dist, value)
        )
    return value, log_prob


def note_impossible(run: Run, request: Request[Any], value: Any) -> None:
    if run.impossible is None:
        site = request_label(request)
        place = describe_location(run.rng.step, site, *suspended_line(run))
        is_drawn, progress = type(request) is Sample, (run.rng.step, run.surplus)
        run.impossible = Impossible(request.dist, _kept(value), is_drawn, place, progress)


def _consider_offer(run: Run, name: Name, source: Any, value: Any) -> Any:
    """The value that a site goes on with, which has drawn `value` from `source`."""
    assert run.offers is not None
    density = None
    kind = (site_type := site_type_of(name, value, source)).kind
    if offer := run.offers.look_up(name, site_type, value, run.rng.slot):
        offered, is_pinned = offer
        is_inside = kind == "O" or is_in_support(source, offered)
        if is_inside and math.isfinite(found := _density_of_draw(source, offered)):
            value, density = offered, found
            run.log_correction += density + source._edge_excess(value) if is_pinned else 0.0
        else:
            run.log_correction, run.refused = -math.inf, run.refused + 1
        run.common.has_corrections = True
    else:
        run.fresh += 1
    if run.offers.describes:
        density = _density_of_draw(source, value) if density is None else density
        density += source._edge_excess(value)
        support = (0.0, 0.0, OTHER) if kind == "O" else support_figures(source, kind == "f")
        run.draws = (run.draws, name, site_type, _kept(value), (density, *support))
    return value


def _density_of_draw(dist: Any, value: Any) -> float:
    if dist._is_singular:
        return float(dist._log_prob_if_singular(value))
    return as_log_prob(dist.log_prob(value), value)


def _use_given(run: Run, name: Name) -> Any:
    if not isinstance(run.given, Given):
        return None
    claims, value = run.given.look_up(name)
    run.common.note(claims, used=True)
    return value


def _log_ratio(dist: Any, proposal: Any, value: Any, log_prior: float) -> float:
    if _is_built_in(proposal, dist) and proposal.support.discrete != dist.support.discrete:
        raise ModelError(
            "the proposal and the distribution must both be discrete, or both continuous"
        )
    if log_prior == -math.inf:
        return log_prior
    ratio = log_prior - as_log_prob(proposal.log_prob(value), value)
    ratio += _excess_of_proposed(dist, value) - proposal._edge_excess(value)
    if not ratio < math.inf:
        raise ModelError(f"the proposal gives the value {value!r} a weight of {ratio}")
    return float(ratio)


def _excess_of_proposed(dist: Any, proposed: Any) -> float:
    """An angle counts on one turn alone, and with a proposal that is the proposal's turn."""
    return excess if (excess := float(dist._edge_excess(proposed))) > -math.inf else 0.0


def keep(run: Run, name: Name, value: Any, is_drawn: bool = False) -> None:
    """Add a site to the trace, with a copy of its value that the model cannot change."""
    run.trace = (run.trace, name, _kept(value), run.highest, run.rng.step if is_drawn else None)


def score(run: Run, request: Request[Any]) -> tuple[Any, float | None]:
    """The value and log probability of an observation or factor; None for one that is missing."""
    dist, value, drawn = request.dist, request.value, run.drawn
    if type(request) is Factor:
        plain = type(value) in SCALARS
        if not plain and (np.ndim(value) or not isinstance(np.asarray(value).item(), int | float)):
            raise ModelError(f"factor needs one number, got {value!r}; sum an array first")
        if drawn and value != value:  # It was worked out from data that are missing.
            run.surplus -= 1
            return value, None
        return value, float(value)
    if type(value) in SCALARS and value == value and not drawn:
        return value, as_log_prob(dist.log_prob(value), value)
    marked = is_missing(value)
    value, missing = find_missing(value)
    absent = 0 if missing is None else int(missing.sum())
    size = value.size if isinstance(value, np.ndarray) else 1
    run.surplus += size - absent - 1
    is_redrawn = drawn >= (Drawn.ALL if isinstance(request, Pinned) else Drawn.OBSERVED)
    if is_drawn := is_redrawn or (drawn and absent):
        only = None if is_redrawn else missing
        value, missing, run.fresh = filled(dist, run.rng, value, only), None, run.fresh + 1
    if run.common.purpose is Purpose.SIMULATE:
        run.observed = (run.observed, request.name, _kept(value))
    if is_drawn:
        run.log_drawn += (density := _density_of_draw(dist, value))
        return value, density
    if missing is None:
        return value, as_log_prob(dist.log_prob(value), value)
    log_prob = None if absent == size else dist._log_prob_of_present(value, missing)
    run.missing += absent
    before = run.nans[1] if run.nans[0] == run.rng.step else 0
    run.nans = run.rng.step, -1 if marked and request.step else before + absent * (not marked)
    run.common.steps_with_nan.add(run.rng.step)
    return value, log_prob


def handle_other(run: Run, request: Any) -> Any:
    """The reply to anything that is neither a draw nor a step."""
    if type(request) is Claims:
        run.common.note(request.claims, request.used)
        return None
    if not isinstance(request, Request):
        raise ModelError(wrongly_yielded(request))
    request.pending = False
    if type(request) is Record:
        refuse_unused(request.value)
    name = new_name(run, request)
    if type(request) is Record:  # So that `evaluate(info.values)` works.
        _use_given(run, name)
    keep(run, name, request.value if type(request) in (Record, Supplied) else Withheld)
    if type(request) is Record and run.common.names:  # With no history there are none.
        run.common.recorded.add(base_of(name))
    return request.value


def as_log_prob(result: Any, value: Any) -> float:
    """What a user's `log_prob` returned, as one float. One term for each element is summed."""
    if type(result) is float:
        return result
    terms = np.asarray(result)
    if terms.dtype.kind not in "fiu" or (terms.ndim and terms.shape != np.shape(value)):
        got = repr(result)
        if terms.ndim:
            got = f"shape {terms.shape} for a value of shape {np.shape(value)}"
        raise ModelError(f"log_prob must return one number, got {got}")
    return float(terms.sum())


def _kept(value: Any) -> Any:
    if type(value) in ATOMS or isinstance(value, Frozen):
        return value
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return read_only(value.copy())
    return deep_copy(value)


def _retraced(value: Any, drawn: Any, dist: Any) -> Any:
    """The particle's own copy of a value that was kept, in place of the one that it has `drawn`."""
    if _is_built_in(dist):  # A column widens its counts if other particles have floats there.
        if type(drawn) in (bool, int) and type(value) in SCALARS and value % 1 == 0:
            return type(drawn)(value)
        if type(drawn) is type(value) is np.ndarray and (value == value.round()).all():
            return value.astype(drawn.dtype)
    if type(value) in ATOMS:
        return value
    return np.array(value) if type(value) is np.ndarray else deep_copy(value)


def _is_built_in(*dists: Any) -> bool:
    return all(getattr(dist, "_is_built_in", False) for dist in dists)
