"""The seam between samplers and engines. A sampler is written against this alone."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

from numpy.typing import NDArray

from ppl.accumulators import Name
from ppl.modeling import Choices, Offers, Position
from ppl.numerics import Array, Flags
from ppl.particles._families import Families
from ppl.particles._past import Past
from ppl.particles._paths import Paths, SiteColumn, Slots
from ppl.particles._weights import Weights
from ppl.storage import Codec, Present


class Step(NamedTuple):
    """What one advance added, for each slot. A particle that has finished adds 0."""

    log_prior: Array
    log_likelihood: Array
    # The log of prior over proposal density, at the sites that have a proposal; the log density
    # of pinned offers; and -inf for an impossible offer.
    log_correction: Array
    # False if every particle ran to its end without another observation.
    observed: bool
    # What the options of `Population.advance` ask for.
    watched: Mapping[Name, SiteColumn] = {}
    draws: Choices | None = None
    errors: Mapping[int, Exception] = {}
    # The slots in which `solve_ode` failed. Those particles have ended, with weight zero.
    failed: Sequence[int] = ()

    @property
    def log_weight(self) -> Array:
        return self.log_likelihood + self.log_correction


class Novelty(NamedTuple):
    """What particles have drawn anew so far: a number for each, or one for all."""

    # The observations that they drew, and the draws that had no offer.
    fresh: NDArray[Any]
    # The draws whose offer was impossible.
    refused: NDArray[Any]
    # The part of their log likelihood that is from the observations that they drew.
    log_drawn: Array


class Leap(NamedTuple):
    weights: Weights
    # For each step, its part of the log evidence, and the effective sample size after it.
    increments: list[float]
    ess: list[float]


class BankLeap(NamedTuple):
    logs: Array
    # A row for each step, with each filter's part of its log evidence.
    gains: Array
    ess: Array


@dataclass(frozen=True)
class Snapshot:
    """Particles at one moment. It is cheap until it is used, by `Engine.restore` or in a file."""

    # Gives them in a form that any engine can load.
    portable: Callable[[Codec], Past | Present]
    # A copy of the population, unless that would cost too much. Without, this steers it again.
    twin: Any = None
    steering: tuple[Offers | None, Slots | None, int] = (None, None, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a worker. The particles have history, which needs no codec."""
        past = None if self.twin is not None else self.portable(None)  # type: ignore[arg-type]
        return Snapshot, (functools.partial(_given, past), self.twin, self.steering)


def _given(past: Any, codec: Codec) -> Any:
    return past


class LiveState(Protocol):
    """Questions about the variables that particles will read again, and so about their future."""

    def same_as(self, other: Self, peers: Slots | None = None) -> Flags:
        """Whether each particle's is that of its peer in `other`: by default, in the same slot."""

    def differences(self) -> list[str]:
        """The names of the variables in which the particles differ."""

    def signatures(self) -> NDArray[Any]:
        """Equal for two that drew the same sites in the last step, if its offers described."""

    def items_read(self) -> tuple[int, int] | None:
        """The least and the most items of the stream that running particles have read."""

    def novelty(self) -> Novelty:
        """Only of particles that may draw their observations."""

    def positions(self, slots: Slots) -> list[Position | None]:
        """None for a particle that has finished. Only if the population `may_diverge`."""

    def explain_zero(self, slots: Slots) -> str:
        """Why and where the last of these particles lost its weight, in the last step."""

    def describe_step(self, slot: int) -> str:
        """The place of a particle's last observation, to end a message with."""


class Population(Protocol):
    """Particles in numbered slots. The slot, and not the particle, decides the numbers it draws."""

    # Whether its particles can end a step at different places in the model.
    may_diverge: bool = True

    def __len__(self) -> int: ...

    def advance(
        self, watch: Collection[str] = (), describes: bool = False, forgives: bool = False
    ) -> Step:
        """Run each particle to its next observation or its end.

        The step has the new sites whose names, without indices, are in `watch`. If it `describes`,
        it has all its draws; the offers must then have just begun to describe.

        An error closes the population, unless its particle has weight zero or the step `forgives`.
        Then that particle just ends, and a forgiven one is listed with its error.
        """

    def steer(
        self, offers: Offers | None, slots: Slots | None = None, key: int | None = None
    ) -> None:
        """From now on, the particles take these offers, and draw as these `slots` of this `key`.

        The slots hold until the number of particles changes. With no key, they keep theirs.
        """

    def resample(self, ancestors: Slots) -> None:
        """Put a descendant of the particle `ancestors[i]` in each slot `i`."""

    def take(self, slots: Slots | None = None) -> Self:
        """A population of copies of the particles in `slots`; by default, of them all.

        One that was given `slots` is a mere part, and leaves the checks at the end to the whole.
        """

    def put(self, slots: Slots, source: Self) -> None:
        """Replace the particles in `slots` by copies of those of `source`, from the same engine."""

    @property
    def live(self) -> LiveState: ...

    def paths(self) -> Paths: ...

    def snapshot(self) -> Snapshot: ...

    # An engine need not have the rest.

    def close(self) -> None:
        """Unwind the particles that are still running."""
        return None

    def leap(
        self,
        weights: Weights,
        least_ess: float,
        most_steps: int,
        key: int | None,
        families: Families | None = None,
    ) -> Leap | None:
        """A quicker way to advance and reweight, again and again until the ESS is below the least.

        Given the `key` of the systematic resampler, it may resample as that would, and go on.
        It notes each such resampling in the `families`.
        It stops before a step that ends the run or goes wrong. None means: call `advance`.
        """
        return None

    def order(self) -> Slots | None:
        """If its draws are quasi-random: the slots, so that neighbours have like live states."""
        return None

    def leap_bank(self, logs: Array, most_steps: int, key: int, step: int) -> BankLeap | None:
        """The same for a bank of filters, each a row of `logs`. `key` and `step` resample them."""
        return None

    def coast(self, most_steps: int, totals: Array | None = None) -> int:
        """The same with no resampling. It gives the steps that it took.

        It adds their log likelihood and their log correction to the two rows of `totals`.
        """
        return 0

    def forget(self, recall: Callable[[], Self]) -> None:
        """The particles may drop their past. `recall` makes them again, should an error need it."""
        return None
