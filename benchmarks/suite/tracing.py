"""What it costs to take code as it stands: scalar loops, and tracing again on every call."""

from itertools import count
from typing import Any

import numpy as np

import lifter
from suite import models
from suite.counts import counting
from suite.isolation import Result, megabytes
from suite.repository import problem, problem_names
from suite.session import Report, Session
from suite.tables import (
    Row,
    comparison,
    cost_row,
    figure,
    memory_row,
    number,
    size_label,
    table,
    value_row,
)
from suite.timing import in_turn, least, load_lifter, timed


def measure(model: str, n: int) -> Result:
    load_lifter(solvers=False)
    plain = getattr(models, model)
    points = list(np.random.default_rng(0).uniform(0.1, 0.2, (2, n)))
    f: Any = lifter.lift("s")(plain) if "heating" in model else plain
    derivative = getattr(f, "lifted_jacobian", None) or lifter.jacobian(f)

    def set_up() -> Any:
        system = lifter.freeze(f, points[0])
        system.jacobian(system.expand(points[0]))
        return system

    seconds, system = timed(set_up)
    z, out = [system.expand(x) for x in points], system.sparsity
    result = {
        "setup": seconds,
        "plain": least(lambda k: plain(points[k])),
        "warm": least(lambda k: system.jacobian(z[k], out=out)),
        "new": least(lambda k: system.jacobian(z[k])),
    }

    parameters = (2.0 + 0.001 * k for k in count(1))

    def changed(k: int) -> Any:
        return derivative(points[k], next(parameters))

    least(changed, calls=2)  # the first plan, and its kernel once that repays
    with counting() as counts:
        result["again"] = least(changed, calls=2)
    lam = next(parameters)
    vectorised = getattr(models, model.removesuffix("_loop"))
    reference = lifter.freeze(
        lifter.lift("s")(vectorised) if f is not plain else vectorised, points[0], (lam,)
    )
    expected = reference.jacobian(reference.expand(points[0]))
    np.testing.assert_allclose(derivative(points[0], lam).data, expected.data, rtol=1e-9)
    return result | {"rebuilt": counts["plans"] + counts["kernels"]}


def switching(x: np.ndarray, lam: float) -> np.ndarray:
    return models.bratu(x, lam) if x[0] > 0.5 else lam * np.sin(x) * np.roll(x, 1)


def measure_memory(calls: int) -> Result:
    """Every call has a new parameter and a random branch, and every twentieth a new size."""
    load_lifter(solvers=False)
    random, jacobian = np.random.default_rng(0), lifter.jacobian(switching)
    readings = []
    for n in 100 + random.permutation(calls // 20):
        for _ in range(20):
            jacobian(random.random(n), random.random())
        readings.append(megabytes("VmRSS"))
    return {"early": readings[len(readings) // 5], "late": readings[-1]}


def measure_program(name: str, scale: int) -> Result:
    """What a repeated `jacobian` or `.lifted_jacobian` adds to the `System`'s time."""
    module = problem(name)
    x, args = module.problem(scale // 10 if module.LOOPS else scale)
    f = lifter.lift(*module.LIFT)(module.residual) if module.LIFT else module.residual
    derivative = f.lifted_jacobian if module.LIFT else lifter.jacobian(f)
    system = lifter.freeze(f, x, args, compile=True)
    z = system.expand(x)
    system.jacobian(z)
    extra = least(lambda _: derivative(x, *args)) - least(lambda _: system.jacobian(z), 0.1)
    return {"calls": extra / least(lambda _: module.residual(x, *args), 0.1), "loops": module.LOOPS}


def _programs_table(programs: dict[str, Result], n: int) -> str:
    rows = []
    for kind, size, loops in (("vectorised", n, False), ("scalar loops", n // 10, True)):
        calls = {name: r["calls"] for name, r in programs.items() if r.get("loops") is loops}
        if calls:
            what = f"{len(calls)} in `tests/problems/`, {kind}, n = {size_label(size)}"
            middle, worst = np.median(list(calls.values())), max(calls, key=calls.__getitem__)
            rows.append([what, number(middle), f"{number(calls[worst])} ({worst})"])
    return table(["Extra plain calls of a repeated call", "Median", "Worst"], rows)


def _every_program(programs: dict[str, Result]) -> str:
    rows = [[name, r.get("failed") or number(r["calls"])] for name, r in programs.items()]
    return table(["Program", "Extra plain calls"], rows)


def _loop_rows(model: str, n: int, loop: Result, smaller: Result, vectorised: Result) -> list[Row]:
    what, plain = f"{model} as a loop, n = {size_label(n)}", figure(loop, "plain")
    setup, warm = figure(loop, "setup"), figure(loop, "warm")
    return [
        cost_row(f"{what}: warm, against vectorised", warm, figure(vectorised, "warm")),
        cost_row("its set-up, against a plain call", setup, plain),
        cost_row(f"its set-up, against n = {size_label(n // 10)}", setup, figure(smaller, "setup")),
        cost_row("a call with new x and λ, against a plain call", figure(loop, "again"), plain),
    ]


def _changed_row(model: str, n: int, result: Result) -> Row:
    what = (
        f"{model}, n = {size_label(n)}: new x and λ, less the `System`'s time, against a plain call"
    )
    extra = result if "failed" in result else {"seconds": result["again"] - result["new"]}
    return cost_row(what, extra, figure(result, "plain"))


def measure_parameters(model: str, n: int) -> Result:
    load_lifter(solvers=False)
    f, x, values = getattr(models, model), np.linspace(0.1, 0.2, n), count(1.0, 1e-6)
    system = lifter.freeze(f, x, auto=True, parameters="lam")
    z = system.expand(x)
    works = {"at": lambda: system.at(lam=next(values)).residual(z), "plain": lambda: f(x, 1.5)}
    return in_turn(works, 10_000)


def run(session: Session) -> Report:
    n, calls = (10_000, 2000) if session.quick else (100_000, 10_000)
    results = []

    def measured(model: str, size: int) -> Result:
        key = "tracing", model, "lifter", size_label(size)
        results.append(session.measure(key, measure, model, size))
        return results[-1]

    rows = []
    for model in ("heating", "bratu"):
        vectorised = {size: measured(model, size) for size in (n, 10 * n)}
        loop, smaller = (measured(f"{model}_loop", size) for size in (n, n // 10))
        rows += _loop_rows(model, n, loop, smaller, vectorised[n])
        rows += [_changed_row(model, size, result) for size, result in vectorised.items()]
    if counts := [result["rebuilt"] for result in results if "rebuilt" in result]:
        what = "plans and kernels built by the calls with new x and λ"
        rows.append(value_row(what, str(sum(counts))))
    for model in ("heating", "bratu"):
        result = session.measure(("tracing", model, "parameters"), measure_parameters, model, 100)
        what = f"{model}, n = 100: `system.at(lam=...)` and a residual, against a plain call"
        rows.append(cost_row(what, figure(result, "at"), figure(result, "plain")))

    used = session.measure(("tracing", "memory", "lifter"), measure_memory, calls)
    what = f"memory after {calls:,} changing calls, against {calls // 5:,}"
    if "failed" in used:
        rows.append(value_row(what, used["failed"]))
    else:
        rows.append(memory_row(what, used["late"], used["early"]))

    programs = {
        name: session.measure(("tracing", name, "lifter", size_label(n)), measure_program, name, n)
        for name in problem_names()
    }
    return Report(f"{comparison(rows)}\n\n{_programs_table(programs, n)}", _every_program(programs))
