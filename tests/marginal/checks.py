"""What every marginal model should do."""

import numpy as np
from scipy import stats

from ppl import LogDensity
from tests.statistics import FALSE_ALARM_RATE


def is_near(draws, mean, sd=None):
    """For independent draws. With an `sd` it is tested too, and they must be normal."""
    draws = draws[~np.isnan(draws.reshape(len(draws), -1)[:, 0])].astype(float)
    margin = stats.norm.isf(FALSE_ALARM_RATE / 200) / np.sqrt(len(draws))
    spread = draws.std(0) + 3 / np.sqrt(len(draws)) if sd is None else sd
    is_right = np.abs(draws.mean(0) - mean) <= margin * spread + 1e-7
    return np.all(
        is_right & (sd is None or np.abs(draws.std(0) - sd) <= margin * sd / 2**0.5 + 1e-6)
    )


def check_gradient(m, *points):
    density = LogDensity(m)
    for point in points:
        z = np.broadcast_to(point, density.size).astype(float)
        steps = 1e-5 * np.eye(density.size)
        slopes = [
            density.value_and_grad(z + h)[0] - density.value_and_grad(z - h)[0] for h in steps
        ]
        np.testing.assert_allclose(
            density.value_and_grad(z)[1], np.array(slopes) / 2e-5, 1e-5, 1e-6
        )
