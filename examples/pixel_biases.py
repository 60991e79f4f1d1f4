"""A hierarchical prior on the biases of 1,000 pixels, sampled by NUTS.

    python examples/pixel_biases.py [--rows N] [--draws N]

In 128 events a pixel fires about eight times, which says little about any one of them. The prior
learns how much pixels differ, and draws each estimate towards the others by that much.
"""

import argparse

import numpy as np

from ppl import NUTS, model, observe, sample
from ppl.distributions import HalfNormal, Normal
from ppl.ising import ConditionalIsing, Graph

COLS, EVENTS = 10, 128
MEAN, SPREAD, COUPLING = -3.0, 0.3, 0.9


@model
def pixels(detector, frames):
    mean = yield sample("mean", Normal(-3.0, 2.0))
    spread = yield sample("spread", HalfNormal(1.0))
    bias = yield sample("bias", Normal(np.full(detector.graph.n_nodes, mean), spread))
    coupling = yield sample("coupling", Normal(0.0, 1.0))
    yield observe(detector(detector.pack(bias, 0.0, 0.0, coupling, 0.0)), frames)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=100, metavar="N", help="of 10 pixels each")
    parser.add_argument("--draws", type=int, default=1000, metavar="N", help="from each chain")
    options = parser.parse_args()
    if min(options.rows, options.draws) < 1:
        parser.error("--rows and --draws must be at least 1")

    detector = ConditionalIsing(Graph.grid(options.rows, COLS), covariates=0)
    truth = np.random.default_rng(0).normal(MEAN, SPREAD, detector.graph.n_nodes)
    theta = detector.pack(truth, 0.0, 0.0, COUPLING, 0.0)
    frames = detector.simulate(theta, np.empty((EVENTS, 0)), seed=1)
    print(f"{EVENTS} events of {len(truth):,} pixels, {frames.mean():.1%} hits")

    result = NUTS(pixels(detector, frames), draws=options.draws, chains=2, seed=1).run()
    print(result.summary(["mean", "spread", "coupling"]))
    print(f"True: mean {MEAN}, spread {SPREAD}, coupling {COUPLING}")

    alone = detector.unpack(detector.fit(frames, prior_scale=3.0).theta).field_bias
    for name, estimate in (("each alone", alone), ("pooled", result.mean("bias"))):
        print(f"RMS error of the biases, {name} {np.sqrt(np.mean((estimate - truth) ** 2)):.3f}")
    low, high = result.quantile("bias", [0.05, 0.95])
    print(f"90% intervals hold {np.mean((low < truth) & (truth < high)):.1%} of the true biases")


if __name__ == "__main__":
    main()
