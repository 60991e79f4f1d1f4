"""Probability distributions. Subclass `Distribution` for your own."""

from ppl.distributions import _count_variates as count_variates
from ppl.distributions import _counterparts as counterparts
from ppl.distributions import _covariances as covariances
from ppl.distributions import _mixture as mixture
from ppl.distributions import _truncated as truncated
from ppl.distributions import _variates as variates
from ppl.distributions import _vector_mixture as vector_mixture
from ppl.distributions._angles import VonMises
from ppl.distributions._base import Distribution, Rng, Support, has_grad_params
from ppl.distributions._correlations import LKJCholesky
from ppl.distributions._counterparts import as_distribution
from ppl.distributions._counts import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    DiscreteUniform,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from ppl.distributions._edges import edge_at, safe_range
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._exits import EulerMultinomial
from ppl.distributions._mixture import Mixture
from ppl.distributions._ordered import Ordered
from ppl.distributions._parameters import (
    EXTENDED_REAL,
    FINITE,
    NON_NEGATIVE,
    SUM_TOLERANCE,
    Parametric,
    Range,
)
from ppl.distributions._positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Weibull,
)
from ppl.distributions._real import Beta, Cauchy, Laplace, Normal, StudentT, Uniform
from ppl.distributions._rounded import Rounded
from ppl.distributions._scipy import SciPyUnivariate, is_adapter
from ppl.distributions._scipy_vectors import SciPyMultivariate
from ppl.distributions._special import (
    LOG_SQRT_2PI,
    TINY,
    is_count,
    log,
    log_large_binomial,
    log_large_poisson,
    log_poisson,
    xlogy,
)
from ppl.distributions._supports import (
    CIRCLE,
    CORRELATION_FACTOR,
    HIGH,
    LOW,
    ORDERED,
    OTHER,
    POSITIVE_DEFINITE,
    REAL,
    SIMPLEX,
    SINGULAR,
    SORT,
    WHOLE,
    is_in_support,
    support_figures,
)
from ppl.distributions._truncated import Truncated
from ppl.distributions._vector_family import VectorFamily
from ppl.distributions._vectors import (
    LARGE_TOTAL,
    Categorical,
    Dirichlet,
    Multinomial,
    MultivariateNormal,
)

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Dirichlet",
    "DiscreteUniform",
    "Distribution",
    "EulerMultinomial",
    "Exponential",
    "Gamma",
    "Geometric",
    "HalfCauchy",
    "HalfNormal",
    "InverseGamma",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Ordered",
    "Poisson",
    "Rng",
    "Rounded",
    "StudentT",
    "Support",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
]
# The other names are for the rest of `ppl`, and are left out of tab completion.
__dir__ = __all__.copy
