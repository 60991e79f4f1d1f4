"""Filters of London's measles and Dhaka's cholera on one thread, beside NumPy and pypomp.

The data are taken from PPL_DATA. Set PPL_PYPOMP_PYTHON to a Python that has pypomp to compare with
it. Compilation is left out on every side. The exit status is 1 if a log likelihood is far from the
published one.
"""

import argparse
import functools
import math
import sys
import warnings

import epidemic_models as models
import numpy as np
from epidemic_models import DAY, FLOOR
from filters import in_numpy
from peers import start_peer
from scipy.special import ndtr
from timing import best_times, print_heading, report

from ppl import SMC, DiagnosticWarning

PUBLISHED = {"measles": -3804.9, "cholera": -3748.6}
TARGETS = {("measles", "NumPy"): 4, ("measles", "pypomp"): 1.5, ("cholera", "pypomp"): 5}


def numpy_measles(weeks, census, estimates, size):
    """All that does not depend on the particles is worked out beforehand."""
    p, cases = estimates.to_dict(), weeks.cases.to_numpy()
    shape, mortality = DAY / p["sigmaSE"] ** 2, p["mu"]
    dates = weeks.time.to_numpy()[:, None] - DAY * np.arange(7, 0, -1)
    recruits = np.vectorize(lambda date: models.recruitment(p, date, census))(dates)
    scales = np.vectorize(lambda date: models.transmission(p, date))(dates) / shape
    scales /= np.interp(dates, census.time, census["pop"])

    def departures(rng, count, onward):
        total = onward + mortality
        leavers = rng.binomial(count, 1 - np.exp(total * -DAY))
        return leavers, leavers - rng.binomial(leavers, mortality / total)

    def advance(rng, particles, logs, week):
        (s, e, i), removed = particles, 0
        for scale, recruited in zip(scales[week], recruits[week], strict=True):
            hazard = rng.gamma(shape, scale, size)
            hazard *= (i + p["iota"]) ** p["alpha"]
            from_s, to_e = departures(rng, s, hazard)
            from_e, to_i = departures(rng, e, p["sigma"])
            from_i, to_r = departures(rng, i, p["gamma"])
            s += rng.poisson(recruited, size) - from_s
            e += to_e - from_e
            i += to_i - from_i
            removed += to_r
        centre = p["rho"] * removed
        spread = np.sqrt(centre * (1 - p["rho"]) + (p["psi"] * centre) ** 2) + FLOOR
        chance = ndtr((cases[week] + 0.5 - centre) / spread)
        if cases[week]:
            chance -= ndtr((cases[week] - 0.5 - centre) / spread)
        logs += np.log(chance + FLOOR)
        return s, e, i

    counts = models.first_counts(weeks, census, estimates)
    return in_numpy(lambda rng: [np.full(size, n) for n in counts], advance, len(cases), size, 0.0)


def compare(name, bind, peers, size, rounds):
    """Whether every log likelihood is near the published one. Binding the model is timed too."""

    def ours():
        return SMC(bind(), particles=size, seed=0, engine="compiled", threads=1).run().log_evidence

    values, programs = {}, {"ppl": ours} | peers

    def keep(label):
        values[label] = programs[label]()

    times = best_times({label: functools.partial(keep, label) for label in programs}, rounds)
    print(f"{name.capitalize()}, {size:,} particles (published: {PUBLISHED[name]})")
    # The estimate is noisy, and its logarithm is too low, by more with fewer particles.
    margin = 10 + 400 / math.sqrt(size)
    is_near = {label: abs(value - PUBLISHED[name]) < margin for label, value in values.items()}
    for label, seconds in times.items():
        remark = "" if is_near[label] else ", FAR OFF"
        report(f"{label} (log likelihood {values[label]:.1f}{remark})", seconds, "s")
    for label in peers:
        speed = times[label] / times["ppl"]
        report(f"speed over {label}", speed, "x", at_least=TARGETS.get((name, label)))
    return all(is_near.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=2000, help="on every side")
    parser.add_argument("--rounds", type=int, default=3, help="of which the best counts")
    options = parser.parse_args()
    if min(size := options.particles, options.rounds) < 1:
        parser.error("--particles and --rounds must be at least 1")
    # A few of London's weeks leave every filter with a handful of particles.
    warnings.filterwarnings("ignore", "the effective sample size", DiagnosticWarning)
    print_heading("Epidemics, one thread")
    try:
        london, dhaka = models.london(), models.dhaka()
    except FileNotFoundError as error:
        print(f"Skipped: {error}.")
        return 0
    binders = {
        "measles": lambda: models.measles(*london),
        "cholera": lambda: models.cholera(*dhaka).fix(models.DHAKA_ESTIMATES),
    }
    peers = {"measles": {"NumPy": numpy_measles(*london, size)}, "cholera": {}}
    if pypomp := start_peer("pypomp"):
        for name, own in peers.items():
            own["pypomp"] = functools.partial(pypomp, name, size, 0)
    are_near = [compare(name, binders[name], peers[name], size, options.rounds) for name in peers]
    return 0 if all(are_near) else 1


if __name__ == "__main__":
    sys.exit(main())
