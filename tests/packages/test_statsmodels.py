"""Likelihoods, scores and predictions of statsmodels' models, as functions of their parameters."""

import numpy as np
import pytest

import lifter
from oracles import assert_close, check_derivatives

sm = pytest.importorskip("statsmodels.api")
pd = pytest.importorskip("pandas")

_random = np.random.default_rng(0)
DESIGN = np.c_[np.ones(12), _random.normal(size=(12, 2))]
COUNTS = _random.poisson(3, 12)
TABLE = pd.DataFrame({"n": COUNTS, "a": DESIGN[:, 1], "b": DESIGN[:, 2]})
X = np.array([0.3, 0.2, -0.1])
MODELS = {
    "OLS": lambda: sm.OLS(COUNTS, DESIGN),
    "GLM": lambda: sm.GLM(COUNTS, DESIGN, sm.families.Poisson()),
    "Logit": lambda: sm.Logit(COUNTS % 2, DESIGN),
    "Probit": lambda: sm.Probit(COUNTS % 2, DESIGN),
    "NegativeBinomial": lambda: sm.NegativeBinomial(COUNTS, DESIGN),
    "formula": lambda: sm.Poisson.from_formula("n ~ a + b", TABLE),
}


@pytest.mark.parametrize("name", MODELS)
def test_derivatives_are_those_that_the_model_derives(name):
    model = MODELS[name]()
    x = np.r_[X, 0.5] if name == "NegativeBinomial" else X
    assert_close(lifter.jacobian(model.loglike)(x), model.score(x)[None], 1e-9)
    check_derivatives(lambda x: np.r_[model.score(x), model.predict(x)], x, hessian=False)
