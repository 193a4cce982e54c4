"""The Jacobian of a system in its parameters: the same graph, with the two changing places.

z becomes a constant, and the parameters become the unknowns. What the system computes from z
without showing it, such as carried scalars, follows the parameters, and is eliminated as before.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import PARAMETERS, POINT, Parameter, Take
from lifter_runtime.graph.nodes import Graph, Node, ancestry
from lifter_runtime.planning.branch import Branch
from lifter_runtime.planning.cuts import differentiate, with_cuts
from lifter_runtime.planning.matrix import SparseMatrix
from lifter_runtime.planning.plan import Plan

_HELD = Parameter("z, held still")


def parameter_jacobian(branch: Branch, z: Array) -> csr_array:
    """∂G/∂parameters at z, by the formula of this branch."""
    from lifter_runtime.planning.regularity import require_regular

    values = branch.numbers[PARAMETERS]
    if branch.plan.hides_solves:
        require_regular(branch, z, branch.local_lifted(z, []))
    if (plan := _plans.get(branch.plan)) is None:
        plan = _plans[branch.plan] = _ParameterPlan(branch.plan, values.size)
    first, *others = (_InParameters(plan, branch, at).jacobian(values) for at in branch.samples(z))
    first.data[:] = np.mean([first.data, *[other.data for other in others]], axis=0)
    return first


class _ParameterPlan(Plan):
    """Its unknowns are the parameters, the values that z doesn't show, and hidden cuts."""

    has_operators = False
    hides_solves = False  # the system's own branch tests them

    def __init__(self, plan: Plan, count: int) -> None:
        shown = plan.num_unknowns
        unshown = max(plan.num_traced - shown, 0)
        graph = self.graph = Graph()
        held = graph.node(_HELD, (), shown)
        whole = graph.concatenate(
            [(shown, held), (unshown, graph.input(Index.range(unshown, count)))][
                : 1 + bool(unshown)
            ]
        )
        _, rows = with_cuts(plan.equations.all_rows, plan.visible_cuts, plan.num_traced)
        image: dict[Node, Node] = {}
        for node in ancestry(node for _, node in rows):
            kind, operands = node.kind, tuple([image[operand] for operand in node.operands])
            if kind is POINT:
                image[node] = whole
            elif kind == PARAMETERS:
                image[node] = graph.input(Index.range(count))
            else:
                is_held = (
                    type(kind) is Take and operands[0] is whole and kind.index.bounds[1] < shown
                )
                image[node] = graph.node(kind, (held,) if is_held else operands, node.size)
        rows = [(size, image[node]) for size, node in rows]
        visible = len(plan.equations.rows) if unshown else len(rows)
        self.equations = replace(
            plan.equations,
            graph=graph,
            rows=rows[:visible],
            carried_rows=rows[visible:],
            definitions=[],
            failures=[],
        )
        self.num_inputs = self.num_unknowns = count
        self.num_outputs = self.num_rows = plan.num_rows
        self.num_traced, self.visible_cuts, self.shows_carried = count + unshown, [], False
        found = differentiate(rows, self.num_traced, costs.HIDDEN_CUTS)
        self.cuts, self.cut_rows = found.cuts, found.rows
        self.num_all = self.num_traced + sum(cut.size for cut in found.cuts)
        self.whole_jacobian = SparseMatrix.of(graph, found.tangents, self.num_all)
        graph.forget()


class _InParameters(Branch):
    """A branch at one z, as a function of its parameters."""

    def __init__(self, plan: _ParameterPlan, branch: Branch, z: Array) -> None:
        self.plan, self.compile, self.constants = plan, branch.compile, {}
        self._of, self._z = branch, z.copy()
        self.numbers = {**branch.numbers, _HELD: self._z}

    def with_carried(self, z: Array) -> Array:
        values, branch = z[: self.plan.num_inputs], self._of
        if not np.array_equal(values, branch.numbers[PARAMETERS]):
            branch = branch.at(values.copy())
        return np.concatenate([values, branch.readable(self._z)[self._z.size :]])


_plans: WeakKeyDictionary[Plan, _ParameterPlan] = WeakKeyDictionary()
