"""The name of a site in compiled code: a fixed pattern, and integers that come from the run."""

import functools
import re
import string
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ppl.accumulators import EVERY_NAME, HIDDEN, Name, code_of, decoded, index_of

# The field for a string that is made in the run. Any other is for an integer.
TEXT_FIELD = "{!s}"


@dataclass(frozen=True)
class Pattern:
    """The integers fill the fields of `template` first, and then the `indices`.

    A string is held as its `code_of`.
    """

    template: str
    indices: int

    def name(self, numbers: Sequence[int]) -> Name:
        split = len(numbers) - self.indices
        return decoded(self.base(numbers[:split]), numbers[split:])

    def base(self, fields: Sequence[int]) -> str:
        return self.template.format(*map(index_of, fields))

    def fields_of(self, base: str) -> list[int] | None:
        """The integers that give `base`, if any do."""
        match = self._expression.fullmatch(base)
        if match is None:
            return None
        text = self._expression.groupindex.get("text")
        return [(code_of if at == text else int)(own) for at, own in enumerate(match.groups(), 1)]

    def has_base(self, base: str) -> bool:
        return self._expression.fullmatch(base) is not None

    def may_be_among(self, watch: Collection[str]) -> bool:
        return (self.is_named and EVERY_NAME in watch) or any(map(self.has_base, watch))

    @property
    def is_named(self) -> bool:
        return self.template not in HIDDEN

    @property
    def fields(self) -> int:
        return self._expression.groups

    @functools.cached_property
    def _expression(self) -> re.Pattern[str]:
        fields = {None: r"(0|-?[1-9]\d*)", "s": f"(?!(?:{'|'.join(HIDDEN)})$)(?P<text>.*)"}
        pieces = (
            re.escape(words) + ("" if field is None else fields[conversion])
            for words, field, _, conversion in string.Formatter().parse(self.template)
        )
        return re.compile("".join(pieces), re.DOTALL)
