"""`freeze`, and the `System` that it returns."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.api.arguments import Unknown, as_point, as_vector
from lifter_runtime.api.outputs import apart_from
from lifter_runtime.api.parameters import Setter, counting_as_x, with_parameters
from lifter_runtime.api.patterns import Union
from lifter_runtime.concurrency import Lock
from lifter_runtime.errors import SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.record import LiftLayout
from lifter_runtime.lifts import Wrt
from lifter_runtime.linalg.factoring import SingularBlock
from lifter_runtime.linalg.patterns import with_values
from lifter_runtime.planning.branch import Branch
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.plan import Plan
from lifter_runtime.planning.recording import FrozenCall, Setting
from lifter_runtime.tracing.nesting import Nesting, is_named, shaped
from lifter_runtime.tracing.trace import Call

if TYPE_CHECKING:
    from lifter_runtime.derivatives.coloring import Coloring
    from lifter_runtime.linalg.operator_matrix import OperatorMatrix
    from lifter_runtime.planning.following import RootFollower

_FLOAT = np.dtype(float)
_HINTS = {"z": "; z is system.expand(x)"}


def freeze(
    f: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    auto: bool = False,
    *,
    kwargs: Mapping[str, Any] | None = None,
    wrt: Wrt = None,
    parameters: str | Sequence[str] = (),
    compile: bool | None = None,
    method: str | None = None,
) -> System:
    """The lifted system of `f`, with all that it reads fixed at its present value.

    The arguments that `parameters` names stay inputs: see `System.at` and `parameter_jacobian`.
    `auto=True` also lifts whatever else makes the Jacobian dense. `compile=True` compiles kernels
    at once and `False` never; by default they are compiled when that repays. `method` is the route
    to the Jacobian, "colors" or "blocks"; by default it is the cheaper one.
    """
    call, x = Unknown(f, wrt).at(x0, args, kwargs, "x0")
    mode = Mode(auto=auto, method=method)
    if names := (parameters,) if isinstance(parameters, str) else tuple(parameters):
        with counting_as_x(names):
            return System(with_parameters(call, x, names), x, mode, compile)
    return System(call, x, mode, compile)


class System:
    """G(z) = (F, u - Φ) for z = (x, u), with its exact sparse derivatives."""

    def __init__(self, call: Call, x0: Array, mode: Mode, compile: bool | None = None) -> None:
        if x0.size == 0:
            raise ValueError("x0 is empty")
        self.input_order: Any = "C" if x0.flags.c_contiguous else "F"
        self._frozen = FrozenCall(call, x0, mode, compile)
        branch = self._frozen.first
        plan = self._plan = branch.plan
        self._branches = [branch]
        self._setting = Setting(call.parameters and call.parameters.values, call.bounds)
        self._setter = Setter(call.parameters and call.parameters.nesting)
        self._has_branches = branch.is_guarded
        self.has_operators = plan.has_operators
        if not plan.has_operators:
            self._jacobians = Union(plan.jacobian.pattern, plan.jacobian)
        self._hessians: Union | None = None
        self._lock = Lock()
        self.input_shape, self.output_shape = x0.shape, plan.structure.output_shape
        self.input_form, self.output_form = (
            call.input_form(x0.shape),
            call.output_form(self.output_shape),
        )
        self.num_inputs, self.num_outputs = plan.num_inputs, plan.num_outputs
        self.shape = plan.num_rows, plan.num_unknowns

    @cached_property
    def _jacobians(self) -> Union:
        """With operators, a matrix is formed only if it is asked for. It is then full."""
        return Union(self._plan.jacobian.pattern, self._plan.jacobian)

    @property
    def sparsity(self) -> csr_array:
        """The Jacobian's pattern on every branch seen so far, as a matrix of ones."""
        return with_values(self._jacobians.pattern, np.ones(self._jacobians.nnz))

    @property
    def coloring(self) -> Coloring:
        """The colours of `sparsity`'s columns, and the wide rows that were set aside for them."""
        return self._jacobians.coloring

    @property
    def num_colors(self) -> int:
        return self.coloring.num_colors

    @property
    def structure(self) -> object:
        """The same object for as long as the pattern is, to key analyses of that pattern on."""
        return self._jacobians.identity

    @property
    def parameters(self) -> dict[str, Any]:
        """The value of each parameter, in the order of their columns."""
        return self._setter.values_in(self._setting.parameters)

    def at(self, /, **parameters: Any) -> System:
        """The system for other values of some parameters. This one is unchanged.

        The two share their kernels, branches and analyses. f runs again only on a new branch.
        """
        if not parameters:
            return self
        return self._with(self._setter.updated(self._setting.parameters, parameters))

    def _with(self, values: Array) -> System:
        other = self._twin(Setting(values, self._setting.bounds))
        other._branches = [] if self._has_branches else [self._branches[0].at(values)]
        return other

    def _twin(self, setting: Setting) -> System:
        other = object.__new__(System)
        other.__dict__ = self.__dict__.copy()
        other._setting = setting
        return other

    def parameter_jacobian(self, z: Any) -> csr_array:
        """∂G/∂parameters at z, with the columns of each parameter in turn, ravelled."""
        from lifter_runtime.api.special_cases import with_special_cases
        from lifter_runtime.planning.slopes import parameter_jacobian

        z, values, nesting = (
            _vector(z, self.shape[1], "z"),
            self._setting.parameters,
            self._setter.nesting,
        )
        if values is None or nesting is None:
            raise ValueError("the system has no parameters. Name some in freeze's `parameters`")
        branch = self.branch_at(z)
        matrix = parameter_jacobian(branch, z)
        if not self._has_branches:
            return matrix
        rounding = cache(lambda: abs(self.jacobian(z)) @ abs(z))
        return with_special_cases(
            matrix, branch, z, nesting, lambda p: self._with(p).branch_at(z), rounding
        )

    def parameter_columns(self, name: str) -> tuple[Nesting, slice]:
        """For the solvers: how a parameter is nested, and its columns."""
        return self._setter.part(name)

    def within(self, bounds: tuple[Array, Array] | None) -> System:
        """For the solvers: this system, which calls f only inside these bounds on a new branch."""
        return self._twin(self._setting._replace(bounds=bounds))

    def as_call(self) -> Call | None:
        """For the solvers' messages: the function, if it is still at hand."""
        return self._frozen.call(self._setting, must_be_frozen=False)

    def frozen_at(self, x: Array) -> System:
        """For the solvers: the same function with the lifts that it has at another x."""
        if (call := self._frozen.call(self._setting, must_be_frozen=True)) is None:
            return self
        other = System(call, x, *self._frozen.options)
        other.input_form = self.input_form  # with the user's own classes, and not their copies
        other._setter = self._setter
        return other

    @property
    def has_inner_solves(self) -> bool:
        return self._plan.listing.num_solved > 0

    @contextmanager
    def naming_solves(self) -> Iterator[None]:
        """For the solvers: give the user's line if an inner solve in z turns out singular."""
        try:
            yield
        except SingularBlock as error:
            from lifter_runtime.planning.regularity import failure_at

            if not self.has_inner_solves:
                raise
            named = self._plan.listing.num_named - self.num_inputs
            raise failure_at(self._branches[0], error.unknown - named) from None

    def follow(self, follower: RootFollower, near: Array, x: Array) -> None:
        """For the solvers: prepare to expand x, with the inner roots that continue those at z."""
        follower.move(self.branch_at(near), near[: x.size], x)

    def forget_followed(self) -> None:
        for branch in self._branches:
            branch.forget()

    def expand(self, x: Any) -> Array:
        """z = (x, u(x))."""
        if type(self.input_form) is not tuple:
            x = as_vector(x, self.input_form)
        x = _vector(x, self.num_inputs, "x")
        for branch in self._candidates() if self._has_branches else self._branches:
            named = branch.named(x)
            if not branch.is_guarded or branch.holds(named):
                return (self._use(branch) if self._has_branches else branch).with_automatic(named)
        branch, named = self._record(x, None)
        return branch.with_automatic(named)

    def split(self, z: Any) -> tuple[Any, dict[str, Any]]:
        """x in its own shape, and the value of each lifted name."""
        z = _vector(z, self.shape[1], "z").copy()
        parts = self._parts(z, self._plan.layouts) if self._plan.layouts else {}
        values = {u.key: _shaped(parts[u.key], u) for u in self._plan.layouts}
        return shaped(z[: self.num_inputs], self.input_form), values

    def residual(self, z: Any) -> Array:
        """G(z)."""
        z = _vector(z, self.shape[1], "z")
        return self.branch_at(z).residual(z)

    def examine[T](self, z: Array, how: Callable[..., T]) -> T:
        """For the solvers: what a function of `kernels.rounding` finds in computing G(z)."""
        return self.branch_at(z).examine(z, how)

    def hidden_error(self, z: Array) -> Array:
        """For the solvers: the error in G(z) from the inner solves that are not part of z."""
        return self.branch_at(z).hidden_error(z)

    def jacobian(self, z: Any, out: csr_array | None = None) -> csr_array:
        """The Jacobian of G at z. `out`, which has the pattern of `sparsity`, is overwritten."""
        z = _vector(z, self.shape[1], "z")
        branch = self.branch_at(z) if self._has_branches else self._branches[0]
        if self.has_operators:
            self._jacobians = self._jacobians.including(branch.plan.jacobian)
        return self._jacobians.evaluate(branch.plan.jacobian, out, branch.jacobian_values, z)

    def operator(self, z: Array, weights: Array | None = None) -> OperatorMatrix:
        """For the solvers: the Jacobian by its products, or with `weights` the Hessian."""
        branch = self.branch_at(z)
        return branch.operator(z) if weights is None else branch.curvature_operator(z, weights)

    def hessian(self, z: Any, weights: Any, out: csr_array | None = None) -> csr_array:
        """The Hessian of `weights @ G(z)`, on the pattern of all branches asked for so far."""
        z, weights = _vector(z, self.shape[1], "z"), _vector(weights, self.shape[0], "weights")
        branch = self.branch_at(z)
        matrix = branch.plan.curvature.hessian
        with self._lock:
            union = self._hessians = (self._hessians or Union(matrix.pattern)).including(matrix)

        def fill(z: Array, values: Array) -> None:
            branch.hessian_values(z, apart_from(values, weights), values)

        return union.evaluate(matrix, out, fill, z)

    def branch_at(self, z: Array) -> Branch:
        if not self._has_branches:
            return self._branches[0]
        for branch in self._candidates():
            if branch.holds(z):
                return self._use(branch)
        given = self._parts(z, self._plan.structure.layouts)
        return self._record(z[: self.num_inputs], given)[0]

    def _candidates(self) -> Iterator[Branch]:
        """Its own branches, and then those that were seen with other values of the parameters."""
        yield from (own := self._branches)
        if (values := self._setting.parameters) is not None:
            tried = [branch.origin or branch for branch in own]
            yield from (branch.at(values) for branch in self._frozen.seen if branch not in tried)

    def _use(self, branch: Branch) -> Branch:
        with self._lock:
            others = [b for b in self._branches if b is not branch and not b.is_volatile]
            self._branches = [branch, *others[: costs.MAX_BRANCHES - 1]]
            if not self.has_operators:
                self._jacobians = self._jacobians.including(branch.plan.jacobian)
        return branch

    def _record(self, x: Array, given: dict[str, Array] | None) -> tuple[Branch, Array]:
        with np.errstate(all="ignore"):
            x = np.asarray(x.reshape(self.input_shape), order=self.input_order)
            branch, point = self._frozen.record(x, given, self._setting)
        if _sizes(branch.plan) != _sizes(self._plan):
            raise SizeChanged(
                f"at this point the function has {_describe(branch.plan)}, but at x0 it had "
                f"{_describe(self._plan)}. Freeze it again here"
            )
        if self._setting.parameters is not None:
            self._frozen.remember(branch)
        return self._use(branch), point

    def _parts(self, z: Array, layouts: tuple[LiftLayout, ...]) -> dict[str, Array]:
        ends = np.cumsum([self.num_inputs] + [layout.size for layout in layouts])
        return {
            layout.key: z[end - layout.size : end]
            for layout, end in zip(layouts, ends[1:], strict=True)
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, so that it is the same function wherever it is loaded."""
        from lifter_runtime.planning.pickling import dumps  # loads cloudpickle

        return pickle.loads, (dumps(self),)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=Lock())
        if not self.has_operators:
            self._jacobians = self._jacobians.including(self._plan.jacobian)

    def __repr__(self) -> str:
        entries = "operators" if self.has_operators else f"{self._jacobians.nnz:,} entries"
        return f"<System {self.shape[0]:,} x {self.shape[1]:,}: {entries}, {_describe(self._plan)}>"


def _vector(values: Any, size: int, name: str) -> Array:
    ready = type(values) is np.ndarray and values.dtype is _FLOAT and values.strides == (8,)
    if not ready and is_named(values) and not isinstance(values, tuple):
        raise TypeError(f"{name} must be an array{_HINTS.get(name, '')}")
    vector = values if ready else as_point(values, name).reshape(-1)
    if vector.size != size:
        hint = _HINTS.get(name, "")
        raise ValueError(f"{name} has {vector.size:,} values, but the system needs {size:,}{hint}")
    return vector


def _shaped(values: Array, layout: LiftLayout) -> Any:
    if len(set(layout.shapes)) == 1:
        items = list(values.reshape(len(layout.shapes), *layout.shapes[0]))
    else:
        ends = np.cumsum([prod(shape) for shape in layout.shapes], dtype=int)
        items = [
            p.reshape(s)[()] for p, s in zip(np.split(values, ends), layout.shapes, strict=False)
        ]
    return items if layout.repeated else items[0]


def _sizes(plan: Plan) -> Any:
    named = [(layout.key, layout.size) for layout in plan.structure.layouts]
    return plan.num_outputs, named, [lift.layout.size for lift in plan.automatic]


def _describe(plan: Plan) -> str:
    lifts = ", ".join(f"{layout.key} ({layout.size:,})" for layout in plan.layouts)
    return f"{plan.num_outputs:,} outputs and " + (f"the lifts {lifts}" if lifts else "no lifts")
