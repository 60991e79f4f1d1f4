"""The choice between the two kinds of mixture, for which a task changes the instance's class."""

from typing import Any

from ppl.distributions import Mixture, mixture, vector_mixture
from ppl.numerics import compiled_form_of


@compiled_form_of(Mixture)
def _mixture(weights: Any, components: Any) -> Any:
    parts = mixture.parts_of(components)
    if mixture.are_elementwise(parts):
        return mixture.OfNumbers(weights, parts)
    return vector_mixture.Mixture(weights, parts)


@compiled_form_of(Mixture.__init__)
def _init(self: Any, weights: Any, components: Any) -> None:
    self._combine(weights, mixture.parts_of(components))
