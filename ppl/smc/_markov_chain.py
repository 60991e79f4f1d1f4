"""The state of one chain, and what moves it."""

import abc
import math
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np

from ppl.engines import Engine
from ppl.filtering import Sweeper
from ppl.modeling import Choices, side_by_side
from ppl.moves import ParameterVector, RandomWalk, Rejections, WalkTuning
from ppl.numerics import Array
from ppl.storage import Codec, ReadContext, Saved, Section, read_choices, write_choices

# Draws are packed together by this many, which saves two thirds of their memory.
_PACK = 256


def _read_parameters(section: Section, key: str, known: ReadContext) -> ParameterVector:
    first = ParameterVector(known["prior"].choices)
    return ParameterVector(read_choices(section, key, 1, known["codec"]), (first.real, first.whole))


def _read_draws(section: Section, key: str, known: ReadContext) -> list[Choices]:
    kept = known["iteration"] - known["warmup"]
    return [read_choices(section, key, kept, known["codec"])] if kept > 0 else []


def _write_draws(draws: list[Choices], codec: Codec) -> Any:
    return write_choices(side_by_side(draws), codec) if draws else None


@dataclass
class MarkovChain:
    """Its random numbers are its own, so it does not depend on the other chains."""

    rng: Annotated[np.random.Generator, Saved(key="generator")]
    parameters: Annotated[
        ParameterVector, Saved(read=_read_parameters, write=lambda x, c: write_choices(x.sites, c))
    ]
    tuning: Annotated[WalkTuning, Saved(key="walk")]
    vector: Annotated[
        Array, Saved(lambda k: k["parameters"].real.size + k["parameters"].whole.size)
    ]
    path: Annotated[Choices, Saved(1)]
    # For PMMH: the estimate that the state was accepted with, and the rejections since.
    log_evidence: float = -math.inf
    rejections: int = 0
    # After warm-up.
    accepted: int = 0
    proposed: int = 0
    draws: Annotated[list[Choices], Saved(read=_read_draws, write=_write_draws)] = field(
        default_factory=list
    )

    def take(self, path: Choices) -> None:
        self.path, self.parameters = path, self.parameters.seen_in(path)

    def keep(self) -> None:
        self.draws.append(self.path)
        if len(self.draws) >= _PACK and self.draws[-_PACK].size == 1:
            self.draws[-_PACK:] = [side_by_side(self.draws[-_PACK:])]


@dataclass
class Transition(abc.ABC):
    """Moves any chain by an iteration. It changes only in what it has warned of."""

    # Whether `init` may also give sites that are no parameters.
    starts_from_paths: ClassVar[bool]
    # As a share of the step that suits the posterior's covariance.
    least_joint_step: ClassVar[float]

    sweeper: Sweeper
    warmup: int
    rejections: Rejections = field(default_factory=Rejections)

    def move(self, engine: Engine, chain: MarkovChain, iteration: int) -> None:
        self._iterate(engine, chain, is_warming_up := iteration < self.warmup)
        if is_warming_up:
            self._walk(chain).note(chain.vector, iteration, self.warmup)
            chain.accepted = chain.proposed = 0
        else:
            chain.keep()

    def finish_warmup(self, engine: Engine, chains: list[MarkovChain]) -> None:  # noqa: B027
        """Called once, before the first draw."""

    @abc.abstractmethod
    def _iterate(self, engine: Engine, chain: MarkovChain, is_warming_up: bool) -> None: ...

    def _walk(self, chain: MarkovChain) -> RandomWalk:
        return RandomWalk(chain.parameters, chain.tuning, self.least_joint_step)
