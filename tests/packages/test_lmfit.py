"""lmfit's parameters, with their bounds and constraints, and its models."""

import copy

import numpy as np
import pytest

import lifter
from oracles import check_at_two_points, check_derivatives

lmfit = pytest.importorskip("lmfit")
T = np.linspace(0.1, 3, 5)


@pytest.fixture
def parameters():
    return lmfit.create_params(
        a={"value": 1, "min": 0, "max": 2},
        b={"value": 2, "min": 0},
        c={"expr": "a * exp(-b) if a > 1 else sqrt(b)"},
    )


def test_values_set_from_x_obey_bounds_and_constraints(parameters):
    def f(x):
        parameters["a"].value, parameters["b"].value = x
        return parameters["a"] * np.exp(-T * parameters["b"]) + parameters.valuesdict()["c"]

    check_derivatives(f, [0.8, 0.7], elsewhere=np.array([2.5, 0.6]))


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_a_copy_of_the_parameters_passes_for_an_array(parameters):
    def f(x):
        own = copy.deepcopy(parameters)
        own["a"].set(value=x[0])
        own["b"].set(value=x[1])
        return np.array(own) * np.sin(own["a"]) + T[1] * own["c"]

    check_derivatives(f, [1.3, 0.7])
    lifter.jacobian(f)(np.array([1.3, 0.7]))
    assert parameters["a"].value == 1


@pytest.mark.parametrize("name", ["Gaussian", "Voigt", "Pearson4", "Step"])
def test_built_in_models(name):
    model = getattr(lmfit.models, f"{name}Model")() + lmfit.models.LinearModel()

    def f(x):
        return model.eval(model.make_params(center=x[0], sigma=x[1], slope=x[2]), x=T)

    check_at_two_points(f, np.array([0.6, 0.9, 0.3]), [0.62, 0.88, 0.35])
