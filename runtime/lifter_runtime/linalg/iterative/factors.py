"""What stands in for the factors of a matrix for as long as an iteration works."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from lifter_runtime.concurrency import Lock
from lifter_runtime.linalg.direct.bordered import ACCURATE, BackwardError
from lifter_runtime.linalg.factoring import NotConverged, SingularMatrix, TwoWayFactorization
from lifter_runtime.linalg.iterative.refinement import Attempt, Goal, OverBudget, SizedRows, refined
from lifter_runtime.linalg.memory import FactorsTooLarge

type Log = list[tuple[str, int]]  # the method of each solve, and its iterations

DIRECT = "direct", 0
_FULL_SOLVE = 20  # about the fewest iterations that a solve to rounding takes


class IteratedFactors:
    """Tries each of `methods` until it fails, and then what `factor` makes, if that is given."""

    def __init__(
        self,
        check: Callable[[bool], BackwardError],
        methods: Iterator[Attempt],
        factor: Callable[[], TwoWayFactorization] | None,
        log: Log | None = None,
    ) -> None:
        self._check, self._methods, self._factor, self._log = check, methods, factor, log
        self._lock, self._failure = Lock(), "no preconditioner suits this matrix"
        self._known_rows: dict[bool, SizedRows] = {}
        self.method: Attempt | None = None  # the one in use
        self.factors: TwoWayFactorization | None = None

    def solve(self, b: np.ndarray, transposed: bool = False, refine: bool = True) -> np.ndarray:
        """As accurately as factors would. No iteration goes unchecked, whatever `refine` says."""
        b = np.asarray(b)
        if self.factors:
            return self.factors.solve(b, transposed, refine)
        if np.iscomplexobj(b):
            return self.solve(b.real, transposed) + 1j * self.solve(b.imag, transposed)
        if b.ndim == 1:
            goal = Goal(lambda x: self.rounding(x, transposed))
            return self.solve_to(b.astype(float, copy=False), goal, transposed)
        x = np.empty(b.shape)
        for k, column in enumerate(b.T):
            with self._lock:
                if self.method and (b.shape[1] - k) * _FULL_SOLVE > self.method.budget:
                    self._factor_if_possible()
            if self.factors:
                x[:, k:] = self.solve(b[:, k:], transposed, refine)
                break
            x[:, k] = self.solve(column, transposed)
        return x

    def rounding(self, x: np.ndarray, transposed: bool = False) -> np.ndarray:
        """The residual that a direct solve might leave in each row."""
        return ACCURATE * self._rows(transposed).check.rounding(x[:, None])[:, 0]

    @np.errstate(all="ignore")
    def solve_to(self, b: np.ndarray, goal: Goal, transposed: bool = False) -> np.ndarray:
        """For one real vector. May raise `NotConverged`, `SingularMatrix` or `FactorsTooLarge`."""
        if not np.isfinite(b).all():
            return np.full(b.size, np.nan)
        with self._lock:
            while method := self._next_method():
                before = method.effort.count
                try:
                    x = refined(self._rows(transposed), b, goal, method)
                except OverBudget:
                    self._factor_if_possible()
                except (NotConverged, SingularMatrix) as error:
                    self._failure = f"{error} ({method.name})"
                    self.method = method = None  # which frees its memory for the next
                else:
                    self._record((method.name, method.effort.count - before))
                    return x
            self.factors = self.factors or self._last_resort()
        self._record(DIRECT)
        return self.factors.solve(b, transposed)

    def _next_method(self) -> Attempt | None:
        if not (self.factors or self.method):
            self.method = next(self._methods, None)
        return self.method

    def _factor_if_possible(self) -> None:
        assert self.method
        self.method.budget = math.inf
        try:
            self.factors = self._factor() if self._factor else None
        except FactorsTooLarge:
            return
        self.method = None if self.factors else self.method

    def _last_resort(self) -> TwoWayFactorization:
        if self._factor is None:
            raise NotConverged(self._failure)
        try:
            return self._factor()
        except FactorsTooLarge as error:
            raise FactorsTooLarge(f"{error}. An iteration is no help: {self._failure}") from None

    def _record(self, entry: tuple[str, int]) -> None:
        if self._log is not None:
            self._log.append(entry)

    def _rows(self, transposed: bool) -> SizedRows:
        if transposed not in self._known_rows:
            self._known_rows[transposed] = SizedRows(self._check(transposed), transposed)
        return self._known_rows[transposed]
