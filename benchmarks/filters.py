"""Hand-written bootstrap filters, the peers of the compiled engine.

Each takes the data and the number of particles, and gives a function from a seed to the log
evidence. All resample systematically when the effective sample size falls below a half.
"""

import math

import numpy as np

MU, RHO, SIGMA = -1.02, 0.9702, 0.178
SPREAD = SIGMA / math.sqrt(1 - RHO**2)
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)

# Position and velocity in the plane, with the position observed.
TRANSITION = np.eye(4) + np.eye(4, k=2)
PUSH, NOISE = np.array([0.1, 0.1, 0.05, 0.05]), 1.0


def in_numpy(begin, advance, steps, size, constant):
    """`advance` moves the particles, a tuple of arrays, and adds to their log weights in place."""
    grid = np.arange(size, dtype=float)

    def run(seed=0):
        rng = np.random.Generator(np.random.SFC64(seed))
        particles, logs, evidence = begin(rng), np.zeros(size), steps * constant
        for step in range(steps):
            particles = advance(rng, particles, logs, step)
            peak = logs.max()
            weights = logs - peak
            mass = np.exp(weights, out=weights).sum()
            if step + 1 == steps or 2 * mass * mass < size * np.einsum("i,i", weights, weights):
                evidence += peak + math.log(mass / size)
                chosen = weights.cumsum().searchsorted((grid + rng.random()) * (mass / size))
                particles = [array.take(chosen, axis=-1, mode="clip") for array in particles]
                logs.fill(0.0)
        return evidence

    return run


def move_volatility(rng, x):
    moved = rng.standard_normal(len(x))
    moved *= SIGMA
    moved += RHO * x
    moved += MU * (1 - RHO)
    return moved


def weigh_volatility(logs, x, squared_error):
    terms = np.exp(-x)
    terms *= squared_error
    terms += x
    terms *= 0.5
    logs -= terms


def numpy_volatility(y, size):
    def advance(rng, particles, logs, step):
        x = move_volatility(rng, particles[0])
        weigh_volatility(logs, x, y[step] ** 2)
        return (x,)

    return in_numpy(
        lambda rng: (rng.normal(MU, SPREAD, size),), advance, len(y), size, -HALF_LOG_2PI
    )


def numpy_jumps(y, size):
    owners = np.arange(size)

    def advance(rng, particles, logs, step):
        x, hot = particles
        hot = hot ^ (rng.random(size) < 0.02 + 0.08 * hot)
        x = move_volatility(rng, x)
        jumpers = owners.repeat(rng.poisson(0.2 + 0.8 * hot))
        shift = np.bincount(jumpers, rng.normal(0.0, 0.5, len(jumpers)), size)
        weigh_volatility(logs, x, (y[step] - shift) ** 2)
        return x, hot

    start = np.full(size, MU), np.zeros(size, bool)
    return in_numpy(lambda rng: start, advance, len(y), size, -HALF_LOG_2PI)


def numpy_tracking(y, size):
    def advance(rng, particles, logs, step):
        s = rng.standard_normal((4, size))
        s *= PUSH[:, None]
        s += TRANSITION @ particles[0]
        error = s[:2] - y[step][:, None]
        logs -= np.einsum("ij,ij->j", error, error) * (0.5 / NOISE**2)
        return (s,)

    constant = -2 * (HALF_LOG_2PI + math.log(NOISE))
    return in_numpy(lambda rng: (np.zeros((4, size)),), advance, len(y), size, constant)


def jax_volatility(y, size):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def resampled(x, weights, offset):
        """In linear time: each particle marks where the children of the next one begin."""
        firsts = (jnp.cumsum(weights)[:-1] * size + offset).astype(jnp.int32)
        marks = jnp.zeros(size, jnp.int32).at[firsts].add(1, mode="drop", indices_are_sorted=True)
        return x[marks.cumsum()], jnp.full(size, -math.log(size))

    def step(particles, inputs):
        (x, logs), (key, offset, value) = particles, inputs
        x = MU + RHO * (x - MU) + SIGMA * jax.random.normal(key, (size,))
        logs -= 0.5 * (x + value * value * jnp.exp(-x))
        weights = jnp.exp(logs - (peak := logs.max()))
        gain = peak + jnp.log(mass := weights.sum())
        is_due = 2 * mass * mass < size * (weights @ weights)
        after = jax.lax.cond(
            is_due, lambda: resampled(x, weights / mass, offset), lambda: (x, logs - gain)
        )
        return after, gain

    @jax.jit
    def evidence(key, y):
        keys = jax.random.split(key, len(y) + 2)
        start = MU + SPREAD * jax.random.normal(keys[0], (size,)), jnp.full(size, -math.log(size))
        inputs = keys[2:], jax.random.uniform(keys[1], (len(y),)), y
        return jax.lax.scan(step, start, inputs)[1].sum() - len(y) * HALF_LOG_2PI

    return lambda seed=0: float(evidence(jax.random.key(seed), y))
