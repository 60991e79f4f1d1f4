"""What a model yields. A request only describes a site; the run decides what to do with it."""

import gc
import sys
from collections import OrderedDict
from collections.abc import Generator
from typing import Any, Generic, NoReturn, TypeVar, overload

from ppl._checks import check_flag
from ppl.accumulators import Name, format_name
from ppl.distributions import Distribution, as_distribution
from ppl.errors import ModelError
from ppl.tasks import current_task

T = TypeVar("T")

# The garbage collector's latest phase is the last key. A callback in Python would swallow Ctrl-C.
_PHASES = OrderedDict.fromkeys(("start", "stop"))
gc.callbacks.append(_PHASES.move_to_end)  # type: ignore[arg-type]


class Request(Generic[T]):
    """`pending` is true until a run has seen it. As a value, it says that `yield` is missing."""

    __slots__ = ("dist", "name", "pending", "proposal", "step", "value")
    dist: Any
    name: Any
    pending: bool
    proposal: Any
    step: bool
    value: Any

    def __iter__(self) -> Generator["Request[T]", T, T]:
        return (yield self)

    def __repr__(self) -> str:
        is_left_out = self.name is None and type(self) is not Sample
        name = "" if is_left_out else f"{format_name(self.name)}, "
        return f"{type(self).__name__.lower()}({name}...)"

    def forgotten(self) -> str:
        return f"{self!r} does nothing unless it is yielded; write `yield {self!r}`"

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        self.pending = False
        raise ModelError(self.forgotten())

    def _copy_with(self, copier: object) -> "Request[T]":
        return self

    def __del__(self) -> None:
        if (
            self.pending
            and not sys.is_finalizing()
            and (run := getattr(current_task(), "_attachment", None))
        ):
            if next(reversed(_PHASES)) == "start":  # It may be left from any earlier run.
                return
            # A finalizer cannot raise, so the run does, at the end of its step.
            dropper = sys._getframe(1)
            run.forgotten = self.forgotten(), dropper.f_code.co_filename, dropper.f_lineno


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_BINARY = (*_ARITHMETIC, "and", "or", "xor")
_OTHER_USES = ("neg", "pos", "abs", "bool", "float", "int", "index", "array", "len", "getitem")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
for _use in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHER_USES, *_COMPARISONS):
    setattr(Request, f"__{_use}__", Request._refuse)


class Sample(Request[T]):
    __slots__ = ()


class Observe(Request[T]):
    __slots__ = ()


class Factor(Request[None]):
    __slots__ = ()


class Record(Request[T]):
    __slots__ = ()


@overload
def sample(name: Name | None, dist: Distribution[T], *, proposal: Any = None) -> Sample[T]: ...
@overload
def sample(name: Name | None, dist: Any, *, proposal: Any = None) -> Sample[Any]: ...
def sample(name: Name | None, dist: Any, *, proposal: Any = None) -> Sample[Any]:
    """A latent draw from `dist`: `x = yield sample("x", Normal(0, 1))`.

    `name` is a string or `(string, *indices)`, unique in a run; or None for a draw that is in no
    result. With `proposal`, particles draw from that distribution and are reweighted; it must
    cover the support of `dist`.
    """
    if not isinstance(dist, Distribution):
        if isinstance(name, Distribution):
            raise ModelError('sample takes the name first, as in sample("x", Normal(0, 1))')
        dist = as_distribution(dist)
    if proposal is not None:
        proposal = as_distribution(proposal)
    # The fields are set here, since an `__init__` would cost one more call at every site.
    request: Sample[Any] = Sample()
    request.pending, request.name, request.dist = True, name, dist
    request.proposal = proposal
    return request


def observe(dist: Any, value: T, name: Name | None = None, *, step: bool = True) -> Observe[T]:
    """Score `value` under `dist`, as one step: `yield observe(Normal(x, 1), y[t])`.

    The `yield` gives `value` back, or the simulated value under `simulate` and `predict`. With
    `step=False` the step goes on, so no resampling happens here.
    """
    if not isinstance(dist, Distribution):
        if isinstance(value, Distribution):
            raise ModelError("observe takes the distribution first, as in observe(Normal(x, 1), y)")
        dist = as_distribution(dist)
    request: Observe[T] = Observe()
    request.pending, request.name, request.dist = True, name, dist
    request.value, request.step = value, step is True or check_flag("step", step)
    return request


def factor(log_weight: float, name: Name | None = None, *, step: bool = True) -> Factor:
    """Add `log_weight` to the log likelihood, as one step unless `step` is False."""
    request = Factor()
    request.pending, request.name, request.dist, request.value = True, name, None, log_weight
    request.step = step is True or check_flag("step", step)
    return request


def record(name: Name, value: T) -> Record[T]:
    """Keep a derived value in the result, under a name that is unique in the run."""
    request: Record[T] = Record()
    request.pending, request.name, request.value = True, name, value
    return request
