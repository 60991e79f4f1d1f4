"""The function that a model's task runs: it answers the model's requests."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.accumulators import Accumulator, Site
from ppl.errors import ModelError
from ppl.modeling import _sites
from ppl.modeling._handlers import Pinned
from ppl.modeling._location import annotate, describe_place
from ppl.modeling._requests import Factor, Observe, Sample
from ppl.modeling._run import Purpose, Run
from ppl.tasks import produce

_INF = math.inf
_NUMBERS = frozenset([float, int, bool, np.float64, np.int64])
_SCORES_DATA = (Purpose.PARTICLE, Purpose.EVALUATE)


def interpret(run: Run) -> Any:
    """Produce the log-likelihood increment of each step.

    This frame is lowered, so a hook that produces is suspended at no cost to a copy.
    """
    while True:
        event = _run_to_event(run)
        if event is not None:
            site, observed = event
            for index in range(len(run.plugins)):
                hook = _hook(run, index, observed)
                _keep_plugin(run, index, hook(site))
            if not observed:
                continue
            _end_step(run, _plugin_increment(run, site))
        elif run.body is None:
            return run.returned
        produce(run.increment)


def _run_to_event(run: Run) -> tuple[Site, bool] | None:
    """Run the model to the end of a step or of the run, or to a site that plug-ins must see.

    This is the inner loop of the task engine: a plain draw and a plain observation are handled
    in line, and everything else in `_sites`.
    """
    send, reply = run.body.send, run.reply
    try:
        while True:
            request = None
            request = send(reply)
            kind = type(request)
            if kind is Sample:
                request.pending = False
                dist = request.dist
                if run.given is None and request.proposal is None:
                    reply = dist.draw(run.rng)
                    log_prob = dist.log_prob(reply)
                    if type(log_prob) is not float:
                        log_prob = _sites.as_log_prob(log_prob, reply)
                else:
                    reply, log_prob = _sites.choose_value(run, request)
                if log_prob != log_prob:
                    raise ModelError(f"the log prior of the value {reply!r} is NaN")
                run.log_prior += log_prob
                _sites.keep(run, request.name, reply)
                if run.plugins:
                    run.reply = reply
                    return Site(run.trace[1], dist, run.trace[2], log_prob), False
            elif kind is Observe or kind is Factor or (kind is Pinned and request.dist is not None):
                break
            else:
                reply = _sites.handle_other(run, request)

        request.pending = False
        run.request, value = request, request.value
        if kind is Observe and type(value) in _NUMBERS and value == value and run.ledger.purpose in _SCORES_DATA:
            run.scored += 1
            log_prob = request.dist.log_prob(value)
            if type(log_prob) is not float:
                log_prob = _sites.as_log_prob(log_prob, value)
        else:
            if kind is Pinned:
                _sites.handle_other(run, request)
            value, log_prob = _sites.score(run, request)
        run.reply = None if kind is Factor else value
        if log_prob is None:
            _end_step(run, _plugin_increment(run, None))
            return None
        if not log_prob < _INF:
            raise _bad_weight(log_prob)
        if run.plugins:
            return Site(request.name, request.dist, value, log_prob), True
    except StopIteration as stop:
        if request is not None:
            raise
        _finish(run, stop.value)
        return None
    except Exception as error:
        annotate(error, run, request)
        raise
    run.log_likelihood += log_prob
    _end_step(run, log_prob)
    return None


def _end_step(run: Run, increment: float) -> None:
    if run.forgotten is not None:
        message, filename, line = run.forgotten
        raise ModelError(message + describe_place(run.rng.step, None, filename, line))
    run.increment = increment
    rng = run.rng
    rng.step += 1
    rng.count = 0


def _finish(run: Run, returned: Any) -> None:
    run.body = run.reply = run.request = None
    _sites.refuse_unused(returned)
    run.returned = returned
    _end_step(run, _plugin_increment(run, None))
    run.rng.step -= 1  # The stretch after the last observation is no step.
    if run.ledger.purpose in (Purpose.EVALUATE, Purpose.SIMULATE):
        run.ledger.close(run.missing)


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


def _plugin_increment(run: Run, site: Site | None) -> float:
    """Bring the log likelihood up to date, from the plug-in that replaces it if there is one."""
    before, plugin = run.log_likelihood, run.likelihood_plugin
    if plugin is None:
        increment = site.log_prob if site else 0.0
        run.log_likelihood += increment
        return increment
    run.log_likelihood = total = float(plugin.result())
    if not total < _INF:
        error = _bad_weight(total, f" from {type(plugin).__name__}")
        annotate(error, run, site)
        raise error
    return total - before if before > -_INF else 0.0


def _bad_weight(value: float, source: str = "") -> ModelError:
    return ModelError(f"the log likelihood{source} is {'NaN' if value != value else '+inf'}, which is no weight")
