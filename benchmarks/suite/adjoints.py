"""The cost of `linearize`'s products and of `factors`, in plain calls of the function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lifter
from suite.isolation import Result
from suite.models import bratu_comprehension, heating
from suite.session import WHOLE_SECTION, Report, Session
from suite.tables import comparison, cost_row, figure, part, size_label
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
    return Report(comparison(rows))
