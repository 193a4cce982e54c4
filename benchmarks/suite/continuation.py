"""Branches round a fold, against a hand-written arclength loop and pycont-lite."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.sparse import csc_array, diags_array, kronsum
from scipy.sparse.linalg import splu

import lifter
from suite.isolation import Result
from suite.repository import example
from suite.session import Report, Session
from suite.tables import comparison, cost_row, duration, size_label, speedup_row
from suite.timing import load_lifter, timed

BRATU, HEATING = example("bratu_diagram"), example("heating_diagram")
HOTTEST = 5  # as in the example's callback
TOLERANCE = 1e-8  # lifter's default
AGREEMENT = 1e-6
# The hand-written loop's steps, and the angle in radians that it aims to turn by in each.
FIRST_STEP, LONGEST_STEP, TURN = 0.1, 0.6, 0.3
REACTOR = {"peclet": 5.0, "heat": 0.5, "gamma": 25.0, "cooling": 2.5}


def by_hand(shape: tuple[int, ...]) -> tuple[float, int]:
    """Keller's method with the exact Jacobian: one `splu` and two solves for each Newton step.

    It gives the fold, found by secants, and its number of points. It seeks no branch points.
    """
    n = shape[0]
    line = diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n)) * (n + 1) ** 2
    laplacian = csc_array(kronsum(line, line) if len(shape) == 2 else line)
    size, ordering = laplacian.shape[0], "MMD_AT_PLUS_A" if len(shape) == 2 else "NATURAL"
    weights = np.append(np.full(size, 1 / size), 1.0)

    def step(y: np.ndarray, tangent: np.ndarray, length: float) -> tuple[Any, Any]:
        y, normal = y + length * tangent, weights * tangent
        for _ in range(6):
            source = np.exp(y[:-1])
            factors = splu(laplacian + diags_array(y[-1] * source, format="csc"), ordering)
            velocity = np.append(factors.solve(-source), 1.0)
            change = np.append(factors.solve(-(laplacian @ y[:-1] + y[-1] * source)), 0.0)
            change -= velocity * (normal @ change) / (normal @ velocity)
            y = y + change
            if abs(change).max() < TOLERANCE:
                return y, velocity * np.sign(normal @ velocity) / np.sqrt(weights @ velocity**2)
        return None, None

    y, tangent = step(np.zeros(size + 1), np.append(np.zeros(size), 1.0), 0.0)
    length, count, fold = FIRST_STEP, 1, np.nan
    while y[:-1].max() <= HOTTEST:
        end, heading = step(y, tangent, length)
        if end is None:
            length /= 2
            continue
        if tangent[-1] * heading[-1] < 0:
            (a, slope_a), (b, slope_b) = (0.0, tangent[-1]), (length, heading[-1])
            while abs(slope_b) > TOLERANCE:
                a, slope_a, b = b, slope_b, b - slope_b * (b - a) / (slope_b - slope_a)
                at, direction = step(y, tangent, b)
                fold, slope_b = at[-1], direction[-1]
        turn = np.sqrt(weights @ (heading - tangent) ** 2)
        length = min(length * np.clip(TURN / turn, 0.5, 2), LONGEST_STEP)
        y, tangent, count = end, heading, count + 1
    return fold, count


def by_pycont(shape: tuple[int, ...]) -> tuple[float, int]:
    """It takes no Jacobian. The rows are scaled by h², so that its tolerance can be met."""
    from pycont import arclengthContinuation

    n = shape[0]
    options = {"initial_directions": "increase_p", "param_min": 0.55}  # where u is about 5
    options |= {"analyze_stability": False, "bifurcation_detection": False}
    longest = 0.1 * n**0.5  # it measures by the sum of squares
    result = arclengthContinuation(
        lambda u, lam: BRATU.bratu(u, lam) / (n + 1) ** 2,
        lifter.solve(BRATU.bratu, np.zeros(n), args=(1.0,)).x,
        *(1.0, 1e-6, longest, 0.05, 200, options, "off"),
    )
    folds = [event.p for event in result.events if event.kind == "LP"]
    return folds[0] if folds else np.nan, sum(len(branch.p_path) for branch in result.branches)


def reactor(y: np.ndarray, damkohler: float) -> np.ndarray:
    """The tubular reactor of Heinemann and Poore (1981), which has folds and Hopf points."""
    peclet, heat, gamma, cooling = REACTOR.values()
    (c, T), h = y, 1 / y.shape[1]
    inlet = (y[:, :1] * (1 - peclet * h / 2) + peclet * h) / (1 + peclet * h / 2)
    padded = np.hstack([inlet, y, y[:, -1:]])
    transport = np.diff(padded, 2) / (peclet * h * h) - (padded[:, 2:] - padded[:, :-2]) / (2 * h)
    rate = damkohler * c * np.exp(gamma - gamma / T)
    return transport + np.array([-rate, heat * rate - cooling * (T - 1)])


def by_lifter(model: str, shape: tuple[int, ...], stability: bool) -> tuple[float, int]:
    follow = partial(lifter.continuation, stability=stability)
    if model == "bratu":
        branch = follow(BRATU.bratu, np.zeros(shape), "lam", (0, 10), callback=BRATU.hot_enough)
    elif model == "heating":
        start, stop = np.zeros(shape), HEATING.hot_enough
        branch = follow(HEATING.heating, start, "lam", (0, 10), (3.0,), callback=stop)
    else:
        branch = follow(reactor, np.ones(shape), "damkohler", (0, 0.3))
    assert branch.success, branch.message
    return next(e.parameter for e in branch.events if e.kind == "fold"), len(branch.parameter)


def measure(work: Callable[..., tuple[float, int]], *arguments: Any) -> Result:
    """The first call on this problem, so tracing and compiling count, but imports don't."""
    load_lifter()
    lifter.continuation(lambda x, p: p - x**3 - np.arange(1, 301) * x, np.zeros(300), "p", (0, 1))
    seconds, (fold, _) = timed(lambda: work(*arguments))
    return {"seconds": seconds, "fold": fold} if np.isfinite(fold) else {"failed": "no fold"}


def run(session: Session) -> Report:
    n, side, small = (1000, 30, 30) if session.quick else (10_000, 100, 100)

    def measured(name: str, work: Any, *arguments: Any, **options: Any) -> Result:
        key = "continuation", name, *[str(each).replace(" ", "") for each in arguments]
        return session.measure(key, measure, work, *arguments, **options)

    def against(what: str, ours: Result, theirs: Result) -> list[str]:
        if "failed" in theirs and "seconds" in ours:
            return [what, duration(ours["seconds"]), theirs["failed"], ""]
        if "fold" in ours and (error := abs(theirs["fold"] / ours["fold"] - 1)) > AGREEMENT:
            what += f", whose fold is out by {error:.1%}"
        return speedup_row(what, ours, theirs)

    ours = partial(measured, "lifter", by_lifter)
    absent = "" if find_spec("pycont") else "not installed"
    too_slow = absent or ("skipped" if session.quick else "")  # it runs to the time limit
    pycont = partial(measured, "pycont", by_pycont, ours=False, skip=absent)
    line, square = ours("bratu", (n,), False), ours("bratu", (side, side), False)
    stable, name = ours("bratu", (n,), True), f"Bratu, n = {size_label(n)}"
    rows = [
        against(f"{name}, against the hand-written loop", line, measured("hand", by_hand, (n,))),
        against(f"{name}, against pycont-lite", line, pycont((n,), skip=too_slow)),
        against(
            f"Bratu, n = {small}, against pycont-lite",
            ours("bratu", (small,), False),
            pycont((small,)),
        ),
        against(
            f"Bratu, {side}², against the hand-written loop",
            square,
            measured("hand", by_hand, (side, side)),
        ),
        cost_row(f"{name}, with stability against without", stable, line),
    ]
    others = (
        (f"Bratu, {side}²", "bratu", (side, side)),
        (f"nonlocal heating, n = {size_label(n)}", "heating", (n,)),
        (f"tubular reactor, 2 x {n // 10}", "reactor", (2, n // 10)),
    )
    for what, *problem in others:
        without = square if "bratu" in problem else ours(*problem, False)
        rows.append(cost_row(f"{what}, likewise", ours(*problem, True), without))
    for what, stability, unit in ("without", False, line), ("with", True, stable):
        growth = f"Bratu {what} stability, n = {size_label(10 * n)} against {size_label(n)}"
        rows.append(cost_row(growth, ours("bratu", (10 * n,), stability), unit))
    return Report(comparison(rows), packages=() if absent else ("pycont-lite",))
