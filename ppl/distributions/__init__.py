"""Probability distributions. Subclass `Distribution` for your own."""

from ppl.distributions import _count_variates as count_variates
from ppl.distributions import _counterparts as counterparts
from ppl.distributions import _truncated as truncated
from ppl.distributions import _variates as variates
from ppl.distributions._base import Distribution, Rng, Support
from ppl.distributions._counterparts import as_distribution
from ppl.distributions._counts import (
    Bernoulli,
    Binomial,
    DiscreteUniform,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from ppl.distributions._edges import edge_at, safe_range
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._parameters import EXTENDED_REAL, FINITE, NON_NEGATIVE, Parametric, Range
from ppl.distributions._positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
)
from ppl.distributions._real import Beta, Cauchy, Laplace, Normal, StudentT, Uniform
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
    HIGH,
    LOW,
    OTHER,
    POSITIVE_DEFINITE,
    REAL,
    SIMPLEX,
    SORT,
    WHOLE,
    is_in_support,
    support_figures,
)
from ppl.distributions._truncated import Truncated
from ppl.distributions._vectors import (
    LARGE_TOTAL,
    SUM_TOLERANCE,
    Categorical,
    Dirichlet,
    Multinomial,
    MultivariateNormal,
    VectorFamily,
)

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Dirichlet",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "Gamma",
    "Geometric",
    "HalfCauchy",
    "HalfNormal",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Rng",
    "StudentT",
    "Support",
    "Truncated",
    "Uniform",
]
# The other names are for the rest of `ppl`, and are left out of tab completion.
__dir__ = __all__.copy
