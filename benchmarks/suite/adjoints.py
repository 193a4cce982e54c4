"""The cost of `linearize`'s products and of `factors`, and how that of `eigenvalues` grows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import eigs

import lifter
from suite.isolation import Result
from suite.models import bratu_comprehension, heating
from suite.session import WHOLE_SECTION, Report, Session
from suite.tables import comparison, cost_row, duration, figure, part, size_label, table
from suite.timing import in_turn

LABELS = {
    "product": "`J @ v`, {heating}",
    "transposed product": "`J.T @ w`, {heating}",
    "solve": "`J.solve(b)`, once factored, {heating}",
    "transposed solve": "`J.T.solve(g)`, once factored, {heating}",
    "linearize": "`linearize` at a new point, {heating}",
    "factors": "`factors`, {bratu}",
    "jacobian": "its `.jacobian()`, {bratu}",
}


def measure(n: int, loop_n: int) -> Result:
    def beside(plain: Callable[[], Any], work: Callable[[], Any], rounds: int) -> Result:
        return in_turn({"seconds": work, "plain": plain}, rounds)

    random = np.random.default_rng(0)
    x, v = random.random((2, n))
    J, plain = lifter.linearize(heating, x), partial(heating, x)
    result = {
        "product": beside(plain, lambda: J @ v, 15),
        "transposed product": beside(plain, lambda: J.T @ v, 15),
        "solve": beside(plain, lambda: J.solve(v), 4),
        "transposed solve": beside(plain, lambda: J.T.solve(v), 4),
        "linearize": beside(plain, lambda: lifter.linearize(heating, v), 4),
    }
    y = random.random(loop_n)
    factors, plain = (
        partial(lifter.factors, bratu_comprehension, y),
        partial(bratu_comprehension, y),
    )
    result["factors"] = beside(plain, factors, 3)
    result["jacobian"] = beside(plain, factors().jacobian, 3)
    return result


def _diffusion(u: np.ndarray) -> np.ndarray:
    return np.diff(np.pad(u, [(0, 0)] * (u.ndim - 1) + [(1, 1)]), 2) * (u.shape[-1] + 1) ** 2


def _bratu(u: np.ndarray) -> np.ndarray:
    return _diffusion(u) + np.exp(u)


def _brusselator(y: np.ndarray) -> np.ndarray:
    """In deviations from its uniform state, just past the Hopf point."""
    u, v = y.reshape(2, -1) + np.array([[2.0], [2.725]])
    reaction = np.stack([2 - 6.45 * u + u * u * v, 5.45 * u - u * u * v])
    return (_diffusion(y.reshape(2, -1)) * [[0.024], [0.012]] + reaction).ravel()


SPECTRA = {"Bratu": _bratu, "Brusselator": _brusselator, "heating": heating}
EIGENVALUES = 4


def measure_spectrum(name: str, n: int) -> Result:
    """Each side starts from the function. SciPy's needs a sparse J, and finds those nearest 0."""
    f, x, found = SPECTRA[name], np.zeros(n), {}

    def ours() -> None:
        found["ours"] = lifter.linearize(f, x).eigenvalues(EIGENVALUES)

    def theirs() -> None:
        J = lifter.jacobian(f)(x).tocsc()
        found["theirs"] = eigs(J, EIGENVALUES, sigma=0, return_eigenvectors=False, rng=0)

    result = in_turn({"seconds": ours} | ({} if f is heating else {"eigs": theirs}), 2)
    tops = [values.real.max() for values in found.values()]
    if np.ptp(tops) > 1e-14 * n**2:  # rounding moves them by about ε times J's largest entry
        raise AssertionError(f"the rightmost eigenvalues differ: {found}")
    return result


def spectrum_table(session: Session) -> str:
    sizes = (1000, 10_000) if session.quick else (10_000, 100_000, 1_000_000)
    rows = []
    for name, f in SPECTRA.items():
        results = [
            session.measure(("adjoints", "eigenvalues", name, str(n)), measure_spectrum, name, n)
            for n in sizes
        ]
        labels = {"seconds": f"`eigenvalues({EIGENVALUES})`", "eigs": "SciPy's `eigs(sigma=0)`"}
        for key in ["seconds"] if f is heating else labels:
            cells = [each.get("failed") or duration(each[key]) for each in results]
            rows.append([f"{labels[key]}, {name}", *cells])
    return table(["What", *[f"n = {size_label(n)}" for n in sizes]], rows)


def run(session: Session) -> Report:
    n, loop_n = (10_000, 1000) if session.quick else (1_000_000, 100_000)
    result = session.measure(("adjoints",), measure, n, loop_n, seconds=WHOLE_SECTION)
    problems = {
        "heating": f"heating, n = {size_label(n)}",
        "bratu": f"scalar-loop Bratu, n = {size_label(loop_n)}",
    }
    rows = []
    for name, label in LABELS.items():
        case = part(result, name)
        rows.append(cost_row(label.format(**problems), case, figure(case, "plain")))
    return Report(f"{comparison(rows)}\n\n{spectrum_table(session)}")
