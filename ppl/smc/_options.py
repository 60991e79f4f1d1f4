"""Options that are one of a few names."""

import difflib
from collections.abc import Collection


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
