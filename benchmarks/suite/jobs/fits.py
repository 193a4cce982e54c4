"""Whole fits, from the model to the least cost, by lifter's defaults and by SciPy or GTSAM."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize
from scipy.spatial.transform import Rotation

import lifter

type Tools = dict[str, Callable[[], float]]


def least_cost(residual: Callable[..., Any], start: Any) -> float:
    fit = lifter.least_squares(residual, start)
    if not fit.success:
        raise ArithmeticError(fit.message)
    return fit.cost


def against_minpack(residual: Callable[..., Any], start: Any, repeats: int = 1) -> Tools:
    def by_minpack() -> float:
        return optimize.least_squares(residual, start, method="lm").cost

    return {
        "lifter": lambda: sum(least_cost(residual, start) for _ in range(repeats)),
        "scipy": lambda: sum(by_minpack() for _ in range(repeats)),
    }


def optimised_by_gtsam(graph: Any, values: Any) -> float:
    import gtsam

    settings = gtsam.LevenbergMarquardtParams()
    settings.setRelativeErrorTol(1e-9)
    settings.setAbsoluteErrorTol(0)
    return graph.error(gtsam.LevenbergMarquardtOptimizer(graph, values, settings).optimize())


def ringing(samples: int, repeats: int = 1) -> Tools:
    """A damped oscillation with an offset."""
    t = np.linspace(0, 8, samples)

    def signal(p: Any) -> Any:
        return p[0] * np.exp(-p[1] * t) * np.cos(p[2] * t + p[3]) + p[4]

    measured = signal([3, 0.4, 2, 0.3, 0.5]) + np.random.default_rng(0).normal(0, 0.05, samples)
    return against_minpack(lambda p: signal(p) - measured, np.array([2, 0.2, 1.9, 0, 0]), repeats)


def pose_graph(side: int = 182) -> Tools:
    """A robot sweeps a square row by row, and recognises half of the places in the last row."""
    random, visit = np.random.default_rng(0), np.arange(side * side).reshape(side, side)
    visit[1::2] = visit[1::2, ::-1]
    true = np.empty((visit.size, 3))
    true[visit, 1], true[visit, 0] = np.indices(visit.shape)
    true[:, 2] = np.pi * (true[:, 1] % 2) + random.normal(0, 0.1, visit.size)
    closes = random.random((side - 1, side)) < 0.5
    first = np.r_[: visit.size - 1, visit[:-1][closes]]
    second = np.r_[1 : visit.size, visit[1:][closes]]

    def relative(poses: Any) -> Any:
        dx, dy, turn = (poses[second] - poses[first]).T
        cos, sin = np.cos(poses[first, 2]), np.sin(poses[first, 2])
        return np.column_stack([cos * dx + sin * dy, cos * dy - sin * dx, turn])

    measured = relative(true) + random.normal(0, 0.02, (first.size, 3))
    start = true + random.normal(0, 0.2, true.shape)

    def residual(poses: Any) -> Any:
        error = relative(poses) - measured
        error[:, 2] = (error[:, 2] + np.pi) % (2 * np.pi) - np.pi
        return np.concatenate([error.ravel(), poses[0] - true[0]])

    def by_gtsam() -> float:
        import gtsam

        graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
        noise = gtsam.noiseModel.Unit.Create(3)
        graph.add(gtsam.PriorFactorPose2(0, gtsam.Pose2(*true[0]), noise))
        for a, b, motion in zip(first.tolist(), second.tolist(), measured.tolist(), strict=True):
            graph.add(gtsam.BetweenFactorPose2(a, b, gtsam.Pose2(*motion), noise))
        for key, pose in enumerate(start.tolist()):
            values.insert(key, gtsam.Pose2(*pose))
        return optimised_by_gtsam(graph, values)

    return {"lifter": partial(least_cost, residual, start), "gtsam": by_gtsam}


def rotated(vectors: Any, turns: Any) -> Any:
    """By Rodrigues' formula. Each turn is an axis times an angle."""
    angle = np.sqrt(np.sum(turns * turns, axis=1, keepdims=True))
    axis, cos = turns / angle, np.cos(angle)
    along = np.sum(axis * vectors, axis=1, keepdims=True) * (1 - cos)
    return cos * vectors + np.sin(angle) * np.cross(axis, vectors) + along * axis


def bundle_adjustment(num_cameras: int = 300, num_points: int = 100_000) -> Tools:
    """Photographs from all around a monument, shaped like Agarwal et al.'s (2010) collections.

    A camera has a pose, a focal length and two terms of distortion. A point is seen 4.5 times on
    average, mostly by two or three neighbours. Nothing fixes the scene's place, turn or scale.
    """
    random = np.random.default_rng(0)
    bearing = 2 * np.pi * np.arange(num_cameras) / num_cameras
    turns = Rotation.from_euler("yx", np.c_[bearing, random.uniform(0.1, 0.6, num_cameras)])
    shifts = random.normal([0, 0, 8], [0.5, 0.5, 1], (num_cameras, 3))
    lenses = random.normal([800, -0.05, 0.01], [50, 0.01, 0.002], (num_cameras, 3))
    cameras = np.c_[turns.as_rotvec(), shifts, lenses]
    points = random.uniform(-2, 2, (num_points, 3))
    views = np.minimum(1 + random.geometric(1 / 3.5, num_points), 24)
    point = np.repeat(np.arange(num_points), views)
    gaps = random.integers(max(1, num_cameras // 100), num_cameras // 24 + 1, point.size)
    gaps[np.cumsum(views) - views] = random.integers(0, num_cameras, num_points)
    camera = np.cumsum(gaps) % num_cameras

    def pixels(cameras: Any, points: Any) -> Any:
        own = cameras[camera]
        ahead = rotated(points[point], own[:, :3]) + own[:, 3:6]
        plane = ahead[:, :2] / ahead[:, 2:]
        r2 = np.sum(plane * plane, axis=1)
        return plane * (own[:, 6] * (1 + r2 * (own[:, 7] + r2 * own[:, 8])))[:, None]

    seen = pixels(cameras, points) + random.normal(0, 0.5, (point.size, 2))
    cameras = random.normal(cameras, [0.01] * 3 + [0.05] * 3 + [10, 0.01, 0.002])
    points = random.normal(points, 0.05)

    def by_gtsam() -> float:
        import gtsam

        graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
        noise = gtsam.noiseModel.Unit.Create(2)
        for pixel, a, b in zip(seen, camera.tolist(), (num_cameras + point).tolist(), strict=True):
            graph.add(gtsam.GeneralSFMFactorCal3Bundler(pixel, noise, a, b))
        for key, own in enumerate(cameras):
            pose = gtsam.Pose3(gtsam.Rot3.Rodrigues(own[:3]), own[3:6]).inverse()
            lens = gtsam.Cal3Bundler(*own[6:], 0, 0)
            values.insert(key, gtsam.PinholeCameraCal3Bundler(pose, lens))
        for key, place in enumerate(points, num_cameras):
            values.insertPoint3(key, place)
        return optimised_by_gtsam(graph, values)

    ours = partial(least_cost, lambda scene: pixels(*scene) - seen, (cameras, points))
    return {"lifter": ours, "gtsam": by_gtsam}


def dose_responses(curves: int = 100) -> Tools:
    """Hill's curve through a few wells for each compound."""
    dose, random = np.repeat(np.linspace(-9, -4, 12), 3), np.random.default_rng(0)

    def response(p: Any) -> Any:
        return p[0] + (p[1] - p[0]) / (1 + 10 ** (p[3] * (p[2] - dose)))

    true = random.normal([5, 95, -6.5, 1.2], [2, 4, 0.4, 0.15], (curves, 4))
    plates = [response(p) + random.normal(0, 3, dose.size) for p in true]
    start = np.array([1.0, 100, -6, 1])
    each = [against_minpack(lambda p, y=y: response(p) - y, start) for y in plates]
    return {tool: lambda tool=tool: sum(job[tool]() for job in each) for tool in each[0]}


def spectrum(channels: int = 100_000, peaks: int = 8) -> Tools:
    """Overlapping Lorentzian lines on a sloping background."""
    energy, random = np.linspace(0, 10, channels), np.random.default_rng(0)

    def counts(p: Any) -> Any:
        lines = (h / (1 + ((energy - at) / width) ** 2) for h, at, width in p[2:].reshape(-1, 3))
        return p[0] + p[1] * energy + sum(lines)

    heights, widths = random.uniform(1, 5, peaks), random.uniform(0.15, 0.4, peaks)
    true = np.r_[0.5, 0.1, np.c_[heights, np.linspace(1, 9, peaks), widths].ravel()]
    measured = counts(true) + random.normal(0, 0.1, channels)
    start = true + np.r_[0.3, -0.05, random.normal(0, [0.4, 0.08, 0.04], (peaks, 3)).ravel()]
    return against_minpack(lambda p: counts(p) - measured, start)


def survey(side: int = 170) -> Tools:
    """Stations on a rough grid, placed by the distances between neighbours and by a few fixes."""
    random, number = np.random.default_rng(0), np.arange(side * side).reshape(side, side)
    true = np.indices(number.shape).reshape(2, -1).T + random.uniform(-0.2, 0.2, (number.size, 2))
    first = np.concatenate([number[1:], number[:, 1:], number[1:, 1:], number[1:, :-1]], None)
    second = np.concatenate([number[:-1], number[:, :-1], number[:-1, :-1], number[:-1, 1:]], None)
    fixed = random.choice(number.size, 20, replace=False)

    def distances(places: Any) -> Any:
        return np.linalg.norm(places[first] - places[second], axis=1)

    measured = distances(true) + random.normal(0, 0.01, first.size)
    start = true + random.normal(0, 0.1, true.shape)

    def residual(places: Any) -> Any:
        return np.concatenate([distances(places) - measured, (places - true)[fixed].ravel()])

    def by_gtsam() -> float:
        import gtsam

        graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
        one, two = (gtsam.noiseModel.Unit.Create(size) for size in (1, 2))
        for a, b, distance in zip(first.tolist(), second.tolist(), measured.tolist(), strict=True):
            graph.add(gtsam.RangeFactor2(a, b, distance, one))
        for key in fixed.tolist():
            graph.add(gtsam.PriorFactorPoint2(key, true[key], two))
        for key, place in enumerate(start):
            values.insert(key, place)
        return optimised_by_gtsam(graph, values)

    return {"lifter": partial(least_cost, residual, start), "gtsam": by_gtsam}


def drug_trial(subjects: int = 20_000) -> Tools:
    """Each subject has a clearance and a volume, near the population's, and all absorb alike."""
    hours, random = np.array([0.25, 0.5, 1, 2, 4, 6, 9, 12, 24]), np.random.default_rng(0)

    def levels(p: Any) -> Any:
        uptake, (rate, volume) = np.exp(p[0]), np.exp(p[3:].reshape(2, -1, 1))
        decays = np.exp(-rate * hours) - np.exp(-uptake * hours)
        return 100 * uptake / (volume * (uptake - rate)) * decays

    true = np.r_[0.4, -2, 3, random.normal([[-2], [3]], 0.3, (2, subjects)).ravel()]
    measured = levels(true) + random.normal(0, 0.2, (subjects, hours.size))

    def residual(p: Any) -> Any:
        spread = p[3:].reshape(2, -1) - p[1:3, None]
        return np.concatenate([(levels(p) - measured) / 0.2, spread / 0.3], None)

    start = np.r_[0.1, -1.7, 2.7, np.repeat([-1.7, 2.7], subjects)]
    pattern = lifter.jacobian(residual)(start) != 0  # SciPy is given this for nothing

    def by_scipy() -> float:
        return optimize.least_squares(residual, start, jac_sparsity=pattern).cost

    return {"lifter": partial(least_cost, residual, start), "scipy": by_scipy}


JOBS: dict[str, Callable[[], Tools]] = {
    "small/fits": partial(ringing, 200, repeats=100),
    "fit/long_curve": partial(ringing, 1_000_000),
    "fit/pose_graph": pose_graph,
    "fit/bundle_adjustment": bundle_adjustment,
    # The solver was not tuned on these.
    "small/dose_responses": dose_responses,
    "fit/spectrum": spectrum,
    "fit/survey": survey,
    "fit/drug_trial": drug_trial,
}
