"""Singular Jacobians, against a dense SVD in natural units and against cases built by hand."""

import numpy as np
import pytest
from scipy import linalg, sparse

import lifter
from lifter_runtime.diagnosis.rank import seems_singular, singularity
from lifter_runtime.linalg.lifted import LiftedMatrix


def in_units(matrix, seed, lifts=0):
    """In random units of 1e±12, unless the seed is 0. D keeps its unit diagonal."""
    matrix, random = sparse.csr_array(matrix, dtype=float), np.random.default_rng(seed)
    rows, columns = (10 ** (random.uniform(-12, 12, n) * bool(seed)) for n in matrix.shape)
    if lifts:
        rows[-lifts:] = 1 / columns[-lifts:]
    whole = sparse.csr_array(sparse.diags_array(rows) @ matrix @ sparse.diags_array(columns))
    whole.sort_indices()
    return LiftedMatrix.of(whole, (rows.size - lifts, columns.size - lifts))


def diagnose(jacobian):
    return singularity(jacobian, jacobian.shape[1:], jacobian.shape[:1])


def screened(jacobian):
    try:
        return seems_singular(jacobian, jacobian.factor())
    except np.linalg.LinAlgError:
        return True


def named(found):
    rows = sorted([*found.empty_rows, *found.dependent_rows])
    return rows, sorted([*found.unread_unknowns, *found.free_unknowns])


def by_svd(dense):
    spaces = (linalg.null_space(a, 1e-11) for a in (dense.T, dense))
    return tuple(list(np.flatnonzero(np.linalg.norm(v, axis=1) > 1e-9)) for v in spaces)


def laplacian(*shape):
    """With no flux at the edges, and conductances that vary."""
    nodes = np.arange(np.prod(shape)).reshape(shape)
    pairs = [
        (np.delete(nodes, 0, a).ravel(), np.delete(nodes, -1, a).ravel()) for a in range(len(shape))
    ]
    heads, tails = map(np.concatenate, zip(*pairs, strict=True))
    identity = sparse.eye_array(nodes.size, format="csr")
    drops = identity[heads] - identity[tails]
    return drops.T @ sparse.diags_array(2 + np.sin(np.arange(heads.size))) @ drops


def stencil(weights, n):
    offsets = np.arange(len(weights)) - len(weights) // 2
    return sparse.diags_array(weights, offsets=offsets, shape=(n, n), dtype=float) * (n / 3) ** 2


@pytest.mark.parametrize("seed", range(60))
def test_random_matrices_against_the_svd(seed):
    random = np.random.default_rng(seed)
    n, lifts = random.choice([3, 12, 90]), random.choice([0, 2])
    height, width = n + random.choice([0, 0, 0, 7]), n + random.choice([0, 0, 0, 4])
    shape = height + lifts, width + lifts
    whole = random.normal(size=shape) * (random.random(shape) < 2 / n) + 3 * np.eye(*shape)
    whole[height:, width:] = np.eye(lifts)
    i, j, k = random.permutation(n)[:3]
    match seed % 5:
        case 1:
            whole[i] = 0.3 * whole[j] - 1.7 * whole[k]
        case 2:
            whole[:, i] = 0.7 * whole[:, j]
        case 3:
            whole[i] = 0
        case 4:
            whole[:, i], whole[j] = 0, np.where(np.arange(shape[1]) == i, 0, whole[k] / 3)
    J = whole[:height, :width] - whole[:height, width:] @ whole[height:, :width]
    rows, unknowns = by_svd(J)
    rows, unknowns = rows if height <= width else [], unknowns if height >= width else []
    jacobian = in_units(whole, seed, lifts)
    found = diagnose(jacobian)
    assert (found is not None) == bool(rows or unknowns)
    if found and height == width:
        assert named(found) == (rows, unknowns) and screened(jacobian)
    elif found:
        assert named(found)[int(height > width)] == (rows or unknowns)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("shape", [(5,), (20_000,), (40, 40), (8, 8, 8)], ids=str)
def test_a_pure_neumann_problem(shape, seed):
    jacobian, everything = in_units(laplacian(*shape), seed), list(range(np.prod(shape)))
    assert screened(jacobian) and named(diagnose(jacobian)) == (everything, everything)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    "matrix",
    [
        stencil([1, -2, 1], 20_000),
        stencil([1, -4, 6, -4, 1], 400),
        stencil([1, -4, 6, -4, 1], 40_000),
        stencil([-2, 1, 0], 3000),
        stencil([1.9, -2, 0.1], 3000),
        [[1, 1], [1, 1 + 1e-10]],
        [[1, 1e-300], [1e-200, 1]],
    ],
    ids=["second", "fourth", "fine fourth", "growth", "convection", "close", "tiny"],
)
def test_ill_conditioned_is_not_singular(matrix, seed):
    assert diagnose(in_units(matrix, seed)) is None


def test_a_small_matrix_needs_no_gap():
    assert diagnose(in_units(linalg.hilbert(30), 1)) and not diagnose(
        in_units(linalg.hilbert(7), 1)
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_floating_part_of_a_circuit(seed):
    grounded = laplacian(10, 10) + sparse.diags_array(1e-3 * (np.arange(100) == 0))
    found = diagnose(in_units(sparse.block_diag([grounded, laplacian(3)]), seed))
    assert named(found) == ([100, 101, 102], [100, 101, 102])


def test_many_null_vectors():
    blocks = sparse.kron(sparse.eye_array(3000), laplacian(3))
    assert diagnose(in_units(blocks, 1)).free_unknowns.size == 9000


@pytest.mark.parametrize("seed", [0, 1])
def test_a_fit_with_a_redundant_parameter(seed):
    t = np.linspace(0, 1, 5000)
    J = np.column_stack([np.exp(-t), t, 0.3 * np.exp(-t), t**2])
    assert list(diagnose(in_units(J, seed)).free_unknowns) == [0, 2]
    assert diagnose(in_units(J[:, 1:], seed)) is None


def lifted_jacobian(f, x):
    system = lifter.freeze(f, x, auto=True)
    return LiftedMatrix.of(system.jacobian(system.expand(x)), (system.num_outputs, x.size))


def test_lifted_sums():
    def heating(x):
        return np.diff(np.pad(x, 1), 2) * x.size**2 + 2 * np.exp(-x) / np.mean(np.exp(-x)) ** 2

    x = np.linspace(0, 1, 20_000)
    jacobian = lifted_jacobian(heating, x)
    assert not screened(jacobian) and diagnose(jacobian) is None
    jacobian = lifted_jacobian(lambda x: x - np.mean(x), x)
    assert screened(jacobian) and diagnose(jacobian).free_unknowns.size == x.size


def test_the_words():
    def f(u):
        r = u - 1
        r[2, 1], r[1, 0] = 0, 2 * r[0, 1]
        return r

    found = singularity(lifted_jacobian(f, np.zeros((3, 2))), (3, 2), (3, 2))
    assert str(found) == (
        "No unknown changes F[2, 1]. No row changes with x[1, 0] and x[2, 1]. "
        "The rows F[0, 1] and F[1, 0] are dependent."
    )
    assert "x[0], x[1], x[2] and 47 more" in str(diagnose(in_units(laplacian(50), 0)))


@pytest.mark.parametrize("seed", range(6))
def test_conductances_that_differ_a_millionfold(seed):
    drops = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(1999, 2000))
    conductances = 10 ** np.random.default_rng(seed).uniform(-3, 3, 1999)
    floating = sparse.csr_array(drops.T @ sparse.diags_array(conductances) @ drops)
    assert diagnose(in_units(floating, seed)).free_unknowns.size == 2000
    assert diagnose(in_units(floating[1:, 1:], seed)) is None
