"""The checkout's examples and sample programs, which are not part of any package."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[2]


def example(name: str) -> ModuleType:
    return _imported(name, ROOT / "examples")


def problem(name: str) -> ModuleType:
    return _imported(f"problems.{name}", ROOT / "tests")


def problem_names() -> list[str]:
    return sorted(path.stem for path in (ROOT / "tests" / "problems").glob("[!_]*.py"))


def _imported(name: str, folder: Path) -> ModuleType:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    return import_module(name)
