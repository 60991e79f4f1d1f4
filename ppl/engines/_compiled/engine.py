"""The engine that runs all particles as one program.

Whatever is amiss in compiled code, tasks run again, so that Python has the last word.
"""

import math
import sys

import numpy as np

from ppl.compiler import CompiledModel, error_for, require_state_room
from ppl.engines._compiled.forgetful import ForgetfulCompiled
from ppl.engines._compiled.paths import GivenPaths
from ppl.engines._compiled.population import CompiledPopulation, Shipped, beyond_compiled_code
from ppl.engines._compiled.renewal import renewing
from ppl.engines._compiled.workspace import Workspace
from ppl.engines._engine import Engine, Kept, Order, Runs, Setup, SweepRule
from ppl.engines._tasks.engine import TaskEngine
from ppl.errors import ModelError
from ppl.modeling import Offers
from ppl.numerics import Ints
from ppl.ode import count_failures
from ppl.particles import Ancestry, Past, Paths, Population, Snapshot
from ppl.storage import Codec, Present


class CompiledEngine(Engine):
    name, releases_gil = "compiled", True
    fallback: TaskEngine

    def __init__(self, setup: Setup, compiled: CompiledModel) -> None:
        """This makes or loads the machine code. Raises `Refusal`."""
        self.setup, self.fallback, self.item_type = setup, TaskEngine(setup), setup.plan.item_type
        self._compiled, self._workspace = compiled, Workspace(compiled, setup.threads)
        self.follows_hashes = compiled.program.follows_hashes
        self.merges_steps = compiled.program.merges_steps
        setup.constants  # noqa: B018 (the program has read them for good)

    def start(self, size: int, key: int, is_watched: bool = True) -> CompiledPopulation:
        kind = ForgetfulCompiled if self.setup.plan.forgets else CompiledPopulation
        return kind(self._workspace.latest(), self.fallback, size, key, is_watched)

    def require_room(self, size: int, kept: Kept) -> None:
        require_state_room(size, numbers := len(self._compiled.state_rows))
        if kept is Kept.EVERY_STEP:
            kept.require_room(size, numbers * self._compiled.longest_loop())

    def load(self, saved: Past | Present, key: int, codec: Codec) -> Population:
        (population := self.start(1, key)).load(saved, codec)
        return population

    def restore(self, snapshot: Snapshot) -> Population:
        if not isinstance(shipped := snapshot.twin, Shipped):
            return snapshot.twin.take()  # type: ignore[no-any-return]
        (population := self.start(1, shipped.key)).receive(shipped)
        return population

    @renewing
    def run(self, order: Order) -> Runs:
        workspace = self._workspace
        compiled, known = workspace.compiled, workspace.errors
        ends = workspace.whole_runs.apart(*order)
        if isinstance(ends, int):
            if error := error_for(*compiled.program.faults[ends]):
                raise error
            runs = self.fallback.run(order)
            if not runs.errors and runs.log_weight.max() > -math.inf:
                raise beyond_compiled_code(compiled, ends)
            return runs
        errors = {}
        count_failures(int(compiled.failed(ends.state).sum()))
        for lane in np.isnan(ends.totals[0]).nonzero()[0].tolist():
            fault = int(compiled.read(ends.state, compiled.program.tallies.health)[0, lane]) >> 1
            if isinstance(error := error_for(*compiled.program.faults[fault]), ModelError):
                known[fault] = error
            elif error:
                raise error
            if fault not in known:
                if (error := self.fallback.run(order, np.array([lane])).error) is None:
                    raise beyond_compiled_code(compiled, fault)
                known[fault] = error
            errors[lane] = known[fault]
        runs = Runs.of(ends.totals, ends.choices, errors)
        missing = compiled.read(ends.state, compiled.program.tallies.missing)[0]
        if len(missing) > 1 or not self._workspace.has_closed:
            self._check(order, (runs.log_weight > -math.inf).nonzero()[0], missing)
        return runs

    def paths(self, ancestry: Ancestry) -> Paths:
        return GivenPaths(self._compiled.latest(), self.fallback, ancestry)

    @renewing
    def sweep(
        self, rule: SweepRule, keys: tuple[int, int], offers: Offers
    ) -> tuple[float, Ints] | None:
        if self._workspace.compiled.program.tallies.failure:  # Those are counted step by step.
            return None
        return self._workspace.whole_runs.sweep(rule, keys, offers)

    def _catch_up(self) -> None:
        self._workspace = workspace = self._workspace.latest()
        self._compiled = workspace.compiled

    def _check(self, order: Order, alive: Ints, missing: Ints) -> None:
        """Of values that are missing for only some runs, and of names that no site has used."""
        if not len(alive):
            return
        counts = missing[alive] if len(missing) > 1 else missing
        is_closing = not self._workspace.has_closed and order.most_steps == sys.maxsize
        common, extremes = self.setup.common, [counts.argmin(), counts.argmax()]
        if extremes[0] != extremes[1] or (is_closing and not all(common.claims_used.values())):
            self.fallback.run(order, alive[extremes])
        if is_closing:
            self._workspace.has_closed = True
            common.close(int(counts.max()))
