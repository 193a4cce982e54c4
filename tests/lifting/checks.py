"""Oracles for rewritten functions. None of them uses the pass or the tracer."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import oracles
from lifter_runtime import lifts
from oracles import assert_close, estimate, term_sizes

Function = Callable[..., Any]
X = np.array([0.3, -0.8, 0.55, 1.1, -0.2, 0.7])


def flat(value: Any) -> np.ndarray:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return np.concatenate([np.zeros(0), *map(flat, value)])
    return np.array(value, float).ravel()


def shaped_like(template: Any, numbers: Iterator[float]) -> Any:
    if isinstance(template, list | tuple):
        remake = getattr(template, "_make", type(template))
        return remake(shaped_like(item, numbers) for item in template)
    if np.ndim(template) == 0:
        return np.float64(next(numbers))
    return np.array([next(numbers) for _ in range(template.size)]).reshape(template.shape)


def differences(f: Function, z: np.ndarray) -> np.ndarray:
    return oracles.differences(f, z, step=1e-5)


@dataclass
class LiftedSystem:
    """G(z), from the two generated functions."""

    lifted: Function
    intermediates: Function
    x: np.ndarray
    args: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        self.values = self.intermediates(self.x.copy(), *self.args)
        self.z = np.concatenate([self.x.ravel(), flat(self.values)])

    def __call__(self, z: np.ndarray) -> np.ndarray:
        numbers = iter(z)
        x, unknowns = shaped_like((self.x, list(self.values.values())), numbers)
        before = copy.deepcopy(unknowns)
        result = flat(self.lifted(x, *unknowns, *self.args))
        assert_array_equal(flat(unknowns), flat(before), "the caller's unknowns were changed")
        return result

    def jacobian(self) -> np.ndarray:
        return differences(self, self.z)

    def assert_lifts(self, plain: Function) -> None:
        """G(x, u(x)) = (F(x), 0), and the Schur complement of its Jacobian is F's."""

        def f(x: np.ndarray) -> np.ndarray:
            return flat(plain(x.reshape(self.x.shape).copy(), *self.args))

        value, n = f(self.x), self.x.size
        a, m = self.jacobian(), value.size
        assert_close(
            self(self.z), np.r_[value, np.zeros(self.z.size - n)], 1e-12, term_sizes(a, self.z)
        )
        left = np.c_[np.eye(m), -np.linalg.solve(a[m:, n:].T, a[:m, n:].T).T]
        right = np.r_[np.eye(n), -np.linalg.solve(a[m:, n:], a[m:, :n])]
        schur = estimate(a[:m] @ right, abs(left) @ a.noise @ abs(right))
        assert_close(schur, differences(f, self.x.ravel()))

    def assert_agrees_with_marked(self, function: lifts.Lifted) -> None:
        """Away from u(x) too, the tracer must meet the same unknowns and equations."""
        z = self.z.copy()
        z[self.x.size :] += 1e-3 * np.cos(np.arange(z.size - self.x.size))
        _, unknowns = shaped_like((self.x, list(self.values.values())), iter(z))
        given = {
            name: list(value) if name in function.repeated else [value]
            for name, value in zip(function.names, unknowns, strict=True)
        }
        with recording(given) as recorder:
            value = function.marked(self.x.copy(), *self.args)
        # What is left over was not reached, and has the equation u - 0.
        rows = [recorder.equations[name] + given[name] for name in function.names]
        assert_allclose(flat([value, rows]), self(z), rtol=1e-12, atol=1e-12)


class Recorder:
    def __init__(self, given: dict[str, list[Any]]) -> None:
        self.given = given
        self.equations: dict[str, list[Any]] = {name: [] for name in given}

    def unknown(self, name: str, value: Any) -> Any:
        unknown = self.given[name].pop(0)
        self.equations[name].append(flat(unknown) - flat(value))
        return copy.deepcopy(unknown)

    def equation(self, name: str, residual: Any) -> None:
        self.equations[name][-1] = flat(residual)


@contextmanager
def recording(given: dict[str, list[Any]]) -> Iterator[Recorder]:
    recorder = Recorder(given)
    token = lifts.recorder.set(recorder)
    try:
        yield recorder
    finally:
        lifts.recorder.reset(token)


def check(function: Any, x: np.ndarray = X, *args: Any) -> LiftedSystem:
    """Check all three outputs of a decorated function."""
    system = LiftedSystem(function.lifted, function.intermediates, x, args)
    system.assert_lifts(function)
    system.assert_agrees_with_marked(function)
    return system


def executed(source: str | bytes) -> dict[str, Any]:
    namespace: dict[str, Any] = {"__name__": "rewritten"}
    exec(compile(source, "<rewritten>", "exec", dont_inherit=True), namespace)
    return namespace
