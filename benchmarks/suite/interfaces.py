"""Every program in tests/problems through every interface, in plain calls of the program."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse.linalg import splu

import lifter
from suite.interface_tables import InterfaceResults, every_figure, summary
from suite.isolation import Result, capped
from suite.repository import problem, problem_names
from suite.session import Report, Session, reason_to_skip
from suite.tables import size_label
from suite.timing import least, load_lifter, timed

SIZES, LOOP_SIZES = (100, 10_000, 100_000), (100, 1000, 10_000)
SIZE_NAMES = ("small", "large", "10 x large")
MAX_ENTRIES = 30_000_000


@dataclass
class Program:
    module: Any
    points: list[np.ndarray]
    args: tuple[Any, ...]
    lifted: Any
    compile: bool | None = None

    def freeze(self) -> lifter.System:
        return lifter.freeze(self.lifted, self.points[0], self.args, compile=self.compile)


# Each does what isn't timed, and returns a call at point 0 or 1 that gives its output's size.
Call = Callable[[int], int]


def plain(p: Program) -> Call:
    def call(k: int) -> int:
        p.module.residual(p.points[k], *p.args)
        return p.points[k].size

    return call


def freeze(p: Program) -> Call:
    """The first call freezes. Later ones are `System.jacobian` alone."""
    system: lifter.System | None = None
    z: list[np.ndarray] = []

    def call(k: int) -> int:
        nonlocal system, z
        if system is None:
            system = p.freeze()
            z = [system.expand(x) for x in p.points]
        return system.jacobian(z[k]).nnz

    return call


def jacobian(p: Program) -> Call:
    function = lifter.jacobian(p.module.residual)
    return lambda k: function(p.points[k], *p.args).nnz


def lifted_jacobian(p: Program) -> Call:
    return lambda k: p.lifted.lifted_jacobian(p.points[k], *p.args).nnz


def hessian(p: Program) -> Call:
    system = p.freeze()
    z, weights = [system.expand(x) for x in p.points], np.linspace(1, 2, system.shape[0])
    return lambda k: system.hessian(z[k], weights).nnz


def linearize(p: Program) -> Call:
    def call(k: int) -> int:
        operator = lifter.linearize(p.module.residual, p.points[k], p.args)
        return (operator.T @ (operator @ p.points[k].ravel())).size

    return call


def explain(p: Program) -> Call:
    def call(k: int) -> int:
        str(lifter.explain(p.module.residual, p.points[k], p.args))
        return p.points[k].size

    return call


def solve(p: Program) -> Call:
    """Gives the number of steps, by which its growth is judged."""
    solver = lifter.solve if p.module.SQUARE else lifter.least_squares

    def call(_: int) -> int:
        result = solver(p.lifted, p.points[0], p.args)
        if not result.success:
            raise Unsolved(result.message)
        return max(1, result.nit)

    return call


def superlu(p: Program) -> Call:
    """One factorisation of the local block, or of its normal equations, to set beside `solve`."""
    system = p.freeze()
    block = system.jacobian(system.expand(p.points[0]))[: system.num_outputs, : system.num_inputs]
    block = (block if p.module.SQUARE else block.T @ block).tocsc()
    block.setdiag(block.diagonal() + 1e-6 * (abs(block).max() or 1))  # alone it may be singular
    return lambda _: splu(block).nnz


class Unsolved(Exception):
    pass


MEASURED = {
    make.__name__: make
    for make in (
        plain,
        freeze,
        jacobian,
        lifted_jacobian,
        hessian,
        linearize,
        explain,
        solve,
        superlu,
    )
}
ON_A_SYSTEM = ("freeze", "hessian")
FIRST_ONLY = ("explain", "solve", "superlu")


def measure(module: Any, interface: str, n: int, cap: float) -> Result:
    warnings.simplefilter("ignore", RuntimeWarning)
    load_lifter()  # again, because a forked process pays for each page that it first writes to
    # Until it has freed a large block, malloc maps each temporary anew, which slows a plain call.
    np.empty(4_000_000)
    x, args = module.problem(n)
    lifted = lifter.lift(*module.LIFT)(module.residual) if module.LIFT else module.residual
    if module.LIFT:
        lifted.intermediates(x, *args)  # rewriting the source is paid once, whatever the size
    nearby = x * (1 + 1e-9 * np.random.default_rng(0).random(x.shape))
    program = Program(module, [x, nearby], args, lifted)
    with capped(cap):
        call = MEASURED[interface](program)
        try:
            first, output = timed(lambda: call(0))
        except Unsolved as error:
            return {"failed": "unsolved", "message": str(error)}
    result = {"first": first, "output": output}
    if interface in ON_A_SYSTEM:  # or growth would compare one tier with the other
        call = MEASURED[interface](replace(program, compile=True))
        call(0)
    if interface not in FIRST_ONLY:
        result["again"] = least(call, 0.04, calls=1 if first > 0.5 else 3)
    return result


def run(session: Session) -> Report:
    load_lifter()
    for name in ("explain", "linearize", "least_squares"):
        getattr(lifter, name)
    chosen = slice(2 if session.quick else None)
    results: InterfaceResults = {}
    for name in problem_names():
        module = problem(name)
        sizes = tuple(LOOP_SIZES if module.LOOPS else SIZES)[chosen]
        results[name] = {interface: {} for interface in MEASURED}
        for interface, by_size in results[name].items():
            for n in sizes:
                if interface == "lifted_jacobian" and not module.LIFT:
                    by_size[n] = {"failed": "no lifts"}
                elif (
                    interface in ("jacobian", "hessian")
                    and module.LIFT
                    and _is_too_dense(by_size, n)
                ):
                    by_size[n] = {"failed": "dense"}
                else:
                    by_size[n] = session.measure(
                        ("interfaces", name, interface, size_label(n)),
                        measure,
                        *(module, interface, n, session.seconds),
                        skip=_reason_to_skip(by_size, n, session.seconds),
                        fork=True,
                    )
    return Report(summary(results, SIZE_NAMES[chosen]), every_figure(results))


def _reason_to_skip(earlier: dict[int, Result], n: int, cap: float) -> str:
    tried = {size: r for size, r in earlier.items() if r.get("failed") != "unsolved"}
    return reason_to_skip(tried, "first", n, cap)


def _is_too_dense(earlier: dict[int, Result], n: int) -> bool:
    """Whether the entries would be too many, if they grow as n² from the last size measured."""
    counts = [r["output"] * (n / size) ** 2 for size, r in earlier.items() if "output" in r]
    return (counts[-1] if counts else n * n) > MAX_ENTRIES
