"""The function that a model's task runs: it answers the model's requests."""

import math
from collections.abc import Callable
from typing import Any

from ppl.accumulators import UNNAMED, Accumulator, Site
from ppl.errors import ModelError
from ppl.modeling import _sites
from ppl.modeling._common import Purpose
from ppl.modeling._handlers import Pinned
from ppl.modeling._location import annotate, describe_location, label, suspended_line
from ppl.modeling._mistakes import refuse_unused
from ppl.modeling._requests import Factor, Observe, Sample
from ppl.modeling._run import Run
from ppl.modeling._shortcut import FORMULAS, OBSERVE, SAMPLE, shorten_sites, spelled_out
from ppl.numerics import SCALARS
from ppl.tasks import LoweringOptions, current_task, produce, runtime_for

# By whether the task tracks a type.
BODY_RUNTIMES = [
    runtime_for(
        LoweringOptions(tracks_bindings=tracks, on_discard=refuse_unused, rewrite=shorten_sites)
    )
    for tracks in (False, True)
]
_INF, _NAN = math.inf, math.nan
_site = tuple.__new__  # Four times as quick as `Site(...)`.


def interpret(run: Run) -> Any:
    """Produce the log-likelihood increment of each step.

    This frame is lowered, so a hook that produces is suspended at no cost to a copy.
    """
    _begin(run)
    while True:
        event = _run_to_event(run)
        if event is not None:
            site, observed, ends_step = event
            for index in range(len(run.plugins)):
                hook = _hook(run, index, observed)
                _keep_plugin(run, index, hook(site))
            if observed:
                _weigh(run, site)
            if not ends_step:
                continue
            _end_step(run)
        elif run.body is None:
            if run.route:  # What came after the last step.
                produce(run.increment)
            return run.returned
        produce(run.increment)
        run.increment, run.route = 0.0, 0


def _begin(run: Run) -> None:
    if run.unstarted is not None:  # Or else it was loaded in the middle.
        runtime = BODY_RUNTIMES[bool(current_task()._tracked)]
        run.body, run.unstarted = runtime.adopt(iter(run.unstarted)), None


def _run_to_event(run: Run) -> tuple[Site, bool, bool] | None:
    """Run the model to the end of a step or of the run, or to a site that plug-ins must see.

    With such a site it gives whether that is observed, and whether it ends the step.

    This is the inner loop of the task engine. A shortened site with scalar parameters is answered
    in line, since each call would add 2% to a step; all else goes to `_answer`.
    """
    body, reply, rng, is_plain = run.body, run.reply, run.rng, run.is_plain
    while True:
        try:
            request = body.send(reply)
            if type(request) is tuple and is_plain and len(request) == 5:
                if request[0] is SAMPLE:
                    _, name, family, a, b = request
                    a_low, a_high, b_low, b_high, draw, log_density = FORMULAS[family]
                    if type(a) is not float or type(b) is not float:
                        a, b = _as_float(a), _as_float(b)
                    if name is None:
                        known = run.highest, (UNNAMED, rng.step, run.unnamed)
                    else:
                        known = run.common.names.get(name)  # type: ignore[assignment]
                    if (
                        a_low <= a <= a_high
                        and b_low <= b <= b_high
                        and known
                        and (known[0] > run.highest or name is None)
                        and (run.offers is None or run.offers.passes_over(known[1], rng.slot))
                    ):
                        reply = draw(rng, a, b)
                        run.log_prior += log_density(reply, a, b)
                        if name is None:
                            run.unnamed += 1
                        run.highest = highest = known[0]
                        run.trace = (run.trace, known[1], reply, highest, rng.step)
                        continue
                elif request[0] is OBSERVE:
                    _, family, a, b, value = request
                    a_low, a_high, b_low, b_high, _, log_density = FORMULAS[family]
                    if type(a) is not float or type(b) is not float:
                        a, b = _as_float(a), _as_float(b)
                    x = float(value) if type(value) in SCALARS else _NAN
                    if a_low <= a <= a_high and b_low <= b <= b_high and x - x == 0.0:
                        increment = log_density(x, a, b)
                        if -_INF < increment < _INF and run.forgotten is None:
                            run.reply, run.last_name, run.last_family = value, None, family
                            run.log_likelihood += increment
                            run.increment += increment
                            rng.step += 1
                            rng.count = run.unnamed = 0
                            return None
            request = spelled_out(request, body)
        except StopIteration as stop:
            returned = stop.value
            break
        except Exception as error:
            annotate(error, run, None)
            raise
        try:
            site, observed = _answer(run, request)
        except Exception as error:
            annotate(error, run, request)
            raise
        ends_step = observed and request.step
        if site is not None and run.plugins:
            return site, observed, ends_step
        if observed:
            _weigh(run, site)
        if ends_step:
            _end_step(run)
            return None
        reply = run.reply
    _finish(run, returned)
    return None


def _as_float(value: Any) -> float:
    """NaN, which is in no range, for anything but a plain number."""
    return float(value) if type(value) in SCALARS else _NAN


def _answer(run: Run, request: Any) -> tuple[Site | None, bool]:
    """Set `run.reply`. Gives the site, if accumulators see it, and whether it is observed."""
    kind = type(request)
    if kind is Sample:
        request.pending = False
        name = _sites.new_name(run, request)
        run.reply, log_prob = _sites.choose_value(run, request, name)
        run.log_prior += log_prob
        _sites.keep(run, name, run.reply, is_drawn=True)
        shown = None if request.name is None else name
        return _site(Site, (shown, request.dist, run.trace[2], log_prob)), False
    if kind is not Observe and kind is not Factor:
        run.reply = _sites.handle_other(run, request)
        if kind is not Pinned or request.dist is None:
            return None, False
    request.pending = False
    run.last_name, run.last_family = request.name, type(request.dist)
    value, score = _sites.score(run, request)
    run.reply = None if kind is Factor else value
    site = None if score is None else _site(Site, (request.name, request.dist, value, score))
    if score is not None and not -_INF < score < _INF:
        if score != -_INF:
            raise _bad_weight(score)
        _sites.note_impossible(run, request, value)
    if not request.step:
        run.surplus += 1
        run.route = hash((run.route, run.rng.count, kind is Factor)) or 1
    if run.scores is not None:
        run.scores.append((request.name, site, request.step))
    return site, True


def _end_step(run: Run) -> None:
    if run.forgotten is not None:
        message, filename, line = run.forgotten
        raise ModelError(message + describe_location(run.rng.step, None, filename, line))
    rng = run.rng
    rng.step += 1
    rng.count = run.unnamed = 0


def _finish(run: Run, returned: Any) -> None:
    run.body = run.reply = None
    refuse_unused(returned)
    run.returned = returned
    _weigh(run, None)
    _end_step(run)
    run.rng.step -= 1  # The stretch after the last observation is no step.
    if run.common.purpose in (Purpose.EVALUATE, Purpose.SIMULATE):
        run.common.close(run.missing)


def _hook(run: Run, index: int, observed: bool) -> Callable[[Site], Accumulator]:
    plugin = run.plugins[index]
    return plugin.on_observe if observed else plugin.on_sample


def _keep_plugin(run: Run, index: int, plugin: Any) -> None:
    old = run.plugins[index]
    if not isinstance(plugin, Accumulator) or getattr(plugin, "name", None) != old.name:
        raise ModelError(
            f"a hook of {type(old).__name__} must return the accumulator to keep, a new one or "
            f"`self`, with the same name; it returned {plugin!r}"
        )
    run.plugins[index] = plugin


def _weigh(run: Run, site: Site | None) -> None:
    """Bring the log likelihood up to date, from the plug-in that replaces it if there is one."""
    before, plugin = run.log_likelihood, run.likelihood_plugin
    if plugin is None:
        increment = site.log_prob if site else 0.0
        run.log_likelihood += increment
        run.increment += increment
        return
    run.log_likelihood = total = float(plugin.result())
    if not total < _INF:
        where = describe_location(
            run.rng.step, label(run.last_name, run.last_family), *suspended_line(run)
        )
        raise _bad_weight(total, f" from {type(plugin).__name__}", where)
    run.increment += total - before if before > -_INF else 0.0


def _bad_weight(value: float, source: str = "", where: str = "") -> ModelError:
    shown = "NaN" if value != value else "+inf"
    return ModelError(f"the log likelihood{source} is {shown}, which is no weight{where}")
