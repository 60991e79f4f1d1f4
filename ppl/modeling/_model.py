"""`@model`, and a model bound to its data."""

import copy
import dis
import functools
import inspect
import linecache
import sys
from collections.abc import Callable, Generator, Iterable, Mapping
from types import FrameType
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

from ppl.accumulators import Name, Plugins, VarInfo, resolve_plugins
from ppl.errors import CompileError, ModelError
from ppl.modeling._common import CommonState, Purpose
from ppl.modeling._data import Data, as_submodel_argument
from ppl.modeling._given import Given
from ppl.modeling._handlers import Handler, Pin, Prefix, handled
from ppl.modeling._mistakes import refuse_unused
from ppl.modeling._randomness import (
    closure_objects,
    mentions_generator,
    warn_of_own_draws,
    watching_global_generators,
)
from ppl.modeling._row_counts import ignores_row_counts
from ppl.modeling._run import Run
from ppl.modeling._task import ModelTask
from ppl.numerics import key_from_seed
from ppl.syntax import relabelled, signature_of
from ppl.tasks import Copier, Shared, current_task

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
R = TypeVar("R")
MARGINAL_SUBMODEL = (
    "only the outermost model can integrate draws out; call `marginalize` on that, with their full "
    "names"
)


class Model(Generic[R_co]):
    """A `@model` function bound to its data. It never changes, and nothing runs yet."""

    _is_ppl_model = True
    # The names, without indices, of the draws that are integrated out.
    _integrated: tuple[str, ...] = ()

    def __init__(
        self, decorated: Any, args: tuple[Any, ...], kwargs: dict[str, Any], data: Data | None
    ) -> None:
        """`data` is None for a submodel, which belongs to the run that makes it."""
        self._decorated, self._data = decorated, data
        self._function: Callable[..., Generator[Any, Any, R_co]] = decorated.__wrapped__
        self.__name__: str = decorated.__name__
        take = data.freeze if data else as_submodel_argument
        self._args = tuple(map(take, args))
        self._kwargs = {name: take(value) for name, value in kwargs.items()}
        if data:
            data.seal()
        self._handlers: tuple[Handler, ...] = ()
        self._warned_of_draws = False
        if data and data.has_tables:
            data.differences.ignores_row_counts = ignores_row_counts(self)

    def prefixed(self, prefix: str) -> "Model[R_co]":
        """This model with `"x"` named `"prefix.x"`, so that a run can use it more than once."""
        if not isinstance(prefix, str) or not prefix:
            raise TypeError(f'a prefix is a string such as "left" or f"group{{k}}", got {prefix!r}')
        twin = self._with(Prefix(prefix))
        return twin._integrating(f"{prefix}.{name}" for name in self._integrated)

    def condition(self, values: Mapping[Any, Any]) -> "Model[R_co]":
        """This model with the named draws turned into observations of the given values."""
        return self._with(Pin(Given(values, "condition", self.__name__), observed=True))

    def fix(self, values: Mapping[Any, Any]) -> "Model[R_co]":
        """This model with the named draws turned into constants, which have no density."""
        return self._with(Pin(Given(values, "fix", self.__name__), observed=False))

    def marginalize(self, names: str | Iterable[str]) -> "Model[R_co]":
        """This model with the named draws integrated out exactly. Results still have them.

        They must be linear and Gaussian, or have few values. If they are not, a sampler raises a
        `CompileError` with the line and the reason.
        """
        listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else [*names]
        if not all(isinstance(name, str) for name in listed):
            raise TypeError(
                f'marginalize takes names without their indices, as in ["level"]; got {names!r}'
            )
        return self._integrating([*self._integrated, *listed])

    def evaluate(
        self,
        values: Mapping[Any, Any] | None = None,
        *,
        seed: int | None = None,
        accumulators: Plugins = (),
    ) -> VarInfo:
        """One run. The draws that `values` does not give come from the prior."""
        self._require_whole("evaluate")
        return self._run_once(Purpose.EVALUATE, values, seed, accumulators)

    def simulate(
        self, values: Mapping[Any, Any] | None = None, *, seed: int | None = None
    ) -> VarInfo:
        """One run that draws the observations too; the result's `observed` lists them in order."""
        return self._run_once(Purpose.SIMULATE, values, seed, ())

    def task(self, *, seed: int | None = None, accumulators: Plugins = ()) -> ModelTask:
        """A run to step by hand and to copy. It draws from the prior, and ignores proposals."""
        self._require_whole("task")
        return self._start(Purpose.EVALUATE, key_from_seed(seed), accumulators)

    def __iter__(self) -> Generator[Any, Any, R_co]:
        if self._integrated:
            raise ModelError(f"a model cannot run {self.__name__}, since {MARGINAL_SUBMODEL}")
        if inspect.isgeneratorfunction(self._function) and not self._handlers:
            return self._function(*self._args, **self._kwargs)
        if not self._handlers:
            return _called(self._function, self._args, self._kwargs)
        inner = copy.copy(self)
        inner._handlers = self._handlers[:-1]
        return handled(inner, self._handlers[-1])

    def __repr__(self) -> str:
        return f"<Model {self.__name__}>"

    def __deepcopy__(self, memo: object) -> "Model[R_co]":
        return self

    def __copy__(self) -> "Model[R_co]":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        # Bound anew, since pickle drops the read-only flag of an array.
        data = self._data and Data(trust_frozen=False)
        state = {"_handlers": self._handlers, "_integrated": self._integrated}
        shared = self._shared_ids()
        args = tuple(Shared(value) if id(value) in shared else value for value in self._args)
        kwargs = {k: Shared(v) if id(v) in shared else v for k, v in self._kwargs.items()}
        return Model, (self._decorated, args, kwargs, data), state

    def _copy_with(self, copier: Copier) -> "Model[R_co]":
        if self._data:
            return self
        twin = copier.memo[id(self)] = copy.copy(self)
        twin._function, twin._args = copier.copy(self._function), copier.copy(self._args)
        twin._kwargs = copier.copy(self._kwargs)
        return twin

    def _arguments(self) -> dict[str, Any]:
        signature = signature_of(self._function, follow_wrapped=False)
        return dict(signature.bind(*self._args, **self._kwargs).arguments)

    def _shared_ids(self) -> set[int]:
        """Of what the caller marked as `Shared`, which may change as the model runs."""
        return {id(value) for value in self._data.shared} if self._data else set()

    def _with(self, handler: Handler) -> "Model[R_co]":
        twin = copy.copy(self)
        twin._handlers = (*self._handlers, handler)
        return twin

    def _integrating(self, names: Iterable[str]) -> "Model[R_co]":
        if (wanted := tuple(sorted(set(names)))) == self._integrated:
            return self
        twin = copy.copy(self)
        twin._integrated = wanted
        return twin

    def _whole(self) -> "Model[R_co]":
        """With nothing integrated out."""
        return self._integrating(())

    def _require_whole(self, method: str) -> None:
        if self._integrated:
            raise CompileError(
                f"`{method}` runs the model in Python, and only compiled code can integrate draws "
                "out. Use `log_likelihood(m.fix(values))` or `LogDensity(m)`, or the model before "
                "`marginalize`"
            )

    def _on_its_own(self) -> "Model[R_co]":
        """With data of its own, which a submodel needs for inference inside a model."""
        if self._data is not None:
            return self
        bound: Model[R_co] = Model(self._decorated, self._args, self._kwargs, Data())
        bound._function, bound._handlers = self._function, self._handlers
        return bound._integrating(self._integrated)

    def _start(self, purpose: Purpose, key: int, accumulators: Plugins) -> ModelTask:
        if self._data is None:
            return self._on_its_own()._start(purpose, key, accumulators)
        self._data.check_unchanged()
        if self._data.has_random_generator or mentions_generator(self._function):
            self._warn_of_draws()
        common = CommonState(self._data, purpose)
        run = Run(self._whole(), common, purpose.key(key), resolve_plugins(accumulators))
        # A closure is to a model what module globals are: every run uses the same one.
        shared = [
            *self._args,
            *self._kwargs.values(),
            *self._data.shared,
            *self._data.unfrozen,
            *closure_objects(self._function),
        ]
        return ModelTask(run, shared)

    def _warn_of_draws(self) -> None:
        if not self._warned_of_draws:
            self._warned_of_draws = True
            warn_of_own_draws(self.__name__)

    def _run_once(
        self,
        purpose: Purpose,
        values: Mapping[Name, Any] | None,
        seed: int | None,
        accumulators: Plugins,
    ) -> VarInfo:
        with self._start(purpose, key_from_seed(seed), accumulators) as task:
            if values is not None:
                task._require(Given(values, purpose.name.lower(), self.__name__))
            with watching_global_generators(self._warn_of_draws):
                for _ in task:
                    pass
            return task.varinfo


def model(function: Callable[P, Generator[Any, Any, R]]) -> Callable[P, Model[R]]:
    """Turn a generator function into one that binds its data and returns a `Model`.

    >>> from ppl import observe, sample
    >>> from ppl.distributions import Normal
    >>> @model
    ... def location(y):
    ...     x = yield sample("x", Normal(0, 1))
    ...     yield observe(Normal(x, 1), y)
    >>> round(location(1.0).evaluate({"x": 1.0}).log_likelihood, 6)
    -0.918939
    """
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise TypeError(f"@model goes on a generator function, got {function!r}")
    signature = signature_of(function, follow_wrapped=False)
    if inspect.isfunction(function):
        home = function.__globals__.get("__file__", __file__)
        if function.__code__.co_filename == __file__ != home:
            # `%autoreload` has taken the file of `bind` below for the model's own.
            function.__code__ = relabelled(function.__code__, co_filename=home)
        # Read now, before the file can be edited.
        linecache.getlines(function.__code__.co_filename, function.__globals__)

    # A submodel takes its arguments as they are, but its defaults belong to no one particle.
    parameters = signature.parameters.values()
    as_submodel = signature.replace(
        parameters=[p.replace(default=Data().freeze(p.default)) for p in parameters]
    )

    @functools.wraps(function)
    def bind(*args: P.args, **kwargs: P.kwargs) -> Model[R]:
        is_submodel = getattr(current_task(), "_attachment", None) is not None
        try:
            bound = (as_submodel if is_submodel else signature).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{bind.__name__}(): {error}") from None
        bound.apply_defaults()
        made: Model[R] = Model(bind, bound.args, bound.kwargs, None if is_submodel else Data())
        if is_submodel and _drops_result(sys._getframe(1)):
            refuse_unused(made)
        return made

    def uncalled(*_: object, **__: object) -> NoReturn:
        raise TypeError(_not_a_model(bind))

    for method in ("condition", "evaluate", "fix", "marginalize", "prefixed", "simulate", "task"):
        setattr(bind, method, uncalled)
    return bind


def require_model(candidate: Any) -> Model[Any]:
    if not isinstance(candidate, Model):
        raise TypeError(_not_a_model(candidate))
    return candidate


def _not_a_model(candidate: Any) -> str:
    name = getattr(candidate, "__name__", None)
    if inspect.isfunction(candidate) and hasattr(candidate, "evaluate"):
        return f"the @model {name} has not been called; bind its data first, as in {name}(...)"
    if inspect.isgenerator(candidate) or inspect.isgeneratorfunction(candidate):
        return f"{name} is no model; put @model above its definition, and call it with its data"
    return f"expected a model, which is a @model function called with its data; got {candidate!r}"


def _drops_result(caller: FrameType) -> bool:
    """Whether the call that `caller` is making is a statement by itself."""
    following = caller.f_code.co_code[caller.f_lasti + 2 : caller.f_lasti + 32 : 2]
    return following.lstrip(bytes([dis.opmap["CACHE"]])).startswith(bytes([dis.opmap["POP_TOP"]]))


def _called(function: Callable[..., Any], args: Any, kwargs: Any) -> Generator[Any, Any, Any]:
    """The body of a decorated model, or of one that has no `yield`."""
    result = function(*args, **kwargs)
    if inspect.isgenerator(result) or isinstance(result, Model):
        result = yield from result
    return result
