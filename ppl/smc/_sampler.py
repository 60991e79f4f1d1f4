"""What all samplers have in common."""

import abc
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Self

from ppl._checks import MOST_PARTICLES, check_count, check_threads
from ppl._progress import progress_bar
from ppl.accumulators._plugins import Plugins
from ppl.errors import PPLError
from ppl.modeling import Model
from ppl.modeling._model import require_model
from ppl.numerics import key_from_seed
from ppl.results import Result
from ppl.smc._collector import collecting_sparingly
from ppl.smc._engines import ENGINES, Engine


class Sampler(abc.ABC):
    """A subclass supplies `_step`, `_result`, `_copy` and `done`."""

    def __init__(
        self, model: Model[Any], particles: int, seed: int | None, engine: str, threads: int | None
    ) -> None:
        self._model = require_model(model)
        self._particles = check_count("particles", particles, MOST_PARTICLES)
        self._key = key_from_seed(seed)
        if not isinstance(engine, str) or engine not in ENGINES:
            raise ValueError(f'engine must be "auto", "tasks" or "compiled"; got {engine!r}')
        self._choice = engine
        self._threads = check_threads(threads)
        self._failure: str | None = None

    @property
    @abc.abstractmethod
    def done(self) -> bool:
        """Whether the sampler has reached its end."""

    @property
    def _length(self) -> int | None:
        """The steps that are left, if that is known."""
        return None

    def run(self, *, progress: bool | None = None) -> Result:
        """Go on to the end. By default a long run shows progress, in a terminal or a notebook."""
        title = type(self).__name__
        collecting_sparingly(_with_progress(self._steps(), progress, title, self._length))
        return self.result()

    def step(self) -> None:
        """Advance by one step, unless the sampler is done."""
        self._require_intact()
        if not self.done:
            self._go(most_steps=1)

    def result(self) -> Result:
        """The result so far."""
        self._require_intact()
        return self._result()

    def copy(self) -> Self:
        """An independent twin, which goes on to the same result."""
        self._require_intact()
        return self._copy()

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def _start_engine(self, accumulators: Plugins, runs: int, takes_offers: bool = True) -> Engine:
        """`runs` is about how often the sampler will run the model, over all its particles."""
        return Engine(self._choice, self._model, accumulators, self._threads, runs, takes_offers)

    def _steps(self) -> Iterator[int]:
        self._require_intact()
        while not self.done:
            yield self._go(most_steps=sys.maxsize)

    def _go(self, most_steps: int) -> int:
        try:
            return self._step(most_steps)
        except BaseException as error:
            self._failure = f"{type(error).__name__}: {error}"
            self._close()
            raise

    def _require_intact(self) -> None:
        if self._failure is not None:
            raise PPLError(f"this sampler was stopped in the middle of a step, by {self._failure}")

    @abc.abstractmethod
    def _step(self, most_steps: int) -> int:
        """Take one step, or more if that is quicker; gives the number to show as progress."""

    @abc.abstractmethod
    def _result(self) -> Result: ...

    @abc.abstractmethod
    def _copy(self) -> Self: ...

    def _close(self) -> None:  # noqa: B027
        """Unwind the particles that are suspended between steps, if there are any."""

    def _shallow_copy(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def _with_progress(
    steps: Iterable[int], progress: bool | None, title: str, total: int | None
) -> Iterator[int]:
    with progress_bar(progress, title, total) as count_steps:
        for count in steps:
            count_steps(count)
            yield count
