"""One frozen distribution of each family in SciPy."""

import numpy as np
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete
from scipy.stats._multivariate import multi_rv_generic


def names_of(kind):
    return [name for name in dir(stats) if isinstance(getattr(stats, name), kind)]


# SciPy's own tests use these parameters.
_SHAPES = dict(reversed(distcont + distdiscrete))
UNIVARIATE = {
    name: lambda name=name: getattr(stats, name)(*_SHAPES[name], 2, 1.5)
    for name in names_of(stats.rv_continuous)
} | {
    name: lambda name=name: getattr(stats, name)(*_SHAPES[name], 2)
    for name in names_of(stats.rv_discrete)
}
UNIVARIATE |= {
    "rv_histogram": lambda: stats.rv_histogram(([1, 0, 3], [0, 1, 2, 4]), density=False),
    "whole values": lambda: stats.rv_discrete(values=([1, 2, 5], [0.2, 0.3, 0.5])),
    "far values": lambda: stats.rv_discrete(values=([0, 100, 5000], [0.2, 0.3, 0.5]))(),
    "fractions": lambda: stats.rv_discrete(values=([0.25, 1.5, 2], [0.2, 0.3, 0.5])),
    "shifted counts": lambda: stats.poisson(3, loc=0.5),
}

VARIABLES = {
    "Normal": lambda: stats.Normal(mu=1, sigma=2),
    "Uniform": lambda: stats.Uniform(a=1, b=3),
    "Logistic": lambda: 2 * stats.Logistic() + 1,
    "Binomial": lambda: stats.Binomial(n=9, p=0.3),
    "Mixture": lambda: stats.Mixture([stats.Normal(), stats.Normal(mu=3)], weights=[0.3, 0.7]),
    "truncate": lambda: stats.truncate(stats.Normal(), 0.5, 2),
    "exp": lambda: stats.exp(stats.Normal()),
    "abs": lambda: stats.abs(stats.Normal(mu=1)),
    "order_statistic": lambda: stats.order_statistic(stats.Normal(), r=2, n=5),
    "make_distribution": lambda: stats.make_distribution(stats.gamma)(a=2.0),
}

COV = np.array([[2.0, 0.6], [0.6, 1.0]])
FLAT = np.array([[1.0, 1.0, 0.0], [1.0, 2.0, 1.0], [0.0, 1.0, 1.0]])
# Its arguments, and the shape of a value.
MULTIVARIATE = {
    "dirichlet": (([1.0, 2.0, 3.0],), (3,)),
    "dirichlet_multinomial": (([1.0, 2.0, 3.0], 7), (3,)),
    "invwishart": ((7, 4 * COV), (2, 2)),
    "matrix_normal": ((np.ones((2, 3)), COV, 0.5), (2, 3)),
    "matrix_normal of one row": ((np.ones((1, 2)), 1.0, COV), (1, 2)),
    "matrix_t": ((np.ones((2, 3)), COV, 2.0, 6), (2, 3)),
    "multinomial": ((7, [0.2, 0.3, 0.5]), (3,)),
    "multivariate_hypergeom": (([4, 5, 6], 7), (3,)),
    "multivariate_normal": (([1.0, 0.0], COV), (2,)),
    "multivariate_normal of one": ((1.0, 2.0), ()),
    "multivariate_normal that is singular": (([1.0, 0.0, 2.0], FLAT, True), (3,)),
    "multivariate_t": (([1.0, 0.0], COV, 6), (2,)),
    "multivariate_t that is singular": (([1.0, 0.0, 2.0], FLAT, 6, True), (3,)),
    "normal_inverse_gamma": ((1.0, 2.0, 5.0, 4.0), (2,)),
    "ortho_group": ((3,), (3, 3)),
    "random_correlation": (([0.5, 1.0, 1.5],), (3, 3)),
    "random_table": (([3, 5], [2, 2, 4]), (2, 3)),
    "special_ortho_group": ((3,), (3, 3)),
    "uniform_direction": ((3,), (3,)),
    "vonmises_fisher": (([0.6, 0.0, 0.8], 2.0), (3,)),
    "wishart": ((4, COV / 4), (2, 2)),
    "wishart of one": ((4, 0.5), ()),
    "wishart of three": ((5, (FLAT + np.eye(3)) / 5), (3, 3)),
}
REFUSED = {"unitary_group": (2,)}
MULTIVARIATE_NAMES = names_of(multi_rv_generic)


def frozen_of(case):
    return getattr(stats, case.split()[0])(*MULTIVARIATE[case][0])


def scipy_draws(case, count):
    """By SciPy's own sampler, or NumPy's where it has none."""
    frozen, rng, shape = frozen_of(case), np.random.default_rng(1), MULTIVARIATE[case][1]
    if case == "dirichlet_multinomial":
        return rng.multinomial(frozen.n, rng.dirichlet(frozen.alpha, count))
    if case == "random_correlation":
        return np.array([frozen.rvs(random_state=rng) for _ in range(count)])
    values = frozen.rvs(size=count, random_state=rng)
    return np.reshape(np.transpose(values) if isinstance(values, tuple) else values, (-1, *shape))
