"""The oracles of `ppl.testing`, against brute force and against published figures."""

import itertools

import numpy as np
import pytest
from scipy import linalg, stats

from ppl.testing import hmm_posterior, kalman_posterior
from tests.models import HMM, linear_posterior


def test_kalman_on_a_scalar_model():
    exact = linear_posterior([0.5, 0.1, 0.6])
    assert exact.log_evidence == pytest.approx(-1.815088, abs=1e-6)
    assert exact.smoothed_mean == pytest.approx([0.400955, 0.282578, 0.470644], abs=1e-6)


def test_kalman_against_the_joint_normal():
    rng = np.random.default_rng(0)
    move, view, y = rng.normal(size=(2, 2)), rng.normal(size=(3, 2)), rng.normal(size=(4, 3))
    y[1, 0] = y[2] = np.nan
    exact = kalman_posterior(
        y,
        initial_mean=[0, 0],
        initial_cov=np.eye(2),
        transition=move,
        transition_cov=np.eye(2),
        emission=view,
        emission_cov=0.5 * np.eye(3),
    )
    spread = np.linalg.inv(np.eye(8) - np.kron(np.eye(4, k=-1), move))
    seen = ~np.isnan(y.ravel())
    prior, look = spread @ spread.T, linalg.block_diag(*[view] * 4)[seen]
    marginal = look @ prior @ look.T + 0.5 * np.eye(seen.sum())
    gain = prior @ look.T @ np.linalg.inv(marginal)
    assert exact.log_evidence == pytest.approx(
        stats.multivariate_normal(cov=marginal).logpdf(y.ravel()[seen])
    )
    assert exact.smoothed_mean.ravel() == pytest.approx(gain @ y.ravel()[seen])
    assert exact.smoothed_cov[1] == pytest.approx((prior - gain @ look @ prior)[2:4, 2:4])
    assert exact.filtered_mean[-1] == pytest.approx(exact.smoothed_mean[-1])


def test_hmm_against_enumeration():
    symbols = [0, 0, 1, 2]
    start, move, emit = map(np.array, HMM.values())
    joint = np.zeros((4, 3))
    for path in itertools.product(range(3), repeat=4):
        joint[range(4), path] += (
            start[path[0]] * move[path[:-1], path[1:]].prod() * emit[path, symbols].prod()
        )
    exact = hmm_posterior(symbols, **HMM)
    assert exact.log_evidence == pytest.approx(-4.876451, abs=1e-6)
    assert exact.filtered[-1] == pytest.approx([0.790895, 0.100681, 0.108424], abs=1e-6)
    assert exact.smoothed == pytest.approx(joint / joint[0].sum())
    assert hmm_posterior([None], **HMM).filtered[0] == pytest.approx(start)
