"""What a Levenberg-Marquardt step needs of a Jacobian, and the way that suits every lifted one."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from lifter_runtime.linalg.damped import DampedLeastSquares
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.patterns import row_range

type SolveLog = list[tuple[str, int]]  # the method and the iterations of each solve for a step


class Damped(NamedTuple):
    """Solves for one damping. Either function may raise `SingularMatrix` if that is tiny."""

    step: Callable[[np.ndarray], np.ndarray]  # given F, the least |F + J p|² + μ |p / units|²
    inverse: Callable[[np.ndarray], np.ndarray]  # multiplies by (JᵀJ + μ / units²)⁻¹


class SquaresSolver(Protocol):
    """One Jacobian J, in the form that its method prefers."""

    def times(self, v: np.ndarray) -> np.ndarray: ...

    def transposed_times(self, w: np.ndarray) -> np.ndarray: ...

    def column_norms(self) -> np.ndarray:
        """They may be estimates."""

    def damped(self, units: np.ndarray, mu: float, accuracy: float) -> Damped:
        """An unknown whose unit is zero is held. This may raise `SingularMatrix`.

        An iterative method may leave an error of `accuracy` times the answer, in the norm that
        JᵀJ + μ / units² defines.
        """


class AugmentedSolver:
    """By the augmented system: the slowest way, but it takes any conditioning and any weights."""

    def __init__(
        self, jacobian: LiftedMatrix, log: SolveLog, system: DampedLeastSquares | None = None
    ) -> None:
        self._jacobian, self._log, self._system = jacobian, log, system
        self.times, self.transposed_times = jacobian.times, jacobian.transposed_times
        self.column_norms = jacobian.column_norms

    def damped(self, units: np.ndarray, mu: float, accuracy: float) -> Damped:
        jacobian = self._jacobian
        system = self._system or jacobian.pattern.damped
        step, inverse = system.factor(jacobian.whole, *with_lifted(jacobian, units), mu)
        return Damped(logged(step, "augmented system", self._log), inverse)


def logged(
    step: Callable[[np.ndarray], np.ndarray], method: str, log: SolveLog
) -> Callable[[np.ndarray], np.ndarray]:
    """For a direct method, which counts as one iteration."""

    def logged_step(F: np.ndarray) -> np.ndarray:
        found = step(F)
        log.append((method, 1))
        return found

    return logged_step


def with_lifted(jacobian: LiftedMatrix, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """These units of x, followed by how far the lifted values move; and the lifted rows' units."""
    if not (count := jacobian.pattern.num_lifted):
        return units, np.zeros(0)
    lifted = np.fmax(
        jacobian.least_moves(
            row_range(jacobian.sizes, jacobian.shape[0]) @ np.pad(units, (0, count))
        ),
        np.abs(jacobian.with_response(units)[units.size :]),
    )
    lifted = np.where((lifted > 0) & (lifted < np.inf), lifted, 1.0)
    return np.concatenate([units, lifted]), jacobian.row_units(lifted)
