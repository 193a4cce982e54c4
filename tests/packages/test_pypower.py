"""PYPOWER's optimal power flow, on its nine-bus case."""

import numpy as np
import pytest

import lifter
from oracles import assert_close, check_derivatives, differences

api = pytest.importorskip("pypower.api")


@pytest.fixture
def problem():
    options, case = api.ppoption(VERBOSE=0), api.case9()
    for table, results in (("bus", 4), ("gen", 4), ("branch", 8)):
        case[table] = np.pad(case[table].astype(float), ((0, 0), (0, results)))
    case = api.ext2int(case)
    model = api.opf_setup(case, options)
    model.build_cost_params()
    start = model.getv()[0]
    return case, model, options, start + 0.03 * np.cos(np.arange(start.size))


def test_constraints_have_the_jacobian_that_pypower_derives(problem):
    case, model, options, x = problem
    admittances = api.makeYbus(case["baseMVA"], case["bus"], case["branch"])

    def f(x):
        return np.concatenate(api.opf_consfcn(x, model, *admittances, options)[:2])

    system, elsewhere = lifter.freeze(f, x), 1.01 * x
    gradients = api.opf_consfcn(elsewhere, model, *admittances, options)[2:]
    assert_close(system.jacobian(elsewhere), np.vstack([g.toarray().T for g in gradients]), 1e-11)


def test_costs(problem):
    _, model, _, x = problem
    check_derivatives(lambda x: api.opf_costfcn(x, model)[0], x, hessian=False)


def test_mismatch_with_reactances_and_generation_among_the_unknowns(problem):
    case, _, _, x = problem

    def f(x):
        branch, gen = case["branch"].copy(), case["gen"].copy()
        branch[:, 3] *= x[9:18]
        gen[:, 1] = x[18:21]
        voltage = x[9:18] * np.exp(1j * x[:9])
        current = api.makeYbus(100.0, case["bus"], branch)[0] * voltage
        mismatch = voltage * np.conj(current) - api.makeSbus(100.0, case["bus"], gen)
        return np.r_[mismatch.real, mismatch.imag]

    assert_close(lifter.jacobian(f)(x), differences(f, x))
