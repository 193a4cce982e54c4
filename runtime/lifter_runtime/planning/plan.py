"""Everything about a traced function's derivatives that doesn't depend on its numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lifter_runtime import costs
from lifter_runtime.derivatives.forward import Forward
from lifter_runtime.derivatives.matrix import transposed_product
from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Index
from lifter_runtime.graph.kinds import WEIGHTS, Supplied
from lifter_runtime.graph.kinks import divisors
from lifter_runtime.graph.nodes import Node, Rows, ancestry
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.patterns import entry_rows
from lifter_runtime.planning.cuts import Differentiated, differentiate, substitute
from lifter_runtime.planning.cutting import Cutting
from lifter_runtime.planning.matrix import SparseMatrix

if TYPE_CHECKING:
    from lifter_runtime.planning.operators import OperatorPrograms


@dataclass
class Curvature:
    """The Hessian of w · G, as the Jacobian of its gradient.

    With hidden cuts h and their multipliers m, it is that of the Lagrangian's gradient in z, once
    h and m are eliminated by the cuts' equations and by the gradient in h.
    """

    hessian: SparseMatrix
    hidden: Program
    jacobian: SparseMatrix | None  # with the hidden cuts, to find their multipliers


class Plan(Cutting):
    """The programs that evaluate a function and its derivatives, each made on first use."""

    @cached_property
    def jacobian(self) -> SparseMatrix:
        return self.whole_jacobian.hide(self.num_all - self.num_unknowns)

    def _program(self, rows: Rows) -> Program:
        return Program(self.graph.concatenate(rows), sum(size for size, _ in rows))

    def _after_visible_cuts(self, rows: Rows) -> tuple[Rows, Rows]:
        image, equations = substitute(
            [node for _, node in rows], self.visible_cuts, self.num_traced
        )
        return [(size, image[node]) for size, node in rows], equations

    @cached_property
    def residual(self) -> Program:
        rows = self.equations.all_rows if self.shows_carried else self.equations.rows
        rows, equations = self._after_visible_cuts(rows)
        return self._program(rows + equations)

    @cached_property
    def tableau(self) -> Program | None:
        """The columns of the Jacobian and then G, dense, for a small square system.

        It is None if a point needs more than one program, or calls code that can't be traced.
        """
        size = self.num_unknowns
        is_simple = self.num_all == size and self.num_traced == self.listing.num_named
        if size > costs.DENSE_UNKNOWNS or not is_simple or self.has_operators:
            return None
        matrix, residual = self.jacobian, self.residual
        if matrix.colored or any(isinstance(node.kind, Supplied) for node in residual.varying):
            return None
        places = Index.of(matrix.pattern.indices * size + entry_rows(matrix.pattern))
        parts = (places, matrix.blocks()), (Index.range(size, size * size), residual.output)
        return Program(self.graph.scatter(size * (size + 1), parts), size * (size + 1), True)

    @cached_property
    def inner_residual(self) -> Program:
        """The equations of the inner solves, with no cut."""
        return self._program(self.equations.carried_rows[: len(self.listing.solved)])

    @cached_property
    def mismatches(self) -> Program | None:
        """How many guards fail."""
        failures = self.equations.failures
        return Program(self.graph.total(failures), 1) if failures else None

    @cached_property
    def outputs_and_failures(self) -> Program:
        """F with no cut, followed by a flag for each guard."""
        outputs, *_ = self.equations.rows
        return self._program([outputs, *self.equations.failures])

    @cached_property
    def divisors(self) -> Program:
        rows, equations = self._after_visible_cuts(self.equations.all_rows)
        found = divisors(ancestry(node for _, node in rows + equations))
        return self._program([(node.size, node) for node in found])

    @cached_property
    def passed(self) -> dict[Any, Any]:
        return {}

    @cached_property
    def named_values(self) -> Program:
        return self._program(self.equations.definitions)

    @cached_property
    def visible_values(self) -> Program:
        return self._program([(cut.size, cut) for cut in self.visible_cuts])

    @cached_property
    def hidden_values(self) -> Program:
        return self._values_of(self.cuts[len(self.visible_cuts) :])

    def _values_of(self, hidden: list[Node]) -> Program:
        return self._program(self._after_visible_cuts([(cut.size, cut) for cut in hidden])[0])

    @property
    def curvature_products(self) -> OperatorPrograms:
        if self.num_all > self.num_unknowns:
            raise TraceError(
                "there is no Hessian through both a large transform or convolution and an inner "
                "solve or a long recurrence. Use lifter.least_squares, or lifter.gradient with a "
                "quasi-Newton method."
            )
        return self.products.curvature

    @cached_property
    def curvature(self) -> Curvature:
        graph = self.graph
        if self.has_operators:
            from lifter_runtime.planning.operators import FormedMatrix

            return Curvature(FormedMatrix(self.curvature_products), self._program([]), None)
        found: Differentiated = differentiate(
            self.equations.all_rows,
            self.num_traced,
            costs.HIDDEN_CURVATURE_CUTS,
            (),
            self.visible_cuts,
        )
        shown = self.num_unknowns
        total = self.num_traced + sum(cut.size for cut in found.cuts)
        hidden = total - shown
        # The visible rows' weights are given. The hidden rows' are further unknowns.
        weights, equations, start = [], [], 0
        for size, node in found.rows:
            if start < self.num_rows or not size:
                weights.append(graph.input(Index.range(size, start), WEIGHTS))
            else:
                weights.append(graph.input(Index.range(size, total + start - self.num_rows)))
                equations.append((size, node))
            start += size
        gradient = transposed_product(graph, found.tangents, weights, total)
        rows = [(shown, graph.take(gradient, Index.range(shown))), *equations]
        if hidden:
            rows.append((hidden, graph.take(gradient, Index.range(hidden, shown))))
        hessian = SparseMatrix.of(graph, Forward().run(rows), total + hidden).hide(2 * hidden)
        jacobian = SparseMatrix.of(graph, found.tangents, total) if hidden else None
        values = self._values_of(found.cuts[len(self.visible_cuts) :])
        graph.forget()
        return Curvature(hessian, values, jacobian)
