"""Serves the benchmarks from an environment that has `particles`, which needs NumPy 1.

It reads the returns as a line of JSON. Each further line has a number of particles, and perhaps
"pmmh" or "sweep" with a number of iterations, or a smoother with a number of paths. It runs that,
or else a filter, and prints a number.
"""

import functools
import json
import sys

import numpy as np
import particles
from particles import distributions, mcmc, state_space_models

returns = np.array(json.loads(sys.stdin.readline()))
START = {"mu": -1.02, "rho": 0.9702, "sigma": 0.178}


class BoundedVolatility(state_space_models.StochVol):
    def upper_bound_log_pt(self, t):
        """What backward sampling by rejection needs."""
        return -0.5 * np.log(2 * np.pi * self.sigma**2)


filtering = state_space_models.Bootstrap(ssm=BoundedVolatility(**START), data=returns)
prior = distributions.StructDist(
    {
        "mu": distributions.Normal(0.0, 2.0),
        "rho": distributions.Beta(9.0, 1.0),
        "sigma": distributions.Gamma(2.0, 10.0),
    }
)


def run_filter(size):
    sampler = particles.SMC(fk=filtering, N=size, collect="off")
    sampler.run()
    return sampler.logLt


def pmmh(size, count):
    """With short steps, since one that leaves the support would skip its filter."""
    chain = mcmc.PMMH(
        ssm_cls=state_space_models.StochVol,
        prior=prior,
        data=returns,
        Nx=size,
        niter=count,
        theta0=np.array([tuple(START.values())], prior.dtype),
        adaptive=False,
        rw_cov=1e-6 * np.eye(3),
    )
    chain.run()
    return chain.acc_rate


def sweep(size, count):
    """A conditional filter and a backward pass, which is its counterpart of ancestor sampling."""
    path = list(np.full(len(returns), START["mu"]))
    for _ in range(count):
        sampler = mcmc.CSMC(fk=filtering, N=size, xstar=path)
        sampler.run()
        path = sampler.hist.backward_sampling_ON2(1)
    return path[-1]


def smooth(method, size, paths):
    sampler = particles.SMC(fk=filtering, N=size, collect="off", store_history=True)
    sampler.run()
    return getattr(sampler.hist, f"backward_sampling_{method}")(paths)[0].mean()


JOBS = {"pmmh": pmmh, "sweep": sweep}
JOBS |= {method: functools.partial(smooth, method) for method in ("mcmc", "reject", "ON2")}

for line in sys.stdin:
    size, *job = line.split()
    chain = JOBS[job[0]] if job else None
    print(chain(int(size), int(job[1])) if chain else run_filter(int(size)), flush=True)
