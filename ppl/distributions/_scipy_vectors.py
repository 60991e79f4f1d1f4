"""SciPy's multivariate and matrix distributions. Each has its own ways, so each is listed."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.distributions._base import Rng, Support
from ppl.distributions._parameters import SUM_TOLERANCE, as_floats
from ppl.distributions._supports import OTHER, POSITIVE_DEFINITE, REAL, SIMPLEX
from ppl.distributions._vector_family import VectorFamily
from ppl.distributions._vectors import Dirichlet, Multinomial
from ppl.errors import ModelError
from ppl.numerics import Array, Draws


class _Family:
    """What SciPy does not say of a frozen distribution. Values have their own axes last."""

    support, sort = Support(), OTHER
    # The shapes of one variate and of the independent ones that the parameters describe.
    event: tuple[int, ...]
    batch: tuple[int, ...] = ()
    # Whether SciPy itself stacks values along the last axis, as users of SciPy may.
    stacks_last = False

    def __init__(self, frozen: Any) -> None:
        self.frozen = frozen

    def holds(self, x: Array) -> Any:
        """Whether each variate is one that `log_probs` can be given."""
        return True

    def log_probs(self, x: Array) -> Any:
        return self.frozen.logpdf(x)

    def draw(self, rng: Rng) -> Any:
        return np.reshape(self.frozen.rvs(random_state=generator_from(rng)), self.event)[()]

    def edge_excess(self, x: Any) -> float:
        return 0.0


def generator_from(rng: Rng) -> np.random.Generator:
    """Where SciPy offers no quantile, its own sampler runs on a seed from `rng`."""
    return np.random.default_rng(int(rng.uniform() * 2**52))


def _is_near(a: Any, b: Any, axes: int, scale: Any = 1.0) -> Any:
    return (np.abs(a - b) <= SUM_TOLERANCE * scale).all(axis=tuple(range(-axes, 0)))


class _Normal(_Family):
    """Or Student's t. With one dimension its values are numbers."""

    def __init__(self, frozen: Any) -> None:
        super().__init__(frozen)
        self.event = (frozen.dim,) if frozen.dim > 1 else ()
        self.spread = getattr(frozen, "shape_info", None) or frozen.cov_object
        self.centre = frozen.loc if hasattr(frozen, "loc") else frozen.mean
        self.sort = REAL if self.spread.rank == frozen.dim else OTHER

    def holds(self, x: Array) -> Any:
        return self.sort == REAL or self.spread._support_mask(self._vectors(x) - self.centre)

    def log_probs(self, x: Array) -> Any:
        rows = self._vectors(x).reshape(-1, self.frozen.dim)
        if self.sort == REAL or not hasattr(self.frozen, "loc"):
            return self.frozen.logpdf(rows)
        # SciPy's singular t has the power of a full one, which is not the law of its draws.
        from scipy import stats

        white = (rows - self.centre) @ self.spread.U[:, self.spread.U.any(axis=0)]
        standard = stats.multivariate_t(np.zeros(white.shape[1]), df=self.frozen.df)
        return standard.logpdf(white) - 0.5 * self.spread.log_pdet

    def draw(self, rng: Rng) -> Any:
        value = super().draw(rng)
        if self.sort == REAL:
            return value
        # SciPy's sampler strays from the subspace by more than its own density allows.
        matrix = self.frozen.shape if hasattr(self.frozen, "loc") else self.frozen.cov
        basis = np.linalg.eigh(matrix)[1][:, self.frozen.dim - self.spread.rank :]
        return np.reshape(self.centre + basis @ (basis.T @ (value - self.centre)), self.event)[()]

    def _vectors(self, x: Array) -> Array:
        return x if self.event else x[..., None]


class _Matrix(_Family):
    sort = REAL

    def __init__(self, frozen: Any) -> None:
        super().__init__(frozen)
        self.event = tuple(frozen.dims)

    def log_probs(self, x: Array) -> Any:
        # One at a time: SciPy mixes up the axes of some stacks.
        return [self.frozen.logpdf(one) for one in x.reshape(-1, *self.event)]


class _Wishart(_Family):
    """Or its inverse. With one dimension its values are numbers."""

    def __init__(self, frozen: Any) -> None:
        super().__init__(frozen)
        self.event, self.sort, self.stacks_last = (frozen.dim,) * 2, POSITIVE_DEFINITE, True
        if frozen.dim == 1:
            self.event, self.sort, self.support = (), REAL, Support(0.0)

    def holds(self, x: Array) -> Any:
        if not self.event:
            return x > 0
        spread = np.sqrt(x.diagonal(0, -2, -1))
        return _is_near(x, x.swapaxes(-1, -2), 2, spread[..., None] * spread[..., None, :])

    def log_probs(self, x: Array) -> Any:
        return [self._log_prob(one) for one in x.reshape(-1, self.frozen.dim, self.frozen.dim)]

    def _log_prob(self, matrix: Array) -> float:
        try:
            return float(self.frozen.logpdf(matrix))
        except np.linalg.LinAlgError:  # It is not positive definite.
            return -math.inf


class _NormalInverseGamma(_Family):
    """A value is the pair of the mean and the variance."""

    support, sort, event = Support(np.array([-math.inf, 0.0])), REAL, (2,)

    def __init__(self, frozen: Any) -> None:
        super().__init__(frozen)
        if any(map(np.ndim, frozen._shapes)):
            raise ModelError("scipy.stats.normal_inverse_gamma needs single numbers as parameters")

    def holds(self, x: Array) -> Any:
        return x[..., 1] > 0

    def log_probs(self, x: Array) -> Any:
        return self.frozen.logpdf(x[..., 0], x[..., 1])


class _BuiltIn(_Family):
    """One whose twin among ours does the work."""

    twin: VectorFamily

    def __init__(self, twin: VectorFamily) -> None:
        self.twin, self.support = twin, twin.support
        self.event, self.batch = twin._event_shape, twin._shape

    def log_probs(self, x: Array) -> Any:
        return self.twin._log_probs(x)

    def draw(self, rng: Rng) -> Any:
        return self.twin.draw(rng)

    def edge_excess(self, x: Any) -> float:
        return self.twin._edge_excess(x)


class _Dirichlet(_BuiltIn):
    sort, stacks_last = SIMPLEX, True

    def __init__(self, frozen: Any) -> None:
        super().__init__(Dirichlet(frozen.alpha))


class _Multinomial(_BuiltIn):
    def __init__(self, frozen: Any) -> None:
        super().__init__(Multinomial(frozen.n, frozen.p))
        self.support = Support(0, discrete=True)


class _Counts(_Family):
    support = Support(0, discrete=True)

    def holds(self, x: Array) -> Any:
        return ((x >= 0) & (x % 1 == 0)).all(axis=tuple(range(-len(self.event), 0)))

    def log_probs(self, x: Array) -> Any:
        return self.frozen.logpmf(x.astype(np.int64))


class _DirichletMultinomial(_Counts):
    def __init__(self, frozen: Any) -> None:
        super().__init__(frozen)
        self.event = frozen.alpha.shape[-1:]
        self.batch = np.broadcast_shapes(frozen.alpha.shape[:-1], np.shape(frozen.n))

    def draw(self, rng: Rng) -> Any:
        shares = Dirichlet(np.broadcast_to(self.frozen.alpha, self.batch + self.event)).draw(rng)
        return Multinomial(self.frozen.n, shares).draw(rng)


class _Hypergeometric(_Counts):
    def __init__(self, frozen: Any) -> None:
        super().__init__(frozen)
        self.event, self.batch = frozen.m.shape[-1:], frozen.m.shape[:-1]
        if np.any(frozen.mncond):
            raise ModelError("scipy.stats.multivariate_hypergeom has invalid parameters")

    def draw(self, rng: Rng) -> Any:
        return self.frozen.rvs(size=None, random_state=generator_from(rng))


class _Table(_Counts):
    def __init__(self, frozen: Any) -> None:
        super().__init__(frozen)
        self.event = frozen.mean().shape


class _Direction(_Family):
    def __init__(self, frozen: Any) -> None:
        super().__init__(frozen)
        self.event = (frozen.dim,)

    def holds(self, x: Array) -> Any:
        return _is_near(np.linalg.norm(x, axis=-1), 1.0, 0)

    def log_probs(self, x: Array) -> Any:
        if hasattr(self.frozen, "logpdf"):
            return self.frozen.logpdf(x / np.linalg.norm(x, axis=-1, keepdims=True))
        half = self.frozen.dim / 2  # One over the area of the sphere.
        return np.full(x.shape[:-1], math.lgamma(half) - math.log(2) - half * math.log(math.pi))


class _Orthogonal(_Family):
    """SciPy gives it no density, so it has that of 1 with respect to its own law."""

    def __init__(self, frozen: Any) -> None:
        super().__init__(frozen)
        self.event = (frozen.dim,) * 2

    def holds(self, x: Array) -> Any:
        return _is_near(x @ x.swapaxes(-1, -2), np.eye(self.event[0]), 2)

    def log_probs(self, x: Array) -> Any:
        return np.zeros(x.shape[:-2])


class _Rotation(_Orthogonal):
    def holds(self, x: Array) -> Any:
        return super().holds(x) & (np.linalg.det(x) > 0)


class _Correlation(_Orthogonal):
    def __init__(self, frozen: Any) -> None:
        self.frozen, self.event = frozen, (len(frozen.eigs),) * 2

    def holds(self, x: Array) -> Any:
        is_correlation = _is_near(x, x.swapaxes(-1, -2), 2) & _is_near(x.diagonal(0, -2, -1), 1, 1)
        return is_correlation & _is_near(np.linalg.eigvalsh(x), np.sort(self.frozen.eigs), 1)


_FAMILIES: dict[str, type[_Family]] = {
    "dirichlet": _Dirichlet,
    "dirichlet_multinomial": _DirichletMultinomial,
    "invwishart": _Wishart,
    "matrix_normal": _Matrix,
    "matrix_t": _Matrix,
    "multinomial": _Multinomial,
    "multivariate_hypergeom": _Hypergeometric,
    "multivariate_normal": _Normal,
    "multivariate_t": _Normal,
    "normal_inverse_gamma": _NormalInverseGamma,
    "ortho_group": _Orthogonal,
    "random_correlation": _Correlation,
    "random_table": _Table,
    "special_ortho_group": _Rotation,
    "uniform_direction": _Direction,
    "vonmises_fisher": _Direction,
    "wishart": _Wishart,
}


class SciPyMultivariate(VectorFamily):
    # So that it has a law of its own, which save files know by the name of this class.
    _is_built_in = False

    def __init__(self, frozen: Any) -> None:
        kind = type(frozen)
        self._name = kind.__name__.removesuffix("_frozen")
        if self._name not in _FAMILIES or not kind.__module__.startswith("scipy."):
            raise ModelError(
                f"ppl does not know the support and the density of SciPy's {self._name}; write it "
                "as a subclass of ppl.distributions.Distribution, with real values"
            )
        self._family = family = _FAMILIES[self._name](frozen)
        self._parameters, self.support, self._sort_for_moves = (
            (frozen,),
            family.support,
            family.sort,
        )
        self._event_shape, self._shape = family.event, family.batch

    def __repr__(self) -> str:
        return f"scipy.stats.{self._name}(...)"

    def draw(self, rng: Rng) -> Any:
        return self._family.draw(rng)

    def _edge_excess(self, x: Any) -> float:
        return self._family.edge_excess(x)

    def _draw_like(self, rng: Rng, shape: tuple[int, ...]) -> Any:
        event = self._event_shape
        if self._is_stacked_last(shape):
            return np.moveaxis(self._draw_like(rng, (shape[-1], *event)), 0, -1)
        return super()._draw_like(rng, shape)

    def _log_prob_of_present(self, x: Array, missing: NDArray[np.bool_]) -> float:
        values, axes = self._as_value(x), tuple(range(-len(self._event_shape), 0))
        if ((missing := np.isnan(values)).any(axes) != missing.all(axes)).any():
            raise ModelError(
                f"a value of {self!r} is partly missing (NaN), but only whole ones may be. Observe "
                "the elements that are present under their own distribution"
            )
        return super()._log_prob_of_present(values, missing)

    def _log_prob_terms(self, x: Any) -> Any:
        is_by_rows = np.array_equal(self._as_value(x), x, equal_nan=True)
        return super()._log_prob_terms(x) if is_by_rows else 0.0  # A number means: in one piece.

    def _log_probs(self, x: Array) -> Array:
        rows = x.shape[: x.ndim - len(self._event_shape)]
        if not math.prod(rows):
            return np.zeros(rows)
        is_inside = np.broadcast_to(self._family.holds(x), rows)
        if not is_inside.all():  # SciPy may raise for those, so a draw stands in for them.
            x = np.where(is_inside[..., *[None] * len(self._event_shape)], x, self.draw(Draws(0)))
        return np.where(is_inside, np.reshape(self._family.log_probs(x), rows), -math.inf)

    def _as_value(self, x: Any) -> Array:
        """Rows of values. It also takes the forms that SciPy has for `dirichlet` and `wishart`."""
        values, event = as_floats(x, f"a value of {self!r}"), self._event_shape
        if self._sort_for_moves == SIMPLEX and values.shape == (event[0] - 1,):
            values = np.append(values, 1.0 - values.sum())
        if self._is_stacked_last(values.shape) or self._fits_only_stacked_last(values):
            values = np.moveaxis(values, -1, 0)
        if values.shape[max(values.ndim - len(event), 0) :] != event:
            size = f"dimension {event[0]}" if len(event) == 1 else f"values of shape {event}"
            raise ModelError(f"{self!r} has {size}, got a value of shape {values.shape}")
        return super()._as_value(values)

    def _is_stacked_last(self, shape: tuple[int, ...]) -> bool:
        event = self._event_shape
        return self._family.stacks_last and shape[:-1] == event != shape[1:]

    def _fits_only_stacked_last(self, values: Array) -> bool:
        """Where the shape cannot tell."""
        if not (self._family.stacks_last and values.shape[:-1] == self._event_shape != ()):
            return False
        with np.errstate(all="ignore"):
            first, last = (
                np.count_nonzero(self._log_probs(np.nan_to_num(own)) > -math.inf)
                for own in (values, np.moveaxis(values, -1, 0))
            )
        return bool(last > first)
