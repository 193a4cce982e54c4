"""Programs from other fields, in varied styles, against differences."""

from importlib import import_module
from pathlib import Path

import pytest

from oracles import check_derivatives

HERE = Path(__file__).parent
PROGRAMS = sorted(p.stem for p in HERE.glob("*.py") if "\ndef problem(" in p.read_text())
# Their Hessians take seconds to set up.
LONG_CHAINS = ("pharmacokinetics", "thin_film_coating")


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.slow
def test_program(name, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    check_derivatives(
        *import_module(name).problem(), tolerance=1e-6, hessian=name not in LONG_CHAINS
    )
