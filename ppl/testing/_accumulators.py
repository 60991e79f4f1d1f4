"""The laws that samplers rely on an accumulator to keep."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.accumulators import Accumulator, Site, resolve_plugins
from ppl.distributions import Normal, Poisson
from ppl.modeling import Model, factor, model, observe, require_model, sample
from ppl.tasks import TapedTask, deep_copy, same_state

# Each site, and whether it was observed.
_Sites = Sequence[tuple[Site, bool]]
_MOST_SPLITS = 20


def check_accumulator(accumulator: Accumulator | str, on: Model[Any] | None = None) -> None:
    """Raise `AssertionError` unless an accumulator that has seen no sites keeps these laws.

    - Each hook returns an accumulator with the same name.
    - The result depends on the sites alone, and a copy goes on independently of its original.
    - If it defines `combine`: `a.combine(b)` is as if one had seen the sites of `a`, then of `b`.

    The sites come from one run of the model `on`, or else from a small mixed model.
    """
    (fresh,) = resolve_plugins([accumulator])
    run = require_model(on or _mixed()).evaluate(seed=0, accumulators=[_Recorder()])
    sites = run.accumulated(_Recorder.name)
    expected = deep_copy(_fed(deep_copy(fresh), sites).result())
    outside = "it keeps state outside itself, such as on its class or in a global"
    _expect(
        _fed(deep_copy(fresh), sites), expected, f"a second run gives another result: {outside}"
    )

    for split in np.unique(np.linspace(0, len(sites), _MOST_SPLITS).astype(int)):
        head, tail = sites[:split], sites[split:]
        original = _fed(deep_copy(fresh), head)
        before, twin = deep_copy(original.result()), deep_copy(original)
        _expect(_fed(twin, tail), expected, f"a copy made after {split} sites ends differently")
        _expect(
            original,
            before,
            f"feeding a copy changed the original: {outside}, or its __deepcopy__ shares it",
        )
        if type(fresh).combine is not Accumulator.combine:
            combined = deep_copy(original).combine(_fed(deep_copy(fresh), tail))
            _expect(
                combined,
                expected,
                f"combine, after {split} of {len(sites)} sites, differs from seeing them all",
            )
        _expect(
            _fed(original, tail),
            expected,
            f"the original ends differently once it is copied: {outside}",
        )


def _fed(accumulator: Accumulator, sites: _Sites) -> Accumulator:
    held = [accumulator]

    def feed() -> None:
        for site, observed in sites:
            kept = held[0].on_observe(site) if observed else held[0].on_sample(site)
            if not isinstance(kept, Accumulator) or kept.name != accumulator.name:
                raise AssertionError(
                    f"a hook must return the accumulator to keep, but returned {kept!r}"
                )
            held[0] = kept

    list(TapedTask(feed))  # In a task, since a hook may produce.
    return held[0]


def _expect(accumulator: Accumulator, expected: Any, complaint: str) -> None:
    actual = accumulator.result()
    if not _close(actual, expected):
        raise AssertionError(
            f"{type(accumulator).__name__}: {complaint} (got {actual!r}, expected {expected!r})"
        )


def _close(a: Any, b: Any) -> bool:
    """Sums that are taken in another order may round differently."""
    if isinstance(a, Accumulator) and type(a) is type(b) and hasattr(a, "__dict__"):
        return _close(vars(a), vars(b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_close(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_close, a, b))
    if all(
        isinstance(x, int | float | np.number | np.ndarray) and np.asarray(x).dtype.kind in "biuf"
        for x in (a, b)
    ):
        return np.shape(a) == np.shape(b) and np.allclose(
            a, b, rtol=1e-9, atol=1e-12, equal_nan=True
        )
    return same_state(a, b, when_unsure=True)


class _Recorder(Accumulator):
    name = "sites"

    def __init__(self) -> None:
        self.sites: list[tuple[Site, bool]] = []

    def on_sample(self, site: Site) -> Accumulator:
        self.sites.append((site, False))
        return self

    def on_observe(self, site: Site) -> Accumulator:
        self.sites.append((site, True))
        return self

    def result(self) -> _Sites:
        return self.sites


@model
def _mixed() -> Generator[Any, Any, None]:
    level = yield sample("level", Normal(0.0, 1.0))
    for t, y in enumerate((0.3, -1.2, 4.0)):
        count = yield sample(("count", t), Poisson(2.0))
        yield observe(Normal(level, 1.0 + count), y, name=("y", t))
    yield observe(Poisson(3.0), 2)
    yield factor(-0.7)
