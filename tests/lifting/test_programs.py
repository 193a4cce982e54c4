"""Every row of the table of lifts and every construct, on one corpus of small programs."""

import re
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lifter.files.module import rewrite_file
from lifter.files.text import SourceFile
from lifting.checks import LiftedSystem, X, check, executed, flat

PATH = Path(__file__).with_name("programs.txt")
_ENTRY = r"^@lift\(.*?\)(?:  # (.*))?\n(?:@.*\n)*def (\w+)"
NOTES = {name: note for note, name in re.findall(_ENTRY, PATH.read_text("utf-8"), re.MULTILINE)}


@pytest.fixture(scope="module")
def decorated() -> dict[str, Any]:
    return runpy.run_path(str(PATH))


@pytest.fixture(scope="module")
def rewritten() -> dict[str, Any]:
    namespace = executed(rewrite_file(SourceFile.read(str(PATH)), {}).content)
    assert "lift" not in namespace
    return namespace


@pytest.mark.parametrize("name", NOTES)
def test_decorator(name: str, decorated: dict[str, Any]) -> None:
    function = decorated[name]
    check(function, -X)
    system = check(function, X)

    if expected := re.match(r"-> ([^;]*)", NOTES[name]):
        values = eval(f"[{expected[1]}]", decorated | {"x": X})
        for got, wanted in zip(system.values.values(), values, strict=True):
            assert isinstance(got, list) == isinstance(wanted, list)
            assert_allclose(flat(got), flat(wanted), atol=1e-14)
    if NOTES[name].endswith("sparse"):
        rows_of_f = system.jacobian()[: flat(function(X)).size, : X.size]
        assert np.count_nonzero(rows_of_f, axis=1).max() <= 1


@pytest.mark.parametrize("name", NOTES)
def test_rewritten_file(name: str, decorated: dict[str, Any], rewritten: dict[str, Any]) -> None:
    for x in (X, -X):
        system = LiftedSystem(rewritten[f"{name}_lifted"], rewritten[f"{name}_intermediates"], x)
        system.assert_lifts(decorated[name])


@pytest.mark.parametrize(
    "name", ["if_and_else", "clamped", "used_inside_one_branch", "every_pass_leaves_a_value"]
)
def test_count_does_not_depend_on_the_branch(name: str, decorated: dict[str, Any]) -> None:
    intermediates = decorated[name].intermediates
    assert flat(intermediates(X)).size == flat(intermediates(-X)).size


def test_unreached_name_has_the_equation_u_minus_zero(decorated: dict[str, Any]) -> None:
    assert decorated["early_return"].lifted(X, 7.0)[1] == 7.0
