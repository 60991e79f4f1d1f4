"""The state of one chain, and the draws that it has kept."""

import copy
import math
from typing import Any

import numpy as np

from ppl.modeling._choices import Choices, side_by_side
from ppl.moves._parameters import Parameters
from ppl.moves._random_walk import Walker
from ppl.numerics import Array
from ppl.storage._draws import read_choices, write_choices
from ppl.storage._section import Section
from ppl.storage._values import Codec

# Draws are packed together by this many, which saves two thirds of their memory.
_PACK = 256


class MarkovChain:
    """Its random numbers are its own, so it does not depend on the other chains."""

    def __init__(
        self, rng: np.random.Generator, walker: Walker, vector: Array, path: Choices
    ) -> None:
        self.rng, self.walker, self.vector, self.path = rng, walker, vector, path
        # For PMMH: the estimate that the state was accepted with, and the rejections since.
        self.log_evidence, self.rejections = -math.inf, 0
        # After warm-up.
        self.accepted = self.proposed = 0
        self.packs: tuple[Choices, ...] = ()
        self.loose: list[Choices] = []

    def take(self, path: Choices) -> None:
        self.path, self.walker.parameters = path, self.walker.parameters.seen_in(path)

    def keep(self) -> None:
        self.loose.append(self.path)
        if len(self.loose) == _PACK:
            self.pack()

    def pack(self) -> None:
        if self.loose:
            self.packs, self.loose = (*self.packs, side_by_side(self.loose)), []

    def copy(self) -> "MarkovChain":
        twin = copy.copy(self)
        twin.rng, twin.walker = copy.deepcopy(self.rng), self.walker.copy()
        twin.loose = list(self.loose)
        return twin

    def document(self, codec: Codec) -> dict[str, Any]:
        kept = [*self.packs, *self.loose]
        return {
            "generator": self.rng.bit_generator.state,
            "parameters": write_choices(self.walker.parameters.sites, codec),
            "walk": self.walker.document(),
            "vector": self.vector,
            "path": write_choices(self.path, codec),
            "log_evidence": self.log_evidence,
            "rejections": self.rejections,
            "accepted": self.accepted,
            "proposed": self.proposed,
            "draws": write_choices(side_by_side(kept), codec) if kept else None,
        }

    @classmethod
    def read(cls, section: Section, walker: Walker, kept: int, codec: Codec) -> "MarkovChain":
        """`walker` is as it was at the start."""
        rng, first = np.random.Generator(np.random.PCG64(0)), walker.parameters
        rng.bit_generator.state = section["generator"].entries
        sites = read_choices(section, "parameters", 1, codec)
        walker.parameters = Parameters(sites, (first.real, first.whole))
        walker.restore(section["walk"])
        vector = section.floats("vector", first.real.size + first.whole.size)
        chain = cls(rng, walker, vector, read_choices(section, "path", 1, codec))
        chain.log_evidence = section.get("log_evidence", float)
        chain.rejections = section.count("rejections")
        chain.accepted, chain.proposed = section.count("accepted"), section.count("proposed")
        chain.packs = (read_choices(section, "draws", kept, codec),) if kept else ()
        return chain
