"""Probability distributions. Subclass `Distribution` for your own."""

from ppl.distributions._base import Distribution, Rng, Support
from ppl.distributions._counts import (
    Bernoulli,
    Binomial,
    DiscreteUniform,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from ppl.distributions._positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
)
from ppl.distributions._real import Beta, Cauchy, Laplace, Normal, StudentT, Uniform
from ppl.distributions._truncated import Truncated
from ppl.distributions._vectors import Categorical, Dirichlet, Multinomial, MultivariateNormal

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
