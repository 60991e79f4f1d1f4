"""What all samplers have in common: their options, their engine, running and saving."""

import abc
import functools
import os
import secrets
from dataclasses import replace
from typing import Any, NamedTuple, Self

from ppl._checks import MOST_PARTICLES, check_choice, check_count, check_threads
from ppl._progress import progress_bar
from ppl.accumulators._plugins import Plugins, resolve_plugins
from ppl.compiler._staging.stage import CompilePlan
from ppl.errors import PerformanceWarning, PPLError, _warn
from ppl.modeling import Model
from ppl.modeling._inventory import Inventory
from ppl.modeling._ledger import Findings
from ppl.modeling._model import require_model
from ppl.modeling._stream import Fed, reading
from ppl.numerics import key_from_seed
from ppl.results import Result
from ppl.results._origin import Kind, Origin
from ppl.smc._autosave import Autosaver
from ppl.smc._engines import ENGINES, Engine
from ppl.smc._stepping import Stepper
from ppl.smc._workers import Voyage, Workers, require_executor, travel
from ppl.storage import _archive
from ppl.storage._identity import constants_of, identity_of, plugin_identities
from ppl.storage._section import Section
from ppl.storage._values import Codec

FilePath = str | os.PathLike[str]


class Loading(NamedTuple):
    """What a sampler that is being loaded must know while it is made."""

    key: int
    # None if it had yet to start.
    engine: str | None


class Sampler(Stepper):
    """A subclass's constructor ends by calling `_launch`."""

    _engine: Engine
    _loading: Loading | None = None
    _takes_streams = False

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
        super().__init__(Fed() if self._has_stream() else None)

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
        Chains and islands run on the `executor`, which is any `concurrent.futures.Executor` or a
        Dask `Client`.
        """
        require_executor(executor)
        autosaver = Autosaver(autosave, autosave_seconds, self._run_id, self.save)
        self._require_intact()
        voyage = executor and self._voyage(Workers(executor, autosaver.seconds))
        try:
            with progress_bar(progress, type(self).__name__, self._length) as count_steps:
                if voyage:
                    travel(voyage, count_steps, autosaver)
                else:
                    self._advance(count_steps, autosaver)
        except BaseException as error:
            # After an error on the way to or on a worker, the sampler itself is whole.
            if isinstance(error, KeyboardInterrupt) or (voyage and self._failure is None):
                autosaver.save()
            raise
        autosaver.save()
        return self.result()

    def step(self) -> None:
        """Advance by one step, unless the sampler is done."""
        self._require_intact()
        if not self.done:
            self._go(most_steps=1)
        if self._is_waiting:
            raise PPLError("the model waits for its stream; call feed(items), or finish()")

    def result(self) -> Result:
        """The result so far."""
        self._require_intact()
        with reading(self._fed):
            return self._result()

    def copy(self) -> Self:
        """An independent twin, which goes on to the same result."""
        self._require_intact(may_wait=True)
        with reading(self._fed):
            twin = self._copy() if self._has_begun else self._shallow_copy()
        twin._run_id = secrets.token_hex(16)
        twin._fed = twin._fed and replace(twin._fed, is_borrowed=True)
        return twin

    def save(self, path: FilePath) -> None:
        """Write a file for `ppl.load` to go on from. One that is there is replaced, as a whole."""
        target = _archive.as_path(path)
        self._require_intact(may_wait=True)
        with reading(self._fed):
            document = self._document(Codec(self._inventory))
        _archive.write(target, self._run_id, document)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    @property
    def _length(self) -> int | None:
        """The steps that are left, if that is known."""
        return None

    @abc.abstractmethod
    def _new_engine(self) -> Engine:
        """By way of `_start_engine`."""

    @abc.abstractmethod
    def _begin(self) -> None:
        """Set up the state before the first step."""

    @abc.abstractmethod
    def _result(self) -> Result: ...

    @abc.abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The subclass's own options, as JSON."""

    @classmethod
    def _options_from(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return settings

    @abc.abstractmethod
    def _state(self, codec: Codec) -> dict[str, Any] | None:
        """None if it is no more than `_begin` makes."""

    @abc.abstractmethod
    def _restore(self, state: Section, codec: Codec) -> None:
        """In place of `_begin`."""

    def _voyage(self, workers: Workers) -> Voyage | None:
        _warn(
            f"{type(self).__name__} makes no use of an executor, and runs in this process. "
            "IslandSMC, PMMH and ParticleGibbs do",
            PerformanceWarning,
        )
        return None

    def _launch(self) -> None:
        """A stream's first items decide how its model is compiled, so that waits for them."""
        if self._fed is None and self._loading is None:
            self._require_intact()

    def _start(self) -> None:
        self._engine = self._new_engine()
        self._begin()

    def _start_engine(self, runs: int, takes_offers: bool = True, forgets: bool = False) -> Engine:
        """`runs` is about how often the sampler will run the model, over all its particles."""
        fed, earlier = self._fed, self._loading and self._loading.engine
        choice = "tasks" if earlier == "tasks" or (fed and not fed.count) else self._choice
        # Saved draws come back as offers.
        takes_offers |= not forgets and (self._has_begun or earlier is not None)
        plan = CompilePlan(takes_offers, fed.form if fed else None, forgets)
        known_runs = None if earlier == "compiled" else runs
        return Engine(choice, self._model, self._plugins, self._threads, known_runs, plan)

    def _origin(self, kind: Kind, is_whole: bool) -> Origin:
        return Origin(kind, self._model, tuple(self._plugins), self._fed, is_whole)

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

    @functools.cached_property
    def _inventory(self) -> Inventory:
        return self._engine.inventory if self._has_begun else Inventory(self._model)

    @functools.cached_property
    def _identity(self) -> dict[str, Any]:
        return identity_of(self._model, self._inventory)

    def _document(self, codec: Codec) -> dict[str, Any]:
        constants = self._engine.constants if self._has_begun else constants_of(self._inventory)
        options = {"particles": self._particles, "engine": self._choice, "threads": self._threads}
        return {
            "sampler": next(c.__name__ for c in type(self).__mro__ if c.__module__[:4] == "ppl."),
            "options": options | self._settings(),
            "accumulators": plugin_identities(self._plugins),
            "model": self._identity | {"constants": constants},
            "key": self._key,
            **self._progress(codec),
        }

    def _progress(self, codec: Codec) -> dict[str, Any]:
        state = self._state(codec) if self._has_begun else None
        if state is None:
            return {"engine": self._engine.name if self._has_begun else None, "state": None}
        findings = self._engine.ledger.findings()
        return {
            "engine": self._engine.name,
            "position": self._position,
            "given_names": codec.pack_list(findings.claims),
            "has_pseudo_likelihood": findings.has_pseudo_likelihood,
            "warned_of_missing": findings.warned_of_missing,
            "state": state,
        }

    def _resume(self, document: Section, codec: Codec) -> None:
        """From what `_progress` gave."""
        if not document.has("state"):
            return self._require_intact(may_wait=self._fed is not None)
        findings = Findings(
            codec.unpack_list(document, "given_names"),
            document.get("has_pseudo_likelihood", bool),
            document.get("warned_of_missing", bool),
        )
        with reading(self._fed):
            self._engine, self._position = self._new_engine(), document.count("position")
            self._engine.ledger.learn(findings)
            self._restore(document["state"], codec)
        self._has_begun = True
