"""The right-hand side as an integrator sees it: values and Jacobians on flat real vectors."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.api.parameters import with_parameters
from lifter_runtime.diagnosis.nans import first_nan
from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import POINT
from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.linalg.operator_matrix import OperatorMatrix
from lifter_runtime.linalg.vectors import all_finite
from lifter_runtime.planning.branch import Branch
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.recording import record
from lifter_runtime.solvers.analyses import analysis_for
from lifter_runtime.tracing.adapters import rate
from lifter_runtime.tracing.trace import Call
from lifter_runtime.tracing.world.watch import ChangeWatch

type Jacobian = LiftedMatrix | OperatorMatrix

# Calls at different points, which show whether the function writes to anything that outlives it.
_TRIAL_CALLS = 4
# If no Jacobian is asked for, the function is traced after this many calls, which dwarf the cost.
_UNTRACED_CALLS = 5000
# In rough seconds: one scalar operation in Python, and the fixed costs of calling a kernel and of
# computing its constants for a new t.
_PER_SCALAR, _PER_CALL, _PER_TIME = 0.15e-6, 5e-6, 12e-6
_LOOP_SIZE = 5000  # unknowns, up to which a function may well be a loop in Python
_SHORT_ROW = 30  # entries, of which lifts could save few
_STILL_TO_COME = 4  # calls that an integration is expected to make, for each that it has made


class Dynamics:
    """f in M y′ = f(t, y). A subclass supplies `__call__` and `jacobian`."""

    has_whole_jacobian = True  # and not only the blocks on its diagonal
    calls = jacobians = 0

    def __call__(self, t: float, y: Array) -> Array:
        """y may be the integrator's own memory. The result is valid until the next call."""
        raise NotImplementedError

    def jacobian(self, t: float, y: Array) -> Jacobian:
        raise NotImplementedError

    def notice_changes(self) -> None:
        """Other code of the user's has run, and may have changed what f reads."""

    def first_nan(self, t: float, y: Array) -> str | None:
        """The line that makes f infinite or NaN here."""
        return None


def for_newton(pattern: LiftedPattern, values: Array) -> LiftedMatrix:
    """An infinite slope, as of sqrt at 0, would freeze its state and pass for convergence.

    Without it Newton's iteration has the same solution, and may only need a shorter step.
    """
    values[~np.isfinite(values)] = 0.0
    return LiftedMatrix(pattern, values)


class RightHandSide(NamedTuple):
    """The user's function, and how to call it. See `adapters.rate`."""

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    is_vectorized: bool = False
    is_complex: bool = False
    mixing: csr_array | None = None


class PlainDynamics(Dynamics):
    """Calls the function for its values, and traces it again for each Jacobian."""

    def __init__(self, rhs: RightHandSide, auto: bool = True) -> None:
        self._rhs, self._mode = rhs, Mode(auto=auto, operators=True)
        self._function, self._args = rhs.function, rhs.args
        self._is_usual = not (rhs.is_vectorized or rhs.is_complex) and rhs.mixing is None
        self._plain_until = math.inf  # the count of calls after which a kernel may serve

    def __call__(self, t: float, y: Array) -> Array:
        self.calls += 1
        if self.calls > self._plain_until and (found := self._from_kernel(t, y)) is not None:
            return found
        if self._is_usual:
            result = self._function(t, y.copy(), *self._args)
            values = np.asarray(result, float)
            return values if values.shape == y.shape else _spread(result, y)
        function, args, is_vectorized, is_complex, mixing = self._rhs
        state = y.copy().view(complex) if is_complex else y.copy()
        result = function(t, state[:, np.newaxis] if is_vectorized else state, *args)
        values = _spread(result, state).view(float)
        return values if mixing is None else mixing @ values

    def jacobian(self, t: float, y: Array) -> Jacobian:
        self.jacobians += 1
        y = y.copy()
        branch = self._branch_at(t, y)
        z = branch.with_automatic(branch.named(y))
        if _is_applied(branch):
            return branch.operator(z)
        matrix = branch.plan.jacobian
        pattern = analysis_for(matrix, "lifted", lambda: LiftedPattern(matrix.pattern, y.shape * 2))
        values = np.empty(matrix.pattern.nnz)
        branch.jacobian_values(z, values)
        return for_newton(pattern, values)

    def first_nan(self, t: float, y: Array) -> str | None:
        with suppress(TraceError):
            return first_nan(self._call(t), y.copy())
        return None

    def _from_kernel(self, t: float, y: Array) -> Array | None:
        return None

    def _call(self, t: float) -> Call:
        return Call(rate, (float(t), *self._rhs), {}, 0)

    def _branch_at(self, t: float, y: Array) -> Branch:
        return self._record(self._call(t), y)[0]

    @np.errstate(all="ignore")
    def _record(self, call: Call, y: Array) -> tuple[Branch, bool]:
        """The branch, and whether the trace saw all that the function reads."""
        branch, recorded = record(call, y, self._mode)
        if _is_applied(branch) and branch.plan.num_unknowns > y.size:  # products need no lifts
            self._mode = Mode(named=False, operators=True)
            branch, recorded = record(call, y, self._mode)
        return branch, not recorded.may_leak


class CompiledDynamics(PlainDynamics):
    """Keeps one trace, with t as an input, and takes its values from a kernel where that repays.

    Where a guard fails, the function itself is called until it has been traced again. A function
    that changes anything outside itself, or has it changed, is called for every value.
    """

    def __init__(self, rhs: RightHandSide) -> None:
        super().__init__(rhs, auto=False)
        self._may_keep = True
        self._watch: ChangeWatch | None = None
        self._branch: Branch | None = None
        self._kernel: _Kernel | None = None
        self._delay = _TRIAL_CALLS
        self._plain_until = _UNTRACED_CALLS

    def _from_kernel(self, t: float, y: Array) -> Array | None:
        if self._kernel is None:
            self._review(t, y)
        if self._kernel is None:
            return None
        if (values := self._kernel(t, y)) is None:
            self._forget()
            return None
        return values if all_finite(values) else None  # where Python might raise

    def notice_changes(self) -> None:
        if self._watch is not None and self._watch.has_changed():
            self._stop_keeping()

    def _stop_keeping(self) -> None:
        self._may_keep, self._plain_until = False, math.inf
        self._watch = self._branch = self._kernel = None

    def _forget(self) -> None:
        """Each new branch waits longer for its trace, so that short ones cost little."""
        self._delay *= 2
        self._plain_until = self.calls + (self._delay if self._kernel else _UNTRACED_CALLS)
        self._branch = self._kernel = None

    def _branch_at(self, t: float, y: Array) -> Branch:
        if self._kernel is None:
            self.notice_changes()
        if self._branch is not None:
            branch = self._branch.at(np.array([t]))
            if not branch.is_guarded or branch.holds(branch.named(y)):
                return branch
            self._forget()
        return self._keep(t, y) or super()._branch_at(t, y)

    def _record(self, call: Call, y: Array) -> tuple[Branch, bool]:
        """Tracing for automatic lifts makes a loop much slower, so a small system tries without."""
        if self._mode.named and not self._mode.auto:
            if y.size <= _LOOP_SIZE:
                branch, is_complete = super()._record(call, y)
                if _is_applied(branch) or _is_sparse(branch):
                    return branch, is_complete
            self._mode = Mode(auto=True, operators=True)
        return super()._record(call, y)

    def _keep(self, t: float, y: Array) -> Branch | None:
        """A new trace with t as an input, unless the function needs t to be a plain number."""
        if not self._may_keep:
            return None
        self._watch = self._watch or ChangeWatch((self._function, *self._args))
        try:
            branch, is_complete = self._record(with_parameters(self._call(t), y, ["t"]), y)
        except TraceError:
            self._stop_keeping()
            return None
        is_noisy = any(np.any(each.noise) for each in branch.passed.values())
        if is_noisy or not is_complete:
            self._stop_keeping()
        elif not branch.is_volatile:
            self._branch, self._plain_until = branch, self.calls + _TRIAL_CALLS
        return branch

    def _review(self, t: float, y: Array) -> None:
        """Take the next step towards a kernel."""
        self.notice_changes()
        if self._branch is None:
            self._forget()
            self._keep(t, y.copy())
            return
        plan = self._branch.plan
        if plan.num_traced > plan.listing.num_named:  # the rest would be replayed in Python
            self._plain_until = math.inf
            return
        kernel = _Kernel(self._branch)
        self._plain_until = kernel.repays_after
        self._kernel = kernel if self.calls > kernel.repays_after else None


class _Kernel:
    """F on one branch, or None where that doesn't hold."""

    def __init__(self, branch: Branch) -> None:
        plan, listing = branch.plan, branch.plan.listing
        self._branch, self._size = branch, plan.num_outputs
        self._program = program = plan.outputs_and_failures
        self._has_names = bool(plan.structure.layouts)
        self._moves = self._has_names or program.refolding.reads_parameters
        plain = _PER_SCALAR * listing.num_scalars
        plain += costs.numpy_seconds(len(listing.instructions), listing.first_scalar)
        fixed = _PER_CALL + _PER_TIME * self._moves
        gain = plain - fixed - program.numpy_seconds / costs.COMPILED_GAIN**2
        if plain > 2 * (fixed + program.numpy_seconds):  # a loop, which gains even as arrays
            self.repays_after = 0.0
        elif gain < plain / 2 or program.is_too_long:
            self.repays_after = math.inf
        else:
            self.repays_after = program.compile_seconds / gain / _STILL_TO_COME

    def __call__(self, t: float, y: Array) -> Array | None:
        program, size = self._program, self._size
        branch = self._branch.at(np.array([t])) if self._moves else self._branch
        point = branch.named(y) if self._has_names else y
        out = np.empty(program.size)
        program.run(branch.bound(program), {POINT: point}, out, compile=True)
        if program.size == size:
            return out
        return None if np.count_nonzero(out[size:]) else out[:size]


def _is_applied(branch: Branch) -> bool:
    return branch.plan.has_operators and branch.plan.num_inputs > costs.FORMED_UNKNOWNS


def _is_sparse(branch: Branch) -> bool:
    plan = branch.plan
    hides_nothing = plan.num_all == plan.num_unknowns
    return hides_nothing and plan.jacobian.pattern.nnz <= _SHORT_ROW * plan.num_unknowns


def _spread(result: Any, y: Array) -> Array:
    if result is None:
        raise ValueError("the right-hand side returned None. Return the value of M y′")
    values = np.asarray(result, y.dtype)
    if values.size not in (1, y.size):
        raise ValueError(
            f"the right-hand side returned {values.size:,} values, but y0 has {y.size:,}. Return "
            "one for each unknown"
        )
    return np.full(y.shape, values.ravel())
