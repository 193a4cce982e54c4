"""Distances and rotations of `scipy.spatial`."""

import numpy as np
import pytest
from scipy.spatial import distance
from scipy.spatial.transform import Rotation, Slerp

import lifter
from oracles import assert_close, check_derivatives, check_quickly, differences

RANDOM = np.random.default_rng(5)
CLOUD, X = RANDOM.uniform(0.5, 2, (4, 3)), RANDOM.uniform(0.3, 1.2, 6)
FIXED = Rotation.from_rotvec([0.3, -1.0, 2.0])
WEIGHTS = np.array([1.0, 2.0, 0.5])
METRICS = (
    "euclidean sqeuclidean cityblock chebyshev minkowski cosine correlation canberra braycurtis"
)


def flat(*results):
    return np.concatenate([np.ravel(result) for result in results])


def assert_jacobian(f, x):
    assert_close(lifter.jacobian(f)(x), differences(f, x), 1e-6, 1e-3)


@pytest.mark.parametrize("metric", METRICS.split())
def test_weighted_metric(metric):
    def f(x):
        points, pair = x.reshape(2, 3), getattr(distance, metric)
        many = distance.cdist(points, CLOUD, metric), distance.pdist(points, metric, w=WEIGHTS)
        return flat(*many, pair(*points))

    assert_jacobian(f, X)


@pytest.mark.parametrize(
    "metric", ["seuclidean", "mahalanobis", "js", "hamming", lambda u, v: np.sin(u @ v)]
)
def test_other_metric(metric):
    assert_jacobian(lambda x: distance.cdist(x.reshape(2, 3), CLOUD, metric), X)


def test_distances_among_points():
    def f(x):
        points = x.reshape(3, 2)
        square = distance.squareform(distance.pdist(points, "minkowski", p=3))
        return flat(square, distance.squareform(distance.cdist(points, points)))

    assert check_derivatives(f, X).nnz == 9 * 4


def forms(r):
    euler = [r.as_euler(axes) for axes in ("xyz", "ZYX", "zxz", "YZY")]
    return flat(r.as_quat(), r.as_matrix(), r.as_rotvec(), r.as_mrp(), r.magnitude(), *euler)


ROTATIONS = {
    "rotvec": lambda x: Rotation.from_rotvec(x.reshape(2, 3) * 100, degrees=True),
    "quat": lambda x: Rotation.from_quat(-x[:4]),
    "mrp": lambda x: Rotation.from_mrp(x[:3]).inv(),
    "euler": lambda x: Rotation.from_euler("zyx", x[:3]) * Rotation.from_euler("XY", x[3:5]),
    "one angle": lambda x: FIXED * Rotation.from_euler("z", x[0]) * FIXED,
    "matrix": lambda x: Rotation.from_matrix(Rotation.from_rotvec(2 * x[:3]).as_matrix()),
    "skewed": lambda x: Rotation.from_matrix(FIXED.as_matrix() + 0.1 * np.outer(x[:3], x[3:])),
    "aligned": lambda x: Rotation.align_vectors(x.reshape(2, 3), CLOUD[:2], x[:2])[0],
    "power": lambda x: FIXED ** x[0],
    "several": lambda x: Rotation.concatenate([FIXED, *Rotation.from_mrp(x.reshape(2, 3))])[1:],
    "fixed slerp": lambda x: Slerp([0, 1, 2], Rotation.from_rotvec(CLOUD[:3]))(x[:2]),
    "slerp": lambda x: Slerp([0, 2], Rotation.from_rotvec(x.reshape(2, 3)))(x[0]),
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_rotation(name):
    assert_jacobian(lambda x: forms(ROTATIONS[name](x)), X)


def test_applying_rotations():
    def f(x):
        both = Rotation.from_rotvec(x.reshape(2, 3))
        mean = both.mean().apply(CLOUD[0])
        return flat(both[0].apply(CLOUD), both.apply(x[:3], inverse=True), FIXED.apply(x[3:]), mean)

    check_quickly(f, X)


def test_rotations_are_smooth_at_zero():
    def f(x):
        r = Rotation.from_rotvec(x)
        back = Rotation.from_matrix(r.as_matrix()).as_rotvec()
        return flat(r.apply(CLOUD[0]), back, r.as_euler("xyz"), r.magnitude() ** 2)

    check_quickly(f, X[:3], elsewhere=np.zeros(3), scale=1e-3)
    assert_jacobian(f, np.zeros(3))


@pytest.mark.filterwarnings("ignore:Gimbal lock")
def test_gimbal_lock_is_refused():
    with pytest.raises(lifter.TraceError, match="gimbal lock"):
        lifter.jacobian(lambda x: Rotation.from_rotvec(x).as_euler("zxz"))(np.zeros(3))
