"""Every other file in benchmarks/ is a section too: a script that prints Markdown tables."""

import contextlib
import io
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from suite.isolation import Result
from suite.session import Report, Session

FOLDER = Path(__file__).parents[1]
PACKAGES = ("CasADi", "sparsediffpy", "unopy", "petsc4py")
SECONDS = 600


def available() -> list[str]:
    names = sorted(path.stem for path in FOLDER.glob("*.py") if path.stem != "run")
    return [name for name in names if "petsc" not in name or find_spec("petsc4py")]


def printed_by(path: str) -> Result:
    sys.argv = [path]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(path, run_name="__main__")
    return {"text": output.getvalue()}


def run(session: Session, name: str) -> Report:
    path = FOLDER / f"{name}.py"
    result = session.measure((name,), printed_by, str(path), seconds=SECONDS)
    used = tuple(package for package in PACKAGES if package.lower() in path.read_text())
    return Report(result.get("text") or f"No result: {result.get('failed')}.", packages=used)
