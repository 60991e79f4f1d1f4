"""The record of one run of a model, up to some point."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ppl.accumulators._chain import Chain
from ppl.accumulators._contract import Accumulator
from ppl.accumulators._likelihood import LogLikelihood, LogPrior
from ppl.accumulators._names import Name, base_of, canonical_name, format_name, near_names
from ppl.accumulators._stacking import stack_sites
from ppl.accumulators._values import Values
from ppl.tasks import deep_copy


class VarInfo:
    """The values and accumulators of a run. It never changes; what it hands out are copies."""

    def __init__(
        self, accumulators: Iterable[Accumulator], returned: Any, observed: Chain | None
    ) -> None:
        self._accumulators = {accumulator.name: accumulator for accumulator in accumulators}
        for accumulator in list(self._accumulators.values()):
            if isinstance(accumulator, LogLikelihood):
                self._accumulators[LogLikelihood.name] = accumulator
        self._returned, self._observed = returned, observed

    def __getitem__(self, name: Name) -> Any:
        """The value of a site. A bare `"x"` stacks the sites `("x", t)`."""
        name = canonical_name(name)
        if name in self._values:
            return deep_copy(self._values[name])
        family = {key: np.asarray(v) for key, v in self._values.items() if base_of(key) == name}
        if not family:
            raise KeyError(f"there is no site {format_name(name)}{near_names(name, self._values)}")
        return stack_sites(family, leading_axes=0)

    def __contains__(self, name: Name) -> bool:
        return name in self._values or any(base_of(key) == name for key in self._values)

    def __iter__(self) -> Iterator[Name]:
        return iter(self._values)

    @property
    def values(self) -> dict[Name, Any]:
        """The sampled and recorded values, in the order of the run."""
        values: dict[Name, Any] = deep_copy(self._values)
        return values

    @property
    def log_prior(self) -> float:
        """The log density of the latent draws."""
        return float(self._accumulators[LogPrior.name].result())

    @property
    def log_likelihood(self) -> float:
        """The total of the observations and factors, or of the plug-in that replaces it."""
        return float(self._accumulators[LogLikelihood.name].result())

    @property
    def log_joint(self) -> float:
        """`log_prior + log_likelihood`."""
        return self.log_prior + self.log_likelihood

    @property
    def returned(self) -> Any:
        """What the model returned; None until it has."""
        return deep_copy(self._returned)

    @property
    def observed(self) -> list[Any]:
        """After `simulate`: the observations that were drawn, in order."""
        if self._observed is None:
            raise AttributeError("only the result of m.simulate() lists its observations")
        return [deep_copy(value) for _, value in self._observed.rows()]

    def accumulated(self, name: str) -> Any:
        """The `result()` of the accumulator with this name."""
        if not isinstance(name, str):
            raise TypeError(f"accumulated takes the `name` of an accumulator, got {name!r}")
        if name not in self._accumulators:
            raise KeyError(
                f"there is no accumulator {name!r}{near_names(name, self._accumulators)}"
            )
        return deep_copy(self._accumulators[name]).result()

    def __repr__(self) -> str:
        return (
            f"VarInfo({len(self._values)} values, log_prior={self.log_prior:.6g}, "
            f"log_likelihood={self.log_likelihood:.6g})"
        )

    def __deepcopy__(self, memo: object) -> "VarInfo":
        return self

    @functools.cached_property
    def _values(self) -> dict[Name, Any]:
        values: dict[Name, Any] = self._accumulators[Values.name].result()
        return values
