"""The equation of a running sum, as the recurrence `u[i] - u[i-1] - a[i]`."""

from collections.abc import Mapping

import libcst as cst

from lifter.analysis.running_sums import RunningSum
from lifter.analysis.syntax import code, number


def running_sum_equation(
    found: RunningSum, unknown: str, value: str, np: str, saved: Mapping[cst.CSTNode, str]
) -> str:
    """The recurrence, with the plain equation to fall back on wherever it might be wrong."""
    recurrence = _Recurrence(
        found, f"{unknown}[{found.stored}]" if found.stored else unknown, np, saved
    )
    equation = recurrence.equation
    if found.stored == "1:":
        equation = f"{np}.concatenate([{unknown}[:1] - {value}[:1], {equation}])"
    elif found.stored:
        equation = f"{np}.concatenate([{equation}, {unknown}[-1:] - {value}[-1:]])"
    if not recurrence.conditions:
        return equation
    conditions = " and ".join(dict.fromkeys(recurrence.conditions))
    return f"(\n\t{equation}\n\tif {conditions}\n\telse {unknown} - {value}\n)"


class _Recurrence:
    """Undoes the sum's layers on the unknown, then differences it.

    `conditions` must all hold for `equation` to be right: they rule out factors that are arrays
    and operands that broadcast the sum to a larger shape.
    """

    def __init__(
        self, found: RunningSum, unknown: str, np: str, saved: Mapping[cst.CSTNode, str]
    ) -> None:
        self._found, self._np, self._saved = found, np, saved
        self.conditions: list[str] = []
        if found.axis is not None and number(found.axis) is None:
            self.conditions.append(f"{self._text(found.axis)} is not None")

        total, sign, factors, flips = unknown, 1, "", []
        for layer in found.layers:
            operand = self._text(layer.operand) if layer.operand else ""
            if layer.operation == "flip":
                total = layer.flip.format(total)
                flips.append(layer.flip)
            elif layer.operation == "negate":
                sign = -sign
            elif layer.operation in "*/":
                factors += f" {layer.operation} {operand}"
                if number(layer.operand) is None:
                    self.conditions.append(f"{np}.ndim({operand}) == 0")
            else:
                adds = (layer.operation == "+") == (sign > 0)
                total = f"({total} {'-' if adds else '+'} {operand}{factors})"

        terms = self._trapezoids() if found.is_trapezoid else self._terms()
        is_shifted = any(a.operation in "+-" and number(a.operand) is None for a in found.layers)
        if is_shifted or found.stored:
            self.conditions.append(f"{np}.shape({unknown}) == {np}.shape({terms})")
        equation = f"{self._differences(total)} {'-' if sign > 0 else '+'} {terms}{factors}"
        for position, flip in enumerate(reversed(flips)):
            equation = flip.format(f"({equation})" if position == 0 else equation)
        self.equation = equation

    def _text(self, node: cst.BaseExpression) -> str:
        return self._saved.get(node) or code(node.with_changes(lpar=[], rpar=[]))

    def _along(self, array: str, index: str) -> str:
        axis = self._found.axis
        position = 0 if axis is None else number(axis)
        if axis is not None and position is None:
            swap = f"{self._np}.swapaxes({{}}, 0, {self._text(axis)})"
            return swap.format(f"{swap.format(array)}[{index}]")
        position = int(position or 0)
        if position >= 0:
            return f"{array}[{':, ' * position}{index}]"
        return f"{array}[..., {index}{', :' * (-position - 1)}]"

    def _joined(self, first: str, rest: str) -> str:
        # `np.diff(..., prepend=0)` is shorter, but autograd can't differentiate it.
        axis = self._found.axis
        keyword = "" if axis is None else f", axis={self._text(axis)}"
        return f"{self._np}.concatenate([{first}, {rest}]{keyword})"

    def _differences(self, total: str) -> str:
        steps = f"{self._along(total, '1:')} - {self._along(total, ':-1')}"
        return self._joined(self._along(total, ":1"), steps)

    def _terms(self) -> str:
        found = self._found
        if found.axis is not None:
            is_scaled = any(layer.operation in "*/" for layer in found.layers)
            terms = self._text(found.terms)  # perhaps a list, which can't be scaled
            return f"{self._np}.array({terms})" if is_scaled else terms
        terms = f"{self._np}.ravel({self._text(found.terms)})"
        return self._joined("[0.0]", terms) if found.starts_at_zero else terms

    def _trapezoids(self) -> str:
        found, np = self._found, self._np
        assert found.axis is not None
        heights = f"{np}.asarray({self._text(found.terms)})"
        areas = f"({self._along(heights, '1:')} + {self._along(heights, ':-1')}) / 2"
        if found.spacing is not None:
            areas += f" * {self._text(found.spacing)}"
        elif found.grid is not None and number(found.axis) == -1:
            self.conditions.append(f"{np}.ndim({self._text(found.grid)}) > 0")
            areas += f" * {np}.diff({self._text(found.grid)})"
        elif found.grid is not None:
            self.conditions.append(f"{np}.ndim({self._text(found.grid)}) == 1")
            swap = f"{np}.swapaxes({{}}, {self._text(found.axis)}, -1)"
            areas = swap.format(f"{swap.format(areas)} * {np}.diff({self._text(found.grid)})")
        if found.starts_at_zero:
            return self._joined(f"{np}.zeros({np}.shape({self._along(heights, ':1')}))", areas)
        return areas
