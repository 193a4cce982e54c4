import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

NOTEBOOK = Path(__file__).parents[2] / "examples" / "estimation_notebook.py"


@pytest.fixture
def app():
    pytest.importorskip("marimo")
    pytest.importorskip("matplotlib")
    return runpy.run_path(str(NOTEBOOK))["app"]


def test_it_goes_from_the_dense_jacobian_to_the_estimate(app):
    _, names = app.run()
    assert (names["dense"].nnz, names["sparse"].nnz) == (2500, 249)
    assert names["schur_error"] < 1e-12
    assert names["result"].success
    assert names["result"].x[-1] == pytest.approx(2, abs=0.1)


def test_the_sliders_drive_it(app):
    sliders = {"size": SimpleNamespace(value=100), "noise": SimpleNamespace(value=0.0)}
    _, names = app.run(defs=sliders)
    assert names["result"].x.size == 101
    assert names["result"].x[-1] == pytest.approx(2, abs=1e-5)
