"""How distributions draw a whole observation, and score each of its points."""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms.vector_forms import log_density_of_variate
from ppl.distributions import Distribution, Elementwise, VectorFamily
from ppl.numerics import broadcast_shape, compiled_form_of, each, numbers


@compiled_form_of(Elementwise._draw_like)
def _draw_elements(self: Any, rng: Any, shape: tuple[int, ...]) -> Any:
    if not len(shape):
        return self.draw(rng)
    blank = np.zeros(shape)
    if broadcast_shape(blank, *self._parameters) != shape:
        raise ValueError
    return each(lambda _, *own: self._sample(rng, *map(float, own)), blank, *self._parameters)


@compiled_form_of(Distribution._draw_like)
def _draw_rows(self: Any, rng: Any, shape: tuple[int, ...]) -> Any:
    first = self.draw(rng)
    if len(shape) <= np.ndim(first):
        return first
    rows = shape[: len(shape) - np.ndim(first)]
    draws = np.empty((math.prod(rows), *np.shape(first)), np.result_type(first))
    for row in range(len(draws)):
        draws[row] = self.draw(rng) if row else first
    return draws if len(rows) == 1 else np.reshape(draws, rows + np.shape(first))


@compiled_form_of(Elementwise._log_prob_terms)
def _terms_of_elements(self: Any, x: Any) -> Any:
    def one(value: Any, *parameters: Any) -> float:
        if abs(float(value)) < math.inf:
            return float(self._log_density(float(value), *map(float, parameters)))
        return -math.inf

    return each(one, numbers(x), *self._parameters)


@compiled_form_of(VectorFamily._log_prob_terms)
def _terms_of_rows(self: Any, x: Any) -> Any:
    def one(row: Any, index: int) -> float:
        is_finite = np.all(abs(row) < math.inf)
        return log_density_of_variate(self, row, index) if is_finite else -math.inf

    x = numbers(x)
    if np.ndim(x) == len(self._event_shape):
        return self.log_prob(x)
    return each(lambda index: one(x[index], index), np.arange(len(x)))
