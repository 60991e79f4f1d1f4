"""Goes on with a new program when a call into Python gives a kind of result that is new."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ppl.compiler import CompiledModel, Refusal, Unforeseen, describe
from ppl.engines._engine import BeyondCompiledCode

_F = TypeVar("_F", bound=Callable[..., Any])


def renewing(method: _F) -> _F:
    """For a method that changes nothing unless it succeeds. Its object can `_catch_up`."""

    @functools.wraps(method)
    def with_renewal(self: Any, *args: Any, **options: Any) -> Any:
        is_behind = False
        while True:
            try:
                if is_behind:
                    self._catch_up()
                return method(self, *args, **options)
            except Unforeseen:
                _renew(self._compiled.latest() if is_behind else self._compiled)
                is_behind = True

    return cast(_F, with_renewal)


def _renew(compiled: CompiledModel) -> None:
    try:
        compiled.renewed()
    except Refusal as refusal:
        raise BeyondCompiledCode(describe(refusal.reason, refusal.location)) from refusal.__cause__
