"""Particles with no history, in the terms of the model's source. Both engines read and write it."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import format_name, reduced_with_texts
from ppl.numerics import Ints
from ppl.storage._section import Section, narrow, read_indices, write_indices
from ppl.storage._values import Codec, Node, Unsavable, group, groups_in

# The figures that each particle has, and their kinds.
TALLIES = {
    "log_prior": "f",
    "log_likelihood": "f",
    "log_correction": "f",
    "missing": "i",
    "scored": "i",
    "items_read": "i",
}


class Misfit(Exception):
    """What was saved is not what this engine, on this model, can go on from."""


class Last(NamedTuple):
    """The latest values under one name, of the particles in `rows`."""

    # None for what the model returned.
    name: str | None
    rows: Ints
    indices: Ints
    value: Node

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced_with_texts(Last, self, self.indices)


class Present(NamedTuple):
    size: int
    # The observations so far.
    step: int
    # For each group of particles: a dict with their "calls", or None if they have ended.
    places: list[tuple[Ints, Node]]
    latest: list[Last]
    tallies: dict[str, NDArray[Any]]
    # For each group, a list with the attributes of each accumulator.
    accumulators: list[tuple[Ints, Node]]

    def document(self, codec: Codec) -> dict[str, Any]:
        return {
            "step": self.step,
            "places": [group(*pair) for pair in self.places],
            "latest": [
                last._asdict() | {"rows": narrow(last.rows)} | write_indices(last.indices)
                for last in self.latest
            ],
            "accumulators": [group(*pair) for pair in self.accumulators],
            **self.tallies,
        }

    @classmethod
    def read(cls, section: Section, size: int) -> Self:
        latest = []
        for part in section.sections("latest"):
            rows, name = part.ints("rows", None, below=size), part.optional("name", part.get, str)
            indices = read_indices(part, len(rows))
            latest.append(Last(name, rows, indices, part.entries["value"]))
        return cls(
            size,
            section.count("step", 2**62),
            groups_in(section, "places", size),
            latest,
            {name: section.array(name, kind, size) for name, kind in TALLIES.items()},
            groups_in(section, "accumulators", size),
        )


def rows_and_nodes(groups: Iterable[dict[str, Any]], rows: Any) -> list[tuple[Ints, Node]]:
    """From what `Codec.pack` made of a value for each of `rows`."""
    rows = np.asarray(rows, np.int64)
    return [(rows if g["rows"] is None else rows[g["rows"]], g["value"]) for g in groups]


def refusal(error: Unsavable) -> Exception:
    """For a value somewhere in a particle's calls."""
    match error.keys:
        case ["calls", "variables", name, *_]:
            return error.of(f"the variable `{name}`")
        case ["calls", "loops", *_]:
            return error.of("a `for` loop")
        case ["calls", "function"]:
            return error.of("a call of a function that is not defined outside the model")
        case ["calls", *_]:
            return error.of("a submodel that is conditioned or fixed inside the model")
    return error.of("the value of the last observation")


def subject_of(name: str | None) -> str:
    return "what the model returned" if name is None else f"the site {format_name(name)}"
