"""The name of a site in compiled code: a fixed pattern, and integers that come from the run."""

import functools
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass

from ppl.accumulators import UNNAMED, Name, decoded


@dataclass(frozen=True)
class Pattern:
    """The integers fill the fields of `template` first, and then the `indices`.

    An index that is a string is held as its `code_of`.
    """

    template: str
    indices: int

    def name(self, numbers: Sequence[int]) -> Name:
        split = len(numbers) - self.indices
        base = self.template.format(*numbers[:split])
        return decoded(base, numbers[split:])

    def fields_of(self, base: str) -> list[int] | None:
        """The integers that give `base`, if any do."""
        match = self._expression.fullmatch(base)
        return None if match is None else list(map(int, match.groups()))

    def has_base(self, base: str) -> bool:
        return self._expression.fullmatch(base) is not None

    @property
    def is_named(self) -> bool:
        return self.template != UNNAMED

    @property
    def fields(self) -> int:
        return self._expression.groups

    @functools.cached_property
    def _expression(self) -> re.Pattern[str]:
        pieces = string.Formatter().parse(self.template)
        number = r"(0|-?[1-9]\d*)"
        return re.compile(
            "".join(
                re.escape(words) + number * (field is not None) for words, field, _, _ in pieces
            )
        )
