"""Track targets that come and go, from scans that also hold clutter.

Each particle keeps a list of `Target` objects, which grows and shrinks. The model compiles as it
stands. A target gives a Poisson number of echoes in a scan, so no echo needs to be assigned to one.
"""

import argparse
import math
from dataclasses import dataclass

import numpy as np

from ppl import SMC, factor, model, record, sample
from ppl.distributions import Bernoulli, Normal, Uniform

WIDTH, BIRTH, SURVIVAL, JOLT = 20.0, 0.15, 0.93, 0.05
ECHOES, CLUTTER, BLUR = 2.0, 2.0, 0.5


@dataclass
class Target:
    place: float
    speed: float

    def move(self, jolt: float) -> None:
        self.speed += jolt
        self.place += self.speed

    def intensity(self, echo: float) -> float:
        distance = (echo - self.place) / BLUR
        return ECHOES * math.exp(-0.5 * distance**2) / (BLUR * math.sqrt(2 * math.pi))


def advance(targets):
    """The targets of the next scan."""
    survivors = []
    for target in targets:
        if (yield sample(None, Bernoulli(SURVIVAL))):
            target.move((yield sample(None, Normal(0.0, JOLT))))
            survivors.append(target)
    if (yield sample(None, Bernoulli(BIRTH))):
        place = yield sample(None, Uniform(0.0, WIDTH))
        survivors.append(Target(place, (yield sample(None, Normal(0.0, 0.2)))))
    return survivors


@model
def tracker(scans):
    targets = []
    for t, echoes in enumerate(scans):
        targets = yield from advance(targets)
        yield record(("count", t), len(targets))
        fit = sum(math.log(CLUTTER / WIDTH + sum(a.intensity(e) for a in targets)) for e in echoes)
        yield factor(fit - CLUTTER - ECHOES * len(targets))
    return sorted(target.place for target in targets)


@model
def scene(length):
    targets, places = [], []
    for _ in range(length):
        targets = yield from advance(targets)
        places.append([target.place for target in targets])
    return places


def simulate_scans(length: int) -> tuple[list[np.ndarray], list[list[float]]]:
    """The echoes of each scan, and the true places."""
    rng, truth = np.random.default_rng(0), scene(length).simulate(seed=0).returned
    scans = []
    for places in truth:
        sources = np.repeat(places, rng.poisson(ECHOES, len(places)))
        clutter = rng.uniform(0.0, WIDTH, rng.poisson(CLUTTER))
        scans.append(np.sort([*rng.normal(sources, BLUR), *clutter]))
    return scans, truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=50_000)
    if (particles := parser.parse_args().particles) < 1:
        parser.error("--particles must be at least 1")
    scans, truth = simulate_scans(40)
    result = SMC(tracker(scans), particles=particles, seed=1, watch=["count"]).run()
    print(f"{len(scans)} scans on the {result.engine} engine")
    print("scan  echoes  targets  estimate")
    counts = result.filtered("count").mean
    for t in range(3, len(scans), 4):
        print(f"{t:4} {len(scans[t]):7} {len(truth[t]):8} {counts[t]:9.1f}")
    print("true places at the end:", np.round(sorted(truth[-1]), 1))
    print("the heaviest particle's:", np.round(result.returned[result.weights.argmax()], 1))


if __name__ == "__main__":
    main()
