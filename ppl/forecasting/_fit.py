"""What it takes to run a model again, on the engine that suits it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ppl.accumulators import Accumulator, LogLikelihood, resolve_plugins
from ppl.compiler import CompilePlan
from ppl.engines import BeyondCompiledCode, Engine, Setup, choose_engine
from ppl.errors import CompileError
from ppl.modeling import Fed, Model
from ppl.particles import Paths
from ppl.storage import Misfit

T = TypeVar("T")


class EngineOptions(NamedTuple):
    """The options `engine` and `threads`."""

    engine: str = "auto"
    threads: int | None = None
    # Whether "compiled" is a demand. For a fit's, it held only for the fit's own program.
    is_strict: bool = False

    def engine_for(
        self, model: Model[Any], plan: CompilePlan, runs: int, plugins: Sequence[Accumulator] = ()
    ) -> Engine:
        setup = Setup(model._whole(), resolve_plugins(plugins), self.threads, plan)
        setup.common.warned_of_missing = True
        try:
            return choose_engine(self.engine, setup, runs)
        except CompileError:
            if self.is_strict:
                raise
            return choose_engine("auto", setup, runs)

    def run(self, engine: Engine, job: Callable[[Engine], T]) -> T:
        """On tasks after all, if the compiled engine cannot see it through."""
        try:
            return job(engine)
        except (BeyondCompiledCode, Misfit) as error:
            if engine.fallback is None or (self.is_strict and self.engine == "compiled"):
                raise
            engine.fallback.warn_if_large(str(error))
        return job(engine.fallback)


class Fit(NamedTuple):
    paths: Paths
    # None once it has been pickled.
    model: Model[Any] | None
    plugins: tuple[Accumulator, ...]
    fed: Fed | None
    # The steps that its rows have taken; None if they have run to the model's end.
    steps: int | None
    options: EngineOptions
    # The name of the one that ran it.
    engine: str
    # With history=False: names a constant of the model that has changed since, if one has.
    changed_constant: Callable[[], str | None] | None

    @property
    def likelihoods(self) -> list[Accumulator]:
        return [plugin for plugin in self.plugins if isinstance(plugin, LogLikelihood)]

    def own_engine(self, runs: int, **purposes: Any) -> Engine:
        """For its own model. Call it while reading its stream."""
        assert self.model is not None
        plan = CompilePlan(item_type=self.fed.item_type if self.fed else None, **purposes)
        engine = self.options.engine_for(self.model, plan, runs, self.likelihoods)
        engine.setup.common.is_quiet = True
        return engine
