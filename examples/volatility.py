"""Track the volatility of an exchange rate.

    python examples/volatility.py [FILE] [--particles N]

FILE has a daily rate as the last field of each line; a title above and a notice below are passed
over. With no FILE the returns are simulated.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np

from ppl import SMC, model, observe, sample
from ppl.distributions import Normal


@model
def volatility(y, mu=-1.02, rho=0.9702, sigma=0.178):
    x = yield sample("x0", Normal(mu, sigma / math.sqrt(1 - rho**2)))
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(mu + rho * (x - mu), sigma))
        yield observe(Normal(0.0, math.exp(x / 2)), y[t])
    return x


def read_returns(path: Path) -> np.ndarray:
    """Daily returns in percent. Raises `ValueError` for a line among the rates that has none."""
    rates, unread = [], None
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        fields = line.split()
        if fields and fields[-1].replace(".", "", 1).isdigit() and float(fields[-1]) > 0:
            if unread:
                raise ValueError(f"line {unread} does not end in a rate such as 0.59296")
            rates.append(float(fields[-1]))
        elif fields and rates:
            unread = unread or number
    if len(rates) < 2:
        raise ValueError("it has fewer than two lines that end in a rate such as 0.59296")
    return 100 * np.diff(np.log(rates))


def read_arguments(description: str, **sizes: int) -> tuple[np.ndarray, dict[str, int]]:
    """The returns, and the sampler's `sizes`, each of which has an option on the command line."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE")
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N")
    sizes = vars(parser.parse_args())
    file = sizes.pop("file")
    for name, size in sizes.items():
        if size < 1:
            parser.error(f"--{name} must be at least 1")
    if file is None:
        return np.array(volatility(np.zeros(300)).simulate(seed=0).observed), sizes
    try:
        return read_returns(file), sizes
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read {file}: {error}")


def main() -> None:
    y, sizes = read_arguments(__doc__, particles=2000)
    result = SMC(volatility(y), seed=1, watch=["x"], **sizes).run()
    print(f"{len(y)} returns, log evidence {result.log_evidence:.2f}")
    print("day   return   volatility (90% interval)")
    low, middle, high = np.exp(result.filtered("x").quantile([0.05, 0.5, 0.95]) / 2)
    for t in np.unique(np.linspace(0, len(y) - 1, 10).astype(int)):
        print(f"{t:3} {y[t]:8.2f} {middle[t]:8.2f}     ({low[t]:.2f} to {high[t]:.2f})")


if __name__ == "__main__":
    main()
