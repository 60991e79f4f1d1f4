"""The limit on particles and draws."""

import numbers

# A particle takes about 2 kB before it has drawn anything.
MOST_PARTICLES = 5_000_000


def check_count(option: str, value: object, most: int = MOST_PARTICLES) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{option} must be a whole number, got {value!r}")
    if not 1 <= int(value) <= most:
        raise ValueError(f"{option} must be between 1 and {most:,}, got {int(value):,}")
    return int(value)
