"""Reprojection errors of 3-D points seen by pinhole cameras with rotation vectors (more rows than
unknowns).

Idioms: slicing and reshape of one parameter vector, index gathers, np.cross,
np.linalg.norm(axis=1), /= on a view, ravel.
"""

import numpy as np

LIFT = ()
SQUARE = False
LOOPS = False


def problem(n):
    rng = np.random.default_rng(13)
    ncam = max(3, n // 36)
    npts = max(8, (n - 6 * ncam) // 3)
    cams = np.hstack([rng.normal(0, 0.1, (ncam, 3)), rng.normal(0, 0.5, (ncam, 3))])
    pts = rng.uniform(-1, 1, (npts, 3)) + [0, 0, 6]
    pt_id = np.repeat(np.arange(npts), 3)
    cam_id = (pt_id * ncam // npts + np.tile([0, 1, 2], npts)) % ncam
    seen = to_pixels(pts[pt_id], cams[cam_id], 500.0) + rng.normal(0, 0.3, (pt_id.size, 2))
    x = np.hstack([cams.ravel(), pts.ravel()])
    return x + rng.normal(0, 0.01, x.size), (ncam, cam_id, pt_id, seen, 500.0)


def to_pixels(X, pose, focal):
    w = pose[:, :3]
    angle = np.linalg.norm(w, axis=1)[:, None]
    k = w / angle
    kxX = np.cross(k, X)
    Xc = X + np.sin(angle) * kxX + (1 - np.cos(angle)) * np.cross(k, kxX)
    Xc += pose[:, 3:]
    uv = Xc[:, :2]
    uv /= Xc[:, 2:3]
    return focal * uv


def residual(params, ncam, cam_id, pt_id, seen, focal):
    cams = params[: 6 * ncam].reshape(ncam, 6)
    pts = params[6 * ncam :].reshape(-1, 3)
    return (to_pixels(pts[pt_id], cams[cam_id], focal) - seen).ravel()
