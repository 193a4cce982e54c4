"""Every Jacobian that any test evaluates is also computed by the other route, and compared."""

import os
import sys
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import pytest

from lifter_runtime.derivatives.coloring import Coloring
from lifter_runtime.derivatives.vector import LinearizedGraph
from lifter_runtime.graph.kinds import POINT
from lifter_runtime.linalg.patterns import entry_rows
from lifter_runtime.planning.branch import Branch
from lifter_runtime.planning.colored import ColoredJacobian

# These use Python 3.15's syntax. CI runs them on that.
collect_ignore = ["tracing/test_versions.py", "lifting/test_newer_python.py"] * (
    sys.version_info < (3, 15)
)

# Parallel workers inherit this. Their BLAS threads would otherwise spin while they wait for a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A large dense Jacobian needs a colour for each column, which takes minutes.
MOST_WORK = 50_000_000
colored = WeakKeyDictionary()


def by_colors(plan):
    matrix = plan.whole_jacobian
    if matrix.colored is not None:
        return matrix.colored
    linearized = LinearizedGraph(plan.cut_rows, plan.num_all)
    work = sum(d.rows.size for found in linearized.dependences.values() for d in found)
    if np.median(np.diff(matrix.whole.indptr)) * work > MOST_WORK:
        return None
    coloring = Coloring.of(matrix.whole)
    fits = coloring.num_colors * work <= 10 * MOST_WORK
    return ColoredJacobian(linearized, matrix.whole, coloring) if fits else None


def compare_routes(branch, z):
    if branch.plan.has_operators:  # which have one route
        return
    plan, pattern = branch.plan, branch.plan.whole_jacobian.whole
    if not pattern.nnz:
        return
    if plan not in colored:
        colored[plan] = by_colors(plan)
    if colored[plan] is None:
        return

    def run(program, z, others=()):
        inputs = {POINT: z, **dict(others)}
        return program.run(program.bind(branch.numbers), inputs, np.empty(program.size), False)

    z, got = branch.with_hidden(z), np.full(pattern.nnz, np.nan)
    want = run(plan.whole_jacobian.program, z)
    colored[plan].fill(run, z, got)
    known, rows, sizes = np.isfinite(got), entry_rows(pattern), np.zeros(pattern.shape[0])
    np.maximum.at(sizes, rows[known], abs(got[known]))
    # The last term is rounding, in a row whose terms cancel.
    allowed = 1e-9 * sizes[rows] + 1e-13 * max(sizes.max(), 1)
    assert (abs(got[known] - want[known]) <= allowed[known]).all(), "the two routes differ"


@pytest.fixture(autouse=True)
def both_routes(monkeypatch):
    compared = WeakSet()

    def comparing(evaluate):
        def method(branch, z, *rest):
            result = evaluate(branch, z, *rest)
            if branch.plan not in compared:
                compared.add(branch.plan)
                compare_routes(branch, z)
            return result

        return method

    for name in ("jacobian_values", "lifted_jacobian"):
        monkeypatch.setattr(Branch, name, comparing(getattr(Branch, name)))
