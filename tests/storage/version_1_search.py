"""A search that was saved on its way. It pins the meaning of a position."""

import json

import numpy as np

import ppl
from tests.storage.version_1_gradients import MODEL

PARAMS = ["scale", "mean", "shares", "pair", "root", "angle"]


def figures(sampler):
    estimate = sampler.result().estimate
    return [x for name in PARAMS for x in np.ravel(estimate[name]).tolist()]


if __name__ == "__main__":
    sampler = ppl.MaximumLikelihood(
        MODEL, params=PARAMS, particles=20, iterations=6, starts=1, seed=1
    )
    for _ in range(4):
        sampler.step()
    sampler.save("search.ppl")
    print(json.dumps(figures(sampler)))
