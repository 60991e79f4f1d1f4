"""What one attempt at translating a model hands on to the next."""

import enum
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ppl.compiler._heap.host import Call
from ppl.compiler._heap.objects import Objects
from ppl.compiler._heap.tags import Tags
from ppl.compiler._names import Pattern
from ppl.compiler._staging.precomputation import Precomputation
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value
from ppl.modeling import ItemType, Points


class Density(enum.Enum):
    """What the log density of one run is a function of."""

    # The draws, unconstrained and in their order, as one vector.
    OF_POSITION = enum.auto()
    # The draws as they are, which it finds by their names.
    OF_VALUES = enum.auto()


class Integration(enum.Enum):
    """What a program does with the draws that its model integrates out."""

    # It weighs the other draws by their marginal likelihood.
    MARGINAL = enum.auto()
    # It also writes a tape, from which the integrated ones can be drawn afterwards.
    TAPED = enum.auto()
    # It runs the whole model, on what was so drawn.
    COMPLETED = enum.auto()


@dataclass(frozen=True)
class ParameterPlan:
    """For a filter that reads its parameters from a table."""

    # The names, without their indices, of the draws that are in the table, and of those that are
    # not. A name may be in both.
    given: frozenset[str]
    drawn: frozenset[str]
    # Whether all particles have the same values.
    are_shared: bool

    def may_give(self, pattern: Pattern) -> bool:
        return any(map(pattern.has_base, self.given))

    def always_gives(self, pattern: Pattern) -> bool:
        return self.may_give(pattern) and not any(map(pattern.has_base, self.drawn))


@dataclass(frozen=True)
class CompilePlan:
    """What the program is for, and what earlier attempts at this translation have shown."""

    # A filter needs no offers, and is quicker to compile and to run without them.
    takes_offers: bool = False
    # Of the items of the model's `Stream`, if it has one.
    item_type: ItemType | None = None
    # Whether particles keep the latest value of each name, as they will have no paths.
    forgets: bool = False
    # Forecasts and checks of fit need the observations shown, or drawn too.
    points: Points = Points.HIDDEN
    # If set, the program is no filter's, but gives a log density and its gradient.
    density: Density | None = None
    parameters: ParameterPlan | None = None
    # Whether draws are quasi-random.
    is_quasi: bool = False
    # The names that the model integrates out, and those that a filter will watch.
    integrated: tuple[str, ...] = ()
    # Whether it is translated only to see if that can be done, so that its speed is of no account.
    is_only_tried: bool = False
    integration: Integration = Integration.MARGINAL
    watched: tuple[str, ...] = ()
    # Whether to translate only the branches that the present data take.
    specialises: bool = False
    # Whether strings and dates are numbers in the run, where there would be code for each.
    is_compact: bool = False
    # Whether each particle has a heap. All its arrays are then in that.
    has_heap: bool = False
    # The expressions whose objects are changed, and so cannot be worked out before the run; and
    # those of them whose objects are in the heap.
    written_origins: frozenset[Hashable] = frozenset()
    heap_origins: frozenset[Hashable] = frozenset()
    # The definitions of the functions that call themselves.
    recursive: frozenset[Any] = frozenset()
    # The classes of libraries whose objects lie in the heap as pickles.
    pickled: frozenset[type] = frozenset()


class Replan(Exception):
    def __init__(self, plan: CompilePlan) -> None:
        self.plan = plan


class Learned:
    """It only grows. It holds the data, so no program refers to it."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.precomputation, self.tags = Precomputation(roots), Tags()
        self.calls: dict[Hashable, Call] = {}
        # What each `KnownTag` stands for.
        self.knowns = {self.tags.none: values.NONE}
        # For each loop and recursion, the stand-ins that it settled on. They save passes.
        self.settled: dict[Hashable, dict[Hashable, Value]] = {}
        self._objects: Known | None = None

    @property
    def objects(self) -> Known:
        self._objects = self._objects or self.precomputation.call(Objects, record=True)
        return self._objects

    @property
    def has_objects(self) -> bool:
        return self._objects is not None
