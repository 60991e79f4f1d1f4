"""The seam between samplers and engines. A sampler is written against this alone."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators._names import Name
from ppl.modeling._choices import Choices
from ppl.modeling._offers import Offers
from ppl.numerics import Array
from ppl.particles._paths import Column, Paths, Slots
from ppl.particles._weights import Weights
from ppl.storage._values import Codec


class Step(NamedTuple):
    """What one advance added, for each slot. A particle that has finished adds 0."""

    log_prior: Array
    log_likelihood: Array
    # The log of prior over proposal density, at the sites that have a proposal; the log density
    # of pinned offers; and -inf for an impossible offer.
    log_correction: Array
    # False if every particle ran to its end without another observation.
    observed: bool
    # The new sites whose names, without indices, are in `watch`.
    watched: dict[Name, Column]

    @property
    def log_weight(self) -> Array:
        return self.log_likelihood + self.log_correction


class Leap(NamedTuple):
    weights: Weights
    # For each step, its part of the log evidence, and the effective sample size after it.
    increments: list[float]
    ess: list[float]


class Population(Protocol):
    """Particles in numbered slots. The slot, and not the particle, decides the numbers it draws."""

    engine: str

    def __len__(self) -> int: ...

    def steer(self, offers: Offers | None, slots: Slots | None = None) -> None:
        """From now on, the particles take these offers, and count as being in these `slots`.

        It holds until the number of particles changes.
        """

    def advance(self, watch: Collection[str] = ()) -> Step:
        """Run each particle to its next observation or its end.

        A particle of weight zero that raises an error just ends. After any other error the
        population is closed.
        """

    def advance_describing(self) -> tuple[Step, Choices]:
        """The step, and its draws. The offers must have just begun to describe."""

    def advance_forgiving(self) -> tuple[Step, dict[int, Exception]]:
        """A particle that raises an error just ends, and its slot is listed with the error."""

    def leap(
        self, weights: Weights, least_ess: float, most_steps: int, key: int | None
    ) -> Leap | None:
        """A quicker way to advance and reweight, again and again until the ESS is below the least.

        Given the `key` of the systematic resampler, it may resample as that would, and go on.
        It stops before a step that ends the run or goes wrong. None means: call `advance`.
        """

    def resample(self, ancestors: Slots) -> None:
        """Put a descendant of the particle `ancestors[i]` in each slot `i`."""

    def take(self, slots: Slots | None = None) -> Self:
        """A population of copies of the particles in `slots`; by default, of them all.

        One that was given `slots` is a mere part, and leaves the checks at the end to the whole.
        """

    def put(self, slots: Slots, source: Self) -> None:
        """Replace the particles in `slots` by copies of those of `source`."""

    def forget(self, recall: Callable[[], Self]) -> None:
        """The particles may drop their past. `recall` makes them again, should an error need it."""

    def same_state(self, other: Self, peers: Slots | None = None) -> NDArray[np.bool_]:
        """Whether each particle's live state, and so its future, is that of its peer in `other`.

        By default, peers have the same slot. Both populations end up on one engine.
        """

    def signatures(self) -> NDArray[Any]:
        """On one engine, equal if two drew the same sites in a last step that was described."""

    def differences(self) -> list[str]:
        """The names of the live variables in which the particles differ."""

    def paths(self) -> Paths: ...

    def items_read(self) -> tuple[int, int] | None:
        """The least and the most items of the stream that running particles have read."""

    def rekey(self, key: int) -> None:
        """From now on, the slots draw the numbers of this key."""

    def bookmark(self) -> Callable[[], Self]:
        """A way to get these particles back, which costs little unless it is used."""

    def document(self, codec: Codec) -> dict[str, Any]:
        """For a save file. `Engine.revive` reads it."""

    def cargo(self) -> Any:
        """For another process with the same code. `Engine.receive` takes it."""

    def describe_step(self) -> str:
        """The place of the last observation, to end an error message with."""

    def close(self) -> None:
        """Unwind the particles that are still running."""
