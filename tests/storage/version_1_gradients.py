"""Runs with gradients that were saved on their way. They pin the meaning of a chain's position."""

import json

import numpy as np

import ppl
from ppl import model, observe, sample
from ppl.distributions import Dirichlet, HalfNormal, LKJCholesky, Normal, Ordered, Uniform, VonMises


@model
def assorted(y):
    scale = yield sample("scale", HalfNormal(1.0))
    mean = yield sample("mean", Uniform(-2.0, 3.0))
    shares = yield sample("shares", Dirichlet(np.array([2.0, 3.0, 4.0])))
    pair = yield sample("pair", Ordered(Normal(np.zeros(2), 1.0)))
    yield sample("root", LKJCholesky(3, 2.0))
    yield sample("angle", VonMises(0.0, 1.0))
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(mean, scale))
        yield observe(Normal(x + shares[0] + pair[0], 3.0), y[t])


MODEL = assorted([0.3, -1.0, 2.0])
RUNS = {
    "nuts": (ppl.NUTS, {"chains": 1}),
    "particle_gibbs_hamiltonian": (ppl.ParticleGibbs, {"params": ["scale", "mean"]}),
}


def figures(result):
    return [*result["scale"][:3].tolist(), *result["x"][:3].ravel().tolist()]


if __name__ == "__main__":
    expected = {}
    for name, (kind, options) in RUNS.items():
        sampler = kind(MODEL, warmup=100, draws=6, seed=1, engine="compiled", **options)
        for _ in range(103):
            sampler.step()
        sampler.save(f"{name}.ppl")
        expected[name] = figures(sampler.result())
    print(json.dumps(expected))
