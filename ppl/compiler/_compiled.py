"""A program together with one model's data."""

import copy
import functools
import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import Accumulator, LogLikelihood, reads_total
from ppl.compiler import _abi as abi
from ppl.compiler._heap.host import Call, Host
from ppl.compiler._heap.serving import Chunks
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.steps import FINISHED
from ppl.compiler._ir.work import total_of
from ppl.compiler._item_store import Supplies
from ppl.compiler._limits import MOST_ELEMENTS
from ppl.compiler._purposes.tracing import TracedSite
from ppl.compiler._refusals import Location, Refusal
from ppl.compiler._row_layouts import Numbers
from ppl.compiler._staging.plans import CompilePlan
from ppl.compiler._translation import Translator
from ppl.modeling import CommonState, Model, Offers, Purpose, SiteType
from ppl.numerics import Array, Flags, Ints, bits

# Numbers kept by all particles together. Each takes up to 24 bytes during a step.
MOST_STATE = 2_000_000_000
_USUAL_TURNS = 16
_renewing = threading.Lock()


class ParticleState(NamedTuple):
    """Particles between steps. It never changes. Integers are held by their bits."""

    # A column for each particle, and what is the same for all.
    rows: Array
    cells: Array
    # If given, the particle in slot `i` is the one in the column `order[i]`.
    order: NDArray[np.int64] | None = None
    # The memory that their heaps are in.
    heaps: Chunks = ()

    def __len__(self) -> int:
        return self.rows.shape[1] if self.order is None else len(self.order)

    def select(self, slots: NDArray[np.int64]) -> "ParticleState":
        order = slots if self.order is None else self.order[slots]
        return ParticleState(self.rows, self.cells, order, self.heaps)

    def gathered(self) -> Array:
        return self.rows if self.order is None else self.rows.take(self.order, axis=1)


class CompiledModel:
    """Raises `Refusal`. No machine code is made or loaded until the program's `kernel` is read."""

    def __init__(
        self,
        model: Model[Any],
        plugins: list[Accumulator],
        plan: CompilePlan,
        common: CommonState | None = None,
    ) -> None:
        self.model, self.plugins = model._on_its_own(), plugins
        assert self.model._data is not None
        self.common = common or CommonState(self.model._data, Purpose.PARTICLE)
        self.supplies = Supplies(plan.item_type)
        # A trial does not wait for a step that may have no end.
        self.is_trial, self.is_quasi = False, plan.is_quasi
        if plan.forgets and (watchers := plugins[scorer_of(plugins) is not None :]):
            name = type(watchers[0]).__name__
            raise Refusal(f"with history=False there are no paths to show to {name}", None)
        self._translator = Translator(self.model, scorer_of(plugins), self.common, plan)
        self._load(is_new=False)

    def _load(self, is_new: bool) -> None:
        self.program, self._precomputation, self.known = self._translator.program(is_new)
        if self.is_quasi and self.program.segment in self.program.storage.state:
            raise Refusal(
                "quasi=True puts the particles in order by their numbers, but these keep a list, a "
                "dict or an object that grows or changes; carry numbers and arrays of a fixed size",
                None,
            )
        self.host = self.program.heap and Host(self.program.heap, self.known)
        self._successor: CompiledModel | None = None
        storage = self.program.storage
        # The first row or cell of each variable, and how many it takes.
        self._spans = {var: (at, 1) for var, at in (storage.rows | storage.cells).items()}
        ends = {True: len(storage.rows), False: len(storage.cells)}
        self.state_cells = ends[False]
        for array in storage.arrays:
            size, varies = self.size_of(array), array in storage.varying
            self._spans[array], ends[varies] = (ends[varies], size), ends[varies] + size
            self.state_cells += size * (not varies and array in storage.state)
        self.work_rows, self.shared_cells = ends[True], ends[False]
        if self.work_rows > MOST_ELEMENTS or self.shared_cells > MOST_ELEMENTS * abi.STRIDE:
            raise Refusal(
                f"a particle's arrays have over {MOST_ELEMENTS:,} elements; loop over the data",
                None,
            )
        self._rows_of: dict[ir.Var, slice] = {}
        # The rows of the work area that last between steps.
        self.state_rows: list[int] = []
        self.offer_tables = weakref.WeakKeyDictionary[Offers, Any]()
        self._stems: dict[SiteType, list[int]] = {}
        for var in (var for var in storage.state if var in storage.varying):
            first, size = self._spans[var]
            self._rows_of[var] = slice(len(self.state_rows), len(self.state_rows) + size)
            self.state_rows += range(first, first + size)
        self.float_rows = np.zeros(len(self.state_rows), np.bool_)
        for var, rows in self._rows_of.items():
            self.float_rows[rows] = var.kind is float
        vars(self).pop("live_rows", None)  # A renewed model starts as a copy of the last.
        self.inputs = np.array(
            [0] * len(storage.inputs) + [self._spans[a][0] for a in storage.arrays], np.int64
        )
        floats = self.inputs.view(np.float64)
        for position, var in enumerate(storage.inputs):
            (floats if var.kind is float else self.inputs)[position] = self.known[var.source]

    @functools.cached_property
    def live_rows(self) -> Flags:
        """For each place, the rows of the state on which the future depends. The end is last."""
        live = self.program.live
        flags = np.zeros((max(live, default=0) + 2, len(self.state_rows)), np.bool_)
        for place in (*live, FINISHED):
            for var in self._rows_of.keys() & {self.program.place, *live.get(place, ())}:
                flags[place, self._rows_of[var]] = True
        return flags

    def takes_over(self, statements: float) -> bool:
        """Whether a run does, over all the turns of its loops and all elements."""
        left = statements - total_of(self.program.work, self.known)
        return left < 0 or self._precomputation.work(self.known) > left

    def work_of_a_step(self, steps: int) -> float:
        """A rough count of statements, for a run of so many steps."""
        total = total_of(self.program.work, self.known, _USUAL_TURNS)
        return total / max(min(steps, _USUAL_TURNS * self.longest_loop()), 1)

    def row_of(self, var: ir.Var) -> int:
        """In a `ParticleState`; -1 if all particles share it."""
        return self._rows_of[var].start if var in self._rows_of else -1

    def longest_loop(self) -> int:
        """The most steps that any one site is known to end."""
        nests = [[turn.value(self.known) or 1 for turn in turns] for turns in self.program.steps]
        return max(map(math.prod, nests), default=1)

    def start(self, size: int) -> ParticleState:
        require_state_room(size, len(self.state_rows))
        return ParticleState(
            np.zeros((len(self.state_rows), 1)),
            np.zeros(self.state_cells),
            np.zeros(size, np.int64),
        )

    def read(self, state: ParticleState, var: ir.Var) -> NDArray[Any]:
        """An element of the variable in each row, and a particle in each column, or all in one."""
        if var in self._rows_of:
            values = state.rows[self._rows_of[var]]
            values = values if state.order is None else values[:, state.order]
        else:
            first, size = self._spans[var]
            values = state.cells[first : first + size, None]
        return values if var.kind is float else values.view(np.int64)

    def failed(self, state: ParticleState) -> Flags:
        """Whether `solve_ode` has taken each particle's weight."""
        tallies = self.program.tallies
        return (
            self.read(state, tallies.failed)[0] != 0 if tallies.failure else np.zeros(1, np.bool_)
        )

    def with_health(self, state: ParticleState, health: Ints) -> ParticleState:
        rows = np.array(state.gathered())
        rows.view(np.int64)[self._rows_of[self.program.tallies.health]] = health
        return ParticleState(rows, state.cells, None, state.heaps)

    def write(self, state: ParticleState, var: ir.Var, slots: Ints, values: NDArray[Any]) -> None:
        """Into a state that is being built; `values` are as `read` gives them."""
        bits = np.asarray(values, np.float64 if var.kind is float else np.int64).view(np.float64)
        if var in self._rows_of:
            state.rows[self._rows_of[var], slots] = bits
        else:
            first, size = self._spans[var]
            state.cells[first : first + size] = bits[:, 0]

    def may_hold_addresses(self, state: ParticleState) -> bool:
        """Whether the state may point into the data, and so mean nothing in another process."""
        if self.program.has_references:
            return True
        arrays = [value for value in self.known if isinstance(value, np.ndarray)]
        bounds = {np.lib.array_utils.byte_bounds(array) for array in arrays}
        for var in frozenset().union(*self.program.live.values()):
            values = self.read(state, var) if var.kind is int else np.empty(0)
            if values.size and any(a <= values.max() and values.min() <= b for a, b in bounds):
                return True
        return False

    def latest(self) -> "CompiledModel":
        return self._successor.latest() if self._successor else self

    def renewed(self) -> "CompiledModel":
        """After `Unforeseen`: the model with code for what has been seen. Raises `Refusal`."""
        with _renewing:
            if self._successor is None:
                successor = copy.copy(self)
                successor._load(is_new=True)
                successor.program.kernel  # noqa: B018 (the back end may refuse too)
                self._successor = successor
        return self.latest()

    def stems_of(self, site_type: SiteType) -> list[int]:
        """For each draw in the source of this type, the hash of its name up to its indices."""
        if site_type not in self._stems:
            self._stems[site_type] = [
                functools.reduce(bits.branch, (site.number, *fields), 1)
                for site in self.program.sites
                if site.is_draw and site.pattern
                if (fields := site.pattern.fields_of(site_type.base)) is not None
                if site_type.suits(self.site_type_at(site, fields))
            ]
        return self._stems[site_type]

    def site_type_at(self, site: TracedSite, fields: Sequence[int]) -> SiteType:
        assert site.pattern and isinstance(site.layout, Numbers)
        base, kind = site.pattern.base(fields), np.dtype(site.layout.kind).kind
        return SiteType(base, site.pattern.indices, site.layout.shape(self.known), kind, site.law)

    def size_of(self, array: ir.Var) -> int:
        size = self.known[array.size.source] if isinstance(array.size, ir.Var) else array.size  # type: ignore[index]
        return max(int(size or 0), 0)


def require_state_room(size: int, numbers: int) -> None:
    if size * numbers > MOST_STATE:
        raise ValueError(
            f"{size:,} particles of {numbers:,} numbers each are over the limit of "
            f"{MOST_STATE:,} numbers; use fewer particles"
        )


def survey(
    model: Model[Any], plugins: list[Accumulator], common: CommonState, plan: CompilePlan
) -> tuple[list[Refusal], list[Call]]:
    """Of a model that does not compile: each refusal, and each call into Python."""
    try:
        return Translator(model, scorer_of(plugins), common, plan).survey()
    except Exception:  # The first refusal is known, and this was only to find more.
        return [], []


def scorer_of(plugins: list[Accumulator]) -> LogLikelihood | None:
    """The plug-in that sets the weights. All others only watch, and are served afterwards."""
    if not plugins or not isinstance(plugin := plugins[0], LogLikelihood):
        return None
    for hook in ("on_sample", "on_observe", "result", "_add"):
        own = getattr(getattr(plugin, hook), "__func__", None)
        if own is not getattr(LogLikelihood, hook) or plugin.total:
            code = getattr(own, "__code__", None)
            raise Refusal(
                f"the likelihood plug-in {type(plugin).__name__} keeps state; define `score` alone",
                Location(code.co_filename, code.co_firstlineno)
                if code and not plugin.total
                else None,
            )
    if reads_total(plugin):
        raise Refusal(f"the likelihood plug-in {type(plugin).__name__} reads its total", None)
    return plugin
