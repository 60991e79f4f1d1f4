"""The models of `nuts.py` for NumPyro, nutpie and Stan, and the loop that times any sampler.

`prepare_<sampler>(name, data, folder)` gives a function of a seed, which samples. That returns a
function which lays out the draws as [chain, draw, parameter], and is not timed with it. Nothing is
imported before it is needed, since the time from the start of a process is measured too.
"""

import logging
import math
import sys
import time
import warnings
from pathlib import Path

import numpy as np

CHAINS, DRAWS = 4, 1000
PARAMETERS = {
    "schools": ("mu", "tau", "z"),
    "logistic": ("beta",),
    "volatility": ("mu", "rho", "sigma", "z"),
}


def side_by_side(name, draws):
    """Joins the arrays of a model's parameters, whose rows are in the order of chain and draw."""
    return np.dstack([np.reshape(draws[site], (CHAINS, DRAWS, -1)) for site in PARAMETERS[name]])


def serve(prepare):
    """For each seed that is read, saves the draws, and answers with the seconds and the time."""
    name, folder = sys.argv[1], Path(sys.argv[2])
    answers, sys.stdout = sys.stdout, sys.stderr
    warnings.simplefilter("ignore", FutureWarning)
    run = prepare(name, dict(np.load(folder / "data.npz")), folder)
    for line in sys.stdin:
        start = time.perf_counter()
        read = run(int(line))
        seconds = time.perf_counter() - start
        draws, end = read(), time.time()
        np.save(folder / "draws.npy", draws)
        print(seconds, end, file=answers, flush=True)


def numpyro_models():
    import jax
    import jax.numpy as jnp
    from numpyro import distributions as d
    from numpyro import sample

    def schools(y, errors):
        mu, tau = sample("mu", d.Normal(0.0, 5.0)), sample("tau", d.HalfCauchy(5.0))
        z = sample("z", d.Normal().expand(y.shape))
        sample("y", d.Normal(mu + tau * z, errors), obs=y)

    def logistic(X, y):
        beta = sample("beta", d.Normal().expand(X.shape[1:]))
        sample("y", d.Bernoulli(logits=jnp.dot(X, beta)), obs=y)

    def volatility(y):
        mu, rho = sample("mu", d.Normal(0.0, 2.0)), sample("rho", d.Beta(9.0, 1.0))
        sigma, z = sample("sigma", d.Gamma(2.0, 2.0)), sample("z", d.Normal().expand(y.shape))
        shocks = (sigma * z).at[0].divide(jnp.sqrt(1 - rho**2))
        h = jax.lax.scan(lambda h, shock: (rho * h + shock,) * 2, 0.0, shocks)[1]
        sample("y", d.Normal(0.0, jnp.exp((mu + h) / 2)), obs=y)

    return {"schools": schools, "logistic": logistic, "volatility": volatility}


def prepare_numpyro(name, data, folder, warmup=1000):
    """A chain is one compiled scan, since `MCMC.run` would compile again for each seed."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from numpyro.infer import NUTS

    @jax.jit
    def chain(key):
        kernel = NUTS(numpyro_models()[name])

        def advance(state, _):
            state = kernel.sample(state, (), data)
            return state, state.z

        first = kernel.init(key, warmup, model_kwargs=data)
        path = jax.lax.scan(advance, first, length=warmup + DRAWS)[1]
        kept = {site: values[warmup:] for site, values in path.items()}
        return jax.vmap(kernel.postprocess_fn((), data))(kept)

    def run(seed):
        keys = jax.random.split(jax.random.PRNGKey(seed), CHAINS)
        chains = jax.block_until_ready([chain(key) for key in keys])
        return lambda: side_by_side(name, {s: np.stack([c[s] for c in chains]) for s in chains[0]})

    return run


def schools_by_hand(y, errors):
    """The size, a log density that also fills in its gradient, and the map to the parameters."""

    def density(x, slope):
        mu, tau = x[0], math.exp(x[1])
        total = -(mu**2) / 50 - math.log1p(tau**2 / 25) + x[1]
        slope[0], slope[1] = -mu / 25, 1 - 2 * tau**2 / (25 + tau**2)
        for j in range(len(y)):
            z = x[2 + j]
            residual = (y[j] - mu - tau * z) / errors[j]
            pull = residual / errors[j]
            total -= (z**2 + residual**2) / 2
            slope[0] += pull
            slope[1] += pull * tau * z
            slope[2 + j] = pull * tau - z
        return total

    def constrain(x):
        x[1] = math.exp(x[1])

    return 2 + len(y), density, constrain


def logistic_by_hand(X, y):
    columns = np.ascontiguousarray(X.T)

    def density(x, slope):
        work, total = x @ columns, -(x @ x) / 2
        for i in range(len(y)):
            logit = work[i]
            small = math.exp(-abs(logit))
            total += y[i] * logit - max(logit, 0.0) - math.log(1 + small)
            work[i] = y[i] - (1.0 if logit > 0 else small) / (1 + small)
        pull = columns @ work
        for j in range(len(x)):
            slope[j] = pull[j] - x[j]
        return total

    return X.shape[1], density, lambda x: None


def volatility_by_hand(y):
    squares, size = y**2, len(y)

    def density(x, slope):
        mu, rho, sigma, z = x[0], 1 / (1 + math.exp(-x[1])), math.exp(x[2]), x[3:]
        total = -(mu**2) / 8 + 9 * math.log(rho) + math.log(1 - rho) + 2 * x[2] - 2 * sigma
        stretch, h = 1 / math.sqrt(1 - rho**2), np.empty(size)
        h[0] = level = sigma * stretch * z[0]
        for t in range(1, size):
            h[t] = level = rho * level + sigma * z[t]
        by_mu = by_rho = by_log_sigma = carried = 0.0
        for t in range(size - 1, -1, -1):
            surprise = squares[t] * math.exp(-mu - h[t])
            total -= (mu + h[t] + surprise + z[t] ** 2) / 2
            pull = (surprise - 1) / 2
            by_mu += pull
            by_log_sigma += pull * h[t]
            by_rho += carried * h[t]
            carried = pull + rho * carried
            slope[3 + t] = sigma * carried - z[t]
        by_rho += carried * h[0] * rho * stretch**2
        slope[0] = by_mu - mu / 4
        slope[1] = by_rho * rho * (1 - rho) + 9 - 10 * rho
        slope[2] = by_log_sigma + 2 - 2 * sigma
        slope[3] = sigma * stretch * carried - z[0]
        return total

    def constrain(x):
        x[1], x[2] = 1 / (1 + math.exp(-x[1])), math.exp(x[2])

    return 3 + size, density, constrain


BY_HAND = {
    "schools": schools_by_hand,
    "logistic": logistic_by_hand,
    "volatility": volatility_by_hand,
}


def prepare_nutpie(name, data, folder):
    """By the C callbacks that nutpie has for PyMC's models, so that no step enters Python."""
    import numba
    import nutpie
    import pyarrow
    from nutpie.compile_pymc import CompiledPyMCModel

    size, *functions = BY_HAND[name](**data)
    jit = numba.njit(fastmath={"reassoc", "contract", "arcp", "nsz"}, error_model="numpy")
    density, constrain = map(jit, functions)

    @numba.cfunc("i8(u8, CPointer(f8), CPointer(f8), CPointer(f8), voidptr)")
    def score(_, x, slope, value, unused):
        value[0] = density(numba.carray(x, size), numba.carray(slope, size))
        return 0 if math.isfinite(value[0]) else 4  # Which counts as a divergence.

    @numba.cfunc("i8(u8, u8, CPointer(f8), CPointer(f8), voidptr)")
    def expand(_, __, x, values, unused):
        for j in range(size):
            values[j] = x[j]
        constrain(numba.carray(values, size))
        return 0

    compiled = CompiledPyMCModel(
        dims={},
        compiled_logp_func=score,
        compiled_expand_func=expand,
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(-2, 2, size),
        shared_data={},
        user_data=np.zeros(1),
        n_expanded=size,
        shape_info=(["x"], [slice(0, size)], [(size,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=size,
        _shapes={"x": (size,)},
        _coords={},
    )
    options = {"cores": 1, "progress_bar": False, "save_warmup": False, "return_raw_trace": True}

    def run(seed):
        trace = nutpie.sample(compiled, draws=DRAWS, chains=CHAINS, seed=seed + 1, **options)

        def read():
            tables = trace.get_arrow_trace()[0]
            chains = [pyarrow.array(table["x"]).flatten().to_numpy() for table in tables]
            return np.reshape(chains, (CHAINS, -1, size))[:, -DRAWS:]

        return read

    return run


STAN = {
    "schools": """
        data { int N; vector[N] y, errors; }
        parameters { real mu; real<lower=0> tau; vector[N] z; }
        model {
          mu ~ normal(0, 5);
          tau ~ cauchy(0, 5);
          z ~ std_normal();
          y ~ normal(mu + tau * z, errors);
        }""",
    "logistic": """
        data { int N, K; matrix[N, K] X; array[N] int y; }
        parameters { vector[K] beta; }
        model {
          beta ~ std_normal();
          y ~ bernoulli_logit_glm(X, 0, beta);
        }""",
    "volatility": """
        data { int N; vector[N] y; }
        parameters { real mu; real<lower=0, upper=1> rho; real<lower=0> sigma; vector[N] z; }
        model {
          vector[N] h = sigma * z;
          h[1] /= sqrt(1 - square(rho));
          for (t in 2:N) h[t] += rho * h[t - 1];
          mu ~ normal(0, 2);
          rho ~ beta(9, 1);
          sigma ~ gamma(2, 2);
          z ~ std_normal();
          y ~ normal(0, exp((mu + h) / 2));
        }""",
}


def prepare_stan(name, data, folder):
    """Its time includes starting a process for each chain, which writes its draws to a file."""
    from cmdstanpy import CmdStanModel, write_stan_json

    logging.getLogger("cmdstanpy").disabled = True
    source, inputs = folder / f"{name}.stan", str(folder / "data.json")
    source.write_text(STAN[name])
    sizes = {"N": len(data["y"])} | ({"K": data["X"].shape[1]} if "X" in data else {})
    write_stan_json(inputs, data | sizes)
    program = CmdStanModel(stan_file=source, cpp_options={"STAN_NO_RANGE_CHECKS": True})
    options = {"chains": CHAINS, "parallel_chains": 1, "show_progress": False}

    def run(seed):
        fit = program.sample(inputs, iter_sampling=DRAWS, seed=seed, **options)
        return lambda: side_by_side(name, fit.stan_variables())

    return run
