"""Exact answers for small models, from runs of the model as it is written."""

import itertools
import math

import numpy as np
from scipy import special

from ppl.modeling import Factor, Observe, Sample


class Undecided(Exception):
    """The run has come to a draw that has no value yet."""


def run(m, choose):
    """The log joint and the values, where `choose(name, dist)` gives each draw."""
    body, reply, total, values = iter(m), None, 0.0, {}
    while total > -math.inf:
        try:
            request = body.send(reply)
        except StopIteration:
            break
        reply = None
        if not hasattr(request, "pending"):
            continue
        request.pending, kind = False, type(request)
        reply = choose(request.name, request.dist) if kind is Sample else request.value
        if kind is Factor:
            total += reply
        elif getattr(request, "dist", None) is not None and reply is not None:
            gaps = np.isnan(reply)
            if not gaps.any():
                total += request.dist.log_prob(reply)
            elif not gaps.all():
                total += request.dist._log_prob_of_present(reply, gaps)
        if kind not in (Observe, Factor):
            values[request.name] = np.array(reply)
    return total, values


def by_enumeration(m, most=3):
    """The log evidence, and the mean of each site where it is drawn. No draw is above `most`."""
    found, pending = [], [()]
    while pending:
        given = iter(made := pending.pop())

        def choose(_, dist, given=given):
            if (value := next(given, None)) is None:
                raise Undecided(dist._shape + getattr(dist, "_event_shape", ()))
            return value.copy() if value.ndim else int(value)

        try:
            found.append(run(m, choose))
        except Undecided as undecided:
            (shape,) = undecided.args
            options = itertools.product(range(most + 1), repeat=math.prod(shape))
            pending += [(*made, np.reshape(own, shape)) for own in options]
    found = [(total, values) for total, values in found if total > -math.inf]
    log_evidence, means = special.logsumexp([total for total, _ in found]), {}
    for name in dict.fromkeys(name for _, values in found for name in values):
        shares, own = zip(
            *((math.exp(t - log_evidence), v[name]) for t, v in found if name in v), strict=True
        )
        means[name] = np.average(own, axis=0, weights=shares)
    return log_evidence, means


def by_quadratic(m):
    """The log evidence, and each site's mean and sd. The log joint is a quadratic in the draws."""

    def at(x):
        rest = iter(x)

        def choose(_, dist):
            shape = dist._shape + getattr(dist, "_event_shape", ())
            return np.fromiter(rest, float, math.prod(shape)).reshape(shape)[()]

        total, values = run(m, choose)
        return total, values, len(x) - len(list(rest))

    centre, start, size = at(np.zeros(1000))
    units = np.eye(size)
    ups, downs = (np.array([at(sign * unit)[0] for unit in units]) for sign in (1, -1))
    pairs = np.array([[at(a + b)[0] for a in units] for b in units])
    cov, slope = np.linalg.inv(ups + ups[:, None] - pairs - centre), (ups - downs) / 2
    top, means, _ = at(cov @ slope)
    moved = [at(unit)[1] for unit in units]
    slopes = {name: np.array([own[name] - start[name] for own in moved]) for name in start}
    sds = {name: np.einsum("i...,ij,j...", own, cov, own) ** 0.5 for name, own in slopes.items()}
    return top + np.linalg.slogdet(2 * np.pi * cov)[1] / 2, means, sds
