"""P1 finite elements for -div((1 + u^2) grad u) = f on a jittered, renumbered triangle mesh with
fixed edge values.

Idioms: index-array gather, np.einsum, .mean(axis=1), np.add.at scatter, constant boolean mask.
"""

import numpy as np

LIFT = ()
SQUARE = True
LOOPS = False


def problem(n):
    m = max(4, int(round(n**0.5)))
    rng = np.random.default_rng(10)
    i, j = np.divmod(np.arange(m * m), m)
    edge = (i == 0) | (j == 0) | (i == m - 1) | (j == m - 1)
    pts = np.column_stack([i, j]) + ~edge[:, None] * rng.uniform(-0.2, 0.2, (m * m, 2))
    pts /= m - 1
    a = np.flatnonzero((i < m - 1) & (j < m - 1))
    b, c, d = a + m, a + m + 1, a + 1
    flip = rng.random(a.size) < 0.5
    tri = np.vstack(
        [
            np.column_stack([a, b, np.where(flip, d, c)]),
            np.column_stack([np.where(flip, b, a), c, d]),
        ]
    )
    order = rng.permutation(m * m)
    pts, edge, tri = pts[order], edge[order], np.argsort(order)[tri]

    px, py = pts[tri, 0], pts[tri, 1]
    gx = np.roll(py, -1, 1) - np.roll(py, 1, 1)
    gy = np.roll(px, 1, 1) - np.roll(px, -1, 1)
    area = 0.5 * (px * gx).sum(1)
    grads = np.stack([gx, gy], axis=2) / (2 * area[:, None, None])
    return 0.5 * pts[:, 0] + 0.1, (tri, grads, area, edge, pts[:, 0] ** 2, 8.0)


def residual(u, tri, grads, area, edge, u_edge, f):
    ue = u[tri]
    gu = np.einsum("ea,ead->ed", ue, grads)
    k = 1 + ue.mean(axis=1) ** 2
    local = np.einsum("e,ed,ead->ea", k * area, gu, grads) - f * area[:, np.newaxis] / 3
    R = np.zeros(u.shape[0])
    np.add.at(R, tri, local)
    R[edge] = u[edge] - u_edge[edge]
    return R
