"""The map between Cholesky factors of correlation matrices and positions below the diagonal.

An element is the `tanh` of its position, times the length that is left of its row. Each function
takes a stack of square matrices.
"""

import math

import numpy as np

from ppl.distributions import TINY
from ppl.numerics import Array


@np.errstate(all="ignore")
def unconstrain(factors: Array) -> tuple[Array, Array]:
    """The positions, and an equal part of the log Jacobian for each element."""
    size, later = factors.shape[-1], np.roll(_lengths_left(factors), -1, axis=-1)
    z = np.where(np.tri(size, k=-1, dtype=np.bool_), np.arcsinh(factors / later), 0.0)
    log_jacobian = (_powers(size) * _log_sech(z)).sum(axis=(1, 2), keepdims=True) / size**2
    # A draw whose diagonal has underflowed has no one position.
    is_inside = factors.diagonal(0, 1, 2).min(axis=1)[:, None, None] > 2 * TINY
    log_jacobian = np.where(is_inside, log_jacobian, math.nan)
    return z + 0.0 * log_jacobian, log_jacobian


@np.errstate(all="ignore")
def constrain(z: Array) -> Array:
    shrinking = _log_sech(z) * np.tri(z.shape[-1], k=-1)
    lengths = np.exp(shrinking.cumsum(axis=-1) - shrinking)
    return np.asarray(lengths * (np.tril(np.tanh(z), -1) + np.eye(z.shape[-1])))


@np.errstate(all="ignore")
def pull_back(factors: Array, gradient: Array) -> Array:
    lengths, terms = _lengths_left(factors), factors * gradient
    shares, later = factors / lengths, terms[..., ::-1].cumsum(axis=-1)[..., ::-1] - terms
    own = gradient * lengths * (1.0 - shares**2)
    return np.asarray(np.tril(own - shares * (later + _powers(factors.shape[-1])), -1))


def _lengths_left(factors: Array) -> Array:
    """Of each row, from each element on."""
    return np.hypot.accumulate(np.abs(factors[..., ::-1]), axis=-1)[..., ::-1]


def _powers(size: int) -> Array:
    """Of each position's `sech` in the Jacobian: 2 for itself, and 1 for each later one."""
    return np.tril(np.subtract.outer(np.arange(size), np.arange(size)) + 1.0, -1)


def _log_sech(z: Array) -> Array:
    return np.asarray(math.log(2.0) - np.logaddexp(z, -z))
