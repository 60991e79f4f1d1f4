"""The posteriors of posteriordb: gradients against JAX, and NUTS against the reference draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ppl import NUTS, LogDensity
from tests.gradients.posteriors import POSTERIORS
from tests.speed import slow

pytestmark = slow


def positive(z, _):
    return jnp.exp(z)


def unit(z, _):
    return jax.nn.sigmoid(z)


def two_shares(z, _):
    return jax.nn.softmax(jnp.append(z, -z) / np.sqrt(2))


# The map from the vector to each site that is not free, given the sites before it.
EVERYWHERE = dict.fromkeys(["tau", "sigma", "alpha0", "rho", "low", "z_init"], positive)
MAPS = {
    "garch11": {"alpha1": unit, "beta1": lambda z, v: (1 - v["alpha1"]) * unit(z, v)},
    "gp_pois_regr": {"alpha": positive},
    "hmm_example": {
        "theta1": two_shares,
        "theta2": two_shares,
        "high": lambda z, v: v["low"] + jnp.exp(z),
    },
    "low_dim_gauss_mix": {
        "mu": lambda z, _: jnp.cumsum(z.at[1].set(jnp.exp(z[1]))),
        "theta": unit,
    },
    "lotka_volterra": {"theta": positive},
    "mcycle_gp": {f"{a}_{b}": positive for a in ("sdgp", "lscale") for b in ("1", "sigma_1")},
}


def in_jax(name, example):
    """The log density as a function of the vector. `example` has the sites' shapes."""
    maps = EVERYWHERE | MAPS.get(name, {})

    def mapped(z):
        values, free = {}, []
        for site, value in example.items():
            size = np.size(value) - (maps.get(site) is two_shares)
            own, z = maps.get(site, lambda z, _: z)(z[:size], values), z[size:]
            values[site] = own.reshape(np.shape(value))
            free.append(own[:size])
        return jnp.concatenate(free), values

    def log_density(z):
        jacobian, values = jax.jacfwd(mapped, has_aux=True)(z)
        return POSTERIORS[name].jax_log_joint(values) + jnp.log(jnp.abs(jnp.diag(jacobian))).sum()

    return jax.jit(jax.value_and_grad(log_density))


@pytest.mark.parametrize("name", POSTERIORS)
@jax.enable_x64(True)
def test_the_value_and_the_gradient_are_those_of_jax(name):
    density, tolerance = LogDensity(POSTERIORS[name].model()), POSTERIORS[name].tolerance
    twin = in_jax(name, density.to_values(np.zeros(density.size)))
    for z in np.random.default_rng(0).uniform(-0.5, 0.5, (3, density.size)):
        for found, expected in zip(density.value_and_grad(z), twin(z), strict=True):
            assert np.abs(found - expected).max() < tolerance * np.abs(expected).max()


@pytest.mark.parametrize("name", [name for name in POSTERIORS if name != "mcycle_gp"])
def test_nuts_at_its_defaults(name):
    result = NUTS(POSTERIORS[name].model(), seed=0).run()
    for site, (mean, sd) in POSTERIORS[name].reference().items():
        assert np.all(np.abs(result.mean(site) - mean) < 0.15 * sd)
        assert np.all(np.abs(result.std(site) / sd - 1) < 0.15)
