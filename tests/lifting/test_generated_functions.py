"""Lift every name of generated functions that have loops, branches and shared storage."""

import itertools
import linecache
from typing import Any

import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from lifter import LiftError, lift
from lifting.checks import X, check

SCALARS, ARRAYS = ("a", "b"), ("p", "q")
OPENING = ["a = x.sum()", "b = x[0] * x[1]", "p = np.sin(x[:3])", "q = x[3:] * 0.5", "kept = []"]
RESULT = "return np.concatenate([p * a, q + b, *kept])"
# `{a}` and `{b}` are scalars, `{p}` and `{q}` arrays, and `{i}` an index.
STATEMENTS = [
    "{a} = np.sin({b} + x[{i}])",
    "{a} += 0.3 * np.cos({b})",
    "{a} = {a} + x[{i}] ** 2",
    "{a} *= 0.7",
    "{a} = {p}[{i}]",
    "{a}, {b} = np.tanh({b}), np.tanh({p} @ {q})",
    "{p} = {p} * np.sin({a} := np.cos({b}))",
    "{p} = np.tanh({q} * {a})",
    "{p} = {q}",
    "{p} = {q}[::-1]",
    "{p} += 0.2 * np.sin({q})",
    "{p}[{i}] = np.sin({q}[{i} - 1] + {a})",
    "{p}[1:] -= x[{i}]",
    "{p} = np.cumsum(np.sin({q})) * 0.4",
    "{p} = np.tanh({a}) * {q}[::-1].cumsum()[::-1] / 3",
    "{p} = {p}[::-1] - x[{i}]",
    "shrink({p})",
    "kept.append({p})",
    "kept.append(x[:2] * {a})",
]
CONDITIONS = ["x[{i}] > 0", "{a} > 0.123", "{p}[{i}] < 0.321"]
_numbers = itertools.count()


def shrink(array: np.ndarray) -> None:
    array *= 0.9


def indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


@st.composite
def blocks(draw: st.DrawFn, depth: int, counter: str | None) -> list[str]:
    def filled(templates: list[str]) -> str:
        (a, b), (p, q) = (
            [draw(st.sampled_from(names)) for _ in range(2)] for names in (SCALARS, ARRAYS)
        )
        i = draw(st.sampled_from([counter or "0", "1", "2"]))
        return draw(st.sampled_from(templates)).format(a=a, b=b, p=p, q=q, i=i)

    def inner(counter: str | None) -> list[str]:
        return indented(draw(blocks(depth - 1, counter)))

    lines = []
    for _ in range(draw(st.integers(1, 4))):
        kind = draw(st.sampled_from(["plain"] * 3 + ["if", "else", "for", "try"] * (depth > 0)))
        if kind == "plain":
            lines.append(filled(STATEMENTS))
        elif kind == "for":
            lines += [f"for i{depth} in range({draw(st.integers(0, 2))}):", *inner(f"i{depth}")]
        elif kind == "try":
            failure = f"    if {filled(CONDITIONS)}: raise ValueError"
            lines += ["try:", *inner(counter), failure, "except ValueError:", *inner(counter)]
        else:
            jumps = ["pass", "pass", RESULT] + ["break", "continue"] * bool(counter)
            lines += [f"if {filled(CONDITIONS)}:", *inner(counter)]
            lines.append("    " + draw(st.sampled_from(jumps)))
            lines += ["else:", *inner(counter)] if kind == "else" else []
    return lines


def defined(lines: list[str]) -> Any:
    """Register the source as a notebook does."""
    filename = f"<generated {next(_numbers)}>"
    source = "\n".join(["def f(x):", *indented(lines), ""])
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    namespace = {"np": np, "shrink": shrink}
    exec(compile(source, filename, "exec"), namespace)
    return namespace["f"]


@seed(20260101)
@settings(max_examples=30, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(blocks(depth=2, counter=None), st.sampled_from([1, -1]))
def test_every_name_lifts(lines: list[str], sign: int) -> None:
    function = defined([*OPENING, *lines, RESULT])
    names = SCALARS + ARRAYS
    for chosen in [*zip(names), names]:
        try:
            lifted = lift(*chosen)(function)
        except LiftError as error:
            assert "shares storage" in error.message and any(":=" in line for line in lines)
        else:
            check(lifted, sign * X)
