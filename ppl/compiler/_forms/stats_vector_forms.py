"""The densities of SciPy's common multivariate families. Imported once `scipy.stats` has been."""

import sys
from typing import Any

import numpy as np
from scipy import stats

from ppl.compiler._forms.linalg_forms import covariance_factor, substitute
from ppl.compiler._forms.loops import along, copied, total, vector
from ppl.compiler._library.array_calls import seldom
from ppl.distributions import LOG_SQRT_2PI, Dirichlet, Multinomial
from ppl.numerics import compiled_form_of, each, fixed, numbers, pure, refuse

_EPSILON = sys.float_info.epsilon
# SciPy takes a covariance to be singular beyond this ratio of its eigenvalues.
_WORST_CONDITION = 1e-6 / _EPSILON
_VECTORS = "`multivariate_normal` compiles for vectors of one length, of 2 or more"
_Normal, _FrozenNormal = type(stats.multivariate_normal), type(stats.multivariate_normal())
_Dirichlet, _Multinomial = type(stats.dirichlet), type(stats.multinomial)
_FrozenDirichlet, _FrozenMultinomial = type(stats.dirichlet([1])), type(stats.multinomial(1, [1]))


def _inverse(factor: Any) -> Any:
    return np.linalg.inv(factor)


@compiled_form_of(_inverse)
def _inverse_by_substitution(factor: Any) -> Any:
    inverse = copied(np.eye(len(factor)))
    substitute(factor, inverse, is_lower=True)
    return inverse


@pure
def _whitener(cov: Any, size: int) -> Any:
    """The inverse of the Cholesky factor, of a matrix or of what stands for its diagonal."""
    matrix = np.asarray(cov) if np.ndim(cov) == 2 else np.diag(np.ones(size) * cov)
    inverse = _inverse(covariance_factor(matrix))
    # That ratio is at most this product.
    if not np.trace(matrix) * np.sum(inverse**2) < _WORST_CONDITION:
        raise ValueError
    if np.ndim(cov) and not (len(cov) == size and np.all(np.isfinite(cov))):
        raise ValueError
    return inverse


def normal_parts(mean: Any = None, cov: Any = 1) -> tuple[Any, Any]:
    """The mean, and the whitener."""
    if np.ndim(numbers(cov)) > 2 or (mean is None and np.ndim(cov) < 2):
        refuse(_VECTORS)
    centre = np.zeros(len(cov)) if mean is None else vector(np.asarray(mean, float))
    if fixed(len(centre) < 2):
        refuse(_VECTORS)
    return centre, _whitener(cov, len(centre))


@compiled_form_of(_Normal.logpdf)
def _normal_logpdf(self: Any, x: Any, mean: Any = None, cov: Any = 1) -> Any:
    return _normal_density(x, *normal_parts(mean, cov))


def _normal_density(x: Any, centre: Any, inverse: Any) -> Any:
    if np.ndim(x) not in (1, 2) or fixed(len(x) == 1) or fixed(np.shape(x)[-1] != len(centre)):
        refuse(_VECTORS)
    constant = np.sum(np.log(np.diagonal(inverse))) - len(centre) * LOG_SQRT_2PI

    def one(point: Any) -> Any:
        if not np.all(np.isfinite(point - centre)):  # Whether SciPy then has NaN or -inf varies.
            raise ValueError
        return constant - 0.5 * total(lambda z: z * z, inverse @ (point - centre))

    return along(one, x, -1)


@compiled_form_of(_Normal.pdf)
def _normal_pdf(self: Any, *args: Any, **kwargs: Any) -> Any:
    return np.exp(_normal_logpdf(self, *args, **kwargs))


@pure
def _is_regular(frozen: Any) -> bool:
    return not frozen.allow_singular and bool(np.linalg.cond(frozen.cov) < 1e6)


@pure
def _covariance_of(frozen: Any) -> Any:
    return frozen.cov


@compiled_form_of(_FrozenNormal.logpdf)
def _frozen_normal_logpdf(self: Any, x: Any) -> Any:
    if hasattr(self, "_whitener"):  # The model has frozen it itself.
        return _normal_density(x, self.mean, self._whitener)
    if not fixed(_is_regular(self)):
        refuse("`multivariate_normal` compiles for a covariance that is far from singular")
    return _normal_logpdf(None, x, self.mean, _covariance_of(self))


@compiled_form_of(_FrozenNormal.pdf)
def _frozen_normal_pdf(self: Any, x: Any) -> Any:
    return np.exp(_frozen_normal_logpdf(self, x))


@compiled_form_of(_Dirichlet.logpdf)
def _dirichlet_logpdf(self: Any, x: Any, alpha: Any) -> Any:
    if not fixed(len(vector(x)) == len(vector(alpha))):
        refuse("`dirichlet` compiles for a value with all its shares")
    is_inside = each(lambda share, a: 0 < share <= 1 or (share == 0 and a >= 1), x, alpha)
    if not np.all(is_inside) or abs(np.sum(x) - 1.0) > 1e-9:
        raise ValueError
    return np.float64(Dirichlet(alpha).log_prob(x))


@compiled_form_of(_Multinomial.logpmf)
def _multinomial_logpmf(self: Any, x: Any, n: Any, p: Any) -> Any:
    if np.ndim(n) or np.result_type(n) != np.int64:
        refuse("`multinomial` compiles for one whole number of trials")
    # Beyond this, SciPy changes the last probability.
    is_proper = abs(np.sum(vector(p)) - 1.0) <= 10 * _EPSILON and np.min(p) >= 0 and n >= 0
    if not is_proper or np.any(np.isnan(vector(x))):
        seldom()
        refuse("`multinomial` compiles for probabilities that sum to 1")
    return np.float64(Multinomial(n, p).log_prob(x))


@compiled_form_of(_Dirichlet.pdf)
def _dirichlet_pdf(self: Any, x: Any, alpha: Any) -> Any:
    return np.exp(_dirichlet_logpdf(self, x, alpha))


@compiled_form_of(_Multinomial.pmf)
def _multinomial_pmf(self: Any, x: Any, n: Any, p: Any) -> Any:
    return np.exp(_multinomial_logpmf(self, x, n, p))


def dirichlet_alpha(alpha: Any) -> Any:
    if np.min(vector(alpha)) <= 0:
        raise ValueError
    return vector(alpha)


def _register_frozen(kind: Any, method: str, direct: Any, *names: str) -> None:
    @compiled_form_of(getattr(kind, method))
    def _of_frozen(frozen: Any, x: Any) -> Any:
        return direct(None, x, *[numbers(getattr(frozen, name)) for name in names])


_register_frozen(_FrozenDirichlet, "logpdf", _dirichlet_logpdf, "alpha")
_register_frozen(_FrozenDirichlet, "pdf", _dirichlet_pdf, "alpha")
_register_frozen(_FrozenMultinomial, "logpmf", _multinomial_logpmf, "n", "p")
_register_frozen(_FrozenMultinomial, "pmf", _multinomial_pmf, "n", "p")
