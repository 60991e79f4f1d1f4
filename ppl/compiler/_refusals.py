"""Why a model does not compile, and where."""

import os
from typing import NamedTuple


class Location(NamedTuple):
    filename: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.filename)} line {self.line}"


class Refusal(Exception):
    """The model is outside what the compiler takes."""

    def __init__(
        self, reason: str, location: Location | None, is_final: bool = False, needs: str = ""
    ) -> None:
        """Unless it `is_final`, the call or the operator that it is in can be left to Python.

        It may help to integrate out the name that it `needs`.
        """
        super().__init__(reason)
        self.reason, self.location, self.is_final, self.needs = reason, location, is_final, needs


def describe(reason: str, at: Location | None) -> str:
    return reason + (f"\n  at {at}" if at else "")


def cannot_integrate(name: str, reason: str, at: Location | None, needs: str = "") -> Refusal:
    return Refusal(f'"{name}" cannot be integrated out, since {reason}', at, True, needs)
