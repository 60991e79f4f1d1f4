"""What all samplers have in common: their options, their engine, running and saving."""

import abc
import contextlib
import os
import secrets
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from ppl._checks import MOST_PARTICLES, check_choice, check_count, check_flag, check_threads
from ppl._progress import progress_bar
from ppl.accumulators import Plugins, resolve_plugins
from ppl.compiler import CompilePlan
from ppl.engines import (
    ENGINES,
    BeyondCompiledCode,
    CompletedPaths,
    Engine,
    EngineRecipe,
    Setup,
    choose_engine,
)
from ppl.errors import CompileError, DiagnosticWarning, PerformanceWarning, PPLError, _warn
from ppl.forecasting import EngineOptions
from ppl.modeling import Fed, Findings, Inventory, Model, reading, require_model
from ppl.numerics import Pseudo, derive_key, key_from_seed
from ppl.results import Kind, Origin, Result
from ppl.running._autosave import Autosaver
from ppl.running._documents import document_of, read_record
from ppl.running._remote import RemoteRun
from ppl.running._state import bookmarked, copied, restored
from ppl.running._stepping import S, Stepper
from ppl.running._trials import Trial, check_trial, trial_of
from ppl.running._workers import Workers, require_executor
from ppl.storage import Codec, Misfit, ReadContext, Section, archive, identity

FilePath = str | os.PathLike[str]
# By the name that their files have.
SAMPLERS: dict[str, Any] = {}


class Loading(NamedTuple):
    """What a sampler that is being loaded must know while it is made."""

    key: int
    # None if it had yet to start.
    engine: str | None
    checks_draws: bool = True


class Sampler(Stepper[S]):
    """It holds options, which never change, and one state.

    A subclass writes `_begin`, `_step`, `_is_done` and `_result`, and a constructor that ends with
    `_launch`. A step may be taken again, so its random numbers must follow from `_key` and the
    state.
    """

    _loading: Loading | None = None
    _identity: dict[str, Any] | None = None
    # The last one that was saved or loaded.
    _trial: Trial | None = None
    _warned: frozenset[str] = frozenset()
    # The steps whose ESS needs no second look, so that a feed costs the same at any length.
    _steps_judged = 0
    _is_quasi = _needs_compiler = False
    _watch: tuple[str, ...] = ()
    _takes_streams: ClassVar[bool] = False
    # Whether it steers particles to values. A program that can take those is a little slower.
    _makes_offers: ClassVar[bool] = True
    # `_step` on `Workers`, if it can use them; see `RemoteRun`.
    _step_on: Any = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A user's subclass of a sampler is saved as that sampler.
        if cls.__module__.startswith("ppl.") or "_begin" in vars(cls):
            SAMPLERS[cls.__name__] = cls

    def __init__(
        self,
        model: Model[Any],
        particles: int,
        seed: int | None,
        accumulators: Plugins,
        engine: str,
        threads: int | None,
    ) -> None:
        self._model = require_model(model)._on_its_own()
        self._particles = check_count("particles", particles, MOST_PARTICLES)
        self._key = self._loading.key if self._loading else key_from_seed(seed)
        self._choice = check_choice("engine", engine, ENGINES)
        self._threads = check_threads(threads)
        self._plugins = resolve_plugins(accumulators)
        self._run_id = secrets.token_hex(16)
        super().__init__(Fed() if self._has_stream() else None, may_fall_back=engine == "auto")
        if self._model._integrated:
            self._require_compiler("`marginalize`")

    def run(
        self,
        *,
        progress: bool | None = None,
        autosave: FilePath | None = None,
        autosave_seconds: float = 60,
        executor: Any = None,
    ) -> Result:
        """Go on to the end. By default a long run shows progress, in a terminal or a notebook.

        With `autosave`, it saves to that path after its first step, then every `autosave_seconds`,
        at Ctrl-C and at the end. An interval of 60 or more is stretched to 50 times the last save.
        Chains, islands and starts run on the `executor`, which is any `concurrent.futures.Executor`
        or a Dask `Client`.
        """
        require_executor(executor)
        autosaver = Autosaver(autosave, autosave_seconds, self._run_id, self.save)
        steps_left = self._steps_left(self._intact())
        if executor and not self._step_on:
            _warn(
                f"{type(self).__name__} makes no use of an executor, and runs in this process. "
                "IslandSMC, NUTS, PMMH, ParticleGibbs and MaximumLikelihood do",
                PerformanceWarning,
            )
        is_remote = bool(executor and self._step_on)
        try:
            with progress_bar(progress, type(self).__name__, steps_left) as count_steps:
                if is_remote:
                    RemoteRun(self, self._step_on, Workers(executor)).run(count_steps, autosaver)
                else:
                    self._advance(count_steps, autosaver)
        except BaseException as error:
            # After an error on the way to or on a worker, the sampler itself is whole.
            if isinstance(error, KeyboardInterrupt) or (is_remote and self._failure is None):
                autosaver.save()
            raise
        autosaver.save()
        return self.result()

    def step(self) -> None:
        """Advance by one step, unless the sampler is done."""
        if not self._is_done(self._intact()):
            self._go(most_steps=1)
        if self._is_waiting:
            raise PPLError("the model waits for its stream; call feed(items), or finish()")

    def result(self) -> Result:
        """The result so far. It warns, once, of each kind of trouble that spoils the run."""
        result = self._on_either_engine(self._whole_result)
        troubles = result._troubles(self._particles, self._steps_judged)
        self._steps_judged = max(len(result.ess) - 1, 0) if self._has_history else 0
        for kind, trouble in troubles.items():
            if kind not in self._warned:
                self._warned |= {kind}
                _warn(trouble, DiagnosticWarning)
        return result

    def copy(self) -> Self:
        """An independent twin, which goes on to the same result."""
        state = self._mended()
        with reading(self._fed):
            twin = self._twin(copied(state))
        twin._run_id = secrets.token_hex(16)
        twin._fed = twin._fed and replace(twin._fed, is_borrowed=True)
        return twin

    def save(self, path: FilePath) -> None:
        """Write a file for `ppl.load` to go on from. One that is there is replaced, as a whole."""
        target, state = archive.as_path(path), self._mended()
        inventory = state.engine.setup.inventory if state else Inventory(self._model)
        constants = state.engine.setup.constants if state else identity.constants_of(self._model)
        changed = state.engine.setup.common.shared_writes.seen if state else ()
        constants = identity.without_changed(constants, self._model, changed)
        self._identity = self._identity or identity.identity_of(self._model, inventory)
        with reading(self._fed):
            document = {
                "sampler": next(c.__name__ for c in type(self).__mro__ if c in SAMPLERS.values()),
                "options": self._options,
                "accumulators": identity.plugin_identities(self._plugins),
                "model": self._identity | {"constants": constants},
                "key": self._key,
                **self._progress(codec := Codec(inventory)),
            }
            document["trial"] = None if document["state"] is None else self._trial_document(codec)
        archive.write(target, self._run_id, document)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        if (state := bookmarked(self._mended())) is not None:
            state.engine = EngineRecipe(state.engine)  # type: ignore[assignment]
        return vars(self._twin(state))

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        state = attributes["_state"]
        vars(self).update(attributes, _state=state and restored(state, state.engine.engine()))

    def _launch(self, state_type: type[S], runs: int, **options: Any) -> None:
        """`runs` is about how often it will run the model, over all its particles.

        `options` are the subclass's own, as JSON. A file gives them back to its constructor.
        """
        common = {"particles": self._particles, "engine": self._choice, "threads": self._threads}
        common |= {"quasi": True} if self._is_quasi else {}
        self._state_type, self._runs, self._options = state_type, runs, common | options
        if self._model._integrated and not self._has_history:
            raise CompileError(
                "history=False does not go with `marginalize`: the integrated draws are worked out "
                "from the others' paths"
            )
        # A stream's first items decide how its model is compiled, so that waits for them.
        if self._fed is None and self._loading is None:
            self._intact()

    def _take_quasi(self, quasi: bool) -> bool:
        """Before `_launch`. Only compiled particles can be put in order."""
        if check_flag("quasi", quasi):
            self._require_compiler("quasi=True")
            self._is_quasi = True
        return self._is_quasi

    def _require_compiler(self, cause: str) -> None:
        if self._choice == "tasks":
            raise CompileError(f'{cause} compiles the model, and has no engine="tasks"')
        self._needs_compiler, self._choice, self._may_fall_back = True, "compiled", False

    @abc.abstractmethod
    def _result(self, state: S) -> Result: ...

    def _whole_result(self, state: S) -> Result:
        result = self._result(state)
        if not self._model._integrated:
            return result
        steps = None if result._origin.is_whole else len(result.ess)
        key, size = derive_key(self._key, "integrated"), len(result.weights)
        return result._completed(
            CompletedPaths(result._paths, size, state.engine.setup, steps, key)
        )

    def _steps_left(self, state: S) -> int | None:
        """For the progress bar, if it is known."""
        return None

    def _prepare_to_save(self, state: S) -> bool:
        """Whether to save the state. Before the first step, the key and the options give it."""
        return state.position > 0

    def _after_load(self, state: S) -> None:
        """Set the fields that are not saved."""

    @classmethod
    def _arguments_from(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Those of the constructor, from the options in a file."""
        return options

    @property
    def _has_history(self) -> bool:
        return bool(self._options.get("history", True))

    def _origin(self, kind: Kind, is_whole: bool = True, **findings: Any) -> Origin:
        findings["options"] = EngineOptions(self._choice, self._threads)
        findings["failures"] = self._state.failures if self._state else 0
        return Origin(kind, self._model, tuple(self._plugins), self._fed, is_whole, **findings)

    def _new_engine(self, loads: bool = False) -> Engine:
        fed, earlier = self._fed, self._loading and self._loading.engine
        choice = "tasks" if earlier == "tasks" or (fed and not fed.count) else self._choice
        forgets = not self._has_history
        # Saved draws come back as offers.
        takes_offers = self._makes_offers or (loads and not forgets)
        plan = CompilePlan(
            takes_offers, fed.item_type if fed else None, forgets, is_quasi=self._is_quasi
        )
        plan = replace(plan, watched=self._watch) if self._model._integrated else plan
        setup = Setup(self._model, resolve_plugins(self._plugins), self._threads, plan)
        return choose_engine(choice, setup, None if earlier == "compiled" else self._runs)

    def _twin(self, state: S | None) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _state=state, _bookmark=None)
        return twin

    def _has_stream(self) -> bool:
        streams = self._model._data.streams if self._model._data else ()
        if len(streams) > 1:
            raise ValueError("a model takes one Stream; feed tuples for several series")
        if streams and not self._takes_streams:
            raise TypeError(
                f"{type(self).__name__} needs all the data at once, in a list or an array; only "
                "SIS, SMC and SMC2 take a Stream"
            )
        return bool(streams)

    def _progress(self, codec: Codec) -> dict[str, Any]:
        has_state = self._state is not None and self._on_either_engine(self._prepare_to_save)
        if (state := self._state) is None or not has_state:
            return {"engine": state and state.engine.name, "state": None}
        findings = state.engine.setup.common.findings()
        return {
            "engine": state.engine.name,
            "position": state.position,
            "given_names": codec.pack_list(findings.claims),
            "has_pseudo_likelihood": bool(findings.pseudo),
            **({"is_adjustable": True} if Pseudo.ADJUSTABLE in findings.pseudo else {}),
            **({"solver_failures": state.failures} if state.failures else {}),
            "warned_of_missing": findings.warned_of_missing,
            "state": document_of(state, codec),
        }

    def _trial_document(self, codec: Codec) -> dict[str, Any] | None:
        # Whatever the model makes of runs that the sampler never asked for, the save must go on.
        with contextlib.suppress(Exception):
            self._trial = trial_of(self._intact(), self._key, self._trial)
            return None if self._trial is None else document_of(self._trial, codec)
        return None

    def _resume(self, document: Section, codec: Codec) -> None:
        """From what `_progress` gave."""
        if not document.has("state"):
            self._state = None if self._fed else self._intact()
            return
        pseudo = Pseudo.ADJUSTABLE if document.has("is_adjustable") else Pseudo.FIXED
        findings = Findings(
            codec.unpack_list(document, "given_names"),
            pseudo if document.get("has_pseudo_likelihood", bool) else Pseudo.NONE,
            document.get("warned_of_missing", bool),
        )
        with reading(self._fed):
            (engine := self._new_engine(loads=True)).setup.common.learn(findings)
            try:
                self._state = self._read_state(document, codec, engine)
            except (Misfit, BeyondCompiledCode) as error:
                if engine.fallback is None or self._needs_compiler:
                    raise
                self._state = self._read_state(document, codec, engine.fallback)
                engine.setup.warn_of_tasks(f"it could not be loaded into compiled code: {error}")

    def _read_state(self, document: Section, codec: Codec, engine: Engine) -> S:
        given = self._options | {"engine": engine, "key": self._key, "codec": codec}
        given["history"] = self._has_history
        position = document.count("position")
        known, section = ReadContext(given, {"steps": position}), document["state"]
        state: S = read_record(self._state_type, section, known, engine=engine, position=position)
        state.failures = document.count("solver_failures") if document.has("solver_failures") else 0
        if document.has("trial"):
            self._trial = read_record(Trial, document["trial"], known)
        if self._loading is None or self._loading.checks_draws:
            check_trial(state, self._trial if document.has("trial") else None)
        self._after_load(state)
        return state
