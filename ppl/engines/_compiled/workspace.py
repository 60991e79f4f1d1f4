"""What it takes to run a compiled model, and is slow to set up."""

import functools
import threading
from collections.abc import Collection

from ppl.compiler import CompiledModel
from ppl.engines._compiled.runner import Runner
from ppl.engines._compiled.site_buffers import DescriptionBuffers, ValueBuffers
from ppl.engines._compiled.whole_runs import WholeRuns


class Workspace(threading.local):
    """An engine shares it with its populations. Each thread that uses it gets one of its own."""

    def __init__(self, compiled: CompiledModel, threads: int | None) -> None:
        self.compiled, self.runner = compiled, Runner(compiled, threads)
        # For each fault that has been met, the error that Python raised there.
        self.errors: dict[int, Exception] = {}
        # Whether a whole run has had the checks at its end.
        self.has_closed = False
        self._latest: Workspace | None = None
        self._values: dict[frozenset[str], ValueBuffers] = {}

    def latest(self) -> "Workspace":
        """That of the newest program for the model."""
        if (compiled := self.compiled.latest()) is self.compiled:
            return self
        if self._latest is None or self._latest.compiled is not compiled:
            self._latest = Workspace(compiled, self.runner.team_size.threads)
        return self._latest

    @functools.cached_property
    def whole_runs(self) -> WholeRuns:
        return WholeRuns(self.compiled, self.runner.team_size.threads)

    @functools.cached_property
    def descriptions(self) -> DescriptionBuffers:
        return DescriptionBuffers(self.runner)

    def values(self, watch: Collection[str]) -> ValueBuffers:
        if (names := frozenset(watch)) not in self._values:
            sites = self.compiled.program.sites
            chosen = [s for s in sites if s.pattern and s.pattern.may_be_among(names)]
            self._values[names] = ValueBuffers(self.runner, chosen)
        return self._values[names]
