"""scikit-learn's metrics and kernels."""

import numpy as np
import pytest

from oracles import check_derivatives

metrics = pytest.importorskip("sklearn.metrics")
X = np.array([0.3, 0.2, 0.6, 0.9])
POINTS = np.array([[0.1, 0.5], [1.2, 0.4], [0.8, 1.5]])


@pytest.mark.parametrize(
    "name", ["mean_squared_error", "mean_absolute_error", "r2_score", "log_loss"]
)
def test_scores(name):
    check_derivatives(lambda x: getattr(metrics, name)([0, 1, 1, 0], x, sample_weight=1 + x), X)


@pytest.mark.parametrize(
    "name",
    [
        "rbf_kernel",
        "cosine_similarity",
        "euclidean_distances",
        "chi2_kernel",
        "haversine_distances",
    ],
)
def test_pairwise(name):
    check_derivatives(lambda x: getattr(metrics.pairwise, name)(x.reshape(2, 2), POINTS), X)


def test_distances_among_the_points_themselves():
    check_derivatives(lambda x: metrics.pairwise.haversine_distances(x.reshape(2, 2)), X)
