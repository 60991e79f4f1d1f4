"""Finds where draws go straight into distributions, and so which hand-coded gradients apply.

One run is watched. No two continuous draws are equal, so a parameter that equals a draw is that
draw. Any other parameter is taken to be a constant, which the caller must check.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from ppl.accumulators import Accumulator, Chain, Site
from ppl.compiler import CompilePlan
from ppl.distributions import Elementwise, has_grad_params
from ppl.engines import NUMERICAL_ERRORS, Setup, choose_engine, follow
from ppl.modeling import Choices, Model, site_type_of
from ppl.moves._space import Layout
from ppl.numerics import Array, Ints


class Term(NamedTuple):
    """A part of the gradient of the log prior, or of the log likelihood."""

    is_likelihood: bool
    columns: Ints
    # From the matrix of values to the derivatives in those columns.
    slopes: Callable[[Array], Any]


class _SiteRecorder(Accumulator):
    name = "the sites and their distributions"

    def __init__(self) -> None:
        self.chain = Chain()

    def on_sample(self, site: Site) -> Self:
        self.chain = self.chain.extended([(site, False)])
        return self

    def on_observe(self, site: Site) -> Self:
        if has_grad_params(type(site.dist)):
            self.chain = self.chain.extended([(site, True)])
        return self

    def result(self) -> Chain:
        return self.chain


class _Argument:
    """A parameter, some of whose elements may be draws."""

    def __init__(self, value: Any, column_of: dict[float, int]) -> None:
        self.value, self.elements = value, np.empty(0)
        with contextlib.suppress(TypeError, ValueError):
            self.elements = np.asarray(value, float)
        columns = np.array([column_of.get(x, -1) for x in self.elements.ravel().tolist()], np.int64)
        self.places, self.columns = np.flatnonzero(columns >= 0), columns[columns >= 0]

    def rows(self, x: Array) -> Any:
        """Its value for each row of `x`."""
        if not len(self.columns):
            return [self.value] * len(x)
        rows = np.tile(self.elements.ravel(), (len(x), 1))
        rows[:, self.places] = x[:, self.columns]
        return rows.reshape(len(x), *self.elements.shape)


def terms_of(model: Model[Any], run: Choices, layout: Layout, most_steps: int) -> list[Term]:
    setup = Setup(model, [_SiteRecorder()], None, CompilePlan())
    setup.common.is_quiet = True
    with contextlib.closing(
        follow(choose_engine("tasks", setup, 1), run, 0, most_steps)
    ) as watched:
        (sites,) = watched.paths().accumulated(_SiteRecorder.name)
    column_of = {value: column for column, value in enumerate(layout.read(run)[0].tolist())}
    for constant in (0.0, 1.0):  # As in the factor of a correlation matrix.
        column_of.pop(constant, None)
    terms = []
    for site, is_observed in sites.rows():
        arguments: list[_Argument] = []
        with contextlib.suppress(AttributeError, TypeError, ValueError):
            arguments = [_Argument(value, column_of) for value in site.dist._arguments()]
        is_wired = any(len(argument.columns) for argument in arguments)
        if is_observed and is_wired:
            terms.append(_likelihood_term(site, arguments))
        if not is_observed and len(own := _columns_of(site, layout, column_of)):
            terms.append(_prior_term(site, own, arguments if is_wired else []))
    return terms


def _columns_of(draw: Site, layout: Layout, column_of: dict[float, int]) -> Ints:
    """Empty if it is not continuous. One with no name is known by its value."""
    if draw.name is None:
        value = _Argument(draw.value, column_of)
        return value.columns if len(value.columns) == value.elements.size else value.columns[:0]
    site_type = site_type_of(draw.name, draw.value, draw.dist)
    return np.array(layout.sites.get((draw.name, site_type), ()), np.int64)


def _likelihood_term(site: Site, arguments: list[_Argument]) -> Term:
    gradients = site.dist._grad_params_by_row(site.value)  # type: ignore[union-attr]

    def slopes(x: Array) -> Array:
        parts = zip(arguments, gradients(*(a.rows(x) for a in arguments)), strict=True)
        return np.hstack(
            [np.reshape(g, (len(x), -1))[:, a.places] for a, g in parts if len(a.places)]
        )

    return Term(True, np.concatenate([argument.columns for argument in arguments]), slopes)


def _prior_term(site: Site, columns: Ints, arguments: list[_Argument]) -> Term:
    dist: Any = site.dist
    shape, family = np.shape(site.value), type(dist)

    def slopes(x: Array) -> Any:
        values = x[:, columns].reshape(len(x), *shape)
        if getattr(dist, "_is_built_in", False) and not arguments:
            return dist.grad_log_prob(values)
        if isinstance(dist, Elementwise) and dist._is_built_in:
            return family(*(_against(a, x, shape) for a in arguments)).grad_log_prob(values)
        own = map(family, *(a.rows(x) for a in arguments)) if arguments else [dist] * len(x)
        return [d.grad_log_prob(value) for d, value in zip(own, values, strict=True)]

    return Term(False, columns, slopes)


def _against(argument: _Argument, x: Array, shape: tuple[int, ...]) -> Any:
    """Broadcast against rows of values of this shape."""
    if not len(argument.columns):
        return argument.value
    own = argument.elements.shape
    rows = argument.rows(x).reshape(len(x), *[1] * (len(shape) - len(own)), *own)
    return np.broadcast_to(rows, (len(x), *shape))


def slopes_of(term: Term, x: Array) -> Array:
    """0 for a row that a distribution refuses, whatever the other rows are."""
    try:
        with np.errstate(all="ignore"):
            return np.reshape(np.asarray(term.slopes(x), float), (len(x), len(term.columns)))
    except (NotImplementedError, TypeError):  # It has none, or cannot be made anew.
        return np.zeros((len(x), len(term.columns)))
    except NUMERICAL_ERRORS:
        if len(x) == 1:
            return np.zeros((1, len(term.columns)))
        return np.vstack([slopes_of(term, half) for half in np.array_split(x, 2)])
