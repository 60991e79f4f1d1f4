"""The volatility of an exchange rate on each day, given the days after it too.

    python examples/smoothed_volatility.py [FILE] [--particles N]

FILE is as for `volatility.py`. With no FILE the returns are simulated.
"""

import numpy as np
from volatility import read_arguments, volatility

from ppl import SMC, BackwardSmoother
from ppl.checkpointing import BinomialSchedule


def main() -> None:
    y, sizes = read_arguments(__doc__, particles=20_000)
    options = {"seed": 1, **sizes}
    filtered = SMC(volatility(y), watch=["x"], **options).run().filtered("x")
    # It holds the particles of ten days at a time, and computes the others again.
    smoothed = BackwardSmoother(volatility(y), schedule=BinomialSchedule(10), **options).run()
    print(f"{len(y)} returns, log evidence {smoothed.log_evidence:.2f}")
    print("day   return   filtered volatility (90%)   smoothed volatility (90%)")
    levels = [0.5, 0.05, 0.95]
    bands = np.exp(np.array([filtered.quantile(levels), smoothed.quantile("x", levels)]) / 2)
    for t in np.unique(np.linspace(0, len(y) - 1, 10).astype(int)):
        cells = ["{:9.2f} ({:.2f} to {:.2f})".format(*band[:, t]) for band in bands]
        print(f"{t:3} {y[t]:8.2f}", *cells, sep="    ")
    volatilities = np.exp(smoothed["x"] / 2)
    days, counts = np.unique(volatilities.argmax(axis=1), return_counts=True)
    day = days[counts.argmax()]
    near = counts[abs(days - day) <= 10].sum() / counts.sum()
    print(f"The peak was within ten days of day {day} with probability {near:.2f}")


if __name__ == "__main__":
    main()
