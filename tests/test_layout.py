"""The architecture: imports point one way, and a name means one thing."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def nodes():
    paths = [path for folder in ("lifter", "runtime") for path in (ROOT / folder).rglob("*.py")]
    return [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_the_layers_in_pyproject_hold():
    program = "from importlinter.cli import lint_imports; exit(lint_imports(no_cache=True))"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()


def test_no_modules_import_each_other():
    graph = grimp.build_graph("lifter", "lifter_runtime", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_each_class_name_has_one_meaning(nodes):
    names = Counter(node.name.lstrip("_") for _, node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_private_name_is_used_from_another_module(nodes):
    owners = {}
    for path, node in nodes:
        if isinstance(node, ast.ClassDef):
            for member in node.body:
                target = getattr(member, "target", None)
                name = getattr(member, "name", None) or getattr(target, "id", None)
                owners.setdefault(name, set()).add(path)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            owners.setdefault(node.attr, set()).add(path)
    used = [(path, node.attr) for path, node in nodes if isinstance(node, ast.Attribute)]
    borrowed = {(p.name, n) for p, n in used if is_private(n) and p not in owners.get(n, {p})}
    borrowed |= {(p.name, n.name) for p, n in nodes if type(n) is ast.alias and is_private(n.name)}
    assert sorted(borrowed) == []
