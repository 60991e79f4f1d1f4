"""Drives a model's task: it answers the model's requests, and calls the hooks."""

import math
from types import MethodType
from typing import Any

from ppl.accumulators import UNNAMED, Accumulator, LogLikelihood, Name, Site
from ppl.errors import ModelError
from ppl.modeling import _sites
from ppl.modeling._common import Purpose
from ppl.modeling._handlers import Pinned
from ppl.modeling._location import annotate, describe_location, label, suspended_line
from ppl.modeling._mistakes import refuse_unused
from ppl.modeling._points import show_point
from ppl.modeling._requests import Factor, Observe, Sample
from ppl.modeling._run import Run
from ppl.modeling._shortcut import (
    ABSENT,
    FORMULAS,
    OBSERVE,
    SAMPLE,
    checked_distribution,
    shorten_sites,
    spelled_out,
)
from ppl.numerics import SCALARS
from ppl.tasks import NO_STACK, LoweringOptions, Returned, current_task, runtime_for, stack_runtime

# By whether the task tracks a type.
BODY_RUNTIMES = [
    runtime_for(
        LoweringOptions(tracks_bindings=tracks, on_discard=refuse_unused, rewrite=shorten_sites)
    )
    for tracks in (False, True)
]
_INF, _NAN, _isfinite = math.inf, math.nan, math.isfinite
_site = tuple.__new__  # Four times as quick as `Site(...)`.
_ON_SAMPLE, _ON_OBSERVE = Accumulator.on_sample, Accumulator.on_observe


def interpret(sent: Any) -> Any:
    """The driver of a model's task. It gives the log-likelihood increment of each step.

    All its state is in the run. So the task has a stack only while a hook that may produce is
    called, and that hook is all of it.
    """
    task = current_task()
    run, call, runtime = task._attachment, task._stack, stack_runtime(task)
    if run.unstarted is not None:
        body_runtime = BODY_RUNTIMES[bool(task._tracked)]
        run.body, run.unstarted = body_runtime.adopt(iter(run.unstarted)), None
    elif run.body is None:
        return Returned(run.returned)
    del task  # A hook may be suspended beneath this frame, which must not keep its task alive.
    try:
        increment = take_step(run) if run.event is None else None
        while run.event is not None:
            if call is NO_STACK:
                if runtime.replays and runtime.checkpoint_due():
                    return runtime.CHECKPOINT
                (site, observed, _), plugin = run.event, run.plugins[run.hooked]
                hook = plugin.on_observe if observed else plugin.on_sample
                if (lowered := runtime.callee(hook)) is None:
                    increment = _after_hook(run, hook(site))
                    continue
                call = current_task()._stack = lowered(site)
                sent = None
            try:
                return call.send(sent)
            except StopIteration as stop:
                plugin = stop.value
            call = current_task()._stack = NO_STACK
            if type(plugin) is runtime.EscapedStop:
                return Returned(plugin)
            increment = _after_hook(run, plugin)
    except StopIteration as stop:
        return Returned(runtime.EscapedStop(stop))
    if increment is not None:
        return increment
    # What came after the last step.
    return run.increment if run.route else Returned(run.returned)


def take_step(run: Run, is_under_way: bool = False) -> float | None:
    """Run the model to the end of a step, and give its increment.

    It gives None at the end of the run, and at a site that a hook must see, which is then in
    `run.event`. So with no plug-ins, a call of it does for a `consume`.

    This is the inner loop of the task engine. A shortened site with scalar parameters is answered
    in line, since each call would add 2% to a step. All else goes to `_answer`, and so does a
    shortened site with anything amiss, before it has changed the run.
    """
    body, reply, rng = run.body, run.reply, run.rng
    if body is None:
        return None
    if not is_under_way:
        run.increment, run.route = 0.0, 0
    kept_name: Name
    site: Site | None
    while True:
        try:
            request = body.send(reply)
        except StopIteration as stop:
            returned = stop.value
            break
        except Exception as error:
            annotate(error, run, None)
            raise
        if type(request) is tuple and run.is_plain:
            count = rng.count
            try:
                if is_draw := request[0] is SAMPLE:
                    _, name, family, a, b = request
                elif request[0] is OBSERVE:
                    _, family, a, b, reply = request
                else:
                    family = None
                a_low, a_high, b_low, b_high, also_fit, draw, log_density = FORMULAS[family]
                if type(a) is not float:
                    a = float(a) if type(a) in SCALARS else _NAN
                if type(b) is not float and b is not ABSENT:
                    b = float(b) if type(b) in SCALARS else _NAN
                # So written that each jump is short: only then does Python specialise a comparison.
                if not (
                    a_low <= a
                    and a <= a_high
                    and (b is ABSENT or (b_low <= b and b <= b_high))
                    and (also_fit is None or also_fit(a, b))
                ):
                    log_prob = _NAN
                elif is_draw:
                    if name is None:
                        number, kept_name = run.highest, (UNNAMED, rng.step, run.unnamed)
                    else:
                        number, kept_name = run.common.names.get(name) or run.common.names[name]
                    if (number > run.highest or name is None) and (
                        run.offers is None or run.offers.passes_over(kept_name, rng.slot)
                    ):
                        reply = draw(rng, a) if b is ABSENT else draw(rng, a, b)
                        x = reply if type(reply) is float else float(reply)
                        log_prob = log_density(x, a) if b is ABSENT else log_density(x, a, b)
                    else:
                        log_prob = _NAN
                elif type(reply) in SCALARS and _isfinite(x := float(reply)):
                    log_prob = log_density(x, a) if b is ABSENT else log_density(x, a, b)
                else:
                    log_prob = _NAN
            except Exception:
                log_prob = _NAN  # `_answer` meets the same error, and says where.
            if not _isfinite(log_prob):
                rng.count = count
            elif is_draw:
                run.log_prior += log_prob
                run.highest = number
                run.trace = (run.trace, kept_name, reply, number, rng.step)
                if name is None:
                    run.unnamed += 1
                if run.plugins and _finds_hook(run, 0, False):
                    shown = None if name is None else kept_name
                    site = _site(Site, (shown, checked_distribution(family, a, b), reply, log_prob))
                    run.reply, run.event = reply, (site, False, False)
                    return None
                continue
            else:
                run.reply, run.last_name, run.last_family = reply, None, family
                if run.plugins or run.forgotten:
                    site = _site(Site, (None, checked_distribution(family, a, b), reply, log_prob))
                    if _finds_hook(run, 0, True):
                        run.event = site, True, True
                        return None
                    _weigh(run, site)
                    return _end_step(run)
                run.log_likelihood += log_prob
                run.increment += log_prob
                rng.step += 1
                rng.count = run.unnamed = 0
                return run.increment
        try:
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
        if site is not None and run.plugins and _finds_hook(run, 0, observed):
            run.event = site, observed, ends_step
            return None
        if observed:
            _weigh(run, site)
        if ends_step:
            return _end_step(run)
        reply = run.reply
    _finish(run, returned)
    return None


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
    if run.common.points:
        show_point(run, request, value, score)
    return site, True


def _end_step(run: Run) -> float:
    if run.forgotten is not None:
        message, filename, line = run.forgotten
        raise ModelError(message + describe_location(run.rng.step, None, filename, line))
    rng = run.rng
    rng.step += 1
    rng.count = run.unnamed = 0
    return run.increment


def _finish(run: Run, returned: Any) -> None:
    run.body = run.reply = None
    refuse_unused(returned)
    run.returned = returned
    _weigh(run, None)
    _end_step(run)
    run.rng.step -= 1  # The stretch after the last observation is no step.
    if run.common.purpose in (Purpose.EVALUATE, Purpose.SIMULATE):
        run.common.close(run.missing)


def _finds_hook(run: Run, index: int, observed: bool) -> bool:
    """Note the first plug-in from `index` on whose hook does anything, if there is one."""
    plugins, idle = run.plugins, _ON_OBSERVE if observed else _ON_SAMPLE
    while index < len(plugins):
        hook = plugins[index].on_observe if observed else plugins[index].on_sample
        if type(hook) is not MethodType or hook.__func__ is not idle:
            run.hooked = index
            return True
        index += 1
    return False


def _after_hook(run: Run, plugin: Any) -> float | None:
    """Keep what a hook returned, and go on as `take_step` does."""
    plugins, index = run.plugins, run.hooked
    old = plugins[index]
    if plugin is not old:
        if not isinstance(plugin, Accumulator) or getattr(plugin, "name", None) != old.name:
            raise ModelError(
                f"a hook of {type(old).__name__} must return the accumulator to keep, a new one or "
                f"`self`, with the same name; it returned {plugin!r}"
            )
        plugins[index] = plugin
    site, observed, ends_step = run.event
    if index + 1 < len(plugins) and _finds_hook(run, index + 1, observed):
        return None
    run.event = None
    if observed:
        _weigh(run, site)
    return _end_step(run) if ends_step else take_step(run, True)


def _weigh(run: Run, site: Site | None) -> None:
    """Bring the log likelihood up to date, from the plug-in that replaces it if there is one."""
    if not run.plugins or not isinstance(plugin := run.plugins[0], LogLikelihood):
        increment = site.log_prob if site else 0.0
        run.log_likelihood += increment
        run.increment += increment
        return
    before = run.log_likelihood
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
