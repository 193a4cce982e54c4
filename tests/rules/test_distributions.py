"""`scipy.stats`, which is entered, and the compiled functions that it ends in."""

import numpy as np
import pytest
from scipy import special, stats

import lifter
from oracles import assert_close, check_derivatives, check_quickly, differences

DATA, COUNTS, LEVELS = np.array([0.3, 0.8]), np.array([0, 2, 5]), np.array([0.2, 0.7])
X = np.array([1.4, 2.3, 0.6])


def flat(*results):
    return np.concatenate([np.ravel(result) for result in results])


@pytest.mark.parametrize(
    "name",
    "norm t gamma beta f chi2 weibull_min lognorm cauchy skewnorm invgauss exponnorm rice".split(),  # noqa: SIM905
)
def test_continuous(name):
    def f(x):
        family = getattr(stats, name)
        frozen = family(*x[: family.numargs], loc=x[2] - 0.7, scale=x[0])
        methods = frozen.pdf, frozen.logpdf, frozen.cdf, frozen.sf
        return flat(*[method(DATA * x[2]) for method in methods], frozen.ppf(LEVELS * x[2]))

    check_quickly(f, X)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: stats.poisson(x[0]),
        lambda x: stats.binom(5, x[2]),
        lambda x: stats.nbinom(x[1], x[2]),
        lambda x: stats.betabinom(6, x[0], x[1]),
        lambda x: stats.zipf(x[1], loc=-1),
        lambda x: stats.zipfian(x[1], 9, loc=-1),
        lambda x: stats.skellam(x[0], x[1]),
    ],
)
def test_discrete(make):
    def f(x):
        d = make(x)
        return flat(d.pmf(COUNTS), d.logpmf(COUNTS), d.cdf(COUNTS[:2]), d.sf(1), d.ppf(0.4))

    check_quickly(f, X)


def covariance(x):
    return np.array([[x[0], x[2]], [x[2], x[1]]])


OTHERS = {
    "normal": lambda x: stats.multivariate_normal.logpdf([DATA, LEVELS], x[:2], covariance(x)),
    "frozen normal": lambda x: stats.multivariate_normal(DATA, x[0]).pdf(x[1:]),
    "t": lambda x: stats.multivariate_t.logpdf(DATA, x[:2], covariance(x), df=x[1]),
    "dirichlet": lambda x: stats.dirichlet.logpdf(x / x.sum(), x),
    "multinomial": lambda x: stats.multinomial.logpmf(COUNTS, 7, x / x.sum()),
    "wishart": lambda x: stats.wishart.logpdf(covariance(X), 2 + x[0], covariance(x)),
    "kernels": lambda x: flat(stats.gaussian_kde(x)(DATA), stats.gaussian_kde(X).logpdf(x)),
    "von Mises": lambda x: stats.vonmises.cdf(DATA, x[0], x[2]),
    "noncentral F": lambda x: flat(stats.ncf.pdf(DATA, *x), stats.ncf.ppf(LEVELS, *x)),
    "Tukey": lambda x: stats.tukeylambda.cdf(DATA * x[2], x[2]),
    "inverse Wishart": lambda x: stats.invwishart.logpdf(covariance(X), 5, covariance(x)),
    "diagonal": lambda x: stats.multivariate_normal(X, stats.Covariance.from_diagonal(x)).pdf(x),
    "zeta": lambda x: special.zeta(x[0], x[1:]),
    "moments": lambda x: flat(
        stats.zscore(x), stats.moment(x, 3), stats.entropy(x), stats.gmean(x)
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other(name):
    check_quickly(OTHERS[name], X)


def test_a_covariance_with_repeated_eigenvalues():
    check_quickly(OTHERS["normal"], X, elsewhere=np.array([1.0, 1.0, 0.0]))


def test_the_t_distribution_at_its_centre():
    check_derivatives(lambda x: special.stdtr(x[0], x[1]), X[:2], elsewhere=np.array([3.0, 0.0]))


@pytest.mark.parametrize("a", [0.01, 0.7, 3.0, 40.0, 2000.0])
def test_shape_derivatives_keep_their_digits_in_both_tails(a):
    levels = np.array([1e-12 if a > 0.1 else 0.1, 0.01, 0.45])
    low, high = special.gammaincinv(a, levels), special.gammainccinv(a, levels)
    share = special.betaincinv(a, 2.5, levels)

    def f(x):
        tails = special.gammainc(x[0], low), special.gammaincc(x[0], high)
        return np.log(flat(*tails, special.betainc(x[0], x[1], share)))

    assert_close(lifter.jacobian(f)([a, 2.5]), differences(f, [a, 2.5]), 1e-9)


def test_a_shape_that_scipy_singles_out():
    def f(x):
        return stats.kappa4.logpdf(DATA, *x) + stats.genextreme.logpdf(DATA, x[1])

    x = np.array([0.1, 0.0])
    assert_close(lifter.jacobian(f)(x), differences(f, x, step=1e-2), 1e-6)
