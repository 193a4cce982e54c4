"""The two routes to a Jacobian, by blocks and by colours, and the one that the default takes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lifter
from lifter_runtime.planning.cache import plans
from suite.isolation import Result
from suite.models import heating
from suite.session import Report, Session
from suite.tables import duration, size_label, table
from suite.timing import in_turn, least, load_lifter

Model = Callable[[np.ndarray], Any]
METHODS = {"blocks": "blocks", "colours": "colors", "default": None}


def diffusion_fit(steps: int) -> Model:
    """A line of 200 points, with a diffusivity and a polynomial source to fit."""

    def f(p: np.ndarray) -> np.ndarray:
        u = np.sin(np.linspace(0, 3, 200))
        for _ in range(steps):
            source = 0.0
            for coefficient in p[1:]:
                source = source * u + coefficient
            u = u + 0.1 * p[0] * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + 1e-5 * source
        return u

    return f


def predator_prey_fit(steps: int) -> Model:
    def f(p: np.ndarray) -> np.ndarray:
        prey, predators, seen = 1.0, 0.5, []
        for _ in range(steps):
            eaten = prey * predators
            prey += 1e-3 * (p[0] * prey - p[1] * eaten)
            predators += 1e-3 * (p[2] * eaten - p[3] * predators)
            seen.append(prey)
        return np.array(seen)

    return f


def dense_layers(width: int, depth: int) -> Model:
    """A small network, applied to each `width` unknowns in turn."""
    layers = np.random.default_rng(0).normal(0, width**-0.5, (depth, width, width))

    def f(x: np.ndarray) -> np.ndarray:
        y = x.reshape(-1, width)
        for weights in layers:
            y = np.tanh(y @ weights)
        return y

    return f


def peaks(points: int) -> Model:
    t = np.linspace(0, 1, points)
    return lambda p: sum(a * np.exp(-((t - b) ** 2) / c) for a, b, c in p.reshape(-1, 3))


def lifted_heating() -> Model:
    return lifter.lift("s")(heating)


def cases(scale: int) -> dict[str, tuple[Callable[[], Model], int]]:
    """What makes each model, and its number of unknowns. `scale` divides the sizes."""
    steps, n = 1000 // scale, 1_000_000 // scale**2
    return {
        f"2 parameters, {steps:,} array steps": (partial(diffusion_fit, steps), 2),
        f"6 parameters, {steps:,} array steps": (partial(diffusion_fit, steps), 6),
        f"4 parameters, {steps:,} scalar steps": (partial(predator_prey_fit, steps), 4),
        "20 peaks on 10,000 points": (partial(peaks, 10_000), 60),
        "one dense 60 x 60 layer": (partial(dense_layers, 60, 1), 60),
        "four dense 60 x 60 layers": (partial(dense_layers, 60, 4), 60),
        "two 8 x 8 layers in 1,000 cells": (partial(dense_layers, 8, 2), 8000),
        f"lifted heating, n = {size_label(n // 10)}": (lifted_heating, n // 10),
        f"lifted heating, n = {size_label(n)}": (lifted_heating, n),
    }


def measure(make: Callable[[], Model], n: int) -> Result:
    load_lifter(solvers=False)
    f, x = make(), np.linspace(0.1, 0.9, n)

    def first(method: str | None, compile: bool | None = None) -> lifter.System:
        system = lifter.freeze(f, x, method=method, compile=compile)
        system.jacobian(system.expand(x))
        return system

    def warm(method: str | None) -> float:
        system = first(method, compile=True)
        points, out = [system.expand(x), system.expand(1.01 * x)], system.sparsity
        return least(lambda k: system.jacobian(points[k], out=out))

    set_up = in_turn({name: partial(first, m) for name, m in METHODS.items()}, 2, plans.clear)
    return {"set-up": set_up, "warm": {name: warm(m) for name, m in METHODS.items()}}


def run(session: Session) -> Report:
    columns = [(stage, name) for stage in ("set-up", "warm") for name in METHODS]
    rows = []
    for label, case in cases(10 if session.quick else 1).items():
        result = session.measure(("routes", label), measure, *case, seconds=180)
        rows.append([label, *[result.get("failed") or duration(result[s][n]) for s, n in columns]])
    return Report(table(["Program", *[f"{s.capitalize()}, {n}" for s, n in columns]], rows))
