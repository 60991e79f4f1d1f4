"""`prefixed`, `condition` and `fix`: each rewrites the requests that pass out of a model."""

import copy
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from ppl.accumulators import canonical_name
from ppl.modeling._frozen import Frozen
from ppl.modeling._given import Claim, Given, as_drawn
from ppl.modeling._requests import Request, Sample
from ppl.modeling._shortcut import spelled_out


class Pinned(Request[Any]):
    """A draw whose value is known: an observation if it has a `dist`, and a constant if not."""

    __slots__ = ()


class Supplied(Pinned):
    """A constant that stays among the values of its run."""

    __slots__ = ()


@dataclass(frozen=True)
class Claims:
    """Tells the run of names that have been supplied, or that one of them has been used."""

    claims: list[Claim]
    used: bool


@dataclass(frozen=True)
class Prefix(Frozen):
    prefix: str

    def announce(self) -> list[Any]:
        return []

    def rewrite(self, request: Any) -> list[Any]:
        if not isinstance(request, Request) or request.name is None:
            return [request]
        renamed = copy.copy(request)
        request.pending, renamed.name = False, self.apply(request.name)
        return [renamed]

    def apply(self, name: Any) -> Any:
        name = canonical_name(name)
        return (
            f"{self.prefix}.{name}"
            if isinstance(name, str)
            else (f"{self.prefix}.{name[0]}", *name[1:])
        )


@dataclass(frozen=True)
class Pin(Frozen):
    given: Given
    observed: bool

    @staticmethod
    def is_shown_by(given: Given) -> bool:
        return given._method == "simulate"

    def announce(self) -> list[Any]:
        return [Claims(self.given.claims(), used=False)]

    def rewrite(self, request: Any) -> list[Any]:
        if type(request) is not Sample or request.name is None:
            return [request]
        claims, value = self.given.look_up(canonical_name(request.name))
        if not claims:
            return [request]
        if value is not None:
            drawn, request = request, Supplied() if self.is_shown_by(self.given) else Pinned()
            drawn.pending = request.pending = False
            request.name, request.value = drawn.name, as_drawn(value, drawn.dist)
            request.dist, request.step = drawn.dist if self.observed else None, True
        return [Claims(claims, used=True), request]


Handler = Prefix | Pin


def handled(model: Any, handler: Handler, is_under_way: bool = False) -> Generator[Any, Any, Any]:
    """The body of `model`, with its requests rewritten by `handler`.

    One that `is_under_way` is a generator that waits for a reply, which this stops once to get.
    """
    body, reply = iter(model), None
    for message in [None] if is_under_way else handler.announce():
        reply = yield message
    while True:
        try:
            request = spelled_out(body.send(reply), body)
        except StopIteration as stop:
            return stop.value
        for message in handler.rewrite(request):
            reply = yield message
