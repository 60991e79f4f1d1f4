"""A pixel detector: fit a map of its response, then follow a drift in its threshold.

    python examples/detector.py [PICTURE] [--rows N]

Each event has four covariates and a frame of sparse hits. Neighbouring pixels share charge, so
their hits come together. The picture needs matplotlib.
"""

import argparse

import numpy as np
import scipy.sparse

from ppl import SMC, model, observe, sample
from ppl.distributions import Normal
from ppl.ising import ConditionalIsing, Graph

COLS, COVARIATES = 10, 4
TRAINING, HELD_OUT, LATER = 5000, 1000, 100
# Hits are sparse and clusters small, so the Gibbs sampler settles at once.
SWEEPS = 10


def true_parameters(field):
    row, col = np.divmod(np.arange(field.graph.n_nodes), COLS)
    bias, linear, quadratic, coupling, coupling_linear = field.unpack(np.zeros(field.size))
    bias[:] = -4.0 + 0.7 * np.sin(row / 60) * np.cos(col / 3)
    linear[:, 0], linear[:, 1] = 0.5 * np.cos(row / 150), 0.08 * (col - 4.5)
    quadratic[:, 2, 2] = -0.1
    band = max((row[-1] + 1) // 4, 1)  # The coupling is weak and strong by turns, in four bands.
    coupling[:] = 0.9 + 0.6 * (row[field.graph.edges[:, 0]] // band % 2)
    coupling_linear[:, 3] = 0.1
    return field.pack(bias, linear, quadratic, coupling, coupling_linear)


def prior_scales(field):
    """Wide for the biases, and narrow for the many terms that should be small."""
    return field.pack(5.0, 0.3, 0.05, 2.0, 0.1)


@model
def drifting(field, theta, frames, x):
    offset = 0.0
    for t in range(len(frames)):
        offset = yield sample(("offset", t), Normal(offset, 0.04))
        yield observe(field(theta, x[t], offset=offset), frames[t])


def maps(field, theta):
    bias, linear, _, coupling, _ = field.unpack(theta)
    ends = field.graph.edges.ravel()
    around = np.bincount(ends, coupling.repeat(2)) / np.bincount(ends)
    return {"bias": bias, "slope in covariate 0": linear[:, 0], "mean coupling": around}


def draw(path, true_maps, fitted_maps, drift, tracked):
    try:
        from matplotlib.figure import Figure
    except ImportError:
        return print("For the picture, run: pip install matplotlib")
    figure = Figure(figsize=(11, 7), layout="constrained")
    axes = figure.subplot_mosaic([*([f"{n}, true", f"{n}, fitted"] for n in true_maps), ["t", "t"]])
    for name, truth in true_maps.items():
        low, high = np.quantile([truth, fitted_maps[name]], [0.01, 0.99])
        for kind, values in (("true", truth), ("fitted", fitted_maps[name])):
            panel = axes[f"{name}, {kind}"]
            image = panel.imshow(values.reshape(-1, COLS).T, aspect="auto", vmin=low, vmax=high)
            panel.set(title=f"{name}, {kind}", xlabel="row", ylabel="column")
        figure.colorbar(image)
    axes["t"].fill_between(range(LATER), *tracked.quantile([0.05, 0.95]), alpha=0.3, label="90%")
    axes["t"].plot(tracked.mean, label="filtered")
    axes["t"].plot(drift, "k--", label="true")
    axes["t"].set(title="offset", xlabel="event")
    axes["t"].legend(ncols=3)
    figure.savefig(path)
    print(f"The maps are in {path}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("picture", nargs="?", default="detector.png", metavar="PICTURE")
    parser.add_argument("--rows", type=int, default=1000, metavar="N", help="of 10 pixels each")
    options = parser.parse_args()
    if (rows := options.rows) < 1:
        parser.error("--rows must be at least 1")

    rng, field = np.random.default_rng(0), ConditionalIsing(Graph.grid(rows, COLS), COVARIATES)
    truth, x = true_parameters(field), rng.standard_normal((TRAINING + HELD_OUT, COVARIATES))
    hits = scipy.sparse.csr_array(
        field.simulate(truth, x, seed=1, sweeps=SWEEPS).reshape(len(x), -1)
    )
    print(f"{len(x):,} events, {hits.mean():.1%} hits, {field.size:,} parameters")

    # With no edges, the same model has independent pixels.
    independent = ConditionalIsing(Graph.from_edges(rows * COLS, []), COVARIATES)
    print("Log probability of a held-out event's pixels, each given the others:")
    for name, candidate in (("independent", independent), ("coupled", field)):
        theta = candidate.fit(
            hits[:TRAINING], x[:TRAINING], prior_scale=prior_scales(candidate)
        ).theta
        print(f"  {name} {candidate.log_pl(theta, hits[TRAINING:], x[TRAINING:]) / HELD_OUT:.1f}")
    print(f"  true model {field.log_pl(truth, hits[TRAINING:], x[TRAINING:]) / HELD_OUT:.1f}")
    true_maps, fitted_maps = maps(field, truth), maps(field, theta)
    for name, values in true_maps.items():
        print(
            f"Correlation with the true {name} {np.corrcoef(values, fitted_maps[name])[0, 1]:.2f}"
        )

    drift, x = np.cumsum(rng.normal(0.0, 0.04, LATER)), rng.standard_normal((LATER, COVARIATES))
    frames = np.array(
        [
            field.simulate(truth, x[t], seed=2 + t, sweeps=SWEEPS, offset=drift[t])
            for t in range(LATER)
        ]
    )
    m = drifting(field, theta, frames, x)
    tracked = SMC(m, particles=3000, seed=1, watch=["offset"]).run().filtered("offset")
    error, size = (np.sqrt(np.mean(values**2)) for values in (tracked.mean - drift, drift))
    print(f"Offset: RMS error {error:.3f}, RMS drift {size:.3f}")
    draw(options.picture, true_maps, fitted_maps, drift, tracked)


if __name__ == "__main__":
    main()
