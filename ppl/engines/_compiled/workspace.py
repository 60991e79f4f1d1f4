"""What a population needs to take a step, and is slow to set up."""

import functools
import threading
from collections.abc import Collection

from ppl.compiler._compiled import CompiledModel
from ppl.engines._compiled.runner import Runner
from ppl.engines._compiled.site_buffers import Describer, Tracer


class Workspace(threading.local):
    """A population shares it with its copies. Each thread that uses it gets one of its own."""

    def __init__(self, compiled: CompiledModel, threads: int | None) -> None:
        self.runner = Runner(compiled, threads)
        # For each fault that has been met, the error that Python raised there.
        self.errors: dict[int, Exception] = {}
        self._tracers: dict[frozenset[str], Tracer] = {}

    @functools.cached_property
    def describer(self) -> Describer:
        return Describer(self.runner)

    def tracer(self, watch: Collection[str]) -> Tracer:
        if (names := frozenset(watch)) not in self._tracers:
            sites = self.runner.compiled.program.sites
            chosen = [s for s in sites if s.pattern and any(map(s.pattern.has_base, names))]
            self._tracers[names] = Tracer(self.runner, chosen)
        return self._tracers[names]
