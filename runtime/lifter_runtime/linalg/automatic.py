"""Chooses between factoring a matrix and iterating on it.

A small or narrow matrix is factored. On any other, cheap preconditioners are tried first. Each is
dropped as soon as its rate shows that factors would be quicker, and the pattern remembers that.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.direct.bordered import BorderedSolver
from lifter_runtime.linalg.direct.lapack import Solve
from lifter_runtime.linalg.direct.superlu import incomplete_lu
from lifter_runtime.linalg.factoring import SingularMatrix, TwoWayFactorization
from lifter_runtime.linalg.iterative import preconditioners
from lifter_runtime.linalg.iterative.bordering import Bordering
from lifter_runtime.linalg.iterative.factors import IteratedFactors, Log
from lifter_runtime.linalg.iterative.krylov import Map
from lifter_runtime.linalg.iterative.refinement import Attempt, Effort
from lifter_runtime.linalg.iterative.survey import PatternSurvey
from lifter_runtime.linalg.libraries import pyamg
from lifter_runtime.linalg.memory import FactorsTooLarge

_FACTORS = "kept factors"
_FEWEST_ENTRIES = 50_000  # a smaller matrix is factored in a few hundredths of a second
_COSTLY = 110  # iterations. Factors that cost less repay themselves within a few full solves
_DIGITS = 20  # that the steps of Newton's method gain in all
_MOST_PER_DIGIT = 60  # iterations, past which a method has stalled
_SWEEPS_PER_DIGIT = 4  # past which multigrid is quicker than Gauss-Seidel alone
_SPARE, _SET_UP = 3, 20  # iterations: to get going, and that a multigrid hierarchy costs
# See `PatternSurvey.dominance`. A Laplacian has 1, and a plate, which defeats multigrid, 2.2.
_DOMINANT, _ELLIPTIC = 0.9, 1.5
_WORN = 0.6  # below 1, as the last steps of a sequence need the most digits
_LONGEST_STENCIL = 100  # entries in a row, past which the coarse matrices are nearly dense


class AutomaticSolver:
    """The `Factorizer` for a square pattern whose matrices are each solved with to rounding."""

    def __init__(self, direct: BorderedSolver, fewest_entries: int | None = None) -> None:
        self.direct, self._fewest_entries = direct, fewest_entries or _FEWEST_ENTRIES
        self.rejected: set[str] = set()  # the methods that have failed on this pattern
        self._has_needed_factors = False

    @cached_property
    def survey(self) -> PatternSurvey:
        return PatternSurvey(self.direct.positions, self.direct.border)

    @cached_property
    def bordering(self) -> Bordering:
        return Bordering(self.survey)

    @cached_property
    def may_iterate(self) -> bool:
        is_small = self.direct.is_dense or self.direct.positions.nnz < self._fewest_entries
        return not (is_small or self.survey.is_narrow)

    def factor(self, data: np.ndarray) -> TwoWayFactorization:
        """This or a later solve raises `SingularMatrix` if the matrix is singular."""

        def factor() -> TwoWayFactorization:
            factors = self.direct.factor(data)
            self._has_needed_factors = True  # so the next matrix probably will, as in a time loop
            return factors

        is_costly = self.may_iterate and not (self._has_needed_factors or self.survey.is_flat)
        is_costly = is_costly and self.survey.factoring_cost > _COSTLY
        if is_costly and data.dtype == float and np.isfinite(data).all():
            return MatrixSequence(self).factor(data, factor)
        return self.direct.factor(data)


@dataclass
class _SetUp:
    """What was set up for an earlier matrix, and how it has done on that and on the later ones."""

    name: str
    solve: Solve  # for the core, or with factors for the whole
    cost: float  # of setting it up again, in iterations
    when_new: Effort = field(default_factory=Effort)
    since: Effort = field(default_factory=Effort)


class MatrixSequence:
    """Matrices of one pattern that change gradually, so what is set up for one serves the next."""

    def __init__(self, solver: AutomaticSolver, log: Log | None = None) -> None:
        self.solver, self._log = solver, log
        self._kept: _SetUp | None = None
        self._has_dropped_given = False

    def factor(
        self,
        data: np.ndarray,
        factor: Callable[[], TwoWayFactorization] | None,
        given: Map | None = None,
    ) -> IteratedFactors:
        """`factor` is the last resort, if there is one. A `given` preconditioner is tried first."""

        def factor_and_keep() -> TwoWayFactorization:
            assert factor
            self._kept = None
            try:
                factors = factor()
            except FactorsTooLarge:
                self.solver.rejected.clear()  # since nothing else is left for the next matrix
                raise
            if self.solver.may_iterate:
                unchecked = partial(factors.solve, refine=False)
                self._kept = _SetUp(_FACTORS, unchecked, self.solver.survey.solves_per_factoring)
            return factors

        methods = self._methods(data, given, factor is not None)
        return IteratedFactors(
            partial(self.solver.direct.check, data), methods, factor and factor_and_keep, self._log
        )

    def _methods(self, data: np.ndarray, given: Map | None, may_factor: bool) -> Iterator[Attempt]:
        """Each is asked for only when the one before has failed."""
        if given and not self._has_dropped_given:
            yield Attempt(
                "preconditioner",
                lambda b, _: given(b[:, 0])[:, None],
                _MOST_PER_DIGIT,
                _SPARE,
                math.inf,
            )
            self._has_dropped_given = may_factor
        if not (self.solver.may_iterate if may_factor else given is None):
            return
        cost = self.solver.survey.factoring_cost if may_factor else math.inf
        if self._kept:
            yield from self._reused(data, cost)
            self._kept = None
        rejected = self.solver.rejected if may_factor else set()
        for name, set_up, per_digit in self._candidates(data, cost):
            if name not in rejected:
                yield from self._fresh(name, set_up, data, per_digit, cost)
                self._kept = None
                rejected.add(name)

    def _candidates(
        self, data: np.ndarray, cost: float
    ) -> Iterator[tuple[str, Callable[[csr_array], Map], float]]:
        survey, per_digit = self.solver.survey, min(cost / _DIGITS, _MOST_PER_DIGIT)
        dominance, core = survey.dominance(data), survey.core
        has_chance = dominance < (math.inf if cost > _COSTLY else _ELLIPTIC)
        if has_chance and pyamg():
            is_stencil = core.nnz <= _LONGEST_STENCIL * core.shape[0] and not survey.is_network
            if dominance < _DOMINANT:
                yield "Gauss-Seidel", preconditioners.gauss_seidel, _SWEEPS_PER_DIGIT
            if is_stencil:
                classical = partial(preconditioners.classical_multigrid, is_flat=survey.is_flat)
                yield "multigrid", classical, per_digit
            elif cost > _COSTLY:
                yield "aggregation", preconditioners.aggregation_multigrid, per_digit
        if cost == math.inf:
            yield "incomplete LU", incomplete_lu, per_digit

    def _fresh(
        self,
        name: str,
        set_up: Callable[[csr_array], Map],
        data: np.ndarray,
        per_digit: float,
        cost: float,
    ) -> Iterator[Attempt]:
        new = _SetUp(name, self.solver.bordering.for_core(set_up, data), _SET_UP)
        self._kept = None if set_up is preconditioners.gauss_seidel else new  # it has no set-up
        if solve := self._for_whole(new, data):
            yield Attempt(name, solve, per_digit, _SPARE, cost, new.when_new)

    def _reused(self, data: np.ndarray, cost: float) -> Iterator[Attempt]:
        """It serves until the iterations that its age has added would have paid for a new one."""
        kept = self._kept
        assert kept
        per_digit = kept.when_new.count / max(kept.when_new.digits, 1)
        added = kept.since.count - per_digit * kept.since.digits
        if added < _WORN * kept.cost and (solve := self._for_whole(kept, data)):
            budget = kept.since.count + (2 * kept.cost if kept.name == _FACTORS else cost)
            yield Attempt(kept.name, solve, per_digit, kept.cost, budget, kept.since)

    def _for_whole(self, kept: _SetUp, data: np.ndarray) -> Solve | None:
        try:
            is_whole = kept.name == _FACTORS
            return kept.solve if is_whole else self.solver.bordering.around(kept.solve, data)
        except SingularMatrix:
            return None
