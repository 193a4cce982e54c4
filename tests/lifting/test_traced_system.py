"""The system that the runtime differentiates is the rewritten function, away from u(x) too."""

import runpy
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lifter
from lifting.checks import LiftedSystem, X, differences
from lifting.test_programs import NOTES, PATH
from lifting.test_running_sums import PLAIN_EQUATIONS, PROGRAM, RECURRENCES, Load
from oracles import assert_close


@pytest.fixture(scope="module")
def programs() -> dict[str, Any]:
    return runpy.run_path(str(PATH))


def assert_same_system(function: Any) -> None:
    expected = LiftedSystem(function.lifted, function.intermediates, X)
    system = lifter.freeze(function, X)
    assert_allclose(system.expand(X), expected.z, atol=1e-13)
    assert_close(function.lifted_jacobian(X), expected.jacobian())
    z = expected.z + 1e-3 * np.cos(np.arange(expected.z.size))
    assert_allclose(system.residual(z), expected(z), atol=1e-12)
    assert_close(system.jacobian(z), differences(expected, z))


@pytest.mark.parametrize("name", NOTES)
def test_program(name: str, programs: dict[str, Any]) -> None:
    assert_same_system(programs[name])


@pytest.mark.parametrize("statement", RECURRENCES + PLAIN_EQUATIONS)
def test_running_sum(statement: str, load: Load) -> None:
    assert_same_system(load(PROGRAM.format(statement)).f)
