"""Checks of arguments that several layers make."""

import difflib
import numbers
from collections.abc import Collection

# A particle takes about 2 kB before it has drawn anything.
MOST_PARTICLES = 5_000_000
MOST_THREADS = 4096


def check_count(option: str, value: object, most: int, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{option} must be a whole number, got {value!r}")
    if not least <= int(value) <= most:
        raise ValueError(f"{option} must be between {least} and {most:,}, got {int(value):,}")
    return int(value)


def check_threads(value: object) -> int | None:
    return None if value is None else check_count("threads", value, MOST_THREADS)


def check_flag(option: str, value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"{option} must be True or False, got {value!r}")
    return bool(value)


def check_choice(option: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{option} must be one of {', '.join(choices)}; got {value!r}{guess(value, choices)}"
        )
    return value


def guess(value: object, choices: Collection[str]) -> str:
    """The end of an error message: the choice that may have been meant, if there is one."""
    near = difflib.get_close_matches(value.lower(), choices, 1) if isinstance(value, str) else []
    return f'; did you mean "{near[0]}"?' if near else ""


def check_share(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 < float(value) < 1:
        raise ValueError(f"{name} must be above 0 and below 1, got {value}")
    return float(value)
