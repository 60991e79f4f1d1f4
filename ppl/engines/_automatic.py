"""The population of `engine="auto"`, which may have to change to tasks."""

from collections.abc import Callable, Collection
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from ppl.engines._compiled.population import BeyondCompiledCode, CompiledPopulation
from ppl.modeling._choices import Choices
from ppl.modeling._offers import Offers
from ppl.particles._paths import Paths, Slots
from ppl.particles._population import Leap, Population, Step
from ppl.particles._weights import Weights
from ppl.storage._values import Codec

T = TypeVar("T")


class Supervisor(Protocol):
    def count(self, particle_steps: int) -> None: ...

    def change_to_tasks(self, error: BeyondCompiledCode) -> None: ...


class AutomaticPopulation:
    """See `Population` for the meaning of each method."""

    def __init__(self, inner: Population, supervisor: Supervisor) -> None:
        self._inner, self.supervisor = inner, supervisor
        self.engine = inner.engine

    def __len__(self) -> int:
        return len(self._inner)

    def steer(self, offers: Offers | None, slots: Slots | None = None) -> None:
        self._inner.steer(offers, slots)

    def advance(self, watch: Collection[str] = ()) -> Step:
        return self._step(lambda inner: inner.advance(watch))

    def advance_describing(self) -> tuple[Step, Choices]:
        return self._step(lambda inner: inner.advance_describing())

    def advance_forgiving(self) -> tuple[Step, dict[int, Exception]]:
        return self._step(lambda inner: inner.advance_forgiving())

    def leap(
        self, weights: Weights, least_ess: float, most_steps: int, key: int | None
    ) -> Leap | None:
        return self._inner.leap(weights, least_ess, most_steps, key)

    def resample(self, ancestors: Slots) -> None:
        self._inner.resample(ancestors)

    def take(self, slots: Slots | None = None) -> Self:
        return type(self)(self._inner.take(slots), self.supervisor)

    def put(self, slots: Slots, source: Self) -> None:
        self._match(source)
        self._inner.put(slots, source._inner)

    def forget(self, recall: Callable[[], Self]) -> None:
        self._inner.forget(lambda: recall()._inner)

    def same_state(self, other: Self, peers: Slots | None = None) -> NDArray[np.bool_]:
        self._match(other)
        return self._inner.same_state(other._inner, peers)

    def signatures(self) -> NDArray[Any]:
        return self._inner.signatures()

    def differences(self) -> list[str]:
        return self._inner.differences()

    def paths(self) -> Paths:
        return self._inner.paths()

    def items_read(self) -> tuple[int, int] | None:
        return self._inner.items_read()

    def rekey(self, key: int) -> None:
        self._inner.rekey(key)

    def bookmark(self) -> Callable[[], Self]:
        kind, recall, supervisor = type(self), self._inner.bookmark(), self.supervisor
        return lambda: kind(recall(), supervisor)

    def document(self, codec: Codec) -> dict[str, Any]:
        return self._inner.document(codec)

    def cargo(self) -> Any:
        return self._inner.cargo()

    def describe_step(self) -> str:
        return self._inner.describe_step()

    def close(self) -> None:
        self._inner.close()

    def _step(self, take_step: Callable[[Population], T]) -> T:
        self.supervisor.count(len(self))
        try:
            return take_step(self._inner)
        except BeyondCompiledCode as error:
            self.supervisor.change_to_tasks(error)
            self._change_to_tasks()
        return take_step(self._inner)

    def _match(self, other: Self) -> None:
        if self.engine != other.engine:
            (self if self.engine == "compiled" else other)._change_to_tasks()

    def _change_to_tasks(self) -> None:
        assert isinstance(self._inner, CompiledPopulation)
        self._inner, self.engine = self._inner.as_tasks(), "tasks"
