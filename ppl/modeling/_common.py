"""What all copies of a run of a model have in common."""

import enum
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from ppl.accumulators import base_of, format_name, near_names
from ppl.errors import DiagnosticWarning, ModelError, _warn
from ppl.modeling._data import Data
from ppl.modeling._given import Claim
from ppl.modeling._numbering import NoHistoryNumbering, Numbering
from ppl.modeling._shared_writes import SharedWrites
from ppl.numerics import Pseudo, derive_key


class Purpose(enum.Enum):
    # One run on its own, which draws from the prior.
    EVALUATE = enum.auto()
    # One of a population: it uses proposals, and the population makes the final checks.
    PARTICLE = enum.auto()
    # Every observation is drawn.
    SIMULATE = enum.auto()

    def key(self, key: int) -> int:
        """Its own, or data simulated with a seed would have their true values in particle 0."""
        return key if self is Purpose.PARTICLE else derive_key(key, self.name)


class Points(enum.IntEnum):
    """What runs can do with their observations, besides scoring them."""

    HIDDEN, SHOWN, DRAWN = range(3)


class Findings(NamedTuple):
    # The parts of each claim, and whether it was used.
    claims: list[tuple[Any, ...]]
    pseudo: Pseudo
    warned_of_missing: bool
    warned_of_tables: bool = False


class CommonState:
    """Shared by a run and its copies, so it holds only what is true of them all together."""

    def __init__(
        self, data: Data, purpose: Purpose, forgets: bool = False, points: Points = Points.HIDDEN
    ) -> None:
        self.data, self.purpose, self.points = data, purpose, points
        self.names = NoHistoryNumbering() if forgets else Numbering()
        self.claims_used: dict[Claim, bool] = {}
        self.steps_with_nan: set[int] = set()
        self.shared_writes = SharedWrites()
        # The names, without indices, of the records so far.
        self.recorded: set[str] = set()
        self.has_corrections = self.warned_of_missing = self.warned_of_tables = False
        self.pseudo = Pseudo.NONE
        # For a run that only looks on, beside others that make the final checks.
        self.is_quiet = False
        # For a compiled program that writes or reads a tape of its integrated draws.
        self.tape: Any = None

    def note(self, claims: list[Claim], used: bool) -> None:
        for claim in claims:
            self.claims_used[claim] = used or self.claims_used.get(claim, False)

    def watching_writes(self, model: Any, particles: int) -> AbstractContextManager[None]:
        """For one step of so many particles."""
        is_due = not self.is_quiet and self.shared_writes.is_due(particles)
        return self.shared_writes.watching(model) if is_due else nullcontext()

    def pinned(self) -> set[str]:
        """The names, without indices, that were conditioned or fixed."""
        return {base_of(c.name) for c in self.claims_used if c.method in ("condition", "fix")}

    def findings(self) -> Findings:
        """What runs that are gone have shown, for the same sampler in another process."""
        claims = [(*claim, used) for claim, used in self.claims_used.copy().items()]
        return Findings(claims, self.pseudo, self.warned_of_missing, self.warned_of_tables)

    def learn(self, findings: Findings) -> None:
        for method, model, name, used in findings.claims:
            self.note([Claim(method, model, name)], used)
        self.pseudo |= findings.pseudo
        self.warned_of_missing |= findings.warned_of_missing
        self.warned_of_tables |= findings.warned_of_tables

    def close(self, missing: int) -> None:
        """The checks that can be made only at the end."""
        if self.is_quiet:
            return
        self.data.check_unchanged()
        # So that `simulate` takes all the values of an earlier run.
        records = self.recorded - {base_of(c.name) for c, used in self.claims_used.items() if used}
        for claim, used in self.claims_used.items():
            if not (used or (claim.method == "simulate" and base_of(claim.name) in records)):
                hint = near_names(claim.name, self.names.seen())
                if claim.name in self.names:
                    hint = "; that site is recorded, or already has a value"
                raise ModelError(
                    f"{claim.method} was given {format_name(claim.name)}, "
                    f"but {claim.model} made no such draw{hint}"
                )
        if self.data.differences.first and not self.warned_of_tables:
            self.warned_of_tables = True
            _warn(self.data.differences.first, DiagnosticWarning)
        if missing and not self.warned_of_missing:
            self.warned_of_missing = True
            count = "1 observed value is" if missing == 1 else f"{missing} observed values are"
            _warn(f"{count} missing, and left out of the likelihood", DiagnosticWarning)

    def __deepcopy__(self, memo: object) -> "CommonState":
        return self
