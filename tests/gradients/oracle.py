"""Checks a `LogDensity` against finite differences, and against the model as tasks run it."""

import warnings

import numpy as np

from ppl import LogDensity


def differences(function, z, step=1e-6):
    """A row for each element of `z`."""
    nudges = step * np.eye(len(z))
    return np.array([(function(z + own) - function(z - own)) / (2 * step) for own in nudges])


def assert_gradient(density, z, tolerance=1e-6):
    value, gradient = density.value_and_grad(z)
    assert np.isfinite(value)
    expected = differences(lambda at: density.value_and_grad(at)[0], z)
    assert np.abs(gradient - expected).max() <= tolerance * (1 + np.abs(expected).max())


def log_joint(m, values):
    with warnings.catch_warnings(action="ignore"):  # Of missing values.
        return m.evaluate(values).log_joint


def log_jacobian(density, z, free=np.ravel):
    """`free` picks the elements of a value that its density is for."""

    def flat(at):
        return np.concatenate([free(value) for value in density.to_values(at).values()])

    return np.linalg.slogdet(differences(flat, z))[1]


def assert_density(m, free=np.ravel, tolerance=1e-6, at_zero=True):
    """At 0 too, where parameters tie with each other and with the special cases of formulas."""
    density = LogDensity(m)
    z = np.random.default_rng(0).uniform(-1, 1, density.size)
    for point in (z, 0 * z)[: 1 + at_zero]:
        assert_gradient(density, point, tolerance)
    values = density.to_values(z)
    np.testing.assert_allclose(density.to_vector(values), z, atol=1e-8)
    expected = log_joint(m, values) + log_jacobian(density, z, free)
    assert abs(density.value_and_grad(z)[0] - expected) < 1e-6 * (1 + abs(expected))
    return density
