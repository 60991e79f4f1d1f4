"""Draws the README's picture: `python docs/picture.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from ppl import NUTS, model, observe, sample
from ppl.distributions import Normal
from ppl.ising import Autologistic, Graph


@model
def survey(field, seen):
    theta = yield sample("theta", Normal(np.zeros(2), 2.0))
    yield observe(field(theta), seen, name="map")


field = Autologistic(Graph.grid(40, 40))
seen = field.simulate([-2.4, 1.15], seed=1).astype(float)
seen[12:18, 8:32] = np.nan
m = survey(field.adjusted(seen), seen)
result = NUTS(m, seed=1).run()

figure, (data, filled, posterior) = plt.subplots(1, 3, figsize=(10, 3.3), layout="constrained")
colours = plt.get_cmap("Greens").with_extremes(bad="0.75")
for axes, cells in ((data, seen), (filled, result.predict(m, draws=500, seed=1).mean("map"))):
    axes.imshow(cells, cmap=colours, vmin=0, vmax=1)
    axes.set(xticks=[], yticks=[])
data.set_title("A survey with a gap")
filled.set_title("The chance of each cell in it")
posterior.plot(*result["theta"].T, ".", color="seagreen", alpha=0.15, markersize=3)
posterior.plot(-2.4, 1.15, "k+", markersize=12)
posterior.set(title="The posterior, and the truth", xlabel="bias", ylabel="coupling")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=90)
