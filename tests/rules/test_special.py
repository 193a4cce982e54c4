"""`scipy.special` and `scipy.stats`."""

import math

import numpy as np
import pytest
from scipy import special as sp
from scipy import stats

import lifter
from oracles import assert_close, check_derivatives

ANY = np.array([-2.3, -0.4, 0.3, 1.7])
POSITIVE = np.array([0.2, 0.8, 1.7, 4.1])
UNIT = np.array([0.1, 0.35, 0.6, 0.85])


def rows(x, names, *settings):
    return [pytest.param(name, settings, x, id=f"{name}{settings or ''}") for name in names.split()]


IN_LAST_ARGUMENT = [
    *rows(ANY, "erf erfc erfi erfcx dawsn ndtr log_ndtr gamma gammaln psi rgamma expit log_expit"),
    *rows(ANY, "exprel exp10 exp2 expm1 cbrt cosm1 sindg cosdg tandg cotdg expi wrightomega"),
    *rows(ANY, "j0 j1 i0 i1 i0e i1e airy fresnel softmax log_softmax logsumexp"),
    *rows(POSITIVE, "loggamma entr log1p exp1 spence y0 y1 k0 k1 k0e k1e sici shichi factorial"),
    *rows(UNIT, "erfinv erfcinv ndtri logit ellipk ellipe ellipkm1"),
    *rows(-POSITIVE, "ndtri_exp ellipk ellipe"),
    *rows(POSITIVE, "jv yv iv kv jve yve ive kve jvp yvp ivp kvp struve", 1.5),
    *rows(POSITIVE, "gammainc gammaincc chdtr chdtrc stdtr hyp0f1 zeta", 2.5),
    *rows(
        POSITIVE, "jn yn kn expn polygamma spherical_jn spherical_yn spherical_in spherical_kn", 2
    ),
    *rows(POSITIVE, "expn spherical_jn spherical_kn eval_legendre eval_hermite eval_chebyt", 0),
    *rows(UNIT, "gammaincinv gammainccinv", 2.5),
    *rows(UNIT, "betainc betaincc betaincinv hyp1f1 hyperu", 1.5, 2.2),
    *rows(UNIT, "hyp2f1", 0.5, 1.2, 2.1),
    *rows(ANY, "eval_legendre eval_chebyt eval_chebyu eval_laguerre eval_hermite", 4),
    *rows(ANY, "eval_hermitenorm eval_sh_legendre eval_sh_chebyt eval_sh_chebyu", 3),
    *rows(ANY, "eval_gegenbauer eval_genlaguerre", 3, 0.7),
    *rows(ANY, "eval_jacobi", 3, 0.7, 1.4),
]


@pytest.mark.parametrize(("name", "settings", "x"), IN_LAST_ARGUMENT)
def test_last_argument(name, settings, x):
    check_derivatives(lambda v: getattr(sp, name)(*settings, v), x)


@pytest.mark.parametrize(
    "name",
    [
        "owens_t",
        "beta",
        "betaln",
        "poch",
        "binom",
        "xlogy",
        "xlog1py",
        "rel_entr",
        "kl_div",
        "huber",
        "pseudo_huber",
        "boxcox",
        "boxcox1p",
        "inv_boxcox",
        "inv_boxcox1p",
        "powm1",
        "ellipkinc",
        "ellipeinc",
    ],
)
def test_both_arguments(name):
    check_derivatives(lambda x: getattr(sp, name)(x[:4], x[4:]), np.r_[POSITIVE, UNIT[::-1]])


FORMULAS = {
    "math": lambda x: [math.erf(x[0]), math.erfc(x[1]), math.gamma(x[2]), math.lgamma(x[3])],
    "logsumexp": lambda x: sp.logsumexp(400 + x.reshape(2, 2), axis=1, keepdims=True),
    "weighted": lambda x: sp.logsumexp(x, b=x * [1, -9, 0, 1], return_sign=True),
    "softmax": lambda x: sp.softmax(x.reshape(2, 2) - 900, axis=0),
    "orders": lambda x: sp.jv(np.arange(3)[:, None], x) + sp.spherical_jn(1, x, derivative=True),
    "ellipj": lambda x: sp.ellipj(x, 0.4),
    "small parameter": lambda x: sp.ellipkinc(x, 1e-4 * x) + sp.ellipeinc(x, -1e-4 * x),
    "voigt": lambda x: sp.voigt_profile(x, x[0], x[1]) + sp.voigt_profile(x, 0.0, x[1]),
    "counting": lambda x: sp.comb(x + 3, 2) + sp.multigammaln(x + 2, 3) * sp.gammasgn(x),
    "far": lambda x: 1e4 * (sp.erfcx(60 * x) + sp.dawsn(60 * x)) + sp.log_ndtr(-3 * x),
    "polynomial": lambda x: sp.legendre(3)(x / 5),
    "frozen": lambda x: stats.norm(1, 2).cdf(x) + stats.norm(x[0], scale=x[1]).pdf(0.3),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formula(name):
    check_derivatives(FORMULAS[name], POSITIVE)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("norm", ()),
        ("logistic", ()),
        ("expon", ()),
        ("t", (4,)),
        ("lognorm", (0.7,)),
        ("gamma", (2.5,)),
    ],
)
def test_distribution(name, shapes):
    def f(x):
        family, options = getattr(stats, name), {"loc": x[0] - 0.5, "scale": x[1]}
        methods = ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"] + ["ppf", "isf"] * (name != "t")
        below = [getattr(family, m)(-x, *shapes) for m in ("pdf", "cdf", "sf")]
        return [getattr(family, m)(x, *shapes, **options) for m in methods] + below

    check_derivatives(f, UNIT)


EDGES = [
    (sp.expit, 40.0, math.exp(-40)),
    (sp.expit, -800.0, 0.0),
    (sp.log_expit, -800.0, 1.0),
    (sp.log_ndtr, -1e4, 1e4 + 1e-4),
    (sp.log_ndtr, 50.0, 0.0),
    (sp.erfcx, 1e8, -1e-16 / math.sqrt(math.pi)),
    (sp.dawsn, -1e8, -0.5e-16),
    (sp.erfinv, 1.0, np.inf),
    (sp.rgamma, 0.0, 1.0),
    (sp.rgamma, -3.0, -6.0),
    (sp.exprel, 0.0, 0.5),
    (sp.exprel, -1e6, 1e-12),
    (sp.entr, 0.0, np.inf),
    (sp.spence, 1.0, -1.0),
    (sp.j1, 0.0, 0.5),
    (sp.i1, 0.0, 0.5),
    (sp.i0e, 0.0, 0.0),
    (sp.ellipk, 0.0, math.pi / 8),
    (sp.ellipe, 0.0, -math.pi / 8),
    (sp.ellipe, 1.0, -np.inf),
    (sp.ellipkm1, 1e-30, -0.5e30),
    (lambda x: sp.xlogy(0.0, x), 0.0, 0.0),
    (lambda x: sp.rel_entr(0.0, x), 0.0, 0.0),
    (lambda x: sp.jv(1, x), 0.0, 0.5),
    (lambda x: sp.jv(0, x), 0.0, 0.0),
    (lambda x: sp.spherical_jn(1, x), 0.0, 1 / 3),
    (lambda x: sp.sici(x)[0], 0.0, 1.0),
    (lambda x: sp.gammainc(1.0, x), 0.0, 1.0),
    (lambda x: sp.gammainc(200.0, x), 0.0, 0.0),
    (lambda x: sp.gammainc(1000.0, x), 1000.0, stats.gamma.pdf(1000.0, 1000.0)),
    (lambda x: sp.betainc(1.0, 3.0, x), 0.0, 3.0),
    (lambda x: sp.betainc(2.0, 1.0, x), 1.0, 2.0),
    (lambda x: sp.binom(x, 2.0), 1.0, 0.5),
    (lambda x: sp.poch(x, 2.0), 0.0, 1.0),
    (lambda x: sp.poch(x, 2.0), -1.0, -1.0),
    (lambda x: sp.boxcox(math.e, x), 0.0, 0.5),
    (lambda x: sp.eval_legendre(5, x), 1.0, 15.0),
    (lambda x: sp.eval_chebyt(5, x), -1.0, 25.0),
    (lambda x: sp.ellipkinc(math.pi / 2, x), 0.0, math.pi / 8),
    (lambda x: sp.pseudo_huber(1.0, x), 0.0, 0.0),
    (lambda x: sp.logsumexp(np.append(x, -np.inf)), 1e5, 1.0),
]


@pytest.mark.parametrize(("f", "x", "slope"), EDGES)
def test_edge(f, x, slope):
    assert lifter.jacobian(f)([x]).toarray().item() == pytest.approx(slope, rel=1e-10, abs=1e-300)


def test_a_missing_partial_is_refused():
    with pytest.raises(lifter.TraceError, match="jv has no derivative rule for argument 1"):
        lifter.jacobian(lambda x: sp.jv(x, 1.0))(POSITIVE)


def test_an_order_may_change_between_calls():
    slopes = lifter.jacobian(lambda x, n: sp.eval_chebyt(n, x))
    for n in (2, 3, 0):
        assert_close(slopes([1.0], n), [[n**2]])
