"""Fork a plain simulator to compare what could be done next. There is no probability in it.

A reservoir runs for two wet years. Before the dry third year, the run is copied once for each
rationing policy, and each copy goes on from the same state.
"""

import collections
import math
from dataclasses import dataclass

from ppl import TapedTask, produce, taped_globals

MONTHS = 36


@dataclass
class Reservoir:
    level: float
    capacity: float = 100.0

    def month(self, inflow: float, demand: float) -> None:
        share = taped_globals()(self.level)
        supplied = min(share * demand, self.level + inflow)
        self.level = min(self.level + inflow - supplied, self.capacity)
        produce((self.level, supplied / demand))  # From any depth, with no marker on the way.


def valley(reservoir: Reservoir) -> float:
    snowpack = collections.deque([8.0, 8.0])
    for month in range(MONTHS):
        season = math.cos(2 * math.pi * month / 12)
        snowpack.append((10 + 8 * season) * (1.0 if month < 24 else 0.5))
        reservoir.month(inflow=snowpack.popleft(), demand=10 - 4 * season)
    return reservoir.level


POLICIES = {
    "no rationing": lambda level: 1.0,
    "ration when low": lambda level: 1.0 if level > 30 else 0.5,
    "ration from now": lambda level: 0.8,
}


def main() -> None:
    past = TapedTask(valley, Reservoir(level=50.0))
    past.taped_globals = POLICIES["no rationing"]
    for _ in range(24):
        level, _ = past.consume()
    print(f"after two years the level is {level:.1f}")
    for name, policy in POLICIES.items():
        future = past.copy()
        future.taped_globals = policy
        worst = min(share for _, share in future)
        print(
            f"{name:16} worst month meets {worst:4.0%} of demand; final level {future.result:.1f}"
        )


if __name__ == "__main__":
    main()
